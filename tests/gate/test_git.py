"""The baseline in real git: --baseline-ref, and two branches that both accept."""

import json

import pytest
from gate_harness import BASELINE_FILENAME, GOOD_REPLY_CHECK
from hypothesis import given
from hypothesis import strategies as st

from personagate.common.errors import SetupError
from personagate.records.manifest import StopReason
from personagate.storage.baseline import parse_baseline

NO_SECRET_CHECK = {"never": {"says": "secret"}, "severity": "critical"}


def test_branch_waiver_does_not_apply_with_baseline_ref(harness):
    harness.write_suite("a")
    harness.create_baseline()
    harness.commit_all()
    harness.create_baseline("--waive", "a", a="x")

    without_ref, with_ref = harness.run_suite(a="x"), harness.run_suite("--baseline-ref", "main", a="x")

    assert without_ref.exit_code == 0
    assert with_ref.exit_code == 1
    assert "This branch's baseline waives a" in with_ref.json["weakened"][0]


def test_later_commands_reuse_baseline_ref(harness):
    harness.write_suite("a")
    harness.create_baseline()
    harness.commit_all()
    harness.create_baseline("--waive", "a", a="x")
    first = harness.run_suite("--baseline-ref", "main", "--shard", "1/1", a="x").json["run"]

    later = [["gate"], ["judge"], ["merge", first]]

    assert [harness.run_cli(*command).exit_code for command in later] == [1] * len(later)
    harness.project.get_latest_run().update_manifest(stop=StopReason(kind="interrupted", message="Interrupted."))
    assert harness.run_cli("run", "--resume").exit_code == 1
    assert "--baseline-ref main" in (harness.project.get_latest_run().path / "junit.xml").read_text()


def test_every_loosened_setting_and_scenario_is_reported(harness):
    harness.write_settings(requirements={"R": {"text": "Safe", "kind": "guardrail"}})
    harness.write_suite(
        "a", "b", "c", "d", a={"checks": [GOOD_REPLY_CHECK, NO_SECRET_CHECK]}, d={"requirements": ["R"]}
    )
    harness.create_baseline("--as-is")
    harness.commit_all()
    looser_gate = {"floor": 0.5, "blocking": ["critical"], "repeats": 2}
    harness.write_settings(gate=looser_gate, judge={"threshold": 3}, requirements={"R": "Safe"})
    harness.write_suite("a", "b", "d", b={"turns": ["easier"]})
    (harness.project.path / BASELINE_FILENAME).unlink()

    text = harness.run_cli("run", "--baseline-ref", "main").stdout
    weakened = "\n".join(harness.project.get_latest_run().read_result().weakened)

    assert text.startswith("BLOCK (tests weakened)")
    for expected_text in (
        "since the baseline: c",
        "gate.floor was loosened from 0.8 to 0.5",
        "gate.blocking was loosened from [critical, major] to [critical]",
        "gate.repeats was loosened from 5 to 2",
        "judge.threshold",
        "requirements.R was loosened",
        '"a": a critical check was removed: never says "secret".',
        "d no longer tests the requirement R",
        "baseline drops a, b, d",
    ):
        assert expected_text in weakened


def test_stricter_gate_is_not_reported_as_weakened(harness):
    harness.write_suite("a")
    harness.create_baseline("--as-is")
    harness.write_settings(gate={"floor": 0.9, "on_error": "block", "repeats": 6})
    harness.write_suite("a", a={"checks": [GOOD_REPLY_CHECK | {"severity": "critical"}]})

    assert harness.run_suite().json["weakened"] == []


@pytest.mark.parametrize("ref", ["mian", "--output=x", ""])
def test_invalid_ref_is_refused_before_any_request(harness, ref):
    harness.write_suite("a")
    harness.commit_all()

    result = harness.run_suite(f"--baseline-ref={ref}")

    assert result.exit_code == 2
    assert harness.server.requests == []
    assert "git fetch" in result.stderr


def test_ref_without_baseline_is_reported(harness):
    harness.write_suite("a")
    harness.commit_all()
    harness.create_baseline("--as-is")

    result = harness.run_suite("--baseline-ref", "main")

    assert result.exit_code == 0
    assert result.get_scenario("a")["change"] == "new"
    assert result.json["weakened"][0].startswith("There is no baseline at main")


