"""The output of `personagate compare`."""

from typing import Literal

from personagate.records.base import ModelUsage, Record, RecordPart

ComparisonVerdict = Literal["better", "worse", "inconclusive"]


class ComparedRun(RecordPart):
    name: str  # as given on the command line
    run: str
    variant: str | None
    agent_version: str | None
    rank: int = 0
    verdict: ComparisonVerdict | None  # relative to the first run, which has none
    better: list[str]
    worse: list[str]
    pass_rate: float | None
    interval: tuple[float, float] | None
    tested_share: float | None = None  # the share of attempts that were scored
    score: float | None
    latency: float | None  # the median, in seconds per turn
    cost: ModelUsage
    agent_cost: float | None
    cost_per_conversation: float | None  # agent and models together


class ComparedScenario(RecordPart):
    id: str
    counts: list[tuple[int, int] | None]  # (passed, failed), in the order of the runs


class Comparison(Record):
    runs: list[ComparedRun]
    ranking: list[str]
    scenarios: list[ComparedScenario]
    notes: list[str]
    exit_code: int = 0  # 1 if any run is worse than the first
