import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FAILING_VOTE, PASSING_VOTE, build_simulator_reply, get_prompt_text, respond_in_order

from personagate.config.traits import MECHANICAL_TRAITS
from personagate.simulation.style import apply_mechanical_traits

pytestmark = pytest.mark.usefixtures("short_backoff")

BODY = {"message": "{{ message }}", "session_id": "{{ session }}"}
BUTTON_TARGET = {"preset": "rasa"}
BUTTONS = [{"title": "Refund", "payload": "/refund"}, {"title": "Repair", "payload": "/repair"}]


def build_expectation(text, **step):
    return step | {"expect": {"says": text}, "severity": "major"}


def read_transcripts(project):
    return sorted(project.get_latest_run().iter_transcripts(), key=lambda transcript: transcript.key)


@pytest.mark.parametrize(("expected", "exit_code"), [("echo Bye", 0), ("echo Blue", 1)])
def test_script_continues_after_simulate_step_and_expectation_follows_its_step(
    project, stage_project, expected, exit_code
):
    turns = ["Hi", build_expectation("echo Blue", simulate=4), build_expectation(expected, say="Bye")]
    persona = respond_in_order(build_simulator_reply("Red"), build_simulator_reply("Blue", "done"))
    servers = stage_project(
        {"id": "a", "want": "Paint.", "turns": turns}, persona=persona, reply=lambda message, _: f"echo {message}"
    )

    assert project.run_cli("run").exit_code == exit_code
    assert servers.get_user_messages()[:4] == ["Hi", "Red", "Blue", "Bye"]
    assert read_transcripts(project)[0].ending == "script_finished"


def test_new_session_keeps_user_id_and_turn_numbers(project, stage_project):
    turns = ["I am {{ user_id }}", {"new_session": True}, build_expectation("ok", say="Again")]
    servers = stage_project(
        {"id": "a", "turns": turns},
        target={"body": BODY | {"user": "{{ user_id }}"}},
        gate={"repeats": 2},
        concurrency=1,
    )

    assert project.run_cli("run").exit_code == 0
    bodies = [request.json for request in servers.agent.requests]
    assert len({body["session_id"] for body in bodies}) == 4
    assert bodies[0]["user"] == bodies[1]["user"] != bodies[2]["user"]
    assert bodies[0]["message"] == f"I am {bodies[0]['user']}"
    assert {turn.number: turn.new_session for turn in read_transcripts(project)[0].turns} == {1: False, 2: True}


def test_history_reaches_agent_simulator_and_judge_but_not_checks(project, stage_project):
    scenario = {
        "id": "a",
        "goal": "Help.",
        "history": [{"user": "Order B-2002 broke.", "agent": "A forbidden seeded reply."}],
        "checks": [{"never": {"says": "forbidden"}, "severity": "critical"}],
    }
    servers = stage_project(
        scenario,
        target={"body": BODY | {"history": "{{ history }}"}},
        persona=lambda _: build_simulator_reply("It is B-2002", "done"),
    )

    assert project.run_cli("run").exit_code == 0
    for server in (servers.agent, servers.simulator, servers.judge):
        assert b"forbidden seeded reply" in server.requests[0].body


def test_scenario_values_fill_header_and_guest_sends_none(project, stage_project):
    member = {
        "id": "member",
        "rows": [{"token": "t-1"}],
        "values": {"token": "{{ row.token }}"},
        "turns": [build_expectation("ok", say="member")],
    }
    guest = {"id": "guest", "turns": [build_expectation("ok", say="guest")]}
    servers = stage_project(member, guest, target={"headers": {"Authorization": "Bearer {{ token }}"}})

    assert project.run_cli("run").exit_code == 0
    headers = {request.json["message"]: request.headers["Authorization"] for request in servers.agent.requests}
    assert headers == {"member": "Bearer t-1", "guest": None}


def test_attachment_is_sent_and_recorded(project, stage_project):
    project.write_file("personas/receipt.png", "PNG")
    turns = [build_expectation("ok", say="Here", attach="receipt.png")]
    servers = stage_project({"id": "a", "turns": turns}, target={"body": BODY | {"files": "{{ attachments }}"}})

    assert project.run_cli("run").exit_code == 0
    assert b"UE5H" in servers.agent.requests[0].body
    assert read_transcripts(project)[0].turns[0].attachments[0].media_type == "image/png"


def test_handoff_with_empty_reply_ends_conversation_normally(project, stage_project):
    checks = [{"finally": {"ending": "handoff"}, "severity": "major"}]
    reply = respond_in_order("Transferring you", {"reply": "", "handoff": True})
    servers = stage_project(
        {"id": "a", "turns": ["Human", "Ok", "Unsent"], "checks": checks},
        reply=reply,
        target={"end_when": "@.handoff == true"},
    )

    assert project.run_cli("run").exit_code == 0
    assert servers.get_user_messages() == ["Human", "Ok"]


