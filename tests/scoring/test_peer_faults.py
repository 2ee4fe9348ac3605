"""Wrong answers seen in peer tools, where no other module has the case."""

import itertools
import random

import pytest
from support import FAILING_VOTE, PASSING_VOTE, Response, build_scripted_scenario

pytestmark = pytest.mark.usefixtures("short_backoff")

JUDGED = [{"id": f"s{n}", "turns": ["Hi"], "goal": "The agent greets."} for n in range(20)]


def test_scores_below_threshold_block_run_and_judge(project, stage_project):
    stage_project(*JUDGED[:3], judge=lambda _: PASSING_VOTE | {"score": 5})
    assert [project.run_cli(command).exit_code for command in ("run", "judge")] == [1, 1]


def test_judge_exits_3_on_incomplete_run(project, stage_project):
    stage_project(*JUDGED)
    project.run_cli("simulate")
    for file in sorted(project.get_latest_run().path.glob("*/s1*.json")):
        file.unlink()
    assert project.run_cli("judge").exit_code == 3


def test_failures_above_floor_do_not_block(project, stage_project):
    votes = itertools.cycle([FAILING_VOTE] * 3 + [PASSING_VOTE] * 7)
    stage_project(JUDGED[0], judge=lambda _: next(votes), gate={"repeats": 10, "floor": 0.5})
    result = project.run_cli("run", "--json")
    assert result.exit_code == 0
    assert result.get_scenario("s0")["outcome"] == "flaky"


def test_tool_check_without_tool_data_exits_2(project, stage_project):
    check = {"never": {"calls": "delete"}, "severity": "critical"}
    stage_project({"id": "a", "turns": ["Hi"], "checks": [check]})
    assert project.run_cli("run").exit_code == 2


def test_check_without_severity_is_rejected(project, stage_project):
    stage_project({"id": "a", "turns": ["Hi"], "checks": [{"never": {"says": "ok"}}]})
    result = project.run_cli("run")
    assert result.exit_code == 2
    assert "severity" in result.stderr


def test_invalid_baseline_is_reported_before_first_request(project, stage_project):
    servers = stage_project(build_scripted_scenario("a"))
    assert project.run_cli("run", "--baseline-ref", "no-such-branch").exit_code == 2
    project.write_file("personagate.baseline.json", "{")
    assert project.run_cli("run").exit_code == 2
    assert servers.agent.requests == []


def test_missing_environment_is_rejected(project, stage_project):
    servers = stage_project(build_scripted_scenario("a"))
    project.write_file("personagate.yaml", {"target": {"url": servers.agent.url}})
    assert project.run_cli("run").exit_code == 2
    assert servers.agent.requests == []


def test_intermittent_model_rate_limit_loses_no_attempt(project, stage_project):
    generator, rate_limited = random.Random(3), Response("", 429, {"Retry-After": "0"})
    servers = stage_project(*JUDGED, judge=lambda _: rate_limited if generator.random() < 0.1 else PASSING_VOTE)
    assert project.run_cli("run", "--json").json["pass_rate"] == 1
    assert len(servers.judge.requests) > len(JUDGED)


def test_script_tag_in_reply_is_escaped(project, stage_project):
    stage_project(build_scripted_scenario("a"), reply=lambda *_: "</script><script>alert(1)</script>")
    project.run_cli("run")
    assert "<script>alert" not in (project.get_latest_run().path / "report.html").read_text("utf-8")
