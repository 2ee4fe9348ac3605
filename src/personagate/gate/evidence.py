"""What is known about one scenario, and what the gate concludes from it."""

from functools import lru_cache
from typing import Literal, NamedTuple

from personagate.records.counts import Counts
from personagate.records.result import Change, Outcome

# An outcome sequence has one character per attempt, in the order of the attempt numbers.
PASS, FAIL, UNSCORED = ".", "x", "?"
NEW_FAIL = "n"  # failed only on assertions that were added after the baseline

# pending: more attempts could decide it. undecided: they could not, or none remain.
RegressionStatus = Literal["cleared", "undecided", "pending", "confirmed"]
BlockRule = Literal["critical", "floor", "added_assertions", "baseline", "control", "any_failure"]


@lru_cache(maxsize=1 << 16)
def count_outcomes(outcomes: str) -> Counts:
    """Return the scored attempts in the sequence `outcomes`."""
    return Counts(outcomes.count(PASS), outcomes.count(FAIL) + outcomes.count(NEW_FAIL))


class ScenarioEvidence(NamedTuple):
    outcomes: str = ""
    baseline: Counts | None = None  # None unless the baseline is comparable
    anchor: Counts | None = None
    waived: bool = False
    control_outcomes: str = ""  # paired with the attempts after the first checkpoint
    mismatch: Change | None = None  # how the scenario differs from its baseline entry
    has_critical_failure: bool = False
    is_final: bool = False  # `accept` has topped it up, so no confirmation is planned

    @property
    def counts(self) -> Counts:
        return count_outcomes(self.outcomes)

    @property
    def unscored_count(self) -> int:
        return self.outcomes.count(UNSCORED)

    @property
    def has_unscored(self) -> bool:
        return UNSCORED in self.outcomes or UNSCORED in self.control_outcomes

    @property
    def reference_counts(self) -> Counts | None:
        """The baseline or the anchor, whichever has the higher pass rate."""
        return max(filter(None, (self.baseline, self.anchor)), key=lambda counts: counts.rate, default=None)

    @property
    def outcome(self) -> Outcome:
        counts = self.counts
        if counts.failed:
            return "flaky" if counts.passed else "fail"
        return "pass" if counts.passed and counts.passed >= self.unscored_count else "error"

    def ignore_added_assertions(self) -> ScenarioEvidence:
        """Return the outcomes on those assertions that the baseline included."""
        return self._replace(outcomes=self.outcomes.replace(NEW_FAIL, PASS)) if NEW_FAIL in self.outcomes else self

    def resolve_unscored(self, *, as_failures: bool) -> ScenarioEvidence:
        """Return the worst or the best case for the candidate that the unscored attempts allow."""
        if not self.has_unscored:
            return self
        candidate, control = (FAIL, PASS) if as_failures else (PASS, FAIL)
        return self._replace(
            outcomes=self.outcomes.replace(UNSCORED, candidate),
            control_outcomes=self.control_outcomes.replace(UNSCORED, control),
        )


class Finding(NamedTuple):
    """The state of a scenario's test, and the attempt totals that its next round needs."""

    status: RegressionStatus
    rule: BlockRule | None = None  # set if `status` is "confirmed"
    required_attempts: int = 0
    required_control_attempts: int = 0


class ScenarioAssessment(NamedTuple):
    outcome: Outcome
    status: RegressionStatus
    change: Change
    rule: BlockRule | None
    depends_on_errors: bool  # it might block if its unscored attempts were failures

    @property
    def blocks(self) -> bool:
        return self.status == "confirmed"
