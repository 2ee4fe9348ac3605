"""Estimates what the gate can detect and what it costs, by seeded simulation of the gate's own tests."""

from collections import Counter
from collections.abc import Iterator, Mapping
from copy import replace
from functools import lru_cache
from math import log2
from random import Random
from statistics import fmean

from personagate.common.text import format_count, format_list, format_percent
from personagate.gate.evidence import FAIL, PASS, ScenarioEvidence
from personagate.gate.policy import GatePolicy
from personagate.gate.scenario_tests import build_baseline_test, run_scenario_tests
from personagate.gate.statistics import PRIOR_FAILURES, PRIOR_PASSES
from personagate.records.counts import Counts
from personagate.records.power import PowerAnalysis, ScenarioPower

DETECTION_PROBABILITY = 0.8
DETECTION_SAMPLES, BISECTION_STEPS = 200, 6
DECISIVE_EXCESS = 3.0  # blocks above or below the expected number, at which sampling stops early
COST_SAMPLES, MIN_COST_SAMPLES, MAX_COST_SAMPLES = 2000, 10, 300  # for the whole suite, and for one baseline
NEW_SCENARIO_RATE = 0.98  # assumed without a baseline
SELECTED_SHARE = 0.15  # of the scenarios, assumed to share the control's significance level
MAX_SIMULATED_DEPTH = 320


