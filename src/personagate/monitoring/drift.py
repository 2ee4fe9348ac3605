"""Detects a persistent drop in a pass rate with a cumulative sum (CUSUM) of log-likelihood ratios."""

from math import log
from typing import Literal

from pydantic import Field

from personagate.records.base import RecordPart

ALERT_THRESHOLD = 7.0  # A likelihood ratio of about 1,000.
DROP_ODDS_RATIO = 4  # The alternative hypothesis multiplies the odds of failure by this: 90% passing becomes 69%.
# The upper bound lets a scenario that always passed fail occasionally without an alert.
MIN_EXPECTED_RATE, MAX_EXPECTED_RATE = 0.05, 0.9


class DriftDetector(RecordPart):
    """The stored CUSUM state of one pass rate."""

    fingerprint: str = ""  # Of the measured scenario or judge. A change resets the evidence.
    evidence: float = 0.0
    streak: int = 0  # Consecutive observations: positive if good, negative if bad.
    alerting: bool = False
    # Traffic has no baseline, so its expected rate is learned from good observations.
    reference_passed: int = Field(0, alias="usual_passed")
    reference_failed: int = Field(0, alias="usual_failed")

    def record_observation(
        self, passed: int, failed: int, expected_rate: float, min_streak: int, *, is_critical: bool = False
    ) -> Literal["drop", "recovery"] | None:
        """Add the counts of one watch pass, and return the state change, which needs `min_streak` observations."""
        if not passed + failed:
            return None
        null_rate = min(max(expected_rate, MIN_EXPECTED_RATE), MAX_EXPECTED_RATE)
        drop_rate = null_rate / (null_rate + DROP_ODDS_RATIO * (1 - null_rate))
        log_ratio = passed * log(drop_rate / null_rate) + failed * log((1 - drop_rate) / (1 - null_rate))
        log_ratio = ALERT_THRESHOLD if is_critical else log_ratio
        # The cap makes a long drop clear as quickly as a short one.
        self.evidence = min(max(self.evidence + log_ratio, 0.0), ALERT_THRESHOLD)
        self.streak = min(self.streak, 0) - 1 if log_ratio > 0 else max(self.streak, 0) + 1
        if not self.alerting and self.evidence == ALERT_THRESHOLD and self.streak <= -min_streak:
            self.alerting = True
            return "drop"
        if self.alerting and self.evidence == 0 and self.streak >= min_streak:
            self.alerting = False
            return "recovery"
        return None
