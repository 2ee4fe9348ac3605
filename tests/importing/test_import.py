"""The `import` command: file types, fields, ordering and refusals."""

import gzip
import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from importing_helpers import run_import, to_json_lines
from support import SHARED, needs_shared

from personagate.common.errors import SetupError
from personagate.config.loader import load_project
from personagate.importing.fields import FieldMapping
from personagate.importing.importer import import_file
from personagate.storage.run_store import list_run_directories

HELLO = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
ROWS = "conversation_id,role,text\nc1,user,Hi\nc1,assistant,Hello\n"


def import_turns(project, *messages):
    assert run_import(project, to_json_lines({"messages": messages})).exit_code == 0
    return next(project.get_latest_run().iter_transcripts()).turns


def read_exchanges(project):
    return [
        [(turn.user, turn.text) for turn in transcript.turns]
        for transcript in project.get_latest_run().iter_transcripts()
    ]


def build_call(call_id, name="look_up", arguments="{}"):
    calls = [{"id": call_id, "function": {"name": name, "arguments": arguments}}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def build_result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


@needs_shared
def test_tau_airline_import_reproduces_published_pass_rates(project):
    file = SHARED / "data" / "tau-airline.jsonl.gz"
    project.run_cli("import", file, "--scenario-field", "task_id", "--label-field", "reward")

    actual = project.run_cli("gate", "--json").json

    assert [round(actual["pass_hat_k"][k], 3) for k in "1234"] == [0.42, 0.273, 0.22, 0.2]
    assert sum(scenario["outcome"] == "flaky" for scenario in actual["scenarios"]) == 26
    calls = [
        call
        for transcript in project.get_latest_run().iter_transcripts()
        for turn in transcript.turns
        for call in turn.tools or []
    ]
    assert len(calls) == 1164
    assert all(call.result is not None for call in calls)


def test_explicit_fields_set_scenarios_goals_and_labels(project):
    label_values = [1.0, 0, True, "PASS", "no", None]
    records = [
        {"meta": {"task": number % 2, "aim": f"aim {number}"}, "ok": label, "messages": HELLO}
        for number, label in enumerate(label_values)
    ]
    options = ["--scenario-field", "meta.task", "--goal-field", "meta.aim", "--label-field", "ok"]

    assert run_import(project, to_json_lines(*records), *options).exit_code == 0

    run = project.get_latest_run()
    labels = {label.transcript: label.status for label in run.iter_labels()}
    actual = sorted(
        (transcript.goal, transcript.scenario, transcript.source, labels.get(transcript.key))
        for transcript in run.iter_transcripts()
    )
    assert [row[3] for row in actual] == ["pass", "fail", "pass", "pass", "fail", None]
    assert actual[1][:3] == ("aim 1", "1", "chats.jsonl:2")
    assert run.manifest.kind == "imported"
    assert run.manifest.planned_attempts == {"0": 3, "1": 3}


def test_arbitrary_speaker_order_is_grouped_into_turns(project):
    parts = [{"type": "text", "text": "See this"}, {"type": "image_url", "image_url": {}}]
    actual = import_turns(
        project,
        {"role": "system", "content": "Be kind"},
        {"role": "assistant", "content": "Welcome"},
        {"role": "user", "content": "Hi"},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": "One"},
        {"role": "assistant", "content": "Two"},
        {"role": "user", "content": "Bye"},
    )

    assert [(turn.number, turn.user, turn.messages, turn.tools) for turn in actual] == [
        (0, None, ["Welcome"], None),
        (1, "Hi\nSee this", ["One", "Two"], None),
        (2, "Bye", [], None),
    ]
    assert [attachment.name for attachment in actual[1].attachments] == ["image_url"]


def test_results_match_calls_by_id_then_order(project):
    first, second = import_turns(
        project,
        *[HELLO[0], build_call("a", "unanswered"), HELLO[0]],
        *[build_call("a", "one", '{"n": 1}'), build_call("a", "two"), build_call("b", "three")],
        *[build_result("b", "3"), build_result("a", '{"n": 1}'), build_result("a", "2"), build_result("z", "orphan")],
    )

    assert first.tools[0].result is None
    assert [(call.name, call.result) for call in second.tools] == [
        ("one", {"n": 1}),
        ("two", "2"),
        ("three", "3"),
        ("tool", "orphan"),
    ]
    assert second.tools[0].args == {"n": 1}


def test_tool_content_parts_become_tool_calls(project):
    tool_use = {"type": "tool_use", "id": "t", "name": "refund", "input": {"n": 1}}
    failure = {"type": "tool_result", "tool_use_id": "t", "content": "down", "is_error": True}
    (turn,) = import_turns(
        project, HELLO[0], {"role": "assistant", "content": [tool_use]}, {"role": "user", "content": [failure]}
    )

    assert [(call.name, call.args, call.error) for call in turn.tools] == [("refund", {"n": 1}, "down")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\ufeff\r\n" + json.dumps({"messages": HELLO}) + "\r\n\r\n"),
        ("a.jsonl", to_json_lines(HELLO)),
        ("a.jsonl", to_json_lines(*[{"session_id": 7, **message} for message in HELLO])),
        ("a.jsonl", json.dumps([{"messages": HELLO}], indent=1)),
        ("a.gz", gzip.compress(to_json_lines({"messages": HELLO}).encode(), mtime=0)),
        ("a.json", "\ufeff" + json.dumps([{"messages": HELLO, "score": 0.5}])),
        ("a.json", json.dumps({"messages": HELLO}, indent=1)),
        ("a.json", json.dumps({"total": 1, "conversations": [{"id": 1, "messages": HELLO}]})),
        ("a.json", json.dumps({"conversations": HELLO})),
        ("a.csv", ROWS),
        ("a.csv.gz", gzip.compress(ROWS.encode(), mtime=0)),
        ("a.txt", ROWS.replace(",", "\t")),
        ("a.csv", "\ufeffExport\r\n\r\nChat ID; Speaker ;Body\r\n1;Customer;Hi\r\n;;\r\n1;BOT;Hello"),
        ("a.csv", "chat,role,text,sent at\n1,bot,Hello,3/4/2026 1:05 PM\n1,user,Hi,3/4/2026 9:05 AM"),
        ("a.csv", "chat,role,text,seq\n1,bot,Hello,10\n1,user,Hi,9"),
    ],
)
def test_equivalent_files_produce_same_turns(project, name, content):
    assert run_import(project, content, name=name).exit_code == 0
    assert read_exchanges(project) == [[("Hi", "Hello")]]


