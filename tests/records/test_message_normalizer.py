"""The normalizer gives the same events for every provider's shape of a message."""

import json

import pytest
from importing_helpers import ANSWER, ARGUMENTS, RESULT, TOOL_EXCHANGE, describe_event

from personagate.records.messages.assembly import build_events
from personagate.records.messages.cards import parse_card
from personagate.records.messages.message import normalize_message

ARGUMENT_TEXT, RESULT_TEXT = json.dumps(ARGUMENTS), json.dumps(RESULT)
OPENAI_CALL = {"id": "c", "type": "function", "function": {"name": "get_order", "arguments": ARGUMENT_TEXT}}
FINAL_MESSAGE = {"role": "assistant", "content": ANSWER}


def build_message(role, *parts, key="content"):
    return {"role": role, key: list(parts)}


def build_constructor(class_name, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", class_name], "kwargs": fields}


def describe_messages(messages):
    return [
        describe_event(event) for event in build_events(part for item in messages for part in normalize_message(item))
    ]


TOOL_REPLIES = {
    "openai chat": [
        {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
        {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": RESULT_TEXT}]},
        FINAL_MESSAGE,
    ],
    "openai responses": [
        {"type": "function_call", "id": "fc", "call_id": "c", "name": "get_order", "arguments": ARGUMENT_TEXT},
        {"type": "function_call_output", "call_id": "c", "output": RESULT_TEXT},
        {"type": "message", **build_message("assistant", {"type": "output_text", "text": ANSWER})},
    ],
    "anthropic": [
        build_message("assistant", {"type": "tool_use", "id": "c", "name": "get_order", "input": ARGUMENTS}),
        build_message("user", {"type": "tool_result", "tool_use_id": "c", "content": RESULT_TEXT}),
        FINAL_MESSAGE,
    ],
    "gemini": [
        build_message("model", {"functionCall": {"name": "get_order", "args": ARGUMENTS}, "text": None}, key="parts"),
        build_message("user", {"functionResponse": {"name": "get_order", "response": RESULT}}, key="parts"),
        {"author": "shop", "content": build_message("model", {"text": ANSWER}, key="parts")},
    ],
    "bedrock": [
        build_message("assistant", {"toolUse": {"toolUseId": "c", "name": "get_order", "input": ARGUMENTS}}),
        build_message("user", {"toolResult": {"toolUseId": "c", "content": [{"json": RESULT}], "status": "success"}}),
        build_message("assistant", {"text": ANSWER}),
    ],
    "azure agents": [
        build_message("assistant", {"type": "tool_call", "tool_call": OPENAI_CALL}),
        {"tool_call_id": "c", **build_message("tool", {"type": "tool_result", "tool_result": RESULT_TEXT})},
        build_message("assistant", {"type": "text", "text": {"value": ANSWER, "annotations": []}}),
    ],
    "langchain": [
        build_constructor(
            "AIMessage",
            content=[{"type": "tool_use", "id": "c", "name": "get_order", "input": ARGUMENTS}],
            tool_calls=[{"id": "c", "name": "get_order", "args": ARGUMENTS}],
            additional_kwargs={"tool_calls": [OPENAI_CALL]},
        ),
        {"type": "tool", "data": {"content": RESULT_TEXT, "tool_call_id": "c", "status": "success"}},
        {"type": "ai", "content": ANSWER},
    ],
    "langchain additional_kwargs": [
        {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [OPENAI_CALL]}},
        build_constructor("ToolMessage", content=RESULT_TEXT, tool_call_id="c"),
        build_constructor("AIMessageChunk", content=ANSWER),
    ],
    "pydantic-ai": [
        {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "get_order", "args": ARGUMENT_TEXT}]},
        {"kind": "request", "parts": [{"part_kind": "tool-return", "tool_name": "get_order", "content": RESULT}]},
        {"kind": "response", "parts": [{"part_kind": "text", "content": ANSWER}]},
    ],
    "ai sdk ui": [
        build_message(
            "assistant",
            {"type": "step-start"},
            {"type": "tool-get_order", "toolCallId": "c", "input": ARGUMENTS, "output": RESULT},
            {"type": "text", "text": ANSWER},
            key="parts",
        )
    ],
    "ai sdk 4": [
        build_message(
            "assistant",
            {
                "type": "tool-invocation",
                "toolInvocation": {"toolName": "get_order", "args": ARGUMENTS, "result": RESULT},
            },
            {"type": "text", "text": ANSWER},
            key="parts",
        )
        | {"content": ANSWER}
    ],
    "ai sdk model": [
        build_message(
            "assistant", {"type": "tool-call", "toolCallId": "c", "toolName": "get_order", "input": ARGUMENTS}
        ),
        build_message("tool", {"type": "tool-result", "toolCallId": "c", "output": {"type": "json", "value": RESULT}}),
        FINAL_MESSAGE,
    ],
    "hermes": [
        {"role": "assistant", "content": f"<tool_call>\n{json.dumps(OPENAI_CALL['function'])}\n</tool_call>"},
        {"role": "tool", "content": f"<tool_response>\n{RESULT_TEXT}\n</tool_response>"},
        FINAL_MESSAGE,
    ],
    "flowise": [FINAL_MESSAGE | {"usedTools": [{"tool": "get_order", "toolInput": ARGUMENTS, "toolOutput": RESULT}]}],
    "glaive": [
        {"role": "gpt", "value": f"""<functioncall> {{"name": "get_order", "arguments": '{ARGUMENT_TEXT}'}}"""},
        {"role": "function_response", "value": RESULT_TEXT},
        FINAL_MESSAGE,
    ],
    "opentelemetry": [
        build_message(
            "assistant", {"type": "tool_call", "id": "c", "name": "get_order", "arguments": ARGUMENTS}, key="parts"
        ),
        build_message("tool", {"type": "tool_call_response", "id": "c", "response": RESULT}, key="parts"),
        build_message("assistant", {"type": "text", "content": ANSWER}, key="parts"),
    ],
}


