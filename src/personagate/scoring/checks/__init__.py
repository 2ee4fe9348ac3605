"""Deterministic checks: pure functions of a transcript."""
