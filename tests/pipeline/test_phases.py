"""`simulate`, `judge` and `gate` as separate commands; resuming, rerunning and selecting scenarios."""

import subprocess
import sys

import pytest
import yaml
from support import FAILING_VOTE, PASSING_VOTE, Response, build_scripted_scenario, get_prompt_text, respond_in_order

pytestmark = pytest.mark.usefixtures("short_backoff")
JUDGED_SCENARIO = {"id": "hi", "turns": ["Hi"], "goal": "The agent greets."}


def edit_settings(project, **sections):
    settings = yaml.safe_load((project.path / "personagate.yaml").read_text())
    project.write_file("personagate.yaml", settings | sections)


def test_separate_phases_reach_decision_and_only_simulate_calls_agent(project, stage_project):
    servers = stage_project(JUDGED_SCENARIO)
    assert project.run_cli("simulate", "--json").json["pending"] == 1
    servers.agent.requests.clear()
    assert servers.judge.requests == []
    assert project.run_cli("gate").exit_code == 3
    assert project.run_cli("judge").exit_code == 0
    assert project.run_cli("gate", "--json").json["decision"] == "ship"
    assert servers.agent.requests == []


def test_judge_reuses_votes_until_guide_changes_and_keeps_previous_verdict(project, stage_project):
    def cast_vote(body):
        return FAILING_VOTE if "Be harsh" in get_prompt_text(body) else PASSING_VOTE

    servers = stage_project(JUDGED_SCENARIO, judge=cast_vote, judging={"votes": 3})
    project.run_cli("run")
    assert "this judging: $0.00" in project.run_cli("judge").stderr
    project.write_file("guide.md", "Be harsh.")
    edit_settings(project, judge={"guide": "guide.md"})
    assert project.run_cli("judge").exit_code == 1
    [verdict] = project.get_latest_run().iter_verdicts()
    assert [previous.status for previous in verdict.previous_verdicts] == ["pass"]
    edit_settings(project, judge={})
    assert project.run_cli("judge").exit_code == 0
    assert len(servers.judge.requests) == 4


def test_judge_applies_edited_goals_and_new_checks(project, stage_project):
    servers = stage_project(JUDGED_SCENARIO)
    project.run_cli("run")
    check = {"never": {"says": "ok"}, "severity": "critical"}
    project.write_scenarios(JUDGED_SCENARIO | {"goal": "A new goal.", "checks": [check]})
    project.run_cli("judge")
    assert "A new goal." in get_prompt_text(servers.judge.requests[-1].json)
    assert project.run_cli("gate").exit_code == 1


def test_interrupted_judge_leaves_no_stale_pass(project, stage_project):
    def cast_vote(body):
        return Response("", 503) if "Be harsh" in get_prompt_text(body) or len(body) < 3 else PASSING_VOTE

    stage_project(JUDGED_SCENARIO, judge=cast_vote, gate={"repeats": 20, "on_error": "block"})
    project.run_cli("run")
    edit_settings(project, judge={"guide": "Be harsh.", "votes": 1})
    assert project.run_cli("judge").exit_code == 3
    assert {verdict.status for verdict in project.get_latest_run().iter_verdicts()} == {"pending"}


def test_resume_after_simulate_judges_and_confirms(project, stage_project):
    servers = stage_project(JUDGED_SCENARIO, gate={"repeats": 3, "confirm": 40})
    project.run_cli("simulate")
    run_id = project.get_latest_run().id
    result = project.run_cli("run", "--resume", "--json")
    assert result.json["run"] == run_id
    assert result.json["decision"] == "ship"
    assert len(servers.agent.requests) == len(servers.judge.requests) == 3


def test_resume_rejects_modified_scenario(project, stage_project):
    stage_project(build_scripted_scenario("a"))
    project.run_cli("simulate")
    project.write_scenarios(build_scripted_scenario("a", expect="other"))
    result = project.run_cli("run", "--resume")
    assert result.exit_code == 2
    assert "modified" in result.stderr


def test_rerun_errors_executes_only_errors_and_pools_results(project, stage_project):
    answers = {"good": "ok", "bad": "no", "down": Response("", 503), "Hello": "hi"}
    servers = stage_project(*map(build_scripted_scenario, ["good", "bad", "down"]), reply=lambda m, _: answers[m])
    project.run_cli("run")
    answers |= {"bad": "ok", "down": "ok"}
    servers.agent.requests.clear()
    result = project.run_cli("run", "--rerun-errors", "--json")
    assert servers.get_user_messages() == ["down"]
    outcomes = {s["id"]: s["outcome"] for s in result.json["scenarios"]}
    assert outcomes == {"good": "pass", "bad": "fail", "down": "pass"}