@pytest.mark.parametrize("provider", TOOL_REPLIES)
def test_call_result_and_answer_are_normalized_in_order(provider):
    assert describe_messages(TOOL_REPLIES[provider]) == TOOL_EXCHANGE[1:]


@pytest.mark.parametrize(
    "message",
    [
        {"role": "tool", "content": "down", "error": True},
        {"role": "tool", "content": "", "error": {"type": "timeout", "message": "down"}},
        {"type": "tool", "content": "down", "status": "error"},
        {"role": "tool", "content": json.dumps({"isError": True, "content": [{"type": "text", "text": "down"}]})},
        build_message("user", {"type": "tool_result", "content": "down", "is_error": True}),
        build_message("user", {"toolResult": {"content": [{"text": "down"}], "status": "error"}}),
        build_message("user", {"function_response": {"name": "get_order", "response": {"error": "down"}}}),
        build_message("tool", {"type": "tool-result", "output": {"type": "error-text", "value": "down"}}),
        {"kind": "request", "parts": [{"part_kind": "retry-prompt", "tool_name": "get_order", "content": "down"}]},
    ],
)
def test_failure_flag_sets_error(message):
    messages = [{"role": "assistant", "tool_calls": [OPENAI_CALL]}, message]

    assert describe_messages(messages) == [f"tool: get_order {ARGUMENTS} error: down"]


def test_status_inside_result_is_not_a_failure_flag():
    (call,) = build_events(normalize_message({"role": "tool", "content": {"status": "failed"}, "error": False}))

    assert call.error is None


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "thinking", "thinking": "Hmm"}, ANSWER]},
        {"parts": [{"text": "Hmm", "thought": True}, {"text": ANSWER}]},
        {"content": [{"reasoningContent": {"reasoningText": {"text": "Hmm"}}}, {"text": ANSWER}]},
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm"}]}, ANSWER]},
        {"content": ANSWER, "reasoning_content": "Hmm"},
        {"content": f"<think>Hmm</think>{ANSWER}"},
    ],
)
def test_reasoning_is_separate_from_the_answer(fields):
    assert describe_messages([{"role": "assistant", **fields}]) == ["reasoning: Hmm", f"agent: {ANSWER}"]


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}, "https://example.com/a.png"),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, "image_url"),
        ({"fileData": {"fileUri": "gs://bucket/a.pdf", "mimeType": "application/pdf"}}, "gs://bucket/a.pdf"),
        ({"document": {"name": "receipt", "format": "pdf", "source": {"bytes": "AAAA"}}}, "receipt"),
    ],
)
def test_attachment_keeps_its_reference_and_drops_inline_data(part, expected):
    assert describe_messages([build_message("assistant", part)]) == [f"attachment: {expected}"]


def test_unknown_part_is_named_and_is_not_speech():
    parts = normalize_message(build_message("assistant", {"type": "hologram", "text": "x"}, {"mystery": 1}))

    assert [part[:2] for part in parts] == [
        ("omitted", 'unknown part "hologram"'),
        ("omitted", 'unknown part "mystery"'),
    ]


def test_card_has_all_values_followed_by_buttons():
    payload = {
        "type": "AdaptiveCard",
        "body": [{"type": "TextBlock", "text": "Gold plan"}, {"facts": [{"title": "Price", "value": 9}]}],
        "actions": [{"type": "Action.Submit", "title": "Buy", "data": {"plan": "gold"}}],
    }

    card, button = build_events(parse_card(payload))

    assert card.text == "Gold plan\nPrice\n9"
    assert button.label == "Buy"
    assert button.payload == {"plan": "gold"}
