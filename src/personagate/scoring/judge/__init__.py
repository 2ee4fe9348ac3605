"""The model judge: prompts, votes and their majority."""
