"""The output of `personagate accept`."""

from typing import Literal

from personagate.records.base import Record, RecordPart

# Every action except "pooled" resets the scenario's counts.
AcceptAction = Literal["new", "edited", "rescored", "lowered", "raised", "pooled"]


class AcceptedScenario(RecordPart):
    id: str
    action: AcceptAction
    passed: int
    failed: int
    waived: bool
    blocks_at: float | None  # the highest pass rate that blocks after confirmation


class AcceptResult(Record):
    run: str
    baseline: str
    files: list[str]  # to commit
    by: str
    reason: str
    scenarios: list[AcceptedScenario]
    removed: list[str]
    weakened: list[str]
    notes: list[str]
