"""The interfaces that every kind of target implements."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol, runtime_checkable

from personagate.records.events import Button, Event
from personagate.records.transcript import Reply
lazy from personagate.target.http_client import TargetHttpClient
lazy from personagate.target.listener import Listener


class MessageInputs(NamedTuple):
    """What a message carries besides its text: the clicked button, and the `attachment.*` placeholders of each file."""

    button: Button | None = None
    files: Sequence[Mapping[str, str]] = ()


TEXT_ONLY = MessageInputs()


class TargetConnection(Protocol):
    """One open conversation. `greeting` is the reply that the agent sent before any message."""

    greeting: Reply | None

    async def send_message(self, message: str, headers: Mapping[str, str], inputs: MessageInputs = TEXT_ONLY) -> Reply:
        """Deliver `message` once and return the reply. Raise TargetError if none is usable by the deadline."""


@runtime_checkable
class PushConnection(Protocol):
    """A connection on which the agent can send content between turns."""

    async def collect_late_events(self) -> list[Event]:
        """Return the content that arrived after the last turn had ended."""


class TargetAdapter(Protocol):
    """A way to call the agent: HTTP, a command or a Python function."""

    @property
    def http_client(self) -> TargetHttpClient: ...

    @property
    def listener(self) -> Listener: ...

    def open_connection(
        self, session_id: str, values: Mapping[str, Any]
    ) -> AbstractAsyncContextManager[TargetConnection]:
        """Start a conversation. `values` are more placeholders, of which `history` is a list of (role, text)."""
