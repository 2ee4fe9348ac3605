"""Converts conversation exports to runs."""
