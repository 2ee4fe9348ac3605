import gzip
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FAILING_VOTE, PASSING_VOTE, SHARED, needs_shared

from personagate.calibration.agreement import compute_agreement
from personagate.records.label import Label, resolve_labels

PAIRS = [(True, True), (True, False), (False, True), (False, False)]
PERFECT_AGREEMENT = {"pass_pass": 10, "fail_fail": 10}


def save_label(run, key, status, reviewer="Ada", **fields):
    run.save_label(Label(transcript=key, reviewer=reviewer, status=status, **fields))


def test_statistics_match_known_confusion_matrix(bench):
    measurement = bench.run_calibrate(pass_pass=20, pass_fail=5, fail_pass=10, fail_fail=15)

    # The observed agreement is 0.7, and chance agreement is 0.5.
    assert measurement["kappa"] == 0.4
    assert measurement["labels"] == 50
    assert measurement["validated"] is False
    assert measurement["precision"] == 0.75
    assert measurement["recall"] == 0.6
    assert measurement["interval"] == pytest.approx([0.14, 0.63], abs=0.02)
    assert measurement["confusion"] == {"pass_pass": 20, "pass_fail": 5, "fail_pass": 10, "fail_fail": 15}
    assert len(measurement["disagreements"]) == 15
    assert measurement["between_votes"]["kappa"] == 1


def test_always_passing_judge_has_kappa_zero(bench):
    measurement = bench.run_calibrate(pass_pass=18, fail_pass=10)

    assert measurement["kappa"] == 0
    assert measurement["recall"] == 0
    assert measurement["precision"] is None
    assert not measurement["validated"]


def test_single_class_labels_leave_kappa_undefined(bench):
    measurement = bench.run_calibrate(pass_pass=5, pass_fail=1)

    assert measurement["kappa"] is None
    assert measurement["validated"] is False
    assert "Kappa is undefined: every label is a pass" in bench.project.run_cli("calibrate").stdout


def test_validation_requires_min_labels_and_min_kappa(bench):
    assert not bench.run_calibrate(pass_pass=12, fail_fail=9)["validated"]
    bench.write_settings(judge={"min_labels": 9})
    assert bench.get_judge_status()["validated"]

    bench.project.path.joinpath("personagate.calibration.json").unlink()
    exactly = bench.run_calibrate(pass_pass=8, pass_fail=2, fail_pass=2, fail_fail=8)
    assert exactly["kappa"] == 0.6
    assert exactly["validated"] is True
    bench.write_settings(judge={"min_kappa": 0.61})
    assert not bench.get_judge_status()["validated"]


@pytest.mark.parametrize("change", ["model", "prompt", "guide"])
def test_changed_model_prompt_or_guide_invalidates_judge(bench, change):
    assert bench.run_calibrate(**PERFECT_AGREEMENT)["validated"]
    assert bench.get_judge_status()["validated"]

    bench.project.write_file("prompts/judge.md", "Judge it.")
    other = {
        "model": {"models": {"judge": bench.judge.settings | {"name": "openai/other"}}},
        "prompt": {"prompts": "prompts"},
        "guide": {"judge": {"guide": "Be strict."}},
    }
    bench.write_settings(**other[change])

    bench.project.run_cli("report")
    assert not bench.project.get_latest_run().read_result().judge.validated
    assert not bench.get_judge_status()["validated"]
    assert not bench.run_calibrate()["validated"]
    bench.project.run_cli("judge")
    assert "unvalidated" in bench.project.run_cli("gate").stdout
    assert bench.run_calibrate()["validated"]


def test_record_validates_new_run_and_corrects_pass_rate(bench):
    bench.run_calibrate(pass_pass=10, fail_pass=2, fail_fail=8)
    bench.create_run(none_pass=6, none_fail=4)

    status = bench.get_judge_status()

    # With a true pass rate of 1 and a false pass rate of 0.2, an observed 0.6 corrects to 0.5.
    assert status["validated"]
    assert status["corrected_pass_rate"] == pytest.approx(0.5)


def test_corrupt_record_does_not_validate(bench):
    bench.run_calibrate(**PERFECT_AGREEMENT)
    bench.project.write_file("personagate.calibration.json", "<<<<<<< HEAD")

    assert not bench.get_judge_status()["validated"]


def test_calibrate_reports_missing_labels_or_verdicts_without_model_calls(bench):
    bench.write_export(pass_pass=1)
    bench.project.run_cli("import", "chats.jsonl")
    assert "personagate review" in bench.project.run_cli("calibrate").stderr

    bench.project.run_cli("import", "chats.jsonl", "--label-field", "ok")
    result = bench.project.run_cli("calibrate")

    assert result.exit_code == 2
    assert bench.judge.requests == []
    assert "personagate judge" in result.stderr


def test_labels_accumulate_across_runs_without_duplicates(bench):
    assert not bench.run_calibrate(pass_pass=5, fail_fail=5)["validated"]
    bench.create_run()
    assert not bench.run_calibrate()["validated"]

    assert bench.run_calibrate(pass_pass=5, fail_fail=5)["validated"]
    small = bench.run_calibrate(pass_fail=1)

    assert small["labels"] == 1
    assert small["validated"] is True
    assert bench.get_judge_status()["labels"] == 21


