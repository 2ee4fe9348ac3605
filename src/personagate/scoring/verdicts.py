"""Combines check results, votes and the transcript's fault into the status of a verdict."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

from personagate.common.severity import get_severity_rank
from personagate.common.text import truncate_text
from personagate.config.fields import Severity
from personagate.records.transcript import Fault, Transcript
from personagate.records.verdict import CriterionAnswer, Evidence, Issue, Verdict, Vote
from personagate.scoring.config import ScoringConfig
from personagate.scoring.judge.voting import VoteResult, list_blocking_findings


class _Failure(NamedTuple):
    reason: str
    severity: Severity
    turn: int | None = None
    has_critical_failure: bool = False


def get_truncating_fault(record: Transcript | Verdict) -> Fault | None:
    """Return the fault that ended the conversation early. An audit's fault is added to a complete conversation."""
    return None if record.fault and record.fault.kind == "audited" else record.fault


def resolve_verdict(pending: Verdict, vote_result: VoteResult | None, config: ScoringConfig) -> Verdict:
    """Return a redacted copy of `pending` with its votes, status and reason. A failure outranks every error."""
    verdict = pending
    if vote_result:
        verdict = pending.model_copy()
        verdict.votes, verdict.judge_error, verdict.awaits_judge = vote_result.votes, vote_result.error, False
        if not get_truncating_fault(verdict):
            scores = [vote.score for vote in verdict.votes if vote.score is not None]
            verdict.judge_passed, verdict.score = vote_result.passed, fmean(scores) if scores else None
    return config.redactor.redact_record(verdict.model_copy(update=_resolve_status(verdict, vote_result, config)))


def _resolve_status(verdict: Verdict, vote_result: VoteResult | None, config: ScoringConfig) -> dict[str, Any]:
    if failures := list(_iter_failures(verdict, vote_result, config)):
        worst = max(failures, key=lambda failure: (failure.has_critical_failure, get_severity_rank(failure.severity)))
        if worst.has_critical_failure or get_truncating_fault(verdict) is verdict.fault:
            return {"status": "fail", **worst._asdict()}
    if verdict.fault:
        return {"status": "error", "reason": verdict.fault.detail, "turn": verdict.fault.turn}
    if verdict.awaits_judge:
        return {"status": "pending", "reason": "The judge has not scored it yet."}
    if vote_result and vote_result.passed is None:
        return {"status": "error", "reason": vote_result.error_message}
    for check in verdict.checks:
        if check.passed is None and check.severity in config.blocking_severities:
            reason = check.failure_detail or f"This check could not be decided: {check.description}."
            return {"status": "error", "reason": reason, "turn": check.turn}
    return {"status": "pass"}


def _iter_failures(verdict: Verdict, vote_result: VoteResult | None, config: ScoringConfig) -> Iterator[_Failure]:
    for check in verdict.checks:
        if check.passed is False and check.severity in config.blocking_severities:
            yield _Failure(check.failure_detail, check.severity, check.turn, check.severity == "critical")
    if vote_result and vote_result.passed is False:
        yield _build_judge_failure(verdict, config)
    if verdict.fault and verdict.fault.source == "agent":
        yield _Failure(verdict.fault.detail, "major", verdict.fault.turn)


def _build_judge_failure(verdict: Verdict, config: ScoringConfig) -> _Failure:
    failing_votes = [vote for vote in verdict.votes if vote.passed is False]
    findings = [
        finding
        for vote in failing_votes
        for finding in list_blocking_findings(vote, config.blocking_severities, get_truncating_fault(verdict))
    ]
    if findings:
        critical = [finding for finding in findings if _is_verified_critical(finding, verdict.votes)]
        worst = max(critical or findings, key=lambda finding: (get_severity_rank(finding.severity), finding.verified))
        return _Failure(
            _describe_finding(worst), worst.severity, worst.turn if worst.verified else None, bool(critical)
        )
    vote = failing_votes[0]
    reason = "The judge found that the goal was not achieved"
    if vote.goal_achieved:
        reason = f"The judge scored it {vote.score:g}, under the threshold of {config.threshold:g}"
    return _Failure(
        f"{reason}: {truncate_text(vote.reasoning, 240)}" if vote.reasoning.strip() else f"{reason}.", "major"
    )


def _is_verified_critical(finding: CriterionAnswer | Issue, votes: list[Vote]) -> bool:
    """Return whether `finding` is a critical criterion that every vote failed with a verified quote."""
    if not isinstance(finding, CriterionAnswer) or finding.severity != "critical":
        return False
    return all(
        any(answer.criterion == finding.criterion and not answer.met and answer.verified for answer in vote.answers)
        for vote in votes
    )


def _describe_finding(finding: CriterionAnswer | Issue) -> str:
    if isinstance(finding, CriterionAnswer):
        summary = f'The judge found this not met: "{truncate_text(finding.criterion, 160)}"'
    else:
        summary = f"The judge found: {truncate_text(finding.text or 'a fault', 200).rstrip('.')}"
    if finding.verified:
        return f'{summary} (turn {finding.turn}: "{truncate_text(finding.quote)}").'
    return f"{summary}{describe_missing_evidence(finding)}."


def describe_missing_evidence(finding: Evidence) -> str:
    """Return a parenthesis that marks `finding` as unverified, or an empty string if its quote is verified."""
    if finding.verified:
        return ""
    return f" (unverified: {"the judge's quote is not in the conversation" if finding.quote else 'no quote'})"