def test_interleaved_rows_are_grouped_by_explicit_columns(project):
    table = "n,by,words,ok\n1,Kunde,A,\n2,Kunde,B,no\n1,Helfer,C,yes\n2,Helfer,D,\n"
    options = "--conversation-field n --role-field by --text-field words --label-field ok"
    roles = ["--user-role", "kunde", "--agent-role", "helfer"]

    run_import(project, table, *options.split(), *roles, name="a.csv")

    assert read_exchanges(project) == [[("A", "C")], [("B", "D")]]
    assert [label.status for label in project.get_latest_run().iter_labels()] == ["pass", "fail"]


def test_descending_rows_are_reversed_including_ties(project):
    table = "chat,role,text,time\n1,user,C,09:31\n1,bot,B,09:30\n1,user,A,09:30\n"

    assert 'put in order by "time"' in run_import(project, table, name="a.csv").stdout
    assert read_exchanges(project) == [[("A", "B"), ("C", "")]]
    run_import(project, table, "--file-order", name="a.csv")
    assert read_exchanges(project) == [[("C", "B"), ("A", "")]]


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("date,time", "Q 4/3/2026,17:00|A 4/3/2026,17:01|R 5/3/2026,9:01|B 5/3/2026,9:02"),
        ("date", "B 2026-03-05|R 2026-03-05|A 2026-03-04|Q 2026-03-04"),
        ("time", "B 4-Apr-2026|R 9-Mar-2026|A 04-Mar-2026|Q 28-Feb-2026"),
        ("time", "Q 23:58|A 23:59|R 00:01|B 00:02"),
        ("time", "B 00:02|R 00:01|A 23:59|Q 23:58"),
        ("turn,timestamp", "A 1,1772616605|Q 1,1772616600|B 2,1772616615|R 2,1772616610"),
    ],
)
def test_rows_are_sorted_by_all_order_columns(project, columns, rows):
    cells = [row.split() for row in rows.split("|")]
    body = "".join(f"1,{'user' if text in 'QR' else 'bot'},{text},{order_values}\n" for text, order_values in cells)

    run_import(project, f"chat,role,text,{columns}\n{body}", name="a.csv")

    assert read_exchanges(project) == [[("Q", "A"), ("R", "B")]]


