"""Scores the baseline's stored transcripts with a changed judge, so that its counts compare again."""

from collections.abc import Sequence
from itertools import groupby

from personagate.common.concurrency import run_worker_pool
from personagate.common.text import format_count
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.execution.progress import Progress
from personagate.gate.tally import tally_run
from personagate.pipeline.gate_input import (
    REJUDGED_FILENAME,
    load_baseline_view,
    open_accepted_run,
    read_rejudged_counts,
)
from personagate.pipeline.scoring_config import redact_scenarios
from personagate.records.baseline import Baseline, BaselineEntry
from personagate.records.label import resolve_labels
from personagate.records.verdict import Verdict
from personagate.scoring.scorer import Scorer
from personagate.storage.files import write_record
from personagate.storage.run_store import RunStore


async def rejudge_baseline(
    project: Project, baseline: Baseline | None, scenarios: Sequence[Scenario], scorer: Scorer, progress: Progress
) -> None:
    """Judge again the accepted transcripts of those `scenarios` whose baseline another judge scored.

    The counts are cached in the accepted run's directory, whose own verdicts stay unchanged. A scenario whose accepted
    run is not on disk is skipped.

    Raises:
        BudgetExhaustedError, ServiceUnavailableError, SetupError: As for any scoring.
    """
    if baseline is None:
        return
    stored = {scenario.id: scenario for scenario in redact_scenarios(project, list(scenarios))}
    view = load_baseline_view(project, baseline, stored, scorer.config, scorer.config.judge_fingerprint)
    entries = [entry for entry in view.list_rescored_entries() if entry.id not in view.rejudged_counts]
    for run_id, group in groupby(sorted(entries, key=lambda entry: entry.run_id), key=lambda entry: entry.run_id):
        if store := open_accepted_run(project, run_id):
            await _rejudge_run(project, store, list(group), scorer, progress)


async def _rejudge_run(
    project: Project, store: RunStore, entries: Sequence[BaselineEntry], scorer: Scorer, progress: Progress
) -> None:
    scenario_ids = {entry.id for entry in entries if entry.id in store.scenarios}
    previous = [verdict for verdict in store.iter_verdicts() if verdict.scenario in scenario_ids]
    if not previous:
        return
    progress.note(f"The judge changed. Judging {format_count(len(previous), 'baseline conversation')} again, once.")
    verdicts: list[Verdict] = []

    async def score_again(verdict: Verdict) -> None:
        scenario, transcript = store.scenarios[verdict.scenario], store.read_transcript(verdict.key)
        verdicts.append(await scorer.score_transcript(scenario, transcript, verdict))

    try:
        await run_worker_pool(previous, score_again, project.settings.max_concurrency)
    finally:  # Scenarios that were finished are not paid for again.
        finished_keys = {verdict.key for verdict in verdicts if verdict.judge_error != "outage"}
        scenario_ids -= {verdict.scenario for verdict in previous if verdict.key not in finished_keys}
        labels, config = resolve_labels(store.iter_labels()), scorer.config
        record = read_rejudged_counts(store)
        for key, tally in tally_run(
            store.manifest, scenario_ids, verdicts, labels, config.blocking_severities
        ).scenarios.items():
            if tally.counts.total:
                fingerprint = config.compute_rules_fingerprint(store.scenarios[key], judged=True)
                record.counts.setdefault(key, {})[fingerprint] = tally.counts
        write_record(store.path / REJUDGED_FILENAME, record)
