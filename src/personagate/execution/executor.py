"""The executor protocol, and its in-process implementation."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import Protocol

from personagate.common.concurrency import open_task_group, run_worker_pool
from personagate.config.scenario import Scenario
from personagate.execution.plan import AttemptId, PendingWork, RunPlan
from personagate.execution.progress import Progress
from personagate.execution.runner import AttemptRunner
from personagate.execution.stop import STOP_ERRORS
from personagate.records.transcript import Transcript
from personagate.records.verdict import Verdict


class ScenarioCallback(Protocol):
    def __call__(self, scenario_id: str, *, all_passed: bool) -> None:
        """Receive a scenario whose attempts in the current plan are all saved and scored."""


class AttemptExecutor(Protocol):
    async def execute_plan(self, plan: RunPlan, on_scenario_finished: ScenarioCallback | None = None) -> None:
        """Execute, score and save the unfinished attempts of `plan`.

        Calls may overlap if their plans have no scenario in common. `on_scenario_finished` is an optimization: an
        executor need not call it.
        """


class RecordSink(Protocol):
    """The destination of an executor's records: a `RunStore`, or a worker's connection to the coordinator."""

    @property
    def scenarios(self) -> Mapping[str, Scenario]:
        """The redacted scenarios that transcripts are scored against."""

    def save_transcript(self, transcript: Transcript) -> None: ...

    def save_verdict(self, verdict: Verdict) -> None: ...

    def read_transcript(self, key: str) -> Transcript: ...

    def read_verdict(self, key: str) -> Verdict | None: ...


class LocalExecutor:
    """Executes attempts concurrently, and scores each transcript as soon as it is saved."""

    def __init__(
        self, runner: AttemptRunner, sink: RecordSink, pending: PendingWork, progress: Progress, max_concurrency: int
    ) -> None:
        self.runner = runner
        self.sink = sink
        self.pending = pending
        self.progress = progress
        self._max_concurrency = max_concurrency
        # Bounds the number of transcripts that wait for the judge while conversations continue.
        self.scoring_slots = asyncio.Semaphore(max_concurrency)

    async def execute_plan(self, plan: RunPlan, on_scenario_finished: ScenarioCallback | None = None) -> None:
        attempts = self.pending.list_missing(plan)
        unscored, self.pending.unscored = self.pending.unscored, {}
        self.progress.add(len(attempts) + len(unscored))
        task_counts = Counter([*(scenario_id for scenario_id, _ in attempts), *unscored.values()])
        async with open_task_group() as group:
            execution = _PlanExecution(self, plan, group, task_counts, on_scenario_finished)
            for key, scenario_id in unscored.items():
                await execution.schedule_scoring(self.sink.read_transcript(key), is_counted=True)
                execution.finish_task(scenario_id)
            await run_worker_pool(attempts, execution.run_attempt, self._max_concurrency)


class _PlanExecution:
    """The state of one `execute_plan` call. `task_counts` holds each scenario's unfinished attempts and scorings."""

    def __init__(
        self,
        executor: LocalExecutor,
        plan: RunPlan,
        group: asyncio.TaskGroup,
        task_counts: Counter[str],
        on_scenario_finished: ScenarioCallback | None,
    ) -> None:
        self._executor = executor
        self._plan = plan
        self._group = group
        self._task_counts = task_counts
        self._on_scenario_finished = on_scenario_finished
        self._ids_with_non_pass: set[str] = set()

    async def run_attempt(self, attempt_id: AttemptId) -> None:
        executor, (scenario_id, attempt) = self._executor, attempt_id
        first_retry = executor.pending.next_retry.get(attempt_id, 0)
        async for transcript in executor.runner.run_attempt(self._plan.scenarios[scenario_id], attempt, first_retry):
            executor.sink.save_transcript(transcript)
            executor.pending.record_transcript(transcript)
            await self.schedule_scoring(transcript, is_counted=not transcript.retried)
        self.finish_task(scenario_id)

    async def schedule_scoring(self, transcript: Transcript, *, is_counted: bool) -> None:
        """Start scoring `transcript` once a slot is free. With `is_counted`, that advances the progress."""
        self._task_counts[transcript.scenario] += 1
        await self._executor.scoring_slots.acquire()
        self._group.create_task(self._score_transcript(transcript, is_counted=is_counted))

    def finish_task(self, scenario_id: str) -> None:
        self._task_counts[scenario_id] -= 1
        if self._on_scenario_finished and not self._task_counts[scenario_id]:
            self._on_scenario_finished(scenario_id, all_passed=scenario_id not in self._ids_with_non_pass)

    async def _score_transcript(self, transcript: Transcript, *, is_counted: bool) -> None:
        executor = self._executor
        runner, sink = executor.runner, executor.sink
        attempt_id, is_voided = (transcript.scenario, transcript.attempt), False
        try:
            scenario, previous_verdict = sink.scenarios[transcript.scenario], sink.read_verdict(transcript.key)
            verdict = await runner.scorer.score_transcript(scenario, transcript, previous_verdict, sink.save_verdict)
            if verdict.status != "pass":
                self._ids_with_non_pass.add(scenario.id)
            if verdict.status == "fail" and attempt_id not in executor.pending.audited:
                is_voided = await self._audit_failure(scenario, transcript, verdict)
        except STOP_ERRORS as error:
            runner.stop.request_stop(error)
        finally:
            executor.scoring_slots.release()
        if is_voided:
            await self.run_attempt(attempt_id)  # takes over this task's count
            return
        if is_counted:
            executor.progress.advance(runner.models.usage)
        self.finish_task(transcript.scenario)

    async def _audit_failure(self, scenario: Scenario, transcript: Transcript, verdict: Verdict) -> bool:
        """Save the audit's findings, and return whether the attempt must be retried."""
        runner, sink = self._executor.runner, self._executor.sink
        if (audit := await runner.audit_failure(scenario, transcript, verdict)) is None:
            return False
        transcript, verdict = audit
        if transcript.fault is None:
            sink.save_verdict(verdict)
            return False
        sink.save_transcript(transcript)
        self._executor.pending.record_transcript(transcript)
        await runner.scorer.score_transcript(scenario, transcript, verdict, sink.save_verdict)
        return transcript.retried
