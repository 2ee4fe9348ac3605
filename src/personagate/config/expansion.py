"""Checks on raw scenario data: its size after rows are expanded, and numbers whose format is ambiguous."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from personagate.common.templates import iter_placeholders
from personagate.common.text import UnquotedScalar

MAX_EXPANDED_SIZE = 100_000_000
_VALUE_OVERHEAD = 20  # Each value counts as this many characters, in addition to its text.
_OPERAND_KEYS = ("equals", "contains", "args")
# Decimal commas, digit grouping and a spreadsheet's scientific notation: 12,50 or 1,234.5 or 1.234,5 or 1E+05.
_LOCALIZED_NUMBER = re.compile(
    r"[-+]?(\d+,\d+|\d{1,3}([.' \u00a0\u202f]\d{3})+,\d+|\d{1,3}([,' \u00a0\u202f]\d{3})+\.\d+|\d{1,3}(,\d{3}){2,}"
    r"|\d+([.,]\d+)?E[-+]\d+)"
)
# Text such as $12.50, 15% or full-width digits. It is plausible as text, so it is only refused where a mismatch passes.
_DECORATED_NUMBER = re.compile(r"[-+]?([$€£¥] ?\d[\d.,]*|\d[\d.,]*\s?[$€£¥%]|[０-９][０-９．，]*)")
_NEGATING_KEYS = ("never", "not", "when")


def measure_expansion(data: Any, rows: Sequence[Mapping[str, Any]]) -> int:
    """Return the approximate size, in characters, of one copy of `data` for each of `rows` of placeholder values."""
    use_counts = Counter(iter_placeholders(data))
    inserted = (count * _measure_size(row[name]) for row in rows for name, count in use_counts.items() if name in row)
    return len(rows) * _measure_size(data) + sum(inserted)


def _measure_size(value: Any) -> int:
    if isinstance(value, dict | list):
        return _VALUE_OVERHEAD + sum(map(_measure_size, value.values() if isinstance(value, dict) else value))
    return _VALUE_OVERHEAD + (len(value) if isinstance(value, str) else 0)


def find_ambiguous_number(checks: Any, keys: tuple[str, ...] = ()) -> str | None:
    """Return an unquoted operand in the raw `checks`, at the path `keys`, that looks like a number but is text.

    Such an operand never equals the number that the agent returns, so a `never` check with it could not fail.
    """
    if isinstance(checks, dict | list):
        items = checks.items() if isinstance(checks, dict) else (("", item) for item in checks)
        return next(filter(None, (find_ambiguous_number(item, (*keys, key)) for key, item in items)), None)
    if not isinstance(checks, UnquotedScalar) or not any(key in _OPERAND_KEYS for key in keys):
        return None
    is_negated = any(key in _NEGATING_KEYS for key in keys)
    return (
        checks if _LOCALIZED_NUMBER.fullmatch(checks) or (is_negated and _DECORATED_NUMBER.fullmatch(checks)) else None
    )
