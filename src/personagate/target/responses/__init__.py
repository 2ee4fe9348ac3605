"""Decodes the responses of the agent and assembles them into replies."""
