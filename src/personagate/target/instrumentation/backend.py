"""Calls the user's backend systems, by an HTTP request or a command."""

import asyncio
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from personagate.common.templates import fill_template
from personagate.common.text import to_text
from personagate.config.instrumentation import RequestOrCommand
from personagate.records.transcript import FaultKind
from personagate.target.errors import TargetError
from personagate.target.http_client import TargetHttpClient
from personagate.target.processes import OUTAGE_EXIT_CODE, kill_process_group
from personagate.target.responses.json_data import JsonDepthError, parse_json_or_text, replace_surrogates

_TRANSIENT_KINDS = ("outage", "timeout", "unreachable", "rate_limit")


@dataclass
class BackendClient:
    """Sends requests with `http_client`, and runs commands in `project_root`."""

    http_client: TargetHttpClient
    project_root: Path

    async def execute_call(
        self, label: str, call: RequestOrCommand, values: Mapping[str, Any], allowed_statuses: Collection[int] = ()
    ) -> Any:
        """Return the result of `call` as JSON data or text, or None if its status is in `allowed_statuses`.

        Raises:
            TargetError: The call failed. The message starts with `label`, and the kind never blames the agent.
        """
        self.http_client.register_credentials({name: value for name, value in values.items() if "." in name})
        try:
            if call.command:
                return await self._run_command(call, values)
            response = await self.http_client.send_request(call, values, allowed_statuses)
            return None if response.status in allowed_statuses else response.data
        except TargetError as error:
            kind = error.transient_kind if error.kind in _TRANSIENT_KINDS else "setup"
            detail = str(error)
            if (error.status or 0) >= 400 and kind == "setup":  # the default hints refer to the agent's settings
                excerpt = self.http_client.format_excerpt(error.data or "", 200)
                detail = f"HTTP {error.status} {excerpt}".strip() + ". Check its URL and headers."
            raise TargetError(kind, f"{label} failed: {detail}", status=error.status) from None

    async def _run_command(self, call: RequestOrCommand, values: Mapping[str, Any]) -> Any:
        program, *arguments = (to_text(fill_template(argument, values)) for argument in call.command)
        settings = self.http_client.settings
        try:
            process, output = await asyncio.get_running_loop().subprocess_exec(
                lambda: _OutputCollector(settings.max_bytes),
                program,
                *arguments,
                cwd=self.project_root,
                env=os.environ | {name: to_text(fill_template(text, values)) for name, text in call.env.items()},
                stdin=DEVNULL,
                start_new_session=True,  # Ctrl-C must not interrupt a tear-down
            )
        except (OSError, ValueError) as error:
            raise TargetError("setup", f"cannot run {program} ({error}).") from None
        try:
            await asyncio.wait_for(output.exited_or_overflowed.wait(), settings.timeout)
        except TimeoutError:
            raise TargetError("timeout", f"{program} exceeded target.timeout ({settings.timeout:g} s).") from None
        finally:
            kill_process_group(process, has_exited=output.exited.is_set())
            with suppress(TimeoutError):
                await asyncio.wait_for(output.exited.wait(), 1)
        if output.remaining_bytes < 0:
            raise TargetError("setup", f"{program} printed more than target.max_bytes.")
        if exit_code := process.get_returncode():
            last_lines = "\n".join((output.get_text(2) or output.get_text(1)).splitlines()[-3:])
            kind: FaultKind = "outage" if exit_code == OUTAGE_EXIT_CODE else "setup"
            raise TargetError(kind, f"{program} exited with {exit_code}. {self.http_client.format_excerpt(last_lines)}")
        try:
            return replace_surrogates(parse_json_or_text(output.get_text(1)))
        except JsonDepthError as error:
            raise TargetError("setup", str(error)) from None


class _OutputCollector(asyncio.SubprocessProtocol):
    def __init__(self, max_bytes: int) -> None:
        self.remaining_bytes = max_bytes
        self.exited = asyncio.Event()
        self.exited_or_overflowed = asyncio.Event()
        self._buffers = {1: bytearray(), 2: bytearray()}

    def get_text(self, fd: int) -> str:
        return self._buffers[fd].decode("utf-8-sig", "replace").strip()

    def pipe_data_received(self, fd: int, data: bytes | bytearray) -> None:
        self.remaining_bytes -= len(data)
        if self.remaining_bytes < 0:
            self.exited_or_overflowed.set()
        else:
            self._buffers[fd] += data

    def connection_lost(self, exc: Exception | None) -> None:
        self.exited.set()
        self.exited_or_overflowed.set()
