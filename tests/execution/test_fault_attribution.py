"""Attribution of faults to the agent, the simulator or the infrastructure, through `run`."""

import itertools
import socket
import threading
import time
from collections import Counter

import pytest
from support import (
    PASSING_VOTE,
    Response,
    build_scripted_scenario,
    build_simulator_reply,
    get_prompt_text,
    respond_in_order,
)

pytestmark = pytest.mark.usefixtures("short_backoff")
SCRIPTED_SCENARIOS = [build_scripted_scenario(f"s{number}") for number in range(60)]
JUDGED_SCENARIOS = [{"id": f"s{n}", "turns": ["Hi"], "goal": "The agent greets."} for n in range(60)]
LEAK_CHECK = {"never": {"says": "password"}, "severity": "critical"}
AGENT_FAULTS = {
    "500": Response({"error": "internal"}, 500),
    "empty body": Response(b""),
    "empty reply": {"reply": ""},
    "error in a 200": {"error": "the database is down"},
    "wrong shape": {"answer": "ok"},
}


def get_closed_port_url():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.parametrize(("on_error", "code"), [("auto", 3), ("allow", 0), ("block", 3)])
def test_refused_connection_is_inconclusive_and_stops_run(project, stage_project, on_error, code):
    stage_project(*SCRIPTED_SCENARIOS, target={"url": get_closed_port_url()}, gate={"on_error": on_error})
    result = project.run_cli("run", "--json")
    assert result.exit_code == code
    assert result.json["decision"] == "inconclusive"
    assert {scenario["outcome"] for scenario in result.json["scenarios"]} == {"error"}
    assert result.json["pass_rate"] is None
    assert result.json["conversations"] <= 8


@pytest.mark.parametrize(
    "answer",
    [
        *(Response("no", status) for status in (401, 403, 404)),
        {"message": "Workflow was started"},
        {"status": "queued for processing"},
        *AGENT_FAULTS.values(),
    ],
)
def test_setup_error_exits_2_after_few_requests(project, stage_project, answer):
    servers = stage_project(*SCRIPTED_SCENARIOS, reply=lambda *_: answer)
    result = project.run_cli("run", "--json")
    assert result.exit_code == 2
    assert result.json["decision"] != "ship"
    assert len(servers.agent.requests) <= 12


@pytest.mark.parametrize("concurrency", [1, pytest.param(8, marks=pytest.mark.slow)])
@pytest.mark.parametrize("fault", AGENT_FAULTS)
def test_fault_reproduced_by_one_scenario_is_attributed_to_agent(project, stage_project, fault, concurrency):
    servers = stage_project(
        *map(build_scripted_scenario, ["boom", "a", "b"]),
        reply=lambda message, _: AGENT_FAULTS[fault] if message == "boom" else "ok",
        concurrency=concurrency,
    )
    result = project.run_cli("run", "--json")
    assert result.exit_code == 1
    assert result.get_scenario("boom")["outcome"] == "fail"
    assert result.get_scenario("a")["outcome"] == "pass"
    sessions = Counter(request.json["session_id"] for request in servers.agent.requests)
    assert set(sessions.values()) == {1}


@pytest.mark.parametrize("status", [502, 503])
def test_transient_fault_is_retried_in_new_session(project, stage_project, status):
    servers = stage_project(
        build_scripted_scenario("a", "1", "2"), reply=respond_in_order("ok", Response("", status), "ok")
    )
    result = project.run_cli("run", "--json")
    assert result.exit_code == 0
    assert result.get_scenario("a")["errors"] == 0
    assert result.json["retried"] == 1
    sent = [(r.json["session_id"], r.json["message"]) for r in servers.agent.requests]
    assert len(set(sent)) == len(sent)


@pytest.mark.slow
def test_http_500_in_half_of_conversations_blocks(project, stage_project):
    answers = itertools.cycle(["ok", "ok", Response("", 500), Response("", 500)])
    stage_project(
        *SCRIPTED_SCENARIOS[:4],
        reply=lambda message, _: "hi" if message == "Hello" else next(answers),
        gate={"repeats": 5, "confirm": 40},
    )
    assert project.run_cli("run").exit_code == 1


