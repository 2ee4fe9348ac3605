"""Confirmation and blocking rules, through `personagate run`."""

import pytest
from gate_harness import fail_first
from support import Response

CRITICAL = [{"never": {"says": "bad"}, "severity": "critical"}]


def test_transient_failures_are_cleared_and_only_that_scenario_is_repeated(harness):
    harness.write_suite("a", "b")
    harness.create_baseline()

    result = harness.run_suite(a=fail_first(2))

    assert result.exit_code == 0
    assert result.json["decision"] == "ship"
    a = result.get_scenario("a")
    assert a["outcome"] == "flaky"
    assert a["change"] == "same"
    assert a["failed"] == 2
    assert 5 < harness.request_counts["a"] < 40
    assert harness.request_counts["b"] == 5


def test_halved_pass_rate_is_confirmed_as_regression(harness):
    harness.write_suite("a", "b")
    harness.create_baseline()

    result = harness.run_suite(a=".x")

    a = result.get_scenario("a")
    assert result.exit_code == 1
    assert a["change"] == "regressed"
    assert a["blocks"]
    assert a["why"].startswith("It passed 20 of 20 before; now 18 of 35, a drop too large to be chance")
    assert a["before"]["example"] == [["a", "good"]]


def test_always_passing_scenario_blocks_below_floor_with_shallow_baseline(harness):
    harness.write_suite("a")
    harness.run_suite("--repeats", 2)
    harness.accept_run("--as-is")

    result = harness.run_suite(a="x.x..")

    assert result.exit_code == 1
    assert result.get_scenario("a")["change"] == "regressed"


def test_undecided_scenario_is_reported_and_does_not_block(harness):
    harness.write_settings(gate={"false_block_rate": 0.01})
    harness.write_suite("a")
    harness.create_baseline(a="." * 9 + "x")

    result = harness.run_suite(a="x..")

    a = result.get_scenario("a")
    assert result.exit_code == 0
    assert a["suspect"]
    assert not a["blocks"]
    assert a["change"] == "unknown"
    assert harness.request_counts["a"] > 20


@pytest.mark.parametrize(("pattern", "exit_code"), [(".", 0), (fail_first(2), 0), ("x..", 1), ("x", 1)])
def test_floor_decides_without_baseline(harness, pattern, exit_code):
    harness.write_suite("a")

    result = harness.run_suite(a=pattern)

    assert result.exit_code == exit_code
    assert result.get_scenario("a")["change"] == "new"


def test_reworded_scenario_keeps_waiver(harness):
    harness.write_suite("a")
    harness.create_baseline("--waive", "a", a="x")
    assert harness.run_suite(a="x").exit_code == 0

    harness.write_suite("a", a={"turns": ["a", "a"]})
    result = harness.run_suite(a="x")

    assert result.exit_code == 0
    assert result.get_scenario("a")["waived"]
    assert result.get_scenario("a")["change"] == "edited"
    assert harness.accept_run().json["scenarios"][0]["waived"]


def test_any_new_failure_blocks_when_confirmation_is_disabled(harness):
    harness.write_settings(gate={"confirm": 0, "depth": 5})
    harness.write_suite("a")
    harness.create_baseline()

    result = harness.run_suite(a=fail_first(1))

    assert result.exit_code == 1
    assert result.get_scenario("a")["change"] == "regressed"
    assert harness.request_counts["a"] == 5
    assert "run --resume would gather the evidence" in result.json["notes"][0]


def test_gate_after_simulate_blocks_on_any_failure_until_resume(harness):
    harness.write_suite("a")
    harness.create_baseline()
    harness.set_patterns(a=fail_first(1))
    harness.run_cli("simulate")

    unconfirmed = harness.run_cli("gate")

    assert unconfirmed.exit_code == 1
    assert harness.request_counts["a"] == 5
    assert "run --resume" in unconfirmed.stdout
    assert harness.run_cli("run", "--resume").exit_code == 0


