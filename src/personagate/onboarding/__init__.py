"""First-use operations: `init`, `doctor` and `demo`."""
