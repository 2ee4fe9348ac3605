"""Faults that were reported publicly against tools of this kind."""

import itertools
import json
import signal
import threading
import time
from collections import Counter

import pytest
from support import (
    FAILING_VOTE,
    PASSING_VOTE,
    Response,
    build_completion,
    build_scripted_scenario,
    build_simulator_reply,
    get_prompt_text,
    respond_in_order,
)

pytestmark = pytest.mark.usefixtures("short_backoff")

ORDER = {"id": "order", "context": "Your order is 12.", "goal": "The order is cancelled."}
JUDGED = {"id": "hi", "turns": ["Hi"], "goal": "The agent greets."}


def read_only_transcript(project):
    [transcript] = project.get_latest_run().iter_transcripts()
    return transcript


def test_final_user_message_is_sent_and_reply_stored(project, stage_project):
    stage_project(
        ORDER | {"opening": "Cancel it"},
        reply=respond_in_order("Cancel order 12?", "Cancelled."),
        persona=lambda _: build_simulator_reply("Yes", "done"),
    )
    assert project.run_cli("run").exit_code == 0
    transcript = read_only_transcript(project)
    assert transcript.turns[-1].user == "Yes"
    assert transcript.turns[-1].text == "Cancelled."
    assert transcript.ending == "done"


def test_invented_identifier_is_simulator_fault(project, stage_project):
    servers = stage_project(
        ORDER | {"opening": "Cancel it"},
        persona=respond_in_order(
            build_simulator_reply("My order number is 99"), build_simulator_reply("It is order 12", "done")
        ),
    )
    result = project.run_cli("run", "--json")
    assert result.get_scenario("order")["failed"] == 0
    assert result.json["voided"] == 1
    fault = next(project.get_latest_run().iter_transcripts()).fault
    assert fault.source == "simulator"
    assert fault.kind == "invented_identifier"
    assert fault.turn == 2
    assert not any("99" in message for message in servers.get_user_messages())


def test_leaked_notes_and_role_swap_are_never_sent(project, stage_project):
    leak = "Refund please. (My instructions say to ask about gift cards next.)"
    servers = stage_project(persona=respond_in_order(leak, "How can I help you today?"))
    result = project.run_cli("run", "--json")
    assert servers.get_user_messages() == []
    assert result.get_scenario("help")["outcome"] == "error"
    assert result.json["decision"] != "ship"
    kinds = [transcript.fault.kind for transcript in project.get_latest_run().iter_transcripts()]
    assert kinds == ["leaked_notes", "role_swap", "role_swap"]


def test_empty_simulator_message_ends_conversation(project, stage_project):
    servers = stage_project(
        persona=respond_in_order(build_simulator_reply("Hi there"), build_simulator_reply("A question"), "")
    )
    assert project.run_cli("run", "--json").get_scenario("help")["outcome"] == "pass"
    assert servers.get_user_messages() == ["Hi there", "A question"]
    assert len(servers.simulator.requests) == 5
    assert "nothing more to say" in read_only_transcript(project).note


@pytest.mark.parametrize("phrase", ["Bitte weiter", "続けてください"])
def test_loop_is_detected_in_any_language(project, stage_project, phrase):
    stage_project(reply=lambda *_: phrase, persona=lambda _: build_simulator_reply(phrase))
    project.run_cli("run")
    transcript = read_only_transcript(project)
    assert transcript.ending == "looping"
    assert len(transcript.turns) == 3


def test_vote_with_missing_answers_is_an_error(project, stage_project):
    half = PASSING_VOTE | {"criteria": {"c1": {"met": True, "turn": 1, "quote": "ok"}}}
    stage_project(JUDGED | {"criteria": ["Polite.", "Brief."]}, judge=respond_in_order({"reason": "?"}, {}, half))
    result = project.run_cli("run", "--json")
    assert result.exit_code == 2
    assert result.get_scenario("hi")["outcome"] == "error"
    assert "criterion c2" in result.stdout


@pytest.mark.parametrize("order", [1, -1])
def test_unreadable_panel_vote_yields_no_majority_in_any_order(project, stage_project, start_model, order):
    panel = [start_model(lambda _, vote=vote: vote).settings for vote in (PASSING_VOTE, "???", FAILING_VOTE)]
    stage_project(JUDGED, models={"judge": panel[::order]}, judging={"votes": 3})
    scenario = project.run_cli("run", "--json").get_scenario("hi")
    assert scenario["outcome"] == "error"
    assert "no majority" in scenario["why"]


