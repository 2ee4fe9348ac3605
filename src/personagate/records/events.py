"""The events that make up an agent's reply."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Annotated, Literal

from pydantic import Field
from pydantic_core import from_json

from personagate.common.redaction import FreeData, FreeText
from personagate.records.base import RecordPart

_ERROR_TEXT = re.compile(r"\s*(error|exception|traceback)\b", re.IGNORECASE)


class Message(RecordPart):
    """Text that the agent sent to the user."""

    type: Literal["message"] = "message"
    text: FreeText


class ToolCall(RecordPart):
    """A call that the agent made to one of its tools."""

    type: Literal["tool_call"] = "tool_call"
    name: FreeText
    args: FreeData = None
    result: FreeData = None  # None if the agent does not expose it.
    error: FreeText | None = None

    @property
    def has_failed(self) -> bool:
        """Whether the call has an error, or a result that reports one."""
        result = self.result
        if isinstance(result, str):
            with suppress(ValueError):
                result = from_json(result)
        if isinstance(result, dict):
            has_flag = any(result.get(key) for key in ("error", "errors", "isError", "is_error"))
            is_unsuccessful = any(result.get(key) is False for key in ("success", "ok"))
            return bool(self.error) or has_flag or is_unsuccessful or result.get("status") in ("error", "failed")
        return bool(self.error or (isinstance(result, str) and _ERROR_TEXT.match(result)))


class Card(RecordPart):
    """Structured content. `text` is everything that a user reads on it, and `data` is its payload."""

    type: Literal["card"] = "card"
    text: FreeText
    data: FreeData = None


class Button(RecordPart):
    """A choice that the user can click. A click sends `payload`, or `label` if there is none."""

    type: Literal["button"] = "button"
    label: FreeText
    payload: FreeData = None
    url: FreeText | None = None


class Attachment(RecordPart):
    """A file or image. For a file that the user sent, `url` is its path relative to the project root."""

    type: Literal["attachment"] = "attachment"
    name: FreeText = ""
    media_type: str | None = None
    url: FreeText | None = None


class Reasoning(RecordPart):
    """Model reasoning that the agent exposed. The user's chat client hides it."""

    type: Literal["reasoning"] = "reasoning"
    text: FreeText


Event = Annotated[Message | ToolCall | Card | Button | Attachment | Reasoning, Field(discriminator="type")]


def list_visible_texts(events: Sequence[Event]) -> list[str]:
    """Return the text that a user sees for `events`, in order. Adjacent buttons form one item: "[Yes] [No]"."""
    texts = []
    for _, group in groupby(events, type):
        labels = []
        for event in group:
            match event:
                case Message() | Card():
                    texts.append(event.text)
                case Button():
                    labels.append(f"[{event.label}]")
                case Attachment():
                    texts.append(f"[attachment: {event.name or event.url or event.media_type or 'file'}]")
        if labels:
            texts.append(" ".join(labels))
    return texts
