"""Agreement statistics for two binary raters."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from pydantic import Field
lazy from sklearn.metrics import cohen_kappa_score, precision_recall_fscore_support

from personagate.records.base import RecordPart

POSTERIOR_SAMPLE_COUNT = 20_000
_REFERENCE, _PREDICTED = [True, True, False, False], [True, False, True, False]


class ConfusionMatrix(RecordPart):
    """Counts named REFERENCE_PREDICTION. For the judge, the reference is the label."""

    pass_pass: int
    pass_fail: int
    fail_pass: int
    fail_fail: int


class Agreement(RecordPart):
    """The agreement of two raters. An undefined statistic is None."""

    label_count: int = Field(alias="labels")
    confusion: ConfusionMatrix
    agreement: float | None = None  # the fraction of equal pairs
    kappa: float | None = None
    interval: tuple[float, float] | None = None  # 95%, for kappa
    precision: float | None = None  # with "fail" as the positive class
    recall: float | None = None


def compute_agreement(pairs: Iterable[tuple[bool, bool]], *, symmetric: bool = False) -> Agreement:
    """Compute the agreement of (reference passed, prediction passed) pairs.

    Kappa is undefined unless the reference has both passes and fails. If `symmetric` is set, both raters must.
    """
    pair_counts = Counter(pairs)
    cells = [pair_counts[pair] for pair in zip(_REFERENCE, _PREDICTED, strict=True)]
    pass_pass, pass_fail, fail_pass, fail_fail = cells
    confusion = ConfusionMatrix(pass_pass=pass_pass, pass_fail=pass_fail, fail_pass=fail_pass, fail_fail=fail_fail)
    result = Agreement(label_count=sum(cells), confusion=confusion)
    if not result.label_count:
        return result
    result.agreement = (pass_pass + fail_fail) / result.label_count
    precision, recall, _, _ = precision_recall_fscore_support(
        _REFERENCE, _PREDICTED, labels=[False], average=None, sample_weight=cells, zero_division=np.nan
    )
    result.precision, result.recall = (None if np.isnan(value) else value.item() for value in (precision, recall))
    has_both_predictions = pass_pass + fail_pass and pass_fail + fail_fail
    if pass_pass + pass_fail and fail_pass + fail_fail and (has_both_predictions or not symmetric):
        # Rounding keeps a kappa that equals `min_kappa` from falling below it. Adding 0 turns -0.0 into 0.0.
        result.kappa = round(float(cohen_kappa_score(_REFERENCE, _PREDICTED, sample_weight=cells)), 12) + 0
        result.interval = _compute_interval(cells, result.kappa)
    return result


def _compute_interval(cells: list[int], kappa: float) -> tuple[float, float]:
    """Sample the posterior under Jeffreys' prior. A bootstrap would give 20 agreements of 20 a zero-width interval."""
    samples = np.random.default_rng(0).dirichlet(np.add(cells, 0.5), POSTERIOR_SAMPLE_COUNT)
    pass_pass, pass_fail, fail_pass, fail_fail = samples.T
    chance = (pass_pass + pass_fail) * (pass_pass + fail_pass) + (fail_pass + fail_fail) * (pass_fail + fail_fail)
    low, high = np.quantile((pass_pass + fail_fail - chance) / (1 - chance), [0.025, 0.975])
    return min(float(low), kappa), max(float(high), kappa)
