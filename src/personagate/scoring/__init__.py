"""Computes a verdict from a transcript: checks, the judge and signals."""