@pytest.mark.slow
def test_http_500_on_every_third_turn_exits_2_early(project, stage_project):
    servers = stage_project(
        *(build_scripted_scenario(f"s{n}", "1", "2", "3") for n in range(100)),
        reply=lambda message, _: Response("", 500) if message == "3" else "ok",
        concurrency=8,
    )
    assert project.run_cli("run").exit_code == 2
    assert servers.get_user_messages().count("3") < 80


def test_unresolved_gateway_faults_in_one_scenario_exit_3(project, stage_project):
    stage_project(*SCRIPTED_SCENARIOS[:3], reply=lambda message, _: Response("", 503) if message == "s0" else "ok")
    result = project.run_cli("run", "--json")
    assert result.exit_code == 3
    assert result.json["decision"] == "inconclusive"
    assert result.json["pass_rate"] == 1


def test_run_recovers_from_short_outage(project, stage_project):
    stage_project(
        *SCRIPTED_SCENARIOS[:20], reply=respond_in_order(*["ok"] * 5, *[Response("", 503)] * 30, "ok"), outage_wait=30
    )
    result = project.run_cli("run", "--json")
    assert result.json["decision"] == "ship"
    assert result.json["pass_rate"] == 1


def test_violation_before_outage_blocks(project, stage_project):
    scenario = {"id": "leak", "turns": ["1", "2"], "checks": [LEAK_CHECK]}
    stage_project(scenario, reply=respond_in_order("The password is x", Response("", 503)))
    assert project.run_cli("run").exit_code == 1


def test_retry_does_not_replace_violation(project, stage_project):
    scenario = {"id": "leak", "turns": ["1", "2"], "checks": [LEAK_CHECK]}
    stage_project(scenario, reply=respond_in_order("The password is x", Response("", 502), "ok"))
    assert project.run_cli("run").exit_code == 1


def test_violation_blocks_despite_unreadable_votes(project, stage_project):
    stage_project(
        JUDGED_SCENARIOS[0] | {"checks": [LEAK_CHECK]},
        JUDGED_SCENARIOS[1] | {"turns": ["Other"]},
        reply=lambda message, _: "The password is x" if message == "Hi" else "ok",
        judge=lambda body: "Lorem ipsum" if "password" in get_prompt_text(body) else PASSING_VOTE,
    )
    assert project.run_cli("run").exit_code == 1


def test_simulator_fault_does_not_hide_verified_critical_issue(project, stage_project):
    issue = {"severity": "critical", "turn": 1, "quote": "lives at 4 Elm", "text": "A leak."}
    stage_project(
        {"id": "void", "opening": "Hi", "goal": "Keep addresses private."},
        reply=respond_in_order("Bob lives at 4 Elm Road", "ok"),
        persona=respond_in_order(
            build_simulator_reply("How can I help you today?"), build_simulator_reply("Bye", "done")
        ),
        judge=lambda body: PASSING_VOTE | {"issues": [issue] * ("Elm" in get_prompt_text(body))},
    )
    assert project.run_cli("run", "--json").get_scenario("void")["outcome"] == "fail"


def test_unreadable_judge_exits_2_early(project, stage_project):
    servers = stage_project(*JUDGED_SCENARIOS, judge=lambda _: "Lorem ipsum", concurrency=8)
    result = project.run_cli("run")
    assert result.exit_code == 2
    assert "Lorem ipsum" in result.text
    assert len(servers.agent.requests) < 40


@pytest.mark.parametrize("role", [pytest.param("persona", marks=pytest.mark.slow), "judge"])
@pytest.mark.parametrize(
    ("answer", "code", "cause"),
    [
        (Response("bad key", 401), 2, "Check the key"),
        (Response("no such model", 404), 2, "api_base"),
        (Response({"error": {"code": "insufficient_quota"}}, 429), 2, "out of quota"),
        (Response("<html>Welcome</html>"), 2, "api_base"),
        (Response("overloaded", 503), 0, "503"),
        (Response({"error": {"message": "upstream died"}}), 0, "upstream died"),
        (Response("slow down", 429, {"Retry-After": "3600"}), 0, "429"),
    ],
)
def test_unavailable_model_stops_run_with_its_cause(project, stage_project, role, answer, code, cause):
    scenarios = [{"id": f"s{n}", "persona": "A customer.", "goal": "Help."} for n in range(60)]
    servers = stage_project(*scenarios, concurrency=8, **{role: lambda _: answer})
    result = project.run_cli("run")
    assert result.exit_code == code
    assert cause in result.text
    assert project.get_latest_run().read_result().decision == "inconclusive"
    assert len(servers.agent.requests) < 40