def estimate_conversations(evidence: Mapping[str, ScenarioEvidence], policy: GatePolicy) -> dict[str, float]:
    """Return the expected conversations of an unchanged agent by scenario id, with confirmation and the control."""
    simplified = {scenario_id: _simplify_evidence(item) for scenario_id, item in evidence.items()}
    means = {}
    for item, scenario_count in Counter(simplified.values()).items():
        sample_count = min(max(COST_SAMPLES * scenario_count // len(evidence), MIN_COST_SAMPLES), MAX_COST_SAMPLES)
        random = Random(0)
        rates = (_draw_rate(item.baseline, random) for _ in range(sample_count))
        means[item] = fmean(_simulate_scenario(item, policy, rate, rate, random)[1] for rate in rates)
    return {scenario_id: means[item] for scenario_id, item in simplified.items()}


def compute_power(evidence: Mapping[str, ScenarioEvidence], policy: GatePolicy, depth: int) -> PowerAnalysis:
    """Return what the gate detects for `evidence`, which has no attempts yet. `depth` is `gate.depth`."""
    conversations = estimate_conversations(evidence, policy)
    simplified = {scenario_id: _simplify_evidence(item) for scenario_id, item in evidence.items()}
    drops = {scenario_id: _find_detectable_drop(item, policy) for scenario_id, item in simplified.items()}
    # The alternatives are estimated for the median scenario, as if `accept` had given it a baseline.
    typical = sorted(drops, key=lambda key: drops[key] or 1.0)[(len(drops) - 1) // 2] if drops else ""
    typical_evidence = simplified.get(typical, ScenarioEvidence())
    counts = typical_evidence.baseline or Counts(max(depth, 1), 0)
    deeper_total = max(2 * counts.total, depth)
    deeper = _simplify_evidence(typical_evidence._replace(baseline=_scale_counts(counts, deeper_total)))
    can_confirm = policy.max_attempts > policy.repeats
    control_drop = (
        _find_detectable_drop(typical_evidence._replace(baseline=counts), replace(policy, has_control=True))
        if can_confirm
        else None
    )
    analysis = PowerAnalysis(
        false_block_rate=policy.false_block_rate if policy.max_attempts else None,
        assumes_floor=bool(policy.max_attempts)
        and not policy.has_control
        and any(
            build_baseline_test(item, item.baseline.total, policy).floor
            for item in set(simplified.values())
            if item.baseline and not item.baseline.failed
        ),
        has_control=policy.has_control,
        detection_probability=DETECTION_PROBABILITY,
        expected_conversations=sum(conversations.values()),
        scenarios=[
            ScenarioPower(
                id=scenario_id,
                baseline_attempts=item.baseline.total if item.baseline else 0,
                baseline_rate=item.baseline.rate if item.baseline else None,
                detectable_drop=drops[scenario_id],
                expected_conversations=conversations[scenario_id],
            )
            for scenario_id, item in evidence.items()
        ],
        detectable_drop=drops.get(typical),
        detectable_drop_with_deeper_baseline=_find_detectable_drop(deeper, replace(policy, has_control=False)),
        detectable_drop_with_control=control_drop,
        notes=[],
    )
    analysis.notes = list(_describe_power(analysis, policy, typical_evidence.baseline, deeper_total))
    return analysis


def _describe_power(
    analysis: PowerAnalysis, policy: GatePolicy, baseline: Counts | None, deeper_total: int
) -> Iterator[str]:
    floor, rate = format_percent(policy.floor), baseline.rate if baseline else 1.0

    def describe_drop(drop: float | None) -> str:
        return f"a drop from {format_percent(rate)} to {format_percent(rate - drop)}" if drop else "no drop"

    if analysis.false_block_rate is None:
        yield "gate.confirm is 0, so any new failure blocks, and there is no limit on false blocks."
    elif any(scenario.baseline_attempts for scenario in analysis.scenarios):
        condition = (
            f", provided that unwaived scenarios truly pass at least {floor} (the baseline is thin)"
            if analysis.assumes_floor
            else ""
        )
        yield f"An unchanged agent is blocked in at most {analysis.false_block_rate * 100:g}% of runs{condition}."
    if new_count := sum(not scenario.baseline_attempts for scenario in analysis.scenarios):
        yield (
            f"There is no baseline for {format_count(new_count, 'scenario')}: each must pass {floor} of its "
            "attempts, and a smaller loss goes unseen."
        )
    subject = "In a typical scenario, the gate" if baseline else "Until you accept a baseline, that rule"
    yield (
        f"{subject} detects {describe_drop(analysis.detectable_drop)} in "
        f"{format_percent(DETECTION_PROBABILITY)} of runs."
    )
    if blind_ids := [scenario.id for scenario in analysis.scenarios if scenario.detectable_drop is None]:
        yield f"Even a complete failure could go undetected in: {format_list(blind_ids)}."
    if not policy.has_control and analysis.false_block_rate is not None:
        yield (
            f"A baseline of {deeper_total:,} attempts would detect "
            f"{describe_drop(analysis.detectable_drop_with_deeper_baseline)}. A control would detect "
            f"{describe_drop(analysis.detectable_drop_with_control)}, and tell a regression from a provider's "
            "drift. Smaller drops need more gate.repeats."
        )


@lru_cache(maxsize=1 << 10)
def _find_detectable_drop(evidence: ScenarioEvidence, policy: GatePolicy) -> float | None:
    reference_rate = evidence.baseline.rate if evidence.baseline else 1.0

    def is_detected(rate: float) -> bool:
        random, excess = Random(0), 0.0
        for _ in range(DETECTION_SAMPLES):
            excess += _simulate_scenario(evidence, policy, rate, reference_rate, random)[0] - DETECTION_PROBABILITY
            if abs(excess) > DECISIVE_EXCESS:
                break
        return excess >= 0

    if not is_detected(0.0):
        return None
    low, high = 0.0, reference_rate
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_detected(middle) else (low, middle)
    return round(reference_rate - low, 2)


def _simulate_scenario(
    evidence: ScenarioEvidence, policy: GatePolicy, rate: float, control_rate: float, random: Random
) -> tuple[bool, int]:
    """Return whether one simulated run of a scenario blocks, and its number of conversations."""
    level = policy.all_scenarios_level / max(policy.scenario_count * SELECTED_SHARE, 1)
    total, control_total = policy.repeats, 0
    while True:
        evidence = evidence._replace(
            outcomes=extend_outcomes(evidence.outcomes, total, rate, random),
            control_outcomes=extend_outcomes(evidence.control_outcomes, control_total, control_rate, random),
        )
        finding = run_scenario_tests(evidence, policy, level)
        if finding.status != "pending":
            return finding.status == "confirmed", len(evidence.outcomes) + len(evidence.control_outcomes)
        total, control_total = finding.required_attempts, finding.required_control_attempts


def extend_outcomes(outcomes: str, total: int, rate: float, random: Random) -> str:
    """Return `outcomes` with simulated attempts at the pass `rate` appended, up to `total`."""
    return outcomes + "".join([PASS if random.random() < rate else FAIL for _ in range(total - len(outcomes))])


def _draw_rate(baseline: Counts | None, random: Random) -> float:
    if baseline is None:
        return NEW_SCENARIO_RATE
    # A baseline without failures is most often a deterministic scenario, so its prior failures are halved.
    return random.betavariate(baseline.passed + PRIOR_PASSES, baseline.failed + PRIOR_FAILURES / 2)


def _simplify_evidence(evidence: ScenarioEvidence) -> ScenarioEvidence:
    """Round a pooled baseline's depth down to 20 times a power of 2, so that similar ones share a simulation."""
    baseline = evidence.baseline
    if baseline and baseline.total > 20:
        depth = min(20 << int(log2(baseline.total / 20)), MAX_SIMULATED_DEPTH)
        baseline = _scale_counts(baseline, depth)
    return ScenarioEvidence(baseline=baseline, waived=evidence.waived)


def _scale_counts(counts: Counts, total: int) -> Counts:
    failed = round(counts.failed * total / counts.total)
    return Counts(total - failed, failed)