def test_one_good_run_does_not_override_low_kappa_record(bench):
    bench.run_calibrate(pass_pass=15, fail_pass=15)

    assert not bench.run_calibrate(**PERFECT_AGREEMENT)["validated"]


def test_clearly_failing_run_discards_high_kappa_record(bench):
    bench.run_calibrate(pass_pass=30, fail_fail=30)

    assert not bench.run_calibrate(pass_pass=10, fail_pass=10)["validated"]


def test_run_of_previous_judge_does_not_replace_record(bench):
    old = bench.create_run(pass_pass=1, fail_pass=1)
    bench.write_settings(judge={"guide": "Be strict."})
    bench.run_calibrate(**PERFECT_AGREEMENT)

    assert not bench.project.run_cli("calibrate", old.id, "--json").json["validated"]
    assert bench.get_judge_status()["validated"]


def test_triage_labels_are_measured_but_do_not_validate(bench):
    run = bench.create_run(none_pass=10, none_fail=10)
    for verdict in run.iter_verdicts():
        save_label(run, verdict.key, verdict.status, queue="triage")

    measurement = bench.run_calibrate()

    assert measurement["kappa"] == 1
    assert measurement["splits"]["triage"]["labels"] == 20
    assert not measurement["validated"]


def test_split_is_stable_and_test_disagreements_are_hidden(bench):
    first = bench.run_calibrate(pass_pass=3, fail_pass=10)
    bench.create_run()
    again = bench.run_calibrate()

    assert first["disagreements"] == again["disagreements"]
    assert first["splits"]["dev"]["labels"] + first["splits"]["test"]["labels"] == 13
    output = bench.project.run_cli("calibrate").stdout
    listed = {(d["split"], d["transcript"] in output) for d in again["disagreements"]}
    assert listed == {("dev", True), ("test", False)}
    assert "Not shown" not in bench.project.run_cli("calibrate", "--show-test").stdout


def test_reviewers_and_criteria_are_compared_and_ties_excluded(bench):
    bench.project.write_scenarios({"id": "imported", "goal": "Helped", "criteria": [{"text": "Polite"}]})
    run = bench.create_run(none_pass=2, none_fail=2)
    for key, ada, bob in zip(run.list_keys(), "ppff", "pfff", strict=True):
        save_label(run, key, {"p": "pass", "f": "fail"}[ada], criteria={"Polite": ada == "f"})
        save_label(run, key, {"p": "pass", "f": "fail"}[bob], "Bob")

    measurement = bench.run_calibrate()

    assert measurement["labels"] == 3
    assert measurement["left_out"] == {"disputed": 1}
    assert [(p["reviewers"], p["kappa"]) for p in measurement["between_reviewers"]] == [(["Ada", "Bob"], 0.5)]
    assert measurement["criteria"]["Polite"]["kappa"] == -1


def test_judge_agreement_ignores_check_results(bench):
    check = {"never": {"says": "Sent"}, "severity": "major"}
    bench.project.write_scenarios({"id": "imported", "goal": "Helped", "checks": [check]})

    assert bench.run_calibrate(pass_pass=2, fail_fail=2)["kappa"] == 1


def test_disagreeing_votes_lower_vote_agreement(bench, start_model):
    votes = iter([PASSING_VOTE, FAILING_VOTE, PASSING_VOTE] * 4)
    judge = start_model(lambda body: next(votes))
    bench.write_settings(models={"judge": judge.settings}, concurrency=1)

    assert bench.run_calibrate(pass_pass=2, fail_pass=2)["between_votes"]["agreement"] == 0


@given(st.lists(st.sampled_from(PAIRS), max_size=30))
def test_kappa_is_defined_for_two_class_labels_and_within_interval(pairs):
    measurement = compute_agreement(pairs)

    assert (measurement.kappa is not None) == (len({person for person, _ in pairs}) == 2)
    if measurement.kappa is not None:
        low, high = measurement.interval
        assert -1 <= low <= measurement.kappa <= high <= 1
        assert low < high


def test_interval_covers_true_kappa():
    generator = random.Random(1)
    samples = [generator.choices(PAIRS, [45, 5, 5, 45], k=40) for _ in range(100)]

    intervals = [compute_agreement(sample).interval for sample in samples]

    assert sum(low <= 0.8 <= high for low, high in intervals) >= 90
    assert sum(high - low for low, high in intervals) / 100 < 0.4


@needs_shared
def test_rater_agreement_matches_published_figure():
    with gzip.open(SHARED / "data" / "duo-wow.jsonl.gz") as file:
        rated = [raters for line in file if (raters := json.loads(line)["labels"]["raters"])]
    scores = [raters["preference"] for raters in rated]
    pairs = [(s[a] >= 4, s[b] >= 4) for s in scores for a, b in ((0, 1), (0, 2), (1, 2))]

    assert compute_agreement(pairs, symmetric=True).agreement == 50 / 96


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        (["pass", "skip"], {"k": "pass"}),
        (["pass", "fail", "fail"], {"k": "fail"}),
        (["pass", "fail"], {"k": "disputed"}),
        (["skip"], {}),
    ],
)
def test_reviewer_majority_resolves_label(statuses, expected):
    labels = [Label(transcript="k", reviewer=str(n), status=s) for n, s in enumerate(statuses)]

    assert resolve_labels(labels) == expected
