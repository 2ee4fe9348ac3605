"""Extracts the readable text and the buttons of cards and other structured payloads."""

from collections.abc import Iterator
from typing import Any

from personagate.common.text import to_text
from personagate.records.messages.parts import MessagePart, get_first, normalize_name

_BUTTON_LIST_KEYS = frozenset({"buttons", "actions", "quickreplies", "replyoptions", "suggestedactions", "choices"})
# Keys that control rendering. Every other value may be displayed, so it belongs to the card's text.
_LAYOUT_KEYS = frozenset(
    {"type", "schema", "version", "contenttype", "templatetype", "blockid", "style", "spacing", "horizontalalignment"}
)


def parse_card(payload: Any) -> list[MessagePart]:
    """Return a card with every displayable value in `payload`, followed by the buttons on it."""
    buttons: list[MessagePart] = []
    text = "\n".join(_iter_texts(payload, buttons))
    return [MessagePart("card", text, payload), *buttons] if text else buttons


def parse_buttons(items: Any) -> list[MessagePart]:
    """Return a button for each item in the list `items` that is a label or has one."""
    return [button for item in items if (button := _parse_button(item))] if isinstance(items, list) else []


def _parse_button(item: Any) -> MessagePart | None:
    label = item if isinstance(item, str) else get_first(item, "title", "label", "text", "name", "value")
    if not isinstance(label := get_first(label, "text") or label, str) or not label.strip():
        return None
    url = get_first(item, "url", "uri", "link", *(["value"] if get_first(item, "type") == "openUrl" else []))
    payload = get_first(item, "payload", "value", "data", "request")
    return MessagePart("button", label, {"payload": payload, "url": url if isinstance(url, str) else None})


def _iter_texts(value: Any, buttons: list[MessagePart]) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _iter_texts(item, buttons)
    elif isinstance(value, dict) and value.get("type") == "button" and (button := _parse_button(value)):
        buttons.append(button)
    elif isinstance(value, dict):
        for key, item in value.items():
            listed = parse_buttons(item) if normalize_name(key) in _BUTTON_LIST_KEYS else []
            if listed and len(listed) == len(item):
                buttons += listed
            elif key == "slate":  # Voiceflow repeats the text in this rich-text tree.
                continue
            elif normalize_name(key) not in _LAYOUT_KEYS or isinstance(item, dict | list):
                yield from _iter_texts(item, buttons)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        text = to_text(value).strip()
        if text and not text.startswith("data:"):
            yield text
