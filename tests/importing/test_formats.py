"""Detection and reading of each export format, without options."""

import io
import json
import zipfile
from contextlib import suppress
from functools import reduce
from itertools import product
from operator import getitem

import pytest
from importing_helpers import (
    ANSWER,
    ARGUMENTS,
    EXCHANGE,
    QUESTION,
    RESULT,
    TOOL_EXCHANGE,
    read_conversations,
    run_import,
    to_json_lines,
)
from support import REPO, SHARED, needs_shared

from personagate.common.errors import SetupError
from personagate.common.redaction import Redactor
from personagate.importing import json_stream
from personagate.importing.fields import FieldMapping
from personagate.importing.formats.registry import render_format_table
from personagate.importing.importer import import_file

USER, AGENT = {"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}
CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "get_order", "arguments": ARGUMENTS}}]}
TOOL = {"role": "tool", "tool_call_id": "c", "content": json.dumps(RESULT)}
FOLLOW_UP = ["user: Thanks", "agent: Bye"]
INSPECT_SAMPLE = {"id": 1, "epoch": 1, "target": "", "attachments": {"a1": ANSWER}}
INSPECT_SAMPLE["messages"] = [USER, CALL, TOOL, {"role": "assistant", "content": "attachment://a1"}]


def build_otlp(*spans):
    """Each span is (trace ID, span ID, parent ID, attributes); IDs double as start times."""
    items = [
        {"traceId": trace, "spanId": span, "parentSpanId": parent, "startTimeUnixNano": span, "name": "span"}
        | {"attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]}
        for trace, span, parent, attributes in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": items}]}]}


def build_observation(kind, start_time, request, response, **fields):
    return {
        "id": start_time,
        "traceId": "t",
        "type": kind,
        "startTime": start_time,
        "input": request,
        "output": response,
    } | fields


def build_run(run_id, run_type, inputs, outputs, **fields):
    return {"id": run_id, "start_time": run_id, "run_type": run_type, "inputs": inputs, "outputs": outputs} | fields


def build_node(parent, role, text, **fields):
    return {
        "parent": parent,
        "message": {"author": {"role": role}, "content": {"content_type": "text", "parts": [text]}} | fields,
    }


def build_activity(role, **fields):
    return {"type": "message", "channelId": "test", "conversation": {"id": "c"}, "from": {"role": role}} | fields


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, json.dumps(content))
    return buffer.getvalue()


def build_n8n_rows(*messages):
    return [{"id": index, "session_id": "s", "message": message} for index, message in enumerate(messages)]


def build_chatwoot_message(message_id, message_type, content, **fields):
    message = {"id": message_id, "message_type": message_type, "content": content, "private": False}
    return message | {"conversation": {"id": 1}} | fields


N8N_QUESTION, N8N_ANSWER = {"type": "human", "content": QUESTION}, {"type": "ai", "content": ANSWER}
N8N_STEP = f"Tool: get_order, Input: {json.dumps(ARGUMENTS)}, Result: "
THREAD = {"extra": {"metadata": {"thread_id": "t"}}, "session_id": "project"}
# Name: (format, content, expected lines of the only conversation).
EXPORTS = {
    "langfuse trace with a guardrail and a failed tool": (
        "langfuse",
        {
            "trace": {"id": "t", "input": json.dumps({"question": QUESTION}), "output": json.dumps(ANSWER)},
            "observations": [
                build_observation("GENERATION", "4", [USER, CALL, TOOL], AGENT),
                build_observation("GENERATION", "1", [{"role": "user", "content": "Is this safe?"}], "yes"),
                build_observation("GENERATION", "2", [USER], CALL),
                build_observation("TOOL", "3", ARGUMENTS, None, name="get_order", level="ERROR", statusMessage="down"),
            ],
        },
        [EXCHANGE[0], f"tool: get_order {ARGUMENTS} error: down", EXCHANGE[1]],
    ),
    "langfuse session, newest first": (
        "langfuse",
        [
            {
                "id": "2",
                "timestamp": "2026-03-04T09:31:00Z",
                "input": "Thanks",
                "output": "Bye",
                "sessionId": "s",
                "release": None,
            },
            {
                "id": "1",
                "timestamp": "2026-03-04T09:30:00Z",
                "input": QUESTION,
                "output": ANSWER,
                "sessionId": "s",
                "release": None,
            },
        ],
        EXCHANGE + FOLLOW_UP,
    ),
    "langsmith thread that repeats its history": (
        "langsmith",
        [
            build_run("1", "chain", {"input": QUESTION}, {"output": ANSWER}, **THREAD)
            | {"child_runs": [build_run("2", "tool", ARGUMENTS, {"output": RESULT}, name="get_order")]},
            build_run(
                "3",
                "llm",
                {"messages": [[USER, AGENT, ["human", "Thanks"]]]},
                {"generations": [[{"text": "Bye"}]]},
                **THREAD,
            ),
        ],
        TOOL_EXCHANGE + FOLLOW_UP,
    ),
    "openinference": (
        "otel",
        build_otlp(
            ("t", "1", None, {"session.id": "s"}),
            ("t", "2", "1", {"openinference.span.kind": "RETRIEVER", "input.value": "a rewritten query"}),
            (
                "t",
                "3",
                "1",
                {"tool.name": "get_order", "input.value": json.dumps(ARGUMENTS), "output.value": json.dumps(RESULT)},
            ),
            (
                *("t", "4", "1"),
                {
                    "llm.input_messages.0.message.role": "user",
                    "llm.input_messages.0.message.contents.0.message_content.type": "text",
                    "llm.input_messages.0.message.contents.0.message_content.text": QUESTION,
                    "llm.output_messages.0.message.role": "assistant",
                    "llm.output_messages.0.message.content": ANSWER,
                },
            ),
            ("u", "5", None, {"session.id": "s", "input.value": "Thanks", "output.value": "Bye"}),
            ("health", "6", None, {"http.route": "/health"}),
        ),
        TOOL_EXCHANGE + FOLLOW_UP,
    ),
    "langfuse api page": (
        "langfuse",
        {"data": [{"id": "1", "timestamp": "", "input": QUESTION, "output": repr(AGENT), "htmlPath": "/"}], "meta": {}},
        EXCHANGE,
    ),
    "python literal": ("messages", {"messages": repr([USER, AGENT])}, EXCHANGE),
    "inspect json": ("inspect", {"plan": {"messages": [USER]}, "samples": [INSPECT_SAMPLE]}, TOOL_EXCHANGE),
    "inspect eval": (
        "inspect",
        build_zip({"header.json": {}, "samples/1_epoch_1.json": INSPECT_SAMPLE}),
        TOOL_EXCHANGE,
    ),
    "tau2 with user tools": (
        "tau2",
        {
            "tasks": [{"initial_state": {"message_history": [USER, AGENT]}}],
            "simulations": [
                {
                    "task_id": "7",
                    "reward_info": {},
                    "messages": [USER, CALL | {"role": "user"}, TOOL | {"requestor": "user"}, AGENT],
                }
            ],
        },
        EXCHANGE,
    ),
    "dialogue": (
        "sgd",
        [{"turns": [{"speaker": "USER", "utterance": QUESTION}, {"speaker": "SYSTEM", "utterance": ANSWER}]}],
        EXCHANGE,
    ),
    "chatgpt": (
        "chatgpt",
        [
            {
                "current_node": "5",
                "mapping": {
                    "1": build_node(None, "user", QUESTION),
                    "2": build_node("1", "assistant", "A discarded answer"),
                    "3": build_node("1", "assistant", json.dumps(ARGUMENTS), recipient="get_order"),
                    "4": build_node("3", "tool", json.dumps(RESULT)),
                    "5": build_node("4", "assistant", ANSWER, recipient="all"),
                },
            }
        ],
        TOOL_EXCHANGE,
    ),
    "n8n": (
        "n8n",
        [
            {"id": 2, "session_id": "s", "message": {"type": "ai", "content": ANSWER}},
            {"id": 1, "session_id": "s", "message": {"type": "human", "content": QUESTION}},
        ],
        EXCHANGE,
    ),
    "rasa": (
        "rasa",
        {
            "sender_id": "s",
            "events": [
                {"event": "user", "text": QUESTION},
                {"event": "slot", "name": "order", "value": "A-1"},
                {"event": "bot", "text": ANSWER, "data": {"custom": {"title": "A-1"}, "buttons": [{"title": "Track"}]}},
            ],
        },
        [*EXCHANGE, "card: A-1", "button: Track"],
    ),
    "bot framework": (
        "bot-framework",
        [
            build_activity("user", text=QUESTION),
            build_activity("bot", type="typing"),
            build_activity(
                "bot", text=ANSWER, attachments=[{"content": {"title": "A-1", "buttons": [{"title": "Track"}]}}]
            ),
        ],
        [*EXCHANGE, "card: A-1", "button: Track"],
    ),
    "intercom": (
        "intercom",
        {
            "source": {"author": {"type": "lead"}, "body": f"<p>{QUESTION}</p>"},
            "conversation_parts": {
                "conversation_parts": [
                    {"part_type": "note", "author": {"type": "admin"}, "body": "Difficult customer"},
                    {"part_type": "assignment", "author": {"type": "bot"}, "body": None},
                    {
                        "part_type": "close",
                        "author": {"type": "admin"},
                        "body": '<p>A &amp; B</p><a href="https://a.example">Track</a>',
                    },
                ]
            },
        },
        [EXCHANGE[0], "agent: A & B\nTrack (https://a.example)"],
    ),
    "intercom part rows": (
        "intercom",
        [
            {
                "conversation_id": 1,
                "part_type": "comment",
                "created_at": time,
                "author": {"type": author},
                "body": f"<p>{text}</p>",
            }
            for time, author, text in [(2, "bot", ANSWER), (1, "user", QUESTION)]
        ],
        EXCHANGE,
    ),
    "zendesk comment rows": (
        "zendesk",
        [
            {"ticket_id": 1, "requester_id": 5, "author_id": author_id, "public": True, "body": text}
            for author_id, text in [(5, QUESTION), (6, ANSWER)]
        ],
        EXCHANGE,
    ),
    "zendesk ticket": (
        "zendesk",
        {
            "requester_id": 1,
            "comments": [
                {"author_id": 1, "public": True, "body": QUESTION},
                {"author_id": 2, "public": False, "body": "Difficult customer"},
                {"author_id": 2, "public": True, "body": ANSWER},
            ],
        },
        EXCHANGE,
    ),
    "zendesk conversation log": (
        "zendesk",
        {
            "events": [
                {
                    "reference": "zen:1",
                    "type": "Messaging::ConversationMessage",
                    "author": {"type": "user"},
                    "content": {"text": QUESTION},
                },
                {
                    "reference": "zen:2",
                    "type": "Comment",
                    "author": {"type": "agent"},
                    "content": {"body": f"<div>{ANSWER}</div>"},
                },
            ]
        },
        EXCHANGE,
    ),
    "zendesk chat": (
        "zendesk",
        {
            "history": [
                {"type": "chat.memberjoin", "nick": "visitor:1"},
                {"type": "chat.msg", "sender_type": "Visitor", "msg": QUESTION},
                {"type": "chat.msg", "sender_type": "Agent", "msg": ANSWER},
            ]
        },
        EXCHANGE,
    ),
    "chatwoot": (
        "chatwoot",
        {
            "payload": [
                {"id": number, "conversation_id": 1, "message_type": kind, "private": is_private, "content": text}
                for number, (kind, is_private, text) in enumerate(
                    [(0, False, QUESTION), (2, False, "Assigned to Bo"), (1, True, "Difficult"), (1, False, ANSWER)]
                )
            ]
        },
        EXCHANGE,
    ),
    "langsmith tool message with an error status": (
        "langsmith",
        [
            build_run("1", "chain", {"input": QUESTION}, {"output": ANSWER}),
            build_run(
                "2", "tool", {"input": repr(ARGUMENTS)}, {"output": TOOL | {"content": "down", "status": "error"}}
            )
            | {"name": "get_order", "trace_id": "1", "parent_run_id": "1"},
        ],
        [EXCHANGE[0], f"tool: get_order {ARGUMENTS} error: down", EXCHANGE[1]],
    ),
    "tau2 with a stop token": (
        "tau2",
        {"task_id": "7", "reward_info": {}, "messages": [USER, AGENT, USER | {"content": "###STOP###"}]},
        EXCHANGE,
    ),
    "n8n with generated call text": (
        "n8n",
        build_n8n_rows(
            N8N_QUESTION,
            {"type": "ai", "content": "Calling get_order with input: {}", "tool_calls": CALL["tool_calls"]},
            {"type": "tool", "content": json.dumps(RESULT), "tool_call_id": "c"},
            N8N_ANSWER,
        ),
        TOOL_EXCHANGE,
    ),
    "n8n with a tool prefix": (
        "n8n",
        build_n8n_rows(
            N8N_QUESTION, {"type": "ai", "content": f'[Used tools: {N8N_STEP}["a] b"]; {N8N_STEP}sent] See [1].'}
        ),
        [EXCHANGE[0], f"tool: get_order {ARGUMENTS} ['a] b']", f"tool: get_order {ARGUMENTS} sent", "agent: See [1]."],
    ),
    "rasa with an external intent and a human agent": (
        "rasa",
        [
            {"sender_id": "s", "event": "user", "text": QUESTION},
            {"sender_id": "s", "event": "user", "text": "EXTERNAL: remind", "metadata": {"is_external": True}},
            {"sender_id": "s", "event": "agent", "text": ANSWER},
        ],
        EXCHANGE,
    ),
    "intercom ticket with flat author columns": (
        "intercom",
        {
            "ticket_parts": {
                "ticket_parts": [
                    {"part_type": "comment", "author_type": "user", "body": QUESTION},
                    {"part_type": "note", "author_type": "admin", "body": "Difficult customer"},
                    {"part_type": "comment", "author_type": "admin", "body": ANSWER},
                ]
            }
        },
        EXCHANGE,
    ),
    "zendesk conversation log with nested actions": (
        "zendesk",
        {"events": [{"reference": "zen:1", "content": {"text": ANSWER, "actions": [{"reply": {"text": "Track"}}]}}]},
        [EXCHANGE[1], "button: Track"],
    ),
    "chatwoot webhooks": (
        "chatwoot",
        [
            build_chatwoot_message(1, "incoming", QUESTION, event="message_created"),
            build_chatwoot_message(2, "outgoing", ANSWER, event="message_created"),
            build_chatwoot_message(2, "outgoing", ANSWER, event="message_updated"),
        ],
        EXCHANGE,
    ),
    "chatwoot selection and deleted message": (
        "chatwoot",
        [
            build_chatwoot_message(1, 1, "This message was deleted", content_attributes={"deleted": True}),
            build_chatwoot_message(2, 1, "Choose", content_type="input_select")
            | {"content_attributes": {"items": [{"title": "Track"}], "submitted_values": [{"title": "Track"}]}},
        ],
        ["agent: Choose", "button: Track", "user: Track"],
    ),
    "bedrock invocation log with guarded and cited text": (
        "messages",
        {
            "input": {
                "inputBodyJson": {"messages": [USER | {"content": [{"guardContent": {"text": {"text": QUESTION}}}]}]}
            },
            "output": {
                "outputBodyJson": {
                    "output": {"message": AGENT | {"content": [{"citationsContent": {"content": [{"text": ANSWER}]}}]}}
                }
            },
        },
        EXCHANGE,
    ),
    "bare array in which only replies have a time": (
        "messages",
        [USER, AGENT | {"timestamp": "2026-03-04T09:30:00Z"}],
        EXCHANGE,
    ),
    "bare array with message ids": ("messages", [USER | {"id": "m1"}, AGENT | {"id": "m2"}], EXCHANGE),
    "unconventional wrappers": ("messages", {"export": {"chats": [{"chat_log": json.dumps([USER, AGENT])}]}}, EXCHANGE),
    "event log": (
        "messages",
        [
            {"type": "summary"},
            *({"sessionId": "s", "type": "entry", "message": item} for item in (USER, CALL, TOOL, AGENT)),
        ],
        TOOL_EXCHANGE,
    ),
    "sharegpt": (
        "messages",
        {
            "conversations": [
                {"from": "human", "value": QUESTION},
                {"from": "function_call", "value": json.dumps({"name": "get_order", "arguments": ARGUMENTS})},
                {"from": "observation", "value": json.dumps(RESULT)},
                {"from": "gpt", "value": ANSWER},
            ]
        },
        TOOL_EXCHANGE,
    ),
    "exchanges": (
        "messages",
        [{"question": QUESTION, "answer": ANSWER}, {"question": "Thanks", "answer": "Bye"}],
        EXCHANGE + FOLLOW_UP,
    ),
    "request log": (
        "messages",
        {"request": {"messages": [USER]}, "response": {"choices": [{"message": AGENT}]}},
        EXCHANGE,
    ),
    "regenerated answer": (
        "messages",
        {"messages": [USER | {"id": "a"}, AGENT | {"content": "No", "parentId": "a"}, AGENT | {"parentId": "a"}]},
        EXCHANGE,
    ),
    "pydantic-ai history": (
        "messages",
        [
            {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": QUESTION}]},
            {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "get_order", "args": ARGUMENTS}]},
            {"kind": "request", "parts": [{"part_kind": "tool-return", "tool_name": "get_order", "content": RESULT}]},
            {"kind": "response", "parts": [{"part_kind": "text", "content": ANSWER}]},
        ],
        TOOL_EXCHANGE,
    ),
    "payload envelopes with a streamed chunk": (
        "messages",
        [{"type": "item", "payload": USER}, {"partial": True, "payload": AGENT}, {"type": "item", "payload": AGENT}],
        EXCHANGE,
    ),
    "reply beside the messages": ("messages", {"messages": [USER], "response": ANSWER}, EXCHANGE),
    "newest message first": ("messages", {"messages": [AGENT | {"created_at": 2}, USER | {"created_at": 1}]}, EXCHANGE),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_export_is_detected_and_read_without_options(project, name):
    format_name, content, expected = EXPORTS[name]

    result = run_import(project, content, "--json", name="export.json")

    assert result.exit_code == 0, result.stderr
    assert result.json["format"] == format_name
    assert read_conversations(project) == [expected]


PLANNER_CALLS = [
    build_run(run_id, "llm", {"messages": [USER | {"content": prompt}]}, AGENT, trace_id="t", parent_run_id="t")
    for run_id, prompt in [("1", "Write a plan"), ("2", f"Follow the plan: {QUESTION}")]
]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (PLANNER_CALLS, "unrelated prompts"),
        ([build_run("t", "chain", {"input": QUESTION}, None), *PLANNER_CALLS], "unrelated prompts"),
        (build_n8n_rows({"type": "ai", "content": f"[Used tools: {N8N_STEP}a [b] c] Done"}), "prefix is ambiguous"),
        ({"conversation_id": 1, "part_type": "comment", "body": QUESTION}, "its speaker is unknown"),
        ({"id": 1, "can_reply": True, "messages": [build_chatwoot_message(9, 1, ANSWER)]}, "only the last message"),
        ({"task_id": "7", "ticks": []}, "Voice simulations"),
        (build_activity(None, text=QUESTION), "a message has no sender"),
    ],
)
def test_export_that_would_need_a_guess_is_refused(project, content, expected):
    result = run_import(project, content, name="export.json")

    assert result.exit_code == 2
    assert expected in result.stderr


