"""Executes a run's plan on the candidate and the control, and extends it while attempts are in flight."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from personagate.common.concurrency import open_task_group
from personagate.common.errors import ServiceUnavailableError, SetupError
from personagate.common.text import format_count
from personagate.config.scenario import Scenario
from personagate.execution.executor import AttemptExecutor
from personagate.execution.plan import PendingWork, RunPlan
from personagate.execution.progress import Progress
from personagate.execution.runner import AttemptRunner
from personagate.records.manifest import StopReason
from personagate.simulation.monitor import UNAVAILABLE_KINDS
from personagate.storage.run_store import RunStore

# Planning reads the whole run. While attempts are in flight, it pauses for this multiple of its last duration.
PLANNING_PAUSE_FACTOR = 4

type AttemptPlanner = Callable[[], tuple[Mapping[str, int], Mapping[str, int]]]  # candidate and control totals


@dataclass
class TargetRun:
    """The part of a run that tests one agent. `active_ids` are the scenarios with attempts in flight."""

    store: RunStore
    runner: AttemptRunner
    pending: PendingWork
    executor: AttemptExecutor
    active_ids: set[str] = field(default_factory=set)

    @property
    def stop_reason(self) -> StopReason | None:
        reason = self.runner.stop.reason
        return self.runner.redactor.redact_record(reason) if reason else None


class RunScheduler:
    """Executes the planned attempts, and those that `planner` adds.

    A scenario is extended as soon as its own attempts are scored. It is never extended while one of them is in flight,
    so the attempts that it gets do not depend on the order in which they finish.
    """

    def __init__(
        self,
        scenarios: Mapping[str, Scenario],
        candidate: TargetRun,
        control: TargetRun | None,
        planner: AttemptPlanner | None,
        progress: Progress,
    ) -> None:
        self._scenarios = scenarios
        self._candidate = candidate
        self._control = control
        self._targets = [candidate, control] if control else [candidate]
        self._planner = planner
        self._progress = progress
        self._extended_ids: set[str] = set()
        self._task_count = 0
        self._needs_planning, self._idle = asyncio.Event(), asyncio.Event()

    async def execute_run(self) -> None:
        """Execute attempts until none is needed or the run stops, and record the outcome in the manifests."""
        store = self._candidate.store
        store.update_manifest(
            confirmation_enabled=store.manifest.confirmation_enabled or self._planner is not None,
            control_status=None if self._control else store.manifest.control_status,
            stop=StopReason(kind="interrupted", message="The run was interrupted."),  # remains if the process is killed
        )
        async with open_task_group() as group:
            for target in self._targets:
                self._start_attempts(group, target, target.store.manifest.planned_attempts)
            while self._task_count or self._needs_planning.is_set():
                await self._needs_planning.wait()
                self._needs_planning.clear()
                self._record_control_status()
                if self._planner and not self._candidate.runner.stop.is_halted:
                    await self._extend_plans(group, self._planner)
        await self._probe_control()
        self._record_control_status()
        notes = list(dict.fromkeys([*store.manifest.notes, *self._candidate.runner.models.notes]))
        store.update_manifest(stop=self._candidate.stop_reason, notes=notes)

    def _start_attempts(self, group: asyncio.TaskGroup, target: TargetRun, totals: Mapping[str, int]) -> None:
        self._task_count += 1
        self._idle.clear()
        target.active_ids |= totals.keys()
        group.create_task(self._execute_attempts(target, totals))

    async def _execute_attempts(self, target: TargetRun, totals: Mapping[str, int]) -> None:
        remaining_ids = set(totals)
        callback = partial(self._finish_scenario, target, remaining_ids)
        await target.executor.execute_plan(RunPlan(self._scenarios, totals), callback)
        target.active_ids -= remaining_ids
        self._task_count -= 1
        self._needs_planning.set()
        if not self._task_count:
            self._idle.set()

    def _finish_scenario(
        self, target: TargetRun, remaining_ids: set[str], scenario_id: str, *, all_passed: bool
    ) -> None:
        remaining_ids.discard(scenario_id)
        target.active_ids.discard(scenario_id)
        if not all_passed or scenario_id in self._extended_ids:
            self._needs_planning.set()

    async def _extend_plans(self, group: asyncio.TaskGroup, planner: AttemptPlanner) -> None:
        active_ids = {*target.active_ids for target in self._targets}
        started_at = time.monotonic()
        # In a thread, so that it does not add to the measured latency of requests in flight.
        requested_totals = await asyncio.to_thread(planner)
        duration = time.monotonic() - started_at
        new_ids = set()
        for target, requested in zip(self._targets, requested_totals, strict=False):
            planned = target.store.manifest.planned_attempts
            totals = {
                scenario_id: total
                for scenario_id, total in requested.items()
                if total > planned.get(scenario_id, 0) and scenario_id not in active_ids
                if not any(
                    side.runner.stop.should_skip(self._scenarios[scenario_id]) for side in (target, self._candidate)
                )
            }
            if totals:
                target.store.update_manifest(planned_attempts=planned | totals)
                self._start_attempts(group, target, totals)
                new_ids |= totals.keys() - self._extended_ids
        if new_ids:
            self._extended_ids |= new_ids
            self._progress.note(f"Confirming {format_count(len(new_ids), 'scenario')} with more attempts.")
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), PLANNING_PAUSE_FACTOR * duration)

    async def _probe_control(self) -> None:
        """After faults of the candidate, test the control: an outage of both is not a fault of the release."""
        control = self._control
        if control is None or control.runner.stop.is_halted or not self._candidate.runner.monitor.has_faulted:
            return
        if await control.runner.monitor.check_available():
            return
        if (error := control.runner.monitor.probe_error) and error.kind not in UNAVAILABLE_KINDS:
            control.runner.stop.request_stop(SetupError(f"The control rejects a first message. {error}"))
        else:
            control.runner.stop.request_stop(ServiceUnavailableError("The control is not answering."))

    def _record_control_status(self) -> None:
        control, store = self._control, self._candidate.store
        if control is None:
            return
        stop, status = control.runner.stop, None
        if stop.is_halted:
            status = "unavailable"
        else:
            self._candidate.runner.stop.request_stop(stop.error)  # the models and the budget are shared
            if control.runner.monitor.has_answered or control.pending.finished:
                status = "available"
        if control.store.manifest.stop != control.stop_reason:
            control.store.update_manifest(stop=control.stop_reason)
        if store.manifest.control_status != status:
            store.update_manifest(control_status=status)
