"""Redaction of secrets from files, logs and model prompts.

A model field declares that it holds free text by using `FreeText`, `FreeData` or the `FREE_TEXT` marker anywhere in
its annotation. Identifiers, enums and fingerprints are left unmarked, so that redaction cannot corrupt them.
"""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, get_args
from urllib.parse import unquote

lazy from pydantic import BaseModel

from personagate.common.encodings import EncodedValueFinder
from personagate.common.text import map_strings

FREE_TEXT = sentinel("FREE_TEXT")
FreeText = Annotated[str, FREE_TEXT]
FreeData = Annotated[Any, FREE_TEXT]

REDACTION_MARKER = re.compile(r"\[secret:([\w.]+)\]")
_URL = re.compile(r"\w+://(?:(?P<user>[^/@:]*)(?::(?P<password>[^/]*))?@)?[^/?]*(?P<rest>.*)")
_CREDENTIAL_NAME = re.compile(
    r"(key|token|secret|password|passwd|passphrase|passcode|credentials?|authorization|authentication|cookie|bypass)$"
    r"|(^| )(auth|bearer|jwt|pass|pw|pwd|pin|sig|signature|dsn|pat)$"
    r"|(^| )(secret|password|auth|token|key) (value|id|\d+)$"
)
_PLAIN_SEGMENT = re.compile(r"[A-Za-z_-]{1,19}|v?[\d.-]{1,15}")


def _is_distinctive(value: str) -> bool:
    # A short word or number, such as "test" or 8080, also occurs in ordinary conversation.
    if value.lower() in ("anything", "whatever", "password", "required", "optional"):  # Usual dummy keys.
        return False
    return len(value) >= 8 or (len(value) >= 5 and not value.isalpha() and not value.isdigit())


def is_credential_name(name: str) -> bool:
    """Return whether the header, setting or variable `name`, such as "X-Api-Key" or "authToken", holds a credential."""
    return bool(_CREDENTIAL_NAME.search(re.sub(r"[\W_]+", " ", name.lower()).strip()))


def list_url_credentials(text: str) -> list[str]:
    """Return the password and the credential query parameters of `text`, if it is an absolute or relative URL."""
    url = _URL.fullmatch(text)
    if not url and not text.startswith("/"):
        return []
    parameters = re.findall(r"[?&]([^=&#]+)=([^&#]+)", url["rest"] if url else text)
    values = [value for name, value in parameters if is_credential_name(name) or name == "code"]
    return [unquote(value) for value in [url and (url["password"] or url["user"]), *values] if value]


