"""Each test starts a real pytest, which finds the plugin by its entry point."""

import itertools
import subprocess
import sys
import threading
from xml.etree import ElementTree

import pytest
from interface_helpers import build_scenario
from support import PASSING_VOTE, CliResult, Response

from personagate.storage.run_store import list_run_directories


@pytest.fixture
def run_pytest(capsys, monkeypatch):
    """run_pytest(project, *args) returns the output, and each test's status by name."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run_session(project, *args, spawn=False):
        monkeypatch.chdir(project.path)
        args = ["-p", "personagate", "--junitxml=pytest.xml", "--capture=sys", *args]
        if spawn:
            command = [sys.executable, "-m", "pytest", *args]
            output = subprocess.run(command, capture_output=True, text=True)
            output = CliResult(output.returncode, output.stdout, output.stderr)
        else:
            output = CliResult(pytest.main(args), *capsys.readouterr())
        return output, {
            case.get("name"): next((c.tag for c in case if c.tag != "properties"), "passed")
            for case in ElementTree.parse("pytest.xml").iter("testcase")
        }

    return run_session


def list_runs(project):
    return list_run_directories(project.path / ".personagate" / "runs")


def test_each_scenario_is_a_test_and_failure_prints_transcript(run_pytest, shop):
    output, statuses = run_pytest(shop, "personagate.yaml")

    assert output.exit_code == 1
    assert statuses == {"hours": "passed", "refund": "failure", "(the gate)": "failure"}
    assert "user   My kettle broke." in output.stdout
    assert "agent  No refunds." in output.stdout
    assert "Estimate: 4 conversations" in output.stdout
    assert "report.html" in output.stdout
    assert len(list_runs(shop)) == 1


def test_session_without_settings_file_is_unaffected(run_pytest, shop):
    shop.write_file(
        "test_mine.py",
        """
        import sys
        def test_mine():
            assert "personagate.api" not in sys.modules and "pydantic" not in sys.modules
        """,
    )
    output, statuses = run_pytest(shop, spawn=True)

    assert output.exit_code == 0
    assert statuses == {"test_mine": "passed"}
    assert "personagate" not in output.stdout.split("collected")[1].replace(str(shop.path), "")
    assert not shop.agent.requests


def test_selected_scenarios_run_concurrently(run_pytest, project, start_agent):
    barrier = threading.Barrier(2, timeout=20)
    server = start_agent(lambda *_: "fine" if barrier.wait() >= 0 else "")
    project.write_settings(server)
    project.write_scenarios(build_scenario("a"), build_scenario("b"), build_scenario("c", tags=["a"]))

    ids = ["personagate.yaml::a", "personagate.yaml::b"]
    output, statuses = run_pytest(project, *ids, "--personagate-repeats=1")

    assert output.exit_code == 0
    assert set(statuses) == {"a", "b", "(the gate)"}
    assert sorted(request.json["message"] for request in server.requests) == ["a", "b"]


@pytest.mark.slow
def test_nonblocking_flaky_scenario_passes_with_url_from_fixture(run_pytest, project, start_agent):
    count = itertools.count()
    server = start_agent(lambda *_: "fine" if next(count) else "oops")
    project.write_settings("${STARTED_AGENT}")
    project.write_scenarios(build_scenario("shaky", tags=["smoke"]), build_scenario("other"))
    project.write_file("pytest.ini", "[pytest]\ntestpaths = personagate.yaml\n")
    project.write_file(
        "conftest.py",
        f"""
        import os, pytest
        @pytest.fixture(scope="session", autouse=True)
        def started():
            os.environ["STARTED_AGENT"] = "{server.url}"
        """,
    )

    output, statuses = run_pytest(project, "-k", "smoke", "--strict-markers", spawn=True)

    assert output.exit_code == 0
    assert statuses == {"shaky": "passed", "(the gate)": "passed"}
    assert "flaky" in output.stdout


@pytest.mark.parametrize(
    ("status", "gate", "exit_code", "expected"),
    [
        (503, {"on_error": "allow"}, 0, ["skipped", "skipped"]),
        (503, {}, 1, ["failure", "failure"]),
        (401, {}, 1, ["skipped", "failure"]),
    ],
)
def test_untested_scenario_never_passes(run_pytest, project, start_agent, status, gate, exit_code, expected):
    project.write_settings(start_agent(lambda *_: Response("", status)), gate=gate, outage_wait=0, retries=0)
    project.write_scenarios(build_scenario("a"))

    output, statuses = run_pytest(project, "personagate.yaml")

    assert output.exit_code == exit_code
    assert list(statuses.values()) == expected


def test_setup_error_fails_session_despite_selection(run_pytest, shop):
    shop.write_settings(shop.agent, {"environment": "production"})
    shop.write_file("test_mine.py", "def test_hours_of_mine(): pass")

    # pytest 9 drops a file inside a directory that is also an argument; pytest 8 drops the directory.
    own_tests = "." if pytest.version_tuple >= (9,) else "test_mine.py"

    output, statuses = run_pytest(shop, own_tests, "personagate.yaml", "-k", "hours")

    assert output.exit_code == 1
    assert statuses == {"hours": "skipped", "test_hours_of_mine": "passed", "(the gate)": "failure"}
    assert not shop.agent.requests


def test_missed_requirement_fails_gate_test(run_pytest, project, start_agent):
    count = itertools.count()
    requirements = {"R1": {"text": "Always fine.", "kind": "guardrail"}}
    project.write_settings(start_agent(lambda *_: "fine" if next(count) else "oops"), requirements=requirements)
    project.write_scenarios(build_scenario("shaky", requirements=["R1"]))

    output, statuses = run_pytest(project, "personagate.yaml")

    assert output.exit_code == 1
    assert statuses == {"shaky": "passed", "(the gate)": "failure"}


def test_exhausted_budget_fails_and_no_models_skips(run_pytest, shop, start_model):
    judge = start_model(lambda _: PASSING_VOTE, price={"input": 10, "output": 10})
    shop.write_settings(shop.agent, models={"judge": judge.settings}, budget=0)
    shop.write_file("personas/more.yaml", {"id": "judged", "turns": ["hi"], "goal": "Fine."})

    over_budget, statuses = run_pytest(shop, "personagate.yaml::judged")
    assert over_budget.exit_code == 1
    assert statuses == {"judged": "failure", "(the gate)": "failure"}

    without_models, statuses = run_pytest(shop, "personagate.yaml", "-k", "not refund", "--personagate-no-models")
    assert without_models.exit_code == 0
    assert statuses["judged"] == "skipped"
    assert statuses["hours"] == "passed"


def test_invalid_suite_is_collection_error_with_line(run_pytest, shop):
    shop.write_file("personas/more.yaml", "id: x\nturn: [hi]\n")

    output, _ = run_pytest(shop, "personagate.yaml")

    assert output.exit_code == 2
    assert "personas/more.yaml:2" in output.stdout
    assert "Traceback" not in output.text


@pytest.mark.slow
def test_xdist_workers_share_one_run(run_pytest, shop):
    output, statuses = run_pytest(shop, "-p", "xdist", "-n", "2", "personagate.yaml", spawn=True)

    assert statuses == {"hours": "passed", "refund": "failure", "(the gate)": "failure"}
    assert len(list_runs(shop)) == 1
    assert len(shop.agent.requests) == 4
    assert "report.html" in output.stdout


@pytest.mark.slow
def test_drifted_scenario_xfails_and_session_passes(run_pytest, project, start_agent):
    replies = ["fine"]
    project.write_settings(start_agent(lambda *_: replies[0]))
    project.write_scenarios(build_scenario("a"))
    project.run_cli("run")
    project.run_cli("accept", "--by", "Ada", "--reason", "first")
    replies[0] = "no"

    output, _ = run_pytest(project, "personagate.yaml", "--personagate-control-url", start_agent(lambda *_: "no").url)

    assert output.exit_code == 0
    assert "1 passed, 1 xfailed" in output.stdout