@pytest.mark.parametrize(
    "pattern",
    [
        "%d %b %Y %H:%M",
        "%b %d, %Y %I:%M %p",
        "%d-%b-%Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y at %I:%M %p EST",
    ],
)
def test_dates_with_month_names_are_sorted(project, pattern):
    earlier, later = datetime(2026, 3, 31, 21, 30), datetime(2026, 4, 1, 9, 5)
    rows = f'1,bot,A,"{later:{pattern}}"\n1,user,Q,"{earlier:{pattern}}"\n'

    run_import(project, f"chat,role,text,time\n{rows}", name="a.csv")

    assert read_exchanges(project) == [[("Q", "A")]]


def test_tied_timestamps_follow_file_direction(project):
    rows = "1,bot,A,09:40\n1,user,Q,09:40\n2,bot,B,09:31\n2,user,R,09:30\n"

    run_import(project, f"chat,role,text,time\n{rows}", name="a.csv")

    assert read_exchanges(project) == [[("Q", "A")], [("R", "B")]]


@pytest.mark.parametrize("header", ["chat,role,text", "text,role,chat"])
def test_row_with_extra_cells_excludes_its_conversation(project, header):
    rows = [("1", "user", "Q"), ("1", "bot", "Oh, no"), ("2", "user", "R"), ("2", "bot", "B")]
    body = "\n".join(",".join(row if header[0] == "c" else row[::-1]) for row in rows)

    run_import(project, f"{header}\n{body}", "--skip-bad", name="a.csv")

    assert read_exchanges(project) == [[("R", "B")]]


VALID_LINE = to_json_lines({"messages": HELLO, "ok": 1})
DEEP_JSON = "[" * 100_000
INVALID_FILES = {
    "a.csv:2: a spreadsheet has rounded": ("a.csv", ROWS.replace("c1", "1.23457E+15")),
    'ambiguous: "17:00"': ("a.csv", "chat,role,text,time\n1,user,Q,17:00\n1,bot,A,17:01\n1,user,R,09:01\n"),
    "a.jsonl:2: invalid JSON": ("a.jsonl", VALID_LINE + "{oops\n"),
    "a.jsonl:2: the record is nested": ("a.jsonl", VALID_LINE + DEEP_JSON),
    "item 1: the record is nested": ("a.json", DEEP_JSON),
    "a.jsonl:1: the record is nested": (
        "a.jsonl",
        to_json_lines({"messages": [build_call("a", arguments="[" * 99 + "]" * 99)]}),
    ),
    "item 1: invalid JSON (a number": ("a.json", f"[{'1' * 5000}]"),
    "item 1: invalid JSON (Invalid": ("a.json", '["\\x"]'),
    "item 2: invalid JSON": ("a.json", "[" + VALID_LINE + ', {"messages": '),
    'a.jsonl:2: the label "0.5"': ("a.jsonl", VALID_LINE + VALID_LINE.replace("1}", "0.5}"), "--label-field=ok"),
    'Did you mean "ok"?': ("a.jsonl", VALID_LINE, "--label-field=okk"),
    '--scenario-field "task" is missing': ("a.jsonl", VALID_LINE, "--scenario-field=task"),
    "--messages-field": ("a.jsonl", to_json_lines({"chosen": HELLO, "rejected": HELLO, "notes": []})),
    "has no messages": ("a.jsonl", to_json_lines({"messages": []})),
    "contains no conversations": ("a.jsonl", ""),
    "a record is longer than": ("a.jsonl", VALID_LINE + "x" * 10_000_001),
    "corrupt or truncated": ("a.jsonl.gz", gzip.compress(VALID_LINE.encode(), mtime=0)[:-9]),
    "decompresses to over 200 times": ("a.gz", gzip.compress(b"\n" * 1_000_000, mtime=0) * 101),
    "--encoding": ("a.csv", ROWS.encode("utf-16")),
    "not a known text encoding": ("a.csv", ROWS, "--encoding=hex"),
    'a.csv:4: the role "wizard"': ("a.csv", ROWS + "c1,wizard,Boo\n"),
    "a.csv:4: this row has 4 cells": ("a.csv", ROWS + "c1,user,Well, no\n"),
    "a.csv:4: a quoted cell": ("a.csv", ROWS + 'c1,user,"Well\nc1,bot,Yes\n'),
    "--text-field": ("a.csv", "chat,role,text,message\n1,user,Hi,Ho\n"),
    "differs in every row": ("a.csv", "id,role,text\n1,user,Hi\n2,bot,Ho\n"),
    "two labels": ("a.csv", "chat,role,text,ok\n1,user,A,1\n1,bot,B,0\n", "--label-field=ok"),
    "is ambiguous": ("a.csv", "chat,role,text,time\n1,user,A,1/2/2026 9:00\n1,bot,B,2/1/2026 9:00"),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_is_refused_without_creating_run(project, message):
    name, content, *options = INVALID_FILES[message]

    result = run_import(project, content, *options, name=name)

    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.name for path in project.path.glob(".personagate/[!.]*")] == []


