"""Builds response schemas, and extracts the JSON object from a model's response."""

import json
import re
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from pydantic_core import from_json

from personagate.common.reasoning import CLOSING_DELIMITER, split_reasoning

_CODE_FENCE = re.compile(r"\A```\w*|```\Z")
_MAX_OBJECT_CANDIDATES = 50


def build_strict_schema(**properties: Any) -> dict[str, Any]:
    """Return an object schema that requires all `properties` and allows no others, as strict modes demand."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def strip_reasoning(text: str) -> str:
    """Return `text` without reasoning."""
    return split_reasoning(text)[1].strip()


def extract_json_object(text: str) -> dict[str, Any]:
    """Return the JSON object in `text`, which may be inside a code fence or surrounded by prose.

    Raises:
        ValueError: There is no object, or there are several different ones (one may quote the agent).
    """
    values = _parse_whole_answer(text) or _find_json_objects(strip_reasoning(text))
    if not values or not isinstance(values[0], dict):
        raise ValueError("it contains no JSON object")
    if any(value != values[0] for value in values):
        raise ValueError("it contains several JSON objects")
    return values[0]


def _parse_whole_answer(text: str) -> list[Any]:
    # Delimiters inside the JSON's strings are quotations, so this precedes the removal of reasoning.
    offsets = (match.end() for match in CLOSING_DELIMITER.finditer(text))
    for offset in chain([0], islice(offsets, _MAX_OBJECT_CANDIDATES)):
        with suppress(ValueError):
            return [from_json(_CODE_FENCE.sub("", text[offset:].strip()))]
    return []


def _find_json_objects(text: str) -> list[Any]:
    values, end = [], 0
    for _ in range(_MAX_OBJECT_CANDIDATES):
        if (start := text.find("{", end)) < 0:
            break
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, start)
            # Parse again strictly: records cannot store lone surrogates or unbounded nesting.
            values.append(from_json(json.dumps(value)))
        except json.JSONDecodeError as error:
            end = max(error.pos, start + 1)
        except ValueError, RecursionError:
            return []
    return values
