"""Tests whether the proposed agent differs from the current one by more than run-to-run variation.

Each conversation runs on the current agent, the proposed agent and the current agent again. Under the null
hypothesis the three attempts are exchangeable, so the p-value is the share of relabellings with as extreme a score.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal

ALPHA = 0.05  # Two-sided.
MAX_EXACT_COUNT = 200  # Above this many untied conversations, the normal approximation is used.

type Quality = tuple[float, ...]  # Compared lexicographically; greater is better.
type QualityTriple = tuple[Quality, Quality, Quality]  # (current, proposed, current again)
type Finding = Literal["better", "worse", "inconclusive"]


def compute_rank_scores(triple: QualityTriple) -> list[int]:
    """Return wins minus losses of each attempt in `triple` against the other two."""
    return [sum((quality > other) - (quality < other) for other in triple) for quality in triple]


def run_permutation_test(triples: Sequence[QualityTriple]) -> tuple[Finding, float]:
    """Return the finding for the proposed agent in `triples`, and its two-sided p-value."""
    untied = [scores for scores in map(compute_rank_scores, triples) if any(scores)]
    total = sum(scores[1] for scores in untied)
    sign = 1 if total > 0 else -1
    p_value = min(1.0, 2 * _compute_upper_tail([[sign * score for score in scores] for scores in untied], abs(total)))
    return "inconclusive" if p_value > ALPHA else "better" if total > 0 else "worse", p_value


def _compute_upper_tail(score_lists: Sequence[Sequence[int]], threshold: int) -> float:
    """Return the probability that one uniform draw from each list sums to at least `threshold`."""
    if len(score_lists) > MAX_EXACT_COUNT:
        variance = sum(score * score for scores in score_lists for score in scores) / 3
        return NormalDist(0, variance**0.5).cdf(1.5 - threshold)  # Continuity correction for steps of up to 3.
    distribution = {0: 1.0}
    for scores in score_lists:
        convolution: dict[int, float] = defaultdict(float)
        for total, probability in distribution.items():
            for score in scores:
                convolution[total + score] += probability / 3
        distribution = convolution
    return sum(probability for total, probability in distribution.items() if total >= threshold)
