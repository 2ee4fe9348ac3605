"""Reduces a stream of verdicts to counts per scenario and totals per run."""

from collections.abc import Collection, Iterable, Mapping
from copy import replace
from dataclasses import dataclass, field

from personagate.gate.attempts import AttemptSummary, select_deciding_retry, summarize_verdict
from personagate.gate.attribution import ErrorCause, FaultAttribution, FaultEvidence
from personagate.gate.setup_errors import SetupErrorDetector
from personagate.records.base import ModelUsage
from personagate.records.counts import Counts
from personagate.records.manifest import Manifest
from personagate.records.verdict import Verdict

# Only failed attempts are audited for simulator mistakes, so unlimited voids would favor the agent.
MAX_AUDITED_VOID_SHARE = 0.2


@dataclass
class ScenarioTally:
    attempts: list[AttemptSummary] = field(default_factory=list)  # the deciding retry of each attempt that started
    counts: Counts = field(default_factory=Counts)
    initial_counts: Counts = field(default_factory=Counts)  # before confirmation
    error_count: int = 0
    unfinished_numbers: list[int] = field(default_factory=list)
    planned_count: int = 0
    allocated_count: int = 0  # attempt numbers that are planned or used, whether or not they are counted
    error_causes: set[ErrorCause] = field(default_factory=set)
    has_critical_failure: bool = False

    @property
    def unfinished_count(self) -> int:
        return len(self.unfinished_numbers)

    @property
    def attempt_count(self) -> int:
        return self.counts.total + self.error_count + self.unfinished_count


def compute_tested_share(tallies: Collection[ScenarioTally]) -> float | None:
    """Return the share of the attempts in `tallies` that were scored, or None if there are no attempts."""
    attempt_count = sum(tally.attempt_count for tally in tallies)
    return sum(tally.counts.total for tally in tallies) / attempt_count if attempt_count else None


@dataclass
class RunTally:
    scenarios: dict[str, ScenarioTally] = field(default_factory=dict)
    setup_errors: list[str] = field(default_factory=list)
    conversation_count: int = 0
    retried_count: int = 0
    voided_count: int = 0
    unjudged_count: int = 0
    usage: ModelUsage = field(default_factory=ModelUsage)
    agent_cost: float | None = None
    judge_counts: dict[str, Counts] = field(default_factory=dict)  # the judge's majority alone, by scenario id
    all_lookups_failed: dict[str, bool] = field(default_factory=dict)
    # (scenario id, whether judged, rules fingerprint) of the verdicts that no label has decided.
    scoring_rules: set[tuple[str, bool, str]] = field(default_factory=set)
    check_sources: set[tuple[str, str]] = field(default_factory=set)  # (reference, fingerprint) of the same verdicts
    labelled: list[AttemptSummary] = field(default_factory=list)
    attribution: FaultAttribution = field(default_factory=FaultAttribution)
    was_judge_asked: bool = False
    has_readable_vote: bool = False
    is_agent_down: bool = False  # the agent stopped answering, or never did

    def add_verdict(self, verdict: Verdict, summary: AttemptSummary) -> None:
        """Add `verdict` and its `summary` to the run totals."""
        scenario_id, fault = verdict.scenario, verdict.fault
        is_voided = fault is not None and fault.source == "simulator" and fault.kind != "content"
        self.conversation_count += 1
        self.voided_count += is_voided
        self.unjudged_count += summary.status == "unfinished" and verdict.status == "pending"
        self.usage += verdict.usage
        if verdict.agent_cost is not None:
            self.agent_cost = (self.agent_cost or 0.0) + verdict.agent_cost
        if (passed := verdict.judge_passed) is not None:
            self.judge_counts[scenario_id] = self.judge_counts.get(scenario_id, Counts()).add_attempts(
                passed, not passed
            )
        if fault is None:
            previous = self.all_lookups_failed.get(scenario_id, True)
            self.all_lookups_failed[scenario_id] = previous and verdict.all_lookups_failed
        if verdict.rules_fingerprint and summary.is_scored and summary.label_effect in (None, "disputed"):
            self.scoring_rules.add((scenario_id, verdict.judge_fingerprint is not None, verdict.rules_fingerprint))
            self.check_sources.update(verdict.check_sources.items())
        if summary.label_effect:
            self.labelled.append(summary)
        self.was_judge_asked |= bool(verdict.votes or verdict.judge_error)


