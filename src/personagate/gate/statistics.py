"""Summary statistics and significance tests on pass and failure counts."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import comb, exp, fsum, lgamma, log, sqrt

from personagate.records.counts import Counts, compute_wilson_interval

MAX_K = 20
# The Beta prior of a scenario's pass rate: most scenarios nearly always pass.
PRIOR_PASSES, PRIOR_FAILURES = 1.0, 0.3
# A regression means that the pass rate is between 0% and 70% of its previous value.
REGRESSION_RATIOS = tuple((step + 0.5) / 20 for step in range(14))
_UNIT_GRID = tuple((step + 0.5) / 20 for step in range(20))


def compute_mean_rate(scenarios: Iterable[Counts]) -> float | None:
    """Return the unweighted mean pass rate, so that confirmation attempts do not bias it. None if nothing is scored."""
    rates = [counts.rate for counts in scenarios if counts.total]
    return fsum(rates) / len(rates) if rates else None


def compute_mean_interval(scenarios: Sequence[Counts]) -> tuple[float, float] | None:
    """Return a conservative 95% interval for the mean rate of `scenarios`, as if each passed at that rate."""
    rate = compute_mean_rate(scenarios)
    weights = [1 / counts.total for counts in scenarios if counts.total]
    return None if rate is None else compute_wilson_interval(rate, len(weights) ** 2 / fsum(weights))


def compute_pass_hat_k(scenarios: Iterable[Counts]) -> dict[int, float]:
    """Return the probability that all of k attempts pass, for each k that every scored scenario reaches."""
    scored = [counts for counts in scenarios if counts.total]
    max_k = min(min((counts.total for counts in scored), default=0), MAX_K)
    return {
        k: fsum(comb(counts.passed, k) / comb(counts.total, k) for counts in scored) / len(scored)
        for k in range(1, max_k + 1)
    }


def compute_pass_at_k(scenarios: Iterable[Counts]) -> dict[int, float]:
    """Return the probability that at least one of k attempts passes, by k."""
    all_fail = compute_pass_hat_k(Counts(failed, passed) for passed, failed in scenarios)
    return {k: 1 - probability for k, probability in all_fail.items()}


@lru_cache(maxsize=1 << 16)
def compute_bayes_factor(baseline: Counts, counts: Counts) -> float:
    """Return the Bayes factor of a regression against an unchanged rate, given the uncertainty of `baseline`."""
    passes, failures = baseline.passed + PRIOR_PASSES, baseline.failed + PRIOR_FAILURES
    unchanged = _compute_log_beta(passes + counts.passed, failures + counts.failed) - _compute_log_beta(
        passes, failures
    )
    previous_rate = passes / (passes + failures)
    regressed = _compute_log_likelihood(counts, [previous_rate * ratio for ratio in REGRESSION_RATIOS])
    return exp(min(regressed - unchanged, 700))


@lru_cache(maxsize=1 << 16)
def compute_floor_bayes_factor(floor: float, counts: Counts) -> float:
    """Return the Bayes factor of a true pass rate below `floor` against one above it."""
    floor = min(max(floor, 1e-6), 1 - 1e-6)
    below = _compute_log_likelihood(counts, [floor * step for step in _UNIT_GRID])
    above = _compute_log_likelihood(counts, [floor + (1 - floor) * step for step in _UNIT_GRID])
    return exp(min(below - above, 700))


def compute_mantel_haenszel_z(pairs: Iterable[tuple[Counts, Counts]]) -> float:
    """Return by how many standard errors the second counts of `pairs` fail more often than the first."""
    excess = variance = 0.0
    for reference, counts in pairs:
        if reference.total and counts.total:
            pooled = reference.add_attempts(*counts)
            weight = reference.total * counts.total / pooled.total
            # Half a pass and half a failure are added, because a few passes do not imply zero variance.
            rate = (pooled.passed + 0.5) / (pooled.total + 1)
            excess += weight * (reference.rate - counts.rate)
            variance += weight * rate * (1 - rate)
    return excess / sqrt(variance) if variance else 0.0


def _compute_log_likelihood(counts: Counts, rates: Sequence[float]) -> float:
    """Return the log probability of one sequence with `counts`, under a uniform prior on `rates`."""
    terms = [counts.passed * log(rate) + counts.failed * log(1 - rate) for rate in rates]
    largest = max(terms)
    return largest + log(fsum(exp(term - largest) for term in terms) / len(terms))


def _compute_log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)
