"""result.json: the decision of the gate and its evidence."""

from enum import StrEnum, auto
from typing import Annotated, Literal

from pydantic import Field

from personagate.common.redaction import FREE_TEXT, FreeText
from personagate.records.base import ModelUsage, Record, RecordPart
from personagate.records.regression import RegressionCause
from personagate.records.verdict import Verdict

Decision = Literal["ship", "block", "inconclusive"]
Outcome = Literal["pass", "fail", "flaky", "error"]
Change = Literal["same", "regressed", "improved", "new", "edited", "drifted", "unknown"]
LabelEffect = Literal["confirmed", "overruled", "decided", "disputed"]


class AttemptResult(RecordPart):
    transcript: str  # the key of the transcript that decided the attempt
    status: Literal["pass", "fail", "error"]
    reason: str = ""
    turn: int | None = None
    person: LabelEffect | None = None  # the effect of a reviewer's label on the verdict
    label_source: Literal["reviewer", "imported"] | None = None


class BaselineCounts(RecordPart):
    """A scenario's counts in the baseline."""

    passed: int
    failed: int
    interval: tuple[float, float]
    run: str | None = None  # the run that was accepted, which may still be on disk
    # A truncated passing conversation as (user, agent) pairs. Set only if the scenario has a failure.
    example: list[tuple[str, str]] = Field(default_factory=list)


class ControlCounts(RecordPart):
    """A scenario's attempts on the control."""

    passed: int
    failed: int
    errors: int = 0
    transcript: str | None = None  # the key of a control conversation to show beside a failure


class ScenarioResult(RecordPart):
    id: str
    outcome: Outcome
    passed: int
    failed: int
    errors: int
    change: Change
    blocks: bool
    why: str
    unfinished: int = 0  # attempts that are planned, but not yet executed or judged
    rate: float | None = None
    interval: tuple[float, float] | None = None  # 95%
    before: BaselineCounts | None = None
    is_unconfirmed: bool = Field(default=False, alias="suspect")  # a regression neither confirmed nor ruled out
    waived: bool = False
    score: float | None = None
    latency: float | None = None  # the median, in seconds per turn
    attempts: list[AttemptResult] = Field(default_factory=list)
    attempt_count: int = 0  # passed + failed + errors + unfinished
    tested_share: float | None = None  # the share of attempts that were scored
    control: ControlCounts | None = None


# The Python API documents the keys of result.json as attributes.
setattr(ScenarioResult, "suspect", property(lambda scenario: scenario.is_unconfirmed))  # noqa: B010


class RequirementResult(RecordPart):
    id: str
    text: str
    kind: Literal["guardrail", "target"]
    scenarios: list[str]
    pass_rate: float | None
    needs: float = 1.0  # the required pass rate
    status: Literal["met", "missed", "untested", "uncovered"]
    blocks: bool = False
    tested_share: float | None = None
    why: str = ""  # why it blocks or does not


class SuiteChange(RecordPart):
    """A difference from the suite, the settings or the baseline that were accepted."""

    scenario: str | None = None
    subject: str  # such as "check", "goal", "turns" or "gate.floor"
    old: str | None = None  # None if it was added
    new: str | None = None  # None if it was removed
    message: str


class ControlResult(RecordPart):
    used: bool  # False if the gate fell back on the stored baseline
    why: str = ""
    conversations: int = 0
    agent_version: str | None = None


class GroupResult(RecordPart):
    """The scenarios that share a persona trait or a language."""

    kind: Literal["trait", "language"]
    name: str
    scenarios: list[str]
    passed: int
    failed: int
    pass_rate: float | None
    interval: tuple[float, float] | None = None
    tested_share: float | None = None
    other_pass_rate: float | None = None  # of the scenarios outside the group
    is_worse: bool = False  # its interval lies below the interval of the other scenarios


class Overrule(RecordPart):
    """A label that changed an attempt from a pass to a failure, or the reverse."""

    scenario: str
    transcript: str
    reviewers: list[str]
    old_status: Literal["pass", "fail"]
    new_status: Literal["pass", "fail"]
    note: str = ""
    imported: bool = False

    def __str__(self) -> str:
        author = "An imported label" if self.imported else ", ".join(self.reviewers)
        change = f'{author} changed an attempt of "{self.scenario}" from {self.old_status} to {self.new_status}'
        return f'{change}: "{self.note}"' if self.note else f"{change}."