def tally_run(
    manifest: Manifest,
    scenario_ids: Iterable[str],
    verdicts: Iterable[Verdict],
    labels: Mapping[str, str],
    blocking_severities: Collection[str],
) -> RunTally:
    """Count the attempts of a run in one pass.

    Args:
        manifest: Supplies the planned attempts and the stop reason.
        scenario_ids: The run's scenarios. Verdicts of any other scenario are ignored.
        verdicts: In any order.
        labels: The reviewers' consensus, by transcript key.
        blocking_severities: The severities at which a failed check fails its transcript.
    """
    retries: dict[str, dict[int, list[AttemptSummary]]] = {scenario_id: {} for scenario_id in scenario_ids}
    tally, detector, fault_evidence = RunTally(), SetupErrorDetector(), FaultEvidence()
    for verdict in verdicts:
        if verdict.scenario in retries:
            summary = summarize_verdict(verdict, labels.get(verdict.key), blocking_severities)
            retries[verdict.scenario].setdefault(verdict.attempt, []).append(summary)
            tally.add_verdict(verdict, summary)
            if summary.is_scored or _is_planned(verdict.scenario, verdict.attempt, manifest):
                detector.add_verdict(verdict, decided_by_label=summary.label_effect == "decided")
                fault_evidence.add_verdict(verdict)
    attribution, unobserved_inputs = fault_evidence.attribute_faults(manifest), detector.unobserved_inputs
    for scenario_id, retries_by_attempt in retries.items():
        groups = [summaries for _, summaries in sorted(retries_by_attempt.items())]
        _limit_audited_voids(groups)
        attempts = [select_deciding_retry(summaries, unobserved_inputs, attribution) for summaries in groups]
        tally.scenarios[scenario_id] = _tally_scenario(scenario_id, attempts, manifest, attribution)
        tally.retried_count += sum(map(_count_retried_faults, groups))
    tally.has_readable_vote = detector.has_readable_vote
    tally.was_judge_asked |= bool(tally.unjudged_count) and attribution.classify_stop() == "model_outage"
    has_score = any(scenario.counts.total for scenario in tally.scenarios.values())
    is_stopped_by_agent = attribution.classify_stop() in ("agent_outage", "agent_unreachable")
    tally.is_agent_down = is_stopped_by_agent or (not has_score and detector.has_only_agent_faults)
    tally.attribution, tally.setup_errors = attribution, detector.list_errors(manifest, has_score=has_score)
    return tally


def _limit_audited_voids(groups: list[list[AttemptSummary]]) -> None:
    """Turn the audited voids beyond a scenario's limit back into failures, in place."""
    remaining = max(1, int(len(groups) * MAX_AUDITED_VOID_SHARE))
    for summaries in groups:
        for index, summary in enumerate(summaries):
            if summary.fault and summary.fault.kind == "audited" and (remaining := remaining - 1) < 0:
                reason = f"The attempt failed, and this scenario has no voids left. {summary.fault.detail}"
                summaries[index] = replace(
                    summary, status="fail", reason=reason, missing_inputs_by_cause=(frozenset(),)
                )


def _count_retried_faults(summaries: list[AttemptSummary]) -> int:
    last_retry = max(summary.retry for summary in summaries)
    faults = [summary.fault for summary in summaries if summary.fault and summary.retry < last_retry]
    return sum(fault.source != "simulator" and fault.kind != "stopped" for fault in faults)


def _is_planned(scenario_id: str, attempt: int, manifest: Manifest) -> bool:
    """An unplanned attempt comes from a top-up by `accept`, and counts only if it was scored."""
    return manifest.kind == "imported" or attempt <= manifest.planned_attempts.get(scenario_id, 0)


def _tally_scenario(
    scenario_id: str, attempts: list[AttemptSummary], manifest: Manifest, attribution: FaultAttribution
) -> ScenarioTally:
    planned_count = manifest.planned_attempts.get(scenario_id, 0)
    finished_numbers = {attempt.attempt for attempt in attempts if attempt.status != "unfinished"}
    tally = ScenarioTally(
        attempts=[item for item in attempts if item.is_scored or _is_planned(scenario_id, item.attempt, manifest)],
        planned_count=planned_count,
        allocated_count=max(planned_count, len(finished_numbers)),
    )
    numbers = {*range(1, planned_count + 1), *(attempt.attempt for attempt in tally.attempts)}
    tally.unfinished_numbers = sorted(numbers - finished_numbers)
    for attempt in tally.attempts:
        if attempt.is_scored:
            increment = Counts(1, 0) if attempt.status == "pass" else Counts(0, 1)
            tally.counts = tally.counts.add_attempts(*increment)
            if manifest.kind == "imported" or attempt.attempt <= manifest.repeats:
                tally.initial_counts = tally.initial_counts.add_attempts(*increment)
            tally.has_critical_failure |= attempt.has_critical_failure and attempt.status == "fail"
        elif attempt.status == "error":
            tally.error_count += 1
            tally.error_causes.add(attempt.error_cause or "other")
    if tally.unfinished_numbers and (stop_cause := attribution.classify_stop()):
        tally.error_count, tally.unfinished_numbers = tally.error_count + tally.unfinished_count, []
        tally.error_causes.add(stop_cause)
    return tally
