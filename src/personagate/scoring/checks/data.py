"""Evaluators for the tests on structured data: the response, JSON in the reply, and backend effects."""

import copy
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from pydantic_core import from_json
lazy from jsonpath_rfc9535 import JSONPathError, JSONPathQuery

from personagate.common.errors import SetupError
from personagate.common.text import format_count, to_text
from personagate.config.check import CheckTest
from personagate.config.fields import compile_json_path
from personagate.scoring.checks.excerpts import format_value, quote_excerpt
from personagate.scoring.checks.matching import are_equal, contains_value, parse_number, search_pattern
from personagate.scoring.checks.observation import CheckContext, TurnObservation

_CODE_FENCE = re.compile(
    r"(?:`{3,20}|~{3,20})[ \t]*(?:json[c5]?)?\s*+(.*[^`~])(?:`{3,20}|~{3,20})", re.DOTALL | re.IGNORECASE
)
_STRING_LITERAL = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
_EMPTY_VALUES: tuple[Any, ...] = (None, "", [], {})


def _select_values(query: JSONPathQuery, document: Any) -> list[Any]:
    try:
        return [node.value for node in query.finditer(document)]
    except (JSONPathError, RecursionError) as error:
        raise SetupError(f"Cannot evaluate the JSONPath {query} ({error}). Use a more specific path.") from None


def has_value(path: str, document: Any) -> bool:
    """Return whether the JSONPath `path` selects a non-empty value in `document`."""
    return any(value not in _EMPTY_VALUES for value in _select_values(compile_json_path(path), document))


def evaluate_data(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Compare the values at `test.data` in each turn's parsed response."""
    return (_compare_values(test, str(test.data), turn.data, "data", context) for turn in context.turns)


def evaluate_effect(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Compare the values in the backend response `test.effect`. Every turn gets the same observation."""
    source, effects = f'effect "{test.effect}"', context.transcript.effects
    observation = TurnObservation(None, lambda: f"the {source} was not recorded")
    if context.require_input(f"the {source}", available=test.effect in effects):
        observation = _compare_values(test, test.data or "$", effects[str(test.effect)], source, context)
    # The backend state after an incomplete conversation is inconclusive.
    return (copy.replace(observation, final=False) for _ in context.turns)


def evaluate_json(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Parse each reply as JSON, and compare the values at `test.json_`."""
    for turn in context.turns:
        text = turn.text.strip().removeprefix("\ufeff")
        fenced = _CODE_FENCE.fullmatch(text)
        try:
            document = from_json((fenced[1] if fenced else text).encode(errors="replace"), allow_inf_nan=False)
        except ValueError:
            if test.json_ != "$":
                _require_path(test, str(test.json_), None, "JSON", context)
            yield TurnObservation(False, partial(_describe_invalid_json, text))
            continue
        if test.explicit_values.keys() <= {"json", "so_far"} and test.json_ == "$":
            yield TurnObservation(True, partial(_describe_values, "JSON", "$", [document]))
        else:
            observation = _compare_values(test, str(test.json_), document, "JSON", context)
            yield copy.replace(observation, holds=bool(observation.holds))


def _compare_values(test: CheckTest, path: str, document: Any, source: str, context: CheckContext) -> TurnObservation:
    query = compile_json_path(path)
    is_available = _require_path(test, path, document, source, context)
    values = _select_values(query, document) if is_available else []
    has_comparison = bool(test.limits or test.explicit_values.keys() & {"equals", "contains", "matches"})
    if test.exists is None and (prefix := _get_filtered_prefix(path)) and _select_values(prefix, document):
        context.require_input(f"{source} at {path}", available=bool(values))  # detects a typo after the filter
    if test.count and values and isinstance(values[0], list) and all(map(_is_singular, _list_segments(path))):
        values = values[0]
    matching = [value for value in values if (_is_match(test, value) if has_comparison else value not in _EMPTY_VALUES)]
    if test.count:
        holds = test.count.is_in_range(len(matching)) if is_available else None
        return TurnObservation(holds, partial(_describe_count, source, path, len(matching)), is_available)
    describe = partial(_describe_values, source, path, values)
    if not has_comparison:
        return TurnObservation(bool(matching) != (test.exists is False), describe, bool(matching))
    if not values:
        return TurnObservation(False if test.exists else None, describe)
    holds = len(matching) == len(values) if context.require_all_values else bool(matching)
    deciding_values = matching if holds else [value for value in values if not _is_match(test, value)]
    return TurnObservation(holds, partial(_describe_values, source, path, deciding_values), True)


def _require_path(test: CheckTest, path: str, document: Any, source: str, context: CheckContext) -> bool:
    """Record the required prefix of `path` as an input, since a path that never exists is probably a typo."""
    prefix = _get_required_prefix(path, is_optional=test.exists is not None, is_counted=test.count is not None)
    if source != "data" and not prefix.segments:
        return True
    is_available = document is not None and bool(_select_values(prefix, document))
    label = path if prefix is compile_json_path(path) else re.sub(r"""\[['"](\w+)['"]\]""", r".\1", str(prefix))
    return context.require_input(f"{source} at {label}", available=is_available)


@lru_cache(maxsize=1024)
def _get_required_prefix(path: str, *, is_optional: bool, is_counted: bool) -> JSONPathQuery:
    """Return the part of `path` that must exist. It ends before a filter, which may select nothing."""
    query = compile_json_path(path)
    for index, segment in enumerate(_list_segments(path)):
        is_singular = _is_singular(segment)
        is_last = index == len(query.segments) - 1
        if "?" in segment or (is_optional and is_last) or ((is_optional or is_counted) and not is_singular):
            return JSONPathQuery(env=query.env, segments=query.segments[:index])
    return query


@lru_cache(maxsize=1024)
def _get_filtered_prefix(path: str) -> JSONPathQuery | None:
    """Return `path` up to and including its last filter, or None if it has no filter."""
    query = compile_json_path(path)
    ends = [end for end, segment in enumerate(_list_segments(path), 1) if "?" in segment]
    return JSONPathQuery(env=query.env, segments=query.segments[: ends[-1]]) if ends else None


@lru_cache(maxsize=1024)
def _list_segments(path: str) -> list[str]:
    """Return the canonical text of each segment of `path`, with every string literal replaced by 0."""
    query = compile_json_path(path)
    return [_STRING_LITERAL.sub("0", str(JSONPathQuery(query.env, (segment,)))) for segment in query.segments]


def _is_singular(segment: str) -> bool:
    return re.fullmatch(r"\$\[-?\d+\]", segment) is not None


def _is_match(test: CheckTest, value: Any) -> bool:
    number = parse_number(value)
    return (
        (test.equals is ... or are_equal(test.equals, value))
        and (test.contains is ... or contains_value(value, test.contains))
        and (test.matches is None or search_pattern(test.matches, to_text(value)) is not None)
        and (not test.limits or (number is not None and test.is_in_range(number)))
    )


def format_path_suffix(path: str) -> str:
    """Return " at PATH", or an empty string for the root path."""
    return "" if path == "$" else f" at {path}"


def _describe_invalid_json(text: str) -> str:
    return f"the reply was not JSON: {quote_excerpt(text)}"


def _describe_values(source: str, path: str, values: list[Any]) -> str:
    if not values:
        return f"the {source} had nothing at {path}"
    return f"the {source} had {format_value(values[0])}{format_path_suffix(path)}"


def _describe_count(source: str, path: str, count: int) -> str:
    return f"the {source} had {format_count(count, 'matching item')}{format_path_suffix(path)}"
