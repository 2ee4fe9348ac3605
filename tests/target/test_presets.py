"""Each preset against a mock that is written from the platform's documentation."""

import base64
import hmac
import json
from urllib.parse import parse_qsl

import pytest
from support import Response
from target_helpers import (
    build_sse_response,
    capture_target_error,
    get_texts,
    respond_in_sequence,
    run_conversation,
    run_conversations,
)

from personagate.common.redaction import Redactor
from personagate.config.preset import list_preset_names


def get_call_tuples(reply):
    return [(tool.name, tool.args, tool.result) for tool in reply.tools]


def build_ndjson_response(*events):
    return Response(iter(json.dumps(item) + "\n" for item in events))


FIND_CALLS = [("find", {"id": 1}, "gone")]


@pytest.mark.parametrize("preset", list_preset_names())
def test_preset_rejects_unrecognized_response(start_server, preset):
    values = {"app": "a", "adk_session": "s", "assistant": "a", "session_key": "k"}
    server = start_server(respond_in_sequence(*[{"weather": "fine"}] * 2))

    assert capture_target_error(server, preset=preset, values=values, timeout=5).kind in ("no_reply", "empty")


@pytest.mark.parametrize("preset", ["n8n-webhook", "n8n-chat"])
def test_n8n(start_server, preset):
    step = {"action": {"tool": "find", "toolInput": {"id": 1}}, "observation": "gone"}
    part = [{"type": "begin"}, {"type": "item", "content": "A"}, {"type": "end"}]
    server = start_server(
        respond_in_sequence(
            {"output": "Hi", "intermediateSteps": [step]},
            build_ndjson_response(*part, *part),
            build_ndjson_response(*part, *part[:2]),
        )
    )
    plain, streamed = run_conversation(server, "a", "b", preset=preset)

    assert plain.text == "Hi"
    assert get_call_tuples(plain) == FIND_CALLS
    assert streamed.messages == ["A", "A"]
    assert streamed.tools is None
    assert server.requests[0].json["chatInput"] == "a"
    assert capture_target_error(server, preset=preset).kind == "error_reply"


def test_dify(start_server):
    thought = {"event": "agent_thought", "id": "t", "tool": "find;log", "observation": ""}
    thought["tool_input"] = json.dumps({"find": {"id": 1}, "log": {}})
    end = {"event": "message_end", "conversation_id": "c1"}
    delta = {"event": "agent_message", "answer": "Hi"}
    server = start_server(
        respond_in_sequence(
            build_sse_response(thought, thought | {"observation": "gone"}, delta, delta | {"event": "message"}, end),
            build_sse_response(delta | {"event": "message"}, {"event": "message_replace", "answer": "No"}, end),
            {"event": "message", "mode": "chat", "answer": "Whole"},
            build_sse_response(delta, end, {"event": "workflow_finished", "data": {"status": "failed"}}),
            build_sse_response(delta),
        )
    )
    agent, chat, blocking = run_conversation(server.url + "/v1", "a", "b", "c", preset="dify", api_key="k")

    assert get_texts([agent, chat, blocking]) == ["Hi", "No", "Whole"]
    assert get_call_tuples(agent) == [*FIND_CALLS, ("log", {}, "gone")]
    assert chat.tools is None
    assert [r.json["conversation_id"] for r in server.requests] == ["", "c1", "c1"]
    assert server.requests[0].path == "/v1/chat-messages"
    assert server.requests[0].headers["Authorization"] == "Bearer k"
    assert [capture_target_error(server, preset="dify").kind for _ in range(2)] == ["error_reply"] * 2


def test_flowise(start_server):
    used = [{"tool": "find", "toolInput": {"id": 1}, "toolOutput": "gone"}]

    def build_frames(**events):
        return "".join(f"message:\ndata:{json.dumps({'event': k, 'data': v})}\n\n" for k, v in events.items())

    server = start_server(
        respond_in_sequence(
            {"text": "A", "chatId": "c", "usedTools": used},
            {"text": "B", "chatId": "c"},
            build_frames(token="C", usedTools=used, end="[DONE]"),
            build_frames(token="C", error="boom", end="[DONE]"),
        )
    )
    replies = run_conversation(server, "a", "b", "c", preset="flowise")

    assert get_texts(replies) == ["A", "B", "C"]
    assert [get_call_tuples(reply) for reply in replies] == [FIND_CALLS, [], FIND_CALLS]
    assert "boom" in str(capture_target_error(server, preset="flowise"))


