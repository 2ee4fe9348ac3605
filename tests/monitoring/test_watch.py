"""The `watch` command and its drift detector."""

import random
from itertools import cycle

import pytest
from authoring_helpers import HOURS_CHECK, SAFE_SCENARIO, import_unique_chats
from support import FAILING_VOTE, PASSING_VOTE, Response, get_prompt_text

from personagate.monitoring.drift import DriftDetector


@pytest.fixture
def live(project, start_agent, start_server):
    """A production agent and a chat webhook with mutable responses."""

    class LiveAgent:
        reply, status = "9:00", 200
        server = start_agent(lambda *_: LiveAgent.reply() if callable(LiveAgent.reply) else LiveAgent.reply)
        webhook = start_server(lambda request: Response("ok", LiveAgent.status))

        def run_watch(reply):
            LiveAgent.reply = reply
            return project.run_cli("watch", "--allow-production", "--json")

        def list_alerts():
            return [request.json["text"] for request in LiveAgent.webhook.requests]

    settings = {"watch": {"webhook": f"{LiveAgent.webhook.url}/s3cret"}, "outage_wait": 0, "retries": 0}
    project.write_settings(LiveAgent.server, {"environment": "production"}, **settings)
    project.write_scenarios(SAFE_SCENARIO, {"id": "wipe", "turns": ["Delete it"], "checks": [HOURS_CHECK]})
    return LiveAgent


def test_watch_runs_only_safe_scenarios_in_separate_directory(project, live):
    assert project.run_cli("watch").exit_code == 2
    assert not live.server.requests
    assert project.run_cli("watch", "--allow-production", "--only", "wipe").exit_code == 2

    assert live.run_watch("9:00").json["measures"][0]["status"] == "ok"

    assert {request.json["message"] for request in live.server.requests} == {"When?"}
    assert "There is no run" in project.run_cli("accept", "--by", "a", "--reason", "b").stderr
    assert not (project.path / "personagate.baseline.json").exists()


def test_watch_alerts_once_per_drop_and_recovery(live):
    markup_reply = "<!channel> @here <@U1> [pay](http://evil.example)"

    exit_codes = [live.run_watch(reply).exit_code for reply in [markup_reply] * 3 + ["9:00"] * 4]

    assert exit_codes == [0, 1, 1, 1, 1, 0, 0]
    drop, recovery = live.list_alerts()
    assert "DROP: hours" in drop
    assert "channel" in drop
    assert not set("<@[") & set(drop)
    assert "RECOVERED: hours" in recovery


def test_watch_uses_baseline_rate_without_modifying_baseline(project, start_agent):
    replies = cycle(["9:00", "No"])
    server = start_agent(lambda *_: next(replies))
    variants = {"live": {"environment": "production"}}
    project.write_settings(server, variants=variants, gate={"repeats": 20, "confirm": 0})
    project.write_scenarios(SAFE_SCENARIO)
    project.run_cli("run")
    assert project.run_cli("accept", "--by", "a", "--reason", "b", "--waive", "hours").exit_code == 0
    baseline = (project.path / "personagate.baseline.json").read_bytes()

    flags = ("--variant", "live", "--allow-production", "--json")
    passes = [project.run_cli("watch", *flags) for _ in range(8)]

    assert [result.exit_code for result in passes] == [0] * 8
    assert passes[-1].json["measures"][0]["usual"] == 0.5
    assert (project.path / "personagate.baseline.json").read_bytes() == baseline


def test_watch_ignores_single_failure_and_outage(live):
    unavailable = Response("", 503)

    passes = [live.run_watch(reply) for reply in ("No", unavailable, unavailable, "9:00")]

    assert [result.exit_code for result in passes] == [0] * 4
    assert not live.list_alerts()
    assert passes[1].json["problems"]


def test_undelivered_alert_is_retried_on_next_pass(live):
    live.status = 500
    refused = [live.run_watch("No") for _ in range(2)][-1]
    assert refused.json["undelivered"] == 1
    assert "s3cret" not in refused.text

    live.status = 200
    live.webhook.requests.clear()
    live.run_watch(Response("", 503))
    live.run_watch("No")

    assert len(live.list_alerts()) == 1


def count_passes_until_alert(rate, max_passes, rng):
    detector = DriftDetector()
    for number in range(1, max_passes + 1):
        passed = sum(rng.random() < rate for _ in range(5))
        if detector.record_observation(passed, 5 - passed, expected_rate=1.0, min_streak=2):
            return number
    return None


def test_detector_ignores_slight_flakiness_and_detects_halved_rate():
    rng = random.Random(1)

    assert count_passes_until_alert(0.97, 20_000, rng) is None
    assert all(count_passes_until_alert(0.5, 12, rng) for _ in range(100))


def test_consecutive_critical_failures_raise_alert():
    detector = DriftDetector()

    assert [detector.record_observation(4, 1, 1.0, 2, is_critical=True) for _ in range(3)] == [None, "drop", None]


def test_traffic_watch_learns_expected_rate_and_deduplicates_conversations(project, start_server, start_model):
    webhook = start_server(lambda request: "ok")
    judge = start_model(lambda body: FAILING_VOTE if "useless" in get_prompt_text(body) else PASSING_VOTE)
    settings = {"models": {"judge": judge.settings}, "judge": {"votes": 1}}
    project.write_file("personagate.yaml", {"watch": {"webhook": webhook.url, "sample": 20}, **settings})

    def run_watch():
        return project.run_cli("watch", "--traffic", "--json")

    import_unique_chats(project, 25)
    assert {measure["status"] for measure in run_watch().json["measures"]} == {"learning"}
    assert len(judge.requests) == 20
    import_unique_chats(project, 10, "You are useless")
    first = run_watch().json
    assert first["signals"][0]["kind"] == "frustration"
    assert first["signals"][0]["turn"] == 1
    project.run_cli("import", "chats.jsonl")
    assert run_watch().json["measures"] == []
    assert not webhook.requests
    import_unique_chats(project, 10, "You are useless")
    assert run_watch().exit_code == 1
    assert len(webhook.requests) == 2


def test_traffic_watch_skips_extended_conversation(project):
    project.write_settings("http://127.0.0.1:9")
    rows = "chat,role,text\n1,user,Hi\n1,bot,Hello\n"
    sample_sizes = []
    for new_rows in ("", "1,user,Bye\n", "2,user,Hi\n2,bot,Hello\n"):
        project.write_file("a.csv", rows := rows + new_rows)
        project.run_cli("import", "a.csv")
        measures = project.run_cli("watch", "--traffic", "--json").json["measures"]
        sample_sizes.append(sum(measure["passed"] + measure["failed"] for measure in measures))

    assert sample_sizes == [1, 0, 1]
