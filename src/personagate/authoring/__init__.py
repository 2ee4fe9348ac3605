"""Creates scenarios: `draft`, `record` and `shrink`."""
