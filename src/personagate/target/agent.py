"""Sessions with the agent, together with their test data, tool stubs and traces."""

import asyncio
import base64
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Protocol
lazy import mimetypes

from personagate.common.errors import SetupError
from personagate.common.redaction import Redactor
from personagate.common.templates import fill_template
from personagate.common.text import map_strings
from personagate.config.instrumentation import TraceSettings, VersionProbe
from personagate.config.scenario import Scenario
from personagate.config.target import TargetSettings
from personagate.records.events import Attachment, Button, Event
from personagate.records.transcript import Reply, Turn
from personagate.target.adapters.protocols import MessageInputs, PushConnection, TargetAdapter, TargetConnection
from personagate.target.errors import TargetError
lazy from personagate.target.adapters.factory import open_adapter
lazy from personagate.target.instrumentation.backend import BackendClient
lazy from personagate.target.instrumentation.correlation import build_traceparent
lazy from personagate.target.instrumentation.fixtures import FixtureRunner, open_fixtures
lazy from personagate.target.instrumentation.stubs import SessionStubs, StubServer
lazy from personagate.target.instrumentation.traces import SessionTraces, TraceReceiver
lazy from personagate.target.instrumentation.version import probe_version

type ConnectionOpener = Callable[[str, str], Awaitable[TargetConnection]]  # takes the session ID and the user ID


class AgentSession:
    """One attempt's conversation with the agent. `values` holds the placeholders from set-up, such as "setup.order"."""

    def __init__(self, id: str, connection: TargetConnection, user_id: str = "", project_root: Path = Path()) -> None:
        self.id = self._first_id = id
        self.user_id = user_id
        self.fixtures: FixtureRunner | None = None
        self.stubs: SessionStubs | None = None
        self.traces: SessionTraces | None = None
        self.reconnect: ConnectionOpener | None = None
        self._connection = connection
        self._project_root = project_root
        self._turn_number = 0
        self._late_events: dict[int, list[Event]] = {}  # by the number of a session's last turn

    @property
    def values(self) -> dict[str, Any]:
        return self.fixtures.values if self.fixtures else {}

    @property
    def greeting(self) -> Reply | None:
        return self._connection.greeting

    async def send_message(
        self, message: str, *, attachments: Sequence[Attachment] = (), button: Button | None = None
    ) -> Reply:
        """Send `message` with `attachments`, or a click on `button`. Raise TargetError if there is no usable reply."""
        self._advance_turn()
        is_observed = self.stubs or self.traces
        headers = {"traceparent": build_traceparent(self._first_id, self._turn_number)} if is_observed else {}
        files = [await asyncio.to_thread(self._load_file, attachment) for attachment in attachments]
        try:
            reply = await self._connection.send_message(message, headers, MessageInputs(button, files))
        except TargetError:
            self._raise_stub_error()
            raise
        self._raise_stub_error()
        return reply

    async def start_new_session(self, *, new_user: bool = False) -> None:
        """Continue with a new `id`, history and cookies, and with `new_user` also a new `user_id`."""
        await self._collect_late_events()
        self.id, self.user_id = str(uuid.uuid4()), str(uuid.uuid4()) if new_user else self.user_id
        if self.reconnect:
            self._connection = await self.reconnect(self.id, self.user_id)
        if self.greeting:
            self._advance_turn()

    async def _collect_late_events(self) -> None:
        if isinstance(self._connection, PushConnection):
            self._late_events.setdefault(self._turn_number, []).extend(await self._connection.collect_late_events())

    def _advance_turn(self) -> None:
        self._turn_number += 1
        if self.stubs:
            self.stubs.turn_number = self._turn_number

    def _load_file(self, attachment: Attachment) -> dict[str, str]:
        path = self._project_root / (attachment.url or "")
        try:
            encoded = base64.b64encode(path.read_bytes()).decode()
        except OSError as error:
            raise TargetError("setup", f"Cannot read the attachment {attachment.url}: {error.strerror}.") from None
        media_type = attachment.media_type or mimetypes.guess_file_type(path)[0] or "application/octet-stream"
        fields = {"name": attachment.name or path.name, "media_type": media_type, "base64": encoded}
        fields["data_url"] = f"data:{media_type};base64,{encoded}"
        return {f"attachment.{name}": value for name, value in fields.items()}

    async def finish_conversation(self, turns: list[Turn], *, after_fault: bool = False) -> dict[str, Any]:
        """Add late frames, stub calls and trace data to `turns`, and return the results of the effect calls by name.

        With `after_fault`, only the calls observed so far are added, and TargetError is not raised.
        """
        if not after_fault:
            await self._collect_late_events()
        for turn in turns:
            turn.events += self._late_events.pop(turn.number, ())
        trace_error = await self.traces.complete_turns(turns) if self.traces else None
        if self.stubs:
            self.stubs.add_calls_to_turns(turns)
        if after_fault:
            return {}
        self._raise_stub_error()
        if trace_error:
            raise trace_error
        return await self.fixtures.fetch_effects() if self.fixtures else {}

    def _raise_stub_error(self) -> None:
        # A reply that follows a call which the stub server could not serve is no evidence about the agent.
        if self.stubs and self.stubs.error:
            raise self.stubs.error


class SessionFactory(Protocol):
    """The part of `AgentClient` that running a conversation requires."""

    def open_session(self, scenario: Scenario | None = None) -> AbstractAsyncContextManager[AgentSession]:
        """Open a new session. Entering, using and exiting it may each raise TargetError."""


