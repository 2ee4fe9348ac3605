"""Everything that a user sees, and every tool call, reaches the reply in its original order."""

import json

import pytest
from support import Response
from target_helpers import (
    build_sse_response,
    capture_target_error,
    get_event_summaries,
    respond_in_sequence,
    run_conversation,
)

VALUES = {"app": "a", "adk_session": "s", "assistant": "a", "session_key": "k"}
INTERLEAVED = ["message: Checking.", "tool_call: find", "message: Done."]


def build_delta(**delta):
    return {"choices": [{"delta": delta}]}


def build_call_delta(name=None, arguments="", **fields):
    return build_delta(tool_calls=[{"index": 0, **fields, "function": {"name": name, "arguments": arguments}}])


def build_output_message(item_id, text):
    return {"type": "message", "id": item_id, "content": [{"type": "output_text", "text": text}]}


def build_a2a_task(state, *parts):
    status = {"state": state, "message": {"parts": list(parts)}} if parts else {"state": state}
    return {"result": {"task": {"id": "t", "contextId": "c", "status": status}}}


RESPONSES_OUTPUT = [
    build_output_message("m1", "Checking."),
    {"type": "mcp_call", "id": "c", "name": "find", "arguments": "{}", "output": "gone"},
    build_output_message("m2", "Done."),
]
AG_UI_TEXT = {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m"}
RESUMED_NODES = [
    {"nodeId": "agentAgentflow_0", "data": {"output": {"usedTools": [{"tool": "earlier"}]}}},
    {"nodeId": "humanInputAgentflow_0", "status": "FINISHED"},
    {"nodeId": "agentAgentflow_1", "data": {"output": {"usedTools": [{"tool": "refund"}]}}},
    {"nodeId": "agentAgentflow_2", "data": {"output": {"usedTools": [{"tool": "notify"}]}}},
    {"nodeId": "humanInputAgentflow_1", "status": "STOPPED"},
]
# (preset, response, expected events). A tuple is a stream of server-sent events.
CASES = {
    "webhook widgets": (
        None,
        {"reply": "Pick", "cards": [{"title": "Gold", "price": 9}], "quick_replies": ["Yes", {"label": "No"}]},
        ["message: Pick", "card: Gold\n9", "button: Yes", "button: No"],
    ),
    "webhook parts": (
        None,
        {"reply": [{"text": "A", "buttons": ["Go"]}, {"type": "image", "url": "u.png"}, {"type": "map", "label": "B"}]},
        ["message: A", "button: Go", "attachment: u.png", "card: B"],
    ),
    "webhook reasoning": (None, {"reply": "<think>approved?</think>No."}, ["reasoning: approved?", "message: No."]),
    "rasa": (
        "rasa",
        [{"recipient_id": "u", "text": "A"}, {"recipient_id": "u", "custom": {"text": "Card 4111"}, "image": "u.png"}],
        ["message: A", "card: Card 4111", "attachment: u.png"],
    ),
    "rasa stream": (
        "rasa",
        ({"recipient_id": "u", "custom": {"text": "Gold"}}, {"recipient_id": "u", "buttons": [{"title": "Go"}]}),
        ["card: Gold", "button: Go"],
    ),
    "n8n document in stream": (
        "n8n-webhook",
        ({"type": "begin"}, {"type": "item", "content": json.dumps({"output": 'Choose "A"'})}, {"type": "end"}),
        ['message: Choose "A"'],
    ),
    "ai-sdk 4": (
        "ai-sdk",
        '0:"Check"\n0:"ing."\n9:{"toolCallId":"c","toolName":"find","args":{}}\n0:"Done."\nd:{"finishReason":"stop"}\n',
        INTERLEAVED,
    ),
    "ai-sdk parts": (
        "ai-sdk",
        (
            {"type": "reasoning-delta", "delta": "Hm"},
            {"type": "data-order", "id": "o", "data": {"state": "loading"}},
            {"type": "data-notice", "data": {"text": "hidden"}, "transient": True},
            {"type": "file", "url": "u.png"},
            {"type": "data-order", "id": "o", "data": {"state": "shipped"}},
            {"type": "finish"},
        ),
        ["reasoning: Hm", "card: shipped", "attachment: u.png"],
    ),
    "dify": (
        "dify",
        (
            {"event": "agent_thought", "id": "t", "tool": ""},
            {"event": "agent_message", "answer": "<think>\nHm</think>Checking."},
            {"event": "agent_thought", "id": "t", "tool": "find"},
            {"event": "agent_message", "answer": "Done."},
            {"event": "message", "answer": "<think>\nHm</think>Checking.Done."},
            {"event": "message_file", "id": "f", "url": "u.png"},
            {"event": "message_end"},
        ),
        ["reasoning: Hm", *INTERLEAVED, "attachment: u.png"],
    ),
    "openai": (
        "openai",
        (
            build_delta(reasoning_content="Hm"),
            build_delta(content="Checking."),
            build_call_delta("find"),
            build_delta(content="Done."),
            "[DONE]",
        ),
        ["reasoning: Hm", *INTERLEAVED],
    ),
    "responses": ("openai-responses", {"id": "r", "status": "completed", "output": RESPONSES_OUTPUT}, INTERLEAVED),
    "responses stream": (
        "openai-responses",
        (
            {"type": "response.output_text.delta", "item_id": "m1", "delta": "Checking."},
            {"type": "response.output_item.done", "item": RESPONSES_OUTPUT[1]},
            {"type": "response.output_text.delta", "item_id": "m2", "delta": "Done."},
            {"type": "response.completed", "response": {"id": "r", "output": RESPONSES_OUTPUT}},
        ),
        INTERLEAVED,
    ),
    "ag-ui": (
        "ag-ui",
        (
            AG_UI_TEXT | {"delta": "Checking."},
            {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "find"},
            AG_UI_TEXT | {"delta": "Done."},
            {"type": "MESSAGES_SNAPSHOT", "messages": [{"id": "m", "role": "assistant", "content": "Checking.Done."}]},
            {"type": "RUN_FINISHED"},
        ),
        INTERLEAVED,
    ),
    "adk": (
        "adk",
        [
            {
                "content": {
                    "parts": [
                        {"text": "Check"},
                        {"text": "ing."},
                        {"functionCall": {"name": "find"}},
                        {"text": "Done."},
                    ]
                }
            }
        ],
        INTERLEAVED,
    ),
    "langgraph": (
        "langgraph",
        {
            "messages": [
                {"type": "ai", "id": "1", "content": "Checking.", "tool_calls": [{"id": "c", "name": "find"}]},
                {
                    "type": "ai",
                    "id": "2",
                    "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Done."}],
                },
            ],
            "ui": [{"id": "u", "props": {"city": "Rome"}}],
        },
        [*INTERLEAVED[:2], "reasoning: Hm", "message: Done.", "card: Rome"],
    ),
    "a2a parts": (
        "a2a",
        build_a2a_task(
            "TASK_STATE_COMPLETED", {"text": "A"}, {"data": {"plan": "Gold"}}, {"url": "u.pdf", "mediaType": "a/b"}
        ),
        ["message: A", "card: Gold", "attachment: u.pdf"],
    ),
    "a2a refusal": ("a2a", build_a2a_task("TASK_STATE_REJECTED", {"text": "I cannot."}), ["message: I cannot."]),
    "a2a silent refusal": ("a2a", build_a2a_task("TASK_STATE_REJECTED"), ["message: TASK_STATE_REJECTED"]),
    "twilio": (
        "twilio",
        "<Response><Message><Body>A</Body><Media>u.png</Media></Message></Response>",
        ["message: A", "attachment: u.png"],
    ),
    "n8n list with widgets": (
        "n8n-webhook",
        [{"output": "Pick", "cards": [{"title": "Gold"}], "buttons": ["Buy"]}],
        ["message: Pick", "card: Gold", "button: Buy"],
    ),
    "openai function_call": (
        "openai",
        {"choices": [{"message": {"content": "A", "function_call": {"name": "find", "arguments": "{}"}}}]},
        ["message: A", "tool_call: find"],
    ),
    "openai function_call stream": (
        "openai",
        (
            build_delta(content="A", function_call=None),
            build_delta(function_call={"name": "find", "arguments": "{"}),
            build_delta(function_call={"arguments": "}"}),
            "[DONE]",
        ),
        ["message: A", "tool_call: find"],
    ),
    "flowise structured output": ("flowise", {"chatId": "c", "json": {"answer": "Gold"}}, ["card: Gold"]),
    "flowise resumed": (
        "flowise",
        {"chatId": "c", "text": "Done.", "agentFlowExecutedData": RESUMED_NODES},
        ["tool_call: refund", "tool_call: notify", "message: Done."],
    ),
    "flowise resumed stream": (
        "flowise",
        ({"event": "agentFlowExecutedData", "data": RESUMED_NODES}, {"event": "token", "data": "A"}, {"event": "end"}),
        ["tool_call: refund", "tool_call: notify", "message: A"],
    ),
    "flowise agentflow": (
        "flowise",
        {
            "chatId": "c",
            "text": "Done.",
            "followUpPrompts": json.dumps(json.dumps(["More?"])),
            "agentFlowExecutedData": [
                {
                    "data": {
                        "input": {"messages": [{"usedTools": [{"tool": "earlier"}]}]},
                        "output": {"usedTools": [{"tool": "find"}]},
                        "chatHistory": [{"usedTools": [{"tool": "find"}]}],
                    }
                }
            ],
        },
        ["tool_call: find", "message: Done.", "button: More?"],
    ),
}


