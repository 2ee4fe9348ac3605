"""Parses tool calls, and merges the fragments in which streams report them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from personagate.common.text import to_text
from personagate.records.events import ToolCall
from personagate.records.messages.parts import MessagePart
from personagate.records.messages.tools import parse_tool_call
from personagate.target.responses.json_data import parse_embedded_json, replace_surrogates

_MAX_CANDIDATES = 64  # bounds the search when very many calls share an ID


def parse_tool_calls(value: Any) -> Iterator[dict[str, Any]]:
    """Yield the fields of each call in `value`: a list of calls, one call, a tool name, or JSON text of these.

    Raises:
        ValueError: An item is not a tool call. That item is the exception's argument.
    """
    value = parse_embedded_json(value)
    if isinstance(value, list):
        for item in value:
            yield from parse_tool_calls(item)
    elif isinstance(value, str) and value.strip():
        yield {"name": value}
    elif parts := parse_tool_call(value):
        yield convert_tool_parts(parts)
    elif value:
        raise ValueError(value)


def convert_tool_parts(parts: Iterable[MessagePart]) -> dict[str, Any]:
    """Return the fields in the call and result `parts` of one tool call."""
    fields: dict[str, Any] = {}
    for part in parts:
        data = {"args": part.data} if part.kind == "tool_call" else {"result": part.data, "error": part.error}
        fields |= {"id": part.call_id, "name": part.text, **data}
    return fields


@dataclass(eq=False)
class PartialCall:
    """The fields of one call that have arrived so far."""

    fields: dict[str, Any] = field(default_factory=dict)
    argument_fragments: list[str] = field(default_factory=list)
    has_position: bool = False  # it is among the events of the reply

    def accepts_fields(self, fields: Mapping[str, Any]) -> bool:
        """Return whether `fields` can continue this call. Servers reuse IDs and indexes for different calls."""
        if not (name := fields.get("name")) or "name" not in self.fields or fields.get("several"):
            return True
        if name != self.fields["name"]:
            return False
        if (new_fragment := fields.get("more_args")) is not None:
            starts_again = to_text(new_fragment).lstrip()[:1] == "{" or (new_fragment == "" and not fields.get("id"))
            return not (starts_again and isinstance(self._parse_arguments(), dict))
        has_ended = "result" in self.fields or "error" in self.fields
        return not (has_ended and fields.get("args") and parse_embedded_json(fields["args"]) != self._parse_arguments())

    def build_events(self) -> list[ToolCall]:
        """Return the call, or one call for each name if the fields describe several."""
        error = to_text(self.fields["error"]) if self.fields.get("error") else None
        result = parse_embedded_json(self.fields.get("result"))
        names, args, result, error = replace_surrogates(
            [to_text(self.fields["name"]), self._parse_arguments(), result, error]
        )
        if not self.fields.get("several"):
            return [ToolCall(name=names, args=args, result=result, error=error)]
        return [
            ToolCall(name=name, args=_select_entry(args, name), result=_select_entry(result, name), error=error)
            for name in names.split(";")
        ]

    def _parse_arguments(self) -> Any:
        return parse_embedded_json(self.fields.get("args", "".join(self.argument_fragments) or None))


class ToolCallAssembler:
    """Finds the call that each fragment belongs to."""

    def __init__(self) -> None:
        self._calls: list[PartialCall] = []
        self._calls_by_key: dict[tuple[str, str], list[PartialCall]] = defaultdict(list)

    def add_fragment(self, fields: Mapping[str, Any], excluded: Container[PartialCall] = ()) -> PartialCall:
        """Merge `fields` into the call with the same ID or index that is not in `excluded`, or into a new call."""
        keys = [(name, to_text(fields[name])) for name in ("id", "index") if fields.get(name) not in (None, "")]
        candidates = self._calls_by_key[keys[0]] if keys else []
        if not fields.get("name") and not candidates:
            candidates = self._calls_by_key[keys[-1]] if keys else self._calls[-1:]
        elif not keys and "args" not in fields and "result" in fields:  # a result that has only the tool's name
            candidates = [call for call in reversed(self._calls[-_MAX_CANDIDATES:]) if "result" not in call.fields]
        call = next(
            (
                call
                for call in reversed(candidates[-_MAX_CANDIDATES:])
                if call not in excluded and call.accepts_fields(fields)
            ),
            None,
        )
        if call is None:
            self._calls.append(call := PartialCall())
        for key in keys:
            if self._calls_by_key[key][-1:] != [call]:
                self._calls_by_key[key].append(call)
        call.fields |= {name: value for name, value in fields.items() if value not in (None, "")}
        call.argument_fragments.append(to_text(fields.get("more_args") or ""))
        return call


def _select_entry(value: Any, tool_name: str) -> Any:
    return parse_embedded_json(value.get(tool_name, value)) if isinstance(value, dict) else value
