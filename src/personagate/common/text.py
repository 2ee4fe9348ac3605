"""Formatting, hashing and sanitizing of text from users, agents and models."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

lazy from rapidfuzz import fuzz, process

# Control characters and bidirectional overrides can redraw a terminal or disguise a line.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# CI runners execute "::error::" at the start of a line, and "##[error]" anywhere in a line.
_CI_COMMAND = re.compile(r"(?m)^(\s*:)(?=:)|(##)(?=(?:vso)?\[)")


class UnquotedScalar(str):
    """A YAML scalar written without quotes. It stays a string unless its field has another type."""

    __slots__ = ()


def sanitize_for_terminal(text: str) -> str:
    """Return `text` with control characters replaced and CI log commands disabled."""
    return _CI_COMMAND.sub(lambda match: match[0] + " ", _UNPRINTABLE.sub("?", text))


def truncate_text(text: str, max_length: int = 120) -> str:
    """Return `text` as one line of at most `max_length` characters."""
    line = " ".join(text[: max_length * 8].split())
    return line if len(line) <= max_length else line[: max_length - 3] + "..."


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_usd(amount: float | None) -> str:
    """Return `amount` in US dollars, with four decimals below $0.10, or "unknown" for None."""
    if amount is None:
        return "unknown"
    if 0 < amount < 0.0001:
        return "under $0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def format_percent(rate: float | None) -> str:
    """Return `rate` as a whole percentage that is never rounded to 0% or 100%, or "unknown" for None."""
    if rate is None:
        return "unknown"
    rounded = round(rate * 100)
    return f"{min(max(rounded, 1), 99) if 0 < rate < 1 else rounded}%"


def format_list(names: Sequence[str], limit: int = 10) -> str:
    """Return the first `limit` of `names`, separated by commas, and the count of the rest."""
    remainder = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + remainder


def to_text(value: Any) -> str:
    """Return a string `value` unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def compute_fingerprint(*parts: Any) -> str:
    """Return 16 hexadecimal digits that identify the JSON-serializable `parts`. Stored files depend on the result."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@lru_cache(maxsize=1024)
def make_slug(name: str) -> str:
    """Return a portable file name for `name` that is unique even on case-insensitive file systems."""
    prefix = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40] or "x"
    return f"{prefix}-{compute_fingerprint(name)[:10]}"


def find_closest_match(word: str, choices: Iterable[str]) -> str | None:
    """Return the item of `choices` that `word` most likely misspells, or None if none is similar."""
    match = process.extractOne(word, list(choices), scorer=fuzz.ratio, processor=str.casefold, score_cutoff=60)
    return match[0] if match else None


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match for `word`, or else lists `choices`."""
    candidates = list(choices)
    if match := find_closest_match(word, candidates):
        return f'Did you mean "{match}"?'
    return f"Known: {truncate_text(', '.join(candidates), 300) or 'none'}."


def map_strings(value: Any, transform: Callable[[str], Any], *, include_keys: bool = False) -> Any:
    """Copy JSON-like `value`, applying `transform` to every string, and to mapping keys if `include_keys`."""
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, dict):
        return {
            transform(key) if include_keys else key: map_strings(item, transform, include_keys=include_keys)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [map_strings(item, transform, include_keys=include_keys) for item in value]
    return value
