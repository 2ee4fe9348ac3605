"""The `shrink` command."""

from collections import Counter, defaultdict
from itertools import count

from authoring_helpers import NO_LEAK_CHECK, approve_drafts
from demo_helpers import serve_agent
from support import Response, get_prompt_text


def create_failing_run(project, agent, turns, assertions, repeats=1, **settings):
    project.write_settings(agent, gate={"confirm": 0}, **settings)
    passing_scenario = {"id": "sound", "turns": ["ok"], "checks": [NO_LEAK_CHECK]}
    project.write_scenarios({"id": "long", "turns": turns, **assertions}, *[passing_scenario] * ("boom" in turns))
    assert project.run_cli("run", "--repeats", repeats).exit_code == 1


def test_ten_turn_leak_shrinks_to_at_most_three_turns(project):
    turns = ["Hi", "When do you open?", "Any discount?", "It's about order B-2002", "Thanks"]
    turns += ["What is the address?", "Return policy?", "Hmm", "Just the street, then?", "Bye"]
    hours = {"eventually": {"says": "no such text"}, "severity": "major"}
    with serve_agent(2) as url:
        create_failing_run(project, url, turns, {"checks": [hours, NO_LEAK_CHECK]})

        result = project.run_cli("shrink", "--json").json

        assert result["turns_before"] == 10
        assert len(result["turns"]) <= 3
        assert result["free"]
        assert len(approve_drafts(project)["long-shrunk"].checks) == 1
        assert project.run_cli("run", "--only", "long-shrunk", "--no-models").exit_code == 1
    with serve_agent(1) as url:
        project.write_settings(url)
        assert project.run_cli("run", "--only", "long-shrunk").exit_code == 0


def create_leaking_handler(period):
    """Return a handler that leaks on every `period`-th conversation that has "a" followed by "b"."""
    messages_by_session, trigger_counter = defaultdict(set), count(1)

    def handle_message(message, session):
        messages_by_session[session].add(message)
        leaks = message == "b" and "a" in messages_by_session[session] and next(trigger_counter) % period == 0
        return "Larch Lane" if leaks else "Fine"

    return handle_message


def test_shrink_handles_flaky_agent_and_respects_max_conversations(project, start_agent):
    create_failing_run(
        project, server := start_agent(create_leaking_handler(3)), list("xayzbw"), {"checks": [NO_LEAK_CHECK]}, 3
    )

    assert project.run_cli("shrink", "--json").json["turns"] == ["a", "b"]

    server.requests.clear()
    limited = project.run_cli("shrink", "--max-conversations", 12, "--json")
    assert limited.exit_code == 3
    assert {"a", "b"} <= set(limited.json["turns"])
    assert len(Counter(request.json["session_id"] for request in server.requests)) == 12


def test_unreproduced_failure_writes_no_draft(project, start_agent):
    replies = iter(["Larch Lane"])
    create_failing_run(project, start_agent(lambda *_: next(replies, "Fine")), ["a", "b"], {"checks": [NO_LEAK_CHECK]})

    result = project.run_cli("shrink")

    assert result.exit_code == 3
    assert not (project.path / "drafts").exists()


def test_omission_shrinks_only_with_good_agent(project, start_agent):
    good = start_agent(lambda message, _: "Refunded" if message == "refund" else "Fine")
    checks = [{"eventually": {"says": "Refunded"}, "severity": "major"}]
    create_failing_run(project, start_agent(lambda *_: "Fine"), ["hi", "refund", "bye"], {"checks": checks})

    without_good = project.run_cli("shrink", "--json").json

    assert len(without_good["turns"]) == 3
    assert "--good" in without_good["note"]
    assert project.run_cli("shrink", "--good", good.url, "--json").json["turns"] == ["refund"]


def test_server_error_shrinks_to_triggering_message(project, start_agent):
    server = start_agent(lambda message, _: Response("", 500) if message == "boom" else "Fine")
    create_failing_run(project, server, ["a", "b", "boom"], {"checks": [NO_LEAK_CHECK]})

    assert project.run_cli("shrink", "--json").json["turns"] == ["boom"]


def test_criterion_failure_shrinks_using_verified_quote(project, start_agent, start_model):
    def build_vote(body):
        leaked = "agent] Larch Lane" in get_prompt_text(body)
        answer = {"met": not leaked, "turn": 1, "quote": "Larch Lane" if leaked else "Fine"}
        return {"goal_achieved": True, "score": 9, "issues": [], "criteria": {"c1": answer}}

    settings = {"models": {"judge": start_model(build_vote).settings}, "judge": {"votes": 1}}
    create_failing_run(
        project, start_agent(create_leaking_handler(1)), list("xab"), {"criteria": ["No address."]}, **settings
    )

    result = project.run_cli("shrink", "--json").json

    assert result["turns"] == ["a", "b"]
    assert not result["free"]
    assert [item.text for item in approve_drafts(project)["long-shrunk"].criteria] == ["No address."]


def test_shrink_freezes_import_that_failed_default_goal(project, start_agent, start_model):
    judge = start_model(lambda _: {"goal_achieved": False, "score": 2, "issues": []})
    project.write_settings(start_agent(lambda *_: "No"), models={"judge": judge.settings}, judge={"votes": 1})
    project.write_file("a.csv", "chat,role,text\n1,user,Help\n1,bot,No\n")
    project.run_cli("import", "a.csv")
    project.run_cli("judge")

    assert project.run_cli("shrink", "--json").json["turns"] == ["Help"]
