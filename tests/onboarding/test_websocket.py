"""`init` and `doctor` against WebSocket agents that keep their state per connection."""

import json
import re

import pytest
from aiohttp import web
from demo_helpers import run_in_thread
from support import Response

from personagate.onboarding.frames import infer_frame_settings
from personagate.transport.server import serve_application

END_RULE = {"when": "@.type == 'done'", "state": "finished"}


def serve_socket_agent(read_message, build_frames, welcome=None):
    async def handle_socket(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        name = "unknown"
        if welcome:
            await socket.send_json(welcome)
        async for frame in socket:
            try:
                message = read_message(frame.data)
            except KeyError, ValueError:
                await socket.send_json({"error": "invalid frame"})
                continue
            name = match[1] if (match := re.search(r"name is (\w+)", message)) else name
            for reply in build_frames(f"You are {name} today."):
                await socket.send_str(reply if isinstance(reply, str) else json.dumps(reply))
        return socket

    application = web.Application()
    application.router.add_get("/chat", handle_socket)
    return run_in_thread(serve_application(application, "127.0.0.1", 0, hint="", shutdown_timeout=0.1))


def read_typed_message(text):
    frame = json.loads(text)
    return {"message": frame["text"]}[frame["type"]]


def stream_tokens(text):
    return [*({"type": "token", "content": word} for word in re.findall(r"\S+ ?", text)), {"type": "done"}]


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ((lambda text: json.loads(text)["query"], lambda text: [{"answer": text}]), {"reply": "$.answer"}),
        (
            (read_typed_message, stream_tokens, {"type": "connected"}),
            {"body": {"text": "{{ message }}", "type": "message"}},
        ),
        ((str, lambda text: [text]), {"encoding": "text", "reply": "$"}),
    ],
    ids=["json", "tokens", "text"],
)
@pytest.mark.slow
def test_init_detects_socket_protocol_and_doctor_passes(project, agent, expected):
    with serve_socket_agent(*agent) as url:
        output = project.run_cli("init", f"{url.replace('http', 'ws')}/chat", "--environment", "test", "--json")

        assert output.json["target"].items() >= expected.items(), output.text
        assert output.json["reply"] == "You are unknown today."
        assert output.json["remembers"]
        assert project.run_cli("run", "--repeats", 1, "--json").json["passed"] == 3
        assert project.run_cli("doctor").exit_code == 0


def test_init_reports_rejected_upgrade_and_hides_url_token(project, start_server):
    url = start_server(lambda _: Response("", 401)).url.replace("http", "ws")

    output = project.run_cli("init", f"{url}/chat?token=canary-123456", "--environment", "test")

    assert output.exit_code == 2
    assert "--api-key" in output.stderr
    assert "canary" not in output.text


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([{"type": "typing"}, {"text": "Hello there."}, {"text": "How can I help?"}], {"reply": "$.text"}),
        (stream_tokens("Hi there"), {"events": [{"when": "@.type == 'token'", "delta": "$.content"}, END_RULE]}),
        (
            [{"type": "chunk", "text": "Hi"}, {"type": "done", "text": "Hi"}],
            {"events": [{"when": "@.type == 'chunk'", "delta": "$.text"}, END_RULE]},
        ),
        (
            [{"type": "done", "text": "Hello there."}],
            {"events": [{"when": "@.type == 'done'", "message": "$.text"}, END_RULE]},
        ),
        ([{"delta": "Hel"}, {"delta": "lo"}], {"events": [{"delta": "$.delta"}]}),
        ([{"type": "done"}], {}),
    ],
)
def test_frame_settings_follow_from_one_answer(frames, expected):
    assert infer_frame_settings(frames) == expected
