"""Converts message parts into transcript events, matching each tool result to its call."""

from collections import defaultdict, deque
from collections.abc import Iterable

from personagate.records.events import Attachment, Button, Card, Event, Message, Reasoning, ToolCall
from personagate.records.messages.parts import MessagePart


class EventBuilder:
    """Builds the events of one conversation. Call IDs may repeat or be absent, so results are matched in order."""

    def __init__(self) -> None:
        self._pending: dict[tuple[str, str | None], deque[tuple[int, ToolCall]]] = defaultdict(deque)
        self._completed_calls: set[int] = set()
        self._turn_index = 0

    def start_turn(self) -> None:
        """Prevent unanswered calls of earlier turns from taking the results of later calls."""
        self._turn_index += 1

    def add_part(self, part: MessagePart) -> Event | None:
        """Return the event for `part`, or None if it is omitted or completes an earlier call."""
        match part.kind:
            case "text":
                return Message(text=part.text)
            case "reasoning":
                return Reasoning(text=part.text)
            case "card":
                return Card(text=part.text, data=part.data)
            case "button":
                return Button(label=part.text, **part.data)
            case "attachment":
                return Attachment(name=part.text, **part.data)
            case "tool_call":
                return self._add_call(part)
            case "tool_result":
                pending_call = self._pop_call(part)
                call = pending_call or ToolCall(name=part.text or "tool")
                call.result, call.error = part.data, part.error
                return None if pending_call else call
        return None

    def _add_call(self, part: MessagePart) -> ToolCall:
        call = ToolCall(name=part.text, args=part.data)
        for key in (("id", part.call_id), ("name", part.text), ("name", "")):
            queue = self._pending[key]
            if queue and queue[-1][0] != self._turn_index:
                queue.clear()
            queue.append((self._turn_index, call))
        return call

    def _pop_call(self, result: MessagePart) -> ToolCall | None:
        keys: list[tuple[str, str | None]] = [("name", result.text)]
        if result.call_id:
            # The ID may be that of the result's message, or the call may have none.
            keys = [("id", result.call_id), *(keys if result.text else []), ("id", None)]
        for key in keys:
            while self._pending[key]:
                _, call = self._pending[key].popleft()
                if id(call) not in self._completed_calls:
                    self._completed_calls.add(id(call))
                    return call
        return None


def build_events(parts: Iterable[MessagePart]) -> list[Event]:
    """Return the events of one reply. Omitted parts are skipped."""
    return [event for event in map(EventBuilder().add_part, parts) if event]
