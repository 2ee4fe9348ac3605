"""Schemas of the stored records."""
