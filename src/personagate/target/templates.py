"""Renders request templates. Values are substituted first and encoded afterwards, so they cannot inject syntax."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from personagate.common.templates import fill_template, find_placeholders
from personagate.common.text import to_text
from personagate.target.errors import MissingValueError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]+")


class _MissingValue(str):
    """The value of an unset placeholder: empty inside text, and omitted from a mapping or a list."""


MISSING = _MissingValue()


class PlaceholderValues(dict[str, Any]):
    """Placeholder values by name. An unset name resolves to MISSING, so no placeholder is sent literally."""

    missing_count = 0  # lookups of unset names

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Any:
        self.missing_count += 1
        return MISSING


class _UrlEncodedValues(PlaceholderValues):
    def __init__(self, values: PlaceholderValues) -> None:
        self._values = values

    def __missing__(self, name: str) -> str:
        if self._values[name] is MISSING:
            raise MissingValueError(f"A URL needs {{{{ {name} }}}}. Set target.values.{name}.")
        return quote(to_text(self._values[name]), safe="", errors="replace")


def render_body(template: Any, values: PlaceholderValues) -> Any:
    """Return the JSON-like `template` filled from `values`, without the entries whose placeholder is unset."""
    if isinstance(template, dict):
        entries = ((key, render_body(item, values)) for key, item in template.items())
        return {key: item for key, item in entries if item is not MISSING}
    if isinstance(template, list):
        items: list[Any] = []
        for item in template:
            value = render_body(item, values)
            if isinstance(item, str) and isinstance(value, list):
                items += value  # lets "{{ history }}" follow a system message in one list
            elif value is not MISSING:
                items.append(value)
        return items
    missing_count = values.missing_count
    value = fill_template(template, values)
    # "Bearer {{ token }}" is not sent without its token, but the user's message is never dropped.
    is_incomplete = values.missing_count > missing_count and not find_placeholders(template) & {"message", "text"}
    return MISSING if is_incomplete else value


def render_headers(templates: Mapping[str, str], values: PlaceholderValues) -> dict[str, str]:
    """Return the filled headers with lowercase names. A header whose placeholder is unset is omitted."""
    headers = ((name.lower(), render_body(template, values)) for name, template in templates.items())
    return {name: _CONTROL_CHARACTERS.sub(" ", to_text(text)).strip() for name, text in headers if text is not MISSING}


def render_url(template: str, values: PlaceholderValues) -> str:
    """Fill a URL. A leading placeholder is inserted verbatim as the base URL; all others are percent-encoded."""
    base_length = template.find("}}") + 2 if template.startswith("{{") else 0
    base_url = to_text(fill_template(template[:base_length], values))
    return base_url + to_text(fill_template(template[base_length:], _UrlEncodedValues(values)))


def encode_body(body: Any, encoding: str) -> tuple[bytes, str]:
    """Return `body` serialized as `encoding` ("json", "form", "multipart" or "text"), and its content type."""
    if encoding == "multipart":
        return _encode_multipart(body if isinstance(body, dict) else {})
    if encoding == "json":
        text, content_type = json.dumps(body, ensure_ascii=False, separators=(",", ":")), "application/json"
    elif encoding == "form":
        fields = {name: to_text(value) for name, value in body.items()} if isinstance(body, dict) else {}
        text, content_type = urlencode(fields, errors="replace"), "application/x-www-form-urlencoded"
    else:
        text, content_type = to_text(body), "text/plain; charset=utf-8"
    return text.encode(errors="replace"), content_type


def _encode_multipart(fields: Mapping[str, Any]) -> tuple[bytes, str]:
    """A mapping whose `data` is a data URL is sent as a file, and a list of them as a repeated field."""
    parts: list[tuple[str, Any]] = []
    for name, value in fields.items():
        files = value if isinstance(value, list) else [value]
        if files and all(isinstance(file, dict) and to_text(file.get("data")).startswith("data:") for file in files):
            for file in files:
                media_type, _, encoded = file["data"].removeprefix("data:").partition(";base64,")
                parts.append((name, (file.get("name") or "file", base64.b64decode(encoded), media_type)))
        else:
            parts.append((name, (None, to_text(value).encode(errors="replace"))))
    request = httpx.Request("POST", "/", files=parts)
    return request.read(), request.headers.get("content-type", "")
