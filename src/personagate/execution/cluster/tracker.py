"""Saves the records that workers send, and derives each shard's remaining work from them."""

from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from personagate.config.scenario import Scenario
from personagate.execution.plan import PendingWork, RunPlan
from personagate.execution.progress import Progress
from personagate.execution.runner import AttemptRunner
from personagate.records.base import ModelUsage
from personagate.records.transcript import Transcript
from personagate.records.verdict import Verdict
from personagate.storage.run_store import RunStore


class ShardPayload(Protocol):
    """Picklable settings and files from which a worker builds its runner."""

    @property
    def scenarios(self) -> Sequence[Scenario]: ...

    @property
    def max_concurrency(self) -> int: ...

    def select_shard(self, scenario_ids: Collection[str], concurrency: int, shard_count: int) -> Self:
        """Return a payload with only `scenario_ids` and one shard's share of the run's limits."""

    def open_runner(self, root: Path) -> AbstractAsyncContextManager[AttemptRunner]:
        """Write the payload's files to the empty directory `root`, and open a runner there."""


@dataclass(frozen=True, repr=False)
class ShardAssignment:
    """The remaining work of a shard at the time that a worker registers for it."""

    payload: ShardPayload
    plan: RunPlan
    stored_scenarios: dict[str, Scenario]
    pending: PendingWork
    unscored_records: dict[str, tuple[Transcript, Verdict | None]]


class ShardTracker:
    """Keeps `store` and `pending` current, so that another worker can take over a shard at any time."""

    def __init__(self, store: RunStore, pending: PendingWork, progress: Progress, runner: AttemptRunner) -> None:
        self.progress = progress
        self._store = store
        self._pending = pending
        self._runner = runner
        self._usage_by_worker: dict[str, ModelUsage] = {}

    def begin_round(self, plan: RunPlan) -> set[str]:
        """Add the remaining work of `plan` to the progress total, and return the IDs of its scenarios."""
        scenario_ids = [scenario_id for scenario_id, _ in self._pending.list_missing(plan)]
        scenario_ids += self._pending.unscored.values()
        self.progress.add(len(scenario_ids))
        return set(scenario_ids)

    def build_assignment(self, payload: ShardPayload, plan: RunPlan) -> ShardAssignment:
        """Return the remaining work of `plan` for the scenarios in `payload`."""
        store, scenarios = self._store, {scenario.id: scenario for scenario in payload.scenarios}
        pending = self._pending.select_scenarios(scenarios)
        return ShardAssignment(
            payload,
            RunPlan(scenarios, {scenario_id: plan.attempt_counts.get(scenario_id, 0) for scenario_id in scenarios}),
            {scenario_id: store.scenarios[scenario_id] for scenario_id in scenarios},
            pending,
            {key: (store.read_transcript(key), store.read_verdict(key)) for key in pending.unscored},
        )

    def save_transcript(self, transcript: Transcript) -> None:
        # A worker can redact only the secrets that it was sent.
        self._store.save_transcript(self._runner.redactor.redact_record(transcript))
        self._runner.monitor.record_remote_transcript(transcript)
        self._pending.record_transcript(transcript)
        self._pending.unscored[transcript.key] = transcript.scenario

    def save_verdict(self, verdict: Verdict) -> None:
        self._store.save_verdict(self._runner.redactor.redact_record(verdict))
        if not verdict.awaits_judge:
            self._pending.unscored.pop(verdict.key, None)

    def advance_progress(self, worker_id: str, usage: ModelUsage) -> None:
        """Report one finished attempt. `usage` is the cumulative usage of the worker."""
        self._usage_by_worker[worker_id] = usage
        self.progress.advance(sum(self._usage_by_worker.values(), ModelUsage()))
