"""The error for a single invalid record, and the size limits that cause it."""

from collections.abc import Mapping
from typing import Any

MAX_DEPTH = 64
MAX_RECORD_LENGTH = 10_000_000  # characters
MAX_MESSAGES = 10_000
TOO_MANY_MESSAGES = (
    f"this conversation has over {MAX_MESSAGES:,} messages or {MAX_RECORD_LENGTH:,} characters. "
    "Split it, or check that --conversation-field selects the right field"
)
DEPTH_MESSAGE = f"the record is nested more than {MAX_DEPTH} levels deep. Flatten or remove that part"


class InvalidRecordError(Exception):
    """One record cannot be imported. `partial_record` holds the fields that could still be parsed."""

    def __init__(self, message: str, partial_record: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.partial_record = partial_record


class UnknownRoleError(InvalidRecordError):
    """A message has a role that needs an option. Skipping such records would lose one side of the conversations."""
