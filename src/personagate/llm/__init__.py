"""Calls models within the budget."""