def iter_paths(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from iter_paths(item, (*path, key))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, (_, content, _) in EXPORTS.items() if not isinstance(content, bytes)])
def test_value_of_unexpected_type_gives_transcript_or_setup_error(tmp_path, name):
    for path, value in product(iter_paths(EXPORTS[name][1]), [None, 7, True, "", "x", [], [7], {}, {"type": []}]):
        content = json.loads(json.dumps(EXPORTS[name][1]))
        reduce(getitem, path[:-1], content)[path[-1]] = value
        (file := tmp_path / "a.json").write_text(json.dumps(content))

        with suppress(SetupError):
            result = import_file(file, tmp_path, FieldMapping(), redactor=Redactor({}), dry_run=True)
            assert result.first_transcript.turns


FIELD_CASES = {
    **dict.fromkeys(
        [
            "adk-session.json",
            "langfuse-trace.json",
            "nested-message.jsonl",
            "otel-spans.json",
            "sharegpt-tools.json",
            "value-parts.jsonl",
        ],
        TOOL_EXCHANGE,
    ),
    **dict.fromkeys(
        ["bare-message-array.json", "chatgpt-export.json", "n8n-chat-memory.csv", "rasa-tracker.json"], EXCHANGE
    ),
    **dict.fromkeys(
        ["tau2-results.json", "tau2-simulation.jsonl"],
        (EXCHANGE[0], f"tool: get_order {ARGUMENTS} error: No such order", EXCHANGE[1]),
    ),
}
FIELD_OPTIONS = {
    "adk-session.json": "--messages-field events --role-field content.role --text-field content.parts",
    "langfuse-trace.json": "--messages-field trace.output.messages --format messages",
    "nested-message.jsonl": "--text-field message.content",
    "otel-spans.json": "--messages-field attributes.gen_ai.input.messages --text-field parts",
    "n8n-chat-memory.csv": "--role-field message.type --text-field message.content --format messages",
    "rasa-tracker.json": "--messages-field events --role-field event --format messages",
    "tau2-results.json": "--messages-field simulations",
}