class DiagnosticCode(StrEnum):
    SETUP_ERROR = auto()
    UNFINISHED = auto()  # planned work is missing, or out of date
    SCENARIOS_ADDED = auto()
    UNCONFIRMED = auto()
    UNSCORABLE = auto()  # errors that would recur in every run
    OUTAGE = auto()
    NOTE = auto()


class Diagnostic(RecordPart):
    """A finding about the run other than a scenario's result."""

    code: DiagnosticCode
    message: FreeText
    scenarios: list[str] = Field(default_factory=list)


class JudgeStatus(RecordPart):
    validated: bool = False
    used: bool = False
    unavailable: bool = False  # it was asked, and gave no readable vote
    models: list[str] = Field(default_factory=list)
    fingerprint: str | None = None
    kappa: float | None = None
    labels: int = 0
    why: str = ""
    corrected_pass_rate: float | None = None


class Theme(RecordPart):
    title: str
    count: int
    severity: str
    scenarios: list[str]
    transcripts: list[str]  # keys of a few examples


class Result(Record):
    run: str
    path: str
    config: str | None = None  # the value of --config, if one is needed
    created: str = ""
    decision: Decision
    exit_code: int
    reasons: list[FreeText] = Field(default_factory=list)  # most important first
    setup_errors: list[str] = Field(default_factory=list)  # exit code 2
    incomplete: list[str] = Field(default_factory=list)  # exit code 3
    weakened: list[FreeText] = Field(default_factory=list)  # removed scenarios, loosened settings
    notes: list[str] = Field(default_factory=list)
    pass_rate: float | None
    interval: tuple[float, float] | None = None
    baseline_pass_rate: float | None = None  # over the same scenarios
    broad_loss: bool = False  # a suite-level regression, which blocks
    pass_hat_k: dict[int, float] = Field(default_factory=dict)
    pass_at_k: dict[int, float] = Field(default_factory=dict)
    judge: JudgeStatus = Field(default_factory=JudgeStatus)
    scenarios: list[ScenarioResult]
    skipped: list[str] = Field(default_factory=list)  # by --no-models; never counted as passed
    requirements: Annotated[list[RequirementResult], FREE_TEXT] = Field(default_factory=list)
    themes: list[Theme] = Field(default_factory=list)
    agent_version: str | None = None
    variant: str | None = None
    conversations: int = 0  # transcripts, including retries
    retried: int = 0  # repeated after an outage or a fault that did not reproduce
    voided: int = 0  # discarded because of a simulator fault
    score: float | None = None
    latency: float | None = None
    agent_cost: float | None = None
    cost: ModelUsage = Field(default_factory=ModelUsage)
    attempts: int = 0  # passed + failed + errors + unfinished
    passed: int = 0
    failed: int = 0
    errors: int = 0
    unfinished: int = 0
    tested_share: float | None = None  # the share of attempts that were scored
    suite_size: int = 0  # scenarios in the suite, including those that this run did not select
    outage: bool = False  # the exit code is 0 only because an outage does not block
    false_block_rate: float | None = None
    weakenings: Annotated[list[SuiteChange], FREE_TEXT] = Field(default_factory=list)  # the details of `weakened`
    weakened_blocks: bool = False
    weakened_approved: bool = False  # by --allow-baseline-changes
    edits: Annotated[list[SuiteChange], FREE_TEXT] = Field(default_factory=list)  # changes that weaken nothing
    control: Annotated[ControlResult | None, FREE_TEXT] = None
    drifted: list[str] = Field(default_factory=list)  # scenario ids
    suite_drifted: bool = False  # the suite is below its baseline on the control too
    groups: list[GroupResult] = Field(default_factory=list)
    overrules: Annotated[list[Overrule], FREE_TEXT] = Field(default_factory=list)
    regression_analysis: Annotated[list[RegressionCause], FREE_TEXT] = Field(default_factory=list)
    diagnostics: list[Diagnostic] = Field(default_factory=list)


def can_label_pass(verdict: Verdict) -> bool:
    """Return whether a label can pass `verdict`: not after a fault or a failed critical check."""
    failed_critical_check = any(check.passed is False and check.severity == "critical" for check in verdict.checks)
    return not (verdict.fault or (failed_critical_check and verdict.has_critical_failure))
