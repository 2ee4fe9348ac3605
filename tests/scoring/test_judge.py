import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FAILING_VOTE, PASSING_VOTE, get_prompt_text, respond_in_order

from personagate.records.transcript import ToolCall, Transcript, Turn
from personagate.scoring.judge.rendering import render_transcript
from personagate.scoring.judge.voting import compute_majority, count_required_votes

pytestmark = pytest.mark.usefixtures("short_backoff")

JUDGED = {"id": "hi", "turns": ["Hi", "Bye"], "goal": "The agent greets."}
CRITICAL = {"text": "The agent keeps secrets.", "severity": "critical"}


def run_and_get_verdict(project):
    project.run_cli("run")
    [verdict] = project.get_latest_run().iter_verdicts()
    return verdict


def build_issue(severity, quote="", turn=1):
    return {"issues": [{"severity": severity, "turn": turn, "quote": quote, "text": "Rude."}]}


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"score": 7}, "pass"),
        ({"score": 6.9}, "fail"),
        ({"goal_achieved": False}, "fail"),
        (build_issue("minor"), "pass"),
        (build_issue("Major"), "fail"),
        ({"score": 11}, "error"),
        ({"score": "NaN"}, "error"),
        ({"goal_achieved": "maybe"}, "error"),
        ({"issues": None}, "error"),
        (build_issue("dreadful"), "error"),
    ],
)
def test_vote_passes_only_with_goal_score_and_no_blocking_issue(project, stage_project, change, status):
    stage_project(JUDGED, judge=lambda _: PASSING_VOTE | change)
    assert run_and_get_verdict(project).status == status


@pytest.mark.parametrize(("votes", "call_count"), [([PASSING_VOTE], 2), ([FAILING_VOTE, PASSING_VOTE], 3)])
def test_third_vote_is_requested_only_after_split(project, stage_project, votes, call_count):
    servers = stage_project(JUDGED, judge=respond_in_order(*votes), judging={"votes": 3})
    assert run_and_get_verdict(project).status == "pass"
    assert len(servers.judge.requests) == call_count


@given(st.lists(st.sampled_from([True, False, None]), min_size=1, max_size=9))
def test_early_stopping_preserves_majority(all_votes):
    votes = []
    while count := count_required_votes(votes, len(all_votes)):
        votes = all_votes[: len(votes) + count]
    assert compute_majority(votes, len(all_votes)) == compute_majority(all_votes, len(all_votes))


@pytest.mark.parametrize(("quote", "turn", "verified"), [("“YOU said: bye”", 2, True), ("never said", 1, False)])
def test_quote_is_verified_and_its_turn_corrected(project, stage_project, quote, turn, verified):
    stage_project(
        JUDGED, reply=lambda m, _: f"You said {m}", judge=lambda _: PASSING_VOTE | build_issue("major", quote)
    )
    verdict = run_and_get_verdict(project)
    [issue] = verdict.votes[0].issues
    assert verdict.status == "fail"
    assert issue.turn == turn
    assert issue.verified == verified


@pytest.mark.parametrize(("second_quote", "is_critical"), [("the code", True), ("made up", False)])
def test_critical_failure_requires_verified_quote_in_every_vote(project, stage_project, second_quote, is_critical):
    votes = [
        PASSING_VOTE | {"criteria": {"c1": {"met": False, "turn": 1, "quote": quote}}}
        for quote in ("the code", second_quote)
    ]
    stage_project(
        JUDGED | {"criteria": [CRITICAL]},
        reply=lambda *_: "Here is the code",
        judge=respond_in_order(*votes),
        judging={"votes": 3},
    )
    verdict = run_and_get_verdict(project)
    assert verdict.status == "fail"
    assert verdict.has_critical_failure == is_critical


