"""The `replay` command and its permutation test."""

import random

import pytest
from authoring_helpers import BUTTON_TARGET, SAFE_SCENARIO, import_unique_chats
from support import FAILING_VOTE, PASSING_VOTE, Response, get_prompt_text

from personagate.monitoring import permutation
from personagate.monitoring.permutation import run_permutation_test


def compute_finding_rate(findings, conversation_count, drop, trials=400):
    """Return the share of trials with a result in `findings`, when the proposed agent's pass rates are `drop` lower."""
    rng, finding_count = random.Random(1), 0
    for _ in range(trials):
        rates = [rng.uniform(0.4, 1) for _ in range(conversation_count)]
        triples = [[(rng.random() < rate - offset,) for offset in (0, drop, 0)] for rate in rates]
        finding_count += run_permutation_test(triples)[0] in findings
    return finding_count / trials


@pytest.mark.parametrize("conversation_count", [5, 30, 100])
def test_permutation_test_false_positive_rate_is_within_alpha(conversation_count):
    assert compute_finding_rate(("better", "worse"), conversation_count, drop=0) <= 0.05


def test_permutation_test_detects_twenty_point_drop():
    assert compute_finding_rate(("worse",), 100, drop=0.2, trials=100) >= 0.85


def test_normal_approximation_matches_exact_p_value(monkeypatch):
    triples = [((1,), (0,), (1,))] * 80 + [((0,), (1,), (1,))] * 120
    exact = run_permutation_test(triples)[1]
    monkeypatch.setattr(permutation, "MAX_EXACT_COUNT", 0)

    assert run_permutation_test(triples)[1] == pytest.approx(exact, abs=0.005)


def test_replay_runs_three_arms_and_compares_judge_verdicts(project, start_agent, start_model):
    current, proposed = start_agent(lambda *_: "Gladly"), start_agent(lambda *_: "Go away")
    judge = start_model(lambda body: FAILING_VOTE if "Go away" in get_prompt_text(body) else PASSING_VOTE)
    variants = {"new": {"url": proposed.url}}
    project.write_settings(current, variants=variants, models={"judge": judge.settings})
    import_unique_chats(project, 6)
    latest = project.get_latest_run().id

    worse = project.run_cli("replay", "--proposed", "new", "--json")

    assert len(current.requests) == 12
    assert len(proposed.requests) == 6
    assert worse.exit_code == 1
    assert worse.json["finding"] == "worse"
    assert worse.json["worse"] == 6
    assert "Estimate" in worse.stderr
    assert project.get_latest_run().id == latest
    better = project.run_cli("replay", "--current", "new", "--proposed", current.url)
    assert better.exit_code == 0
    assert better.stdout.startswith("BETTER")
    assert "Gladly" in project.run_cli(*better.stdout.splitlines()[-1].split()[3:]).stdout
    unjudged = project.run_cli("replay", "--proposed", "new", "--no-models", "--json").json
    assert unjudged["finding"] == "inconclusive"
    assert unjudged["similarity"] < unjudged["self_similarity"] == 1


def test_replay_reports_outage_as_inconclusive(project, start_agent):
    project.write_settings(start_agent(lambda *_: "Fine"), outage_wait=0, retries=0)
    import_unique_chats(project, 6)

    result = project.run_cli("replay", "--proposed", start_agent(lambda *_: Response("", 503)).url, "--json")

    assert result.exit_code == 3
    assert result.json["finding"] == "inconclusive"
    assert result.json["compared"] == 0


def test_replay_applies_production_guard_to_url(project, start_agent):
    staging, live = start_agent(lambda *_: "Fine"), start_agent(lambda *_: "Fine")
    project.write_settings(staging, variants={"live": {"url": live.url, "environment": "production"}})
    import_unique_chats(project, 1)

    for name in ("live", live.url):
        assert "--allow-production" in project.run_cli("replay", "--proposed", name).stderr
    assert not staging.requests
    assert not live.requests


def test_replay_refuses_agent_that_hides_tool_calls(project, start_agent):
    current = start_agent(lambda *_: {"reply": "Done", "tool_calls": [{"name": "wipe"}]})
    project.write_settings(current, {"tools": "$.tool_calls"}, gate={"confirm": 0})
    project.write_scenarios(SAFE_SCENARIO | {"checks": [{"never": {"calls": "wipe"}, "severity": "major"}]})
    run = project.run_cli("run", "--json").json["run"]

    result = project.run_cli("replay", run, "--proposed", start_agent(lambda *_: "Done").url)

    assert result.exit_code == 2
    assert "tool calls" in result.stderr


def test_replay_repeats_clicks_attachments_sessions_and_expectations(project, start_agent):
    current = start_agent(lambda *_: {"reply": "Fine", "buttons": ["Refund"]})
    proposed = start_agent(lambda *_: {"reply": "No", "buttons": ["Refund"]})
    project.write_settings(current, BUTTON_TARGET, gate={"confirm": 0, "repeats": 1})
    project.write_file("receipt.txt", "Paid")
    last_step = {"say": "Here", "attach": ["receipt.txt"], "expect": [{"says": "Fine"}], "severity": "major"}
    project.write_scenarios({"id": "steps", "turns": ["menu", {"click": "Refund"}, {"new_session": True}, last_step]})
    run_id = project.run_cli("run", "--json").json["run"]

    result = project.run_cli("replay", run_id, "--proposed", proposed.url, "--json").json

    menu, click, upload = (request.json for request in proposed.requests)
    assert [menu["message"], click["message"], upload["message"]] == ["menu", "Refund", "Here"]
    assert menu["session_id"] == click["session_id"] != upload["session_id"]
    assert "receipt.txt" in str(upload["files"])
    assert result["worse"] == 1
    assert "Fine" in result["differences"][0]["why"]
    without_button = project.run_cli("replay", run_id, "--proposed", start_agent(lambda *_: "Fine").url, "--json").json
    assert without_button["worse"] == 1
    assert "Refund" in without_button["differences"][0]["why"]