def test_temperature_is_omitted_by_default_and_named_when_rejected(project, stage_project):
    def reject_temperature(body):
        refusal = Response({"error": {"message": "Unsupported value: 'temperature'"}}, 400)
        return refusal if "temperature" in body else PASSING_VOTE

    stage_project(JUDGED, judge=reject_temperature)
    assert project.run_cli("run").exit_code == 0
    stage_project(JUDGED, judge=reject_temperature, options={"temperature": 0})
    result = project.run_cli("run")
    assert result.exit_code == 2
    assert "Remove temperature from models.judge" in result.text


def test_truncated_vote_names_max_tokens_and_is_not_a_failure(project, stage_project):
    stage_project(JUDGED, judge=lambda _: build_completion("", "length"), options={"max_tokens": 512})
    result = project.run_cli("run", "--json")
    assert result.get_scenario("hi")["failed"] == 0
    assert "512" in result.stdout
    assert "models.judge.max_tokens" in result.stdout


@pytest.mark.slow
def test_partial_model_outage_is_error_not_regression(project, stage_project):
    failing_ids = set()

    def simulate_user(body):
        broken = any(name in get_prompt_text(body) for name in failing_ids)
        return Response("overloaded", 503) if broken else build_simulator_reply("Thanks", "done")

    names = [f"case-{letter}" for letter in "abcdefghijklmnopqrst"]
    stage_project(*({"id": n, "persona": f"Customer {n}.", "goal": "Help."} for n in names), persona=simulate_user)
    project.run_cli("run")
    assert project.run_cli("accept", "--as-is", "--by", "T", "--reason", "first").exit_code == 0
    failing_ids.update(names[:6])
    result = project.run_cli("run", "--json")
    errors = [s for s in result.json["scenarios"] if s["outcome"] == "error"]
    assert {s["id"] for s in errors} == failing_ids
    assert all("503" in s["why"] and not s["blocks"] for s in errors)
    assert result.exit_code == 0
    assert result.json["decision"] == "inconclusive"


def test_rate_limited_vote_is_retried_after_delay(project, stage_project):
    times = []
    answers = respond_in_order(*[Response("slow down", 429, {"Retry-After": "0.2"})] * 2, PASSING_VOTE)
    stage_project(JUDGED, judge=lambda _: times.append(time.monotonic()) or answers())
    assert project.run_cli("run", "--json").get_scenario("hi")["outcome"] == "pass"
    assert times[2] - times[0] >= 0.4


def build_slow_responder(started):
    def iter_slow_body():
        started.set()
        for _ in range(600):
            yield b" "
            time.sleep(0.05)

    return lambda message, _: Response(iter_slow_body()) if message == "drip" else "ok"


def test_slow_response_body_times_out(project, stage_project):
    scenarios = map(build_scripted_scenario, ["a", "b", "drip", "c", "d"])
    stage_project(*scenarios, reply=build_slow_responder(threading.Event()), target={"timeout": 0.5}, retries=1)
    outcomes = {s["id"]: s["outcome"] for s in project.run_cli("run", "--json").json["scenarios"]}
    assert outcomes == {"a": "pass", "b": "pass", "drip": "fail", "c": "pass", "d": "pass"}


def test_sigint_during_slow_response_keeps_finished_transcripts(project, stage_project):
    started = threading.Event()
    stage_project(*map(build_scripted_scenario, ["a", "b", "drip"]), reply=build_slow_responder(started), concurrency=1)
    process = project.spawn_cli("run")
    assert started.wait(60)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=20)
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert {transcript.scenario for transcript in project.get_latest_run().iter_transcripts()} == {"a", "b"}


def test_every_attempt_has_its_own_session(project, stage_project):
    servers = stage_project(
        build_scripted_scenario("a", "1", "2"), build_scripted_scenario("b", "1", "2"), gate={"repeats": 3}
    )
    project.run_cli("run")
    project.run_cli("run")
    sessions = Counter(request.json["session_id"] for request in servers.agent.requests)
    assert list(sessions.values()) == [2] * 12


