import asyncio
import os
import signal
import subprocess
import sys
import threading

import pytest
from interface_helpers import build_scenario
from support import PASSING_VOTE, REPO, Response

import personagate
from personagate.common.text import sanitize_for_terminal


def test_importing_package_or_plugin_loads_no_other_module():
    code = (
        "import sys; before = set(sys.modules); import personagate; "
        "print(*set(sys.modules) - before); "
        "import pytest; before = set(sys.modules); import personagate.pytest_plugin; "
        "print(*set(sys.modules) - before)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert output.stdout.split() == ["personagate", "personagate.pytest_plugin"]


def test_all_public_names_resolve():
    aliases = {"Incomplete": "IncompleteError"}

    assert all(getattr(personagate, name).__name__ == aliases.get(name, name) for name in personagate.__all__)
    assert not hasattr(personagate, "accept")


def test_check_and_estimate_send_no_requests(shop):
    suite = personagate.load(shop.config)

    assert suite.check().scenarios == ["hours", "refund"]
    assert suite.estimate(only="smoke", repeats=7).planned == 7
    assert not shop.agent.requests


def test_run_matches_cli_decision(shop):
    result = personagate.load(shop.config).run()
    command = shop.run_cli("run", "--json").json

    assert result.decision == "block"
    assert result.exit_code == 1
    assert result.model_dump(mode="json")["scenarios"][1]["why"] == command["scenarios"][1]["why"]


def test_failures_include_transcript(shop):
    suite = personagate.load(shop.config)
    result = suite.run()

    [failure] = suite.failures(result)

    assert failure.transcript.turns[0].text == "No refunds."
    assert "My kettle broke." in str(failure)
    assert sanitize_for_terminal(str(failure)) == str(failure)
    assert [item.scenario.id for item in suite.failures()] == ["refund"]
    assert not list(suite.failures(scenario="hours"))
    with pytest.raises(personagate.SetupError, match='Did you mean "refund"'):
        suite.failures(scenario="refnud")


def test_run_and_compare_work_inside_running_event_loop(shop):
    suite = personagate.load(shop.config)

    async def run_in_loop():
        first, second = suite.run(), await suite.arun()
        (shop.get_latest_run().path / "verdicts").rename(shop.path / "gone")  # compare must score them
        return second, suite.compare(first, second)

    second, comparison = asyncio.run(run_in_loop())

    assert comparison.runs[1].run == second.run
    assert [run.pass_rate for run in comparison.runs] == [0.5, 0.5]


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_interrupt_inside_event_loop_stops_resumable_run(project, start_agent):
    release_reply = threading.Event()

    def build_reply(message, session):
        if len(server.requests) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            release_reply.wait(30)
        return "fine"

    server = start_agent(build_reply)
    project.write_settings(server, concurrency=1)
    project.write_scenarios(build_scenario("a"))
    suite = personagate.load(project.path / "personagate.yaml")

    async def run_interrupted_cell():
        with pytest.raises(KeyboardInterrupt):
            suite.run()

    loop = asyncio.new_event_loop()  # as in a notebook, where an interrupt raises in the cell
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # CI may ignore it
    try:
        loop.run_until_complete(run_interrupted_cell())
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        loop.close()
    release_reply.set()

    assert len(server.requests) == 2
    assert suite.run(resume=True).scenarios[0].passed == 5
    assert len(server.requests) == 6


def test_production_requires_allow_production(shop):
    shop.write_settings(shop.agent, {"environment": "production"})
    suite = personagate.load(shop.config)

    with pytest.raises(personagate.SetupError, match="production"):
        suite.run()
    assert not shop.agent.requests
    assert suite.run(only="hours", allow_production=True).decision == "ship"


@pytest.mark.parametrize("repeats", [0, -1, 1.5, "3"])
def test_invalid_repeats_raise_setup_error(shop, repeats):
    with pytest.raises(personagate.SetupError, match="whole number"):
        personagate.load(shop.config).run(repeats=repeats)


def test_secrets_are_absent_from_errors_and_repr(shop, start_server, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-value-1")
    probe = start_server(lambda _: Response("bad token s3cret-value-1", 401))
    shop.write_settings(shop.agent, {"api_key": "${TOKEN}", "version": {"url": probe.url}})
    suite = personagate.load(shop.config)

    with pytest.raises(personagate.SetupError) as raised:
        suite.run()

    assert "s3cret" not in repr(suite) + repr(raised.value)


def test_check_detects_leaked_secret_before_redaction(project, start_agent, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-value-1")
    project.write_settings(start_agent(lambda *_: "It is s3cret-value-1"), {"api_key": "${TOKEN}"})
    leak = {"never": {"matches": r"s3cret-\w+"}, "severity": "critical"}
    project.write_scenarios({"id": "leak", "turns": ["The token?"], "checks": [leak]})

    [failure] = (suite := personagate.load(project.path / "personagate.yaml")).failures(suite.run())

    assert failure.verdict.has_critical_failure
    assert failure.verdict.turn == 1
    assert "s3cret-value-1" not in str(failure)


@pytest.mark.slow
def test_litellm_run_restores_environment(project, start_agent, start_model):
    judge = start_model(lambda _: PASSING_VOTE, name="hosted_vllm/mock")
    project.write_file(".env", f"SHOP_URL={start_agent(lambda *_: 'fine').url}")
    project.write_settings("${SHOP_URL}", models={"judge": judge.settings})
    project.write_scenarios({"id": "a", "turns": ["hi"], "goal": "Fine."})

    assert personagate.load(project.path / "personagate.yaml").run().decision == "ship"
    assert "SHOP_URL" not in os.environ


def test_documented_example_runs(shop, monkeypatch, capsys):
    monkeypatch.chdir(shop.path)

    exec((REPO / "docs/reference/python.md").read_text("utf-8").split("```python")[1].split("```")[0], {})

    assert "Estimate: 4 conversations" in capsys.readouterr().out


def test_control_url_turns_regression_into_drift(project, start_agent):
    replies = ["fine"]
    project.write_settings(start_agent(lambda *_: replies[0]))
    project.write_scenarios(build_scenario("a"))
    project.run_cli("run")
    project.run_cli("accept", "--by", "Ada", "--reason", "first")
    replies[0] = "no"
    suite = personagate.load(project.path / "personagate.yaml")

    assert suite.check().power.scenarios[0].baseline_attempts == 20
    assert suite.run().decision == "block"
    assert suite.run(control_url=start_agent(lambda *_: "no").url).drifted == ["a"]