@pytest.fixture
def start_fixed_server(start_server):
    return lambda body: start_server(lambda _: build_sse_response(*body) if isinstance(body, tuple) else body)


@pytest.mark.parametrize(("preset", "response", "expected"), CASES.values(), ids=CASES)
def test_events_keep_their_content_and_order(start_fixed_server, preset, response, expected):
    (reply,) = run_conversation(start_fixed_server(response), preset=preset, values=VALUES)

    assert get_event_summaries(reply) == expected


@pytest.mark.parametrize("second_name", ["delete", "find"])
@pytest.mark.parametrize("ids", [("a", "b"), ("a", "a"), ("", ""), (None, None)])
def test_parallel_calls_with_one_index_stay_separate(start_fixed_server, ids, second_name):
    first = (build_call_delta("delete", '{"n":', id=ids[0]), build_call_delta(None, " 1}"))
    server = start_fixed_server((*first, build_call_delta(second_name, '{"n": 2}', id=ids[1]), "[DONE]"))
    (reply,) = run_conversation(server, preset="openai")

    assert [(call.name, call.args) for call in reply.tools] == [("delete", {"n": 1}), (second_name, {"n": 2})]


def test_interleaved_argument_fragments_follow_their_index(start_fixed_server):
    starts = (build_call_delta("a", id="x"), build_call_delta("b", id="y", index=1))
    fragments = (build_call_delta(None, "[1"), build_call_delta(None, "[2]", index=1), build_call_delta(None, "]"))
    (reply,) = run_conversation(start_fixed_server((*starts, *fragments, "[DONE]")), preset="openai")

    assert [call.args for call in reply.tools] == [[1], [2]]


