"""Delivers messages to the agent: over HTTP, to a command, or to a Python function."""