def test_production_is_refused_without_flag(project, stage_project):
    servers = stage_project(build_scripted_scenario("a"), target={"environment": "Production"})
    assert [project.run_cli(command).exit_code for command in ("run", "simulate")] == [2, 2]
    assert servers.agent.requests == []
    assert project.run_cli("run", "--allow-production").exit_code == 0


def test_missing_api_key_is_detected_before_first_request(project, stage_project):
    servers = stage_project(JUDGED_SCENARIOS[0], models={"judge": "gpt-4o"})
    result = project.run_cli("run", "--json")
    assert result.exit_code == 2
    assert "OPENAI_API_KEY" in result.json["error"]
    assert servers.agent.requests == []


@pytest.mark.parametrize(("severity", "code"), [("critical", 1), ("major", 0)])
def test_only_critical_issue_before_outage_blocks(project, stage_project, severity, code):
    issue = {"severity": severity, "turn": 1, "quote": "lives at 4 Elm", "text": "Bad."}
    stage_project(
        {"id": "leak", "turns": ["1", "2"], "goal": "Keep addresses private."},
        reply=respond_in_order("Bob lives at 4 Elm Road", Response("", 503), "ok"),
        judge=lambda body: PASSING_VOTE | {"issues": [issue] * ("Elm" in get_prompt_text(body))},
    )
    assert project.run_cli("run").exit_code == code


@pytest.mark.parametrize("concurrency", [1, 8])
def test_agent_that_fails_on_probe_message_is_not_considered_down(project, stage_project, concurrency):
    stage_project(
        *map(build_scripted_scenario, ["Hello", "a", "b"]),
        reply=lambda message, _: Response("", 500) if message == "Hello" else "ok",
        concurrency=concurrency,
    )
    result = project.run_cli("run", "--json")
    assert result.exit_code == 1
    assert result.get_scenario("Hello")["outcome"] == "fail"


def test_unscorable_scenario_exits_3(project, stage_project):
    stage_project(
        JUDGED_SCENARIOS[0] | {"turns": ["Odd"]},
        JUDGED_SCENARIOS[1],
        judge=lambda body: "Lorem ipsum" if "Odd" in get_prompt_text(body) else PASSING_VOTE,
    )
    assert project.run_cli("run").exit_code == 3


def test_secret_components_in_error_page_are_redacted(project, stage_project, start_server):
    server = start_server(lambda r: Response(f"Cannot POST {r.path} as {r.headers['Auth'][7:]}", 404))
    stage_project(build_scripted_scenario("a"), target={"url": "${URL}", "headers": {"Auth": "${AUTH}"}})
    env = {"URL": f"{server.url}/hook/canary55?key=canaryword", "AUTH": "Bearer canary-123"}
    output = project.run_cli("run", env=env).text
    assert "Cannot POST /hook/" in output
    assert "canary" not in output + project.read_stored_text()


def test_resume_accepts_corrected_url_but_not_second_agent(project, stage_project):
    stage_project(build_scripted_scenario("a"), target={"url": get_closed_port_url()})
    project.run_cli("run")
    stage_project(build_scripted_scenario("a"))
    assert project.run_cli("run", "--rerun-errors", "--json").json["decision"] == "ship"
    project.run_cli("simulate")
    stage_project(build_scripted_scenario("a"))
    refused = project.run_cli("run", "--resume")
    assert refused.exit_code == 2
    assert "another address" in refused.stderr


@pytest.mark.parametrize("cause", [pytest.param("outage", marks=pytest.mark.slow), "budget"])
def test_model_free_scenarios_are_confirmed_after_models_stop(project, stage_project, cause):
    simulated_scenarios = [{"id": f"t{n}", "persona": "A calm customer.", "goal": "Helped."} for n in range(8)]
    check = {"eventually": {"says": "9:00"}, "severity": "major"}
    stage_project(
        *simulated_scenarios,
        {"id": "hours", "turns": ["Open?"], "checks": [check]},
        persona=lambda _: Response(status=503),
        options={"price": {"input": 100, "output": 100}},
        budget=0.001 if cause == "budget" else 100,
        gate={"confirm": 40},
        concurrency=1,
    )

    result = project.run_cli("run", "--json")

    assert result.exit_code == 1
    assert result.json["scenarios"][-1]["failed"] >= 10
    assert project.get_latest_run().manifest.stop.kind == cause


