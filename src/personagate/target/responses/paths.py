"""JSONPath queries on responses, with fast paths for the queries that run on every stream event."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from personagate.config.fields import compile_json_path

_PLAIN_PATH = re.compile(r"\$(\.[A-Za-z_]\w*)*", re.ASCII)
_FIRST_KEY = re.compile(r"\$\.([A-Za-z_]\w*)[.\[]", re.ASCII)
_STRING_OR_ROOT = re.compile(r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|\$""")
_EQUALITY = re.compile(r"@\.(\w+) == '([\w.-]*)'", re.ASCII)


@lru_cache(maxsize=1024)
def _split_plain_path(path: str) -> list[str] | None:
    return path.split(".")[1:] if _PLAIN_PATH.fullmatch(path) else None


def find_values(path: str, data: Any) -> list[Any]:
    """Return all values at the JSONPath `path` in `data`."""
    keys = _split_plain_path(path)
    if keys is None:
        if (first_key := _FIRST_KEY.match(path)) and not find_values(f"$.{first_key[1]}", data):
            return []
        return list(compile_json_path(path).find(data).values())
    for key in keys:
        if not isinstance(data, dict) or key not in data:
            return []
        data = data[key]
    return [data]


def find_first(path: str | None, data: Any) -> Any:
    """Return the first value at `path` in `data`, or None if there is no match or no `path`."""
    return next(iter(find_values(path, data)), None) if path else None


@lru_cache(maxsize=1024)
def _parse_required_equalities(condition: str) -> list[tuple[str, str]]:
    """Return (key, value) pairs of which `condition` requires at least one, or [] if it has another form."""
    matches = [_EQUALITY.match(alternative.strip()) for alternative in condition.split("||")]
    return [] if None in matches else [(match[1], match[2]) for match in matches if match]


def matches_condition(condition: str, data: Any) -> bool:
    """Return whether `data` satisfies the JSONPath filter expression `condition`."""
    if condition.startswith(("@.", "$.")) and _split_plain_path(path := f"${condition[1:]}"):
        # JSONPath tests only for existence, so "@.handoff" would also match {"handoff": false}.
        return (value := find_first(path, data)) is not None and value is not False
    equalities = _parse_required_equalities(condition)
    if equalities and not (isinstance(data, dict) and any(data.get(key) == value for key, value in equalities)):
        return False
    return bool(compile_json_path(_build_filter_path(condition)).find([data]))


@lru_cache(maxsize=1024)
def _build_filter_path(condition: str) -> str:
    """The filter runs on a list around the data, so a `condition` written with `$` instead of `@` needs its index."""
    return f"$[?{_STRING_OR_ROOT.sub(lambda match: '$[0]' if match[0] == '$' else match[0], condition)}]"


def iter_leaves(data: Any, path: str = "$") -> Iterator[tuple[str, Any]]:
    """Yield (JSONPath, value) for each leaf of `data`. The first 50 items of a list share the index `[*]`."""
    if isinstance(data, dict) and data:
        for key, value in data.items():
            is_plain_key = key.isascii() and key.isidentifier()
            yield from iter_leaves(value, f"{path}.{key}" if is_plain_key else f"{path}[{json.dumps(key)}]")
    elif isinstance(data, list) and data:
        for item in data[:50]:
            yield from iter_leaves(item, f"{path}[*]")
    else:
        yield path, data


def list_response_leaves(data: Any, *, is_streamed: bool) -> list[tuple[str, Any]]:
    """Return the leaves of a document, or of the first 50 and last 5 events of a stream, each as its own root."""
    events = [*data[:50], *data[50:][-5:]] if is_streamed else [data]
    return [leaf for event in events if event != "[DONE]" for leaf in iter_leaves(event)]
