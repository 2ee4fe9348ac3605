"""Tests one scenario against the floor, its baseline or the control. No attempt is unscored here."""

from bisect import bisect_right
from functools import lru_cache

from personagate.gate.evidence import FAIL, NEW_FAIL, PASS, BlockRule, Finding, ScenarioEvidence, count_outcomes
from personagate.gate.exact_tests import compute_fisher_p
from personagate.gate.policy import ANCHOR_SHARE, GatePolicy
from personagate.gate.sequential import SequentialTest, is_rejected
from personagate.gate.statistics import compute_bayes_factor, compute_floor_bayes_factor
from personagate.records.counts import Counts

# These values only decide where attempts are spent, so the false-block bound does not depend on them.
FUTILITY_FACTOR = 0.3  # a scenario whose Bayes factor is at most this gets no more attempts
NOISY_FUTILITY_FACTOR = 2.0  # the same, once the control has failed too
CONTROL_ONLY_MULTIPLIER = 20.0  # the control alone clears a scenario only on this much stronger evidence
SCREENING_FACTOR = 3.0  # below it, the first confirmation round leaves out the control
ACCELERATION_FACTORS = (30.0, 100.0)  # one more round is planned at once for each that is exceeded
CONTROL_ACCELERATION_DIVISOR = 3.0  # a round with the control costs more, so it needs stronger evidence
PROJECTED_RATIO = 0.4  # the fraction of its baseline rate at which a scenario must be provable to get more attempts
# The floor is a requirement, not a comparison, so it is outside the bound. These values only end its test early.
FLOOR_PROOF_FACTOR, MIN_FLOOR_PROOF_ATTEMPTS, MAX_FLOOR_ATTEMPTS = 125.0, 10, 40
# A baseline is thin if a scenario at the floor passes all of its attempts with a higher probability than this.
THIN_BASELINE_P = 0.02

_CLEARED, _NO_ATTEMPTS = Finding("cleared"), Counts()
_STATUS_ORDER = ("cleared", "undecided", "pending", "confirmed")


@lru_cache(maxsize=1 << 16)
def run_scenario_tests(evidence: ScenarioEvidence, policy: GatePolicy, control_level: float) -> Finding:
    """Return the most severe finding of the tests that apply to `evidence`.

    `control_level` is the significance level of the comparison with the control, if `policy` has one.
    """
    if evidence.has_critical_failure:
        return Finding("confirmed", "critical")
    if not evidence.counts.failed:
        return _CLEARED
    compared = evidence.ignore_added_assertions()
    if evidence.baseline is None:
        comparison = _test_floor(evidence.counts, evidence, policy, "floor")
    elif not policy.max_attempts:
        comparison = _test_without_confirmation(compared, evidence.baseline, policy)
    elif policy.has_control:
        comparison = _test_control(compared, policy, control_level)
    else:
        comparison = _test_baseline(compared, evidence.baseline, policy)
    added_counts = count_outcomes(evidence.outcomes.replace(FAIL, PASS))
    added = _test_floor(added_counts, evidence, policy, "added_assertions")
    finding = max(comparison, added, key=lambda finding: _STATUS_ORDER.index(finding.status))
    return Finding("undecided") if finding.status == "pending" and evidence.is_final else finding


def is_selected(evidence: ScenarioEvidence, policy: GatePolicy) -> bool:
    """Return whether the first attempts of `evidence` call for a comparison with the control."""
    initial_counts = count_outcomes(evidence.outcomes[: policy.repeats].replace(NEW_FAIL, PASS))
    return _get_bayes_factor(evidence, initial_counts) > FUTILITY_FACTOR


def build_baseline_test(evidence: ScenarioEvidence, depth: int, policy: GatePolicy) -> SequentialTest:
    """Return the test of `evidence` against a baseline of `depth` attempts."""
    level = policy.scenario_level * (1 - ANCHOR_SHARE if evidence.anchor else 1)
    # A deep baseline without failures proves a rate above the floor, so the comparison covers a drop below it.
    is_thin = policy.floor**depth > THIN_BASELINE_P
    return SequentialTest(policy.checkpoints, level, depth, policy.floor if is_thin and not evidence.waived else 0)


