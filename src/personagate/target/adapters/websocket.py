"""Reads the frames of a WebSocket in the background, so that pings are answered between turns too."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiohttp import ClientWebSocketResponse, WebSocketError, WSCloseCode, WSMsgType

from personagate.config.exchange import EventRule
from personagate.records.transcript import FaultKind
from personagate.target.adapters.push import collect_pushed_reply
from personagate.target.errors import TargetError
from personagate.target.http_client import TargetHttpClient
from personagate.target.responses.assembler import ReplyAssembler
from personagate.target.responses.classification import is_heartbeat
from personagate.target.responses.json_data import JsonDepthError, parse_json_or_text
from personagate.target.templates import encode_body
from personagate.target.timing import TurnTimer
from personagate.transport.client import NETWORK_ERRORS

_NORMAL_CLOSE_CODES = (0, WSCloseCode.OK, 1005)  # aiohttp reports a close frame without a code as 0
_CLOSE_CODES: dict[FaultKind, tuple[int, ...]] = {
    "outage": (1001, 1006, 1012, 1013, 1014),
    "setup": (1008, 3000, 3003, 4401, 4403),
    "error_reply": (1009,),
}


class SocketClosedError(TargetError):
    """The server closed the WebSocket with `close_code`."""

    def __init__(self, close_code: int, reason: str) -> None:
        kind: FaultKind = next((kind for kind, codes in _CLOSE_CODES.items() if close_code in codes), "status")
        hints = {"setup": " Check the credentials.", "error_reply": " A frame may exceed target.max_bytes."}
        detail = f"The WebSocket closed with code {close_code or 1005}{f' ({reason})' if reason else ''}."
        super().__init__(kind, detail + hints.get(kind, ""))
        self.close_code = close_code


class AgentSocket:
    """One open WebSocket. `heartbeats` maps a frame to its answer, and `rules` replace `target.events`."""

    def __init__(
        self,
        socket: ClientWebSocketResponse,
        http_client: TargetHttpClient,
        heartbeats: Mapping[str, str] = frozendict(),
        rules: Sequence[EventRule] | None = None,
    ) -> None:
        self.close_error: SocketClosedError | None = None
        self._socket = socket
        self._settings = http_client.settings
        self._format_excerpt = http_client.format_excerpt
        self._heartbeats = heartbeats
        self._rules = rules
        self._frames: asyncio.Queue[Any] = asyncio.Queue()
        self._frame_received = asyncio.Event()
        self._turn_byte_count = 0
        self._sent_body: Any = None
        self._reader = asyncio.create_task(self._read_frames())

    async def close_socket(self) -> None:
        """Stop reading and close the connection."""
        self._reader.cancel()
        await asyncio.wait([self._reader])
        await self._socket.close()

    async def send_body(self, body: Any) -> None:
        """Send `body` as one text frame. Raise TargetError if the socket has closed."""
        if self.close_error:
            raise self.close_error
        # Servers that broadcast send a message back to its author. Plain text could also be a real reply.
        self._sent_body, self._turn_byte_count = body if isinstance(body, dict) else None, 0
        encoding = "text" if isinstance(body, str) else self._settings.encoding
        try:
            await self._socket.send_str(encode_body(body, encoding)[0].decode(errors="replace"))
        except NETWORK_ERRORS:
            raise SocketClosedError(WSCloseCode.ABNORMAL_CLOSURE, "") from None

    async def wait_for_frame(self, timeout: float) -> bool:
        """Return whether any frame arrives within `timeout` seconds."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._frame_received.wait(), timeout)
        return not self._frames.empty()

    def add_pending_frames(self, assembler: ReplyAssembler) -> None:
        """Add the frames that arrived after the previous turn. The user saw them, but they do not end this turn."""
        while not self._frames.empty():
            if not isinstance(frame := self._frames.get_nowait(), TargetError):
                assembler.add_event(frame, is_streamed=self._is_streamed(assembler), rules=self._rules)
            elif frame is not self.close_error:
                raise frame
        assembler.state = None
        assembler.content.start_message()

    async def collect_reply(self, assembler: ReplyAssembler, timer: TurnTimer, *, has_replied: bool) -> None:
        """Feed frames to `assembler` until the reply is complete or the server closes the socket normally."""
        is_streamed = self._is_streamed(assembler)
        try:
            await collect_pushed_reply(
                self._frames, assembler, timer, has_replied=has_replied, is_streamed=is_streamed, rules=self._rules
            )
        except SocketClosedError as error:
            if error.close_code not in _NORMAL_CLOSE_CODES and not assembler.ends_conversation:
                raise

    def _is_streamed(self, assembler: ReplyAssembler) -> bool:
        return self._rules is None and assembler.has_text_rules

    async def _read_frames(self) -> None:
        close_code, reason = int(WSCloseCode.ABNORMAL_CLOSURE), ""
        with suppress(*NETWORK_ERRORS):
            while (frame := await self._socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
                text = frame.data if isinstance(frame.data, str) else frame.data.decode("utf-8-sig", "replace")
                if text in self._heartbeats:
                    await self._socket.send_str(self._heartbeats[text])
                elif self._turn_byte_count <= self._settings.max_bytes:
                    self._turn_byte_count += len(frame.data)
                    self._enqueue_frame(text)
            if frame.type is WSMsgType.CLOSE:
                close_code, reason = frame.data, self._format_excerpt(frame.extra or "")
            elif isinstance(frame.data, WebSocketError):
                close_code = frame.data.code
        self.close_error = SocketClosedError(close_code, reason)
        self._frames.put_nowait(self.close_error)

    def _enqueue_frame(self, text: str) -> None:
        try:
            event = parse_json_or_text(text)
        except JsonDepthError as error:
            event = TargetError("error_reply", str(error))
        if self._turn_byte_count > self._settings.max_bytes:
            event = TargetError("error_reply", "The frames of one turn are larger than target.max_bytes.")
        if not (is_heartbeat(event) or event == self._sent_body):
            self._frames.put_nowait(event)
            self._frame_received.set()