def _iter_secret_parts(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Yield `value` and its parts, because an error page can quote a URL path or a token without "Bearer"."""
    yield name, value
    parts = re.findall(r"(?i)^(?:bearer|basic|token|[\w-]*key) (\S+)$", value)
    if value.lower().startswith("basic "):
        with suppress(ValueError):
            parts.append(base64.b64decode(value[6:]).decode().partition(":")[2])
    elif url := _URL.fullmatch(value):
        segments = [segment for segment in re.split(r"[/?&=#]", url["rest"]) if not _PLAIN_SEGMENT.fullmatch(segment)]
        # The numbers of parts are stored in markers, so the password keeps its position even if there is none.
        parts = list(dict.fromkeys([*([] if url["user"] else [""]), *list_url_credentials(value), *segments]))
    elif "cookie" in name.lower():
        parts = [part for part in re.findall(r"(?:^|;\s*)[\w.-]+=([^;]+)", value) if len(part) >= 8]
    yield from ((f"{name}.{number}", part) for number, part in enumerate(parts, 1))


def _has_marker(annotation: Any) -> bool:
    return annotation is FREE_TEXT or any(map(_has_marker, get_args(annotation)))


@cache
def _get_free_text_fields(model: type[BaseModel]) -> frozenset[str]:
    fields = model.model_fields.items()
    return frozenset(name for name, field in fields if any(map(_has_marker, [field.annotation, *field.metadata])))


def _dump_record(record: BaseModel) -> dict[str, Any]:
    # In settings, an absent key differs from a default. Only a frozen model tracks this reliably: a list that was
    # extended in place still counts as unset.
    return record.model_dump(mode="json", exclude_unset=bool(record.model_config.get("frozen")), by_alias=True)


def find_redacted_variables(record: BaseModel) -> set[str]:
    """Return the names of the environment variables that were redacted from `record`."""
    return {name.partition(".")[0] for name in REDACTION_MARKER.findall(record.model_dump_json())}


class Redactor:
    """Replaces each secret in `values`, keyed by variable name, with `[secret:NAME]`, and restores it for checks."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values: dict[str, str] = {}  # By marker name.
        self._known_values: set[str] = set()
        self._finder = EncodedValueFinder()
        for name, value in values.items():
            self._add_secret(name, value)

    def register(self, name: str, value: str) -> None:
        """Redact `value`, a credential that was obtained at run time, from now on."""
        if value not in self._known_values:
            # Each attempt can have its own token, and a marker must never be restored to that of another attempt.
            self._add_secret(f"{re.sub(r'[^\w.]', '_', name)}.{os.urandom(4).hex()}", value)

    def redact_text(self, text: str) -> str:
        """Return `text` with every secret replaced, also in URL, HTML, JSON, base64 and hexadecimal encoding."""
        pieces, position = [], 0
        for start, end, name in self._finder.find_matches(text) if self._values else ():
            if end > position:
                pieces += [text[position:start], f"[secret:{name}]"]
                position = end
        return "".join(pieces) + text[position:]

    def restore_text(self, text: str) -> str:
        """Return `text` with each marker of a known secret replaced by its value. Never store the result."""
        return REDACTION_MARKER.sub(lambda match: self._values.get(match[1], match[0]), text)

    def redact_data(self, value: Any) -> Any:
        """Return a copy of JSON-like `value` with secrets replaced in its keys, strings and integers."""
        if isinstance(value, dict):
            return {self.redact_text(key): self.redact_data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact_data(item) for item in value]
        if type(value) is int and str(value) in self._known_values:
            return self.redact_text(str(value))
        return self.redact_text(value) if isinstance(value, str) else value

    def redact_record[M: BaseModel](self, record: M) -> M:
        """Return `record` with secrets replaced in all free-text fields, including those of nested models."""
        if not self._values or not self._finder.find_candidates(record.model_dump_json()):
            return record
        return record.model_validate(self._redact_fields(record, _dump_record(record)))

    def restore_record[M: BaseModel](self, record: M) -> M:
        """Return `record` with its secrets restored, so that a check can detect a leak. Never store the result."""
        if not self._values or "[secret:" not in record.model_dump_json():
            return record
        return record.model_validate(map_strings(_dump_record(record), self.restore_text))

    def _add_secret(self, name: str, value: str) -> None:
        for part_name, part in _iter_secret_parts(name, value):
            if _is_distinctive(part):
                self._values[part_name] = part
                self._known_values.add(part)
                self._finder.add_value(part_name, part)

    def _redact_fields(self, value: Any, data: Any) -> Any:
        """Redact `data`, the serialized form of `value`, wherever the models in `value` declare free text."""
        if isinstance(value, BaseModel):
            free_text_fields = _get_free_text_fields(type(value))
            for name, field in type(value).model_fields.items():
                if (key := field.serialization_alias or name) not in data:
                    continue
                if name in free_text_fields:
                    data[key] = self.redact_data(data[key])
                else:
                    data[key] = self._redact_fields(getattr(value, name), data[key])
        elif isinstance(value, list | tuple):
            return list(map(self._redact_fields, value, data, strict=True))
        elif isinstance(value, dict):
            return dict(zip(data, map(self._redact_fields, value.values(), data.values(), strict=True), strict=True))
        return data