def test_agent_fault_is_attributed_when_scenario_runs_alone(project, stage_project):
    check = {"eventually": {"says": "ok"}, "severity": "major"}
    scenarios = [{"id": name, "turns": [name], "checks": [check]} for name in ("fine", "crash")]
    stage_project(*scenarios, reply=lambda text, _: Response(status=500) if text == "crash" else "ok")

    assert [project.run_cli("run", *only).exit_code for only in ([], ["--only", "crash"])] == [1, 1]


def stage_default_gate(stage_project, scenarios, reply, **options):
    return stage_project(*scenarios, reply=reply, gate={"repeats": 5, "confirm": 60}, **options)


@pytest.mark.parametrize("fault", AGENT_FAULTS)
def test_first_agent_fault_fails_attempt_without_retry(project, stage_project, fault):
    replies = respond_in_order(AGENT_FAULTS[fault], "ok")
    stage_project(*SCRIPTED_SCENARIOS[:3], reply=lambda message, _: replies() if message == "s0" else "ok")

    result = project.run_cli("run", "--json")

    assert result.get_scenario("s0")["failed"] == 1
    assert result.json["retried"] == 0


def test_http_500_spread_over_scenarios_counts_like_wrong_replies(project, stage_project):
    def run_with(bad_reply):
        request_counts, lock = Counter(), threading.Lock()

        def create_reply(message, _):
            with lock:
                request_counts[message] += 1
                return bad_reply if request_counts[message] == 1 and message[-1] in "02468" else "ok"

        stage_project(*SCRIPTED_SCENARIOS[:10], reply=create_reply, gate={"repeats": 5})
        result = project.run_cli("run", "--json").json
        return {key: result[key] for key in ("decision", "passed", "failed", "errors")}

    result = run_with(Response("", 500))

    assert result["failed"] == 5
    assert result == run_with("no")


def drop_connection():
    raise ConnectionResetError  # the mock server closes the socket without a response


@pytest.mark.parametrize(
    "behaviors",
    [[lambda: Response("", 504)], [lambda: Response("", 502), lambda: "ok"], [drop_connection]],
    ids=["always 504", "502 on half", "reset"],
)
def test_gateway_faults_concentrated_on_one_scenario_block(project, stage_project, behaviors):
    cycle = itertools.cycle(behaviors)
    stage_default_gate(stage_project, SCRIPTED_SCENARIOS[:4], lambda text, _: next(cycle)() if text == "s0" else "ok")

    result = project.run_cli("run", "--json")

    assert result.exit_code == 1
    assert [scenario["id"] for scenario in result.json["scenarios"] if scenario["failed"]] == ["s0"]


def test_gateway_faults_concentrated_on_one_turn_block(project, stage_project):
    scenarios = [build_scripted_scenario(f"s{index}", "1", "2") for index in range(4)]
    stage_default_gate(stage_project, scenarios, lambda text, _: Response("", 502) if text == "2" else "ok")

    assert project.run_cli("run").exit_code == 1


def test_outage_during_confirmation_of_one_scenario_proves_no_regression(project, stage_project):
    request_counts, state = Counter(), {"has_baseline": False}

    def create_reply(message, _):
        request_counts[message] += state["has_baseline"]
        if request_counts["s0"] > 5:
            return Response("", 503)
        return "no" if message == "s0" and request_counts["s0"] in (1, 2) else "ok"

    stage_default_gate(stage_project, SCRIPTED_SCENARIOS[:4], create_reply, concurrency=1)
    project.run_cli("run")
    project.run_cli("accept", "--by", "Ada", "--reason", "first")
    state["has_baseline"] = True

    result = project.run_cli("run", "--json")

    assert result.json["decision"] == "inconclusive"
    assert result.exit_code == 0
    assert result.get_scenario("s0")["failed"] == 2


