"""Loads and validates settings and scenarios."""