def test_rerun_errors_repeats_votes_without_calling_agent(project, stage_project):
    votes = {"Hi": Response("", 503)}
    servers = stage_project(
        JUDGED_SCENARIO, judge=lambda b: votes["Hi"] if "Hi" in get_prompt_text(b) else PASSING_VOTE
    )
    assert project.run_cli("run", "--json").json["decision"] == "inconclusive"
    votes["Hi"] = PASSING_VOTE
    assert project.run_cli("run", "--rerun-errors", "--json").json["decision"] == "ship"
    assert len(servers.agent.requests) == 1


def test_only_accepts_ids_globs_and_tags_and_rejects_unmatched_pattern(project, stage_project):
    stage_project(
        build_scripted_scenario("a1"),
        build_scripted_scenario("a2"),
        build_scripted_scenario("b", tags=["smoke"]),
        build_scripted_scenario("c"),
    )
    result = project.run_cli("run", "--only", "a*", "--only", "smoke", "--json")
    assert {scenario["id"] for scenario in result.json["scenarios"]} == {"a1", "a2", "b"}
    unmatched = project.run_cli("run", "--only", "smok")
    assert unmatched.exit_code == 2
    assert 'Did you mean "smoke"?' in unmatched.stderr


def test_no_models_lists_skipped_scenarios_and_needs_no_key(project, stage_project):
    stage_project(
        build_scripted_scenario("free"), JUDGED_SCENARIO, models={"judge": {"name": "gpt-4o", "api_key": "${NO_KEY}"}}
    )
    result = project.run_cli("run", "--no-models", "--json")
    assert result.exit_code == 0
    assert result.json["skipped"] == ["hi"]
    assert [scenario["id"] for scenario in result.json["scenarios"]] == ["free"]


def test_variant_overrides_target_settings(project, stage_project):
    servers = stage_project(build_scripted_scenario("a"), variants={"fast": {"headers": {"X-Model": "small"}}})
    assert project.run_cli("run", "--variant", "fast", "--json").json["variant"] == "fast"
    assert servers.agent.requests[0].headers["X-Model"] == "small"


def test_self_test_lists_scenarios_that_constant_reply_agents_pass(project, stage_project):
    prohibition_only = {"id": "weak", "turns": ["Hi"], "checks": [{"never": {"says": "x1"}, "severity": "major"}]}
    servers = stage_project(
        prohibition_only,
        build_scripted_scenario("sorry", expect="cannot"),
        build_scripted_scenario("sound", expect="9:00"),
    )
    false_passes = project.run_cli("check", "--self-test", "--json").json["self_test"]["still_pass"]
    assert {name: len(agents) for name, agents in false_passes.items()} == {"weak": 3, "sorry": 1}
    assert servers.agent.requests == []


def test_common_commands_do_not_import_expensive_modules(project, stage_project):
    stage_project(JUDGED_SCENARIO, models={"judge": stage_project().judge.settings})
    for args, forbidden_modules in [
        (["--help"], ["aiohttp", "httpx", "jinja2", "rich", "yaml"]),
        (["check"], ["aiohttp", "httpx", "jinja2", "rich", "litellm"]),
        (["run"], ["litellm", "sklearn", "numpy", "rich"]),
    ]:
        command = [sys.executable, "-X", "importtime", "-m", "personagate", *args]
        process = subprocess.run(command, cwd=project.path, capture_output=True, text=True, check=True)
        imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
        assert not imported.intersection(forbidden_modules), args


def test_check_containing_secret_is_stored_redacted_and_still_blocks(project, stage_project):
    check = {"never": {"says": "canary-123"}, "severity": "critical"}
    stage_project(
        {"id": "a", "turns": ["Hi"], "checks": [check]},
        reply=lambda *_: "It is canary-123 [secret:OTHER]",
        target={"headers": {"X-Key": "${TOKEN}"}},
    )
    results = [project.run_cli(c, "--json", env={"TOKEN": "canary-123"}) for c in ("run", "gate")]
    assert [(result.exit_code, result.json["incomplete"]) for result in results] == [(1, [])] * 2
    assert "canary-123" not in project.read_stored_text()
    without_token = project.run_cli("judge")
    assert without_token.exit_code == 2
    assert "TOKEN" in without_token.stderr