def test_langflow(start_server):
    use = {"type": "tool_use", "name": "find", "tool_input": {"id": 1}, "output": "gone"}
    message = {"text": "Hi there", "content_blocks": [{"contents": [{"type": "text"}, use]}]}
    whole = {"outputs": [{"outputs": [{"results": {"message": message}}]}]}
    token = {"event": "token", "data": {"chunk": "Hi"}}
    stream = build_ndjson_response(
        {"event": "add_message", "data": {"text": "b"}}, token, {"event": "end", "data": {"result": whole}}
    )
    server = start_server(
        respond_in_sequence(whole, stream, build_ndjson_response(token, {"event": "error", "data": {"error": "boom"}}))
    )

    for reply in run_conversation(server, "a", "b", preset="langflow", api_key="k"):
        assert reply.text == "Hi there"
        assert get_call_tuples(reply) == FIND_CALLS
    assert server.requests[0].headers["x-api-key"] == "k"
    assert "Authorization" not in server.requests[0].headers
    assert "boom" in str(capture_target_error(server, preset="langflow"))


def test_voiceflow(start_server):
    def build_traces(text):
        buttons = {"type": "choice", "payload": {"buttons": [{"name": "Yes"}, {"name": "No"}]}}
        return {
            "traces": [
                {"type": "debug", "payload": {"message": "x"}},
                {"type": "text", "payload": {"message": text}},
                buttons,
            ]
        }

    key = {"sessionKey": "issued-key-123"}
    server = start_server(
        respond_in_sequence(
            key, build_traces("Welcome"), build_traces("issued-key-123?"), key, {"traces": []}, {"traces": []}
        )
    )
    url = f"{server.url}/v4/project/p/environment/dev/session"
    greeting, reply = run_conversation(url, preset="voiceflow", api_key="api-key", redactor=(redactor := Redactor({})))

    assert greeting.messages == ["Welcome", "[Yes] [No]"]
    assert redactor.redact_text(reply.messages[0]).startswith("[secret:session_key.")
    assert "issued-key" not in redactor.redact_record(reply).model_dump_json()
    assert [(r.method, r.path, r.headers["authorization"]) for r in server.requests] == [
        ("POST", "/v4/project/p/environment/dev/session", "api-key"),
        *[("POST", "/v4/interact", "issued-key-123")] * 2,
    ]
    assert capture_target_error(url, preset="voiceflow").kind == "empty"
    assert len(server.requests) == 6  # a silent launch is no fault
    assert "target.values.project" in str(capture_target_error(server, preset="voiceflow"))


def test_rasa(start_server):
    payload = [{"recipient_id": "s", "text": "A"}, {"recipient_id": "s", "text": "B", "buttons": [{"title": "Go"}]}]
    server = start_server(respond_in_sequence(payload, build_ndjson_response(*payload), []))

    assert [r.messages for r in run_conversation(server, "a", "b", preset="rasa")] == [["A", "B", "[Go]"]] * 2
    assert server.requests[0].path == "/webhooks/rest/webhook"
    assert capture_target_error(server, preset="rasa").kind == "empty"


def test_openai(start_server):
    def build_choice(finish=None, **part):
        return {"choices": [{**part, "finish_reason": finish}]}

    def build_call_chunk(**function):
        return build_choice(delta={"tool_calls": [{"index": 0, "function": function}]})

    hi = build_choice(delta={"content": "Hi"})
    server = start_server(
        respond_in_sequence(
            build_choice("stop", message={"content": "A"}),
            build_sse_response(
                {"choices": []},
                hi,
                build_call_chunk(name="find", arguments='{"id"'),
                build_call_chunk(arguments=": 1}"),
                "[DONE]",
            ),
            build_choice("length", message={"content": "A"}),
            build_sse_response(hi, {"error": {"message": "boom"}}, "[DONE]"),
            build_sse_response(hi),
        )
    )
    plain, streamed = run_conversation(server.url + "/v1/?v=2", "a", "b", preset="openai", body={"model": "m"})

    assert plain.text == "A"
    assert plain.tools is None
    assert streamed.text == "Hi"
    assert get_call_tuples(streamed) == [("find", {"id": 1}, None)]
    assert streamed.first_token <= streamed.latency
    assert plain.first_token is None
    assert server.requests[1].path == "/v1/chat/completions?v=2"
    assert server.requests[1].json["model"] == "m"
    assert [m["content"] for m in server.requests[1].json["messages"]] == ["a", "A", "b"]
    assert [capture_target_error(server, preset="openai").kind for _ in range(3)] == ["error_reply"] * 3


