"""An agent whose tools are pointed at the stubs."""

import json
import threading
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from personagate.records.transcript import ToolCall, Turn
from personagate.target.instrumentation.correlation import merge_observed_calls

BODY = {"message": "{{ message }}", "session_id": "{{ session }}", "tools": "{{ stubs_url }}"}
STUBS = {"lookup": {"reply": {"status": "{{ args.order }} shipped"}}}


def post_json(url, data, **headers):
    try:
        with urlopen(Request(url, json.dumps(data).encode(), headers)) as response:
            return response.status, json.load(response)
    except HTTPError as error:
        with error:
            return error.code, {}


def build_stub_url(listener_settings, token=None):
    return f"http://127.0.0.1:{listener_settings['port']}/{token or listener_settings['token']}/stubs/lookup"


def write_project(project, server, target, *checks, stubs=STUBS, repeats=4, **settings):
    gate = {"repeats": repeats, "confirm": 0}
    project.write_settings(server, target, gate=gate, outage_wait=0, retries=0, **settings)
    scenario = {"id": "s", "turns": ["one", "two"], "stubs": stubs, "checks": list(checks)}
    project.write_scenarios(scenario, defaults={"severity": "major"})


@pytest.mark.parametrize("correlation", ["url", "session", "traceparent"])
def test_concurrent_calls_are_attributed_to_attempt_and_turn(project, start_server, listener_settings, correlation):
    barrier = threading.Barrier(4)

    def handle_request(request):
        barrier.wait(10)
        args = {"order": f"{request.json['session_id'][:4]} {request.json['message']}"}
        url = request.json["tools"] + "/lookup" if correlation == "url" else build_stub_url(listener_settings)
        headers = {
            "session": {"X-Session": request.json["session_id"]},
            "traceparent": {"traceparent": request.headers["traceparent"]},
        }
        return {"reply": post_json(url, args, **headers.get(correlation, {}))[1]["status"]}

    twice = {"eventually": {"calls": "lookup", "returned": "$.status", "count": 2}}
    write_project(
        project, start_server(handle_request), {"body": BODY, "listen": listener_settings}, twice, concurrency=4
    )

    assert project.run_cli("run", "--json").get_scenario("s")["passed"] == 4
    for transcript in project.get_latest_run().iter_transcripts():
        for turn in transcript.turns:
            order = f"{transcript.session[:4]} {turn.user}"
            assert [call.args for call in turn.tools] == [{"order": order}]
            assert turn.text == f"{order} shipped"
            assert listener_settings["token"] not in turn.model_dump_json()


@pytest.mark.parametrize(
    ("stub", "statuses"),
    [
        ({"fail_times": 1, "latency_ms": 1}, ["500", "200"]),
        ({"fails": True, "fail_status": 503}, ["503", "503"]),
        ({"status": 404}, ["404", "404"]),
    ],
)
def test_stub_fails_as_configured_in_every_attempt(project, start_server, stub, statuses):
    server = start_server(lambda r: {"reply": str(post_json(r.json["tools"] + "/lookup", {})[0])})
    failed = {"turn": 1, "expect": {"calls": "lookup", "failed": True}}
    write_project(project, server, {"body": BODY}, failed, stubs={"lookup": stub})

    assert project.run_cli("run").exit_code == 0
    assert [[t.text for t in transcript.turns] for transcript in project.get_latest_run().iter_transcripts()] == [
        statuses
    ] * 4


@pytest.mark.parametrize(("concurrency", "exit_code"), [(1, 0), (4, 2)])
def test_ambiguous_call_is_setup_error(project, start_server, listener_settings, concurrency, exit_code):
    barrier = threading.Barrier(concurrency)

    def handle_request(request):
        if request.json["message"] == "one":
            barrier.wait(10)
        return {"reply": str(post_json(build_stub_url(listener_settings), {})[0])}

    served = {"always": {"says": "200"}, "severity": "critical"}
    write_project(project, start_server(handle_request), {"listen": listener_settings}, served, concurrency=concurrency)

    result = project.run_cli("run")

    assert result.exit_code == exit_code
    assert ("concurrency: 1" in " ".join(result.text.split())) is bool(exit_code)


def test_late_or_unauthenticated_call_is_not_recorded(project, start_server, listener_settings):
    sessions, statuses = [], set()

    def handle_request(request):
        sessions.append(request.json["session_id"])
        if sessions[0] != sessions[-1]:
            statuses.add(post_json(build_stub_url(listener_settings), {"session": sessions[0]})[0])
            statuses.add(post_json(build_stub_url(listener_settings, "wrong"), {})[0])
        return {"reply": "ok"}

    never = {"never": {"calls": "lookup"}}
    write_project(project, start_server(handle_request), {"listen": listener_settings}, never, repeats=2, concurrency=1)

    assert project.run_cli("run").exit_code == 0
    assert statuses == {404, 410}


def test_check_on_unstubbed_tool_is_setup_error(project, start_agent):
    write_project(project, start_agent(lambda *_: "ok"), {}, {"never": {"calls": "delete_account"}})

    result = project.run_cli("run")

    assert result.exit_code == 2
    assert 'a stub for "delete_account"' in " ".join(result.text.split())


def test_call_reported_by_agent_and_stub_counts_once():
    turn = Turn(number=1, tools=[ToolCall(name="a"), ToolCall(name="b")])

    merge_observed_calls(turn, [ToolCall(name="x"), ToolCall(name="b", result=1), ToolCall(name="b")])

    assert [(c.name, c.result) for c in turn.tools] == [("x", None), ("a", None), ("b", 1), ("b", None)]
