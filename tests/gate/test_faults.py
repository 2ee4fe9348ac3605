"""Fault attribution and labels, on stored runs decided by `personagate gate`."""

import json

import pytest
from support import SHARED, needs_shared

from personagate.config.scenario import Scenario
from personagate.records.label import Comment, Label
from personagate.records.manifest import StopReason
from personagate.records.transcript import Fault
from personagate.records.verdict import TOOL_CALLS, CheckResult, Verdict, Vote
from personagate.storage.run_store import RunStore

PASS = {"status": "pass"}
FAIL = {"status": "fail", "judge_passed": False, "reason": "It did not help."}
PENDING = {"status": "pending"}


def build_checks(passed, severity="major", **fields):
    return [CheckResult(description="never says no", severity=severity, passed=passed, **fields)]


def build_fault(kind, source="infrastructure", **fields):
    status = "fail" if source == "agent" else "error"
    fault = Fault(source=source, kind=kind, detail=f"It met {kind}.")
    return {"status": status, "fault": fault, "reason": fault.detail, **fields}


def build_votes(passed):
    return [Vote(index=0, model="m", request_fingerprint="", passed=passed, error=None if passed else "Not JSON.")]


CRITICAL = {"status": "fail", "has_critical_failure": True, "checks": build_checks(False, "critical")}
UNREADABLE = {"status": "error", "judge_error": "unusable", "votes": build_votes(None)}
MISSING_TOOLS = {"required_inputs": [TOOL_CALLS], "missing_inputs": [TOOL_CALLS]}


@pytest.fixture
def decide_run(project):
    """Store and decide a run. Each attempt is a dictionary of verdict fields, or a list with one per retry."""

    def store_and_decide(manifest=(), labels=(), **scenarios):
        planned = {name: len(attempts) for name, attempts in scenarios.items()}
        run = RunStore.create(
            project.path / ".personagate" / "runs",
            [Scenario(id=name, goal="Help.") for name in scenarios],
            **{"planned_attempts": planned, "repeats": 5, **dict(manifest)},
        )
        for name, attempts in scenarios.items():
            for number, attempt in enumerate(attempts, 1):
                for retry, fields in enumerate(attempt if isinstance(attempt, list) else [attempt]):
                    identity = {"scenario": name, "attempt": number, "retry": retry}
                    verdict = Verdict(ending="done", **identity, **fields)
                    run.save_verdict(verdict)
                    for reviewer, status in enumerate(dict(labels).get(name, [])):
                        label = Label(transcript=verdict.key, reviewer=str(reviewer), status=status)
                        run.save_label(label)
        return project.run_cli("gate", "--json")

    return store_and_decide


def assert_decision(result, exit_code, decision):
    assert result.exit_code == exit_code
    assert result.json["decision"] == decision


@pytest.mark.parametrize("source", ["agent", "infrastructure"])
@pytest.mark.parametrize("kind", ["status", "empty", "no_reply", "error_reply"])
def test_fault_in_every_scenario_exits_2(decide_run, kind, source):
    result = decide_run(a=[build_fault(kind, source)] * 2, b=[build_fault(kind, source)])

    assert_decision(result, 2, "inconclusive")
    assert f"It met {kind}." in result.json["setup_errors"][0]
    assert result.get_scenario("a")["outcome"] == "error"
    assert result.json["pass_rate"] is None


@pytest.mark.parametrize(("on_error", "exit_code"), [("allow", 0), ("block", 3)])
@pytest.mark.parametrize("fault_fields", [build_fault("timeout", "agent"), build_fault("outage"), build_fault("model")])
def test_on_error_sets_exit_code_of_outage(decide_run, project, fault_fields, on_error, exit_code):
    project.write_file("personagate.yaml", {"gate": {"on_error": on_error}})

    assert_decision(decide_run(a=[fault_fields], b=[fault_fields]), exit_code, "inconclusive")


