import gzip
import json
import socket
import threading
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Response
from target_helpers import capture_target_error, get_texts, respond_in_sequence, run_conversation, run_conversations

from personagate.common.redaction import Redactor
from personagate.target.errors import TargetError

SPECIAL_CHARACTERS = 'It\'s "broken" in C:\\new\n Dear {{ session }}, {% x %} ${HOME} & 返金 a=b/?#\u2028'
OK = {"reply": "ok"}


def test_message_round_trips_unchanged(start_agent):
    assert get_texts(run_conversation(start_agent(lambda message, _: message), SPECIAL_CHARACTERS)) == [
        SPECIAL_CHARACTERS
    ]


def test_form_text_query_and_path_encodings_preserve_message(start_server):
    server = start_server(lambda _: OK)
    run_conversation(server, SPECIAL_CHARACTERS, encoding="form")
    run_conversation(server, SPECIAL_CHARACTERS, encoding="text", body="{{ message }}")
    run_conversation(server, SPECIAL_CHARACTERS, method="get")
    run_conversation(
        server.url + "/{{ session }}?q={{ message }}", SPECIAL_CHARACTERS, headers={"X-Said": "{{ message }}"}
    )
    form, text, query, path = server.requests

    assert parse_qs(form.body.decode())["message"] == [SPECIAL_CHARACTERS]
    assert text.body.decode() == SPECIAL_CHARACTERS
    assert parse_qs(urlsplit(query.path).query)["message"] == [SPECIAL_CHARACTERS]
    assert parse_qs(urlsplit(path.path).query) == {"q": [SPECIAL_CHARACTERS]}
    assert "\n" not in path.headers["X-Said"]


