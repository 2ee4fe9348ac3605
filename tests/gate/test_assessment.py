"""Properties of the gate's tests that hold for any outcomes, and the false-block bound."""

import runpy
from itertools import product
from math import comb, prod
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REPO

from personagate.gate.analysis import RunAnalysis
from personagate.gate.evidence import ScenarioEvidence
from personagate.gate.exact_tests import compute_binomial_p, compute_fisher_p, compute_stratified_p
from personagate.gate.policy import GatePolicy
from personagate.gate.sequential import SequentialTest, compute_worst_error_rate, find_threshold, is_rejected
from personagate.gate.tally import tally_run
from personagate.records.counts import Counts, compute_wilson_interval
from personagate.records.manifest import Manifest
from personagate.records.verdict import Verdict


def build_policy(**fields):
    defaults = {"floor": 0.8, "repeats": 5, "max_attempts": 80, "false_block_rate": 0.05, "scenario_count": 50}
    return GatePolicy(**defaults | fields)


BASELINES = st.sampled_from([None, *(Counts(*pair) for pair in [(3, 0), (20, 0), (19, 1), (12, 8), (490, 10)])])
EVIDENCE = st.builds(
    ScenarioEvidence,
    st.text("...x", min_size=5, max_size=40),
    BASELINES,
    st.none(),
    st.booleans(),
    st.just(""),
    st.none(),
    st.just(False),
    st.just(False),
)
POLICIES = st.builds(
    build_policy,
    floor=st.sampled_from([0, 0.5, 0.8, 1]),
    max_attempts=st.sampled_from([0, 3, 40, 80]),
    scenario_count=st.sampled_from([1, 50, 500]),
)


@settings(max_examples=60, deadline=None)
@given(st.lists(EVIDENCE, min_size=1, max_size=5), POLICIES, st.integers(0, 39))
def test_replacing_pass_with_error_keeps_block_and_never_creates_one(scenarios, policy, index):
    evidence = {str(number): item for number, item in enumerate(scenarios)}
    outcomes = scenarios[0].outcomes
    with_error = scenarios[0]._replace(outcomes=outcomes[:index] + outcomes[index:].replace(".", "?", 1))

    assert RunAnalysis(evidence | {"0": with_error}, policy).blocks == RunAnalysis(evidence, policy).blocks


@settings(max_examples=60, deadline=None)
@given(EVIDENCE, POLICIES, st.integers(0, 39))
def test_replacing_pass_with_failure_keeps_block(evidence, policy, index):
    worse = evidence._replace(outcomes=evidence.outcomes[:index] + evidence.outcomes[index:].replace(".", "x", 1))

    assert RunAnalysis({"a": worse}, policy).blocks >= RunAnalysis({"a": evidence}, policy).blocks


@given(st.lists(st.sampled_from(["pass", "fail", "error"]), min_size=1, max_size=9), st.data())
def test_tally_is_independent_of_verdict_order(statuses, data):
    manifest = Manifest(id="r", repeats=len(statuses), planned_attempts={"a": len(statuses)})
    verdicts = [
        Verdict(scenario="a", attempt=number, status=status, ending="done") for number, status in enumerate(statuses, 1)
    ]

    shuffled = tally_run(manifest, ["a"], data.draw(st.permutations(verdicts)), {}, [])

    assert shuffled.scenarios == tally_run(manifest, ["a"], verdicts, {}, []).scenarios


@pytest.fixture(scope="module")
def benchmark_module():
    return runpy.run_path(str(REPO / "benchmarks" / "gate.py"))


@settings(max_examples=30, deadline=None)
@given(st.lists(BASELINES, min_size=1, max_size=6), st.floats(0, 1), st.sampled_from([3, 12, 80]), st.booleans())
def test_confirmation_ends_within_attempt_limit(benchmark_module, baselines, rate, max_attempts, has_control):
    policy = build_policy(max_attempts=max_attempts, has_control=has_control and max_attempts > 5, scenario_count=6)
    scenarios = [ScenarioEvidence(baseline=baseline) for baseline in baselines]

    analysis = benchmark_module["run_release"](scenarios, [rate] * 6, [0.9] * 6, policy, Random(0))

    assert max(len(item.outcomes) for item in analysis.evidence.values()) <= max(max_attempts, 5)
    assert "pending" not in {assessment.status for assessment in analysis.assessments.values()}


