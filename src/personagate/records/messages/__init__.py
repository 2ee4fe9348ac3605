"""Normalizes the messages of model providers and agent frameworks into transcript events."""
