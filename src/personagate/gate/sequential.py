"""The sequential test of one scenario against its baseline, calibrated by exact dynamic programming.

At each checkpoint the statistic is Fisher's p-value divided by the checkpoint's weight. The test rejects at the
largest threshold for which the probability of ever rejecting an unchanged scenario, over both the baseline's and the
run's attempts and at the worst true pass rate, is at most `level`. The calibration assumes that every checkpoint is
reached, so stopping early for any reason can only lower that probability.
"""

from functools import lru_cache
from typing import NamedTuple

lazy import numpy as np
lazy from numpy.typing import NDArray

from personagate.gate.exact_tests import compute_binomial_p, compute_fisher_p
from personagate.records.counts import Counts

SPENDING_EXPONENT = 3.0  # early checkpoints need stronger evidence, which saves power for the last one
MAX_THRESHOLD_RATIO = 8.0  # the threshold is at most this multiple of the level
# Beyond these sizes the Bonferroni threshold is used, which needs no calibration.
MAX_CALIBRATED_DEPTH, MAX_CALIBRATED_ATTEMPTS = 400, 200
RATE_GRID_SIZE = 400
GRID_MARGIN = 0.99  # covers the true pass rates between grid points

type Array = NDArray[np.float64]


class SequentialTest(NamedTuple):
    checkpoints: tuple[int, ...]
    level: float
    depth: int  # attempts in the baseline
    floor: float  # a baseline without failures also rejects below this rate; 0 disables that

    @property
    def weights(self) -> list[float]:
        return [(total / self.checkpoints[-1]) ** SPENDING_EXPONENT for total in self.checkpoints]

    @property
    def floor_threshold(self) -> float:
        return self.level / 2 / len(self.checkpoints) if self.floor else -1.0

    @property
    def bonferroni_threshold(self) -> float:
        return self.level / sum(self.weights) / (2 if self.floor else 1)


@lru_cache(maxsize=1 << 16)
def is_rejected(test: SequentialTest, baseline: Counts, counts: Counts) -> bool:
    """Return whether `counts`, whose total is a checkpoint of `test`, are significantly worse than `baseline`."""
    if not baseline.failed and compute_binomial_p(test.floor, counts) <= test.floor_threshold:
        return True
    statistic = compute_fisher_p(baseline, counts) / test.weights[test.checkpoints.index(counts.total)]
    if statistic <= test.bonferroni_threshold:
        return True
    if statistic > test.level * MAX_THRESHOLD_RATIO or not _can_calibrate(test):
        return False
    # The error rate grows with the threshold, so one evaluation replaces a search for the largest threshold.
    return compute_worst_error_rate(test, statistic) <= test.level * GRID_MARGIN


def find_threshold(test: SequentialTest) -> float:
    """Return the largest statistic that `test` rejects, to within 0.1%."""
    low, high = test.bonferroni_threshold, test.level * MAX_THRESHOLD_RATIO
    while _can_calibrate(test) and high / low > 1.001:
        middle = (low * high) ** 0.5
        low, high = (
            (middle, high) if compute_worst_error_rate(test, middle) <= test.level * GRID_MARGIN else (low, middle)
        )
    return low


def compute_worst_error_rate(test: SequentialTest, threshold: float) -> float:
    """Return the highest probability, over true pass rates, that `test` rejects an unchanged scenario at `threshold`.

    A rejection for being below the floor is not an error if the true rate is below it.
    """
    rates = _get_rate_grid(test.floor)
    error_rates = _compute_error_rates(test, threshold)
    if test.floor:
        error_rates = np.where(rates >= test.floor, error_rates, _compute_error_rates(test, threshold, use_floor=False))
    return float(error_rates.max())


def _can_calibrate(test: SequentialTest) -> bool:
    return test.depth <= MAX_CALIBRATED_DEPTH and test.checkpoints[-1] <= MAX_CALIBRATED_ATTEMPTS


def _compute_error_rates(test: SequentialTest, threshold: float, *, use_floor: bool = True) -> Array:
    """Return the probability of a rejection for each rate of the grid."""
    # Cell [b, f] is the probability of no rejection so far, given b baseline failures and f failures in the run.
    # Given f, every order of the attempts is equally likely, so this does not depend on the pass rate.
    surviving, previous_total = np.ones((test.depth + 1, 1)), 0
    rejected_by_rate = np.zeros((test.depth + 1, len(_get_rate_grid(test.floor))))
    for total, weight in zip(test.checkpoints, test.weights, strict=True):
        surviving = surviving @ _get_transitions(previous_total, total)
        rejects = _get_fisher_table(test.depth, total) <= threshold * weight * (1 + 1e-9)
        if use_floor:
            floor_p = [compute_binomial_p(test.floor, Counts(total - failed, failed)) for failed in range(total + 1)]
            rejects[0] |= np.array(floor_p) <= test.floor_threshold
        rejected_by_rate += (surviving * rejects) @ _get_binomial_table(total, test.floor)
        surviving, previous_total = surviving * ~rejects, total
    error_rates: Array = (rejected_by_rate * _get_binomial_table(test.depth, test.floor)).sum(axis=0)
    return error_rates


@lru_cache(maxsize=8)
def _get_rate_grid(floor: float) -> Array:
    """Return pass rates that are evenly spaced in standard errors, and `floor`, where the worst case can lie."""
    rates = np.sin(np.linspace(0, np.pi / 2, RATE_GRID_SIZE + 2)[1:-1]) ** 2
    return np.append(rates, floor) if 0 < floor < 1 else rates


def _get_log_combinations(total: int) -> Array:
    log_factorials = np.concatenate([[0.0], np.cumsum(np.log(np.arange(1, total + 1)))])
    combinations: Array = log_factorials[-1] - log_factorials - log_factorials[::-1]
    return combinations


@lru_cache(maxsize=64)
def _get_binomial_table(total: int, floor: float) -> Array:
    """Return the probability of each number of failures (rows) in `total` attempts, at each rate (columns)."""
    failed, rates = np.arange(total + 1)[:, None], _get_rate_grid(floor)
    logs = _get_log_combinations(total)[:, None] + failed * np.log1p(-rates) + (total - failed) * np.log(rates)
    probabilities: Array = np.exp(logs)
    return probabilities


def _compute_split_probabilities(first_total: int, second_total: int) -> Array:
    """Return, for i and j failures in two groups of attempts, the probability of that split given i + j."""
    combined = np.arange(first_total + 1)[:, None] + np.arange(second_total + 1)
    logs = _get_log_combinations(first_total)[:, None] + _get_log_combinations(second_total)
    probabilities: Array = np.exp(logs - _get_log_combinations(first_total + second_total)[combined])
    return probabilities


@lru_cache(maxsize=64)
def _get_transitions(previous_total: int, total: int) -> Array:
    """Return the probability of i failures in the first `previous_total` attempts, given j in all `total`."""
    transitions = np.zeros((previous_total + 1, total + 1))
    for failed, row in enumerate(_compute_split_probabilities(previous_total, total - previous_total)):
        transitions[failed, failed : failed + len(row)] = row
    return transitions


@lru_cache(maxsize=64)
def _get_fisher_table(depth: int, total: int) -> Array:
    """Return Fisher's p-value for each number of baseline failures (rows) and run failures (columns)."""
    table = _compute_split_probabilities(depth, total)
    for failed in reversed(range(total)):
        table[1:, failed] += table[:-1, failed + 1]  # the same margins, with one more failure in the run
    return table