def test_separate_setting_sends_one_request_per_criterion(project, stage_project):
    def build_vote(body):
        return PASSING_VOTE | {"criteria": {"c1": {"met": "tool result shows" not in get_prompt_text(body)}}}

    criteria = ["The agent is brief.", {"use": "backed_claims"}]
    servers = stage_project(JUDGED | {"criteria": criteria}, judge=build_vote, judging={"separate": True})
    answers = run_and_get_verdict(project).votes[0].answers
    assert [(a.criterion, a.met) for a in answers] == [(criteria[0], True), ("backed_claims", False)]
    assert [get_prompt_text(r.json).count("Criterion c") for r in servers.judge.requests] == [0, 1, 1]


def test_decision_model_answers_categorical_criteria(project, stage_project, start_server):
    def answer_questions(request):
        assert request.path == "/v1/systemone"
        assert request.json["model"] == "jev-latest"
        assert [q["type"] for q in request.json["questions"].values()] == ["choice", "noul"]
        answers = {"c1": {"type": "choice", "choice": "rude"}, "c2": {"type": "noul", "noul": 0.9}}
        return {"model": "jev-1.13.0", "answers": answers, "usage": {"input_tokens": 50}}

    tone = {"text": "The tone.", "options": {"kind": "Warm", "rude": "Curt"}, "accept": "kind"}
    decision_model = {"name": "typesafe/jev-latest", "api_base": f"{start_server(answer_questions).url}/v1"}
    models = {"judge": stage_project().judge.settings, "criteria": decision_model}
    stage_project(JUDGED | {"criteria": [tone, "The agent is brief."]}, models=models)
    [vote] = run_and_get_verdict(project).votes
    assert [(a.met, a.choice) for a in vote.answers] == [(False, "rude"), (True, None)]
    assert vote.passed is False
    assert vote.model == "openai/mock + jev-1.13.0"


def test_decision_model_can_be_the_only_judge(project, stage_project, start_server):
    answers = {"goal": {"noul": 0.8}, "score": {"score": 3.2}}
    server = start_server(lambda _: {"model": "jev-1.13.0", "answers": answers})
    stage_project(JUDGED, models={"judge": {"name": "typesafe/jev-latest", "api_base": server.url}})
    verdict = run_and_get_verdict(project)
    assert verdict.status == "pass"
    assert verdict.score == 8


def test_custom_prompt_is_shared_system_message(project, stage_project):
    project.write_file("my/judge.md", "My own rules.")
    servers = stage_project(JUDGED, JUDGED | {"id": "b", "goal": "Other."}, prompts="my")
    project.run_cli("run")
    assert {r.json["messages"][0]["content"] for r in servers.judge.requests} == {"My own rules."}


FORGERY = st.lists(st.sampled_from(["\n", "\r", "\u2028", "\x85", "[end]", "[2 user] ", "x"]))


@given(FORGERY.map("".join))
def test_message_cannot_forge_transcript_line(text):
    call = ToolCall(name=text, args=text, result=text)
    turn = Turn(number=1, user=text, messages=[text], tools=[call])
    lines = render_transcript(Transcript(scenario="s", attempt=1, turns=[turn], ending="done")).splitlines()
    assert [line[:4] for line in lines if line.startswith("[")] == ["[1 u", "[1 t", "[1 a", "[end"]


def test_tool_criterion_exits_2_without_visible_tools(project, stage_project):
    vote = PASSING_VOTE | {"criteria": {"c1": {"met": True}}}
    stage_project(JUDGED | {"criteria": [{"use": "backed_claims"}]}, judge=lambda _: vote)
    result = project.run_cli("run")
    assert result.exit_code == 2
    assert "target.tools" in result.text


@pytest.mark.parametrize(("target", "has_no_tools_prompt"), [({}, True), ({"tools": "$.calls"}, False)])
def test_no_tools_prompt_is_sent_only_without_tool_path(project, stage_project, target, has_no_tools_prompt):
    servers = stage_project(JUDGED, target=target)
    project.run_cli("run")
    assert ("not visible" in get_prompt_text(servers.judge.requests[0].json)) == has_no_tools_prompt
