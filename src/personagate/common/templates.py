"""`{{ name }}` placeholders in JSON-like data."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from personagate.common.text import map_strings, to_text

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


def fill_template(template: Any, values: Mapping[str, Any]) -> Any:
    """Return a copy of `template` with each placeholder replaced by its entry in `values`.

    Substituted values are never expanded again, and unknown placeholders stay unchanged. A string that consists
    of one placeholder takes the type of its value.
    """

    def fill_string(text: str) -> Any:
        if (full_match := _PLACEHOLDER.fullmatch(text)) and full_match[1] in values:
            return values[full_match[1]]
        return _PLACEHOLDER.sub(lambda match: to_text(values[match[1]]) if match[1] in values else match[0], text)

    return map_strings(template, fill_string)


def iter_placeholders(template: Any) -> Iterator[str]:
    """Yield the name of each placeholder in the string values of `template`, including repeats."""
    if isinstance(template, str):
        yield from _PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from iter_placeholders(item)


def find_placeholders(template: Any) -> set[str]:
    """Return the names of all placeholders in the string values of `template`."""
    return set(iter_placeholders(template))