def test_large_counts_do_not_overflow():
    policy = build_policy(max_attempts=10_000)

    assert RunAnalysis({"a": ScenarioEvidence("x" * 10_000, Counts(10**6, 0))}, policy).blocks
    assert not RunAnalysis({"a": ScenarioEvidence(".........x" * 1000, Counts(9_000, 1_000))}, policy).blocks


def test_statistics_match_reference_values():
    assert compute_wilson_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert compute_wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert compute_fisher_p(Counts(3, 1), Counts(1, 3)) == pytest.approx(17 / 70)  # Fisher's tea tasting
    assert compute_binomial_p(0.5, Counts(1, 9)) == pytest.approx(11 / 1024)
    assert compute_stratified_p([(Counts(20, 0), Counts(4, 1))] * 3) == pytest.approx(0.2**3)


def compute_error_rate_by_enumeration(test, rate):
    """Sum over every baseline and every failure count of each round, independently of the dynamic program."""
    sizes = [test.depth, *(b - a for a, b in zip((0, *test.checkpoints), test.checkpoints, strict=False))]
    error_rate = 0.0
    for failures in product(*(range(size + 1) for size in sizes)):
        baseline = Counts(test.depth - failures[0], failures[0])
        totals = [(total, sum(failures[1 : index + 2])) for index, total in enumerate(test.checkpoints)]
        if any(is_rejected(test, baseline, Counts(total - failed, failed)) for total, failed in totals):
            error_rate += prod(
                comb(n, k) * (1 - rate) ** k * rate ** (n - k) for n, k in zip(sizes, failures, strict=True)
            )
    return error_rate


@pytest.mark.parametrize(("level", "floor"), [(0.04, 0), (0.002, 0), (0.04, 0.8)])
def test_dynamic_program_matches_enumeration_and_respects_level(level, floor):
    test = SequentialTest((3, 7, 12), level, 8, floor)
    rates = [step / 25 for step in range(1, 25) if step / 25 >= floor]

    worst = max(compute_error_rate_by_enumeration(test, rate) for rate in rates)

    assert worst <= compute_worst_error_rate(test, find_threshold(test)) * 1.001 <= level
    assert floor or worst == pytest.approx(compute_worst_error_rate(test, find_threshold(test)), rel=0.02)


@pytest.mark.parametrize("has_control", [False, True])
def test_simulated_gate_ships_noisy_agent_and_blocks_halved_scenario(benchmark_module, has_control):
    measure_gate, fix_rates = benchmark_module["measure_gate"], benchmark_module["fix_rates"]
    noisy, reliable = (
        benchmark_module["Suite"](fix_rates([rate] * 10), 5 if has_control else 20, has_control) for rate in (0.8, 0.98)
    )

    assert measure_gate(noisy, benchmark_module["keep_rates"], 200).block_rate <= 0.05
    assert measure_gate(reliable, benchmark_module["scale_best_rate"](0.5), 200).block_rate >= 0.88


def test_gradual_decline_is_detected_across_accepts(benchmark_module):
    lower_all_rates = benchmark_module["lower_all_rates"]

    numbers = benchmark_module["simulate_decline"]([0.98] * 50, lambda number: lower_all_rates(number / 200), 4)

    assert max(numbers) <= 20  # ten points


@pytest.mark.slow
@pytest.mark.parametrize("bound", [0.01, 0.05, 0.1])
def test_bound_holds_on_random_suites(benchmark_module, bound):
    random = Random(7)
    for _ in range(5):
        suite, description = benchmark_module["draw_suite"](random, bound)

        block_rate = benchmark_module["measure_gate"](suite, benchmark_module["keep_rates"], 300).block_rate

        assert compute_binomial_p(1 - bound, Counts(300 - round(block_rate * 300), round(block_rate * 300))) > 0.01, (
            description
        )
