"""The commands, in one module per help group."""