def _test_floor(counts: Counts, evidence: ScenarioEvidence, policy: GatePolicy, rule: BlockRule) -> Finding:
    if evidence.waived or not counts.failed:
        return _CLEARED
    floor, factor = policy.floor, compute_floor_bayes_factor(policy.floor, counts)
    max_attempts = max(min(policy.max_attempts, MAX_FLOOR_ATTEMPTS), policy.max_attempts // 2)
    remaining = max(max_attempts - counts.total, 0)
    if counts.is_below(floor):
        is_proven = factor >= FLOOR_PROOF_FACTOR or counts.add_attempts(passed=remaining).is_below(floor)
        if not remaining or (is_proven and counts.total >= MIN_FLOOR_PROOF_ATTEMPTS):
            return Finding("confirmed", rule)
    elif factor <= FUTILITY_FACTOR or not counts.add_attempts(failed=remaining).is_below(floor):
        return _CLEARED
    return Finding("pending", required_attempts=min(_get_next_total(counts.total, policy), max_attempts))


def _test_without_confirmation(evidence: ScenarioEvidence, baseline: Counts, policy: GatePolicy) -> Finding:
    counts = evidence.counts
    if not counts.failed:
        return _CLEARED
    if not baseline.failed or not (counts.passed or evidence.waived):
        return Finding("confirmed", "any_failure")
    if compute_fisher_p(baseline, counts) <= policy.scenario_level:
        return Finding("confirmed", "baseline")
    return Finding("undecided") if _get_bayes_factor(evidence, counts) > FUTILITY_FACTOR else _CLEARED


def _test_baseline(evidence: ScenarioEvidence, baseline: Counts, policy: GatePolicy) -> Finding:
    outcomes, counts = evidence.outcomes, evidence.counts
    baseline_test = build_baseline_test(evidence, baseline.total, policy)
    tests = [(baseline_test, baseline)]
    if anchor := evidence.anchor:
        tests.append(
            (SequentialTest(policy.checkpoints, policy.scenario_level * ANCHOR_SHARE, anchor.total, 0), anchor)
        )
    for total in policy.checkpoints[: bisect_right(policy.checkpoints, len(outcomes))]:
        if any(is_rejected(test, reference, count_outcomes(outcomes[:total])) for test, reference in tests):
            return Finding("confirmed", "baseline")
    factor = _get_bayes_factor(evidence, counts)
    may_be_below_floor = not baseline.failed and not evidence.waived and counts.is_below(policy.floor)
    if factor <= FUTILITY_FACTOR and not may_be_below_floor:
        return _CLEARED
    # Attempts are not spent on a drop that this baseline could not prove even if it turned out to be large.
    remaining = max(policy.checkpoints[-1] - counts.total, 0)
    passed = int(remaining * min(counts.rate, baseline.rate * PROJECTED_RATIO))
    projected = counts.add_attempts(passed, remaining - passed)
    if not remaining or not any(is_rejected(test, item, projected) for test, item in tests):
        return Finding("undecided") if factor > 1 or may_be_below_floor else _CLEARED
    return Finding("pending", required_attempts=_get_next_total(counts.total, policy, factor))


def _test_control(evidence: ScenarioEvidence, policy: GatePolicy, level: float) -> Finding:
    """The first attempts only select the scenario, so a thin or stale baseline cannot cause a block."""
    if not is_selected(evidence, policy):
        return _CLEARED
    fresh, control = evidence.outcomes[policy.repeats :], evidence.control_outcomes
    pair_counts = [total - policy.repeats for total in policy.checkpoints[1:]]
    for pair_count in pair_counts[: bisect_right(pair_counts, min(len(fresh), len(control)))]:
        p_value = compute_fisher_p(count_outcomes(control[:pair_count]), count_outcomes(fresh[:pair_count]))
        if p_value <= level * pair_count / sum(pair_counts):
            return Finding("confirmed", "control")
    initial_factor = _get_bayes_factor(evidence, count_outcomes(evidence.outcomes[: policy.repeats]))
    is_screened = initial_factor < SCREENING_FACTOR and bool(pair_counts) and not policy.is_sharded
    control_counts = count_outcomes(control[: 0 if is_screened and len(fresh) <= pair_counts[0] else len(fresh)])
    factor = _get_bayes_factor(evidence, evidence.counts, control_counts)
    if control_counts.total:  # The control alone can clear a scenario, however deep its stale baseline is.
        factor = min(factor, compute_bayes_factor(control_counts, count_outcomes(fresh)) * CONTROL_ONLY_MULTIPLIER)
    if factor <= (NOISY_FUTILITY_FACTOR if control_counts.failed else FUTILITY_FACTOR):
        return _CLEARED
    total = len(evidence.outcomes)
    if total >= policy.max_attempts and len(control) >= pair_counts[-1]:
        return Finding("undecided")
    next_total = _get_next_total(total, policy, factor / CONTROL_ACCELERATION_DIVISOR)
    return Finding("pending", None, next_total, 0 if is_screened and not fresh else next_total - policy.repeats)


def _get_bayes_factor(evidence: ScenarioEvidence, counts: Counts, control_counts: Counts = _NO_ATTEMPTS) -> float:
    """Return the evidence of a regression in `counts`: 0 unless they are below the baseline or the anchor."""
    references = [item.add_attempts(*control_counts) for item in (evidence.baseline, evidence.anchor) if item]
    factors = [compute_bayes_factor(item, counts) for item in references if item.passed and counts.is_below(item.rate)]
    return max(factors, default=0.0)


def _get_next_total(total: int, policy: GatePolicy, bayes_factor: float = 0) -> int:
    checkpoints, round_count = policy.checkpoints, 1 + bisect_right(ACCELERATION_FACTORS, bayes_factor)
    return checkpoints[min(bisect_right(checkpoints, total) + round_count, len(checkpoints)) - 1]