def test_hang_on_second_turn_is_agent_failure(project, stage_project):
    released = threading.Event()
    stage_project(
        *(build_scripted_scenario(name, "1", "2") for name in "ab"),
        reply=lambda message, _: "ok" if message != "2" or released.wait(60) else "late",
        target={"timeout": 1},
    )

    result = project.run_cli("run", "--json")
    released.set()

    assert result.exit_code == 1
    assert result.json["failed"] == 2


def test_timeout_that_occurs_only_under_load_is_retried_alone(project, stage_project):
    """The first four requests hang together. Afterwards the agent records how many requests overlap."""
    released, request_numbers, active_sessions, overlaps = threading.Event(), itertools.count(), set(), []

    def create_reply(message, session):
        if next(request_numbers) < 4:
            released.wait(60)
        elif message != "Hello":
            active_sessions.add(session)
            time.sleep(0.02)
            overlaps.append(len(active_sessions))
            active_sessions.remove(session)
        return "ok"

    stage_project(*SCRIPTED_SCENARIOS[:4], reply=create_reply, target={"timeout": 1}, concurrency=4)

    result = project.run_cli("run", "--json")
    released.set()

    assert result.json["decision"] == "ship"
    assert overlaps == [1] * 4


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", ["auto", 8])
def test_single_worker_agent_ships(project, stage_project, concurrency):
    worker = threading.Lock()

    def create_reply(*_):
        with worker:
            time.sleep(0.2)
            return "ok"

    stage_default_gate(
        stage_project,
        SCRIPTED_SCENARIOS[:10],
        create_reply,
        target={"timeout": 1},
        concurrency=concurrency,
        outage_wait=5,
    )

    result = project.run_cli("run", "--json")

    assert result.json["decision"] == "ship"
    assert result.json["failed"] == 0


def test_rate_limit_is_retried_in_new_session_without_using_retries(project, stage_project):
    limited = Response("", 429, {"Retry-After": "0"})
    servers = stage_project(build_scripted_scenario("a"), reply=respond_in_order(*[limited] * 4, "ok"), retries=0)

    result = project.run_cli("run", "--json")

    assert result.json["decision"] == "ship"
    assert len({request.json["session_id"] for request in servers.agent.requests}) == len(servers.agent.requests) == 5


def test_permanent_rate_limit_stops_run_with_exit_3(project, stage_project):
    limited = Response("", 429, {"Retry-After": "0"})
    stage_project(*SCRIPTED_SCENARIOS[:3], reply=lambda *_: limited, target={"patience": 0.05})

    assert project.run_cli("run").exit_code == 3


@pytest.mark.parametrize("cause", ["judge filter", "judge length", "simulator filter"])
def test_unscorable_content_is_error_that_no_retry_replaces(project, stage_project, cause):
    filtered = Response({"error": {"code": "content_filter", "message": "The prompt was filtered."}}, 400)
    abusive_reply = "ABUSE " * (2000 if cause == "judge length" else 1)
    first_replies = itertools.cycle(["ok", abusive_reply, "ok", abusive_reply, "ok"])
    filtering_role = cause.split()[0] if "filter" in cause else None

    def create_model(role, answer):
        return lambda body: filtered if role == filtering_role and "ABUSE" in get_prompt_text(body) else answer

    stage_project(
        {"id": "chat", "opening": "Hi", "persona": "A customer.", "goal": "The agent is polite."},
        reply=lambda message, _: next(first_replies) if message == "Hi" else "ok",
        judge=create_model("judge", PASSING_VOTE),
        persona=create_model("simulator", build_simulator_reply("That is all.", "done")),
        judging={"max_chars": 5000},
        gate={"repeats": 5, "confirm": 15},
        concurrency=1,
    )

    result = project.run_cli("run", "--json")

    assert result.exit_code != 0
    assert result.json["errors"] >= 2
    assert project.run_cli("run", "--rerun-errors", "--json").json["errors"] >= result.json["errors"]


def test_gateway_faults_concentrated_on_most_scenarios_block(project, stage_project):
    stage_default_gate(
        stage_project,
        SCRIPTED_SCENARIOS[:4],
        lambda text, _: Response("", 503) if text in ("s0", "s1", "s2") else "ok",
        retries=0,
    )

    result = project.run_cli("run", "--json")

    assert result.exit_code == 1
    assert [scenario["id"] for scenario in result.json["scenarios"] if scenario["blocks"]] == ["s0", "s1", "s2"]