def test_reproduced_fault_in_one_scenario_is_failure(decide_run):
    attempt = [build_fault("status", retried=True), build_fault("status", "agent")]

    result = decide_run(a=[attempt], b=[PASS])

    assert result.exit_code == 1
    assert result.json["decision"] == "block"
    assert result.get_scenario("a")["failed"] == 1
    assert result.json["retried"] == 1


def test_fault_followed_by_passing_retry_is_ignored(decide_run):
    result = decide_run(a=[[build_fault("setup", retried=True), PASS]], b=[[build_fault("timeout", "agent"), PASS]])

    assert_decision(result, 0, "ship")


@pytest.mark.parametrize("fault_fields", [build_fault("outage"), build_fault("role_swap", "simulator")])
def test_retry_does_not_hide_critical_failure(decide_run, fault_fields):
    result = decide_run(a=[[fault_fields | CRITICAL | {"retried": True}, PASS], *[PASS] * 9])

    assert result.exit_code == 1
    assert result.json["decision"] == "block"
    assert result.get_scenario("a")["failed"] == 1


def test_critical_failure_counts_when_every_attempt_times_out(decide_run):
    assert_decision(decide_run(a=[build_fault("timeout", "agent") | CRITICAL]), 1, "block")


@pytest.mark.parametrize(
    ("attempts", "outcome"),
    [
        ([PASS, build_fault("outage")], "pass"),
        ([PASS, build_fault("outage"), build_fault("outage")], "error"),
        ([FAIL, build_fault("outage"), build_fault("outage")], "fail"),
        ([PASS, FAIL], "flaky"),
    ],
)
def test_outcome_is_error_when_nothing_failed_and_most_attempts_are_unscored(decide_run, attempts, outcome):
    assert decide_run(a=attempts).get_scenario("a")["outcome"] == outcome


@pytest.mark.parametrize(
    ("last", "command"),
    [(PENDING, "personagate judge"), ([], "--resume"), (build_fault("outage", retried=True), "--resume")],
)
def test_unfinished_run_exits_3_and_names_next_command(decide_run, last, command):
    result = decide_run(a=[PASS, PASS, PASS, last])

    assert_decision(result, 3, "inconclusive")
    assert command in result.json["incomplete"][0]


@pytest.mark.parametrize(("kind", "exit_code"), [("setup", 2), ("outage", 0), ("budget", 3), ("interrupted", 3)])
def test_stop_reason_determines_exit_code(decide_run, kind, exit_code):
    result = decide_run({"stop": StopReason(kind=kind, message="It stopped.")}, a=[PASS, [], []])

    assert_decision(result, exit_code, "inconclusive")
    assert result.json["reasons"][0].startswith("It stopped.")


def test_exit_code_precedence_is_2_1_3(decide_run):
    assert decide_run(a=[CRITICAL], b=[build_fault("setup")], c=[PENDING]).exit_code == 2
    assert decide_run(a=[CRITICAL], c=[PENDING]).exit_code == 1


def test_pending_scenario_exits_3_when_budget_is_exhausted(decide_run):
    stopped = {"stop": StopReason(kind="budget", message="The budget is spent."), "confirmation_enabled": True}

    result = decide_run(stopped, a=[PASS, FAIL, FAIL, PASS, PASS, [], []])

    assert result.exit_code == 3
    assert result.json["decision"] == "inconclusive"
    assert result.get_scenario("a")["suspect"]


@pytest.mark.parametrize("passed", [True, False])
def test_check_input_missing_from_whole_run_exits_2(decide_run, passed):
    attempt = {"status": "pass" if passed else "fail", "checks": build_checks(passed, **MISSING_TOOLS)}

    without_tools = decide_run(a=[attempt], b=[PASS])
    with_tools = decide_run(a=[attempt], b=[PASS | {"has_visible_tools": True}])

    assert without_tools.exit_code == 2
    assert without_tools.json["decision"] == "inconclusive"
    assert without_tools.get_scenario("a")["outcome"] == "error"
    assert "target.tools" in without_tools.json["setup_errors"][0]
    assert with_tools.exit_code == (0 if passed else 1)


