"""Clicks, attachments, seeded history and later sessions, as each kind of target receives them."""

import asyncio
import base64
import sys
from email import message_from_bytes

import pytest
from support import Response
from target_helpers import build_settings, build_sse_response, respond_in_sequence

from personagate.common.commands import split_command
from personagate.common.redaction import Redactor
from personagate.config.scenario import Scenario
from personagate.records.events import Attachment, Button
from personagate.target.agent import open_agent
from personagate.target.errors import TargetError

CONTENT = b"\x89PNG\r\n\xff"
ENCODED = base64.b64encode(CONTENT).decode()
VALUES = {"app": "a", "adk_session": "s", "assistant": "a", "session_key": "k"}


@pytest.fixture
def run_session(tmp_path):
    """run_session(server, steps, ...) awaits `steps(session)` and returns its result."""
    for name in ("a.png", "b.pdf"):
        (tmp_path / name).write_bytes(CONTENT)

    def run_steps(server, steps, scenario=(), redactor=None, **target):
        scenario = Scenario.model_validate({"id": "s", "turns": ["hi"], "want": "x", **dict(scenario)})

        async def open_and_run():
            async with (
                open_agent(build_settings(server, **target), tmp_path, redactor or Redactor({}), [scenario]) as agent,
                agent.open_session(scenario) as session,
            ):
                return await steps(session)

        return asyncio.run(open_and_run())

    return run_steps


def send_files(session):
    return session.send_message("See", attachments=[Attachment(url="a.png"), Attachment(url="b.pdf")])


async def click_first_button(session):
    button = (await session.send_message("hi")).buttons[0]
    return await session.send_message(button.label, button=button)


def parse_multipart(request):
    message = message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.body)
    return [
        (part.get_param("name", header="content-disposition"), part.get_filename(), part.get_payload(decode=True))
        for part in message.get_payload()
    ]


@pytest.mark.parametrize(
    "preset",
    [
        None,
        "a2a",
        "a2a-0.3",
        "adk",
        "ag-ui",
        "ai-sdk",
        "flowise",
        "langgraph",
        "n8n-webhook",
        "openai",
        "openai-responses",
    ],
)
def test_json_presets_send_every_file_with_the_text(start_server, run_session, preset):
    server = start_server(lambda _: Response("", 500))
    with pytest.raises(TargetError):
        run_session(server, send_files, preset=preset, values=VALUES)
    body = server.requests[0].body.decode()

    assert build_settings(server, preset=preset).accepts_attachments
    assert body.count(ENCODED) == 2
    assert all(text in body for text in ('"See"', "image/png", "application/pdf"))


@pytest.mark.parametrize("preset", ["rasa", "twilio", "voiceflow"])
def test_presets_without_uploads_reject_attachments(start_server, preset):
    assert not build_settings(start_server(lambda _: {}), preset=preset).accepts_attachments


def test_n8n_chat_sends_files_as_multipart(start_server, run_session):
    server = start_server(lambda _: {"output": "ok"})
    run_session(server, send_files, preset="n8n-chat")

    assert parse_multipart(server.requests[0])[2:] == [
        ("chatInput", None, b"See"),
        ("files", "a.png", CONTENT),
        ("files", "b.pdf", CONTENT),
    ]


def test_dify_uploads_files_before_the_message(start_server, run_session):
    stream = build_sse_response({"event": "message", "answer": "ok"}, {"event": "message_end"})
    server = start_server(respond_in_sequence({"id": "f1"}, {"id": "f2"}, stream))
    run_session(server, send_files, preset="dify")
    upload, _, message = server.requests

    assert upload.path == "/v1/files/upload"
    assert parse_multipart(upload) == [("user", None, message.json["user"].encode()), ("file", "a.png", CONTENT)]
    assert [(file["type"], file["upload_file_id"]) for file in message.json["files"]] == [
        ("image", "f1"),
        ("document", "f2"),
    ]


