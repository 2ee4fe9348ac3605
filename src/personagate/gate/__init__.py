"""Pure functions from a run's verdicts and its baseline to a release decision."""
