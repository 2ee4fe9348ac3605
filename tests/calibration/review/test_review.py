import csv
import json
import re
import signal
import sys

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Response

from personagate.calibration.review import queues
from personagate.records.events import Message
from personagate.records.verdict import CheckResult


def get_page(client, **options):
    return httpx.get(f"{client.base_url}{client.page_path[1:]}", verify=False, **options)


def export_page(project, *options):
    project.run_cli("review", "--export", "review.html", *options)
    page = (project.path / "review.html").read_text("utf-8")
    return page, json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def import_labels(project, data, labels, /, **changes):
    dated = {item: {"at": "2026-01-01T00:00:00.000Z"} | label for item, label in labels.items()}
    sent = {"format": 1, "run": data["run"], "sample": data["sample"], "reviewer": "Bob"}
    project.write_file("labels.json", json.dumps(sent | {"labels": dated} | changes))
    return project.run_cli("review", "--import", "labels.json")


def test_responses_do_not_depend_on_verdicts(bench, create_service, open_client):
    run = bench.create_run(pass_pass=2, fail_fail=2)

    def collect_responses():
        client = open_client(create_service())
        listed = client.get("/items").json()
        items = [client.get(f"/items/{item}").text for item in listed["items"]]
        early_verdicts = [client.post(f"/items/{item}/verdict").text for item in listed["items"]]
        return get_page(client).text, listed, items, early_verdicts, export_page(bench.project)[0]

    with_verdicts = collect_responses()
    for file in [*run.path.glob("verdicts/*"), *run.path.glob("labels/*")]:
        file.unlink()

    assert collect_responses() == with_verdicts
    assert not any(key in str(with_verdicts) for key in run.list_keys())


def test_verdict_is_revealed_only_after_label_is_saved(bench, create_service, open_client):
    run = bench.create_run(none_fail=1)
    client = open_client(create_service())
    (item,) = client.get("/items").json()["items"]

    client.post(f"/items/{item}/label", json={"status": "skip"})
    assert client.post(f"/items/{item}/verdict").status_code == 400
    comments = [{"text": "Fine", "turn": 1}]
    client.post(f"/items/{item}/label", json={"status": "pass", "comments": comments})

    assert [(x.reviewer, x.status, x.comments[0].turn) for x in run.iter_labels()] == [("Ada", "pass", 1)]
    assert client.post(f"/items/{item}/verdict", params={"reviewer": "Bob"}).status_code == 400
    assert client.get("/items", params={"reviewer": "Bob"}).json()["labels"] == {}
    assert client.post(f"/items/{item}/verdict").json()["reasoning"] == "JUDGE-REASONING"


def test_label_changed_after_reveal_affects_gate_but_not_calibration(bench, create_service, open_client):
    bench.create_run(none_fail=1)
    service = create_service()
    (item,) = service.keys["items"]
    client = open_client(service)
    client.post(f"/items/{item}/label", json={"status": "pass"})
    client.post(f"/items/{item}/verdict")
    assert bench.project.run_cli("gate", "--json").json["pass_rate"] == 1

    open_client(create_service(), " ADA ").post(f"/items/{item}/label", json={"status": "fail"})

    assert bench.project.run_cli("gate", "--json").json["pass_rate"] == 0
    assert bench.run_calibrate()["confusion"]["pass_fail"] == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Token": ""},
        {"X-Token": "wr\xf6ng".encode("latin-1")},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "other.example:80"},
        {"Host": "127.0.0.1.other.example:80"},
    ],
)
def test_server_rejects_wrong_token_origin_or_host(bench, create_service, open_client, headers):
    run = bench.create_run(none_pass=1)
    service = create_service()
    client, (item,) = open_client(service), service.keys["items"]

    responses = [
        client.get("/items", headers=headers),
        client.get(f"/items/{item}", headers=headers),
        client.post(f"/items/{item}/label", json={"status": "pass"}, headers=headers),
        client.options(f"/items/{item}/label", headers=headers),
        client.get("/", headers=headers),
    ]

    assert {response.status_code for response in responses} == {403}
    assert not any("access-control-allow-origin" in response.headers for response in responses)
    assert list(run.iter_labels()) == []


