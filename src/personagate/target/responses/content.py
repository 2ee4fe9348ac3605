"""The content of one reply, in the order in which the agent produced it."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from personagate.common.reasoning import split_reasoning
from personagate.records.events import Event, Message, Reasoning, list_visible_texts
from personagate.records.messages.parts import MessagePart
from personagate.target.responses.json_data import replace_surrogates
lazy from personagate.records.messages.assembly import build_events
lazy from personagate.records.messages.cards import parse_card
lazy from personagate.records.messages.content import is_unknown_part, normalize_content
lazy from personagate.target.responses.tool_calls import PartialCall, ToolCallAssembler, convert_tool_parts

DRAFT_KEY = sentinel("DRAFT_KEY")


@dataclass(eq=False, slots=True)
class _Block:
    """A run of text or reasoning, a card, a button or an attachment. `key` is the ID of its message, if a string."""

    key: object
    kind: str
    fragments: list[str]
    data: Any = None

    def build_events(self) -> list[Event]:
        text = "".join(self.fragments)
        text = text if text.isascii() else replace_surrogates(text)
        if self.kind not in ("text", "reasoning"):
            return build_events([MessagePart(self.kind, text, replace_surrogates(self.data))])  # type: ignore[arg-type]
        reasoning, answer = split_reasoning(text) if self.kind == "text" else (text, "")
        events: list[Event] = [Reasoning(text=reasoning)] if reasoning.strip() else []
        return [*events, Message(text=answer)] if answer.strip() else events


class ReplyContent:
    """Collects text fragments, complete messages and tool calls. `text_revision` grows with each visible change."""

    def __init__(self) -> None:
        self.text_revision = 0
        self._items: list[_Block | PartialCall] = []
        self._calls: ToolCallAssembler | None = None
        self._open_blocks: dict[object, _Block] = {}  # by message key; a tool call closes them
        self._keys: set[object] = set()
        self._current_key: object = object()
        self._streamed_lengths: dict[object, int] = {}
        self._last_source: object = None

    def start_message(self) -> None:
        """Make the next fragment without an ID begin a new message."""
        self._current_key = object()

    def append_text(self, text: str, key: object = None, source: object = None) -> None:
        """Append `text` to the message `key`, or to the current one. `source` identifies the rule that read it."""
        key = self._current_key = key or self._current_key
        length = self._streamed_lengths.get(key, 0)
        if len(text) == length:  # some streams end by repeating the complete text
            fragments = [
                fragment for block in self._find_blocks(key) if block.kind == "text" for fragment in block.fragments
            ]
            if (len(fragments) > 1 or source is not self._last_source) and text == "".join(fragments):
                return
        if key not in self._open_blocks:
            self._keys.add(key)
            self._items.append(self._open_blocks.setdefault(key, _Block(key, "text", [])))
        self._open_blocks[key].fragments.append(text)
        self._streamed_lengths[key], self._last_source = length + len(text), source
        self.text_revision += bool(text.strip())

    def append_reasoning(self, text: str) -> None:
        """Append `text` to the reasoning."""
        if self._items and isinstance(block := self._items[-1], _Block) and block.kind == "reasoning":
            block.fragments.append(text)
        else:
            self._items.append(_Block(None, "reasoning", [text]))

    def set_message(self, parts: Sequence[MessagePart], key: object = None, source: object = None) -> None:
        """Add a complete message. It replaces any draft, and what was received before under the same `key`."""
        blocks, text = [], "".join(part.text for part in parts if part.kind == "text")
        if text:
            self.remove_text(DRAFT_KEY)
        previous_blocks = self._find_blocks(key) if key in self._keys else []
        previous_text = "".join(
            fragment for block in previous_blocks if block.kind == "text" for fragment in block.fragments
        )
        self._keys.add(key := key or object())
        listed_calls: set[PartialCall] = set()
        for part in parts:
            if part.kind in ("tool_call", "tool_result"):
                excluded = listed_calls if part.kind == "tool_call" else ()
                listed_calls.add(self.add_call(convert_tool_parts([part]), excluded))
            # An unchanged text keeps its blocks, which tool calls may separate.
            elif part.kind != "omitted" and not (part.kind == "text" and text == previous_text):
                blocks.append(block := _Block(key, part.kind, [part.text], part.data))
                self.text_revision += part.kind != "reasoning" and (part.kind != "text" or bool(text.strip()))
                if part.kind == "text":
                    self._open_blocks[key] = block
                if not previous_blocks:
                    self._items.append(block)
        if previous_blocks and blocks:
            stale = [block for block in previous_blocks if block.kind != "text" or text not in ("", previous_text)]
            index = self._items.index(stale[0]) if stale else self._items.index(previous_blocks[-1]) + 1
            self._items = [item for item in (*self._items[:index], *blocks, *self._items[index:]) if item not in stale]
        if text:
            self._current_key, self._streamed_lengths[key], self._last_source = key, len(text), source

    def remove_text(self, key: object = None) -> None:
        """Remove the text of the message `key`, or of all messages."""
        for each in [key] if key else list(self._streamed_lengths):
            if self._streamed_lengths.pop(each, None) is not None:
                stale = [block for block in self._find_blocks(each) if block.kind == "text"]
                self._items = [item for item in self._items if item not in stale]
                self._open_blocks.pop(each, None)

    def add_call(self, fields: Mapping[str, Any], excluded: Container[PartialCall] = ()) -> PartialCall:
        """Merge `fields` into their tool call, which takes its position when its name arrives."""
        self._calls = self._calls or ToolCallAssembler()
        call = self._calls.add_fragment(fields, excluded)
        if fields.get("name") and not call.has_position:
            call.has_position = True
            self._items.append(call)
            self._open_blocks.clear()
        return call

    def add_calls(self, calls: Sequence[Mapping[str, Any]], *, is_complete_list: bool = False) -> None:
        """Add complete `calls`. Two items of one list are always two calls, because some IDs identify the tool."""
        if is_complete_list and calls:
            self._items[:] = [
                *(PartialCall({k: v for k, v in call.items() if v is not None}) for call in calls),
                *(item for item in self._items if isinstance(item, _Block)),
            ]
            return
        listed_calls: set[PartialCall] = set()
        for fields in calls:
            listed_calls.add(self.add_call(fields, listed_calls))

    def build_events(self) -> list[Event]:
        """Return the events so far."""
        return [event for item in self._items for event in item.build_events()]

    def list_messages(self, default_id: str | None = None) -> list[tuple[str | None, str]]:
        """Return the visible text of each message, with the ID that the server gave it, or else `default_id`."""
        messages: dict[object, list[Event]] = {}
        for item in self._items:
            if isinstance(item, _Block) and item.kind != "reasoning":
                key = item.key if isinstance(item.key, str) else default_id or item.key
                if item.kind != "text" and messages:  # many chat APIs reject consecutive assistant messages
                    key = next(reversed(messages))
                messages.setdefault(key, []).extend(item.build_events())
        texts = {key: "\n".join(list_visible_texts(events)) for key, events in messages.items()}
        return [(key if isinstance(key, str) else None, text) for key, text in texts.items() if text]

    def _find_blocks(self, key: object) -> list[_Block]:
        return [item for item in self._items if isinstance(item, _Block) and item.key == key]


def parse_content(items: Iterable[Any], *, join_text: bool) -> Iterator[MessagePart]:
    """Yield the parts of the content `items`. With `join_text`, adjacent text parts are fragments of one message."""
    parts = (
        part for item in items for each in (item if isinstance(item, list) else [item]) for part in _parse_item(each)
    )
    for is_text, group in groupby(parts, lambda part: join_text and part.kind == "text"):
        adjacent_parts = list(group)
        yield from [MessagePart("text", "".join(part.text for part in adjacent_parts))] if is_text else adjacent_parts


def _parse_item(item: Any) -> list[MessagePart]:
    if isinstance(item, str):
        return [MessagePart("text", item)]
    parts = normalize_content(item)
    if not isinstance(item, dict):
        return parts
    if any(map(is_unknown_part, parts)):  # the user may see it, so its text must reach the checks
        return parse_card(item)
    if isinstance(item.get("text"), str) and all(part.kind == "text" for part in parts):
        # The normalizer strips whitespace, and ignores what a chat widget shows beside the text.
        extras = {key: value for key, value in item.items() if key in _WIDGET_KEYS and value}
        return [MessagePart("text", item["text"]), *(parse_card(extras) if extras else ())]
    return parts


_WIDGET_KEYS = ("title", "subtitle", "image", "card", "cards", "custom", "attachments", "buttons", "quick_replies")
