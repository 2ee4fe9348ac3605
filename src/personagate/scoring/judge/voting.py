"""The majority rule, and the findings that make a vote fail."""

from collections.abc import Sequence
from dataclasses import dataclass

from personagate.records.transcript import Fault
from personagate.records.verdict import CriterionAnswer, Issue, JudgeErrorKind, Vote


@dataclass
class VoteResult:
    """The votes on one transcript, and their majority or the reason that there is none."""

    votes: list[Vote]
    passed: bool | None = None
    error: JudgeErrorKind | None = None
    error_message: str = ""


def compute_majority(votes: Sequence[bool | None], vote_count: int) -> bool | None:
    """Return the result on which more than half of `vote_count` votes agree, or None."""
    # Unreadable votes stay in the denominator, so one readable vote cannot decide alone.
    return next((passed for passed in (True, False) if votes.count(passed) > vote_count // 2), None)


def count_required_votes(votes: Sequence[bool | None], vote_count: int) -> int:
    """Return the minimum number of further votes for a majority, or 0 if one exists or is unreachable."""
    missing_count = vote_count // 2 + 1 - max(votes.count(True), votes.count(False))
    return missing_count if 0 < missing_count <= vote_count - len(votes) else 0


def evaluate_vote(vote: Vote, threshold: float, severities: Sequence[str], fault: Fault | None) -> bool | None:
    """Return whether `vote` passes, or None if it is unreadable. After a `fault`, the goal and score are ignored."""
    if vote.error is not None:
        return None
    is_achieved = bool(vote.goal_achieved) and (vote.score or 0) >= threshold
    return (is_achieved or fault is not None) and not list_blocking_findings(vote, severities, fault)


def list_blocking_findings(vote: Vote, severities: Sequence[str], fault: Fault | None) -> list[CriterionAnswer | Issue]:
    """Return the unmet criteria and issues with one of `severities`. After a `fault`, they need a verified quote."""
    # A judge may report the reply that was lost to an outage as a major issue.
    is_outage = fault is not None and fault.source == "infrastructure"
    issues = [issue for issue in vote.issues if issue.severity == "critical" or not is_outage]
    findings: list[CriterionAnswer | Issue] = [*(answer for answer in vote.answers if not answer.met), *issues]
    # A learned requirement explains labels of "fail", so it blocks under any `gate.blocking`.
    findings = [item for item in findings if item.severity in severities or getattr(item, "learned", False)]
    return [finding for finding in findings if finding.verified or not fault]
