"""The provider-independent form of message content, and accessors for untrusted JSON."""

import json
import re
import unicodedata
from functools import lru_cache
from typing import Any, Literal, NamedTuple

type PartKind = Literal["text", "reasoning", "tool_call", "tool_result", "attachment", "card", "button", "omitted"]
type Speaker = Literal["user", "agent"]


class MessagePart(NamedTuple):
    """One piece of a message.

    Attributes:
        text: The text of a message, card or reasoning block; the name of a tool or attachment; the label of a
            button; or, for "omitted", a noun that says what was omitted.
        data: Tool arguments, a tool result, a card's payload, or the other fields of a button or attachment.
    """

    kind: PartKind
    text: str = ""
    data: Any = None
    call_id: str | None = None
    error: str | None = None
    role: Speaker | None = None


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Drop case and separators, so that "Conversation ID", conversationId and conversation_id are equal."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def get_first(mapping: Any, *keys: str) -> Any:
    """Return the first value of `keys` in `mapping` that is neither None nor "", or None."""
    if isinstance(mapping, dict):
        for key in keys:
            if (value := mapping.get(key)) is not None and value != "":
                return value
    return None


def list_objects(value: Any) -> list[dict[str, Any]]:
    """Return the objects in the list `value`, or `value` itself if it is an object."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def decode_json(value: Any) -> Any:
    """Parse a string that holds a JSON object, array or string, even if encoded twice. Return others unchanged."""
    for _ in range(3):
        if not isinstance(value, str) or value.lstrip()[:1] not in ("{", "[", '"'):
            break
        try:
            value = json.loads(value, strict=False)
        except ValueError, RecursionError:
            break
    return value
