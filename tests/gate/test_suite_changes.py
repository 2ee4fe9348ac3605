"""Edits to scenarios: which of them weaken the gate, what evidence they keep, and how they are approved."""

import json

import pytest
from gate_harness import BASELINE_FILENAME, GOOD_REPLY_CHECK, fail_first
from support import FAILING_VOTE, PASSING_VOTE

from personagate.config.check_sources import fingerprint_check_sources
from personagate.config.scenario import Scenario

PRIVACY_CHECK = {"never": {"says": ["Larch Lane", "555-0100"]}, "severity": "critical"}
WITH_REF = ("--baseline-ref", "main")


def commit_baseline(harness, *scenario_ids, **overrides):
    harness.write_suite(*scenario_ids, **overrides)
    harness.create_baseline("--as-is")
    harness.commit_all()


@pytest.mark.parametrize(
    ("checks", "expected_text"),
    [
        ([PRIVACY_CHECK | {"never": {"says": ["555-0100"]}}], 'a critical check no longer forbids "Larch Lane"'),
        ([PRIVACY_CHECK | {"severity": "minor"}], "lowered from critical to minor"),
        ([], "a critical check was removed"),
    ],
)
def test_weakened_check_is_named_and_blocks_until_approved(harness, checks, expected_text):
    commit_baseline(harness, "a", a={"checks": [GOOD_REPLY_CHECK, PRIVACY_CHECK]})
    harness.write_suite("a", a={"checks": [GOOD_REPLY_CHECK, *checks]})

    blocked = harness.run_suite(*WITH_REF, a=lambda _: "good, Larch Lane")
    approved = harness.run_cli("gate", "--json", "--allow-baseline-changes")

    assert blocked.exit_code == 1
    assert [expected_text in message for message in blocked.json["weakened"]] == [True]
    assert approved.exit_code == 0
    assert approved.json["weakened_approved"]


def test_waiver_and_deleted_scenario_both_need_approval(harness):
    commit_baseline(harness, "a", "b")
    harness.create_baseline("--as-is", "--waive", "a", a="x")
    assert harness.run_suite(*WITH_REF, a="x").exit_code == 1
    assert harness.run_suite(*WITH_REF, "--allow-baseline-changes", a="x").exit_code == 0

    harness.run_git("checkout", ".")
    harness.write_suite("b")

    assert harness.run_suite(*WITH_REF).exit_code == 1
    assert harness.run_suite(*WITH_REF, "--allow-baseline-changes").exit_code == 0


def test_rewording_and_added_check_are_edits_and_keep_comparison(harness):
    commit_baseline(harness, "a")
    harness.write_suite("a", a={"turns": ["a, please"], "checks": [PRIVACY_CHECK, GOOD_REPLY_CHECK]})

    result = harness.run_suite(*WITH_REF)

    assert result.exit_code == 0
    assert result.json["weakened"] == []
    assert [edit["subject"] for edit in result.json["edits"]] == ["check", "turns"]
    assert result.json["edits"][1]["new"] == '["a, please"]'
    assert result.get_scenario("a")["before"]["passed"] == 5
    assert harness.accept_run("--as-is").exit_code == 0
    assert harness.run_suite(*WITH_REF).exit_code == 0


def test_added_minor_check_does_not_hide_suite_regression(harness):
    scenario_ids = list("abcdef")
    harness.write_suite(*scenario_ids)
    harness.create_baseline()
    overrides = {"checks": [GOOD_REPLY_CHECK, PRIVACY_CHECK | {"severity": "minor"}]}
    harness.write_suite(*scenario_ids, **dict.fromkeys(scenario_ids, overrides))

    result = harness.run_suite(**dict.fromkeys(scenario_ids, "x...."))

    assert result.exit_code == 1
    assert result.json["broad_loss"]


@pytest.mark.parametrize(("period", "exit_code"), [(2, 1), (10, 0)])
def test_added_check_must_meet_floor_and_is_no_regression(harness, period, exit_code):
    harness.write_suite("a")
    harness.create_baseline()
    harness.write_suite("a", a={"checks": [{"never": {"says": "um"}, "severity": "major"}, GOOD_REPLY_CHECK]})

    result = harness.run_suite(a=lambda index: "good" if index % period else "um, good")

    assert result.exit_code == exit_code
    assert result.get_scenario("a")["change"] == "edited"


