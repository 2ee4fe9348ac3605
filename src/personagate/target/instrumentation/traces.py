"""Receives OTLP/HTTP exports, and waits until the trace of each turn is complete."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web

from personagate.config.instrumentation import TraceSettings
from personagate.records.transcript import Turn
from personagate.target.errors import TargetError
from personagate.target.instrumentation.correlation import (
    TURN_DIGITS,
    build_trace_id,
    get_parent_span_id,
    get_session_key,
    merge_observed_calls,
)
from personagate.target.instrumentation.spans import Span, extract_tool_calls, parse_spans, set_turn_metrics

MAX_SPANS_PER_ATTEMPT = 50_000


class SessionTraces:
    """The spans of one attempt, indexed by trace ID and span ID, because an exporter may send a batch twice."""

    def __init__(self, session_id: str, receiver: TraceReceiver) -> None:
        self._session_id = session_id
        self._receiver = receiver
        self._traces: dict[str, dict[str, Span]] = {}
        self._span_count = 0
        self._span_received = asyncio.Event()

    def add_span(self, trace_id: str, span: Span) -> None:
        """Store `span`, unless the attempt already has MAX_SPANS_PER_ATTEMPT."""
        self._span_count += 1
        if self._span_count <= MAX_SPANS_PER_ATTEMPT:
            self._traces.setdefault(trace_id, {})[span.id] = span
        self._span_received.set()

    async def complete_turns(self, turns: list[Turn]) -> TargetError | None:
        """Wait for the traces, and add their tool calls and metrics to `turns`.

        Returns:
            An error if a trace is incomplete, because it then cannot show that a tool was not called.
        """
        # A greeting has no traceparent, and a message without a reply may never have reached the agent.
        traced_turns = [turn for turn in turns if turn.user is not None and turn.has_reply]
        with suppress(TimeoutError):
            async with asyncio.timeout(self._receiver.settings.wait):
                while not all(self._is_complete(turn, after_wait=False) for turn in traced_turns):
                    self._span_received.clear()
                    await self._span_received.wait()
        incomplete_numbers = []
        for turn in turns:
            trace = self._traces.get(build_trace_id(self._session_id, turn.number), {})
            spans = sorted(trace.values(), key=lambda span: span.start_time)
            calls, is_complete = extract_tool_calls(spans), self._is_complete(turn, after_wait=True)
            # HTTP and database spans alone do not show that tool calls are instrumented.
            if calls or (is_complete and any(span.is_model or span.is_agent for span in spans)):
                merge_observed_calls(turn, calls)
                if is_complete:
                    set_turn_metrics(turn, spans, self._receiver.settings.prices)
            self._receiver.has_complete_trace |= is_complete
            if not is_complete and turn in traced_turns:
                incomplete_numbers.append(turn.number)
        return self._receiver.build_incomplete_error(incomplete_numbers[0]) if incomplete_numbers else None

    def _is_complete(self, turn: Turn, *, after_wait: bool) -> bool:
        """Spans are exported as they end, so the span that encloses the turn arrives last."""
        trace_id = build_trace_id(self._session_id, turn.number)
        spans, parent_id = self._traces.get(trace_id, {}), get_parent_span_id(trace_id)
        roots = [span for span in spans.values() if span.parent_id not in spans]
        if not roots or self._span_count > MAX_SPANS_PER_ATTEMPT:
            return False
        if after_wait:  # a gateway may never export its span, and the agent may have no enclosing span
            return all(span.parent_id == parent_id or span.is_service_entry for span in roots)
        return all(span.parent_id == parent_id and not (span.is_tool or span.is_model) for span in roots)


class TraceReceiver:
    """Routes exported spans to their session."""

    def __init__(self, settings: TraceSettings) -> None:
        self.settings = settings
        self.has_complete_trace = False
        self._has_any_span = self._has_session_span = False
        self._open_sessions: dict[str, SessionTraces] = {}

    @contextmanager
    def register_session(self, session_id: str) -> Iterator[SessionTraces]:
        """Collect the spans of `session_id` during the block."""
        key = get_session_key(session_id)
        self._open_sessions[key] = SessionTraces(session_id, self)
        try:
            yield self._open_sessions[key]
        finally:
            del self._open_sessions[key]

    async def handle_request(self, request: web.Request, subpath: str) -> web.Response:
        """Accept one export. Metrics and logs, which OTEL_EXPORTER_OTLP_ENDPOINT also sends here, are discarded."""
        is_json, is_trace_export = "json" in request.content_type, subpath.strip("/") in ("", "v1/traces")
        try:
            spans = parse_spans(await request.read(), is_json=is_json) if is_trace_export else []
        except ValueError:
            return web.Response(status=400, text="The request body is not an OTLP trace export.")
        for trace_id, span in spans:
            self._has_any_span = True
            if session := self._open_sessions.get(trace_id[TURN_DIGITS:]):
                self._has_session_span = True
                session.add_span(trace_id, span)
        return web.json_response({}) if is_json else web.Response(content_type="application/x-protobuf")

    def build_incomplete_error(self, turn_number: int) -> TargetError:
        """Return the error for an incomplete trace, with a hint that depends on what the run has received."""
        detail = f"The trace of turn {turn_number} was incomplete after {self.settings.wait:g} s"
        if self.has_complete_trace:
            return TargetError("outage", f"{detail}. If this happens often, raise target.traces.wait.")
        if self._has_session_span:
            hint = "its outermost span is missing. Export every span, or raise target.traces.wait"
        elif self._has_any_span:
            hint = "spans arrive, but with other trace IDs. Make the agent propagate the traceparent header"
        else:
            hint = (
                "no span has arrived. Set port and token in target.listen, and give the agent "
                "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://HOST:PORT/TOKEN/traces"
            )
        return TargetError("setup", f"{detail}: {hint}.")
