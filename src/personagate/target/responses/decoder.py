"""Decodes a response body into events: one document, JSON lines, server-sent events or an AI SDK 4 stream."""

import codecs
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import httpx
from aiohttp.helpers import parse_mimetype
lazy from httpx_sse import EventSource

from personagate.target.responses.json_data import parse_json, parse_json_or_text

_SSE_FIELD = re.compile(r"(data|event|id|retry|message)?:")
_DATA_STREAM_PART = re.compile(r'[0-9a-k]:["{\[]')  # the line protocol of AI SDK 4: a type code and JSON


@lru_cache(maxsize=64)
def get_charset(content_type: str) -> str:
    """Return the codec for `content_type`. The default is UTF-8 with an optional byte order mark."""
    with suppress(LookupError, ValueError):
        charset = codecs.lookup(parse_mimetype(content_type).parameters["charset"]).name
        b"?".decode(charset, "replace")  # raises for a codec that is not a text encoding, such as "hex"
        if charset != "utf-8":
            return charset
    return "utf-8-sig"


class ResponseDecoder:
    """Detects the format of one body from its first line, because servers often send a wrong `content_type`.

    Attributes:
        is_streamed: Whether the body is a stream. It is set before the first event is yielded.
        is_truncated: Whether a stream event ended in the middle of a JSON object.
    """

    def __init__(self, content_type: str, get_elapsed: Callable[[], float]) -> None:
        self.is_streamed = False
        self.is_truncated = False
        self._charset = get_charset(content_type)
        self._is_declared_stream = "event-stream" in content_type
        self._get_elapsed = get_elapsed
        self._body: list[bytes] = []  # buffered until the body is known to be a stream

    async def iter_events(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[tuple[Any, float]]:
        """Yield each event in `chunks` with its time of arrival. Raise JsonDepthError for excessive nesting."""
        lines = self._iter_lines(chunks)
        first_line = await _read_nonblank_line(lines)
        if is_sse := bool(_SSE_FIELD.match(first_line)):
            async for event in self._iter_sse_events(first_line, lines):
                yield event, self._get_elapsed()
        elif _parse_data_stream_part(first_line):
            self.is_streamed, line = True, first_line
            while line:
                if part := _parse_data_stream_part(line):
                    yield part, self._get_elapsed()
                self.is_truncated |= part is None
                line = await _read_nonblank_line(lines)
        elif isinstance(event := parse_json_or_text(first_line), dict):
            # One JSON line is a document. It becomes a stream only when a second line follows.
            elapsed = self._get_elapsed()
            line = await _read_nonblank_line(lines)
            self.is_streamed = bool(line)
            yield event, elapsed
            while line:
                if self._check_complete(event := parse_json_or_text(line)):
                    yield event, self._get_elapsed()
                line = await _read_nonblank_line(lines)
            return
        if not (self.is_streamed or (is_sse and self._is_declared_stream)):
            self._body += [chunk async for chunk in chunks]
            if (text := b"".join(self._body).decode(self._charset, "replace")).strip():
                yield parse_json_or_text(text), self._get_elapsed()

    async def _iter_lines(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[str]:
        fragments: list[bytes] = []
        follows_carriage_return = False
        async for chunk in chunks:
            if not self.is_streamed:
                self._body.append(chunk)
            if follows_carriage_return:
                chunk = chunk.removeprefix(b"\n")
            follows_carriage_return = chunk.endswith(b"\r")
            # bytes.splitlines splits only at CR and LF. str.splitlines also splits at U+2028, which JSON allows.
            for fragment in chunk.splitlines(keepends=True):
                fragments.append(fragment)
                if fragment.endswith((b"\n", b"\r")):
                    yield b"".join(fragments).rstrip(b"\r\n").decode(self._charset, "replace")
                    fragments.clear()
        if fragments:
            yield b"".join(fragments).decode(self._charset, "replace")

    async def _iter_sse_events(self, first_line: str, lines: AsyncIterator[str]) -> AsyncIterator[Any]:
        async def iter_content() -> AsyncIterator[bytes]:
            yield f"{first_line}\n".encode(errors="replace")
            async for line in lines:
                yield f"{line}\n".encode(errors="replace")
            yield b"\n"  # servers often omit the blank line that dispatches the last event

        response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=iter_content())
        async for frame in EventSource(response).aiter_sse():
            name = "" if frame.event == "message" else frame.event.strip()
            # Until a frame has data, the body may be plain text that starts like a field, such as "event: party".
            if not (frame.data or (name and (self.is_streamed or self._is_declared_stream))):
                continue
            self.is_streamed = True
            if not self._check_complete(event := parse_json_or_text(frame.data)):
                continue
            if not name:
                yield event
            elif isinstance(event, dict) and "event" not in event:
                yield {"event": name, **event}
            else:
                yield {"event": name, "data": event}

    def _check_complete(self, event: Any) -> bool:
        is_truncated = is_truncated_json(event)
        self.is_truncated |= is_truncated
        return not is_truncated


def is_truncated_json(value: Any) -> bool:
    """Return whether `value`, a result of `parse_json_or_text`, is the unparsable start of a JSON object."""
    return isinstance(value, str) and value.startswith('{"')


def _parse_data_stream_part(line: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        return {"code": line[0], "value": parse_json(line[2:])} if _DATA_STREAM_PART.match(line) else None
    return None


async def _read_nonblank_line(lines: AsyncIterator[str]) -> str:
    async for line in lines:
        if line.strip():
            return line
    return ""
