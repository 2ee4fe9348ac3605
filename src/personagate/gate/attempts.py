"""Derives the status of one attempt from the verdicts of its retries and from reviewers' labels."""

from collections.abc import Collection, Iterable
from copy import replace
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

from personagate.gate.attribution import ErrorCause, FaultAttribution
from personagate.records.result import LabelEffect, can_label_pass
from personagate.records.transcript import Fault
from personagate.records.verdict import Verdict

AttemptStatus = Literal["pass", "fail", "error", "unfinished"]
JUDGE = -1  # stands for the goal, the score and the judge's own issues in `failed_assertions`


@dataclass(slots=True)
class AttemptSummary:
    """The fields of a verdict that the gate needs. A large run's full verdicts may not fit in memory."""

    scenario_id: str
    key: str
    attempt: int
    retry: int
    status: AttemptStatus
    reason: str
    turn: int | None
    fault: Fault | None
    retried: bool
    has_critical_failure: bool
    # For each cause of the status, the inputs that its check lacked. The set is empty for any other cause.
    missing_inputs_by_cause: tuple[frozenset[str], ...]
    # Why it failed: check indices, criterion names, and JUDGE for any other objection. Empty for a fault or a label.
    failed_assertions: frozenset[int | str]
    score: float | None
    latencies: list[float]
    judge_error: str | None
    error_cause: ErrorCause | None = None
    label_effect: LabelEffect | None = None

    @property
    def is_scored(self) -> bool:
        return self.status in ("pass", "fail")


def summarize_verdict(verdict: Verdict, label: str | None, blocking_severities: Collection[str]) -> AttemptSummary:
    """Reduce `verdict` to an AttemptSummary, and apply the reviewers' consensus `label` if there is one."""
    failed_assertions: set[int | str] = set()
    if verdict.status == "pass":
        causes = [frozenset(check.missing_inputs) for check in verdict.checks if check.missing_inputs]
    else:
        causes = []
        for index, check in enumerate(verdict.checks):
            if check.passed is False and check.severity in blocking_severities:
                causes.append(frozenset(check.missing_inputs))
                failed_assertions.add(index)
        if verdict.judge_passed is False:
            causes.append(frozenset())
            failed_assertions |= _list_judge_objections(verdict, blocking_severities)
    summary = AttemptSummary(
        scenario_id=verdict.scenario,
        key=verdict.key,
        attempt=verdict.attempt,
        retry=verdict.retry,
        status="unfinished" if verdict.status == "pending" else verdict.status,
        reason=verdict.reason,
        turn=verdict.turn,
        fault=verdict.fault,
        retried=verdict.retried,
        has_critical_failure=verdict.has_critical_failure,
        missing_inputs_by_cause=tuple(causes),
        failed_assertions=frozenset(() if verdict.fault else failed_assertions),
        score=verdict.score,
        latencies=verdict.latencies,
        judge_error=verdict.judge_error,
    )
    return _apply_label(summary, label, verdict) if label else summary


def _list_judge_objections(verdict: Verdict, blocking_severities: Collection[str]) -> set[int | str]:
    objections: set[int | str] = set()
    for vote in verdict.votes:
        if vote.passed is False:
            unmet = {item.criterion for item in vote.answers if not item.met and item.severity in blocking_severities}
            objections |= unmet if unmet and vote.goal_achieved is not False else {*unmet, JUDGE}
    return objections or {JUDGE}


def _apply_label(summary: AttemptSummary, label: str, verdict: Verdict) -> AttemptSummary:
    if label == summary.status:
        return replace(summary, label_effect="confirmed", missing_inputs_by_cause=(frozenset(),))
    if label == "disputed" or (label == "pass" and not can_label_pass(verdict)):
        return replace(summary, label_effect="disputed")
    return replace(
        summary,
        status="pass" if label == "pass" else "fail",
        reason="" if label == "pass" else "This conversation is labelled as a failure.",
        turn=None,
        has_critical_failure=False,
        judge_error=None,
        label_effect="overruled" if summary.is_scored else "decided",
        missing_inputs_by_cause=(frozenset(),),
    )


def select_deciding_retry(
    retries: Iterable[AttemptSummary], unobserved_inputs: frozenset[str], attribution: FaultAttribution
) -> AttemptSummary:
    """Return the retry that determines an attempt: a failure, else an error caused by its content, else the last."""
    ordered = sorted(retries, key=lambda summary: summary.retry)
    # A final fault that has a later retry was an error at the time, and --rerun-errors replaced it.
    summaries = [
        _attribute_status(
            summary, unobserved_inputs, attribution, is_replaced=summary is not ordered[-1] and not summary.retried
        )
        for summary in ordered
    ]
    if failures := [summary for summary in summaries if summary.status == "fail"]:
        return max(failures, key=lambda summary: summary.has_critical_failure)
    if content_error := next((summary for summary in summaries if summary.error_cause == "content"), None):
        return content_error
    return replace(summaries[-1], status="unfinished") if summaries[-1].retried else summaries[-1]


def _attribute_status(
    summary: AttemptSummary, unobserved_inputs: frozenset[str], attribution: FaultAttribution, *, is_replaced: bool
) -> AttemptSummary:
    """Revise the status of `summary` with what the whole run shows about its fault and its checks' inputs."""
    causes, fault = summary.missing_inputs_by_cause, summary.fault
    if summary.status == "fail" and any(not cause & unobserved_inputs for cause in causes):
        return summary
    if fault and not is_replaced and attribution.is_agent_failure(summary.scenario_id, fault):
        return replace(summary, status="fail", reason=fault.detail, turn=fault.turn, has_critical_failure=False)
    missing = [name for cause in causes for name in sorted(cause & unobserved_inputs)]
    if summary.is_scored and (missing or (fault and fault.source == "agent")):
        reason = fault.detail if fault else f"A check cannot see {missing[0]}."
        summary = replace(summary, status="error", reason=reason, has_critical_failure=False)
    if summary.status == "error":
        summary.error_cause = attribution.classify_error(summary.scenario_id, fault, summary.judge_error)
    return summary


def compute_mean_score(scenarios: Iterable[list[AttemptSummary]]) -> float | None:
    """Return the mean judge score, with equal weight for each of `scenarios`."""
    scores = ([attempt.score for attempt in attempts if attempt.score is not None] for attempts in scenarios)
    means = [fmean(scenario_scores) for scenario_scores in scores if scenario_scores]
    return fmean(means) if means else None


def compute_median_latency(scenarios: Iterable[list[AttemptSummary]]) -> float | None:
    """Return the median latency of all turns in `scenarios`, in seconds."""
    latencies = [latency for attempts in scenarios for attempt in attempts for latency in attempt.latencies]
    return median(latencies) if latencies else None