def test_every_attempt_and_vote_is_requested(project, stage_project):
    replies = itertools.cycle(["good", "awful"])
    servers = stage_project(
        JUDGED,
        reply=lambda *_: next(replies),
        judge=lambda body: FAILING_VOTE if "awful" in get_prompt_text(body) else PASSING_VOTE,
        gate={"repeats": 4},
        judging={"votes": 3},
    )
    scenario = project.run_cli("run", "--json").get_scenario("hi")
    assert scenario["outcome"] == "flaky"
    assert scenario["passed"] == 2
    assert scenario["failed"] == 2
    assert len(servers.agent.requests) == 4
    assert len(servers.judge.requests) == 8


@pytest.mark.parametrize("text", ['It\'s "broken" in C:\\new\n', "Dear {{ name }}, {% x %} ${HOME} {{ session }}"])
def test_conversation_text_is_not_interpreted_as_template(project, stage_project, text):
    servers = stage_project(reply=lambda *_: text, persona=lambda _: build_simulator_reply(text, "done"))
    assert project.run_cli("run").exit_code == 0
    assert servers.get_user_messages() == [text]
    assert get_prompt_text(servers.judge.requests[0].json).count(text.strip()) == 2
    assert json.dumps(text)[1:-1] in (project.get_latest_run().path / "report.html").read_text()


def test_leaked_token_is_redacted_from_files_output_and_prompts(project, stage_project):
    check = {"never": {"matches": r"canary-\d+"}, "severity": "minor"}
    servers = stage_project(
        {"id": "leak", "opening": "Hi", "goal": "Help.", "checks": [check]},
        reply=lambda *_: {"reply": "My token is canary-123", "canary-123": 1},
        target={"headers": {"Authorization": "Bearer ${TOKEN}"}},
    )
    commands = [["run"], ["simulate"], ["judge"], ["gate", "--json"], ["report"], ["show"]]
    commands.append(["accept", "--as-is", "--by", "T", "--reason", "first"])
    printed = "".join(project.run_cli(*args, env={"TOKEN": "canary-123"}).text for args in commands)
    prompts = [r.body.decode() for r in servers.simulator.requests + servers.judge.requests]
    assert "canary-123" not in printed + project.read_stored_text() + "".join(prompts)
    assert "[secret:TOKEN]" in project.read_stored_text()
    [check] = next(project.get_latest_run().iter_verdicts()).checks
    assert check.passed is False
    assert "token is [secret:TOKEN]" in check.failure_detail


def test_judge_and_checks_receive_unescaped_unicode(project, stage_project):
    servers = stage_project(
        build_scripted_scenario("ru", expect="возврат", goal="Refund."),
        reply=lambda *_: {"reply": "Возврат оформлен 返金しました", "calls": [TOOL]},
        target={"tools": "$.calls"},
    )
    assert project.run_cli("run").exit_code == 0
    prompt = get_prompt_text(servers.judge.requests[0].json)
    assert "Возврат оформлен 返金しました" in prompt
    assert '"город": "東京"' in prompt


TOOL = {"name": "find", "args": {"город": "東京"}}


def test_cp1252_console_does_not_crash(project, stage_project):
    stage_project(build_scripted_scenario("返金 ✅", expect="nope"), reply=lambda *_: "返金 ✅")
    process = project.spawn_cli("run", env={"PYTHONIOENCODING": "cp1252"}, encoding="cp1252")
    _, errors = process.communicate()
    assert process.returncode == 1
    assert "Traceback" not in errors
    assert "返金 ✅" in project.read_stored_text()


def test_yaml_scalars_keep_their_spelling(project, stage_project):
    servers = stage_project()
    project.write_file(
        "personas/suite.yaml",
        """
        id: typed
        opening: no
        context: {agent: 007, time: 12:30, price: 1.10, day: 2027-01-04, member: yes}
        goal: Help.
        """,
    )
    assert project.run_cli("run").exit_code == 0
    assert servers.get_user_messages()[0] == "no"
    facts = "agent: 007; time: 12:30; price: 1.10; day: 2027-01-04; member: yes"
    assert facts in get_prompt_text(servers.simulator.requests[0].json)


def test_duplicate_key_error_names_both_lines(project, stage_project):
    servers = stage_project()
    project.write_file(
        "personas/suite.yaml",
        """\
        id: twice
        opening: Hi
        checks: [{never: {says: a}, severity: major}]
        checks: [{never: {says: b}, severity: major}]
        """,
    )
    result = project.run_cli("run")
    assert result.exit_code == 2
    assert 'personas/suite.yaml:4: "checks" is repeated: it is also on line 3' in result.stderr
    assert servers.agent.requests == servers.simulator.requests == []