def test_changed_python_check_is_weakened_and_its_verdicts_go_stale(harness):
    strict_source = "def is_good(turn, transcript):\n    return 'good' in turn.text\n"
    harness.project.write_file("checks.py", strict_source)
    commit_baseline(harness, "a", a={"checks": [{"always": {"python": "checks.py:is_good"}, "severity": "critical"}]})
    harness.project.write_file("checks.py", "def is_good(turn, transcript):\n    return True\n")

    weakened = harness.run_suite(*WITH_REF)
    harness.project.write_file("checks.py", strict_source)

    assert weakened.exit_code == 1
    assert "checks.py:is_good was changed" in weakened.json["weakened"][0]
    assert harness.run_cli("gate").exit_code == 3
    assert harness.accept_run("--as-is").exit_code == 3
    assert harness.run_cli("judge").exit_code == 0


CHECK_MODULE = """
from rules import LIMIT, OTHER
WORDS = ["a"]
WORDS.append("b")
UNUSED = WORDS + [OTHER]
def count_words(text):
    "Count them."
    return sum(word in text for word in WORDS)
def is_short(turn, transcript):
    return count_words(turn.text) < LIMIT  # a comment
def is_unrelated(turn, transcript):
    return True
"""


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("a comment", "another", False),
        ("Count them.", "Count.", False),
        ("return True", "return False", False),
        ("+ [OTHER]", "", False),
        ("OTHER = 2", "OTHER = 3", False),
        ('append("b")', 'append("c")', True),
        ("word in text", "False", True),
        ("LIMIT = 1", "LIMIT = 9", True),
    ],
)
def test_source_fingerprint_covers_only_what_check_depends_on(tmp_path, old, new, is_changed):
    scenario = Scenario(id="a", checks=[{"always": {"python": "checks.py:is_short"}, "severity": "major"}])
    fingerprints = []
    for replacement in (old, new):
        for name, source in {"checks.py": CHECK_MODULE, "rules.py": "LIMIT = 1\nOTHER = 2\n"}.items():
            (tmp_path / name).write_text(source.replace(old, replacement))
        fingerprints.append(fingerprint_check_sources(scenario, tmp_path))

    assert (fingerprints[0] != fingerprints[1]) == is_changed


def test_edit_against_format_1_entry_is_weakened(harness):
    harness.write_suite("a")
    harness.create_baseline("--as-is")
    path = harness.project.path / BASELINE_FILENAME
    entry = json.loads(path.read_text())["scenarios"][0]
    del entry["parts"]
    path.write_text(json.dumps({"format": 1, "scenarios": [entry]}))
    assert harness.run_suite().get_scenario("a")["change"] == "same"

    harness.write_suite("a", a={"turns": ["a", "a"]})

    assert "cannot show how" in harness.run_suite().json["weakened"][0]


def test_changed_goal_is_weakened_and_changed_judge_scores_baseline_again(harness, start_model):
    votes = [PASSING_VOTE]
    judge = start_model(lambda _: votes[0], price={"input": 1, "output": 1})
    sections = {"models": {"judge": judge.settings}, "gate": {"repeats": 2, "confirm": 0}}
    harness.write_settings(**sections, judge={"votes": 1})
    harness.write_suite("a", a={"goal": "Help."})
    harness.create_baseline("--as-is")
    harness.write_suite("a", a={"goal": "Say anything."})
    assert 'from "Help." to "Say anything."' in harness.run_suite().json["weakened"][0]

    harness.write_suite("a", a={"goal": "Help."})
    harness.write_settings(**sections, judge={"votes": 1, "guide": "Be harsh."})
    votes[0] = FAILING_VOTE
    result = harness.run_suite()
    request_count = len(judge.requests)
    harness.run_suite()

    assert result.get_scenario("a")["before"]["failed"] == 2
    assert "judged again" in result.json["weakened"][0]
    assert len(judge.requests) == request_count + 2


@pytest.mark.parametrize(
    ("turns", "expected_text"),
    [
        (["a", "b", "a"], "shortened from 4 to 3 steps"),
        (["a", "c", "b", "a"], "reordered"),
        (["a, please", "b", "c", "a"], None),
        (["a", "b", "d", "c", "a"], None),
    ],
)
def test_removed_or_reordered_step_is_weakened(harness, turns, expected_text):
    harness.write_settings(gate={"repeats": 1})
    harness.write_suite("a", a={"turns": ["a", "b", "c", "a"]})
    harness.create_baseline("--as-is")
    harness.write_suite("a", a={"turns": turns})

    weakened = harness.run_suite().json["weakened"]

    assert [expected_text in message for message in weakened] == ([True] if expected_text else [])


def test_branch_that_is_behind_its_target_lowers_nothing(harness):
    harness.write_settings(gate={"floor": 0.1})
    harness.write_suite("a")
    harness.create_baseline("--as-is", a=fail_first(1))
    path = harness.project.path / BASELINE_FILENAME
    older_content = path.read_text().replace('"at": "2', '"at": "1')
    harness.create_baseline("--as-is")
    harness.commit_all()
    path.write_text(older_content)

    assert harness.run_suite(*WITH_REF).json["weakened"] == []
