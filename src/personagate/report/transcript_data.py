"""Serialize a transcript for the transcript component (assets/transcript.js) of both pages."""

from typing import Any

from pydantic_core import to_json

from personagate.records.events import Attachment, Button, Card, Event, Message, Reasoning, ToolCall
from personagate.records.transcript import Transcript, Turn
from personagate.report.rich_text import serialize_text
from personagate.report.wording import format_ending, format_seconds

type JsonObject = dict[str, Any]


def serialize_transcript(transcript: Transcript, *, include_diagnostics: bool = True) -> JsonObject:
    """Return the turns, history, ending and backend state of `transcript`.

    Args:
        include_diagnostics: Add what the judge does not read: latency, hidden reasoning and other response data.
    """
    return {
        "history": [exchange.model_dump() for exchange in transcript.history] or None,
        "turns": [
            serialize_turn(turn, transcript.session, include_diagnostics=include_diagnostics)
            for turn in transcript.turns
        ],
        "ending": format_ending(transcript),
        "effects": {name: format_data(value) for name, value in transcript.effects.items()},
    }


def serialize_turn(turn: Turn, session: str = "", *, include_diagnostics: bool = True) -> JsonObject:
    """Return `turn` with its events in their original order. Absent optional fields are omitted."""
    events = [event for event in turn.events if include_diagnostics or not isinstance(event, Reasoning)]
    optional: JsonObject = {
        "clicked": turn.clicked,
        "new_session": turn.new_session,
        "attachments": [_serialize_event(attachment) for attachment in turn.attachments],
    }
    if include_diagnostics:
        optional["latency"] = turn.latency is not None and format_seconds(turn.latency)
        optional["handoffs"] = turn.handoffs
        displayed = [turn.user, turn.text, session, *(value for event in events for value in vars(event).values())]
        optional["data"] = format_data(_remove_displayed(turn.data, displayed))
    required = {"number": turn.number, "user": turn.user, "events": [_serialize_event(event) for event in events]}
    return required | {name: value for name, value in optional.items() if value}


def _serialize_event(event: Event) -> JsonObject:
    fields: JsonObject
    match event:
        case Message() | Card():
            fields = serialize_text(event.text)
        case ToolCall():
            fields = {"name": event.name, "args": format_data(event.args), "result": format_data(event.result)}
            fields |= {"error": event.error, "failed": event.has_failed or None}
        case Button():
            payload = None if event.payload in (None, event.label) else f"sends {format_data(event.payload)}"
            fields = {"text": event.label, "detail": event.url or payload}
        case Attachment():
            url = None if event.url == event.name or (event.url or "").startswith("data:") else event.url
            fields = {"text": event.name, "detail": ", ".join(filter(None, [event.media_type, url]))}
        case Reasoning():
            fields = {"text": event.text}
    return {"type": event.type} | {name: value for name, value in fields.items() if value is not None}


def _remove_displayed(value: Any, displayed: list[Any]) -> Any:
    """Return the JSON-like `value` without the parts listed in `displayed`, or None if nothing remains."""
    if isinstance(value, str | dict | list) and value in displayed:
        return None
    if isinstance(value, dict):
        remainder = {key: _remove_displayed(item, displayed) for key, item in value.items()}
        return {key: item for key, item in remainder.items() if item is not None} or None
    if isinstance(value, list):
        return [rest for item in value if (rest := _remove_displayed(item, displayed)) is not None] or None
    return value


def format_data(value: Any) -> str | None:
    """Return `value` as indented JSON text, because JavaScript would round integers above 2**53."""
    return value if value is None or isinstance(value, str) else to_json(value, indent=2).decode()
