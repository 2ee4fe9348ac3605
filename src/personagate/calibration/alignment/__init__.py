"""Improves the judge from the labels of the dev split."""