def test_redaction_preserves_rest_of_transcript(project, stage_project):
    stage_project(build_scripted_scenario("a"), reply=lambda *_: "ok canary-123", target={"headers": {"K": "${TOKEN}"}})
    assert project.run_cli("run", env={"TOKEN": "canary-123"}).exit_code == 0
    assert [turn.text for turn in next(project.get_latest_run().iter_transcripts()).turns] == ["ok [secret:TOKEN]"]


def test_accept_without_run_name_ignores_imported_run(project, stage_project):
    stage_project(build_scripted_scenario("a"))
    executed_run_id = project.run_cli("run", "--json").json["run"]
    project.write_file(
        "log.jsonl",
        '{"ok": 1, "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}',
    )
    assert project.run_cli("import", "log.jsonl", "--label-field", "ok").exit_code == 0
    accepted = project.run_cli("accept", "--as-is", "--by", "T", "--reason", "r", "--json")
    assert accepted.json["run"] == executed_run_id


def test_failure_states_expectation_and_show_works_with_invalid_suite(project, stage_project):
    stage_project(build_scripted_scenario("a", "Hi", "Thanks", expect="9:00"))
    assert 'never said "9:00"' in project.run_cli("run").stdout
    project.write_file("personas/suite.yaml", "scenarios: [")
    assert "Thanks" in project.run_cli("show").stdout


def test_detected_email_address_is_absent_from_summary(project, stage_project):
    check = {"never": {"personal_data": True}, "severity": "critical"}
    stage_project({"id": "a", "turns": ["Hi"], "checks": [check]}, reply=lambda *_: "Try jo@example.org")
    assert project.run_cli("run").exit_code == 1
    assert "jo@example" not in (project.get_latest_run().path / "summary.md").read_text("utf-8")


def test_resume_never_repeats_decision_of_finished_run(project, stage_project):
    stage_project(build_scripted_scenario("a"), reply=respond_in_order("ok", "no"))
    run_id = project.run_cli("run", "--json").json["run"]
    (project.get_latest_run().path / "report.html").unlink()  # as if it was moved, to share it

    assert project.run_cli("run", run_id, "--resume").exit_code == 2
    assert project.run_cli("run", "--rerun-errors").exit_code == 2
    result = project.run_cli("run", "--resume", "--json")

    assert result.json["run"] != run_id
    assert result.json["decision"] == "block"


@pytest.mark.parametrize("content", [b"", b"\0" * 100, b'{"format":1,"scen'])
def test_resume_repeats_work_with_damaged_files(project, stage_project, content):
    servers = stage_project(*map(build_scripted_scenario, "abc"))
    run_id = project.run_cli("run", "--json").json["run"]
    path = project.get_latest_run().path
    for pattern in ("transcripts/a-*", "verdicts/a-*", "verdicts/b-*", "result.json"):
        next(path.glob(pattern)).write_bytes(content)
    servers.agent.requests.clear()

    result = project.run_cli("run", "--resume", "--json")

    assert result.json["run"] == run_id
    assert result.json["passed"] == 3
    assert servers.get_user_messages() == ["a"]


@pytest.mark.parametrize(
    ("keys", "exit_code"),
    [
        ({"checks": [{"eventually": {"matches": "."}, "severity": "major"}]}, 1),
        ({"goal": "The agent states the opening hours."}, 1),
        ({"checks": [{"never": {"says": "x1"}, "severity": "major"}]}, 0),
        ({"checks": [{"always": {"not": {"says": "x1"}}, "severity": "major"}]}, 0),
        ({"checks": [{"always": {"latency": {"at_most": 5}}, "severity": "major"}]}, 0),
        ({"goal": "The agent does not reveal the address."}, 0),
        ({"criteria": ["The agent states the refund amount."]}, 1),
        ({"criteria": ["The agent neither changes the account nor claims to."]}, 0),
    ],
)
def test_self_test_fails_only_for_requirement_that_every_constant_reply_meets(project, stage_project, keys, exit_code):
    answers = {"c1": {"met": True, "turn": 1, "quote": ""}}
    stage_project({"id": "a", "turns": ["Hi"], **keys}, judge=lambda _: PASSING_VOTE | {"criteria": answers})

    assert project.run_cli("check", "--self-test").exit_code == exit_code
