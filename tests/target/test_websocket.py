"""WebSocket targets, against an aiohttp server in a thread."""

import asyncio
import json
import threading
from contextlib import ExitStack

import pytest
from aiohttp import web
from support import Response, build_scripted_scenario
from target_helpers import capture_target_error, get_texts, run_conversation, run_conversations

from personagate.transport.server import serve_application

QUIET = {"quiet": 0.05}
STREAM_RULES = [{"when": "@.type == 'token'", "delta": "$.text"}, {"when": "@.type == 'end'", "state": "finished"}]


@pytest.fixture
def start_socket_server():
    """start_socket_server(converse, ...) returns a ws:// URL. `converse(socket, request)` serves one connection."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run_in_loop(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(10)

    def start_application(converse, handle_post=None):
        async def handle_request(request):
            if request.method == "POST":
                return web.json_response(handle_post(await request.json()))
            await (socket := web.WebSocketResponse()).prepare(request)
            await converse(socket, request)
            return socket

        application = web.Application()
        application.router.add_route("*", "/{path:.*}", handle_request)
        server = serve_application(application, "127.0.0.1", 0, hint="", shutdown_timeout=0.1)
        url = run_in_loop(server.__aenter__())
        stack.callback(lambda: run_in_loop(server.__aexit__(None, None, None)))
        return url.replace("http", "ws")

    with ExitStack() as stack:
        yield start_application
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def respond_with(*frames):
    """Return a server that answers each message with `frames`. A float is a delay, and an int a close code."""

    async def serve_connection(socket, _request):
        async for _ in socket:
            for frame in frames:
                if isinstance(frame, float):
                    await asyncio.sleep(frame)
                else:
                    await (socket.close(code=frame) if isinstance(frame, int) else socket.send_json(frame))

    return serve_connection


def test_each_session_has_one_connection_with_its_headers(start_socket_server):
    async def count_messages(socket, request):
        count = 0
        async for frame in socket:
            await socket.send_str(frame.data)  # a broadcast
            await socket.send_json({"reply": f"{(count := count + 1)} {frame.json()['message']}"})
            await socket.send_json({"reply": request.headers["Authorization"]})

    first, second = run_conversations(start_socket_server(count_messages), [["a", "b"], ["c"]], api_key="k", quiet=0.2)

    assert get_texts(first + second) == ["1 a\nBearer k", "2 b\nBearer k", "1 c\nBearer k"]


def test_progress_frames_do_not_end_the_turn(start_socket_server):
    url = start_socket_server(
        respond_with({"type": "status", "text": "Thinking"}, {"type": "ping"}, 0.15, {"reply": "Hi"})
    )

    assert get_texts(run_conversation(url, **QUIET)) == ["Hi"]


def test_rules_join_tokens_across_pauses_until_end_marker(start_socket_server):
    tokens = ({"type": "token", "text": "H"}, 0.15, {"type": "token", "text": "i"}, {"type": "end"})

    assert get_texts(run_conversation(start_socket_server(respond_with(*tokens)), events=STREAM_RULES, **QUIET)) == [
        "Hi"
    ]


def test_frame_after_end_marker_is_kept_for_next_turn(start_socket_server):
    frames = ({"type": "token", "text": "A"}, {"type": "end"}, {"type": "token", "text": "Late"})
    _, second = run_conversation(start_socket_server(respond_with(*frames)), "a", "b", events=STREAM_RULES, **QUIET)

    assert second.text.replace("\n", "") == "LateA"


def test_frame_after_last_turn_of_each_session_is_kept(project, start_socket_server):
    frames = ({"type": "token", "text": "ok"}, {"type": "end"}, {"type": "token", "text": "Late"})
    target = {"events": STREAM_RULES, "quiet": 0.2}
    project.write_settings(start_socket_server(respond_with(*frames)), target, gate={"repeats": 1, "confirm": 0})
    project.write_scenarios(build_scripted_scenario("late", "a", {"new_session": True}, "b"))

    assert project.run_cli("run").exit_code == 0
    assert project.run_cli("show", "late").stdout.count("Late") == 2


def test_welcome_frames_become_greeting_and_supply_values(start_socket_server):
    async def greet_then_echo_thread(socket, _request):
        await socket.send_json({"reply": "Welcome", "thread": 7})
        async for frame in socket:
            await socket.send_json({"reply": frame.json()["thread"]})

    target = {"keep": {"thread": "$.thread"}, "body": {"text": "{{ message }}", "thread": "{{ thread }}"}}

    assert get_texts(run_conversation(start_socket_server(greet_then_echo_thread), quiet=0.2, **target)) == [
        "Welcome",
        "7",
    ]


@pytest.mark.parametrize(
    ("frames", "kind", "expected_text"),
    [
        ([1011], "status", "code 1011"),
        ([1012], "outage", "code 1012"),
        ([1008], "setup", "credentials"),
        ([1000], "empty", "empty"),
        ([{"error": "boom"}], "error_reply", "boom"),
        ([{"answer": "Hi"}], "no_reply", "$.answer"),
        ([{"reply": "x" * 600}], "error_reply", "max_bytes"),
        ([{"reply": "x" * 300}] * 2, "error_reply", "max_bytes"),
    ],
)
def test_unusable_frames_have_kind_and_hint(start_socket_server, frames, kind, expected_text):
    error = capture_target_error(start_socket_server(respond_with(*frames)), max_bytes=500, quiet=0.1)

    assert error.kind == kind
    assert expected_text in str(error)


def test_silent_socket_is_timeout(start_socket_server):
    assert capture_target_error(start_socket_server(respond_with()), timeout=0.5, **QUIET).kind == "timeout"


@pytest.mark.parametrize(("status", "kind"), [(200, "setup"), (401, "setup"), (503, "outage")])
def test_rejected_upgrade_is_classified_by_status(start_server, status, kind):
    error = capture_target_error(start_server(lambda _: Response("", status)).url.replace("http", "ws"))

    assert error.kind == kind
    assert error.status == status


def test_n8n_execution_continues_on_socket_until_it_closes(start_socket_server):
    async def run_execution(socket, request):
        assert request.query["token"] == "resume-token"
        await socket.send_str("n8n|heartbeat")
        assert await socket.receive_str() == "n8n|heartbeat-ack"
        for frame in ("Checking.", "n8n|continue"):
            await socket.send_str(frame)
        await asyncio.sleep(0.4)
        await socket.send_json({"type": "with-buttons", "text": "Sure?", "buttons": [{"text": "Yes"}]})
        await socket.send_str(json.loads(await socket.receive_str())["chatInput"].upper())
        await socket.send_str("n8n|continue")

    def start_execution(body):
        posted_messages.append(body["chatInput"])
        return {"executionStarted": True, "executionId": "1", "resumeToken": "resume-token"}

    posted_messages = []
    url = start_socket_server(run_execution, start_execution).replace("ws", "http")
    replies = run_conversation(url, "a", "yes", "b", preset="n8n-chat", quiet=0.2)

    assert get_texts(replies) == ["Checking.\nSure?\n[Yes]", "YES", "Checking.\nSure?\n[Yes]"]
    assert posted_messages == ["a", "b"]
