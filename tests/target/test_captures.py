"""Real servers' recorded responses, read through the presets."""

import json

import pytest
from support import SHARED, Response, needs_shared
from target_helpers import run_conversation

from personagate.target.errors import TargetError

pytestmark = needs_shared
LOOKUP_CALL = ("lookup_order", {"order_id": "1234"})
NOTED, ADA, SHIPPED = "Noted (turn 1).", "You are Ada.", "Your order has shipped."
FAILED = {"kind": "error_reply"}
# By preset and case: the text or its start, or the fault's kind.
EXPECTED = {
    ("a2a", "a2a-sdk"): {
        "turn 1 message": NOTED,
        "input required": "Which order?",
        "continue task": SHIPPED,
        "stream": SHIPPED,
        "poll": SHIPPED,
        "0.3 call with compatibility": SHIPPED,
        "reuse finished task": FAILED,
        "task failed": FAILED,
        "executor raises": FAILED,
        "no version header": FAILED,
        "stream: executor raises": FAILED,
    },
    ("ag-ui", "ag-ui"): {
        "history resent": ADA,
        "tool call": "Checking. \nLookup result: order",
        "model 500": FAILED,
        "message without id": {"kind": "status"},
    },
    ("ai-sdk", "ai-sdk"): {
        "history resent": ADA,
        "tool call": "Checking. \nLookup result: order",
        "model 500": FAILED,
        "model stream cut": FAILED,
    },
    ("adk", "google-adk"): {
        "turn 1": NOTED,
        "tool call": "Checking. \nLookup result: {",
        "stream: tool call": "Checking. \nLookup result: {",
        "unknown session": {"kind": "setup"},
        "model 500": {"kind": "status"},
        "empty model reply": FAILED,
        "stream: model 500": FAILED,
    },
    ("langgraph", "langgraph-api"): {
        "turn 2 returns the whole thread": ADA,
        "tool call": "Checking. \nLookup result: order",
        "stream updates: tool call": "Checking. \nLookup result: order",
        "turn after a failure": "Noted (turn 2).",
        "interrupt": "Approve the refund?",
        "graph raises": FAILED,
        "stream: graph raises": FAILED,
    },
    ("n8n-webhook", "n8n"): {
        "webhook turn 1": NOTED,
        "hook-stream: tool call": "Checking. \nLookup result: [",
        "hook-stream: model 500": FAILED,
        "receipt although the workflow throws": {"kind": "setup"},
        "failing: throws": {"kind": "status"},
        "failing-respond: no items": {"kind": "empty"},
        "test URL not listening": {"kind": "setup"},
    },
    ("n8n-chat", "n8n"): {
        "agent: turn 1": NOTED,
        "agent: empty model reply": {"kind": "empty"},
        "agent-steps: tool call": "Lookup result: [",
        "agent-steps: model 500": FAILED,
        "agent-stream: turn 2 remembers": ADA,
        "agent-stream: no sessionId": FAILED,
        "agent-stream: empty model reply": {"kind": "empty"},
        "agent-stream: model stream cut": FAILED,
    },
    ("twilio", "node-red"): {"TwiML imitation turn 2": ADA},
}
CASES = [(*key, *case) for key, cases in EXPECTED.items() for case in cases.items()]


@pytest.mark.parametrize(("preset", "server", "case", "expected"), CASES)
def test_recorded_response_is_parsed(start_server, preset, server, case, expected):
    with (SHARED / "servers" / "captures.jsonl").open(encoding="utf-8") as file:
        captures = [json.loads(line) for line in file]
    (response,) = [
        capture["response"] for capture in captures if (capture["server"].split()[0], capture["case"]) == (server, case)
    ]
    headers = {"Content-Type": response["headers"].get("content-type", "")}
    replay_server = start_server(lambda _: Response(response["body"], response["status"], headers))
    values = {"app": "a", "adk_session": "s", "assistant": "a"}
    try:
        (reply,) = run_conversation(replay_server, preset=preset, values=values)
    except TargetError as error:
        assert {"kind": error.kind} == expected, error
        return
    assert reply.text.startswith(expected)
    assert len(reply.messages) == 1 + expected.count("\n")
    if "tool call" in case and "hook-stream" not in case:
        assert [(call.name, call.args) for call in reply.tools] == [LOOKUP_CALL]
        assert "shipped" in str(reply.tools[0].result)
    else:
        assert not reply.tools
