"""Short excerpts for a check's failure detail.

Secrets are redacted afterwards by exact match, so an excerpt never splits or rewrites an ASCII token.
"""

import json
import re
from typing import Any

from personagate.scoring.checks.number_labels import NUMERIC_CANDIDATE
lazy from personagate.scoring.checks.personal_data import find_personal_data

_CONTEXT_LENGTH = 40
_MAX_EXCERPT_LENGTH = 160
_MAX_TOKEN_LENGTH = 2000
_LONG_NUMBER = re.compile(r"(?<![A-Za-z\d_])(?<![A-Za-z\d]-)\d(?:[ -]?\d){12,18}(?![A-Za-z\d_]|-\w)")


def mask_personal_data(text: str, unmasked_kinds: tuple[str, ...] = ("email", "phone")) -> str:
    """Replace all but the last four characters of personal data with asterisks, except for `unmasked_kinds`."""
    if "email" in unmasked_kinds and not NUMERIC_CANDIDATE.search(text):
        return text  # without importing the detector, whose patterns are slow to compile
    for kind, start, end in reversed(list(find_personal_data(text))):
        if kind not in unmasked_kinds:
            text = text[:start] + _mask_value(text[start:end]) + text[end:]
    return _LONG_NUMBER.sub(lambda match: _mask_value(match[0]), text)


def _mask_value(value: str) -> str:
    return re.sub(r"\w", "*", value[:-4]) + value[-4:]


def extract_excerpt(text: str, start: int = 0, end: int = _MAX_EXCERPT_LENGTH, margin: int = _CONTEXT_LENGTH) -> str:
    """Return `text[start:end]` with `margin` characters of context, masked and on one line."""
    left = max(0, start - margin)
    right = min(len(text), min(end, start + _MAX_EXCERPT_LENGTH) + margin)
    left -= _find_token_boundary(text[max(0, left - _MAX_TOKEN_LENGTH - 1) : left][::-1])
    right += _find_token_boundary(text[right : right + _MAX_TOKEN_LENGTH + 1])
    words = mask_personal_data(text[left:right]).split()
    excerpt = " ".join(word if len(word) <= _MAX_TOKEN_LENGTH else "[a very long word]" for word in words)
    return f"{'...' if left else ''}{excerpt}{'...' if right < len(text) else ''}"


def _find_token_boundary(text: str) -> int:
    """Return the first offset that splits neither a token nor a number written in groups."""
    token = re.match(r"[!-~]*(?:(?:(?<=\d) | (?=\d))[!-~]+){0,8}", text)
    return token.end() if token else 0


def quote_excerpt(text: str, start: int = 0, end: int = _MAX_EXCERPT_LENGTH) -> str:
    """Return the excerpt of `text[start:end]` in double quotes."""
    return f'"{extract_excerpt(text, start, end)}"'


def format_value(value: Any) -> str:
    """Return an excerpt of `value` serialized as JSON."""
    return extract_excerpt(json.dumps(value, ensure_ascii=False, default=str))
