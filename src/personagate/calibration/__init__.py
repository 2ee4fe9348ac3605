"""Measures the judge against labels, and collects those labels."""
