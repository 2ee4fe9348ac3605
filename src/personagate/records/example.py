"""personagate.examples.jsonl: one passing conversation per scenario, shown beside a later failure.

Run directories are not committed, so the accepted run's transcripts are unavailable in CI.
"""

from pydantic import Field

from personagate.records.base import Record
from personagate.records.transcript import ToolCall


class PassingExample(Record):
    id: str
    scenario_fingerprint: str = Field(alias="scenario")
    turns: list[tuple[str, str]]  # (user, agent)
    tools: list[list[ToolCall]] | None = None  # for each turn; None if tool calls were not visible
