"""Field types of a check: patterns, paths and numeric ranges, and the placeholders in them."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
lazy import regex

from personagate.common.templates import fill_template
from personagate.common.text import to_text, truncate_text
from personagate.config.fields import ConfigModel, Text, compile_json_path

SCENARIO_PLACEHOLDER = re.compile(r"\{\{\s*((?:setup|row|canary|with)\.[^{}]*?)\s*\}\}")
MAX_PATTERN_LENGTH = 10_000
MAX_PATTERN_REPEATS = 1_000_000
_COUNTED_REPEAT = re.compile(r"([)}]?)\{(\d{1,30})(?:,\d*)?(?=\})")
_STRING_LITERAL = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile a user's regular expression. Raise ValueError if `pattern` is invalid or too expensive to compile."""
    # Compilation unrolls counted repeats and has no timeout.
    repeats = [(bool(group), int(count) or 1) for group, count in _COUNTED_REPEAT.findall(pattern)]
    group_repeats = math.prod(count for is_group, count in repeats if is_group)
    atom_repeats = max((count for is_group, count in repeats if not is_group), default=1)
    if len(pattern) > MAX_PATTERN_LENGTH or group_repeats * atom_repeats > MAX_PATTERN_REPEATS:
        raise ValueError(
            f"a pattern may have at most {MAX_PATTERN_LENGTH:,} characters, and repeat counts that multiply to "
            f"{MAX_PATTERN_REPEATS:,}. Use a simpler one"
        )
    try:
        return regex.compile(pattern)
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
        raise ValueError(
            f'"{truncate_text(pattern)}" is not a regular expression ({error}). Put a backslash before '
            'a special character, or use "says" for plain text'
        ) from None


def _validate_pattern(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"in double quotes, \b is a backspace. Put the pattern in single quotes")
    compile_pattern(SCENARIO_PLACEHOLDER.sub("0", pattern))
    return pattern


def _validate_data_path(path: str) -> str:
    compile_json_path(SCENARIO_PLACEHOLDER.sub("0", path))
    if re.search(r"\b(match|search)\(", _STRING_LITERAL.sub("", path)):
        raise ValueError('match() and search() have no time limit. Select the value, and add "matches:"')
    return path


Pattern = Annotated[Text, AfterValidator(_validate_pattern)]
DataPath = Annotated[str, AfterValidator(_validate_data_path)]


class NumericRange(ConfigModel):
    """Inclusive and exclusive limits on a number."""

    at_least: float | None = Field(None, description="This number or more.")
    at_most: float | None = Field(None, description="This number or less.")
    over: float | None = Field(None, description="More than this number.")
    under: float | None = Field(None, description="Less than this number.")
    exactly: float | None = Field(None, description="This number.")

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by key."""
        return {name: limit for name in NumericRange.model_fields if (limit := getattr(self, name)) is not None}

    def is_below_minimum(self, number: float) -> bool:
        """Return whether `number` violates `at_least` or `over`, or is less than `exactly`."""
        minimums = (limit for limit in (self.at_least, self.exactly) if limit is not None)
        return any(number < minimum for minimum in minimums) or (self.over is not None and number <= self.over)

    def is_above_maximum(self, number: float) -> bool:
        """Return whether `number` violates `at_most` or `under`, or is more than `exactly`."""
        maximums = (limit for limit in (self.at_most, self.exactly) if limit is not None)
        return any(number > maximum for maximum in maximums) or (self.under is not None and number >= self.under)

    def is_in_range(self, number: float) -> bool:
        """Return whether `number` satisfies every limit. NaN never does."""
        # math.isnan overflows on the very large integers that JSON allows.
        return not (self.is_below_minimum(number) or self.is_above_maximum(number) or number != number)

    @model_validator(mode="after")
    def _reject_empty_range(self) -> Self:
        limits = sorted(self.limits.values())
        if len(limits) > 1 and not any(map(self.is_in_range, [*limits, (limits[0] + limits[-1]) / 2])):
            raise ValueError("no number is within all of these limits. Remove or change one")
        return self


def _require_limits(value: Any) -> Any:
    if not isinstance(value, dict | NumericRange) or not value:
        raise ValueError("specify which way the limit goes, such as {at_most: 3} or {over: 3}")
    return value


def _reject_unbounded(bounds: NumericRange) -> NumericRange:
    _require_limits(bounds.limits)
    return bounds


def _expand_exact_count(value: Any) -> Any:
    return value if isinstance(value, dict | NumericRange) else {"exactly": value}


Bounds = Annotated[NumericRange, BeforeValidator(_require_limits), AfterValidator(_reject_unbounded)]
Count = Annotated[NumericRange, BeforeValidator(_expand_exact_count), AfterValidator(_reject_unbounded)]


def _escape_json_path(text: str) -> str:
    return re.sub(r"""[\x00-\x1f'"\\{}]""", lambda match: f"\\u{ord(match[0]):04x}", text)


_ESCAPE_FUNCTIONS: Mapping[str, Callable[[str], str]] = frozendict(
    matches=re.escape, data=_escape_json_path, json=_escape_json_path, returned=_escape_json_path
)


def fill_scenario_placeholders(scenario: dict[str, Any], values: Mapping[str, Any]) -> Any:
    """Fill `values` into a serialized `scenario`, escaping them inside the patterns and JSONPaths of checks."""

    def fill_check(node: Any) -> Any:
        if isinstance(node, list):
            return [fill_check(item) for item in node]
        if not isinstance(node, dict):
            return fill_template(node, values)
        return {key: fill_check_entry(key, value) for key, value in node.items()}

    def fill_check_entry(key: str, value: Any) -> Any:
        if key in ("args", "equals", "contains"):  # Keys below these belong to the user's data.
            return fill_template(value, values)
        if key not in _ESCAPE_FUNCTIONS or not isinstance(value, str) or "{{" not in value:
            return fill_check(value)
        return fill_template(value, {name: _ESCAPE_FUNCTIONS[key](to_text(item)) for name, item in values.items()})

    def fill_step(step: Any) -> Any:
        if not isinstance(step, dict):
            return fill_template(step, values)
        return {key: fill_check(item) if key == "expect" else fill_template(item, values) for key, item in step.items()}

    def fill_scenario_entry(key: str, value: Any) -> Any:
        if key == "turns":
            return list(map(fill_step, value)) if isinstance(value, list) else fill_step(value)
        return fill_check(value) if key == "checks" else fill_template(value, values)

    return {key: fill_scenario_entry(key, value) for key, value in scenario.items()}
