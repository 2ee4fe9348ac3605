"""The adapter for an agent that is a Python function."""

import asyncio
import inspect
import json
import pkgutil
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from personagate.common.errors import SetupError
from personagate.config.user_modules import load_user_module
from personagate.records.transcript import Reply
from personagate.target.adapters.connection import BaseConnection
from personagate.target.adapters.protocols import TEXT_ONLY, MessageInputs
from personagate.target.errors import TargetError
from personagate.target.http_client import TargetHttpClient
from personagate.target.listener import Listener
from personagate.target.responses.assembler import ReplyAssembler
from personagate.target.responses.json_data import parse_json
from personagate.target.timing import RateLimiter, TurnTimer

OPTIONAL_PARAMETERS = ("session", "session_id", "user_id", "history", "values", "headers", "attachments", "button")


class FunctionAdapter:
    """Calls `target.python`. The constructor raises SetupError if it cannot be loaded or has a wrong signature."""

    def __init__(self, http_client: TargetHttpClient, listener: Listener, project_root: Path) -> None:
        settings = http_client.settings
        self.http_client = http_client
        self.listener = listener
        self.rate_limiter = RateLimiter(settings.rate_limit_timeout)
        self._active_call_count = 0
        self._original_stdout = sys.stdout
        with self.redirect_stdout():
            self.function = _load_function(settings.python or "", project_root, http_client.format_excerpt)
        try:
            signature = inspect.signature(self.function)
            self.parameter_names = [name for name in list(signature.parameters)[1:] if name in OPTIONAL_PARAMETERS]
            signature.bind("message", **dict.fromkeys(self.parameter_names))
        except TypeError, ValueError:
            expected = f"a function that takes the message, then any of: {', '.join(OPTIONAL_PARAMETERS)}"
            raise SetupError(f"target.python: {settings.python} must be {expected}.") from None

    @contextmanager
    def redirect_stdout(self) -> Iterator[None]:
        """Send stdout to stderr, to keep --json output valid. Unlike contextlib's version, calls may overlap."""
        if not self._active_call_count:
            self._original_stdout, sys.stdout = sys.stdout, sys.stderr
        self._active_call_count += 1
        try:
            yield
        finally:
            self._active_call_count -= 1
            if not self._active_call_count:
                sys.stdout = self._original_stdout

    @asynccontextmanager
    async def open_connection(self, session_id: str, values: Mapping[str, Any]) -> AsyncIterator[FunctionConnection]:
        """Yield a connection with an empty history."""
        yield FunctionConnection(self, session_id, values)


def _load_function(reference: str, project_root: Path, format_excerpt: Callable[[Any], str]) -> Any:
    module, _, attribute = reference.rpartition(":")
    if not module:
        raise SetupError(f'target.python is "{reference}". Use the format agent.py:reply.')
    if module.endswith(".py") and not (project_root / module).is_file():
        raise SetupError(f'target.python: there is no file "{module}" in {project_root}.')
    try:
        if module.endswith(".py"):
            return attrgetter(attribute)(load_user_module(project_root / module))
        if str(project_root) not in sys.path:
            sys.path.append(str(project_root))
        return pkgutil.resolve_name(reference)
    except (Exception, SystemExit) as error:
        raise SetupError(f"target.python: loading {reference} raised {format_excerpt(repr(error))}.") from None


class FunctionConnection(BaseConnection):
    """One conversation with the function."""

    def __init__(self, adapter: FunctionAdapter, session_id: str, values: Mapping[str, Any]) -> None:
        super().__init__(adapter.http_client, session_id, values)
        self._adapter = adapter
        self._session_arguments = {"session": session_id, "session_id": session_id, "user_id": self.values["user_id"]}
        self._session_arguments["values"] = {name: value for name, value in values.items() if name != "history"}
        if values.get("history"):
            self._require_parameter("history", 'the scenario has a history. Or script it in "turns"')

    def _require_parameter(self, name: str, reason: str) -> None:
        if name not in self._adapter.parameter_names:
            raise TargetError("setup", f'Add the parameter "{name}" to {self.settings.python}, because {reason}.')

    async def send_message(self, message: str, headers: Mapping[str, str], inputs: MessageInputs = TEXT_ONLY) -> Reply:
        """Call the function with `message` and the optional parameters that it declares."""
        self.prepare_message(message, inputs)
        history = [dict(item) for item in self.values["history"]]
        if inputs.files:
            self._require_parameter("attachments", "the scenario attaches a file")
        available_arguments = {**self._session_arguments, "history": history, "headers": dict(headers)}
        available_arguments["attachments"] = [self.render_file(file) for file in inputs.files]
        available_arguments["button"] = inputs.button and inputs.button.model_dump(exclude={"type"})
        arguments = {name: available_arguments[name] for name in self._adapter.parameter_names}

        async def call_agent(assembler: ReplyAssembler, timer: TurnTimer) -> None:
            await self._adapter.rate_limiter.wait_for_slot(timer, self.settings.rate)
            try:
                with self._adapter.redirect_stdout():
                    result = await _call_function(self._adapter.function, self.values["message"], arguments)
                if result is None or isinstance(result, str | list):
                    result = {"reply": result}
                serialized = json.dumps(result, default=lambda value: to_jsonable_python(value, fallback=str))
                data = parse_json(serialized)
            except (Exception, SystemExit) as error:
                detail = f"{self.settings.python} raised {self.format_excerpt(repr(error))}."
                raise TargetError("outage" if isinstance(error, ConnectionError) else "status", detail) from None
            if len(serialized) > self.settings.max_bytes:
                raise TargetError("error_reply", f"{self.settings.python} returned more than target.max_bytes.")
            assembler.add_event(data, is_streamed=False, elapsed=timer.elapsed)

        return await self.run_turn(call_agent, None)


async def _call_function(function: Callable[..., Any], message: str, arguments: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(message, **arguments)
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run_in_thread() -> None:
        try:
            future.set_result(function(message, **arguments))
        except BaseException as error:
            future.set_exception(RuntimeError(error) if isinstance(error, StopIteration) else error)

    # The interpreter joins executor threads at exit, so a call that hangs there would block the exit.
    threading.Thread(target=run_in_thread, daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result
