"""Execution of the control, and scheduling of confirmation attempts."""

import threading
from collections import Counter
from types import SimpleNamespace

import pytest
from support import Response, build_scripted_scenario

pytestmark = pytest.mark.usefixtures("short_backoff")


@pytest.fixture
def system(project, start_agent):
    """A project with an accepted baseline. `candidate` and `control` map a message to a reply other than "ok"."""
    state = SimpleNamespace(candidate={}, control={})
    state.candidate_server = start_agent(
        lambda message, _: state.candidate.get(message, state.candidate.get("*", "ok"))
    )
    state.control_server = start_agent(lambda message, _: state.control.get(message, state.control.get("*", "ok")))
    project.write_settings(state.candidate_server, outage_wait=0)
    project.write_scenarios(*map(build_scripted_scenario, "abcd"))
    project.run_cli("run")
    assert project.run_cli("accept", "--as-is", "--by", "Ada", "--reason", "first").exit_code == 0
    state.run_suite = lambda *args: project.run_cli("run", "--json", "--control-url", state.control_server.url, *args)
    return state


def test_control_gets_attempts_only_for_suspected_scenarios(project, system):
    assert system.run_suite().json["decision"] == "ship"
    assert system.control_server.requests == []
    system.candidate["b"] = "no"

    output = system.run_suite()

    assert output.exit_code == 1
    assert output.get_scenario("b")["change"] == "regressed"
    assert {request.json["message"] for request in system.control_server.requests} == {"b"}
    assert project.get_latest_run().manifest.control_status == "available"


def test_shards_with_control_merge_to_same_decision(project, system):
    system.candidate["b"] = system.control["b"] = "no"

    paths = [system.run_suite("--shard", f"{index}/2").json["path"] for index in (1, 2)]
    merged = project.run_cli("merge", *paths, "--json")

    assert merged.json["decision"] == "ship"
    assert merged.get_scenario("b")["change"] == "drifted"


@pytest.mark.parametrize("status", [pytest.param(401, marks=pytest.mark.slow), 503])
def test_unusable_control_falls_back_on_baseline(project, system, status):
    system.candidate["b"], system.control["*"] = "no", Response("", status)

    output = system.run_suite()

    assert output.exit_code == 1
    assert output.json["control"]["used"] is False
    assert project.get_latest_run().control.manifest.stop is not None


def test_candidate_outage_blocks_only_if_control_answers(system):
    system.candidate["*"] = Response("", 503)
    assert system.run_suite().exit_code == 1

    system.control["*"] = Response("", 503)
    output = system.run_suite()

    assert output.exit_code == 0
    assert output.json["decision"] == "inconclusive"


def test_production_control_is_refused_before_any_request(project, system):
    project.write_settings(
        system.candidate_server, control={"url": system.control_server.url, "environment": "production"}
    )
    system.candidate_server.requests.clear()

    output = project.run_cli("run")

    assert output.exit_code == 2
    assert "control.environment" in output.stderr
    assert system.candidate_server.requests == []


def test_resume_requires_control_that_run_started_with(project, system):
    system.candidate["*"] = Response("", 503)
    system.run_suite()

    output = project.run_cli("run", "--resume")

    assert output.exit_code == 2
    assert "--control-url" in output.stderr


def test_confirmation_starts_while_another_scenario_is_in_flight(project, start_agent):
    request_counts, confirmation_started, wait_results = Counter(), threading.Event(), []

    def create_reply(message, _):
        request_counts[message] += 1
        if request_counts["broken"] > 2:
            confirmation_started.set()
        if message == "slow" and request_counts["slow"] == 1:
            wait_results.append(confirmation_started.wait(30))
        return "no" if message == "broken" else "ok"

    project.write_settings(start_agent(create_reply), concurrency=4, gate={"repeats": 2})
    project.write_scenarios(*map(build_scripted_scenario, ["slow", "broken"]))

    assert project.run_cli("run").exit_code == 1
    assert wait_results == [True]


@pytest.mark.slow
def test_attempt_counts_do_not_depend_on_concurrency(project, system, start_agent):
    def run_at(concurrency):
        request_counts, lock = Counter(), threading.Lock()

        def create_reply(message, _):
            with lock:
                request_counts[message] += 1
                return "no" if message == "a" or (message == "b" and request_counts["b"] == 2) else "ok"

        project.write_settings(start_agent(create_reply), concurrency=concurrency)
        scenarios = project.run_cli("run", "--json").json["scenarios"]
        return [[scenario[key] for key in ("id", "passed", "failed", "blocks")] for scenario in scenarios]

    assert run_at(1) == run_at(16)
