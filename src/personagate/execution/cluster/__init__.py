"""`run --cluster`: Dask workers execute shards, while the coordinator owns the run store and the budget."""
