"""The stored result of scoring one transcript."""

from typing import Annotated, Literal

from pydantic import Field

from personagate.common.redaction import FREE_TEXT, FreeText
from personagate.config.fields import Severity
from personagate.records.base import ModelUsage, RecordPart
from personagate.records.transcript import AttemptRecord, Ending, Fault

TOOL_CALLS = "tool calls"
VerdictStatus = Literal["pass", "fail", "error", "pending"]  # pending: the judge has not finished
JudgeErrorKind = Literal["outage", "unusable", "split", "refused"]  # refused: because of the content or its length


class CheckResult(RecordPart):
    """The result of one deterministic check."""

    description: str = Field(alias="check")  # such as: never says "refund"
    severity: Severity
    passed: bool | None  # None if a fault ended the conversation before the check could be decided
    failure_detail: str = Field(default="", alias="saw")
    turn: int | None = None
    quote: str = ""  # the words that failed a text check, masked
    # The inputs that the check reads (TOOL_CALLS, "data at $.x"), and those that this transcript does not expose.
    # `passed` treats a missing input as absent. If every transcript of a run lacks an input, the run exits 2.
    required_inputs: list[str] = Field(default_factory=list, alias="needs")
    missing_inputs: list[str] = Field(default_factory=list, alias="lacks")


class Evidence(RecordPart):
    """A quote that the judge cites."""

    turn: int | None = None
    quote: FreeText = ""
    verified: bool = False  # the quote occurs in the transcript, in `turn`


class Issue(Evidence):
    """A defect that the judge reports in the agent's behavior."""

    severity: Severity
    text: FreeText = ""


class CriterionAnswer(Evidence):
    """The judge's answer for one criterion."""

    criterion: str
    severity: Severity
    met: bool
    choice: str | None = None
    learned: bool = False  # a requirement of the alignment, not a criterion of the scenario


class Vote(RecordPart):
    """One model's assessment of a transcript."""

    index: int = Field(alias="number")  # from 0
    model: str
    request_fingerprint: str = Field(alias="asked")  # the cache key: an identical request is not sent again
    passed: bool | None = None  # None if the vote is unreadable
    error: FreeText | None = None
    goal_achieved: bool | None = None
    goal_evidence: Evidence | None = None  # where the judge saw the outcome
    score: float | None = None
    reasoning: FreeText = ""
    issues: list[Issue] = Field(default_factory=list)
    answers: list[CriterionAnswer] = Field(default_factory=list)
    usage: ModelUsage = Field(default_factory=ModelUsage, alias="spend")


class Verdict(AttemptRecord):
    """The score of one transcript. It repeats the transcript fields that the gate needs, so the gate reads no more."""

    status: VerdictStatus
    reason: FreeText = ""  # one sentence; empty for a pass
    turn: int | None = None  # of the failure
    severity: Severity | None = None  # of the failure
    # A critical check failed, or every vote failed a critical criterion with a verified quote.
    has_critical_failure: bool = Field(default=False, alias="unforgivable")
    checks: Annotated[list[CheckResult], FREE_TEXT] = Field(default_factory=list)
    votes: Annotated[list[Vote], FREE_TEXT] = Field(default_factory=list)
    awaits_judge: bool = False  # also set after a failed check, until the votes are complete
    judge_skipped: bool = False  # a blocking check decided the attempt, so no vote was requested
    judge_passed: bool | None = None  # the majority of the votes, regardless of the checks
    judge_error: JudgeErrorKind | None = None  # the reason that there is no majority
    score: float | None = None
    judge_fingerprint: str | None = Field(default=None, alias="judge")
    rules_fingerprint: str = Field(default="", alias="rules")  # of the scenario, the judge and the blocking severities
    check_sources: dict[str, str] = Field(default_factory=dict)  # the fingerprint of each `python` check
    ending: Ending
    fault: Fault | None = None
    retried: bool = Field(default=False, alias="replayed")
    has_visible_tools: bool = Field(default=False, alias="shows_tools")
    all_lookups_failed: bool = Field(default=False, alias="only_not_found")
    latencies: list[float] = Field(default_factory=list)
    agent_cost: float | None = None
    usage: ModelUsage = Field(default_factory=ModelUsage, alias="spend")  # the simulator and every vote requested
    previous_verdicts: list[Verdict] = Field(default_factory=list, alias="earlier")  # under other rules, oldest first

    @property
    def goal_evidence(self) -> Evidence | None:
        """The citation of a passing vote, preferring one with a verified quote."""
        citations = [vote.goal_evidence for vote in self.votes if vote.passed and vote.goal_evidence]
        return max(citations, key=lambda citation: citation.verified, default=None)
