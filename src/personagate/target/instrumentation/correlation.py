"""Correlates stub calls and trace spans with their session and turn."""

import uuid
from collections import defaultdict, deque

from personagate.records.events import Event, ToolCall
from personagate.records.transcript import Turn

TURN_DIGITS = 4  # a trace ID is the session's UUID with these leading hex digits replaced by the turn number


def get_session_key(session_id: str) -> str:
    """Return the part of `session_id` that all trace IDs of the session contain."""
    return uuid.UUID(session_id).hex[TURN_DIGITS:]


def build_trace_id(session_id: str, turn_number: int) -> str:
    """Return the ID of the trace of one turn."""
    return f"{turn_number:0{TURN_DIGITS}x}{get_session_key(session_id)}"


def get_parent_span_id(trace_id: str) -> str:
    """Return the span ID that personagate sends as the parent in the trace `trace_id`."""
    return trace_id[:16]


def build_traceparent(session_id: str, turn_number: int) -> str:
    """Return the W3C `traceparent` header for one turn, with the sampled flag set."""
    trace_id = build_trace_id(session_id, turn_number)
    return f"00-{trace_id}-{get_parent_span_id(trace_id)}-01"


def merge_observed_calls(turn: Turn, observed_calls: list[ToolCall]) -> None:
    """Add `observed_calls` to `turn`, keeping both orders. A call that the turn already has is completed in place."""
    reported_calls: dict[str, deque[tuple[int, ToolCall]]] = defaultdict(deque)
    for index, event in enumerate(turn.events):
        if isinstance(event, ToolCall):
            reported_calls[event.name].append((index, event))
    events: list[Event] = []
    next_index = 0
    for call in observed_calls:
        if not reported_calls[call.name]:
            events.append(call)
            continue
        index, reported_call = reported_calls[call.name].popleft()
        events += turn.events[next_index : index + 1]
        next_index = max(next_index, index + 1)
        for field in ("args", "result", "error"):
            if getattr(reported_call, field) is None:
                setattr(reported_call, field, getattr(call, field))
    turn.events, turn.tools_visible = events + turn.events[next_index:], True
