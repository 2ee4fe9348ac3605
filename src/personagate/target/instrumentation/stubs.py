"""Serves stubs of the agent's tools, and records each call in the attempt that caused it."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from personagate.common.templates import fill_template
from personagate.config.instrumentation import StubSettings
from personagate.records.transcript import ToolCall, Turn
from personagate.target.errors import TargetError
from personagate.target.instrumentation.correlation import TURN_DIGITS, get_session_key, merge_observed_calls
from personagate.target.responses.json_data import JsonDepthError, parse_json_or_text, replace_surrogates

MAX_CALLS_PER_ATTEMPT = 1000
_SESSION_OR_TRACE_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_AMBIGUOUS_CALL_MESSAGE = (
    "A tool stub was called while several conversations were open, and the call does not identify its session. "
    "Make the agent forward the session ID or the traceparent header, send it {{ stubs_url }} in target.body, "
    "or set concurrency: 1."
)


class SessionStubs:
    """The stubs of one attempt and the calls that they received. `error` is set if a call could not be served."""

    def __init__(self, stubs: Mapping[str, StubSettings], values: Mapping[str, Any]) -> None:
        self.turn_number = 0
        self.error: TargetError | None = None
        self._stubs = stubs
        self._values = values
        self._calls: list[tuple[int, ToolCall]] = []
        self._call_counts: Counter[str] = Counter()

    async def serve_call(self, name: str, args: Any) -> web.Response:
        """Record a call of the tool `name` with `args`, and return the configured response."""
        if len(self._calls) >= MAX_CALLS_PER_ATTEMPT:
            self.error = TargetError("error_reply", f"The agent made over {MAX_CALLS_PER_ATTEMPT:,} tool calls.")
            return _build_error_response(429, "too many calls")
        call = ToolCall(name=name, args=args)
        self._calls.append((self.turn_number, call))
        self._call_counts[name] += 1
        stub = self._stubs.get(name)
        if stub is None:
            call.error = "HTTP 404: this scenario has no stub for the tool"
            return _build_error_response(404, "there is no stub for this tool")
        should_fail = stub.fails or self._call_counts[name] <= stub.fail_times
        call.error = "the conversation ended before the tool answered"
        await asyncio.sleep(stub.latency_ms / 1000)
        if should_fail:
            call.error = f"HTTP {stub.fail_status}"
            return _build_error_response(stub.fail_status, "the tool failed")
        argument_values = {f"args.{key}": value for key, value in args.items()} if isinstance(args, dict) else {}
        call.result = fill_template(stub.reply, {**argument_values, **self._values})
        call.error = f"HTTP {stub.status}" if stub.status >= 400 else None
        if isinstance(call.result, str):
            return web.Response(text=call.result, status=stub.status)
        return web.json_response(call.result, status=stub.status)

    def add_calls_to_turns(self, turns: list[Turn]) -> None:
        """Add each recorded call to its turn. Calls outside the range of `turns` go to the first or the last one."""
        are_only_stubs_visible = all(turn.tools is None for turn in turns)
        for turn in turns:
            first = 0 if turn is turns[0] else turn.number
            last = self.turn_number if turn is turns[-1] else turn.number
            merge_observed_calls(turn, [call.model_copy() for number, call in self._calls if first <= number <= last])
            if are_only_stubs_visible:
                turn.stubbed = sorted({*self._stubs, *self._call_counts})


class StubServer:
    """Routes stub calls to their session."""

    def __init__(self) -> None:
        self._open_sessions: dict[str, SessionStubs] = {}
        self._closed_keys: set[str] = set()
        self._first_keys: dict[str, str] = {}  # by the key of a later session of the same attempt

    def add_alias(self, session_id: str, first_session_id: str) -> None:
        """Route the calls of `session_id` to the attempt that began with `first_session_id`."""
        self._first_keys[get_session_key(session_id)] = get_session_key(first_session_id)

    @contextmanager
    def register_session(
        self, session_id: str, stubs: Mapping[str, StubSettings], values: Mapping[str, Any]
    ) -> Iterator[SessionStubs]:
        """Serve `stubs`, filled from `values`, to `session_id` during the block."""
        key = get_session_key(session_id)
        self._open_sessions[key] = SessionStubs(stubs, {**values, "session": session_id})
        try:
            yield self._open_sessions[key]
        finally:
            del self._open_sessions[key]
            self._closed_keys.add(key)

    async def handle_request(self, request: web.Request, subpath: str) -> web.Response:
        """Serve a call for the session whose ID or trace ID is in `request`, or for the only open session."""
        body = (await request.read()).decode("utf-8", "replace")
        texts = (subpath, request.query_string, *request.headers.values(), body)
        identifiers = (match for text in texts for match in _SESSION_OR_TRACE_ID.findall(text.lower()))
        keys = (identifier.replace("-", "")[TURN_DIGITS:] for identifier in identifiers)
        keys = (self._first_keys.get(key, key) for key in keys)
        key = next((key for key in keys if key in self._open_sessions or key in self._closed_keys), None)
        if key in self._closed_keys or not self._open_sessions:
            return _build_error_response(410, "the conversation is over")
        if key is None and len(self._open_sessions) > 1:
            for session in self._open_sessions.values():
                session.error = TargetError("setup", _AMBIGUOUS_CALL_MESSAGE)
            return _build_error_response(409, _AMBIGUOUS_CALL_MESSAGE)
        session = self._open_sessions[key or next(iter(self._open_sessions))]
        segments = [segment for segment in replace_surrogates(subpath).split("/") if segment]
        has_session_prefix = len(segments) > 1 and _SESSION_OR_TRACE_ID.fullmatch(segments[0])
        name, *extra_segments = segments[1:] if has_session_prefix else segments or ["?"]
        try:
            args = _parse_arguments(request, body, "/".join(extra_segments))
        except JsonDepthError:
            args = body
        return await session.serve_call(name, replace_surrogates(args))


def _parse_arguments(request: web.Request, body: str, path: str) -> Any:
    content = parse_json_or_text(body) if body.strip() else {}
    if isinstance(content, str) and request.content_type == "application/x-www-form-urlencoded":
        content = dict(parse_qsl(body, keep_blank_values=True))
    if not isinstance(content, dict):
        return content
    return {**({"path": path} if path else {}), **request.query, **content}


def _build_error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)
