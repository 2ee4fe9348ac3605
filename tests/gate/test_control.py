"""Decisions against a live control, and what `check` says that the gate can detect."""

import pytest
from gate_harness import GOOD_REPLY_CHECK, PatternAgent, fail_first
from support import Response


@pytest.fixture
def control(harness, start_agent):
    control = PatternAgent(start_agent)
    harness.write_settings(control={"url": control.server.url})
    harness.write_suite("a", "b", "c")
    harness.create_baseline()
    return control


def test_first_baseline_needs_no_top_up_and_passing_run_leaves_control_idle(harness, control):
    result = harness.run_suite()

    assert set(harness.read_counts().values()) == {(5, 0)}
    assert result.json["control"]["used"]
    assert control.request_counts["a"] == 0


def test_regression_against_control_blocks_and_links_control_transcript(harness, control):
    result = harness.run_suite(a=".x")

    scenario = result.get_scenario("a")
    assert result.exit_code == 1
    assert scenario["change"] == "regressed"
    assert scenario["control"]["passed"] == control.request_counts["a"] == harness.request_counts["a"] - 5
    assert harness.project.get_latest_run().control.read_verdict(scenario["control"]["transcript"]).status == "pass"


@pytest.mark.parametrize("pattern", ["x.", pytest.param("x", marks=pytest.mark.slow)])
def test_drop_on_both_sides_is_drift_and_can_be_accepted(harness, control, pattern):
    control.set_patterns(a=pattern, b=pattern)

    result = harness.run_suite(a=pattern, b=pattern)

    assert result.json["decision"] == "ship"
    assert result.json["drifted"] == ["a", "b"]
    assert harness.accept_run("--waive", "*").exit_code == 0
    assert {key: entry.waived for key, entry in harness.read_entries().items()} == {"a": True, "b": True, "c": False}


def test_critical_failure_blocks_even_if_control_has_it(harness, control):
    harness.write_suite("a", a={"checks": [{"never": {"says": "bad"}, "severity": "critical"}]})
    control.set_patterns(a="x")

    assert harness.run_suite(a=fail_first(1)).exit_code == 1


def test_unreachable_control_falls_back_on_baseline(harness, control):
    control.server.stop()

    result = harness.run_suite(a="x")

    assert result.exit_code == 1
    assert not result.json["control"]["used"]
    assert "the stored baseline decided" in result.json["notes"][0]


@pytest.mark.parametrize(("is_control_down", "exit_code"), [(False, 1), (True, 0)])
def test_candidate_that_is_down_blocks_unless_control_is_down_too(harness, control, is_control_down, exit_code):
    harness.server.handle = lambda _: Response(status=503)
    if is_control_down:
        control.server.handle = harness.server.handle

    result = harness.run_suite()

    assert result.exit_code == exit_code
    assert result.json["decision"] == ("inconclusive" if is_control_down else "block")


def test_merged_shards_decide_against_control(harness, control):
    control.set_patterns(a="x.")
    paths = [harness.run_suite("--shard", f"{index}/2", a="x.", b="x").json["path"] for index in (1, 2)]

    result = harness.run_cli("merge", "--json", *paths)

    assert [scenario["change"] for scenario in result.json["scenarios"]] == ["drifted", "regressed", "same"]
    assert result.json["incomplete"] == []


def test_check_reports_bound_detectable_drop_and_conversations(harness):
    harness.write_suite("a", "b")
    harness.create_baseline("--waive", "b", b="x")

    power = harness.run_cli("check", "--json").json["power"]

    drops = {scenario["id"]: scenario["detectable_drop"] for scenario in power["scenarios"]}
    assert power["false_block_rate"] == 0.05
    assert 0.1 < drops["a"] < 0.5
    assert drops["b"] is None
    assert power["detectable_drop_with_deeper_baseline"] < drops["a"]
    assert power["expected_conversations"] == pytest.approx(harness.run_suite(b="x").json["conversations"], rel=0.2)


def test_added_check_that_control_fails_does_not_hide_regression(harness, control):
    added_check = {"never": {"says": "um"}, "severity": "major"}
    harness.write_suite("a", "b", "c", a={"checks": [GOOD_REPLY_CHECK, added_check]})
    control.set_patterns(a=lambda _: "um, good")

    result = harness.run_suite(a="x")

    assert result.exit_code == 1
    assert result.get_scenario("a")["change"] == "regressed"


def test_control_with_settings_of_candidate_is_ignored(harness, control):
    result = harness.run_suite("--control-url", harness.server.url, a="x")

    assert result.exit_code == 1
    assert result.json["control"] is None
    assert "same settings" in result.stderr


def test_control_added_by_branch_needs_approval_unless_it_is_an_option(harness, start_agent):
    control_url = start_agent(lambda *_: "good").url
    harness.write_suite("a")
    harness.create_baseline("--as-is")
    harness.commit_all()
    assert harness.run_suite("--baseline-ref", "main", "--control-url", control_url).exit_code == 0
    harness.write_settings(control={"url": control_url})

    result = harness.run_suite("--baseline-ref", "main")

    assert result.exit_code == 1
    assert [change["subject"] for change in result.json["weakenings"]] == ["control"]
    assert harness.accept_run().exit_code == 0
    harness.commit_all()
    assert harness.run_cli("gate").exit_code == 0