@pytest.mark.parametrize(
    ("target", "response", "expected_fields"),
    [
        ({}, {"reply": "?", "buttons": ["Refund"]}, {"message": "Refund"}),
        (
            {"preset": "rasa"},
            [{"text": "?", "buttons": [{"title": "Refund", "payload": "/refund"}]}],
            {"message": "/refund"},
        ),
        (
            {"click_body": {"postback": "{{ button.payload }}"}},
            {"reply": "?", "buttons": [{"label": "Refund", "value": {"id": 7}}]},
            {"message": "Refund", "postback": {"id": 7}},
        ),
        (
            {"preset": "voiceflow"},
            {
                "traces": [
                    {"type": "choice", "payload": {"buttons": [{"name": "Refund", "request": {"type": "path-1"}}]}}
                ]
            },
            {"action": {"type": "path-1"}},
        ),
        (
            {"preset": "flowise"},
            {"text": "?", "action": {"elements": [{"type": "agentflowv2-approve-button", "label": "Proceed"}]}},
            {"question": "Proceed", "humanInput": {"type": "proceed"}},
        ),
    ],
)
def test_click_sends_button_payload(start_server, run_session, target, response, expected_fields):
    server = start_server(lambda _: response)
    run_session(server, click_first_button, values=VALUES, **target)

    assert expected_fields.items() <= server.requests[-1].json.items()


def test_new_session_resets_id_cookies_and_history_but_keeps_user(start_server, run_session):
    async def send_in_three_sessions(session):
        await session.send_message("a")
        await session.start_new_session()
        await session.send_message("b")
        await session.start_new_session(new_user=True)
        await session.send_message("c")

    server = start_server(lambda _: Response({"reply": "ok"}, headers={"Set-Cookie": "sid=1"}))
    body = {name: f"{{{{ {name} }}}}" for name in ("history", "session", "user_id", "phone")}
    run_session(server, send_in_three_sessions, {"history": [{"user": "Broken.", "agent": "Which?"}]}, body=body)
    first, second, third = (request.json for request in server.requests)

    assert [item["content"] for item in first["history"]] == ["Broken.", "Which?", "a"]
    assert second["history"] == [{"role": "user", "content": "b"}]
    assert len({first["session"], second["session"], third["session"]}) == 3
    assert first["user_id"] == second["user_id"] != third["user_id"]
    assert first["phone"] == second["phone"] != third["phone"]
    assert not any(request.headers["Cookie"] for request in server.requests)


def test_configured_user_id_overrides_generated_one(start_server, run_session):
    server = start_server(lambda _: {"reply": "ok"})
    body = {"text": "{{ message }}", "user": "{{ user_id }}"}
    run_session(server, lambda session: session.send_message("a"), body=body, values={"user_id": "u1"})

    assert server.requests[0].json["user"] == "u1"


def test_setup_value_in_credential_header_is_sent_and_registered(start_server, run_session):
    server, redactor = start_server(lambda _: {"reply": "ok", "t": "issued-by-login"}), Redactor({})
    scenario = {"setup": "login", "values": {"who": "{{ setup.t }}"}}
    target = {
        "backend": {"login": {"url": "/login", "keep": {"t": "$.t"}}},
        "headers": {"Authorization": "Bearer {{ who }}"},
    }
    run_session(server, lambda session: session.send_message("a"), scenario, redactor, **target)
    run_session(server, lambda session: session.send_message("a"), **target)

    assert [request.headers["Authorization"] for request in server.requests[1:]] == ["Bearer issued-by-login", None]
    assert "issued" not in redactor.redact_text("issued-by-login")


def test_function_receives_files_and_button_or_is_rejected(run_session, tmp_path):
    (tmp_path / "rich.py").write_text(
        "def reply(message, attachments, button): return [message, attachments[0]['name'], button['label']]\n"
        "def reply_plainly(message): return message\n"
    )

    def send_click_with_file(session):
        return session.send_message(
            "Go", attachments=[Attachment(url="a.png")], button=Button(label="Go", payload="/go")
        )

    assert run_session(None, send_click_with_file, python="rich.py:reply").messages == ["/go", "a.png", "Go"]
    with pytest.raises(TargetError, match='parameter "attachments"'):
        run_session(None, send_files, python="rich.py:reply_plainly")


def test_command_restarts_for_new_session(run_session):
    async def send_in_two_sessions(session):
        first = await session.send_message("a")
        await session.start_new_session()
        return {first.text, (await session.send_message("b")).text}

    source = "import os, sys\nfor _ in sys.stdin: print('{\"reply\": %d}' % os.getpid())"

    assert len(run_session(None, send_in_two_sessions, command=[sys.executable, "-S", "-c", source])) == 2


def test_windows_command_keeps_backslashes_and_drops_quotes():
    arguments = split_command(r"""C:\py\python.exe "my agent.py" --name="a b" it's""", is_windows=True)

    assert arguments == [r"C:\py\python.exe", "my agent.py", "--name=a b", "it's"]
