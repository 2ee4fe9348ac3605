"""Calls the agent under test."""
