"""Faults that resemble an outage of the baseline's address, or a fault of the agent, and are neither."""

import itertools
import threading

import pytest
from support import PASSING_VOTE, Response, build_scripted_scenario, get_prompt_text

pytestmark = pytest.mark.usefixtures("short_backoff")
LOGIN_TARGET = {
    "backend": {"login": {"url": "/login", "keep": {"token": "$.token"}}},
    "headers": {"Authorization": "Bearer {{ setup.token }}"},
}


def build_scenarios(count, **keys):
    return [build_scripted_scenario(f"s{n}", f"s{n} first", f"s{n} second", **keys) for n in range(count)]


@pytest.fixture
def is_released():
    """Set once the baseline is accepted, which is when the mocks begin to misbehave."""
    return threading.Event()


@pytest.fixture
def run_release(project, is_released):
    def accept_baseline_and_run(agent, scenarios, target=(), flags=(), **sections):
        project.write_settings(agent, target, **sections)
        project.write_scenarios(*scenarios)
        project.run_cli("run")
        assert project.run_cli("accept", "--as-is", "--by", "Ada", "--reason", "first").exit_code == 0
        is_released.set()
        return project.run_cli("run", "--json", *flags)

    return accept_baseline_and_run


def require_login(reply):
    def handle_request(request):
        if request.path == "/login":
            return {"token": "4f9a0c1e77"}
        return reply(request.json["message"]) if request.headers["Authorization"] else Response("", 401)

    return handle_request


@pytest.mark.parametrize(
    ("crashes", "exit_code"), [([True], 1), pytest.param([True, False], 3, marks=pytest.mark.slow)]
)
def test_scenario_that_crashes_the_whole_agent_is_no_outage(run_release, is_released, start_agent, crashes, exit_code):
    crash_cycle, restart_responses = itertools.cycle(crashes), []

    def create_reply(message, _):
        if is_released.is_set() and message == "s1 second" and next(crash_cycle):
            restart_responses[:] = [Response("", 502)] * 4
        return restart_responses.pop() if restart_responses else "ok"

    result = run_release(start_agent(create_reply), build_scenarios(4), concurrency=1)

    assert result.exit_code == exit_code
    assert [scenario["id"] for scenario in result.json["scenarios"] if scenario["failed"] + scenario["errors"]] == [
        "s1"
    ]


def test_probe_logs_in_to_show_that_a_hanging_agent_is_up(run_release, is_released, start_server):
    has_ended = threading.Event()

    def create_reply(message):
        if is_released.is_set() and message == "s1 second":
            has_ended.wait(60)
        return {"reply": "ok"}

    agent, gate = start_server(require_login(create_reply)), {"repeats": 1, "confirm": 0}
    result = run_release(agent, build_scenarios(2, setup=["login"]), LOGIN_TARGET | {"timeout": 1}, gate=gate)
    has_ended.set()

    assert result.exit_code == 1


@pytest.mark.parametrize(("control_response", "exit_code"), [({"reply": "ok"}, 1), (Response("", 403), 0)])
def test_control_probe_logs_in(run_release, is_released, start_server, control_response, exit_code):
    agent = start_server(require_login(lambda _: Response("", 503) if is_released.is_set() else {"reply": "ok"}))
    flags = ("--control-url", start_server(require_login(lambda _: control_response)).url)

    result = run_release(agent, build_scenarios(1, setup=["login"]), LOGIN_TARGET, flags, outage_wait=0)

    assert result.exit_code == exit_code  # without a usable control, this is an outage of the baseline's address
    assert "not answering" not in result.json["control"]["why"]


def test_control_that_rejects_credentials_does_not_excuse_unknown_address(project, start_server):
    agent, control = start_server(lambda _: Response("", 503)), start_server(lambda _: Response("", 401))
    project.write_settings(agent, control={"url": control.url}, outage_wait=0)
    project.write_scenarios(*build_scenarios(1))

    assert project.run_cli("run").exit_code == 3


def test_backend_outage_is_not_blamed_on_agent(run_release, is_released, start_server):
    agent = start_server(lambda r: Response("", 503) if is_released.is_set() and r.path == "/seed" else {"reply": "ok"})
    scenarios = [*build_scenarios(2), build_scripted_scenario("seeded", setup=["seed"])]

    result = run_release(agent, scenarios, {"backend": {"seed": {"url": "/seed"}}})

    assert result.exit_code == 3
    assert result.json["failed"] == 0


def test_judge_that_fails_on_one_scenario_is_not_down(run_release, is_released, start_agent, start_model):
    agent = start_agent(lambda message, _: "ok ABUSE" if is_released.is_set() and message == "s1 second" else "ok")
    judge = start_model(lambda body: Response("", 500) if "ABUSE" in get_prompt_text(body) else PASSING_VOTE)

    result = run_release(agent, build_scenarios(3, goal="The agent is polite."), models={"judge": judge.settings})

    assert result.exit_code == 3


def test_failed_setup_call_does_not_hide_that_nothing_listens(project, run_release, start_server):
    agent = start_server(require_login(lambda _: {"reply": "ok"}))
    run_release(agent, build_scenarios(1, setup=["login"]), LOGIN_TARGET, outage_wait=0)
    agent.stop()

    result = project.run_cli("run")

    assert result.exit_code == 3
    assert "Nothing is listening" in result.text
