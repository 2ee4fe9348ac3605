"""personagate.baseline.json: the accepted counts of each scenario."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from personagate.config.fields import Severity
from personagate.records.base import Record, RecordPart
from personagate.records.counts import Counts

AttemptCount = Annotated[int, Field(ge=0, le=10**9)]
SettingValue = bool | int | float | str | list[str]


class ScenarioPart(RecordPart):
    """One assertion or other key of a scenario, stored so that a later edit can be named."""

    kind: Literal["check", "criterion", "source", "key", "steps"]
    name: str = ""  # the YAML key, or the reference of a `python:` check
    severity: Severity | None = None
    text: str  # the value as JSON, truncated; for "steps", a hash per step, separated by spaces
    fingerprint: str | None = None  # of the whole value, if `text` is truncated


class BaselineEntry(RecordPart):
    """One scenario's accepted counts, and the fingerprints that they were measured under."""

    id: str
    passed: AttemptCount
    failed: AttemptCount
    # The first full-depth counts. Pooled counts alone would follow a gradual decline.
    anchor: tuple[AttemptCount, AttemptCount] | None = None
    waived: bool = False
    scenario_fingerprint: str = Field(alias="scenario")
    judge_fingerprint: str | None = Field(None, alias="judge")  # None if only checks or labels scored it
    blocking_severities: list[str] = Field(default_factory=lambda: ["critical", "major"], alias="blocking")
    assertion_counts: dict[str, int] = Field(default_factory=dict, alias="asks")  # by severity, plus "goal"
    requirements: list[str] = Field(default_factory=list)
    run_id: str = Field(alias="run")
    # The part of the counts that came from `run_id`, unless all of them did.
    run_counts: tuple[AttemptCount, AttemptCount] | None = Field(None, alias="added")
    accepted_by: str = Field(alias="by")
    reason: str
    accepted_at: str = Field(alias="at")
    parts: list[ScenarioPart] | None = None  # None in an entry from format 1

    @model_validator(mode="after")
    def _require_attempts(self) -> Self:
        if not self.counts.total or self.anchor == (0, 0):
            raise ValueError(f'"{self.id}" has no attempts')
        return self

    @property
    def counts(self) -> Counts:
        return Counts(self.passed, self.failed)

    @property
    def anchor_counts(self) -> Counts | None:
        return Counts(*self.anchor) if self.anchor else None


def _drop_null_terminator(entries: Any) -> Any:
    return [entry for entry in entries if entry is not None] if isinstance(entries, list) else entries


class Baseline(Record):
    format: int = 2
    address_fingerprint: str | None = Field(None, alias="address")  # of the accepted agent; None matches any address
    settings: dict[str, SettingValue] = Field(default_factory=dict)  # in effect at the last acceptance
    # After a git merge, a scenario can have one entry from each branch.
    scenarios: Annotated[list[BaselineEntry], BeforeValidator(_drop_null_terminator)]
    ref: str | None = Field(None, exclude=True)  # the git ref that it was read from


class UnfinishedTopUp(Record):
    """top-up.json in a run, from the start of a top-up until `accept` writes the baseline or refuses the run."""

    attempt_counts: dict[str, int]  # before the top-up, by scenario id


class RejudgedCounts(Record):
    """rejudged.json in an accepted run: its counts under later judges, by the verdicts' rules fingerprint."""

    counts: dict[str, dict[str, tuple[AttemptCount, AttemptCount]]] = Field(
        default_factory=dict
    )  # by scenario id first
