"""Errors, text utilities, redaction and the worker pool."""