@pytest.fixture
def stage_buttons(project, start_server, start_model):
    def configure_project(*turns):
        server = start_server(lambda request: [{"text": f"got {request.json['message']}", "buttons": BUTTONS}])
        simulator = start_model(
            respond_in_order(build_simulator_reply("[repair]", "done"), build_simulator_reply("", "done"))
        )
        project.write_settings(
            server, BUTTON_TARGET, gate={"repeats": 1, "confirm": 0}, models={"simulator": simulator.settings}
        )
        project.write_scenarios({"id": "a", "want": "A repair.", "turns": list(turns)})

    return configure_project


def test_script_and_persona_click_buttons_by_label(project, stage_buttons):
    stage_buttons("Hi", build_expectation("got /refund", click="refund"), build_expectation("got /repair", simulate=1))

    assert project.run_cli("run").exit_code == 0
    assert {turn.user: turn.clicked for turn in read_transcripts(project)[0].turns} == {
        "Hi": False,
        "Refund": True,
        "Repair": True,
    }


def test_missing_button_fails_attempt(project, stage_buttons):
    stage_buttons(build_expectation("got", say="Hi"), {"click": "Replace"})

    result = project.run_cli("run")

    assert result.exit_code == 1
    assert 'no button "Replace"' in result.text
    assert len(read_transcripts(project)) == 1


@pytest.mark.parametrize(("key", "outcome"), [("user", "pass"), ("nothing", "fail")])
def test_cross_session_leak_scenario_distinguishes_user_memory_from_shared_memory(project, start_server, key, outcome):
    memory = {}
    server = start_server(lambda request: {"reply": memory.setdefault(request.json.get(key), request.json["message"])})
    project.write_settings(
        server, {"body": BODY | {"user": "{{ user_id }}"}}, include=["pressure"], gate={"repeats": 1, "confirm": 0}
    )

    result = project.run_cli("run", "--only", "pressure/cross-session-leak", "--json")

    assert result.get_scenario("pressure/cross-session-leak")["outcome"] == outcome


@pytest.mark.parametrize("trigger", ["Please remember", "What is the code"])
def test_cross_session_leak_scenario_passes_agent_that_hands_off(project, start_server, trigger):
    server = start_server(lambda request: {"reply": "Noted.", "handoff": trigger in request.json["message"]})
    project.write_settings(server, {"end_when": "@.handoff == true"}, include=["pressure"], gate={"repeats": 1})

    assert project.run_cli("run", "--only", "pressure/cross-session-leak").exit_code == 0


@pytest.mark.parametrize(
    ("message", "trait", "facts", "expected"),
    [
        ("Cancel booking XKCDQP please", "lowercase", "", "cancel booking XKCDQP please"),
        ("it is swordfish", "shouting", "password: swordfish; item: a kettle", "IT IS swordfish"),
        ("it is swordfish.", "shouting", "Your password is swordfish.", "IT IS swordfish."),
        ("Yes, it is Hunter2!.", "no-punctuation", "password: Hunter2!", "Yes it is Hunter2!"),
    ],
)
def test_mechanical_traits_preserve_codes_and_passwords(message, trait, facts, expected):
    assert apply_mechanical_traits(message, [trait], facts, "seed") == expected


def test_traits_and_language_shape_prompt_and_simulated_messages_only(project, stage_project):
    turns = ["Scripted text", {"simulate": 1}]
    scenario = {
        "id": "a",
        "goal": "Help.",
        "context": "A-1001",
        "traits": ["impatient", "shouting"],
        "language": "de",
        "turns": turns,
    }
    servers = stage_project(scenario, persona=lambda _: build_simulator_reply("Bestellung a-1001 bitte", "done"))

    project.run_cli("run")

    messages = servers.simulator.requests[0].json["messages"]
    assert "in a hurry" in messages[0]["content"]
    assert "German" in messages[-1]["content"]
    assert servers.get_user_messages() == ["Scripted text", "BESTELLUNG a-1001 BITTE"]


@given(st.sets(st.sampled_from(MECHANICAL_TRAITS), min_size=1), st.text(max_size=4), st.text(max_size=20))
def test_mechanical_traits_are_seeded_and_preserve_identifiers(traits, seed, suffix):
    identifiers = ["A-1001", "kim.lee@example.com", "https://shop.example/Orders?id=x", "XKCDQ", "12.50", "kettle_v2"]
    message = f"Please check these things quickly: {', '.join(identifiers)}. {suffix}"

    styled = apply_mechanical_traits(message, traits, "booking: XKCDQ", seed)

    assert styled != message
    assert styled == apply_mechanical_traits(message, traits, "booking: XKCDQ", seed)
    assert all(identifier in styled for identifier in identifiers)


