"""`record`, `shrink` and `draft` with clicks, attachments, sessions and inline expectations."""

import pytest
from authoring_helpers import BUTTON_TARGET, NO_LEAK_CHECK, approve_drafts

REPLIES = {"menu": {"reply": "Choose", "buttons": ["Refund"]}, "Refund": {"reply": "Sent to Larch Lane"}}


@pytest.fixture
def server(project, start_agent):
    server = start_agent(lambda message, _: REPLIES.get(message, "Fine"))
    project.write_settings(server, BUTTON_TARGET, gate={"confirm": 0, "repeats": 1})
    return server


def dump_steps(scenario):
    return scenario.model_dump(mode="json", exclude_unset=True)["turns"]


def test_recorded_steps_are_saved_and_pass(project, server):
    project.write_file("receipt.txt", "Paid")
    lines = ["menu", "/click Exchange", "/click refund", "/expect Sent", "/new-session", "/attach receipt.txt", "Here"]

    result = project.run_cli("record", "chat", input="\n".join(lines))

    assert 'There is no button "Exchange"' in result.stdout
    assert len({request.json["session_id"] for request in server.requests}) == 2
    assert "receipt.txt" in server.requests[-1].body.decode()
    assert dump_steps(approve_drafts(project)["chat"]) == [
        "menu",
        {"click": "Refund", "expect": [{"says": ["Sent"]}], "severity": "major"},
        {"new_session": True},
        {"say": "Here", "attach": ["receipt.txt"]},
    ]
    assert project.run_cli("run").exit_code == 0


@pytest.mark.usefixtures("server")
def test_frozen_transcript_keeps_steps_and_expectations(project):
    steps = [
        "menu",
        {"click": "Refund"},
        {"new_session": True, "new_user": True},
        {"say": "Hi", "expect": [{"says": ["Fine"]}], "severity": "major"},
    ]
    project.write_scenarios({"id": "steps", "turns": steps})
    assert project.run_cli("run").exit_code == 0

    project.run_cli("record", "--from", "steps")

    assert dump_steps(approve_drafts(project)["steps-frozen"]) == steps


@pytest.mark.usefixtures("server")
def test_shrink_keeps_the_step_that_a_click_needs(project):
    steps = ["Hi", {"new_session": True}, "Hello", "menu", {"click": "Refund"}, "Bye"]
    project.write_scenarios({"id": "leak", "turns": steps, "checks": [NO_LEAK_CHECK]})
    project.run_cli("run")

    assert project.run_cli("shrink", "--json").json["turns"] == ["menu", {"click": "Refund"}]


@pytest.mark.usefixtures("server")
@pytest.mark.parametrize(
    "failing_step", [{"say": "hours", "expect": [{"says": ["9:00"]}], "severity": "major"}, {"click": "Hours"}]
)
def test_failed_step_shrinks_against_good_agent(project, start_agent, failing_step):
    good = start_agent(lambda *_: {"reply": "9:00", "buttons": ["Hours"]})
    project.write_scenarios({"id": "hours", "turns": ["Hi", "Hello", failing_step, "Bye"], "checks": [NO_LEAK_CHECK]})
    project.run_cli("run")

    result = project.run_cli("shrink", "--good", good.url, "--json")

    assert result.json["turns"] == (["Hi", failing_step] if "click" in failing_step else [failing_step])
    assert result.json["free"]


@pytest.mark.usefixtures("server")
def test_draft_from_run_scripts_clicks(project):
    project.write_scenarios({"id": "refund", "turns": ["menu", {"click": "Refund"}], "checks": [NO_LEAK_CHECK]})
    run_id = project.run_cli("run", "--json").json["run"]
    project.write_scenarios({"id": "other", "turns": ["Opening hours"], "checks": [NO_LEAK_CHECK]})

    (scenario_id,) = project.run_cli("draft", run_id, "--json").json["scenarios"]

    assert dump_steps(approve_drafts(project)[scenario_id]) == ["menu", {"click": "Refund"}]
