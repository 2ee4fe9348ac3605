"""Schedules attempts, locally or on a Dask cluster."""
