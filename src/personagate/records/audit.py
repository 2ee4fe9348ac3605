"""personagate.audit.jsonl: an append-only log of who tested and who accepted each agent version."""

from pydantic import Field

from personagate.records.base import Record
from personagate.records.result import Decision


class AuditEntry(Record):
    at: str
    by: str
    reason: str
    run: str
    sources: list[str] = Field(default_factory=list)  # as in the run's manifest
    tested_at: str
    tested_by: str | None = None
    agent_version: str | None = None
    variant: str | None = None
    environment: str | None = None
    decision: Decision  # against the previous baseline
    pass_rate: float | None = None
    scenarios: int = 0
    judge: str | None = None
    judge_validated: bool = False
    requirements: dict[str, float | None] = Field(default_factory=dict)  # pass rates by id
    waived: list[str] = Field(default_factory=list)
    lowered: list[str] = Field(default_factory=list)  # accepted despite a regression
    removed: list[str] = Field(default_factory=list)
    weakened: list[str] = Field(default_factory=list)
