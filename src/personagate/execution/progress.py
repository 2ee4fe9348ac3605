"""The callback interface through which operations report progress."""

from personagate.records.base import ModelUsage


class Progress:
    """Receives progress events and ignores them. Override the methods to display them."""

    def note(self, text: str) -> None:
        """Receive a message for the user, such as the cost estimate."""

    def add(self, attempts: int) -> None:
        """Increase the total amount of work by `attempts`."""

    def advance(self, usage: ModelUsage, /) -> None:
        """Mark one attempt as finished. `usage` is the command's cumulative model usage."""