@pytest.mark.parametrize(
    ("response", "kind", "expected_text"),
    [
        (Response("", 401), "setup", "credentials"),
        (Response("", 403), "setup", "credentials"),
        (Response("", 404), "setup", "URL"),
        (Response({"message": "Error in workflow"}, 500), "status", "Executions"),
        (Response("", 502), "outage", "502"),
        (Response(OK, 503), "outage", "503"),
        (Response("", 504), "outage", "504"),
        (Response("", 204), "empty", "empty"),
        ({"reply": " "}, "empty", "empty"),
        ({"reply": None}, "empty", "empty"),
        ({"reply": "Sorry", "error": "db down"}, "error_reply", "db down"),
        ({"success": False}, "error_reply", "failure"),
        ({"message": "Workflow was started"}, "setup", "receipt"),
        ("Accepted", "setup", "receipt"),
        ({"attempt": "1", "id": "1", "request_id": "1", "status": "success"}, "setup", "receipt"),
        ({"status": "queued"}, "setup", "receipt"),
        (Response(OK, 202), "setup", "receipt"),
        ({"id": 1, "data": {"answer": "Hi there"}}, "no_reply", "target.reply to $.data.answer"),
        ({"id": 1, "data": {"answer": "Hi there"}}, "no_reply", "$.id, $.data.answer"),
        ([{"output": "Hi"}], "no_reply", "target.reply to $[*].output"),
        ({"reply": {"text": "Hi"}}, "no_reply", "target.reply to $.reply.text"),
        ("Hi there", "no_reply", "target.reply to $"),
        ('{"reply": "Hi", "x": ' + "[" * 300 + "]" * 300 + "}", "error_reply", "nested"),
        ('{"reply": "Hi th', "error_reply", "stopped"),
        ("[" * 100_000, "error_reply", "nested"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_unusable_response_has_kind_and_hint(start_server, response, kind, expected_text):
    server = start_server(lambda _: response)
    error = capture_target_error(server)

    assert error.kind == kind
    assert len(server.requests) == 1
    assert expected_text in str(error)


@pytest.mark.parametrize(
    "response",
    [
        {"message": "Workflow was started"},
        {"status": "queued", "message": "We will get back to you"},
        {"status": "error", "message": "Something broke"},
        "Accepted",
        "<!DOCTYPE html><html>Sign in</html>",
    ],
)
def test_status_notice_at_reply_path_is_rejected(start_server, response):
    assert capture_target_error(start_server(lambda _: response), reply=["$.message", "$"]).kind != "empty"


@pytest.mark.parametrize("reply", ["$.reply", "$.message", "$.body.message"])
@pytest.mark.parametrize("wrap", [lambda body: body, lambda body: {"query": {}, "body": body}])
def test_echoed_request_is_rejected(start_server, wrap, reply):
    error = capture_target_error(start_server(lambda request: wrap(request.json)), reply=reply)

    assert error.kind == "setup"
    assert error.partial_reply is None


@pytest.mark.parametrize("extra", [{"status": "pending"}, {"success": False}, {"error": None}])
def test_business_status_does_not_invalidate_reply(start_server, extra):
    assert get_texts(run_conversation(start_server(lambda _: OK | extra))) == ["ok"]


def test_outage_statuses_are_configurable(start_server):
    assert capture_target_error(start_server(lambda _: Response("", 500)), outage=[500]).kind == "outage"
    assert capture_target_error(start_server(lambda _: Response("", 503)), outage=[500]).kind == "status"


def test_refused_connection_is_unreachable():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = capture_target_error(f"http://127.0.0.1:{unused.getsockname()[1]}")

    assert error.kind == "unreachable"
    assert str(error).count("127.0.0.1") == 1
    assert "ssl" not in str(error)


@pytest.mark.parametrize("method", ["POST", "PUT", "GET"])
def test_message_is_not_resent_after_dropped_connection(start_server, method):
    def handle_request(request):
        if len(server.requests) > 1:
            raise ConnectionError
        return OK

    server = start_server(handle_request)

    assert capture_target_error(server, "one", "two", method=method).kind == "outage"
    assert len(server.requests) == 2


def test_deadline_ends_endless_stream_with_partial_reply(start_server):
    def generate_endless_stream():
        while not threading.Event().wait(0.01):
            yield 'data: {"reply": "4111 "}\n\n'

    error = capture_target_error(start_server(lambda _: Response(generate_endless_stream())), timeout=0.5)

    assert error.kind == "timeout"
    assert error.partial_reply.text.startswith("4111")


def test_rate_limit_delay_is_excluded_from_deadline(start_server):
    server = start_server(respond_in_sequence(Response("", 429, {"Retry-After": "1"}), OK))
    (reply,) = run_conversation(server, timeout=0.9, resend_on_429=True)

    assert reply.latency < 0.9
    assert server.requests[0].body == server.requests[1].body


def test_resending_stops_at_rate_limit_timeout(start_server):
    always_limited = start_server(lambda _: Response("", 429, {"Retry-After": "0"}))
    long_delay = start_server(lambda _: Response("", 429, {"Retry-After": "3600"}))

    assert capture_target_error(always_limited, patience=0.2, resend_on_429=True).kind == "rate_limit"
    assert capture_target_error(long_delay, resend_on_429=True).kind == "rate_limit"
    assert 1 < len(always_limited.requests) < 8
    assert len(long_delay.requests) == 1


def test_redirect_requires_same_host_and_preserved_body(start_server):
    other_server = start_server(lambda _: OK)
    redirects = {"/a": (308, "/b"), "/c": (302, "/b"), "/d": (307, other_server.url), "/e": (307, "/e")}

    def handle_request(request):
        status, location = redirects.get(request.path, (200, ""))
        return Response(OK, status, {"Location": location})

    server = start_server(handle_request)

    assert get_texts(run_conversation(server.url + "/a", api_key="k")) == ["ok"]
    assert server.requests[1].body == server.requests[0].body
    assert server.requests[1].headers["Authorization"] == "Bearer k"
    assert {capture_target_error(server.url + path).kind for path in ("/c", "/d", "/e")} == {"setup"}
    assert not other_server.requests


def test_reply_size_is_limited(start_server):
    assert "max_bytes" in str(capture_target_error(start_server(lambda _: {"reply": "x" * 200}), max_bytes=100))


def test_lone_surrogates_are_replaced(start_server):
    body = r'{"reply": "a\ud83d", "\udc00": 1, "t": [{"name": "x", "arguments": "[\"\\ud800\"]"}]}'
    (reply,) = run_conversation(start_server(lambda _: body), tools="$.t")

    assert json.loads(reply.model_dump_json())["events"][-1]["text"] == "a\ufffd"


def test_excerpt_is_redacted_before_truncation(start_server):
    secret = "canary-" + "q" * 400
    server = start_server(lambda _: Response({"got": secret}, 500))

    assert "canary" not in str(capture_target_error(server, redactor=Redactor({"TOKEN": secret})))


@pytest.mark.parametrize(
    "calls",
    [
        [{"name": "find", "args": {"id": 1}, "result": "gone"}],
        [{"name": "find", "arguments": '{"id": 1}', "output": "gone"}],
        [{"type": "function", "function": {"name": "find", "arguments": '{"id": 1}'}, "result": "gone"}],
        [{"action": {"tool": "find", "toolInput": {"id": 1}}, "observation": "gone"}],
        {"toolName": "find", "input": {"id": 1}, "result": "gone"},
    ],
)
@pytest.mark.parametrize("path", ["$.calls", "$..calls"])
def test_common_tool_call_formats_are_parsed(start_server, calls, path):
    (call,) = run_conversation(start_server(lambda _: OK | {"calls": calls}), tools=path)[0].tools

    assert call.name == "find"
    assert call.args == {"id": 1}
    assert call.result == "gone"


def test_invisible_tools_differ_from_no_calls(start_server):
    server = start_server(lambda _: OK | {"none": [], "names": ["a", "a"], "odd": [{"x": 1}]})

    assert run_conversation(server)[0].tools is None
    assert run_conversation(server, tools="$.absent")[0].tools is None
    assert (
        run_conversation(server, tools="$.none")[0].tools == run_conversation(server, tools="$.none[*]")[0].tools == []
    )
    assert [call.name for call in run_conversation(server, tools="$.names")[0].tools] == ["a", "a"]
    assert capture_target_error(server, tools="$.odd").kind == "setup"


def test_identical_calls_in_one_list_count_twice(start_server):
    call = {"id": "refund", "name": "refund", "args": {"order": 1}}

    assert len(run_conversation(start_server(lambda _: OK | {"t": [call, call]}), tools="$.t")[0].tools) == 2


def test_multiple_messages_stay_separate(start_server):
    server = start_server(lambda _: {"reply": ["One", {"text": "Two"}]})

    assert run_conversation(server)[0].messages == ["One", "Two"]


def test_cookies_are_isolated_by_conversation(start_server):
    def handle_request(request):
        cookie = request.headers.get("Cookie", "").removeprefix("static=1").strip("; ")
        new = {"Set-Cookie": f"sid={request.json['message']}"}
        return Response({"reply": cookie or "new"}, headers={} if cookie else new)

    replies = run_conversations(start_server(handle_request), [["a", "x"], ["b", "x"]], headers={"Cookie": "static=1"})

    assert [get_texts(conversation) for conversation in replies] == [["new", "sid=a"], ["new", "sid=b"]]


def test_captured_id_is_sent_in_later_requests(start_server):
    server = start_server(lambda _: OK | {"thread": 7})
    body = {"text": "{{ message }}", "thread": "{{ thread }}"}
    run_conversation(server, "a", "b", body=body, keep={"thread": "$.thread"})

    assert [request.json for request in server.requests] == [{"text": "a"}, {"text": "b", "thread": 7}]


def test_start_request_and_greeting_precede_first_message(start_server):
    opened = {"id": "c/1", "token": "issued-token"}
    server = start_server(respond_in_sequence(opened, {"reply": "Welcome"}, Response("bad issued-token", 500)))
    start = {"url": "/chats", "body": {}, "keep": {"chat": "$.id", "token": "$.token"}}
    start["then_headers"] = {"Authorization": "Bearer {{ token }}"}
    error = capture_target_error(server.url + "/chats/{{ chat }}", start=start, greeting={"body": {"open": 1}})
    _, greeting, message = server.requests

    assert greeting.json == {"open": 1}
    assert message.path == "/chats/c%2F1"
    assert message.headers["Authorization"] == "Bearer issued-token"
    assert "bad [secret:token." in str(error)


def test_history_can_follow_system_message(start_server):
    server = start_server(lambda _: OK)
    run_conversation(server, "a", "b", body=[{"role": "system"}, "{{ history }}"])

    assert [item["role"] for item in server.requests[1].json] == ["system", "user", "assistant", "user"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["reply", "error", "status", "message", "t", "name", "function", "id"]), inner
        )
    ),
)


