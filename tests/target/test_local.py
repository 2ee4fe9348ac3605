import os
import sys

import pytest
from target_helpers import capture_target_error, get_texts, run_conversation, run_conversations

from personagate.common.errors import SetupError

PROGRAM = """
    import json, os, sys, time
    if sys.argv[1:]:
        print(json.dumps({"reply": "Welcome"}))
    for turn, line in enumerate(sys.stdin, 1):
        message = json.loads(line)["message"]
        print("log " * 40_000, file=sys.stderr)
        if message == "crash":
            raise KeyError("no such order")
        if message == "hang":
            open("pid", "w").write(str(os.getpid()))
            time.sleep(60)
        line = json.dumps({"reply": f"{turn} {message}", "calls": ["find"]})
        line = {"chatter": "Loading...", "twice": f"{line}\\n{line}"}.get(message, line)
        sys.stdout.write(line + "\\n")
"""
FUNCTIONS = """
    import time
    def plain(message):
        print("a log line")
        return message.upper()
    async def rich(message, session, history):
        return {"reply": [str(len(history)), session], "calls": [{"name": "find"}]}
    def crashes(message):
        raise SystemExit("no such order")
    def hangs(message):
        time.sleep(5)
    def needs_more(message, customer): ...
"""


@pytest.fixture
def command_target(project):
    project.write_file("agent.py", PROGRAM)
    return {"command": [sys.executable, "-S", "agent.py"], "project_root": project.path}


@pytest.fixture
def function_target(project):
    project.write_file("bot.py", FUNCTIONS)
    return lambda name: {"python": f"bot.py:{name}", "project_root": project.path}


def test_command_uses_one_process_per_conversation(command_target):
    one, two = run_conversations(None, [["a\né", "b"], ["c"]], tools="$.calls", **command_target)

    assert get_texts(one + two) == ["1 a\né", "2 b", "1 c"]
    assert one[0].tools[0].name == "find"


def test_command_can_send_greeting(command_target):
    command_target["command"].append("greet")

    assert get_texts(run_conversation(None, greeting=True, **command_target)) == ["Welcome", "1 hi"]


@pytest.mark.parametrize(
    ("message", "kind", "expected_text"),
    [
        ("crash", "status", "no such order"),
        ("chatter", "no_reply", "stderr"),
        ("twice", "error_reply", "one JSON line"),
    ],
)
def test_command_protocol_violation_raises_error(command_target, message, kind, expected_text):
    error = capture_target_error(None, message, "next", **command_target)

    assert error.kind == kind
    assert expected_text in str(error)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_hanging_command_is_killed(command_target, project):
    assert capture_target_error(None, "hang", timeout=1.5, **command_target).kind == "timeout"
    with pytest.raises(ProcessLookupError):
        os.kill(int((project.path / "pid").read_text()), 0)


def test_missing_command_is_setup_error():
    assert capture_target_error(None, command="./no-such-program --x").kind == "setup"


def test_function_receives_declared_parameters(function_target):
    first, second = run_conversation(None, "a", "b", tools="$.calls", **function_target("rich"))

    assert first.messages[0] == "1"
    assert second.messages[0] == "4"
    assert first.messages[1] == second.messages[1]
    assert first.tools[0].name == "find"


def test_raising_or_hanging_function_raises_error(function_target):
    assert "no such order" in str(capture_target_error(None, **function_target("crashes")))
    assert capture_target_error(None, timeout=0.1, **function_target("hangs")).kind == "timeout"


@pytest.mark.parametrize("name", ["absent", "needs_more", "time"])
def test_uncallable_function_is_setup_error(function_target, name):
    with pytest.raises(SetupError, match=r"target\.python"):
        run_conversation(None, **function_target(name))


def test_function_stdout_does_not_corrupt_json_output(project, function_target):
    project.write_file("personagate.yaml", {"target": {"python": "bot.py:plain", "environment": "test"}})
    check = {"finally": {"says": "HI"}, "severity": "major"}
    project.write_scenarios({"id": "a", "turns": ["hi"], "checks": [check]})

    assert project.run_cli("run", "--json").json["decision"] == "ship"
