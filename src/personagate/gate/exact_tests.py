"""One-sided exact tests on pass and failure counts. A small p-value is evidence of a lower pass rate."""

from collections.abc import Iterable
from functools import lru_cache
from math import exp, fsum, lgamma, log

lazy import numpy as np

from personagate.records.counts import Counts

# A failure weighs more in a pair that rarely fails: 1, plus 1 for each of these pooled pass rates that it reaches.
WEIGHT_STEPS = (0.7, 0.85)


@lru_cache(maxsize=1 << 16)
def compute_fisher_p(reference: Counts, counts: Counts) -> float:
    """Return Fisher's exact p-value for `counts` failing more often than `reference`."""
    min_failed, probabilities = _compute_hypergeometric(reference, counts)
    return min(fsum(probabilities[counts.failed - min_failed :]), 1.0)


@lru_cache(maxsize=1 << 16)
def compute_binomial_p(rate: float, counts: Counts) -> float:
    """Return the probability of at least `counts.failed` failures if the true pass rate is `rate`."""
    if not counts.failed or rate <= 0:
        return 1.0
    if rate >= 1:
        return 0.0
    total = counts.total
    terms = (_log_comb(total, k) + k * log(rate) + (total - k) * log(1 - rate) for k in range(counts.passed + 1))
    return min(fsum(map(exp, terms)), 1.0)


def compute_stratified_p(pairs: Iterable[tuple[Counts, Counts]]) -> float:
    """Return the p-value for the second counts of `pairs` failing more often than the first, over all pairs.

    This is the exact form of the Cochran-Mantel-Haenszel test. Given each pair's total failures, the second side's
    failures are hypergeometric whatever the pair's pass rate, and their weighted sum is the test statistic.
    """
    observed, strata = 0, []
    for reference, counts in pairs:
        min_failed, probabilities = _compute_hypergeometric(reference, counts)
        if len(probabilities) > 1:
            pooled_rate = reference.add_attempts(*counts).rate
            weight = 1 + sum(pooled_rate >= rate for rate in WEIGHT_STEPS)
            observed += weight * (counts.failed - min_failed)
            strata.append((weight, probabilities))
    if not observed:
        return 1.0
    distribution = np.ones(1)
    for weight, probabilities in strata:
        kernel = np.zeros(weight * (len(probabilities) - 1) + 1)
        kernel[::weight] = probabilities
        distribution = np.convolve(distribution, kernel)
        # A sum never decreases, so all sums from `observed` up can share one cell.
        if len(distribution) > observed + 1:
            distribution[observed] = distribution[observed:].sum()
            distribution = distribution[: observed + 1]
    return min(float(distribution[observed]), 1.0)


@lru_cache(maxsize=1 << 12)
def _compute_hypergeometric(reference: Counts, counts: Counts) -> tuple[int, tuple[float, ...]]:
    """Return the fewest failures that `counts` could have given the margins, and the probabilities from there up."""
    failed = reference.failed + counts.failed
    min_failed, normalizer = max(failed - reference.total, 0), _log_comb(reference.total + counts.total, failed)
    return min_failed, tuple(
        exp(_log_comb(counts.total, k) + _log_comb(reference.total, failed - k) - normalizer)
        for k in range(min_failed, min(failed, counts.total) + 1)
    )


def _log_comb(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