class AgentClient:
    """Opens sessions with one target. Create it with `open_agent`."""

    def __init__(self, adapter: TargetAdapter, settings: TargetSettings, project_root: Path) -> None:
        self._adapter = adapter
        self._settings = settings
        self._project_root = project_root
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._version: str | None = None
        self._stub_server: StubServer | None = None
        self._trace_receiver: TraceReceiver | None = None
        self._listener_urls: dict[str, str] = {}

    async def fetch_version(self) -> str | None:
        """Return the deployed version, if known. Raise SetupError if it differs from `target.version.expect`."""
        try:
            return await self._resolve_version()
        except TargetError as error:
            if error.kind == "setup":
                raise SetupError(str(error)) from None
            return None  # an outage; if a version is expected, each session probes again

    @asynccontextmanager
    async def open_session(self, scenario: Scenario | None = None) -> AsyncIterator[AgentSession]:
        """Open a new session with the locks, test data and stubs of `scenario`. Every stage may raise TargetError."""
        if isinstance(self._settings.version, VersionProbe) and self._settings.version.expect:
            await self._resolve_version()
        first_id, first_user_id = str(uuid.uuid4()), str(uuid.uuid4())
        async with AsyncExitStack() as stack:
            # A global acquisition order prevents deadlock between attempts.
            for lock_name in sorted(set(scenario.locks)) if scenario else ():
                await stack.enter_async_context(self._locks[lock_name])
            fixtures = stubs = traces = None
            identity = {"session": first_id, "user_id": first_user_id}
            if scenario and _uses_backend(scenario):
                fixtures = await stack.enter_async_context(open_fixtures(self._create_backend(), scenario, identity))
            values = dict(fixtures.values) if fixtures else {}
            if scenario and scenario.stubs and not self._stub_server:
                raise SetupError(f'Scenario "{scenario.id}" has stubs, so it must be part of the project.')
            if self._stub_server:
                stub_settings = self._settings.stubs | (scenario.stubs if scenario else {})
                stubs = stack.enter_context(
                    self._stub_server.register_session(first_id, stub_settings, identity | values)
                )
            if self._trace_receiver:
                traces = stack.enter_context(self._trace_receiver.register_session(first_id))
            connection_stack = await stack.enter_async_context(AsyncExitStack())

            async def open_connection(session_id: str, user_id: str) -> TargetConnection:
                await connection_stack.aclose()
                placeholders = values | self._listener_urls
                if "user_id" not in self._settings.values.keys() | self._settings.captured_placeholders:
                    placeholders["user_id"] = user_id
                if self._stub_server:
                    self._stub_server.add_alias(session_id, first_id)
                    placeholders["stubs_url"] += f"/{first_id}"
                if scenario and (scenario.values or scenario.history):
                    known_values = values | {"session": session_id, "user_id": user_id}
                    placeholders |= self._fill_scenario_values(
                        scenario, known_values, has_history=session_id == first_id
                    )
                return await connection_stack.enter_async_context(
                    self._adapter.open_connection(session_id, placeholders)
                )

            connection = await open_connection(first_id, first_user_id)
            session = AgentSession(first_id, connection, first_user_id, self._project_root)
            session.fixtures, session.stubs, session.traces = fixtures, stubs, traces
            session.reconnect = open_connection
            yield session

    def _fill_scenario_values(self, scenario: Scenario, values: dict[str, Any], *, has_history: bool) -> dict[str, Any]:
        placeholders = {name: value for name, value in scenario.values.items() if value not in (None, "")}
        if has_history and scenario.history:
            messages = (pair for item in scenario.history for pair in (["user", item.user], ["assistant", item.agent]))
            placeholders["history"] = [message for message in messages if message[1]]
        # A stored scenario has markers where its secrets were, and the agent must never receive one.
        restored = map_strings(placeholders, self._adapter.http_client.redactor.restore_text)
        return dict(fill_template(restored, values))

    async def start_stub_server(self) -> None:
        """Serve tool stubs on the listener, and define `{{ stubs_url }}`."""
        self._stub_server = server = StubServer()
        self._listener_urls["stubs_url"] = await self._adapter.listener.add_route("stubs", server.handle_request)

    async def start_trace_receiver(self, settings: TraceSettings) -> None:
        """Receive OTLP on the listener, and define `{{ traces_url }}`. Raise SetupError without the extra."""
        try:
            self._trace_receiver = receiver = TraceReceiver(settings)
        except ImportError:
            raise SetupError("target.traces requires the traces extra. In a clone: pip install '.[traces]'") from None
        self._listener_urls["traces_url"] = await self._adapter.listener.add_route("traces", receiver.handle_request)

    def _create_backend(self) -> BackendClient:
        return BackendClient(self._adapter.http_client, self._project_root)

    async def _resolve_version(self) -> str | None:
        if not isinstance(self._settings.version, VersionProbe):
            return self._settings.version
        self._version = self._version or await probe_version(self._settings.version, self._create_backend())
        return self._version


def _uses_backend(scenario: Scenario) -> bool:
    has_steps = any((scenario.requires, scenario.setup, scenario.effects, scenario.teardown))
    return has_steps or any(test.effect for check in scenario.all_checks for test in check.iter_tests())


@asynccontextmanager
async def open_agent(
    settings: TargetSettings, project_root: Path, redactor: Redactor, scenarios: Iterable[Scenario]
) -> AsyncIterator[AgentClient]:
    """Connect to the target in `settings`, and start the stub server and trace receiver if it or `scenarios` use them.

    Relative paths resolve against `project_root`. `redactor` is given every credential that is obtained.
    """
    async with open_adapter(settings, project_root, redactor) as adapter:
        agent = AgentClient(adapter, settings, project_root)
        if settings.stubs or any(scenario.stubs for scenario in scenarios):
            await agent.start_stub_server()
        if settings.traces:
            await agent.start_trace_receiver(settings.traces)
        yield agent
