"""The `run` and `simulate` operations, and top-up attempts for `accept`."""

import asyncio
import copy
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from personagate.common.errors import IncompleteError, ServiceUnavailableError, SetupError
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.execution.executor import AttemptExecutor, LocalExecutor
from personagate.execution.plan import PendingWork, RunPlan
from personagate.execution.runner import AttemptRunner
from personagate.execution.scheduler import RunScheduler, TargetRun
from personagate.execution.stop import STOP_ERRORS
from personagate.gate.evaluation import plan_confirmation, plan_control
from personagate.pipeline import selection
from personagate.pipeline.baseline import load_baseline
from personagate.pipeline.checks import score_unscored_transcripts
from personagate.pipeline.estimate import CostEstimator, Estimate
from personagate.pipeline.gate_input import load_gate_input
from personagate.pipeline.models import open_project_models
from personagate.pipeline.options import RunOptions, guard_production
from personagate.pipeline.power import estimate_attempts
from personagate.pipeline.rejudge import rejudge_baseline
from personagate.pipeline.runner import create_runner, open_project_target
from personagate.pipeline.scoring_config import redact_scenarios
from personagate.records.baseline import Baseline
from personagate.records.manifest import StopReason
from personagate.records.result import Result
from personagate.scoring.config import ScoringConfig
from personagate.storage.run_store import RunStore
lazy from personagate.execution.cluster.executor import ClusterExecutor, connect_cluster
lazy from personagate.execution.cluster.tracker import ShardTracker
lazy from personagate.pipeline.gate import finalize_run
lazy from personagate.pipeline.worker_payload import WorkerPayload


async def run_suite(project: Project, options: RunOptions) -> tuple[RunStore, Result]:
    """Simulate, judge, confirm, gate and report. An early stop is reported in the result.

    Raises:
        PersonagateError: The run cannot start, or its files cannot be written.
    """
    store = selection.find_resumable_run(project, options)
    baseline = load_baseline(project, options.baseline_ref, store)  # first, so that an invalid baseline costs nothing
    confirm = project.settings.gate.confirm > 0
    tested_project = selection.prepare_resume(project, store, options) if store else project
    control_project = selection.select_control(tested_project, store, options)
    async with _open_run(tested_project, control_project, options, store, judge=True) as run:
        store, runner = run.candidate.store, run.candidate.runner
        scenarios = list(run.scenarios.values())
        expected = estimate_attempts(tested_project, scenarios, baseline, store.manifest.repeats) if confirm else None
        options.progress.note(str(run.estimate_cost(project, store.manifest.planned_attempts, expected)))
        try:
            await rejudge_baseline(project, baseline, scenarios, runner.scorer, options.progress)
        except STOP_ERRORS as error:
            runner.stop.request_stop(error)
        planner = partial(_plan_attempts, tested_project, store, baseline) if confirm else None
        await RunScheduler(run.scenarios, run.candidate, run.control, planner, options.progress).execute_run()
    try:
        return store, await asyncio.to_thread(finalize_run, project, store, baseline)
    except IncompleteError:  # a report cannot be written; without a result, --resume continues this run
        (store.path / "result.json").unlink(missing_ok=True)
        raise


async def simulate_suite(project: Project, options: RunOptions) -> RunStore:
    """Execute the conversations and their checks, without the judge. An early stop is recorded in the manifest."""
    if store := selection.find_resumable_run(project, options):
        project = selection.prepare_resume(project, store, options)
    async with _open_run(project, None, options, store, judge=False) as run:
        options.progress.note(str(run.estimate_cost(project, run.candidate.store.manifest.planned_attempts)))
        await RunScheduler(run.scenarios, run.candidate, None, None, options.progress).execute_run()
    return run.candidate.store


async def top_up_run(
    project: Project, store: RunStore, attempt_counts: Mapping[str, int], options: RunOptions
) -> StopReason | None:
    """Raise scenarios to the totals in `attempt_counts`, and return the stop reason if that ended early.

    The manifest's plan and stop reason do not change, so a complete run stays complete after an interrupted top-up.
    """
    async with _open_run(project.with_variant(store.manifest.variant), None, options, store, judge=True) as run:
        totals = {**store.manifest.planned_attempts, **attempt_counts}
        options.progress.note(str(run.estimate_cost(project, totals)))
        await run.candidate.executor.execute_plan(RunPlan(run.scenarios, totals))
    return run.candidate.stop_reason


def _plan_attempts(
    project: Project, store: RunStore, baseline: Baseline | None
) -> tuple[dict[str, int], dict[str, int]]:
    """Return the attempt totals that the gate and the fault attribution need on the candidate and the control."""
    # The stored stop reason is only a marker for the case that this process is killed.
    manifest = store.manifest.model_copy(update={"stop": None})
    gate_input = copy.replace(load_gate_input(project, store, baseline), manifest=manifest)
    attribution_totals = gate_input.tally.attribution.plan_attempts(
        manifest.planned_attempts, project.settings.gate.confirm
    )
    return attribution_totals | plan_confirmation(gate_input), plan_control(gate_input)


