"""The turn loop, the user simulator and fault attribution."""
