"""Error rates of the run-wide attribution, on simulated verdicts. The attempts follow the attribution's own plan."""

import random

import pytest

from personagate.gate.attribution import FaultEvidence
from personagate.records.manifest import Manifest
from personagate.records.transcript import Fault
from personagate.records.verdict import Verdict


def find_blamed_groups(seed, fault_rates, probe_fault_rate, turn_count=1):
    """Simulate 5 attempts with 2 retries for each of `fault_rates`, which are per request."""
    generator, evidence = random.Random(seed), FaultEvidence()
    executed, planned = dict.fromkeys(fault_rates, 0), dict.fromkeys(fault_rates, 5)
    while planned:
        for scenario_id, total in planned.items():
            for attempt in range(executed[scenario_id] + 1, total + 1):
                for retry in range(3):
                    turns = range(1, turn_count + 1)
                    turn = next((turn for turn in turns if generator.random() < fault_rates[scenario_id]), None)
                    fault = turn and Fault(source="infrastructure", kind="outage", detail="502", turn=turn)
                    if fault:
                        fault.probe_answered = generator.random() >= probe_fault_rate
                    fields = {"scenario": scenario_id, "attempt": attempt, "retry": retry, "fault": fault}
                    latencies = [0.1] * (turn - 1 if turn else turn_count)
                    evidence.add_verdict(Verdict(**fields, status="pass", ending="done", latencies=latencies))
                    if not fault:
                        break
        executed |= planned
        attribution = evidence.attribute_faults(Manifest(id="run"))
        planned = attribution.plan_attempts(executed, 80)
    return attribution.concentrated


@pytest.mark.parametrize("run_count", [20, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("scenario_count", "rate", "turn_count"),
    [(1, 0.3, 1), (2, 0.3, 1), (4, 0.5, 1), (10, 0.1, 3), (10, 0.3, 1), (50, 0.05, 1)],
)
def test_even_outage_is_blamed_in_at_most_1_percent_of_runs(scenario_count, rate, turn_count, run_count):
    fault_rates = {f"s{index}": rate for index in range(scenario_count)}

    blamed_count = sum(bool(find_blamed_groups(seed, fault_rates, rate, turn_count)) for seed in range(run_count))

    assert blamed_count <= 0.01 * run_count


@pytest.mark.parametrize(
    ("scenario_count", "affected_count"),
    [(1, 1), (10, 1), (10, 5), (4, 3), pytest.param(50, 25, marks=pytest.mark.slow)],
)
def test_faults_on_half_of_some_scenarios_requests_are_blamed_on_those_scenarios(scenario_count, affected_count):
    fault_rates = {f"s{index}": 0.5 * (index < affected_count) for index in range(scenario_count)}

    results = [find_blamed_groups(seed, fault_rates, 0) for seed in range(100)]

    assert sum(map(bool, results)) >= 85
    assert all(fault_rates[scenario_id] for blamed in results for scenario_id in blamed)
