"""Derives the attempt schedule and the significance level of every test from the gate settings."""

from dataclasses import dataclass
from functools import cached_property

MIN_ROUND_SIZE = 5
ROUND_GROWTH = 0.5
# How `false_block_rate` is divided. Requirements take their share first, and only if one has a `rate`.
REQUIREMENT_SHARE = 0.1
SCENARIO_SHARE = 0.8
ANCHOR_SHARE = 0.2  # of a scenario's or the suite's level, if there is an anchor to test against


@dataclass(frozen=True, kw_only=True)
class GatePolicy:
    floor: float
    repeats: int
    max_attempts: int  # per scenario; 0 disables confirmation
    false_block_rate: float
    scenario_count: int  # over all shards
    rate_requirement_count: int = 0
    has_control: bool = False
    is_sharded: bool = False  # a shard, or a run merged from shards

    @cached_property
    def checkpoints(self) -> tuple[int, ...]:
        """The attempt totals at which a scenario is tested."""
        totals = [self.repeats]
        while totals[-1] < self.max_attempts:
            total = totals[-1] + max(MIN_ROUND_SIZE, round(totals[-1] * ROUND_GROWTH))
            # A short last round would cost a test and add little evidence.
            totals.append(total if total * 1.25 < self.max_attempts else self.max_attempts)
        return tuple(totals)

    @property
    def requirement_level(self) -> float:
        """The significance level of each requirement that has a `rate`."""
        return self.false_block_rate * REQUIREMENT_SHARE / max(self.rate_requirement_count, 1)

    @property
    def all_scenarios_level(self) -> float:
        return self._regression_level * SCENARIO_SHARE

    @property
    def scenario_level(self) -> float:
        return self.all_scenarios_level / max(self.scenario_count, 1)

    @property
    def suite_level(self) -> float:
        return self._regression_level * (1 - SCENARIO_SHARE)

    @property
    def _regression_level(self) -> float:
        return self.false_block_rate * (1 - REQUIREMENT_SHARE if self.rate_requirement_count else 1)
