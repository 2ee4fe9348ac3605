import json
import urllib.error
import urllib.request

import pytest
from support import Response
from target_helpers import capture_target_error, get_texts, respond_in_sequence, run_conversation, run_conversations

from personagate.common.redaction import Redactor

RECEIPT = Response({"id": "a/1", "status": "queued"}, 202, {"Location": "/jobs/1"})
POLL_LOCATION = {"url": "{{ location }}", "every": 0.01}
CALLBACK_SETTINGS = {"body": {"message": "{{ message }}", "to": "{{ callback_url }}"}, "quiet": 0.05}


def post_json(url, data):
    urllib.request.urlopen(url, json.dumps(data).encode()).close()


def test_job_is_polled_until_completed(start_server):
    running = {"status": "running", "reply": "Still think"}
    server = start_server(respond_in_sequence(RECEIPT, running, {"status": "done", "reply": "Hi"}))

    assert get_texts(run_conversation(server, poll=POLL_LOCATION)) == ["Hi"]
    assert [(r.method, r.path) for r in server.requests] == [("POST", "/"), *[("GET", "/jobs/1")] * 2]


def test_poll_uses_job_id_and_until_condition(start_server):
    server = start_server(respond_in_sequence(RECEIPT, {"ready": False, "reply": "H"}, {"ready": True, "reply": "Hi"}))
    poll = {"url": "/jobs/{{ job }}", "until": "@.ready == true", "every": 0.01}

    assert get_texts(run_conversation(server, keep={"job": "$.id"}, poll=poll)) == ["Hi"]
    assert server.requests[1].path == "/jobs/a%2F1"


def test_failed_or_unfinished_job_raises_error(start_server):
    failing = start_server(respond_in_sequence(RECEIPT, {"status": "failed", "reply": "Sorry"}))

    assert capture_target_error(failing, poll=POLL_LOCATION).kind == "error_reply"
    assert capture_target_error(start_server(lambda _: RECEIPT), poll=POLL_LOCATION, timeout=0.2).kind == "timeout"


def test_wrong_reply_path_stops_polling(start_server):
    server = start_server(respond_in_sequence(RECEIPT, {"answer": "Hi"}))

    assert "$.answer" in str(capture_target_error(server, poll=POLL_LOCATION))


def test_poll_location_on_other_host_is_rejected(start_server):
    other_server = start_server(lambda _: {"reply": "Hi"})
    server = start_server(lambda _: Response("", 202, {"Location": other_server.url}))

    assert capture_target_error(server, poll=POLL_LOCATION, api_key="k").kind == "setup"
    assert not other_server.requests


def test_callbacks_are_routed_by_turn_and_deduplicated(start_server):
    def handle_request(request):
        payload = {"reply": request.json["message"], "via": request.json["to"]}
        for data in ({"status": "processing"}, payload, payload, {"reply": "More?"}):
            post_json(request.json["to"], data)
        return {"reply": "Working on it"}

    server = start_server(handle_request)
    replies = run_conversations(server, [["a", "b"], ["c"]], **CALLBACK_SETTINGS)
    urls = {request.json["to"] for request in server.requests}

    assert [get_texts(conversation) for conversation in replies] == [["a\nMore?", "b\nMore?"], ["c\nMore?"]]
    assert len(urls) == 3
    assert all(url.startswith("http://127.0.0.1:") for url in urls)


def test_listener_requires_token_and_redacts_it(start_server):
    def handle_request(request):
        base, token, name = request.json["to"].rsplit("/", 2)
        with pytest.raises(urllib.error.HTTPError, match="404"):
            post_json(f"{base}/{'x' * len(token)}/{name}", {"reply": "Forged"})
        post_json(request.json["to"], {"reply": token})
        return "Accepted"

    (reply,) = run_conversation(start_server(handle_request), redactor=(redactor := Redactor({})), **CALLBACK_SETTINGS)

    assert redactor.redact_text(reply.text).startswith("[secret:listener_token.")


def test_missing_callback_is_timeout(start_server):
    assert capture_target_error(start_server(lambda _: "Accepted"), timeout=0.2, **CALLBACK_SETTINGS).kind == "timeout"