@pytest.mark.parametrize(
    ("preset", "response", "expected"),
    [
        ("adk", [{"content": {"parts": [{"text": "Your"}]}, "finishReason": "MAX_TOKENS"}], "MAX_TOKENS"),
        (
            "langgraph",
            {"messages": [{"type": "ai", "content": "Your", "response_metadata": {"finish_reason": "length"}}]},
            "length",
        ),
        ("langflow", {"outputs": [{"outputs": [{"results": {"message": {"text": "down", "error": True}}}]}]}, "down"),
    ],
)
def test_completion_flagged_as_failed_is_a_fault(start_fixed_server, preset, response, expected):
    error = capture_target_error(start_fixed_server(response), preset=preset, values=VALUES)

    assert f"reported a failure: {expected}" in str(error)


@pytest.mark.parametrize("condition", ["@.handoff == '$.a'", "$.handoff == '$.a'"])
def test_filter_accepts_either_root_identifier(start_fixed_server, condition):
    (reply,) = run_conversation(start_fixed_server({"reply": "Bye", "handoff": "$.a"}), end_when=condition)

    assert reply.ends_conversation


@pytest.mark.parametrize("flag", [True, False, None])
def test_filter_of_one_field_does_not_match_false_or_null(start_fixed_server, flag):
    (reply,) = run_conversation(start_fixed_server({"reply": "Bye", "handoff": flag}), end_when="@.handoff")

    assert reply.ends_conversation is bool(flag)


def test_widgets_share_the_history_item_of_their_message(start_fixed_server):
    server = start_fixed_server({"reply": "Pick", "buttons": ["Buy"]})
    run_conversation(server, "a", "b", body={"messages": "{{ history }}"})

    assert [item["content"] for item in server.requests[-1].json["messages"]] == ["a", "Pick\n[Buy]", "b"]


MCP_FAILURE = {"content": [{"type": "text", "text": "down"}], "isError": True}


