"""The explanation of a blocked release, as stored in result.json."""

from typing import Literal

from personagate.common.redaction import FreeText
from personagate.common.text import format_count
from personagate.records.base import RecordPart

# In the order in which one tends to cause the next within a turn.
DivergenceKind = Literal["fault", "argument", "tool_error", "result", "missing_call", "order", "extra_call", "reply"]
ReferenceSource = Literal["control", "baseline", "run"]


class RegressionCause(RecordPart):
    """The first difference between failing and passing conversations, and the scenarios that share it."""

    kind: DivergenceKind
    summary: FreeText
    scenarios: list[str]
    transcript: str  # The key of a failing conversation that shows the difference at `turn`.
    turn: int | None = None
    tool: FreeText | None = None
    argument: FreeText | None = None
    reference: ReferenceSource  # Where the passing conversations came from.

    def __str__(self) -> str:
        subject = self.scenarios[0] if len(self.scenarios) == 1 else format_count(len(self.scenarios), "scenario")
        return f"{subject}: {self.summary}"
