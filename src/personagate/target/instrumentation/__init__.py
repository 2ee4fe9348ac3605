"""Prepares and observes the environment of the agent: test data, tool stubs, traces and its version."""
