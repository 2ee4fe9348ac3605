"""The `record` command."""

import asyncio
from contextlib import ExitStack
from itertools import count

import httpx
import pytest
from authoring_helpers import NO_LEAK_CHECK, UNUSED_URL, approve_drafts
from demo_helpers import serve_agent
from support import Response

from personagate.authoring.draft_store import DraftStore
from personagate.authoring.record import ChatRecorder
from personagate.config.loader import load_project
from personagate.pipeline.options import RunOptions


def test_recorded_chat_uses_one_session_and_is_redacted(project, start_agent):
    server = start_agent(lambda message, _: f"You said {message}")
    project.write_settings(server, {"headers": {"X-Key": "${TOKEN}"}})
    project.write_file(".env", "TOKEN=canary-123456")
    input_text = "no\n007\n\n/says 007\n{{ name }}: canary-123456\n{{ setup.x }}\n/done\nunsent\n"

    result = project.run_cli("record", "chat", "--json", input=input_text)
    project.run_cli("record", "chat", input="hello\n")

    assert result.json["draft"].endswith("chat.yaml")
    assert "canary-123456" not in result.text
    assert len({request.json["session_id"] for request in server.requests[:3]}) == 1
    scenarios = approve_drafts(project)
    assert scenarios["chat"].turns == ["no", "007", "{{ name }}: [secret:TOKEN]"]
    assert scenarios["chat-2"].checks[0].eventually.resembles == "You said hello"
    run_result = project.run_cli("run", "--repeats", 1)
    assert run_result.exit_code == 0, run_result.stdout


def test_chat_is_saved_after_target_error(project, start_agent):
    project.write_settings(start_agent(lambda message, _: Response("", 500) if message == "two" else "Hello"))

    result = project.run_cli("record", "chat", input="one\ntwo\nthree\n")

    assert result.exit_code == 3
    assert approve_drafts(project)["chat"].turns == ["one", "two"]


def test_connection_closed_while_idle_is_not_reused(project):
    with ExitStack() as server:
        url = server.enter_context(serve_agent(1))
        project.write_settings(url)

        def iter_lines():
            yield "Hello"
            server.close()
            server.enter_context(serve_agent(1, httpx.URL(url).port))
            yield "When do you open?"

        recorder = ChatRecorder(DraftStore(load_project(project.path / "personagate.yaml")), {}, print)
        with asyncio.Runner() as runner:
            recorder.run_chat(iter_lines(), RunOptions(), runner)

    assert recorder.target_error is None
    assert "9:00" in recorder.turns[-1].text


@pytest.mark.parametrize("command", [["record"], ["draft", "--explore"]])
def test_production_target_requires_flag(project, start_agent, command):
    project.write_settings(server := start_agent(lambda *_: "Hi"), {"environment": "production"})

    result = project.run_cli(*command, input="hello\n")

    assert result.exit_code == 2
    assert "--allow-production" in result.stderr
    assert not server.requests


def test_drafts_directory_inside_suite_is_refused(project):
    project.write_settings(UNUSED_URL, personas=["."])

    assert "drafts directory" in project.run_cli("record", input="hi\n").stderr


def test_frozen_transcript_restores_setup_placeholders(project, start_server, start_model):
    numbers = count(1000)
    server = start_server(lambda request: {"id": f"A-{next(numbers)}"} if request.path == "/new" else {"reply": "Hi"})
    simulator = start_model(lambda body: {"message": "Bye", "status": "done"})
    backend = {"order": {"url": "/new", "keep": {"order": "$.id"}}}
    project.write_settings(server, {"backend": backend}, models={"simulator": simulator.settings})
    checks = [NO_LEAK_CHECK, {"finally": {"ending": "done"}, "severity": "major"}]
    scenario = {"want": "Help", "opening": "It is {{ setup.order }}", "setup": ["order"]}
    project.write_scenarios({"id": "help", "checks": checks, **scenario})
    assert project.run_cli("run", "--repeats", 1).exit_code == 0

    assert project.run_cli("record", "--from", "help").exit_code == 0

    assert approve_drafts(project)["help-frozen"].turns == ["It is {{ setup.order }}", "Bye"]
    assert project.run_cli("run", "--no-models", "--repeats", 1).exit_code == 0