@needs_shared
@pytest.mark.parametrize(("name", "options"), [*((name, "") for name in FIELD_CASES), *FIELD_OPTIONS.items()])
def test_shared_export_gives_expected_conversation(project, name, options):
    result = project.run_cli("import", SHARED / "field-cases" / "import" / name, *options.split())

    assert result.exit_code == 0, result.stderr
    assert read_conversations(project) == [list(FIELD_CASES[name])]


def test_export_without_agent_message_is_refused_with_working_option(project):
    content = "chat,role,text\n1,user,Hi\n1,SYSTEM,Hello\n"

    refusal = run_import(project, content, name="a.csv")

    assert refusal.exit_code == 2
    assert "--agent-role SYSTEM" in refusal.stderr
    assert run_import(project, content, "--agent-role", "SYSTEM", name="a.csv").exit_code == 0
    assert read_conversations(project) == [["user: Hi", "agent: Hello"]]


def test_file_order_applies_to_rows_of_a_detected_format(project):
    rows = [build_chatwoot_message(1, 0, QUESTION, created_at=2), build_chatwoot_message(2, 1, ANSWER, created_at=1)]

    run_import(project, rows, name="a.json")
    assert read_conversations(project) == [EXCHANGE[::-1]]
    run_import(project, rows, "--file-order", name="a.json")
    assert read_conversations(project) == [EXCHANGE]


