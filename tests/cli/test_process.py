"""Exit codes, help, and the commands that the output suggests."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support import build_scripted_scenario

from personagate.cli.app import COMMANDS
from personagate.cli.commands import release


@pytest.fixture
def failing_project(project, start_agent):
    project.write_settings(start_agent(lambda *_: "Run: personagate doctor"), gate={"repeats": 1, "confirm": 0})
    project.write_scenarios(build_scripted_scenario("a"))
    return project


def test_help_lists_newcomer_commands_first_and_each_command_once(project):
    listed = re.findall(r"(?m)^  ([a-z]+)  +\w", project.run_cli("--help").stdout)

    assert listed[:5] == ["demo", "init", "run", "show", "accept"]
    assert sorted(listed) == sorted(COMMANDS)


@pytest.mark.parametrize(
    "error", [KeyError("s3cret-value-1"), RecursionError(), SystemExit(0), ExceptionGroup("tasks", [ValueError()])]
)
def test_unexpected_exception_exits_4_with_redacted_crash_file(failing_project, monkeypatch, tmp_path, error):
    async def raise_error(*_):
        raise error

    monkeypatch.setattr(release, "run_suite", raise_error)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    failing_project.write_settings("http://127.0.0.1:1", {"api_key": "${TOKEN}"})

    output = failing_project.run_cli("run", "--json", env={"TOKEN": "s3cret-value-1"})

    details = Path(output.stderr.split("the details are in ")[1].strip()).read_text()
    assert output.exit_code == output.json["exit_code"] == 4
    assert "Traceback" not in output.text
    assert "Traceback" in details
    assert "s3cret" not in output.text + details


def test_memory_error_exits_4(failing_project, monkeypatch):
    async def raise_error(*_):
        raise MemoryError

    monkeypatch.setattr(release, "run_suite", raise_error)

    output = failing_project.run_cli("run")

    assert output.exit_code == 4
    assert "Out of memory" in output.stderr


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX pipes")
def test_closed_stdout_exits_141(project):
    read_end, write_end = os.pipe()
    os.close(read_end)

    process = project.spawn_cli("history", stdout=write_end)
    os.close(write_end)

    assert process.communicate()[1] == ""
    assert process.returncode == 141


@pytest.mark.slow
def test_suggested_command_runs_when_personagate_is_not_on_path(failing_project):
    (failing_project.path / "personagate.yaml").rename(failing_project.path / "my settings.yaml")
    env = {"PATH": os.defpath}

    message = failing_project.spawn_cli("show", "--config", "my settings.yaml", env=env).communicate()[1]
    command = shlex.split(message.rpartition(": ")[2])
    process = subprocess.run(command, cwd=failing_project.path, env=os.environ | env, capture_output=True, text=True)

    assert command[-3:] == ["run", "--config", "my settings.yaml"]
    assert "BLOCK" in process.stdout


def test_show_does_not_rewrite_commands_that_the_agent_said(failing_project):
    failing_project.run_cli("run")

    assert "agent  Run: personagate doctor\n" in failing_project.run_cli("show", "--config", "personagate.yaml").stdout