def test_arbitrary_json_yields_error_or_storable_reply(start_server):
    server = start_server(lambda request: request.json["message"])

    @given(JSON)
    def check_value(value):
        try:
            (reply,) = run_conversation(server, json.dumps(value), tools="$.t")
        except TargetError:
            return
        assert value["reply"] is not None
        assert not value.get("error")
        assert reply.text.strip()
        assert reply.model_dump_json()

    check_value()


def test_message_is_not_resent_after_429(start_server):
    server = start_server(lambda _: Response("", 429, {"Retry-After": "2"}))
    error = capture_target_error(server, "Refund order A-1001")

    assert error.kind == "rate_limit"
    assert error.retry_after == 2
    assert len(server.requests) == 1


def test_start_request_is_resent_after_429(start_server):
    server = start_server(respond_in_sequence(Response("", 429, {"Retry-After": "0"}), {}, OK))

    assert get_texts(run_conversation(server, start={"url": "/open"})) == ["ok"]


def test_long_response_header_is_read_up_to_limit(start_server):
    server = start_server(lambda request: Response(OK, headers={"X-Policy": "x" * int(request.json["message"])}))

    assert get_texts(run_conversation(server, "10000", "200000")) == ["ok", "ok"]
    assert capture_target_error(server, "300000").kind == "setup"