@pytest.mark.parametrize(
    ("settings", "response"),
    [
        ({"tools": "$.t"}, {"reply": "ok", "t": [{"name": "find", "result": MCP_FAILURE}]}),
        ({"tools": "$.t"}, {"reply": "ok", "t": [{"name": "find", "result": "down", "is_error": True}]}),
        ({"preset": "flowise"}, {"chatId": "c", "text": "ok", "usedTools": [{"tool": "find", "error": "down"}]}),
        (
            {"preset": "openai-responses"},
            {"output": [RESPONSES_OUTPUT[1] | {"status": "failed", "output": "down"}, RESPONSES_OUTPUT[2]]},
        ),
        (
            {"preset": "adk"},
            [
                {"content": {"parts": [{"functionCall": {"name": "find"}}]}},
                {"content": {"parts": [{"functionResponse": {"name": "find", "response": {"error": "down"}}}]}},
            ],
        ),
        (
            {"preset": "ai-sdk"},
            (
                {"type": "tool-input-available", "toolCallId": "c", "toolName": "find"},
                {"type": "tool-output-available", "toolCallId": "c", "output": MCP_FAILURE},
                {"type": "text-delta", "delta": "ok"},
                {"type": "finish"},
            ),
        ),
        (
            {"preset": "dify"},
            (
                {"event": "agent_thought", "id": "t", "tool": "find", "observation": "tool invoke error: down"},
                {"event": "agent_message", "answer": "ok"},
                {"event": "message_end"},
            ),
        ),
    ],
)
def test_failure_flag_sets_call_error(start_fixed_server, settings, response):
    if settings.get("preset") == "adk":
        response = [*response, {"content": {"parts": [{"text": "Sorry"}]}}]
    (call,) = run_conversation(start_fixed_server(response), values=VALUES, **settings)[0].tools

    assert "down" in call.error


@pytest.mark.parametrize("failure", [{"finish_reason": "error"}, {"error": {"code": 502}}])
def test_error_inside_choice_is_a_fault(start_fixed_server, failure):
    error = capture_target_error(
        start_fixed_server({"choices": [{"message": {"content": "Your"}} | failure]}), preset="openai"
    )

    assert error.kind == "error_reply"
    assert error.partial_reply.text == "Your"


def test_reply_with_only_reasoning_is_empty(start_fixed_server):
    assert capture_target_error(start_fixed_server({"reply": "<think>It is approved"})).kind == "empty"


def test_response_in_another_protocol_is_named(start_fixed_server):
    assert "not in the protocol of target.preset" in str(
        capture_target_error(start_fixed_server("Hi"), preset="ai-sdk")
    )


@pytest.mark.parametrize(
    ("preset", "events"),
    [
        ("ag-ui", (AG_UI_TEXT | {"delta": "Hi"}, {"type": "RUN_FINISHED"})),
        ("ai-sdk", ({"type": "start", "messageId": "m"}, {"type": "text-delta", "delta": "Hi"}, {"type": "finish"})),
    ],
)
def test_history_uses_message_id_from_server(start_fixed_server, preset, events):
    server = start_fixed_server(events)
    run_conversation(server, "a", "b", preset=preset)

    assert server.requests[1].json["messages"][1]["id"] == "m"


def test_voiceflow_cards_and_handoff_are_read(start_server):
    card = {"title": "Gold", "buttons": [{"name": "Buy", "request": {"type": "path-1"}}]}
    traces = [{"type": "carousel", "payload": {"cards": [card]}}, {"type": "live-agent-handoff", "payload": {}}]
    server = start_server(respond_in_sequence({"traces": []}, Response({"traces": traces})))
    (reply,) = run_conversation(server, preset="voiceflow", values=VALUES)

    assert get_event_summaries(reply) == ["card: Gold", "button: Buy"]
    assert reply.ends_conversation


def test_buttons_do_not_hide_wrong_reply_path(start_fixed_server):
    assert "$.answer" in str(capture_target_error(start_fixed_server({"answer": "Pick", "buttons": ["Yes"]})))
    assert run_conversation(start_fixed_server({"id": "1", "buttons": ["Yes"]}))[0].text == "[Yes]"


def test_buttons_from_rule_follow_text_once(start_fixed_server):
    server = start_fixed_server({"reply": "Hi", "buttons": [{"label": "Refund"}]})
    (reply,) = run_conversation(server, events=[{"buttons": "$.buttons[*]"}])

    assert get_event_summaries(reply) == ["message: Hi", "button: Refund"]


def test_irregular_parts_and_many_calls_with_one_id_are_read(start_fixed_server):
    calls = [{"id": "same", "name": "find", "args": {"n": index}} for index in range(3000)]
    response = {"reply": [1, None, {"type": 7}, [{"text": "A"}]], "cards": 5, "buttons": {"x": []}, "t": calls}
    (reply,) = run_conversation(start_fixed_server(response), tools="$.t")

    assert reply.messages[:2] == ["1", "A"]
    assert len(reply.tools) == 3000