def test_system_prompt_is_not_suggested_as_the_agent(project):
    result = run_import(project, {"messages": [{"role": "system", "content": "Be kind"}, USER]})

    assert "no agent message" in result.stderr
    assert "--agent-role" not in result.stderr


def test_unconventional_conversation_id_is_refused_with_working_option(project):
    content = to_json_lines(*({"room": room, **message} for room in "ab" for message in (USER, AGENT)))

    assert '--conversation-field "room"' in run_import(project, content).stderr
    run_import(project, content, "--conversation-field", "room")
    assert read_conversations(project) == [EXCHANGE, EXCHANGE]


def test_exchange_fields_and_ignored_roles_can_be_specified(project):
    options = ["--user-field", "q", "--agent-field", "a", "--conversation-per-record"]
    run_import(project, "q,a\nHi,Hello\nThanks,Bye\n", *options, name="a.csv")
    assert read_conversations(project) == [["user: Hi", "agent: Hello"], FOLLOW_UP]

    run_import(project, {"messages": [USER, {"role": "note", "content": "VIP"}, AGENT]}, "--ignore-role", "note")
    assert read_conversations(project) == [EXCHANGE]


def test_dry_run_shows_format_conversation_and_omissions_and_stores_nothing(project):
    unknown = {"role": "assistant", "content": [{"type": "hologram"}]}

    result = run_import(project, {"messages": [USER, CALL, TOOL, unknown, AGENT]}, "--dry-run")

    assert result.stdout.splitlines()[:6] == [
        "Format: Chat messages (messages).",
        "First conversation:",
        f"  user: {QUESTION}",
        '  tool: get_order({"order": "A-1"}) -> {"status": "shipped"}',
        f"  agent: {ANSWER}",
        'Left out: 1 unknown part "hologram".',
    ]
    assert not (project.path / ".personagate").exists()


def test_wrapper_larger_than_record_limit_is_streamed_but_conversation_is_refused(project, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_RECORD_LENGTH", 400)
    monkeypatch.setattr(json_stream, "CHUNK_LENGTH", 7)
    conversations = [{"score": 1.25, "messages": [USER, AGENT]}] * 9

    run_import(project, {"meta": {}, "data": {"chats": conversations, "total": 9}}, name="a.json")
    assert read_conversations(project) == [EXCHANGE] * 9

    assert "a record is longer than" in run_import(project, {"messages": [USER, AGENT] * 20}, name="a.json").stderr


def test_manual_has_current_format_table():
    assert render_format_table() in (REPO / "docs" / "reference" / "import.md").read_text("utf-8")