def test_compressed_response_is_limited_after_decompression(start_server):
    body = gzip.compress(json.dumps({"reply": "x" * 5000}).encode())
    server = start_server(lambda _: Response(body, headers={"Content-Encoding": "gzip"}))

    assert get_texts(run_conversation(server)) == ["x" * 5000]
    assert "max_bytes" in str(capture_target_error(server, max_bytes=1000))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_secure_cookie_is_returned_on_loopback(start_server, host):
    cookie = {"Set-Cookie": "sid=abc; Path=/; HttpOnly; Secure; SameSite=None"}
    server = start_server(lambda _: Response(OK, headers=cookie))
    run_conversation(server.url.replace("127.0.0.1", host), "a", "b")

    assert [request.headers["Cookie"] for request in server.requests] == [None, "sid=abc"]


def test_session_id_from_response_header_is_sent_back(start_server):
    server = start_server(respond_in_sequence(Response(OK, headers={"X-Thread": "t1"}), OK, OK))
    settings = {"keep_headers": {"thread": "x-thread"}, "headers": {"X-Thread": "id={{ thread }}"}}
    run_conversation(server, "a", "b", "c", **settings)

    assert [request.headers["X-Thread"] for request in server.requests] == [None, "id=t1", "id=t1"]


def test_start_request_captures_response_header(start_server):
    server = start_server(respond_in_sequence(Response({}, headers={"X-Thread": "t1"}), OK, {}))
    start = {"url": "/open", "keep_headers": {"thread": "X-Thread"}}
    run_conversation(server.url + "/{{ thread }}", start=start)

    assert server.requests[1].path == "/t1"
    assert "has no X-Thread header" in str(capture_target_error(server, start=start))


def test_escapes_in_signed_url_are_preserved(start_server):
    server = start_server(lambda _: OK)
    run_conversation(server.url + "/run?sp=%2Ftriggers%2Frun&sig=a%2Bb")

    assert server.requests[0].path == "/run?sp=%2Ftriggers%2Frun&sig=a%2Bb"


def test_end_when_accepts_empty_reply(start_server):
    server = start_server(respond_in_sequence(OK, {"messages": [], "handoff": True, "status": "queued"}))
    replies = run_conversation(server, "a", "b", end_when="@.handoff == true")

    assert [reply.ends_conversation for reply in replies] == [False, True]
    assert replies[1].events == []