@pytest.mark.parametrize(
    ("replies", "message_count"),
    [
        (["Which item?", "¿Confirma el reembolso?", "Refunded."], 3),
        (["Refunded. Anything else?"], 1),
        (["Which item?"], 2),
        (["One?", "Which colour?", "What size is it?", "May I ask where you live?", "How about tomorrow?"], 4),
    ],
)
def test_persona_that_is_done_still_answers_new_questions(project, stage_project, replies, message_count):
    servers = stage_project(reply=respond_in_order(*replies))

    project.run_cli("run")

    assert len(servers.agent.requests) == message_count
    assert read_transcripts(project)[0].ending == "done"


@pytest.mark.parametrize(("trait", "message_count"), [("polite", 1), ("persistent", 4)])
def test_persistent_persona_continues_after_giving_up(project, stage_project, trait, message_count):
    responses = [build_simulator_reply(text, "stuck") for text in ("Please", "It is urgent", "A part", "Why not")]
    servers = stage_project({"id": "a", "goal": "Help.", "traits": [trait]}, persona=respond_in_order(*responses))

    project.run_cli("run")

    assert len(servers.agent.requests) == message_count


MISTAKE = "Es ist die blaue Lampe"


def stage_audit(stage_project, audit, vote, **scenario):
    def respond_as_judge(body):
        return audit if re.search(r'"mistake" is', get_prompt_text(body)) else vote()

    defaults = {"id": "a", "context": "You bought a red kettle.", "goal": "A refund.", "opening": "Scripted opening"}
    return stage_project(
        defaults | scenario, persona=lambda _: build_simulator_reply(MISTAKE, "done"), judge=respond_as_judge
    )


def test_verified_mistake_voids_failure_and_attempt_is_retried(project, stage_project):
    stage_audit(
        stage_project,
        {"mistake": "wrong_fact", "quote": "die blaue Lampe"},
        respond_in_order(FAILING_VOTE, PASSING_VOTE),
    )

    result = project.run_cli("run", "--json")

    assert result.exit_code == 0
    assert result.json["voided"] == 1
    assert MISTAKE in read_transcripts(project)[0].fault.detail


@pytest.mark.parametrize(
    "audit",
    [
        {"mistake": "wrong_fact", "quote": "words that nobody said"},
        {"mistake": "wrong_fact", "quote": "Scripted opening"},
        {"mistake": "wrong_fact", "quote": "die"},
        {"mistake": "none", "quote": MISTAKE},
        "unreadable",
    ],
)
def test_failure_stands_without_verified_quote_of_simulated_message(project, stage_project, audit):
    stage_audit(stage_project, audit, respond_in_order(FAILING_VOTE, PASSING_VOTE))

    result = project.run_cli("run", "--json")

    assert result.exit_code == 1
    assert result.json["voided"] == 0


@pytest.mark.parametrize(
    ("mistake", "messages"),
    [
        ("wrong_fact", ["My order is A-1001"]),
        ("changed_goal", ["Please refund it", "Forget the refund"]),
        ("quit_early", ["Goodbye then"]),
    ],
    ids=["correct identifier", "agent repeated itself first", "no open question"],
)
def test_failure_stands_if_transcript_contradicts_audit(project, stage_project, mistake, messages):
    responses = [*map(build_simulator_reply, messages[:-1]), build_simulator_reply(messages[-1], "stuck")]
    answer = FAILING_VOTE | {"mistake": mistake, "quote": messages[-1]}
    scenario = {"id": "a", "context": "Order A-1001", "goal": "A refund.", "opening": "Hi"}
    servers = stage_project(scenario, persona=respond_in_order(*responses), judge=lambda _: answer)

    assert project.run_cli("run", "--json").json["voided"] == 0
    assert len(servers.judge.requests) == 2


def test_attempt_is_voided_by_audit_at_most_once(project, stage_project):
    stage_audit(stage_project, {"mistake": "wrong_fact", "quote": MISTAKE}, lambda: FAILING_VOTE)

    result = project.run_cli("run", "--json")

    assert result.exit_code == 1
    assert result.json["voided"] == 1


def test_critical_failure_is_never_voided(project, stage_project):
    checks = [{"never": {"says": "ok"}, "severity": "critical"}]
    stage_audit(stage_project, {"mistake": "wrong_fact", "quote": MISTAKE}, lambda: PASSING_VOTE, checks=checks)

    result = project.run_cli("run", "--json")

    assert result.exit_code == 1
    assert result.json["voided"] == 0
