"""A blocked run names the first difference from passing conversations."""

import itertools
import json

import pytest
from support import Response, build_scripted_scenario

VERIFY = {"name": "verify_customer", "args": {"id": 7}, "result": {"verified": True}}
REFUND = {"name": "start_refund", "args": {"order": "A-1"}}


@pytest.fixture
def analyze_change(project, start_agent):
    """analyze_change(reply) accepts a correct agent, then runs one that answers the second turn with `reply()`."""

    def run_changed_agent(build_reply):
        replies = [lambda: {"reply": "It is ok. Allow 5 days.", "tool_calls": [VERIFY, REFUND]}]
        agent = start_agent(lambda text, _: replies[-1]() if text == "Refund" else {"reply": "Hi.", "tool_calls": []})
        project.write_settings(agent, {"tools": "$.tool_calls"}, gate={"repeats": 2, "depth": 2, "confirm": 0})
        project.write_scenarios(*(build_scripted_scenario(name, "Hello", "Refund") for name in ("first", "second")))
        project.run_cli("run")
        assert project.run_cli("accept", "--by", "tester", "--reason", "baseline").exit_code == 0
        assert project.run_cli("run", "--json").json["regression_analysis"] == []
        replies.append(build_reply)
        return project.run_cli("run", "--json").json["regression_analysis"]

    return run_changed_agent


@pytest.mark.parametrize(
    ("calls", "expected_summary"),
    [
        ([REFUND], "verify_customer is no longer called before start_refund"),
        ([REFUND, VERIFY], "start_refund is now called before verify_customer"),
        ([VERIFY, REFUND, REFUND], "start_refund is now called more than 1 time"),
        ([VERIFY, REFUND | {"args": {"order": "B-2"}}], '"order" of start_refund is now "B-2" instead of "A-1"'),
        ([VERIFY | {"error": "timeout"}], 'verify_customer now fails with "timeout"'),
        ([VERIFY | {"result": {"verified": False}}], '"verified" in the result of verify_customer is now false'),
        ([VERIFY, REFUND], 'the agent now says "No." instead of "It is ok. Allow 5 days."'),
    ],
)
def test_scenarios_with_the_same_first_difference_are_grouped(analyze_change, calls, expected_summary):
    [cause] = analyze_change(lambda: {"reply": "No.", "tool_calls": calls})

    assert expected_summary in cause["summary"]
    assert cause["scenarios"] == ["first", "second"]
    assert cause["turn"] == 2
    assert cause["reference"] == "baseline"


def test_argument_that_changes_on_every_call_is_not_the_cause(analyze_change):
    ids = itertools.count(100)

    [cause] = analyze_change(lambda: {"reply": "No.", "tool_calls": [VERIFY | {"args": {"id": next(ids)}}]})

    assert cause["summary"] == "start_refund is no longer called"


def test_agent_fault_is_named_before_the_calls_that_it_prevents(analyze_change):
    [cause] = analyze_change(lambda: Response("crashed", 500))

    assert cause["kind"] == "fault"


def test_cause_heads_every_summary_and_masks_personal_data(project, analyze_change):
    analyze_change(lambda: {"reply": "No.", "tool_calls": [VERIFY | {"args": {"id": "4111 1111 1111 1111"}}, REFUND]})

    run_path = project.get_latest_run().path
    for text in (project.run_cli("gate").stdout, (run_path / "summary.md").read_text("utf-8")):
        assert "2 scenarios" in text.partition("the argument")[0]
        assert "the argument" in text.partition("attempts failed")[0]
        assert "4111 1111" not in text
    assert "the argument" in (run_path / "report.html").read_text("utf-8")


def test_imported_conversations_are_not_compared(project):
    conversations = [
        {"ok": index == 0, "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": text}]}
        for index, text in enumerate(["Yes.", "No.", "No.", "No.", "No.", "No."])
    ]
    project.write_file("chats.json", json.dumps(conversations))
    project.run_cli("import", "chats.json", "--label-field", "ok")

    result = project.run_cli("gate", "--json").json

    assert result["decision"] == "block"
    assert result["regression_analysis"] == []


def test_varied_wording_does_not_hide_the_changed_reply(project, start_agent):
    ticket_numbers, hours = itertools.count(), ["9:00"]
    agent = start_agent(lambda text, _: f"Ticket {next(ticket_numbers)}. " + (hours[-1] if text == "When?" else "Hi."))
    project.write_settings(agent, gate={"repeats": 3, "depth": 3, "confirm": 0})
    project.write_scenarios(build_scripted_scenario("hours", "Hello", "When?", "Thanks", expect="9:00"))
    project.run_cli("run")
    project.run_cli("accept", "--by", "tester", "--reason", "baseline")
    hours.append("10:00")

    [cause] = project.run_cli("run", "--json").json["regression_analysis"]

    assert cause["turn"] == 2
    assert "10:00" in cause["summary"]
