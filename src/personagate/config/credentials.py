"""Finds the credentials that are written literally in settings and scenarios."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from personagate.common.redaction import is_credential_name, list_url_credentials
from personagate.common.templates import find_placeholders
from personagate.common.text import compute_fingerprint
from personagate.config.scenario import Scenario

_CREDENTIAL_SECTIONS = ("target", "control", "variants", "models", "watch")
# The keys below these are names that users choose, for values that are never sent.
_SKIPPED_KEYS = {"keep", "keep_once", "keep_headers", "events", "stubs", "routes", "traces"}
_CREDENTIAL_OPTION = re.compile(r"--?([\w-]+)=(.+)")
_AUTH_SCHEME = re.compile(r"(Bearer|Basic|Token|Api-?Key) \S+")
# "outputKey: response" names a field. Other keys are credentials even if their value is a word.
_FIELD_KEY_NAME = re.compile(r"(?i)(?!.*(api|access|secret|private|auth|app|client|sign|licen[sc]e)).*key")
_FIELD_NAME = re.compile(r"[a-z]+([_.-]?[A-Za-z][a-z]+){0,2}")


def find_settings_credentials(settings: Any) -> dict[str, str]:
    """Return the credentials in the raw `settings`, by dotted key path."""
    sections = {key: settings.get(key) for key in _CREDENTIAL_SECTIONS} if isinstance(settings, dict) else {}
    credentials = dict(_iter_credentials(sections, ()))
    placeholder_names = _find_credential_placeholders(sections)
    for path, text in _iter_strings(sections, ()):
        if path[-2:-1] == ("values",) and path[-1] in placeholder_names and _is_literal(text):
            credentials[_format_name(path)] = text
    return credentials


def find_scenario_credentials(scenarios: Sequence[Scenario], settings: Any) -> dict[str, str]:
    """Return the credentials in the `values` and backend call arguments of `scenarios`, under stable names."""
    placeholder_names, credentials = _find_credential_placeholders(settings), {}
    for scenario in scenarios:
        calls = (*scenario.requires, *scenario.setup, *scenario.effects, *scenario.teardown)
        arguments = [(f"with.{name}", value) for call in calls for name, value in call.with_.items()]
        for index, (name, value) in enumerate([*scenario.values.items(), *arguments]):
            for _, text in _iter_strings(value, ()):
                if (name in placeholder_names or is_credential_name(name)) and _is_literal(text):
                    credentials[_format_name((name, compute_fingerprint(scenario.id, index)[:8]))] = text
    return credentials


def _iter_strings(data: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(data, str):
        yield path, data
    elif isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            if key not in _SKIPPED_KEYS:
                yield from _iter_strings(value, (*path, str(key)))


def _iter_credentials(data: Any, root: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    previous = ""
    for path, text in _iter_strings(data, root):
        is_option_value = previous.startswith("--") and "=" not in previous and is_credential_name(previous)
        if _FIELD_KEY_NAME.fullmatch(path[-1]) and _FIELD_NAME.fullmatch(text):
            values: list[str] = []
        elif (
            is_credential_name(path[-1])
            or path == ("watch", "webhook")
            or is_option_value
            or _AUTH_SCHEME.fullmatch(text)
        ):
            # A template such as "sid=4f9a0c1e77; user={{ user_id }}" can have literal parts.
            values = (
                [text] if _is_literal(text) else re.findall(r"(?=\S*\d)[\w/+.~-]{8,}", re.sub(r"\$?\{.*?\}", " ", text))
            )
        elif option := _CREDENTIAL_OPTION.fullmatch(text):
            values = [option[2]] if is_credential_name(option[1]) else []
        else:
            values = list_url_credentials(text)
        for index, value in enumerate(filter(_is_literal, values)):
            yield _format_name((*path, str(index)) if index else path), value
        previous = text


def _find_credential_placeholders(settings: Any) -> set[str]:
    """Return the placeholders that `settings` sends as credentials, such as `t` in "Authorization: {{ t }}"."""
    strings = _iter_strings(settings, ("",))
    return find_placeholders(
        [text for path, text in strings if is_credential_name(path[-1]) or _AUTH_SCHEME.match(text)]
    )


def _is_literal(text: str) -> bool:
    return "{{" not in text and "${" not in text


def _format_name(path: tuple[str, ...]) -> str:
    return re.sub(r"[^\w.]", "_", ".".join(path))
