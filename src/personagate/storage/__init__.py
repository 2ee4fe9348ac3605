"""Reads and writes runs, baselines and labels."""
