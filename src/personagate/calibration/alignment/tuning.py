"""Selects requirements and a threshold from recorded votes, and decides whether a candidate judge is adopted."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from math import comb
from typing import NamedTuple

from personagate.records.alignment import Alignment
from personagate.records.verdict import Vote
from personagate.scoring.config import ScoringConfig
from personagate.scoring.judge.voting import compute_majority, evaluate_vote

CHANGE_PENALTY = 0.03  # the kappa that each new requirement, and a new threshold, must gain on the dev split


class TunedCandidate(NamedTuple):
    """A candidate alignment, and its kappa on the dev split minus the penalties."""

    alignment: Alignment
    objective: float


def compute_kappa(labels: Sequence[bool], results: Sequence[bool | None]) -> float:
    """Return Cohen's kappa for a search loop, without an interval. A result of None counts as a disagreement."""
    predictions = resolve_predictions(labels, results)
    label_rate, prediction_rate = sum(labels) / len(labels), sum(predictions) / len(labels)
    chance = label_rate * prediction_rate + (1 - label_rate) * (1 - prediction_rate)
    observed = sum(label == prediction for label, prediction in zip(labels, predictions, strict=True)) / len(labels)
    return (observed - chance) / (1 - chance) if chance < 1 else observed - 1


def resolve_predictions(labels: Sequence[bool], results: Sequence[bool | None]) -> list[bool]:
    """Replace each missing result with the wrong answer, so that a judge gains nothing from unreadable votes."""
    return [not label if result is None else result for label, result in zip(labels, results, strict=True)]


def tune_candidate(
    candidate: Alignment, labels: Sequence[bool], votes: Sequence[Sequence[Vote]], config: ScoringConfig
) -> TunedCandidate:
    """Return `candidate` with the subset of its new requirements and the threshold that best predict `labels`.

    Args:
        votes: The candidate's votes on each conversation. They hold an answer for each requirement, so no subset
            needs another model call.
        config: The current judge. Its requirements are always kept, since a person may have written them.
    """
    new_requirements = [text for text in candidate.requirements if text not in config.alignment.requirements]
    scores = sorted({vote.score for group in votes for vote in group if vote.score is not None})
    midpoints = sorted(
        (round((low + high) / 2, 2) for low, high in pairwise(scores)), key=lambda value: abs(value - config.threshold)
    )
    options = []
    for size in range(len(new_requirements) + 1):
        for subset in combinations(new_requirements, size):
            requirements = [*config.alignment.requirements, *subset]
            pruned = [[_prune_answers(vote, requirements) for vote in group] for group in votes]
            for threshold in (None, *midpoints):
                cutoff = config.threshold if threshold is None else threshold
                results = [
                    compute_majority(
                        [evaluate_vote(vote, cutoff, config.blocking_severities, None) for vote in group], len(group)
                    )
                    for group in pruned
                ]
                objective = compute_kappa(labels, results) - CHANGE_PENALTY * (size + (threshold is not None))
                update = {"requirements": requirements} | ({} if threshold is None else {"threshold": threshold})
                options.append(TunedCandidate(candidate.model_copy(update=update), objective))
    return max(options, key=lambda option: option.objective)


def _prune_answers(vote: Vote, requirements: Sequence[str]) -> Vote:
    answers = [answer for answer in vote.answers if not answer.learned or answer.criterion in requirements]
    return vote.model_copy(update={"answers": answers})


def is_gain_significant(fixed_count: int, broken_count: int, evaluation_count: int) -> bool:
    """Return whether a gain is credible on the `evaluation_count`-th use of the test split.

    On the first use, any gain is. The best of several candidates gains by chance, so later ones must pass a one-sided
    sign test on the changed verdicts. Its levels, 0.2 / (n * (n - 1)), sum to 0.2 over any number of uses.
    """
    if evaluation_count == 1:
        return True
    total = fixed_count + broken_count
    p_value: float = sum(comb(total, count) for count in range(fixed_count, total + 1)) / 2**total
    return p_value <= 0.2 / (evaluation_count * (evaluation_count - 1))