def test_skipped_record_is_reported_and_excludes_its_conversation(project):
    result = run_import(project, ROWS + "c2,user,Hi\nc2,wizard,Boo\n", "--skip-bad", "--json", name="a.csv")

    assert "a.csv:5" in result.stderr
    assert result.json["left_out"] == {"bad record": 1}
    assert read_exchanges(project) == [[("Hi", "Hello")]]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize("text", ["\ud83d", "\ude00", "\x00", "\ufeff"])
def test_invalid_characters_do_not_abort_import(project, name, text):
    messages = [{"role": "user", "content": f"a{text} b"}, build_call(text, text, {text: text})]

    assert run_import(project, to_json_lines({"id": text, "messages": messages}), name=name).exit_code == 0
    assert read_exchanges(project)[0][0][0].endswith(" b")


WORDS = "messages role content user assistant tool tool_calls function name id type text data"
DATA = st.recursive(
    st.sampled_from([*WORDS.split(), "tool_use", None, True, 1e400, 10**30, "[", "\ud800", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=4),
)
MESSAGE = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "tool"])},
    optional={"content": DATA, "tool_calls": DATA, "tool_call_id": DATA, "name": DATA},
)
CELLS = st.lists(st.sampled_from([*',,"\n\n;\x00 ', "user", "1", "nan", "9:00", "1,user,Hi,2\n"]))
FILES = st.one_of(
    st.tuples(st.sampled_from(["a.json", "a.jsonl"]), DATA.map(to_json_lines)),
    st.tuples(st.just("a.jsonl"), st.lists(MESSAGE).map(lambda messages: to_json_lines({"messages": messages}))),
    st.tuples(st.just("a.csv"), CELLS.map(lambda cells: "id,role,text,time\n" + "".join(cells))),
    st.tuples(st.sampled_from(["a.json", "a.csv", "a"]), st.text()),
    st.tuples(st.just("a.json"), st.text('[]{}":,\\u0e1-. Nan\n')),
)


@given(FILES)
def test_arbitrary_file_yields_valid_run_or_setup_error(project, file):
    path = project.path / file[0]
    path.write_text(file[1], encoding="utf-8")
    settings = load_project(project.write_file("personagate.yaml", "concurrency: 1"))
    before = list_run_directories(settings.runs_directory)
    try:
        run = import_file(path, settings.runs_directory, FieldMapping(), redactor=settings.redactor).run
    except SetupError:
        assert list_run_directories(settings.runs_directory) == before
    else:
        assert (
            sum(bool(transcript.turns) for transcript in run.iter_transcripts())
            == run.manifest.planned_attempts["imported"]
        )
