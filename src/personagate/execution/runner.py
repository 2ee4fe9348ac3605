"""Executes one attempt, with retries after faults that are not the agent's."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from personagate.common.errors import ServiceUnavailableError
from personagate.common.redaction import Redactor
from personagate.config.scenario import Scenario
from personagate.config.settings import Settings
from personagate.execution.stop import StopController
from personagate.llm.registry import ModelRegistry
from personagate.records.transcript import Fault, Transcript
from personagate.records.verdict import Verdict
from personagate.scoring.judge.voting import list_blocking_findings
from personagate.scoring.scorer import Scorer
from personagate.simulation.conversation import ConversationRunner
from personagate.simulation.monitor import TargetMonitor
from personagate.simulation.simulator import Simulator
from personagate.target.agent import SessionFactory
from personagate.transport.backoff import compute_backoff
lazy from personagate.simulation.audit import SimulatorAuditor


@dataclass(repr=False)
class AttemptRunner:
    """Executes attempts against `target`.

    Attributes:
        simulator: May be None if no scenario is simulated.
        auditor: Examines failures of simulated scenarios for mistakes of the simulator, if there is a judge.
        rate_limit_timeout: Seconds for which an attempt is retried after HTTP 429.
        scenario_locks: By lock name. The runners of the candidate and the control share them, as they may share data.
    """

    target: SessionFactory
    simulator: Simulator | None
    auditor: SimulatorAuditor | None
    scorer: Scorer
    models: ModelRegistry
    settings: Settings
    redactor: Redactor
    rate_limit_timeout: float
    scenario_locks: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    def __post_init__(self) -> None:
        self.stop = StopController()
        self.monitor = TargetMonitor(self.target, self.settings, self.stop.request_stop)

    async def run_attempt(self, scenario: Scenario, attempt: int, first_retry: int = 0) -> AsyncIterator[Transcript]:
        """Yield the transcripts of attempt number `attempt`, with retry indices from `first_retry`.

        A transcript has `retried` set if it does not finish the attempt. Nothing is yielded after a stop.
        """
        remaining_retries, rate_limit_deadline, exclusive = self.settings.retries, None, False
        for retry in count(first_retry):
            transcript = await self._run_conversation(scenario, attempt, retry, exclusive=exclusive)
            if transcript is None:
                return
            fault = transcript.fault
            if fault and fault.kind == "rate_limit":
                rate_limit_deadline = rate_limit_deadline or time.monotonic() + self.rate_limit_timeout
                transcript.retried = await self._should_retry_rate_limit(fault, rate_limit_deadline)
            # A retry would replace the reply that the simulator's model refused with a different one.
            elif fault and fault.source != "agent" and fault.kind != "content":
                transcript.retried = remaining_retries > 0 or self.stop.should_skip(scenario)
                remaining_retries -= 1
                exclusive = fault.kind == "timeout"
            yield transcript
            if not transcript.retried:
                return
            if fault and fault.source == "infrastructure" and not self.stop.should_skip(scenario):
                await asyncio.sleep(compute_backoff(retry - first_retry))

    async def run_scored_attempt(self, scenario: Scenario, attempt: int = 1) -> list[tuple[Transcript, Verdict]]:
        """Execute and score one attempt without saving it.

        Returns:
            A transcript and its verdict for each retry. The last pair finishes the attempt.

        Raises:
            PersonagateError: The runner has stopped.
        """
        self.monitor.register_scenarios([scenario])
        transcripts = [transcript async for transcript in self.run_attempt(scenario, attempt)]
        if self.stop.error:
            raise self.stop.error
        return [(transcript, await self.scorer.score_transcript(scenario, transcript)) for transcript in transcripts]

    async def audit_failure(
        self, scenario: Scenario, transcript: Transcript, verdict: Verdict
    ) -> tuple[Transcript, Verdict] | None:
        """Return the records with the audit's usage and fault, if any, or None if `verdict` cannot be audited."""
        if not (self.auditor and scenario.is_simulated and verdict.status == "fail") or verdict.has_critical_failure:
            return None
        audited = await self.auditor.audit_failure(scenario, transcript, self._find_first_failure_turn(verdict))
        if audited is None:
            return None
        audited.retried &= self.settings.retries > 0
        usage = verdict.usage + (audited.usage - transcript.usage)
        return self.redactor.redact_record(audited), verdict.model_copy(update={"usage": usage})

    def _find_first_failure_turn(self, verdict: Verdict) -> int | None:
        """Return the earliest known turn of a blocking failure. `verdict.turn` is only that of the most severe one."""
        severities = self.scorer.config.blocking_severities
        turns = [check.turn for check in verdict.checks if check.passed is False and check.severity in severities]
        for vote in verdict.votes if verdict.judge_passed is False else ():
            turns += [finding.turn for finding in list_blocking_findings(vote, severities, None) if finding.verified]
        return min((turn for turn in turns if turn is not None), default=None)

    async def _should_retry_rate_limit(self, fault: Fault, deadline: float) -> bool:
        if time.monotonic() >= deadline and not await self.monitor.check_available():
            self.stop.request_stop(ServiceUnavailableError(f"The agent refuses every request. {fault.detail}"))
        return time.monotonic() < deadline or self.stop.is_halted

    async def _run_conversation(
        self, scenario: Scenario, attempt: int, retry: int, *, exclusive: bool
    ) -> Transcript | None:
        """Return the transcript of one conversation, or None if the run stopped before it could start."""
        if self.stop.should_skip(scenario):
            return None
        async with AsyncExitStack() as stack:
            for name in sorted(set(scenario.locks)):  # a fixed order prevents deadlock
                await stack.enter_async_context(self.scenario_locks[name])
            await stack.enter_async_context(self.monitor.acquire_slot(exclusive=exclusive))
            if self.stop.should_skip(scenario):
                return None
            started_at = time.monotonic()
            conversation: ConversationRunner = ConversationRunner(
                scenario,
                Transcript(scenario=scenario.id, attempt=attempt, retry=retry, ending="done"),
                self.simulator if scenario.is_simulated else None,
                self.redactor,
                on_reply=lambda: self.monitor.record_reply(time.monotonic() - conversation.sent_at),
                raise_if_stopped=partial(self.stop.raise_if_stopped, scenario),
            )
            transcript = await conversation.run_conversation(self.target)
            self.stop.request_stop(conversation.stop_error)
            sent_at = conversation.sent_at
            await self.monitor.record_conversation(scenario, transcript, started_at, sent_at, exclusive=exclusive)
            return transcript