def test_openai_responses(start_server):
    output = [
        {"type": "reasoning", "id": "r"},
        {"type": "mcp_call", "id": "c", "name": "find", "arguments": '{"id": 1}', "output": "gone"},
        {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi there"}]},
    ]
    whole = {"id": "one", "status": "completed", "error": None, "output": output}
    delta = {"type": "response.output_text.delta", "item_id": "m", "delta": "Hi"}
    completed = {"type": "response.completed", "response": whole | {"id": "two"}}
    server = start_server(
        respond_in_sequence(
            whole,
            build_sse_response(delta, completed),
            whole,
            whole | {"status": "incomplete"},
            build_sse_response(delta),
        )
    )

    for reply in run_conversation(server, "a", "b", "c", preset="openai-responses", values={"model": "m"}):
        assert reply.text == "Hi there"
        assert get_call_tuples(reply) == FIND_CALLS
    assert [r.json.get("previous_response_id") for r in server.requests] == [None, "one", "two"]
    assert [capture_target_error(server, preset="openai-responses").kind for _ in range(2)] == ["error_reply"] * 2


@pytest.mark.parametrize(
    ("preset", "states"),
    [
        ("a2a", [f"TASK_STATE_{s}" for s in ("INPUT_REQUIRED", "WORKING", "COMPLETED", "FAILED")]),
        ("a2a-0.3", ["input-required", "working", "completed", "failed"]),
    ],
)
def test_a2a(start_server, preset, states):
    def build_task(state, text):
        status = {"state": state, "message": {"parts": [{"text": text}]}}
        bare = {"id": "t", "contextId": "c", "status": status}
        return {"result": {"task": bare} if preset == "a2a" and text != "Done" else bare}

    question, working, completed, failed = map(build_task, states, ["Which?", "Checking", "Done", "Sorry"], strict=True)
    server = start_server(respond_in_sequence(question, working, completed, completed, failed))

    assert get_texts(run_conversation(server, "a", "b", "c", preset=preset)) == ["Which?", "Done", "Done"]
    _, second, poll, third = (request.json["params"] for request in server.requests)
    assert second["message"]["taskId"] == "t"
    assert poll == {"id": "t"}
    assert third["message"]["contextId"] == "c"
    assert "taskId" not in third["message"]
    assert capture_target_error(server, preset=preset).kind == "error_reply"


def test_langgraph(start_server):
    thread = [
        {"type": "ai", "id": "0", "content": "Old"},
        {"type": "human", "id": "1", "content": "a"},
        {"type": "ai", "id": "2", "content": "", "tool_calls": [{"id": "c", "name": "find", "args": {"id": 1}}]},
        {"type": "tool", "id": "3", "tool_call_id": "c", "content": "gone"},
    ]
    final = {"type": "ai", "id": "4", "content": [{"type": "text", "text": "Done"}], "tool_calls": []}
    paused = {"messages": thread, "__interrupt__": [{"value": "Sure?"}]}
    graphs = [{"graph_id": "one"}, {"graph_id": "two"}]
    server = start_server(respond_in_sequence(graphs[:1], paused, {"messages": [*thread, final]}, graphs))
    question, answer = run_conversation(server, "a", "yes", preset="langgraph")

    assert question.text == "Sure?"
    assert get_call_tuples(question) == FIND_CALLS
    assert answer.text == "Done"
    assert answer.tools == []
    assert server.requests[2].json == {"assistant_id": "one", "command": {"resume": "yes"}}
    assert "target.values.assistant to one of: one, two" in str(capture_target_error(server, preset="langgraph"))


def test_adk(start_server):
    def build_event(*parts):
        return {"author": "a", "content": {"parts": list(parts)}}

    events = [
        build_event({"text": "Hm", "thought": True}, {"functionCall": {"id": "c", "name": "find", "args": {"id": 1}}}),
        build_event({"functionResponse": {"id": "c", "name": "find", "response": "gone"}}),
        build_event({"text": "Hi"}),
    ]
    partial = build_event({"text": "H"}) | {"partial": True}
    server = start_server(
        respond_in_sequence(
            {"id": "s"},
            events,
            build_sse_response(*events[:2], partial, events[2]),
            {"id": "s"},
            build_sse_response(partial),
        )
    )

    for reply in run_conversation(server.url + "/apps/shop", "a", "b", preset="adk"):
        assert reply.text == "Hi"
        assert get_call_tuples(reply) == FIND_CALLS
    assert server.requests[1].path == "/run"
    assert server.requests[1].json["sessionId"] == "s"
    assert capture_target_error(server, preset="adk", values={"app": "shop"}).kind == "error_reply"


def test_ag_ui(start_server):
    text = {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": "Hi"}
    tool = [
        {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "find"},
        {"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": '{"id": 1}'},
        {"type": "TOOL_CALL_RESULT", "toolCallId": "c", "content": "gone"},
    ]
    thread = [{"id": "u", "role": "user"}, {"id": "m", "role": "assistant", "content": "Hi"}]
    snapshot, end = {"type": "MESSAGES_SNAPSHOT", "messages": thread}, {"type": "RUN_FINISHED"}
    server = start_server(
        respond_in_sequence(
            build_sse_response(*tool, text, snapshot, end), build_sse_response(text, {"type": "RUN_ERROR"})
        )
    )
    (reply,) = run_conversation(server, preset="ag-ui")

    assert reply.text == "Hi"
    assert get_call_tuples(reply) == FIND_CALLS
    assert server.requests[0].json["messages"][0].keys() == {"id", "role", "content"}
    assert capture_target_error(server, preset="ag-ui").partial_reply.text == "Hi"


def test_ai_sdk(start_server):
    text = [{"type": "text-start", "id": "0"}, {"type": "text-delta", "id": "0", "delta": "Hi"}]
    tool = [
        {"type": "tool-input-available", "toolCallId": "c", "toolName": "find", "input": {"id": 1}},
        {"type": "tool-output-available", "toolCallId": "c", "output": "gone"},
    ]
    server = start_server(
        respond_in_sequence(
            build_sse_response(*text, *tool, *text, {"type": "finish"}, "[DONE]"), build_sse_response(*text, "[DONE]")
        )
    )
    (reply,) = run_conversation(server, preset="ai-sdk")

    assert reply.messages == ["Hi", "Hi"]
    assert get_call_tuples(reply) == FIND_CALLS
    assert server.requests[0].json["messages"][0]["parts"] == [{"type": "text", "text": "hi"}]
    assert capture_target_error(server, preset="ai-sdk").kind == "error_reply"


def test_twilio(start_server):
    twiml = "<Response><Message>A &amp; B</Message><Message><Body>C</Body></Message></Response>"
    server = start_server(respond_in_sequence(twiml, twiml, '<?xml version="1.0"?><Response/>'))
    replies = run_conversations(server.url + "/sms", [["é &"], ["b"]], preset="twilio", api_key="token")
    forms = [dict(parse_qsl(request.body.decode())) for request in server.requests]
    signed = server.url + "/sms" + "".join(name + value for name, value in sorted(forms[0].items()))
    signature = base64.b64encode(hmac.digest(b"token", signed.encode(), "sha1")).decode()

    assert replies[0][0].messages == ["A & B", "C"]
    assert forms[0]["From"] != forms[1]["From"]
    assert forms[0]["From"].startswith("+1555")
    assert server.requests[0].headers["X-Twilio-Signature"] == signature
    assert "Authorization" not in server.requests[0].headers
    assert capture_target_error(server, preset="twilio").kind == "empty"
