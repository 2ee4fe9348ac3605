"""Equality of texts and JSON values, and regular expression search with a timeout."""

import html
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from personagate.common.text import to_text
from personagate.config.check_fields import compile_pattern

PATTERN_TIMEOUT = 1.0  # seconds
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?", re.ASCII)
_CONFUSABLES = str.maketrans("‘’ʼ“”‐‑–−", "'''\"\"----", "\u00ad\u200b\u200c\u200d\u2060\ufeff")
_NON_ASCII_DIGIT = re.compile(r"[^\D0-9]")
# What a chat window renders instead of displaying: emphasis, code spans, inline tags and link syntax.
# Arabic and Hebrew vowel marks and the tatweel are optional in writing.
_MARKUP = re.compile(
    r"[*`]+|~~|(?<!\w)_+|_+(?!\w)|</?(?:[abiu]|em|strong|code|mark|span)(?: [^<>]{0,300})?>|\\(?=[^\w\s])"
    r"|\[(?=[^\[\]]{1,300}\]\()|\]\([^\s()]{1,2000}\)|[\u0640\u064b-\u0652\u05b0-\u05bc]"
)
_timed_out_patterns: set[str] = set()


class PatternTimeoutError(Exception):
    """A search exceeded PATTERN_TIMEOUT. The message is the pattern."""


def search_pattern(pattern: str, text: str) -> tuple[int, int] | None:
    """Return the span of the first match of `pattern` in `text`, or None.

    Raises:
        PatternTimeoutError: This search or an earlier one with the same pattern timed out.
    """
    if pattern not in _timed_out_patterns:
        try:
            match = compile_pattern(pattern).search(text, timeout=PATTERN_TIMEOUT)
            return match.span() if match else None
        except TimeoutError, MemoryError:
            _timed_out_patterns.add(pattern)
    raise PatternTimeoutError(pattern)


def normalize_text(text: str) -> str:
    """Normalize the case, whitespace, Unicode form, quotes and dashes of `text`."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).casefold().translate(_CONFUSABLES)
        text = unicodedata.normalize("NFC", text.replace("i\u0307", "i"))  # Turkish İ
        text = _NON_ASCII_DIGIT.sub(lambda match: str(int(match[0])), text)
    return " ".join(text.lower().split())


def strip_markup(text: str) -> str:
    """Return normalized `text` as a reader sees it, without Markdown and HTML formatting."""
    return " ".join(html.unescape(_MARKUP.sub("", text)).split())


def find_phrase(phrase: str, text: str) -> tuple[int, int] | None:
    """Return the approximate span of normalized `phrase` in normalized `text`, with or without its markup.

    A number at either end of `phrase` does not match part of a longer number.
    """
    if match := phrase in text and _compile_phrase(phrase).search(text):
        return match.span()
    plain_phrase, plain_text = strip_markup(phrase), strip_markup(text)
    # A phrase with markup of its own, such as "**", asks for that markup.
    if plain_phrase.replace(" ", "") != phrase.replace(" ", "") and re.search(r"[*`~_<\[\\]", phrase):
        return None
    match = _compile_phrase(plain_phrase).search(plain_text) if plain_phrase in plain_text else None
    return match.span() if match else None


@lru_cache(maxsize=1024)
def _compile_phrase(phrase: str) -> re.Pattern[str]:
    # "9:00" matches "09:00", and "$15" matches "$15.00", because the values are equal.
    padding = "0?" if re.match(r"\d:\d\d", phrase) else ""
    start = rf"(?<!\d)(?<!\d[.,:]){padding}" if phrase[:1].isdecimal() else ""
    end = r"(?=(?:[.,:]00?)?+(?!\d|[.,:]\d))" if phrase[-1:].isdecimal() else ""
    return re.compile(start + re.escape(phrase) + end)


def parse_number(value: Any) -> float | None:
    """Return `value` as a number if it is one or a canonical decimal string. Booleans and "007" return None."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return float(value) if "." in value else int(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def are_equal(expected: Any, actual: Any, *, allow_extra_keys: bool = False) -> bool:
    """Compare two JSON values. Row and setup values are strings, so 12 equals "12". false does not equal 0."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        keys_match = expected.keys() <= actual.keys() and (allow_extra_keys or len(expected) == len(actual))
        return keys_match and all(
            are_equal(item, actual[key], allow_extra_keys=allow_extra_keys) for key, item in expected.items()
        )
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(
            are_equal(*pair, allow_extra_keys=allow_extra_keys) for pair in zip(expected, actual, strict=True)
        )
    if isinstance(expected, str) and isinstance(actual, str):
        return expected == actual
    if (number := parse_number(expected)) is not None:
        return number == parse_number(actual)
    return to_text(expected) == to_text(actual)


def contains_value(container: Any, expected: Any) -> bool:
    """Return whether `container` has `expected` as a substring, list item, key or subset of its entries."""
    if isinstance(container, str):
        return find_phrase(normalize_text(to_text(expected)), normalize_text(container)) is not None
    if isinstance(container, list):
        return any(are_equal(expected, item, allow_extra_keys=True) for item in container)
    if isinstance(container, dict) and isinstance(expected, str):
        return expected in container
    return are_equal(expected, container, allow_extra_keys=True)


def decode_nested_json(value: Any) -> Any:
    """Parse `value` if it is a JSON object or array in a string, as tool arguments and results often are."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(value.encode(errors="replace"))
    return value
