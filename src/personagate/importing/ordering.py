"""Sorts the rows of a conversation chronologically. Many exports list the newest row first."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

lazy from dateutil import parser as date_parser

from personagate.common.text import truncate_text
from personagate.importing.errors import InvalidRecordError
from personagate.importing.fields import FieldMapping, format_scalar

type SortKey = tuple[str | None, str | None]  # (sequence number or time, time that breaks ties)

_MONTH_NAME = re.compile(r"(?i)(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*")
# One export uses one time zone, so an abbreviation matters only across a change of daylight saving time.
_DAYLIGHT_ZONE = re.compile(r"[A-Z]{1,2}DT|[CEW]EST|BST")
SECONDS_PER_DAY = 86_400
DIRECTION_SAMPLE_SIZE = 25
_LOCAL_DATETIME = re.compile(
    r"(?i)(?=\d)(?:(\d{1,4})[./-](\d\d?)[./-](\d{1,4})(?:,?\s+|$))?(?:(\d\d?):(\d\d)(?::(\d\d))?\s*([ap]m)?)?"
)


def _parse_number(text: str) -> float:
    if not math.isfinite(number := float(text.replace(",", "."))):
        raise ValueError(text)
    return number


def _parse_iso_datetime(text: str) -> float:
    parsed = datetime.fromisoformat(text.removesuffix(" UTC"))
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def _parse_local_datetime(text: str, date_order: str) -> float:
    """Parse a spreadsheet date and time. `date_order` is a permutation of "dmy"."""
    if not (match := _LOCAL_DATETIME.fullmatch(text)):
        raise ValueError(text)
    date = {unit: int(match[group] or 1) for group, unit in enumerate(date_order, 1)}
    hour, minute, second = (int(part or 0) for part in match.group(4, 5, 6))
    hour = hour % 12 + 12 * (match[7].lower() == "pm") if match[7] else hour
    return datetime(date["y"], date["m"], date["d"], hour, minute, second, tzinfo=UTC).timestamp()


def _parse_named_month(text: str) -> float:
    """Parse a date such as "4 Mar 2026 09:30". With a numeric month, dateutil would guess the order of the fields."""
    if not _MONTH_NAME.search(text):
        raise ValueError(text)
    text = re.sub(r"\s*\(.*\)$|(?:GMT|UTC)(?=[+-])", "", text)  # JavaScript writes "GMT+0100 (Central European Time)".
    default = datetime(2000, 1, 1)
    parsed = date_parser.parse(text, default=default, tzinfos=_get_zone_offset)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def _get_zone_offset(name: str | None, offset: int | None) -> int:
    return offset if offset is not None else 3600 if _DAYLIGHT_ZONE.fullmatch(name or "") else 0


# Parsers in one group are equally plausible, so they must agree on the order.
_PARSER_GROUPS: list[list[Callable[[str], float]]] = [
    [_parse_number],
    [_parse_iso_datetime],
    [partial(_parse_local_datetime, date_order="dmy"), partial(_parse_local_datetime, date_order="mdy")],
    [partial(_parse_local_datetime, date_order="ymd")],
    [_parse_named_month],
]


def parse_timestamp(value: Any) -> float:
    """Return a number or an ISO 8601 time as a sortable number, or 0 if `value` is neither."""
    for parse_value in (_parse_number, _parse_iso_datetime):
        with suppress(ValueError, OverflowError):
            return parse_value(format_scalar(value) or "")
    return 0


def is_newest_first(messages: Sequence[Any], fields: FieldMapping) -> bool:
    """Return whether the timestamps of a list of `messages` only ever decrease."""
    if fields.file_order or len(messages) < 2 or not isinstance(messages[0], dict):
        return False
    if not (name := fields.resolve_name("time", messages[0])):
        return False
    times = [parse_timestamp(message.get(name)) if isinstance(message, dict) else 0 for message in messages]
    return times[0] > times[-1] > 0 and all(previous >= current for previous, current in pairwise(times))


def get_sort_key(record: Mapping[str, Any], fields: FieldMapping) -> SortKey:
    """Return the order and time values of `record`. A time of day is joined to the date column."""
    if not fields.resolve_name("order", record):
        return None, None
    date = fields.get_text("date", record)
    order, time = (
        f"{date} {value}" if value and date and _is_time_of_day(value) else value
        for value in (fields.get_text("order", record), fields.get_text("time", record))
    )
    return order, time


def compute_row_order(sort_keys: Sequence[SortKey], is_file_descending: Callable[[], bool]) -> Sequence[int]:
    """Return row indexes in chronological order. Raise InvalidRecordError if the order is ambiguous.

    `is_file_descending` is called only when all `sort_keys` are equal.
    """
    if not any(order for order, _ in sort_keys):
        return range(len(sort_keys))
    ranks, indexes = _rank_rows(sort_keys), range(len(sort_keys))
    if len(set(ranks)) == 1:
        return indexes[::-1] if len(sort_keys) > 1 and sort_keys[0][0] and is_file_descending() else indexes
    # In a descending file, rows with equal timestamps are in descending order too.
    return indexes[::-1] if _is_descending(ranks) else sorted(indexes, key=ranks.__getitem__)


def is_partly_timed(sort_keys: Sequence[SortKey]) -> bool:
    """Return whether only some rows have a time, and those are in order. pydantic-ai times only its responses."""
    times = [parse_timestamp(order) for order, _ in sort_keys if order]
    return len(times) < len(sort_keys) and all(times) and times == sorted(times)


def is_mostly_descending(conversations: Iterable[Sequence[SortKey]]) -> bool:
    """Return whether most of the first `conversations` that have distinct sort keys list the newest row first."""
    directions: list[bool] = []
    for sort_keys in conversations:
        with suppress(InvalidRecordError):
            if len(set(ranks := _rank_rows(sort_keys))) > 1:
                directions.append(_is_descending(ranks))
        if len(directions) == DIRECTION_SAMPLE_SIZE:
            break
    return 2 * sum(directions) > len(directions)


def _is_descending(ranks: Sequence[tuple[int, int]]) -> bool:
    return all(previous >= current for previous, current in pairwise(ranks))


def _rank_rows(sort_keys: Sequence[SortKey]) -> list[tuple[int, int]]:
    orders, times = zip(*sort_keys, strict=True)
    primary = secondary = _rank_values(orders)
    if len(set(primary)) < len(primary) and times != orders:
        with suppress(InvalidRecordError):
            secondary = _rank_values(times)
    return list(zip(primary, secondary, strict=True))


def _rank_values(values: Sequence[str | None]) -> tuple[int, ...]:
    if len(set(values)) == 1:
        return (0,) * len(values)
    texts = [value or "" for value in values]
    is_undated = all(map(_is_time_of_day, texts))
    for parsers in _PARSER_GROUPS:
        rankings = set()
        for parse_value in parsers:
            with suppress(ValueError, OverflowError):
                numbers = [parse_value(text) for text in texts]
                numbers = _unwrap_midnight(numbers) if is_undated else numbers
                ranks = {number: rank for rank, number in enumerate(sorted(set(numbers)))}
                rankings.add(tuple(map(ranks.__getitem__, numbers)))
        if len(rankings) == 1:
            return rankings.pop()
        if rankings:
            break
    excerpt = truncate_text(", ".join(f'"{text}"' for text in texts[:10]), 100)
    raise InvalidRecordError(
        f"the message order of this conversation is ambiguous: {excerpt}. Write numbers or times such as "
        "2026-01-31 09:30 in every row, or keep the order of the file with --file-order"
    )


def _is_time_of_day(text: str) -> bool:
    return bool((match := _LOCAL_DATETIME.fullmatch(text)) and not match[1])


def _unwrap_midnight(times: list[float]) -> list[float]:
    """Assign each undated time to the day that puts it nearest to the previous row."""
    half_day = SECONDS_PER_DAY / 2
    deltas = [(current - previous + half_day) % SECONDS_PER_DAY - half_day for previous, current in pairwise(times)]
    if min(deltas) < 0 < max(deltas):
        raise ValueError("the rows are unsorted, or span several days")
    return list(accumulate(deltas, initial=0.0))
