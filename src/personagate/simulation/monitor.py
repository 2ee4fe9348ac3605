"""Controls the load on the agent, and records the evidence about each fault at the time that it happens.

`gate.attribution` draws conclusions from this evidence once the other attempts are known.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from personagate.common.errors import PersonagateError, ServiceUnavailableError, SetupError
from personagate.config.scenario import Scenario
from personagate.config.settings import Settings
from personagate.records.transcript import AGENT_FAULT_KINDS, Fault, FaultKind, Transcript
from personagate.target.agent import SessionFactory
from personagate.target.errors import TargetError
from personagate.transport.concurrency import ConcurrencyLimiter
from personagate.transport.health import HealthMonitor

FAULTED_SCENARIO_LIMIT = 20  # stops a run in which no conversation has finished
DEFAULT_PROBE_MESSAGE = "Hello"
UNAVAILABLE_KINDS = frozenset({"outage", "unreachable", "timeout", "rate_limit"})


class TargetMonitor:
    """Observes all conversations with `target`, and calls `request_stop` if it is down or misconfigured.

    Attributes:
        has_answered: Whether the agent has answered any message.
        has_faulted: Whether any conversation has met a fault of the agent or the network.
        probe_error: The error of the last probe, if it failed.
    """

    def __init__(self, target: SessionFactory, settings: Settings, request_stop: Callable[[PersonagateError], None]):
        self.has_answered = self.has_faulted = False
        self.probe_error: TargetError | None = None
        self._target = target
        self._request_stop = request_stop
        self._limiter = ConcurrencyLimiter(settings.max_concurrency, is_adaptive=settings.concurrency == "auto")
        self._health = HealthMonitor(self._probe_health, settings.outage_wait)
        self._admission_lock = asyncio.Lock()
        self._idle = asyncio.Event()
        self._idle.set()
        self._active_count = 0
        self._faulted_ids: set[str] = set()
        self._hanging_turns: set[tuple[str, int | None]] = set()  # scenario ID and turn that time out without load
        self._has_finished_conversation = self._answers_default_probe = False
        self._last_probed_fault_at = 0.0
        self._answered_opening = DEFAULT_PROBE_MESSAGE
        self._untried_openings: dict[str, None] = {}  # an ordered set
        self._probe_scenario: Scenario | None = None  # supplies the login or the values that a probe may need

    def register_scenarios(self, scenarios: Sequence[Scenario]) -> None:
        """Add the opening messages of `scenarios` to the candidates for probes."""
        self._untried_openings |= dict.fromkeys(s.script[0] for s in scenarios if s.script and s.is_standalone)
        self._probe_scenario = self._probe_scenario or next((s for s in scenarios if s.setup or s.values), None)

    @asynccontextmanager
    async def acquire_slot(self, *, exclusive: bool) -> AsyncIterator[None]:
        """Admit one conversation. With `exclusive`, wait until the agent is idle, and admit no other meanwhile."""
        async with self._limiter:
            async with self._admission_lock:
                if exclusive:
                    await self._idle.wait()
                    # The agent may still be working on abandoned requests. An answered probe was queued behind them.
                    await self.check_available()
                    yield
                    return
                self._active_count += 1
                self._idle.clear()
            try:
                yield
            finally:
                self._active_count -= 1
                if not self._active_count:
                    self._idle.set()

    def record_reply(self, latency: float) -> None:
        """Record an answered message. `latency` is in seconds."""
        self.has_answered = True
        self._health.record_response()
        self._limiter.record_success(latency)

    def record_remote_transcript(self, transcript: Transcript) -> None:
        """Update `has_answered` and `has_faulted` from a conversation that another process has executed."""
        self.has_answered |= any(turn.has_reply for turn in transcript.turns)
        self.has_faulted |= transcript.fault is not None and transcript.fault.source != "simulator"

    async def check_available(self) -> bool:
        """Return whether the agent answers a new request within `outage_wait` seconds."""
        await self._health.check_available_since(time.monotonic())
        return not self._health.is_down

    async def record_conversation(
        self, scenario: Scenario, transcript: Transcript, started_at: float, sent_at: float, *, exclusive: bool
    ) -> None:
        """Add the evidence about the conversation's fault, if any, to `transcript`. Blocks while the agent is down.

        Args:
            scenario: The scenario that was executed.
            transcript: Its transcript, which is modified in place.
            started_at: The monotonic time at which the conversation started.
            sent_at: The monotonic time at which its last message was sent.
            exclusive: Whether the conversation was the retry of a timeout, without other load.
        """
        fault = transcript.fault
        if opening := next((turn.user for turn in transcript.turns if turn.user), None):
            self._untried_openings.pop(opening, None)
            if fault is None and scenario.is_standalone:
                self._answered_opening = scenario.script[0] if scenario.script else opening
        if (scenario.setup or scenario.values) and any(turn.has_reply for turn in transcript.turns):
            self._probe_scenario = scenario
        if fault is None:
            self._has_finished_conversation = True
        elif fault.kind == "setup":
            self.has_faulted = True
            self._request_stop(SetupError(fault.detail))
        elif fault.source == "infrastructure" and fault.kind in AGENT_FAULT_KINDS | UNAVAILABLE_KINDS:
            self.has_faulted = True
            if await self._examine_fault(fault, scenario.id, started_at, sent_at, exclusive=exclusive):
                fault.source, transcript.ending = "agent", "agent_fault"

    async def _examine_fault(
        self, fault: Fault, scenario_id: str, started_at: float, sent_at: float, *, exclusive: bool
    ) -> bool:
        """Return whether the fault is the agent's without evidence from other scenarios."""
        is_hang = fault.kind == "timeout" and (exclusive or (scenario_id, fault.turn) in self._hanging_turns)
        if fault.kind in UNAVAILABLE_KINDS and not is_hang:
            self._limiter.record_overload(started_at)
        # Faults that overlap in time, or have no reply between them, can have one cause. Only the first is probed.
        is_separate = self._last_probed_fault_at < min(sent_at, self._health.last_response_at or sent_at)
        if fault.kind == "outage" and is_separate and not self._health.is_down:
            self._last_probed_fault_at = time.monotonic()
            fault.probe_answered = await self._probe_gateway()
        if fault.kind == "rate_limit":
            return False  # the runner waits for `rate_limit_timeout`, which is longer than `outage_wait`
        was_available = await self._health.check_available_since(sent_at)
        if self._health.is_down and fault.kind in UNAVAILABLE_KINDS:
            if self.probe_error and self.probe_error.kind == "unreachable":
                fault.kind = "unreachable"  # nothing listens, whatever a reset or a failed backend call suggested
            self._request_stop(ServiceUnavailableError(f"The agent is not answering. {fault.detail}"))
        elif self._health.is_down:
            self._request_stop(SetupError(f"Every conversation fails. {fault.detail}"))
        if not was_available or (fault.kind in UNAVAILABLE_KINDS and not is_hang):
            return False
        if is_hang:
            self._hanging_turns.add((scenario_id, fault.turn))
        self._faulted_ids.add(scenario_id)
        # Conversations that fault end first, so the limit must exceed the number that are still in flight.
        scenario_limit = max(FAULTED_SCENARIO_LIMIT, 2 * self._active_count)
        if len(self._faulted_ids) >= scenario_limit and not self._has_finished_conversation:
            self._request_stop(SetupError(f"Every conversation fails. {fault.detail}"))
        return True

    async def _probe_gateway(self) -> bool:
        """Return whether one request gets through to the agent. An HTTP 500 from the agent counts as that."""
        if await self._send_probe(DEFAULT_PROBE_MESSAGE) not in UNAVAILABLE_KINDS:
            return True
        # The default message may itself be what the agent fails on.
        has_alternative = not self._answers_default_probe and self._answered_opening != DEFAULT_PROBE_MESSAGE
        return has_alternative and await self._send_probe(self._answered_opening) not in UNAVAILABLE_KINDS

    async def _probe_health(self) -> bool:
        """Return whether the agent answers a first message."""
        # The default message has no side effects, but some agents fail on it, so a scenario's opening is tried next.
        opening = self._answered_opening
        if opening == DEFAULT_PROBE_MESSAGE:
            opening = next(iter(self._untried_openings), DEFAULT_PROBE_MESSAGE)
        if await self._send_probe(DEFAULT_PROBE_MESSAGE) is None:
            return True
        self._untried_openings.pop(opening, None)
        return opening != DEFAULT_PROBE_MESSAGE and await self._send_probe(opening) is None

    async def _send_probe(self, message: str) -> FaultKind | None:
        """Send `message` in a new session, and return the kind of its fault, if any."""
        self.probe_error = error = await self._send_message(message, None)
        if error and error.kind not in UNAVAILABLE_KINDS and self._probe_scenario:
            self.probe_error = error = await self._send_message(message, self._probe_scenario)
        if error:
            return error.kind
        self.has_answered = True
        self._answers_default_probe |= message == DEFAULT_PROBE_MESSAGE
        self._health.record_response()
        return None

    async def _send_message(self, message: str, scenario: Scenario | None) -> TargetError | None:
        try:
            async with self._target.open_session(scenario) as session:
                await session.send_message(message)
        except TargetError as error:
            return error
        return None
