"""The `judge` operation: scores a stored run again, without contacting the agent."""

from collections.abc import Iterator
from itertools import takewhile

from personagate.common.concurrency import run_worker_pool
from personagate.config.check_sources import fingerprint_check_sources
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.execution.progress import Progress
from personagate.execution.stop import STOP_ERRORS, StopController
from personagate.pipeline.baseline import load_baseline
from personagate.pipeline.estimate import CostEstimator
from personagate.pipeline.models import open_project_models
from personagate.pipeline.options import RunOptions
from personagate.pipeline.rejudge import rejudge_baseline
from personagate.pipeline.scoring_config import build_scoring_config, redact_scenarios
from personagate.records.base import ModelUsage
from personagate.scoring.judge.rendering import render_transcript
from personagate.scoring.scorer import Scorer, needs_judge
from personagate.storage.alignment import read_cached_votes
from personagate.storage.run_store import RunStore

_SCORING_FIELDS = {"goal", "criteria", "checks", "requirements", "tags", "file", "line"}


async def judge_run(project: Project, store: RunStore, options: RunOptions) -> ModelUsage:
    """Score every transcript of `store` and of its control with the current suite and judge. Return the usage.

    An outage or an exhausted budget is recorded in the manifest, and the remaining verdicts stay pending.

    Raises:
        SetupError: The run is locked, or a judge model or its API key is missing.
    """
    with store.acquire_lock():
        async with open_project_models(project) as models:
            scorer, stop = Scorer(build_scoring_config(project), models), StopController()
            stores = [store, store.control] if store.control else [store]
            for side in stores:
                _prepare_run(project, side, scorer, options.progress)

            async def score_key(item: tuple[RunStore, str]) -> None:
                side, key = item
                transcript, cached_votes = side.read_transcript(key), read_cached_votes(side.path, key)
                arguments = (side.scenarios[transcript.scenario], transcript, side.read_verdict(key), side.save_verdict)
                try:
                    await scorer.score_transcript(*arguments, always_vote=True, cached_votes=cached_votes)
                except STOP_ERRORS as error:
                    stop.request_stop(error)
                if not stop.error:
                    options.progress.advance(models.usage)

            items = takewhile(lambda _: not stop.error, ((side, key) for side in stores for key in side.list_keys()))
            await run_worker_pool(items, score_key, project.settings.max_concurrency)
            if not stop.error and store.manifest.kind == "played":
                baseline, scenarios = load_baseline(project, None, store), list(store.scenarios.values())
                try:
                    await rejudge_baseline(project, baseline, scenarios, scorer, options.progress)
                except STOP_ERRORS as error:
                    stop.request_stop(error)
            for note in models.notes:
                options.progress.note(note)
        if stop.error or _has_all_attempts(store):
            store.update_manifest(stop=stop.reason)
    return models.usage


def _prepare_run(project: Project, store: RunStore, scorer: Scorer, progress: Progress) -> None:
    config = scorer.config
    scenarios = merge_current_scenarios(project, store)
    estimate = CostEstimator(project).estimate_judging(_iter_judged_lengths(store, scenarios))
    if estimate.planned:
        scorer.validate_judge()  # before the run is modified
        progress.note(f"{estimate} Stored votes are reused at no cost.")
        store.update_manifest(judge_fingerprint=config.judge_fingerprint, judge_models=config.judge_model_names)
    store.save_scenarios(list(scenarios.values()))
    progress.add(len(store.list_keys()))
    # Outdated verdicts become pending first, so that an interrupted run cannot present them as current.
    for verdict in store.iter_verdicts():
        scenario = scenarios[verdict.scenario]
        rules_fingerprint = config.compute_rules_fingerprint(scenario, judged=bool(verdict.judge_fingerprint))
        has_changed_source = verdict.check_sources != fingerprint_check_sources(scenario, project.root)
        if verdict.rules_fingerprint != rules_fingerprint or has_changed_source:
            store.save_verdict(scorer.score_checks(scenario, store.read_transcript(verdict.key), verdict))


def merge_current_scenarios(project: Project, store: RunStore) -> dict[str, Scenario]:
    """Return the scenarios of `store` by ID, with the project's current goals, criteria and checks."""
    current = {scenario.id: scenario for scenario in redact_scenarios(project, project.scenarios)}
    return {name: _merge_scoring_fields(stored, current.get(name)) for name, stored in store.scenarios.items()}


def _iter_judged_lengths(store: RunStore, scenarios: dict[str, Scenario]) -> Iterator[tuple[Scenario, int]]:
    for transcript in store.iter_transcripts():
        if needs_judge(scenario := scenarios[transcript.scenario], transcript):
            yield scenario, len(render_transcript(transcript))


def _has_all_attempts(store: RunStore) -> bool:
    return sum(not verdict.retried for verdict in store.iter_verdicts()) >= sum(
        store.manifest.planned_attempts.values()
    )


def _merge_scoring_fields(stored: Scenario, current: Scenario | None) -> Scenario:
    """Combine the conversation fields of `stored` with the scoring fields of `current`."""
    if current is None:
        return stored
    # Inline `expect` tests are part of `turns`, which can be replaced only if the same messages are sent.
    actions = [[step.model_dump(exclude={"expect", "severity"}) for step in item.steps] for item in (stored, current)]
    fields = _SCORING_FIELDS | {"opening", "turns"} if actions[0] == actions[1] else _SCORING_FIELDS
    conversation_fields = stored.model_dump(exclude_unset=True, exclude=fields)
    return Scenario.model_validate(conversation_fields | current.model_dump(exclude_unset=True, include=fields))
