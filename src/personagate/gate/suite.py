"""The suite-level test, which finds a loss that is too small in each scenario to be proven there."""

from collections.abc import Sequence
from typing import NamedTuple

from personagate.gate.evidence import ScenarioEvidence, count_outcomes
from personagate.gate.exact_tests import compute_stratified_p
from personagate.gate.policy import ANCHOR_SHARE, GatePolicy
from personagate.gate.scenario_tests import is_selected
from personagate.gate.statistics import compute_mean_rate
from personagate.records.counts import Counts

MIN_RATE_DROP = 0.02  # a large suite can prove a drop that is too small to block a release for
MIN_WORSE_COUNT = 3
FIRST_STAGE_SHARE = 0.15  # of the suite's level, if a second stage can follow
# A stage with a p-value up to this is borderline, and every scenario gets another round.
BORDERLINE_P, CONTROL_BORDERLINE_P, PAIRED_BORDERLINE_P = 0.07, 0.03, 0.3

type Pairs = Sequence[tuple[Counts, Counts]]


class SuiteRegression(NamedTuple):
    reference_rate: float
    current_rate: float
    scenario_count: int
    worse_count: int


class SuiteFinding(NamedTuple):
    regression: SuiteRegression | None = None
    required_attempts: int = 0  # for every scenario that has a baseline
    required_control_attempts: int = 0
    has_drifted: bool = False


def run_suite_test(scenarios: Sequence[ScenarioEvidence], policy: GatePolicy) -> SuiteFinding:
    """Test the `scenarios` that have a baseline for a combined drop.

    Each stage reads the same attempt numbers of every scenario. Confirmation attempts beyond those were selected
    for looking worse, and would bias the sum.
    """
    scenarios = [item.ignore_added_assertions() for item in scenarios if item.baseline]
    if len(policy.checkpoints) == 1 or policy.is_sharded:
        return _test_single_stage(scenarios, policy)
    if policy.has_control:
        return _test_control(scenarios, policy)
    first_total, second_total = policy.checkpoints[:2]
    regression, is_borderline = _test_baseline(scenarios, first_total, policy.suite_level * FIRST_STAGE_SHARE)
    if regression or not is_borderline:
        return SuiteFinding(regression)
    if any(len(item.outcomes) < second_total for item in scenarios):
        return SuiteFinding(required_attempts=second_total)
    return SuiteFinding(_test_baseline(scenarios, second_total, policy.suite_level * (1 - FIRST_STAGE_SHARE))[0])


def _test_single_stage(scenarios: Sequence[ScenarioEvidence], policy: GatePolicy) -> SuiteFinding:
    """Shards cannot agree on a second stage without exchanging results, and each takes a part of the level."""
    level = policy.suite_level * (len(scenarios) / max(policy.scenario_count, 1) if policy.is_sharded else 1)
    if not policy.has_control:
        return SuiteFinding(_test_baseline(scenarios, policy.repeats if policy.max_attempts else None, level)[0])
    pairs = _list_fresh_pairs([item for item in scenarios if is_selected(item, policy)], policy.checkpoints[1], policy)
    drop, p_value = _measure_drop(pairs)
    return SuiteFinding(drop if p_value <= level else None)


def _list_fresh_pairs(scenarios: Sequence[ScenarioEvidence], total: int, policy: GatePolicy) -> Pairs:
    """Return the control's and the candidate's counts after the first checkpoint, up to attempt number `total`."""
    start = policy.repeats
    return [
        (count_outcomes(item.control_outcomes[: total - start]), count_outcomes(item.outcomes[start:total]))
        for item in scenarios
    ]


def _test_baseline(
    scenarios: Sequence[ScenarioEvidence], total: int | None, level: float, borderline_p: float = BORDERLINE_P
) -> tuple[SuiteRegression | None, bool]:
    """Return the regression in the first `total` attempts, if it is significant, and whether it is borderline."""
    counts = [count_outcomes(item.outcomes[:total]) for item in scenarios]
    references = [(1.0, [item.baseline or Counts() for item in scenarios])]
    if any(item.anchor for item in scenarios):
        anchors = [item.anchor or item.baseline or Counts() for item in scenarios]
        references = [(1 - ANCHOR_SHARE, references[0][1]), (ANCHOR_SHARE, anchors)]
    is_borderline = False
    for share, reference_counts in references:
        drop, p_value = _measure_drop(list(zip(reference_counts, counts, strict=True)))
        if p_value <= level * share:
            return drop, True
        is_borderline |= p_value <= borderline_p * share
    return None, is_borderline


def _test_control(scenarios: Sequence[ScenarioEvidence], policy: GatePolicy) -> SuiteFinding:
    """The baseline only starts this test. Up to two stages of fresh pairs decide it."""
    if not _test_baseline(scenarios, policy.repeats, 0, CONTROL_BORDERLINE_P)[1]:
        return SuiteFinding()
    totals = policy.checkpoints[1:3]
    shares = (FIRST_STAGE_SHARE, 1 - FIRST_STAGE_SHARE) if len(totals) > 1 else (1.0,)
    for total, share in zip(totals, shares, strict=True):
        pair_count = total - policy.repeats
        if any(len(item.outcomes) < total or len(item.control_outcomes) < pair_count for item in scenarios):
            return SuiteFinding(None, total, pair_count)
        pairs = _list_fresh_pairs(scenarios, total, policy)
        drop, p_value = _measure_drop(pairs)
        if p_value <= policy.suite_level * share:
            return SuiteFinding(drop)
        if p_value > PAIRED_BORDERLINE_P:
            break
    control_pairs = [(item.baseline or Counts(), counts) for item, (counts, _) in zip(scenarios, pairs, strict=True)]
    return SuiteFinding(has_drifted=_measure_drop(control_pairs)[1] <= policy.suite_level)


def _measure_drop(pairs: Pairs) -> tuple[SuiteRegression | None, float]:
    """Return the drop from the first counts of `pairs` to the second, and its p-value, which is 1 for a tiny drop."""
    pairs = [(reference, counts) for reference, counts in pairs if reference.total and counts.total]
    worse_count = sum(counts.rate < reference.rate for reference, counts in pairs)
    if worse_count < MIN_WORSE_COUNT:
        return None, 1.0
    reference_rate, current_rate = (compute_mean_rate(side) or 0.0 for side in zip(*pairs, strict=True))
    if reference_rate - current_rate < MIN_RATE_DROP:
        return None, 1.0
    return SuiteRegression(reference_rate, current_rate, len(pairs), worse_count), compute_stratified_p(pairs)