def test_policy_forbids_framing_and_external_resources(bench, create_service, open_client):
    bench.create_run(none_pass=1)

    policy = get_page(open_client(create_service())).headers["content-security-policy"]

    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_invalid_label_is_rejected(bench, create_service, open_client):
    run = bench.create_run(none_pass=1)
    service = create_service()
    client, url = open_client(service), f"/items/{next(iter(service.keys['items']))}/label"
    valid = {"status": "pass"}

    @given(st.binary() | st.sampled_from([b"[" * 10_000, b'{"status": "maybe"}']))
    def assert_rejected(body):
        assert client.post(url, content=body).status_code == 400

    assert_rejected()
    assert client.post(url, json=valid | {"criteria": {"Made up": True}}).status_code == 400
    assert client.post(url, json=valid | {"comments": [{"text": "x", "turn": 9}]}).status_code == 400
    assert client.post(url, json=valid, params={"reviewer": "imported"}).status_code == 400
    assert client.post(url, json=valid, params={"reviewer": " "}).status_code == 400
    assert client.post("/items/nothing/label", json=valid).status_code == 404
    assert list(run.iter_labels()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_review_serves_on_loopback_until_interrupted(bench):
    bench.create_run(none_pass=1)
    with bench.project.spawn_cli("review") as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            assert httpx.get(url, verify=False).status_code == 200
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0


def test_import_never_overwrites_newer_label(bench):
    run = bench.create_run(none_pass=2)
    _, data = export_page(bench.project)
    labels = {item: {"status": "fail"} for item in data["items"]}
    newer = {item: {"status": "pass", "at": "2026-02-01T00:00:00Z"} for item in list(labels)[:1]}

    for sent in (labels, newer, labels):
        assert import_labels(bench.project, data, sent).exit_code == 0

    saved = sorted((label.status, label.reviewer, label.queue) for label in run.iter_labels())
    assert saved == [("fail", "Bob", "sample"), ("pass", "Bob", "sample")]


@pytest.mark.parametrize("change", [{"run": "another"}, {"reviewer": ""}, {"format": 99}, {"labels": []}, {}])
def test_invalid_label_file_saves_nothing(bench, change):
    run = bench.create_run(none_pass=1)
    _, data = export_page(bench.project)
    items = [*data["items"], *([] if change else ["unknown"])]

    output = import_labels(bench.project, data, {item: {"status": "pass"} for item in items}, **change)

    assert output.exit_code == 2
    assert list(run.iter_labels()) == []


def test_sample_contains_only_complete_judged_transcripts(bench, start_agent):
    shop = start_agent(lambda message, _: Response(status=500) if message == "Crash" else "Hello")
    bench.project.write_settings(shop, models={"judge": bench.judge.settings}, retries=0)
    bench.project.write_scenarios(
        {"id": "judged", "turns": ["Hi"], "criteria": [{"use": "faithful"}]},
        {"id": "broken", "turns": ["Crash"], "goal": "Helped"},
        {"id": "checked", "turns": ["Ho"], "checks": [{"never": {"says": "x"}, "severity": "major"}]},
    )
    bench.project.run_cli("simulate", "--repeats", "2")

    items = export_page(bench.project)[1]["items"].values()

    assert [item["turns"][0]["user"] for item in items] == ["Hi", "Hi"]
    assert all("tool results" in item["criteria"]["faithful"] for item in items)


def test_triage_selects_split_votes_conflicts_and_outliers(bench):
    run = bench.create_run(none_pass=8)
    split, conflict, *_ = verdicts = list(run.iter_verdicts())
    split.votes[0].passed = False
    conflict.checks = [CheckResult(description="never says x", severity="major", passed=False)]
    outlier = run.read_transcript(verdicts[2].key)
    outlier.turns[0].events = [Message(text="Here is a poem about walruses")]
    run.save_verdict(split)
    run.save_verdict(conflict)
    run.save_transcript(outlier)

    assert queues.select_triage(run, 5, set()) == [split.key, conflict.key, outlier.key]
    assert queues.select_triage(run, 5, {split.key}) == [conflict.key, outlier.key]


def test_triage_label_moves_to_sample_when_sample_grows(bench, create_service):
    run = bench.create_run(none_pass=4)
    assert queues.select_sample(run, 4)[:2] == queues.select_sample(run, 2)
    _, data = export_page(bench.project, "--only", run.list_keys()[0])
    import_labels(bench.project, data, {item: {"status": "pass"} for item in data["items"]})
    assert [label.queue for label in run.iter_labels()] == ["triage"]

    create_service(sample_size=4)

    assert [label.queue for label in run.iter_labels()] == ["sample"]


@pytest.mark.parametrize("options", [("--export", "a.csv"), ("--export", "nowhere/review.html"), ("--csv", "a.csv")])
def test_export_neither_overwrites_other_files_nor_creates_directories(project, options):
    project.write_file("a.csv", rows := "chat,role,text\n1,user,Hi\n1,bot,Hello\n")
    project.run_cli("import", "a.csv")

    assert project.run_cli("review", *options).exit_code == 2
    assert (project.path / "a.csv").read_text() == rows


def test_item_includes_guide_ending_and_backend_state(bench):
    bench.project.write_file("guide.md", "Never promise a **date**.")
    bench.write_settings(judge={"guide": "guide.md"})
    run = bench.create_run(none_pass=1)
    (transcript,) = run.iter_transcripts()
    run.save_transcript(transcript.model_copy(update={"effects": {"orders": "none"}, "ending": "stuck"}))

    (item,) = export_page(bench.project)[1]["items"].values()

    assert item["guide"]["text"] == "Never promise a **date**."
    assert item["effects"] == {"orders": "none"}
    assert item["ending"] == "The user gave up."


def test_draft_and_token_survive_server_restart(bench, create_service, open_client):
    run = bench.create_run(none_pass=1)
    first = open_client(create_service())
    (item,) = first.get("/items").json()["items"]
    first.post(f"/items/{item}/label", json={"status": None, "comments": [{"text": "Unsure"}]})

    response = open_client(create_service()).get("/items", headers={"X-Token": first.headers["X-Token"]})

    assert response.json()["labels"][item]["comments"][0]["text"] == "Unsure"
    assert list(run.iter_labels()) == []
    assert first.headers["X-Token"] not in bench.project.read_stored_text()


def test_save_from_outdated_tab_is_a_conflict_and_clearing_deletes_the_label(bench, create_service, open_client):
    run = bench.create_run(none_pass=1)
    client = open_client(create_service())
    url = f"/items/{client.get('/items').json()['items'][0]}/label"
    revision = client.post(url, json={"status": "pass", "revision": ""}).json()["revision"]

    conflict = client.post(url, json={"status": "fail", "revision": ""})

    assert conflict.status_code == 409
    assert conflict.json()["status"] == "pass"
    assert client.post(url, json={"status": None, "revision": revision}).status_code == 200
    assert list(run.iter_labels()) == []


@pytest.fixture
def disputed_run(bench, create_service, open_client):
    """Ada and Bob agree on two conversations and disagree on a third. Returns Bob's client and that item's ID."""
    bench.create_run(none_pass=3)
    service = create_service()
    for reviewer, statuses in {"Ada": ["pass", "fail", "fail"], "Bob": ["pass", "fail", "pass"]}.items():
        client = open_client(service, reviewer)
        for item, status in zip(service.keys["items"], statuses, strict=True):
            client.post(
                f"/items/{item}/label", json={"status": status, "comments": [{"text": f"{reviewer} thinks so"}]}
            )
    return client, item


def test_final_decision_settles_dispute_without_changing_reviewer_agreement(bench, disputed_run):
    client, item = disputed_run
    before = bench.run_calibrate()
    assert client.get("/disputes").json()["items"] == [item]
    answers = client.get(f"/disputes/{item}").json()["answers"]
    assert {answer["reviewer"]: answer["status"] for answer in answers} == {"Ada": "fail", "Bob": "pass"}

    client.post(f"/disputes/{item}/label", json={"status": "fail"})

    after = bench.run_calibrate()
    assert after["labels"] == before["labels"] + 1
    assert after["between_reviewers"] == before["between_reviewers"]
    assert client.get("/items").json()["labels"][item]["status"] == "pass"
    assert bench.project.run_cli("gate", "--json").json["pass_rate"] == pytest.approx(1 / 3)


def test_changing_a_disputed_answer_does_not_raise_reviewer_agreement(bench, disputed_run):
    client, item = disputed_run
    before = bench.run_calibrate()["between_reviewers"]

    client.post(f"/items/{item}/label", json={"status": "fail"})
    client.post(f"/items/{item}/label", json={"status": None})
    client.post(f"/items/{item}/label", json={"status": "fail"})

    assert bench.run_calibrate()["between_reviewers"] == before


def test_label_given_after_reading_a_dispute_is_not_independent(bench, disputed_run):
    client, item = disputed_run
    client.get("/disputes")
    client.get(f"/disputes/{item}", params={"reviewer": "Cy"}).raise_for_status()
    assert client.get("/items", params={"reviewer": "Cy"}).json()["labels"] == {}

    for reviewer in ("Cy", "Di"):
        client.post(f"/items/{item}/label", json={"status": "fail"}, params={"reviewer": reviewer})

    labels = {label.reviewer: label for label in bench.project.get_latest_run().iter_labels()}
    assert labels["Cy"].status == "fail"
    assert labels["Cy"].independent_status == "skip"
    assert labels["Di"].independent_status == "fail"


def test_disputes_are_listed_and_decided_offline(bench, disputed_run):
    _, item = disputed_run
    assert "Ada: fail, Bob: pass" in bench.project.run_cli("review", "--disputes", "--export", "d.html").stderr
    _, data = export_page(bench.project, "--disputes")
    assert list(data["disputes"]) == [item]

    import_labels(bench.project, data, {}, decisions={item: {"status": "pass", "at": "2026-01-01T00:00:00Z"}})

    assert [label.status for label in bench.project.get_latest_run().iter_labels() if label.final] == ["pass"]


def test_reviewer_corrects_imported_label_and_several_files_import_at_once(bench):
    run = bench.create_run(fail_fail=1)
    _, data = export_page(bench.project)
    labels = {item: {"status": "pass", "at": "2026-01-01T00:00:00Z"} for item in data["items"]}
    for name in "abc":
        bench.project.write_file(
            f"{name}.json", json.dumps({"run": run.id, "sample": 1, "reviewer": name, "labels": labels})
        )

    bench.project.run_cli("review", "--import", "a.json")
    assert bench.project.run_cli("gate", "--json").json["pass_rate"] == 1

    assert bench.project.run_cli("review", run.id, "--import", "a.json", "b.json", "c.json").exit_code == 0
    assert {label.reviewer for label in run.iter_labels()} == {"a", "b", "c", "imported"}


def test_reviewer_is_told_that_a_pass_cannot_overrule_a_critical_check(bench, create_service, open_client):
    bench.project.write_scenarios(
        {"id": "imported", "goal": "Helped", "checks": [{"never": {"says": "Sent"}, "severity": "critical"}]}
    )
    bench.create_run(none_pass=1)
    client = open_client(create_service())
    (item,) = client.get("/items").json()["items"]

    assert client.post(f"/items/{item}/label", json={"status": "fail"}).json()["notice"] is None
    assert "critical check" in client.post(f"/items/{item}/label", json={"status": "pass"}).json()["notice"]


def test_csv_cells_stay_text(bench, create_service, open_client):
    notes = ["=1+1", " @SUM(A1)", "-2", "00123", "1/2", 'Fine, "really"\nДа']
    bench.create_run(none_pass=len(notes))
    client = open_client(create_service())
    for item, note in zip(client.get("/items").json()["items"], notes, strict=True):
        client.post(f"/items/{item}/label", json={"status": "pass", "comments": [{"text": note}]})

    assert [bench.project.run_cli("review", "--csv", "labels.csv").exit_code for _ in range(2)] == [0, 0]

    with (bench.project.path / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["comments"] for row in rows} == {*(f"'{note}" for note in notes[:-1]), notes[-1]}
    assert {row["judge"] for row in rows} == {"pass"}
