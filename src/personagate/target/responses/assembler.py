"""Assembles the reply of one turn from its response events."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from itertools import groupby
from typing import Any

from personagate.common.text import to_text
from personagate.config.exchange import EventRule
from personagate.config.target import TargetSettings
from personagate.records.events import list_visible_texts
from personagate.records.messages.parts import MessagePart, decode_json
from personagate.records.transcript import Reply
from personagate.target.errors import TargetError
from personagate.target.responses.classification import convert_twiml, is_html_page, is_receipt
from personagate.target.responses.content import DRAFT_KEY, ReplyContent, parse_content
from personagate.target.responses.json_data import parse_embedded_json, replace_surrogates
from personagate.target.responses.paths import find_first, find_values, matches_condition
lazy from personagate.records.messages.cards import parse_buttons, parse_card
lazy from personagate.records.messages.content import parse_attachment
lazy from personagate.records.messages.tools import find_tool_error
lazy from personagate.target.responses.tool_calls import parse_tool_calls

_WIDGET_KINDS = ("card", "button", "attachment")


class ReplyAssembler:
    """Applies the `reply`, `tools`, `error` and `events` settings to each event of a turn.

    Args:
        settings: The target settings.
        format_excerpt: Redacts and truncates a value for an error message.
        previous_ids: The IDs of the messages of earlier turns.
    """

    def __init__(
        self, settings: TargetSettings, format_excerpt: Callable[[Any], str] = str, previous_ids: Set[str] = frozenset()
    ) -> None:
        self.settings = settings
        self.format_excerpt = format_excerpt
        self.has_text_rules = any(
            rule.delta or rule.message or rule.content or rule.document for rule in settings.events
        )
        self.has_state_rules = any(rule.state for rule in settings.events)
        self.state: str | None = None
        self.failure: Any = None  # the error that the agent reported
        self.document: Any = None  # the last response that was not a stream
        self.stream_events: list[Any] = []  # without the text deltas
        self.has_reply_path = False  # a path in `settings.reply` matched
        self.is_deferred = False  # the last response had the status 202
        self.is_truncated = False
        self.captured_values: dict[str, Any] = {}
        self.next_message_values: dict[str, Any] = {}
        self.next_body: Any = None
        self.message_ids: set[str] = set()
        self.content = ReplyContent()
        self.ends_conversation = False
        self.has_rule_match = False
        self._previous_ids = previous_ids
        self._first_token: float | None = None
        self._reply_document: Any = None  # the last document that had visible content
        self._rule_widgets: list[MessagePart] = []  # the cards, buttons and files that rules found in this event
        self._defers_widgets = False  # they follow the text at `settings.reply`
        self._has_stream_event = False
        self._are_tools_visible = False

    @property
    def messages(self) -> list[str]:
        return list_visible_texts(self.content.build_events())

    @property
    def is_finished(self) -> bool:
        return self.state == "finished"

    @property
    def is_streamed(self) -> bool:
        return self.document is None and self._has_stream_event

    def add_event(
        self, event: Any, *, is_streamed: bool, elapsed: float = 0.0, rules: Sequence[EventRule] | None = None
    ) -> None:
        """Process one stream event or document, received after `elapsed` seconds. `rules` replace `target.events`."""
        settings, revision = self.settings, self.content.text_revision
        if not is_streamed:
            self.document = event = convert_twiml(event)
        self.capture_values(settings.keep, event)
        for path in settings.error:
            self.failure = self.failure or find_first(path, event)
        self.ends_conversation |= bool(settings.end_when and matches_condition(settings.end_when, event))
        reply_parts = None if is_streamed else self._find_reply_parts(event)
        self._rule_widgets, self._defers_widgets = [], bool(reply_parts)
        is_delta = self._apply_rules(settings.events if rules is None else rules, event)
        if settings.tools:
            self._add_tool_calls(settings.tools, event)
        if not is_streamed:
            self._add_reply_parts(reply_parts)
        elif not self.has_text_rules:
            is_delta = self._add_stream_text(event)
        if self._defers_widgets and self._rule_widgets:
            self.content.set_message(self._rule_widgets)
        if isinstance(event, dict):
            self._add_widgets(event)
        has_new_text = self.content.text_revision != revision
        if not is_streamed:
            self._reply_document = event if has_new_text else self._reply_document
            return
        self._has_stream_event = True
        if has_new_text:
            self._first_token = self._first_token or elapsed
        if not is_delta:  # deltas are not stored in the transcript
            self.stream_events.append(event)

    def capture_values(self, paths: Mapping[str, str], event: Any) -> None:
        """Add the values at `paths` in `event` to `captured_values`, by placeholder name."""
        if paths:
            self.captured_values |= _extract_values(paths, event)

    def discard_content(self) -> None:
        """Discard what a receipt or an unfinished job contributed, because it is not part of the reply."""
        self.content, self.document, self._reply_document = ReplyContent(), None, None
        self.has_reply_path = self.is_deferred = self.is_truncated = False

    def is_receipt(self, document: Any) -> bool:
        """Return whether `document` only acknowledges the message."""
        if self.settings.end_when and matches_condition(self.settings.end_when, document):
            return False
        return is_receipt(document, [part.text for part in self._find_reply_parts(document) or ()])

    def build_reply(self, latency: float | None = None) -> Reply:
        """Return the content received so far."""
        data = self.stream_events or (self.document if self._reply_document is None else self._reply_document)
        return Reply(
            events=self.content.build_events(),
            tools_visible=self._are_tools_visible,
            ends_conversation=self.ends_conversation,
            data=replace_surrogates(data),
            latency=latency,
            first_token=self._first_token,
        )

    def _find_reply_parts(self, document: Any) -> list[MessagePart] | None:
        for path in self.settings.reply:
            if (values := find_values(path, document)) and all(_is_content(value, path) for value in values):
                return list(parse_content(values, join_text=False))
        return None

    def _add_reply_parts(self, parts: list[MessagePart] | None) -> None:
        if parts is not None:
            self.has_reply_path = True
            for part in parts:
                self.content.set_message([part])

    def _add_widgets(self, event: dict[str, Any]) -> None:
        cards = (card for path in self.settings.cards for card in _find_items(path, event))
        parts = [part for card in cards for part in parse_card(card)]
        for path in self.settings.buttons:
            parts += parse_buttons(items) if (items := list(_find_items(path, event))) else ()
        if parts := [part for part in parts if not any(part[:2] == widget[:2] for widget in self._rule_widgets)]:
            self.content.set_message(parts)

    def _add_stream_text(self, event: Any) -> bool:
        if isinstance(event, dict) and "error" in (event.get("event"), event.get("type")):
            self.failure = self.failure or event
        elif event == "[DONE]":
            self.state = "finished"
        else:
            for path in self.settings.reply:
                if fragments := [value for value in find_values(path, event) if isinstance(value, str)]:
                    self.has_reply_path = True
                    self.content.append_text(text := "".join(fragments))
                    return bool(text)
        return False

    def _add_tool_calls(self, path: str, event: Any, *, is_complete_list: bool = False) -> None:
        values = find_values(path, event)
        # $.calls[*] matches nothing in an empty list, but that list still shows that no tool was called.
        parent_path = re.split(r"\.?\[[*?]", path)[0].rstrip(".")
        is_inner_list = is_complete_list and not path.endswith("]")  # its absence says nothing about the outer list
        has_parent = not is_inner_list and parent_path not in ("$", path) and find_values(parent_path, event)
        self._are_tools_visible |= bool(values or has_parent)
        try:
            self.content.add_calls(list(parse_tool_calls(values)), is_complete_list=is_complete_list)
        except ValueError as error:
            detail = f"{path} matches {self.format_excerpt(error.args[0])}, which is not a tool call."
            hint = "Point target.tools at calls that have a name, or describe them in target.events."
            raise TargetError("setup", f"{detail} {hint}") from None

    def _apply_rules(self, rules: Sequence[EventRule], event: Any) -> bool:
        """Apply `rules` to `event`, and return whether it was a fragment of text."""
        is_delta = False
        # Adjacent rules for the same list visit it together, so that its items keep their order.
        for _, group in groupby(rules, lambda rule: (rule.each, rule.after)):
            adjacent_rules = list(group)
            nodes = self._select_nodes(first_rule := adjacent_rules[0], event)
            # The complete list of calls spans all nodes after the marker.
            for node in [nodes] if first_rule.after and first_rule.replace_tools and nodes else nodes:
                for rule in adjacent_rules:
                    if not rule.when or matches_condition(rule.when, node):
                        self.has_rule_match |= bool(rule.each or rule.when)
                        is_delta |= self._apply_content_rule(rule, node)
                        self._apply_state_rule(rule, node)
        return is_delta

    def _select_nodes(self, rule: EventRule, event: Any) -> list[Any]:
        nodes = [node for path in rule.each for node in find_values(path, event)] if rule.each else [event]
        if rule.after:
            marker_indexes = [index for index, node in enumerate(nodes) if matches_condition(rule.after, node)]
            nodes = nodes[marker_indexes[-1] + 1 if marker_indexes else 0 :]
            # A resumed run adds no user message, so the replies of the previous turn still follow the marker.
            nodes = [node for node in nodes if to_text(find_first("$.id", node)) not in self._previous_ids]
            self.message_ids |= {to_text(node_id) for node in nodes if (node_id := find_first("$.id", node))}
        return nodes

    def _apply_state_rule(self, rule: EventRule, node: Any) -> None:
        if rule.tools:
            self._add_tool_calls(rule.tools, node, is_complete_list=rule.replace_tools)
        if rule.tool:
            fields = {name: find_first(path, node) for name, path in rule.tool if isinstance(path, str)}
            if rule.tool.result or rule.tool.error:
                fields["error"] = fields.get("error") or find_tool_error(node, fields.get("result"))
            self.content.add_call(fields | {"several": rule.tool.several})
        if rule.error and not self.failure:
            self.failure = next(filter(None, find_values(rule.error, node)), node if rule.when else None)
        self._are_tools_visible |= rule.shows_tools or bool(rule.tool)
        self.state = rule.state or self.state
        self.next_body = rule.next_body or self.next_body
        self.capture_values(rule.keep, node)
        self.next_message_values |= _extract_values(rule.keep_once, node)

    def _apply_content_rule(self, rule: EventRule, node: Any) -> bool:
        key = to_text(message_id) if (message_id := find_first(rule.id, node)) is not None else None
        if rule.split:
            self.content.start_message()
        if reasoning := _join_strings(rule.reasoning, node):
            self.content.append_reasoning(reasoning)
        if text := _join_strings(rule.replace, node):
            self.content.remove_text()
            self.content.set_message([MessagePart("text", text)], None, rule)
        if parts := list(_iter_message_parts(rule, node)):
            self._rule_widgets += [part for part in parts if part.kind in _WIDGET_KINDS]
            if other_parts := [part for part in parts if not (self._defers_widgets and part.kind in _WIDGET_KINDS)]:
                self.content.set_message(other_parts, key, rule)
        delta = _join_strings(rule.delta, node) or self._add_embedded_document(_join_strings(rule.document, node))
        if delta:
            self.content.append_text(delta, key, rule)
        if draft := _join_strings(rule.draft, node):
            self.content.append_text(draft, DRAFT_KEY, rule)
        return bool(reasoning or delta or draft) and not (text or parts)

    def _add_embedded_document(self, text: str) -> str:
        """Read `text` as a complete response if it is one, and otherwise return it."""
        if not isinstance(document := parse_embedded_json(text), dict | list):
            return text
        failure = next(filter(None, (find_first(path, document) for path in self.settings.error)), None)
        if (parts := self._find_reply_parts(document)) is None and not failure:
            return text
        self.failure = self.failure or failure
        if [part.text.strip() for part in parts or ()] != [message.strip() for message in self.messages[-1:]]:
            self._add_reply_parts(parts)  # unless it repeats the text that has just been streamed
        self._apply_rules([rule for rule in self.settings.events if rule.tools], document)
        if isinstance(document, dict):
            self._add_widgets(document)
        return ""


def _is_content(value: Any, path: str) -> bool:
    """An object without a type more probably contains the reply than is one, so `target.reply` needs correcting."""
    if isinstance(value, str):
        return not is_html_page(value)
    if isinstance(value, dict):
        return path != "$" and isinstance(value.get("type"), str)
    if isinstance(value, list):
        return path != "$" or all(
            isinstance(item, str) or isinstance(find_first("$.text", item), str) for item in value
        )
    return not isinstance(value, bool)


def _iter_message_parts(rule: EventRule, node: Any) -> Iterator[MessagePart]:
    if text := _join_strings(rule.message, node):
        yield MessagePart("text", text)
    if rule.content:
        yield from parse_content(find_values(rule.content, node), join_text=True)
    if value := find_first(rule.shown, node):
        yield MessagePart("text", to_text(value))
    for card in _find_items(rule.card, node):
        yield from parse_card(card)
    for file in _find_items(rule.attachment, node):
        yield from parse_attachment(file if isinstance(file, dict) else {"url": file})
    if items := list(_find_items(rule.buttons, node)):
        for button in parse_buttons([item if isinstance(item, dict) else to_text(item) for item in items]):
            yield button if rule.payload is None else button._replace(data=button.data | {"payload": rule.payload})


def _find_items(path: str | None, node: Any) -> Iterator[Any]:
    """Yield the values at `path`, with JSON text decoded and lists flattened."""
    for value in map(decode_json, find_values(path, node) if path else ()):
        yield from filter(None, value if isinstance(value, list) else [value])


def _extract_values(paths: Mapping[str, str], event: Any) -> dict[str, Any]:
    values = {name: find_first(path, event) for name, path in paths.items()}
    return {name: replace_surrogates(value) for name, value in values.items() if value not in (None, "")}


def _join_strings(path: str | None, node: Any) -> str:
    return "".join(value for value in find_values(path, node) if isinstance(value, str)) if path else ""
