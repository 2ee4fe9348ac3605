"""The output of `personagate history`."""

from pydantic import Field

from personagate.records.audit import AuditEntry
from personagate.records.base import ModelUsage, Record, RecordPart
from personagate.records.result import Decision


class RunSummary(RecordPart):
    run: str
    created: str
    by: str | None
    agent_version: str | None
    variant: str | None
    part: str | None  # describes the subset of the suite that ran; None for the full suite
    accepted: bool
    # The remaining fields are unset until the run has a result.
    decision: Decision | None = None
    pass_rate: float | None = None
    tested_share: float | None = None
    latency: float | None = None
    cost: ModelUsage | None = None
    requirements: dict[str, float | None] = Field(default_factory=dict)


class History(Record):
    audit: list[AuditEntry]  # oldest first, like `runs`
    runs: list[RunSummary]
    requirements: dict[str, dict[str, float]]  # the latest pass rate, by requirement id and agent version
    notes: list[str]
