"""The command adapter: one process for each conversation, exchanging one JSON line for each message."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

from personagate.common.commands import split_command
from personagate.records.transcript import FaultKind, Reply
from personagate.target.adapters.connection import BaseConnection
from personagate.target.adapters.protocols import TEXT_ONLY, MessageInputs
from personagate.target.errors import TargetError
from personagate.target.http_client import TargetHttpClient
from personagate.target.listener import Listener
from personagate.target.processes import OUTAGE_EXIT_CODE, kill_process_group
from personagate.target.responses.assembler import ReplyAssembler
from personagate.target.responses.json_data import JsonDepthError, parse_json_or_text
from personagate.target.templates import encode_body
from personagate.target.timing import RateLimiter, TurnTimer

EXIT_TIMEOUT = 2.0  # seconds for the process to exit after its stdin is closed
_PROTOCOL_HINT = "It must write one JSON line for each line that it reads, and write logs to stderr."


class CommandAdapter:
    """Runs `target.command` in `project_root`."""

    def __init__(self, http_client: TargetHttpClient, listener: Listener, project_root: Path) -> None:
        self.http_client = http_client
        self.listener = listener
        self.project_root = project_root
        self.rate_limiter = RateLimiter(http_client.settings.rate_limit_timeout)

    @asynccontextmanager
    async def open_connection(self, session_id: str, values: Mapping[str, Any]) -> AsyncIterator[CommandConnection]:
        """Start a process and yield its connection. On exit, the process and its children are terminated."""
        connection = CommandConnection(self, session_id, values)
        async with connection.run_process():
            yield connection


class _LineReader(asyncio.SubprocessProtocol):
    """Reads stdout and stderr continuously, so that the process never blocks on a full pipe."""

    def __init__(self, max_bytes: int) -> None:
        self.lines: asyncio.Queue[bytes | None] = asyncio.Queue()  # None marks the end of the output
        self.stderr_tail = b""
        self.remaining_bytes = max_bytes
        self.exited = asyncio.get_running_loop().create_future()
        self._fragments: list[bytes] = []

    def pipe_data_received(self, fd: int, data: bytes | bytearray) -> None:
        if fd == 2:
            self.stderr_tail = (self.stderr_tail + data)[-65536:]
        elif self.remaining_bytes >= 0:
            self.remaining_bytes -= len(data)
            if self.remaining_bytes < 0:
                return self.lines.put_nowait(None)
            *line_endings, remainder = bytes(data).split(b"\n")
            for line_ending in line_endings:
                self._complete_line(line_ending)
            self._fragments.append(remainder)

    def _complete_line(self, line_ending: bytes) -> None:
        if line := b"".join([*self._fragments, line_ending]).strip():
            self.lines.put_nowait(line)
        self._fragments = []

    def connection_lost(self, exc: Exception | None) -> None:
        self._complete_line(b"")
        self.lines.put_nowait(None)
        self.exited.set_result(None)


class CommandConnection(BaseConnection):
    """One conversation with one process."""

    def __init__(self, adapter: CommandAdapter, session_id: str, values: Mapping[str, Any]) -> None:
        super().__init__(adapter.http_client, session_id, values)
        self._adapter = adapter
        self._reader = _LineReader(self.settings.max_bytes)

    @asynccontextmanager
    async def run_process(self) -> AsyncIterator[None]:
        """Keep the process running during the block. Raise a "setup" TargetError if it cannot start."""
        command = self.settings.command or []
        try:
            arguments = split_command(command) if isinstance(command, str) else command
            self._process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self._reader,
                *arguments,
                cwd=self._adapter.project_root,
                env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
                start_new_session=True,  # lets its children be killed as a process group
            )
        except (OSError, ValueError) as error:
            raise TargetError("setup", f"Cannot run target.command: {self.format_excerpt(str(error))}.") from None
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))
        try:
            if self.settings.greeting:
                await self.receive_greeting(self._read_reply)
            yield
            self._stdin.close()
            await asyncio.wait([self._reader.exited], timeout=EXIT_TIMEOUT)
        finally:
            kill_process_group(self._process, has_exited=self._reader.exited.done())
            await asyncio.wait([self._reader.exited], timeout=EXIT_TIMEOUT)

    async def send_message(self, message: str, headers: Mapping[str, str], inputs: MessageInputs = TEXT_ONLY) -> Reply:
        """Write the request as one line, with `headers` as additional fields, and read one line as the reply."""
        body = self.prepare_message(message, inputs)

        async def exchange_lines(assembler: ReplyAssembler, timer: TurnTimer) -> None:
            await self._adapter.rate_limiter.wait_for_slot(timer, self.settings.rate)
            if not self._reader.lines.empty():  # an unsolicited line would be mistaken for the reply
                extra_line = self.format_excerpt(await self._read_line())
                raise TargetError("error_reply", f"The command wrote an extra line: {extra_line}. {_PROTOCOL_HINT}")
            self._reader.remaining_bytes = self.settings.max_bytes
            request = {**body, **headers} if isinstance(body, dict) else body
            self._stdin.write(encode_body(request, "json")[0] + b"\n")
            await self._read_reply(assembler, timer)

        return await self.run_turn(exchange_lines, body)

    async def _read_reply(self, assembler: ReplyAssembler, timer: TurnTimer) -> None:
        data = await self._read_line()
        if isinstance(data, str) and "$" not in self.settings.reply:
            raise TargetError("no_reply", f"The command wrote text: {self.format_excerpt(data)}. {_PROTOCOL_HINT}")
        assembler.add_event(data, is_streamed=False, elapsed=timer.elapsed)

    async def _read_line(self) -> Any:
        line = await self._reader.lines.get()
        if self._reader.remaining_bytes < 0:
            raise TargetError("error_reply", "The command wrote more than target.max_bytes.")
        if line is None:
            exit_code = self._process.get_returncode()
            stderr_lines = self._reader.stderr_tail.decode(errors="replace").splitlines()
            reason = self.format_excerpt("\n".join(stderr_lines[-3:])) if exit_code else _PROTOCOL_HINT
            kind: FaultKind = "outage" if exit_code == OUTAGE_EXIT_CODE else "status"
            raise TargetError(kind, f"The command exited with {exit_code} before replying. {reason}")
        try:
            return parse_json_or_text(line.decode("utf-8-sig", "replace"))
        except JsonDepthError as error:
            raise TargetError("error_reply", str(error)) from None