@dataclass
class ActiveRun:
    """A locked run, with the executors that add attempts to it."""

    scenarios: dict[str, Scenario]
    candidate: TargetRun
    control: TargetRun | None
    uses_judge: bool

    def estimate_cost(
        self, project: Project, totals: Mapping[str, int], expected_conversations: Mapping[str, float] | None = None
    ) -> Estimate:
        """Estimate the unfinished attempts of `totals`. `expected_conversations` includes confirmation, if enabled."""
        missing = self.candidate.pending.list_missing(RunPlan(self.scenarios, totals))
        counts = Counter(scenario_id for scenario_id, _ in missing)
        confirmation_counts = None
        if expected_conversations is not None:
            repeats = self.candidate.store.manifest.repeats
            confirmation_counts = {name: expected_conversations[name] - repeats for name in counts}
        scenarios = [scenario for scenario in self.scenarios.values() if scenario.id in counts]
        estimator = CostEstimator(project)
        return estimator.estimate_attempts(
            scenarios, counts, confirmation_counts=confirmation_counts, judge=self.uses_judge
        )


@asynccontextmanager
async def _open_run(
    project: Project, control_project: Project | None, options: RunOptions, store: RunStore | None, *, judge: bool
) -> AsyncIterator[ActiveRun]:
    """Open the targets, models and cluster, then lock `store`. If it is None, create the run last."""
    if store:
        scenarios = selection.select_for_stored_run(project, store)
    else:
        scenarios, manifest_fields = selection.select_for_new_run(project, options)
    if options.no_models and any(scenario.is_simulated or scenario.is_judged for scenario in scenarios):
        raise SetupError("This run has scenarios that need a model. Omit --no-models.")
    guard_production(project, options)
    if control_project:
        guard_production(control_project, options, section="control")
    judge = judge and not options.no_models
    async with AsyncExitStack() as stack:
        models = await stack.enter_async_context(open_project_models(project))
        target = await stack.enter_async_context(open_project_target(project))
        runner = create_runner(project, target, models, scenarios, judge=judge)
        factory = _ExecutorFactory(options, scenarios)
        await factory.connect_workers(stack, project)
        agent_version, control_version = await target.fetch_version(), None
        if control_project:
            control_target = await stack.enter_async_context(open_project_target(control_project))
            control_runner = create_runner(control_project, control_target, models, scenarios, judge=judge)
            control_runner.scenario_locks = runner.scenario_locks
            try:
                control_version = await control_target.fetch_version()
            except SetupError as error:
                control_runner.stop.request_stop(error)
        if store is None:
            redacted = redact_scenarios(project, scenarios)
            store = RunStore.create(project.runs_directory, redacted, agent_version=agent_version, **manifest_fields)
        stack.enter_context(store.acquire_lock())
        _validate_agent_version(store, agent_version)
        if judge:
            _record_judge(store, runner.scorer.config, scenarios)
        if options.baseline_ref:
            store.update_manifest(baseline_ref=options.baseline_ref)
        if options.allow_baseline_changes:
            store.update_manifest(allow_baseline_changes=True)
        control = None
        if control_project:
            control_store = store.control or store.create_control(
                agent_version=control_version, **selection.describe_control(control_project, store.manifest)
            )
            try:
                _validate_agent_version(control_store, control_version)
            except STOP_ERRORS as error:  # the gate falls back on the baseline
                control_runner.stop.request_stop(error)
            control = factory.create_target_run(control_project, control_store, control_runner)
        candidate = factory.create_target_run(project, store, runner)
        yield ActiveRun({scenario.id: scenario for scenario in scenarios}, candidate, control, judge)
        for scored_store in filter(None, (store, store.control)):
            score_unscored_transcripts(project, scored_store)


class _ExecutorFactory:
    """Creates local executors, or cluster executors if `options.cluster` is set."""

    def __init__(self, options: RunOptions, scenarios: Sequence[Scenario]) -> None:
        self._options = options
        self._scenarios = scenarios
        self._client: object = None
        # Scenario locks hold within one worker, so rounds on the two targets must not overlap if there are any.
        self._shared_round_lock = asyncio.Lock() if any(scenario.locks for scenario in scenarios) else None

    async def connect_workers(self, stack: AsyncExitStack, project: Project) -> None:
        if self._options.cluster is not None:
            WorkerPayload.from_project(project, self._scenarios)  # raises before a run is created
            self._client = await stack.enter_async_context(connect_cluster(self._options.cluster))

    def create_target_run(self, project: Project, store: RunStore, runner: AttemptRunner) -> TargetRun:
        pending = PendingWork.from_store(store, rerun_errors=self._options.rerun_errors)
        progress = self._options.progress
        executor: AttemptExecutor = LocalExecutor(runner, store, pending, progress, project.settings.max_concurrency)
        if self._client:
            payload = WorkerPayload.from_project(project, self._scenarios)
            tracker = ShardTracker(store, pending, progress, runner)
            executor = ClusterExecutor(
                self._client, payload, runner, tracker, self._shared_round_lock or asyncio.Lock()
            )
        return TargetRun(store, runner, pending, executor)


def _validate_agent_version(store: RunStore, agent_version: str | None) -> None:
    stored_version = store.manifest.agent_version
    if agent_version is None and stored_version:
        raise ServiceUnavailableError(f"Cannot add attempts to run {store.id}: the agent does not report its version.")
    if agent_version != stored_version:
        raise SetupError(f"Run {store.id} tested agent version {stored_version}, not {agent_version}. Start a new run.")


def _record_judge(store: RunStore, config: ScoringConfig, scenarios: list[Scenario]) -> None:
    """Save the judge's identity in the manifest. Raises SetupError if another judge has scored the run."""
    if store.manifest.judge_fingerprint not in (None, config.judge_fingerprint):
        raise SetupError(
            f"The judge has changed since run {store.id} was scored. First run: personagate judge {store.id}"
        )
    if any(scenario.is_judged for scenario in scenarios):
        store.update_manifest(judge_fingerprint=config.judge_fingerprint, judge_models=config.judge_model_names)
