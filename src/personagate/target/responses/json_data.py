"""Parses untrusted JSON into data that a record can store."""

import json
from typing import Any

MAX_DEPTH = 64


class JsonDepthError(ValueError):
    """The JSON is nested more than MAX_DEPTH levels deep."""

    def __init__(self) -> None:
        super().__init__(f"The response is nested more than {MAX_DEPTH} levels deep.")


def parse_json(text: str) -> Any:
    """Parse `text`, allowing control characters in strings. Raise ValueError or its subclass JsonDepthError."""
    try:
        value = json.loads(text, strict=False)
    except RecursionError:
        raise JsonDepthError from None
    if text.count("{") + text.count("[") > MAX_DEPTH:
        level = [value]
        for _ in range(MAX_DEPTH):
            containers = (node.values() if type(node) is dict else node for node in level if type(node) in (dict, list))
            level = [child for container in containers for child in container]
        if level:
            raise JsonDepthError
    return value


def parse_json_or_text(text: str) -> Any:
    """Parse a JSON object, array or string, and return anything else unchanged: a bare 1.50 is a reply's text."""
    if text.lstrip()[:1] in ("{", "[", '"'):
        try:
            return parse_json(text)
        except JsonDepthError:
            raise
        except ValueError:
            pass
    return text


def parse_embedded_json(value: Any) -> Any:
    """Parse `value` if it is a string that holds JSON of an allowed depth; otherwise return it unchanged."""
    try:
        return parse_json_or_text(value) if isinstance(value, str) else value
    except JsonDepthError:
        return value


def replace_surrogates(value: Any) -> Any:
    """Return `value` with surrogate pairs that a stream split joined, and lone surrogates replaced by U+FFFD."""
    text = json.dumps(value, ensure_ascii=False)
    if text.isascii():
        return value
    valid_text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value if valid_text == text else json.loads(valid_text)