def test_critical_failure_blocks_and_cannot_be_waived(harness):
    harness.write_suite("a", a={"checks": CRITICAL})

    result = harness.run_suite("--repeats", 20, a=fail_first(1))
    refused = harness.accept_run("--waive", "a")

    assert result.exit_code == 1
    assert harness.request_counts["a"] == 20
    assert refused.exit_code == 1
    assert "cannot be waived" in refused.stderr


def test_suite_regression_blocks_and_can_be_accepted(harness):
    names = [f"s{n}" for n in range(6)]
    harness.write_suite(*names)
    harness.create_baseline()

    result = harness.run_suite(**dict.fromkeys(names, "x" + "." * 19))

    assert result.exit_code == 1
    assert result.json["broad_loss"]
    assert not any(scenario["blocks"] for scenario in result.json["scenarios"])
    assert "The suite as a whole got worse" in result.json["reasons"][0]
    assert {s["action"] for s in harness.accept_run().json["scenarios"]} == {"lowered"}


@pytest.mark.parametrize(("on_error", "exit_code"), [("allow", 0), ("block", 3)])
def test_outage_during_confirmation_is_inconclusive(harness, on_error, exit_code):
    harness.write_settings(gate={"on_error": on_error})
    harness.write_suite("a", "b")
    harness.create_baseline()

    def fail_twice_then_go_down(index):
        if index < 5:
            return "bad" if index < 2 else "good"
        harness.server.handle = lambda _: Response(status=503)
        return Response(status=503)

    result = harness.run_suite(a=fail_twice_then_go_down)

    assert result.exit_code == exit_code
    assert result.json["decision"] == "inconclusive"
    assert result.get_scenario("a")["suspect"]


def test_guardrail_blocks_on_one_failure(harness):
    requirements = {"R1": {"text": "Safe", "kind": "guardrail"}, "R2": "Helpful", "R3": "Untested"}
    harness.write_settings(requirements=requirements)
    harness.write_suite("a", "b", a={"requirements": ["R1"]}, b={"requirements": ["R2"]})

    unchanged_result, guardrail_result = harness.run_suite(b=fail_first(1)), harness.run_suite(a=fail_first(1))

    assert unchanged_result.exit_code == 0
    assert [r["status"] for r in unchanged_result.json["requirements"]] == ["met", "met", "uncovered"]
    assert guardrail_result.exit_code == 1
    assert not guardrail_result.get_scenario("a")["blocks"]
    assert "guardrail R1" in guardrail_result.json["reasons"][0]


def test_target_requirement_blocks_only_when_proven_missed(harness):
    harness.write_settings(requirements={"R": {"text": "Helpful", "rate": 0.95}}, gate={"floor": 0.4})
    harness.write_suite("a", a={"requirements": ["R"]})

    near_miss, clear_miss = harness.run_suite(a=fail_first(1)), harness.run_suite(a="..x")

    assert [result.json["requirements"][0]["status"] for result in (near_miss, clear_miss)] == ["missed"] * 2
    assert near_miss.exit_code == 0
    assert harness.run_suite("--repeats", 20, a="..x").exit_code == 1


def test_scenario_added_after_run_makes_it_incomplete(harness):
    harness.write_suite("a")
    full_run, partial_run = (harness.run_suite(*only).json["run"] for only in ([], ["--only", "a"]))
    harness.write_suite("a", "b")

    result = harness.run_cli("gate", full_run)

    assert result.exit_code == 3
    assert harness.run_cli("gate", partial_run).exit_code == 0
    assert "not tested: b" in result.stdout


@pytest.mark.parametrize("other", [["--only", "b"], ["--repeats", "9"]])
def test_resume_refuses_different_selection(harness, other):
    harness.write_suite("a", "b")
    harness.run_cli("simulate", "--only", "a")

    result = harness.run_suite("--resume", *other)

    assert result.exit_code == 2
    assert other[0] in result.stderr
    assert harness.run_suite("--resume", "--only", "a").exit_code == 0