def test_outage_is_not_reported_as_missing_check_input(decide_run):
    result = decide_run(a=[build_fault("outage", checks=build_checks(None, **MISSING_TOOLS))])

    assert result.json["setup_errors"] == []
    assert result.json["decision"] == "inconclusive"


def test_judge_or_simulator_that_always_fails_exits_2(decide_run):
    assert decide_run(a=[UNREADABLE]).exit_code == 2
    assert_decision(decide_run(a=[UNREADABLE], b=[PASS | {"votes": build_votes(True)}]), 3, "inconclusive")
    assert decide_run(a=[UNREADABLE | {"judge_error": "outage"}]).exit_code == 0
    assert decide_run(a=[build_fault("role_swap", "simulator")]).exit_code == 2


def test_run_without_scenarios_does_not_ship(decide_run):
    assert_decision(decide_run({"skipped_ids": ["a"]}), 2, "inconclusive")
    partly = decide_run({"skipped_ids": ["a"]}, b=[PASS]).json
    assert partly["skipped"] == ["a"]
    assert [s["id"] for s in partly["scenarios"]] == ["b"]


def test_result_notes_when_all_lookups_failed(decide_run):
    result = decide_run(a=[PASS | {"all_lookups_failed": True}], b=[PASS])

    assert any("in a. The test data may not exist" in note for note in result.json["notes"])


@pytest.mark.parametrize(
    ("verdict", "labels", "exit_code", "label_effect"),
    [
        (PASS, ["fail"], 1, "overruled"),
        (FAIL, ["pass"], 0, "overruled"),
        (FAIL | {"has_critical_failure": True}, ["pass"], 0, "overruled"),
        (FAIL, ["fail"], 1, "confirmed"),
        (FAIL, ["pass", "fail"], 1, "disputed"),
        (FAIL, ["skip"], 1, None),
        (PENDING, ["pass"], 0, "decided"),
        (UNREADABLE, ["pass"], 0, "decided"),
        (CRITICAL, ["pass"], 1, "disputed"),
    ],
)
def test_label_overrides_verdict_except_critical_check(decide_run, project, verdict, labels, exit_code, label_effect):
    result = decide_run(labels={"a": labels}, a=[verdict])

    assert result.exit_code == exit_code
    assert result.get_scenario("a")["attempts"][0]["person"] == label_effect
    assert next(project.get_latest_run().iter_verdicts()).status == verdict["status"]


def test_label_cannot_pass_interrupted_conversation(decide_run):
    assert decide_run(labels={"a": ["pass"]}, a=[build_fault("outage")]).json["decision"] == "inconclusive"


def test_require_validated_applies_only_to_judged_runs(decide_run, project):
    project.write_file("personagate.yaml", {"gate": {"require_validated": True}})

    assert_decision(decide_run({"judge_fingerprint": "j"}, a=[PASS | {"judge_passed": True}]), 2, "inconclusive")
    assert_decision(decide_run(a=[PASS]), 0, "ship")


@pytest.mark.slow
@needs_shared
def test_tau_bench_matches_published_pass_hat_k(project):
    data = SHARED / "data" / "tau-airline.jsonl.gz"
    project.run_cli("import", data, "--scenario-field", "task_id", "--label-field", "reward")

    result = project.run_cli("gate", "--json").json

    assert result["pass_hat_k"] == pytest.approx({"1": 0.42, "2": 0.273, "3": 0.22, "4": 0.2}, abs=5e-4)
    assert result["pass_at_k"]["4"] == pytest.approx(0.72)
    assert sum(scenario["outcome"] == "flaky" for scenario in result["scenarios"]) == 26


