"""Pass and failure counts, with their rate and confidence interval."""

from math import sqrt
from typing import NamedTuple

Z_95 = 1.959964


class Counts(NamedTuple):
    """Numbers of scored attempts. Errors are excluded."""

    passed: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed

    @property
    def rate(self) -> float:
        return self.passed / self.total

    @property
    def interval(self) -> tuple[float, float]:
        return compute_wilson_interval(self.rate, self.total)

    def add_attempts(self, passed: int = 0, failed: int = 0) -> Counts:
        """Return new counts with `passed` and `failed` added."""
        return Counts(self.passed + passed, self.failed + failed)

    def is_below(self, min_rate: float) -> bool:
        """Return whether the pass rate is below `min_rate`. Failures without a pass are below any rate, even 0."""
        return self.failed > 0 and (not self.passed or self.rate < min_rate)

    def __str__(self) -> str:
        return f"{self.passed:,} of {self.total:,}"


def compute_wilson_interval(rate: float, sample_size: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval for `rate`, which keeps a nonzero width at 0% and 100%."""
    correction = Z_95**2 / sample_size
    center = (rate + correction / 2) / (1 + correction)
    half_width = sqrt(correction * rate * (1 - rate) + correction**2 / 4) / (1 + correction)
    return 0.0 if rate == 0 else center - half_width, 1.0 if rate == 1 else center + half_width