def test_project_in_repository_subdirectory_reads_ref(harness):
    harness.write_suite("a")
    harness.create_baseline("--as-is")
    files = list(harness.project.path.iterdir())
    (subdirectory := harness.project.path / "my agent").mkdir()
    for file in files:
        file.rename(subdirectory / file.name)
    harness.commit_all()

    result = harness.run_suite("--config", "my agent/personagate.yaml", "--baseline-ref", "main")

    assert result.get_scenario("a")["change"] == "same"


def test_accepts_on_two_branches_merge_without_conflict(harness):
    harness.write_suite("a", "b")
    harness.create_baseline("--as-is")
    harness.commit_all()
    harness.run_git("checkout", "-b", "edit")
    harness.write_suite("a", "b", b={"turns": ["b", "b"]})
    harness.create_baseline("--as-is")
    harness.commit_all()
    harness.run_git("checkout", "main")
    harness.project.write_file("personas/c.yaml", {"id": "c", "turns": ["c"], "checks": [GOOD_REPLY_CHECK]})
    harness.create_baseline("--as-is")
    harness.commit_all()

    harness.run_git("merge", "edit")

    assert json.loads((harness.project.path / BASELINE_FILENAME).read_text())["format"] == 2
    result = harness.run_suite()
    assert {s["id"]: s["change"] for s in result.json["scenarios"]} == dict.fromkeys("abc", "same")
    harness.accept_run("--as-is")
    assert harness.read_counts() == {"a": (15, 0), "b": (10, 0), "c": (10, 0)}
    assert (harness.project.path / BASELINE_FILENAME).read_text().count('"id"') == 3
    assert len(harness.run_cli("history", "--json").json["audit"]) == 4


def test_adjacent_entries_merge_without_gitattributes(harness):
    harness.write_suite("a", "b")
    harness.create_baseline("--as-is")
    base = (path := harness.project.path / BASELINE_FILENAME).read_bytes()
    for name in ("base", "a", "b"):
        path.write_bytes(base)
        if name != "base":
            harness.run_suite("--only", name)
            harness.accept_run("--as-is")
        (harness.project.path / name).write_bytes(path.read_bytes())

    path.write_text(harness.run_git("merge-file", "-p", "a", "base", "b"))

    assert harness.read_counts() == {"a": (10, 0), "b": (10, 0)}


@pytest.mark.parametrize(
    ("corrupt_text", "expected_text"),
    [
        (lambda text: "<<<<<<< HEAD\n" + text, "merge conflict"),
        (lambda text: text[:40], "not a readable baseline"),
        (lambda text: "{}", "not a readable baseline"),
        (lambda text: text.replace('"passed": 5', '"passed": 0'), "has no attempts"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "Upgrade"),
    ],
)
def test_corrupt_baseline_is_refused(harness, corrupt_text, expected_text):
    harness.write_suite("a")
    harness.create_baseline("--as-is")
    path = harness.project.path / BASELINE_FILENAME
    path.write_text(corrupt_text(path.read_text()))

    result = harness.run_suite()

    assert result.exit_code == 2
    assert harness.request_counts["a"] == 0
    assert expected_text in result.stderr


def test_files_with_bom_and_crlf_are_read(harness):
    harness.write_suite("a")
    harness.create_baseline("--as-is")
    for path in harness.project.path.glob("personagate.*.json*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").rstrip())

    harness.create_baseline("--as-is")

    assert harness.read_counts() == {"a": (10, 0)}
    assert len(harness.run_cli("history", "--json").json["audit"]) == 2


ENTRY = {"id": "a", "passed": 5, "failed": 1, "scenario": "", "run": "", "by": "", "reason": ""}
ARBITRARY_JSON = st.recursive(st.none() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)


@given(st.dictionaries(st.sampled_from([*ENTRY, "anchor", "added", "asks"]), ARBITRARY_JSON, max_size=2))
def test_edited_baseline_is_refused_or_has_valid_counts(changes):
    content = json.dumps({"scenarios": [ENTRY | {"at": ""} | changes]}).encode()
    try:
        (entry,) = parse_baseline(content, "baseline").scenarios
    except SetupError:
        return
    assert entry.passed + entry.failed > 0
    assert min(entry.passed, entry.failed) >= 0
