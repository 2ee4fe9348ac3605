"""Reads everything that the gate needs, so that the gate itself performs no I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping
from copy import replace

from personagate.calibration.validation import assess_judge
from personagate.common.errors import SetupError
from personagate.config.check_sources import fingerprint_check_sources
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.gate.baseline_view import BaselineView, sort_severities
from personagate.gate.inputs import ControlRun, GateInput
from personagate.gate.statistics import compute_mean_rate
from personagate.gate.tally import RunTally, tally_run
from personagate.pipeline.baseline import load_baseline
from personagate.pipeline.scoring_config import build_scoring_config, redact_scenarios
from personagate.records.baseline import Baseline, RejudgedCounts, UnfinishedTopUp
from personagate.records.counts import Counts
from personagate.records.label import resolve_labels, select_deciding_labels
from personagate.records.verdict import Verdict
from personagate.scoring.config import ScoringConfig
from personagate.storage.files import read_record
from personagate.storage.run_store import RunStore

REJUDGED_FILENAME, TOP_UP_FILENAME = "rejudged.json", "top-up.json"
_JUDGE_SECTIONS = frozenset({"judge", "criteria"})


def load_gate_input(
    project: Project, store: RunStore, baseline: Baseline | None, *, include_top_up: bool = False
) -> GateInput:
    """Read the run in `store` and the state of `project`. Raise SetupError if a stored file is invalid.

    The attempts of an unfinished top-up count only with `include_top_up`, so an interruption changes no decision.
    """
    config, manifest, control = build_scoring_config(project), store.manifest, store.control
    tally = _tally_stored_run(store, config, include_top_up=include_top_up)
    current_suite = redact_scenarios(project, project.scenarios)
    scenarios = {scenario.id: scenario for scenario in current_suite} | store.scenarios
    accepted = load_baseline_view(project, baseline, scenarios, config, manifest.judge_fingerprint)
    branch = None
    if baseline and baseline.ref:
        branch = load_baseline_view(project, load_baseline(project), scenarios, config, manifest.judge_fingerprint)
    judge = assess_judge(config, manifest, compute_mean_rate(tally.judge_counts.values()))
    judge.used |= tally.was_judge_asked
    judge.unavailable = tally.was_judge_asked and not tally.has_readable_vote
    return GateInput(
        manifest=manifest,
        scenarios=store.scenarios,
        tally=tally,
        control=ControlRun(control.manifest, _tally_stored_run(control, config)) if control else None,
        labels=select_deciding_labels(store.iter_labels()),
        merge_problems=store.read_merge_problems(),
        accepted=accepted,
        branch=branch,
        judge=judge,
        settings=project.settings,
        requirements=project.requirements,
        current_suite=current_suite,
        added_ids=_list_added_ids(project, store),
        has_stale_verdicts=project.config_path.is_file()
        and (_has_stale_rules(project, store, config, tally) or _has_stale_sources(accepted, tally)),
        run_path=str(store.path),
        config_option=project.config_option,
    )


def load_baseline_view(
    project: Project,
    baseline: Baseline | None,
    scenarios: Mapping[str, Scenario],
    config: ScoringConfig,
    judge_fingerprint: str | None,
) -> BaselineView:
    """Match `baseline` with the redacted `scenarios`, which the judge with `judge_fingerprint` scores."""
    view = BaselineView(
        baseline=baseline,
        scenarios=scenarios,
        check_sources={key: fingerprint_check_sources(scenario, project.root) for key, scenario in scenarios.items()},
        judge_fingerprint=judge_fingerprint,
        blocking_severities=sort_severities(config.blocking_severities),
    )
    rejudged_counts, entries = {}, view.list_rescored_entries()
    for run_id in {entry.run_id for entry in entries}:
        if store := open_accepted_run(project, run_id):
            stored_counts = read_rejudged_counts(store).counts
            for entry in entries:
                if entry.run_id == run_id and entry.id in stored_counts:
                    fingerprint = config.compute_rules_fingerprint(store.scenarios[entry.id], judged=True)
                    if counts := stored_counts[entry.id].get(fingerprint):
                        rejudged_counts[entry.id] = Counts(*counts)
    return replace(view, rejudged_counts=rejudged_counts) if rejudged_counts else view


def open_accepted_run(project: Project, run_id: str) -> RunStore | None:
    """Return the run `run_id` of a baseline entry, if it is still on disk and readable."""
    try:
        return RunStore(project.runs_directory / run_id) if run_id and "/" not in run_id else None
    except OSError, SetupError:
        return None


def read_rejudged_counts(store: RunStore) -> RejudgedCounts:
    """Return the cached counts of `store` under later judges. An unreadable cache is empty."""
    try:
        return read_record(RejudgedCounts, store.path / REJUDGED_FILENAME)
    except OSError, SetupError:
        return RejudgedCounts()


def has_unfinished_attempts(project: Project, store: RunStore) -> bool:
    """Return whether a planned attempt in `store` has not been executed or judged."""
    tally = _tally_stored_run(store, build_scoring_config(project))
    return any(scenario.unfinished_count for scenario in tally.scenarios.values())


def iter_counted_verdicts(store: RunStore) -> Iterator[Verdict]:
    """Return the verdicts in `store`, without those of an unfinished top-up."""
    if not (path := store.path / TOP_UP_FILENAME).exists():
        return store.iter_verdicts()
    # A resumed run may have planned more attempts since.
    limits = Counter(read_record(UnfinishedTopUp, path).attempt_counts) | Counter(store.manifest.planned_attempts)
    return (verdict for verdict in store.iter_verdicts() if verdict.attempt <= limits[verdict.scenario])


def _tally_stored_run(store: RunStore, config: ScoringConfig, *, include_top_up: bool = False) -> RunTally:
    labels = resolve_labels(store.iter_labels())
    verdicts = store.iter_verdicts() if include_top_up else iter_counted_verdicts(store)
    return tally_run(store.manifest, store.scenarios, verdicts, labels, config.blocking_severities)


def _has_stale_sources(view: BaselineView, tally: RunTally) -> bool:
    return not tally.check_sources <= {item for sources in view.check_sources.values() for item in sources.items()}


def _list_added_ids(project: Project, store: RunStore) -> list[str]:
    known_ids = {*store.manifest.suite_ids, *store.scenarios}
    if store.manifest.kind != "played" or all(scenario.id in known_ids for scenario in project.scenarios):
        return []
    try:
        return [item.id for item in project.select_scenarios(store.manifest.only) if item.id not in known_ids]
    except SetupError:  # The run's --only no longer matches anything.
        return []


def _has_stale_rules(project: Project, store: RunStore, config: ScoringConfig, tally: RunTally) -> bool:
    # A judge that is not configured here, or whose settings use an unset variable, is assumed to be unchanged.
    is_judge_known = bool(project.settings.models.judge) and not any(
        not _JUDGE_SECTIONS.isdisjoint(variable.path[:2]) and variable.path[-1] not in ("api_key", "api_base")
        for variable in project.variables.missing
    )
    return any(
        fingerprint != config.compute_rules_fingerprint(store.scenarios[scenario_id], judged=judged)
        for scenario_id, judged, fingerprint in tally.scoring_rules
        if is_judge_known or not judged
    )