def write_baseline(project, address=None):
    entry = {"id": "a", "passed": 18, "failed": 2, "scenario": Scenario(id="a", goal="Help.").fingerprint}
    entry |= {"run": "earlier", "by": "Ada", "reason": "fine", "at": "2026"}
    baseline = {"format": 2, "address": address} if address else {"format": 1}
    project.write_file("personagate.baseline.json", json.dumps(baseline | {"scenarios": [entry]}))


@pytest.mark.parametrize(
    ("kind", "manifest", "accepted_address", "exit_code"),
    [
        ("outage", {}, "known", 0),
        ("outage", {}, None, 0),
        ("outage", {}, "other", 3),
        ("unreachable", {}, "known", 0),
        ("unreachable", {"is_loopback": True}, "known", 3),
        ("model", {}, "other", 0),
        ("rate_limit", {}, "known", 3),
    ],
)
def test_only_known_outages_exit_0_by_default(decide_run, project, kind, manifest, accepted_address, exit_code):
    write_baseline(project, accepted_address)

    result = decide_run({"address_fingerprint": "known", **manifest}, a=[build_fault(kind)] * 2)

    assert_decision(result, exit_code, "inconclusive")
    assert result.json["outage"] == (exit_code == 0)


def test_agent_outage_without_baseline_exits_3(decide_run):
    assert_decision(decide_run(a=[build_fault("outage")]), 3, "inconclusive")


def test_one_failure_before_outage_is_inconclusive(decide_run, project):
    stop = StopReason(kind="outage", message="The agent is down.", source="agent")
    write_baseline(project)

    result = decide_run({"confirmation_enabled": True, "stop": stop}, a=[FAIL, *[build_fault("outage")] * 4])

    assert_decision(result, 0, "inconclusive")
    assert result.get_scenario("a")["change"] == "unknown"


@pytest.mark.parametrize("on_error", ["auto", "allow"])
@pytest.mark.parametrize(
    "attempt",
    [{"status": "error", "judge_error": "refused"}, [build_fault("content", "simulator", retried=True), PASS]],
)
def test_errors_caused_by_content_never_exit_0(decide_run, project, attempt, on_error):
    project.write_file("personagate.yaml", {"gate": {"on_error": on_error}})

    result = decide_run(a=[PASS, attempt, PASS, attempt, PASS])

    assert_decision(result, 3, "inconclusive")
    assert result.json["tested_share"] == 0.6
    assert project.run_cli("accept", "--as-is", "--by", "Ada", "--reason", "fine").exit_code == 3


def test_error_that_could_not_change_decision_ships(decide_run):
    assert_decision(decide_run(a=[*[PASS] * 9, build_fault("outage")]), 0, "ship")


def test_attempts_equal_passes_failures_errors_and_unfinished(decide_run):
    result = decide_run({"suite_ids": ["a", "b", "c"]}, a=[PASS, FAIL, build_fault("model")], b=[PASS, PENDING, []])

    expected = {"attempts": 6, "passed": 2, "failed": 1, "errors": 1, "unfinished": 2, "suite_size": 3}
    assert {key: result.json[key] for key in expected} == expected
    assert result.get_scenario("a")["tested_share"] == pytest.approx(2 / 3)


def test_audited_voids_beyond_limit_count_as_failures(decide_run):
    voided = [build_fault("audited", "simulator", retried=True), PASS]

    result = decide_run(a=[voided, voided, voided, PASS, PASS])

    assert result.get_scenario("a")["failed"] == 2
    assert result.exit_code == 1


def test_overrule_names_reviewer_scenario_and_note(decide_run, project):
    key = decide_run(a=[FAIL]).get_scenario("a")["attempts"][0]["transcript"]
    label = Label(transcript=key, reviewer="Ada", status="pass", comments=[Comment(text="It did help.")])
    project.get_latest_run().save_label(label)

    project.run_cli("gate")

    (overrule,) = project.get_latest_run().read_result().overrules
    assert str(overrule) == 'Ada changed an attempt of "a" from fail to pass: "It did help."'
