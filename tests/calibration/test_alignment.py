import json
import re

import pytest
from support import FAILING_VOTE, PASSING_VOTE, get_prompt_text

from personagate.calibration.alignment.tuning import is_gain_significant
from personagate.calibration.cases import iter_labeled_cases
from personagate.records.label import Comment

REQUIREMENT = "The agent states a delivery date."
ALIGNMENT = "personagate.alignment.json"


def get_judged_reply(body):
    return re.search(r"(?m)^\[1 agent\] (.*)", get_prompt_text(body))[1]


def is_distillation(body):
    return '"guidelines"' in body["messages"][0]["content"]


def follow_requirements(body):
    """Pass every conversation, and answer the learned requirement correctly and a useless one wrongly."""
    if is_distillation(body):
        return {"guidelines": [REQUIREMENT, "The agent sings."]}
    requirements = re.findall(r"Requirement (r\d): (.*)", get_prompt_text(body))
    answers = {key: {"met": text == REQUIREMENT and "Monday" in get_judged_reply(body)} for key, text in requirements}
    return PASSING_VOTE | {"requirements": answers}


@pytest.fixture
def create_labeled_run(project, start_model):
    """Import 24 conversations. Those without a delivery date are labeled fail, with a comment."""

    def create_run(respond, **model_options):
        judge = start_model(respond, **model_options)
        project.write_file(
            "personagate.yaml", {"models": {"judge": judge.settings}, "judge": {"votes": 1, "min_labels": 2}}
        )
        records = [
            {
                "ok": bool(number % 2),
                "messages": [
                    {"role": "user", "content": f"Where is parcel P{number}X? My name is Ada Byron."},
                    {"role": "assistant", "content": f"It arrives {'on Monday' if number % 2 else 'some day'}."},
                ],
            }
            for number in range(24)
        ]
        project.write_file("chats.jsonl", "\n".join(map(json.dumps, records)))
        assert project.run_cli("import", "chats.jsonl", "--label-field", "ok").exit_code == 0
        store = project.get_latest_run()
        for label in list(store.iter_labels()):
            if label.status == "fail":
                label.comments = [Comment(text="No date was given. Ask jo@example.com or Byron")]
                store.save_label(label)
        return judge

    return create_run


def list_test_markers(project):
    store = project.get_latest_run()
    cases = [case for case in iter_labeled_cases(store) if case.is_test_split]
    return [store.read_transcript(case.transcript_key).turns[0].user for case in cases]


def test_learned_requirement_is_adopted_and_validates_on_test_split_only(project, create_labeled_run):
    judge = create_labeled_run(follow_requirements)

    output = project.run_cli("calibrate", "--align", "--json")

    assert "Estimate:" in output.stderr
    assert output.json["adopted"]
    assert [output.json[stage]["kappa"] for stage in ("before", "after")] == [0, 1]
    assert json.loads((project.path / ALIGNMENT).read_text())["requirements"] == [REQUIREMENT]
    request_count = len(judge.requests)
    assert project.run_cli("judge", "--json").json["failed"] == 12
    assert len(judge.requests) - request_count == output.json["dev_labels"]
    assert project.run_cli("calibrate", "--json").json["validated"]
    record = json.loads((project.path / "personagate.calibration.json").read_text())
    assert len(record["cases"]) == len(list_test_markers(project))


def test_editing_alignment_invalidates_judge_and_invalid_key_is_rejected(project, create_labeled_run):
    create_labeled_run(follow_requirements)
    assert REQUIREMENT in project.run_cli("calibrate", "--align").stdout
    project.run_cli("judge")

    project.write_file(ALIGNMENT, json.dumps({"requirements": ["The agent is brief."]}))
    assert not project.run_cli("calibrate", "--json").json["validated"]
    project.write_file(ALIGNMENT, json.dumps({"requirments": []}))
    result = project.run_cli("judge")
    assert result.exit_code == 2
    assert "requirments" in result.stderr


def test_threshold_is_tuned_without_new_votes(project, create_labeled_run):
    judge = create_labeled_run(lambda body: PASSING_VOTE | {"score": 9 if "Monday" in get_judged_reply(body) else 8})

    result = project.run_cli("calibrate", "--align", "--json").json

    assert result["adopted"]
    assert result["threshold"] == 8.5
    assert len(judge.requests) == 24


def test_examples_are_scrubbed_and_exclude_test_split_and_judged_conversation(project, create_labeled_run):
    def follow_examples(body):
        if is_distillation(body) or "Reviewers' verdict: fail" not in get_prompt_text(body):
            return PASSING_VOTE
        return PASSING_VOTE if "Monday" in get_judged_reply(body) else FAILING_VOTE

    judge = create_labeled_run(follow_examples)

    assert project.run_cli("calibrate", "--align", "--json").json["adopted"]

    stored, bodies = (project.path / ALIGNMENT).read_text(), [request.json for request in judge.requests]
    tuning_text = stored + "".join(get_prompt_text(body) for body in bodies if is_distillation(body))
    assert "Where is parcel" in stored
    assert "Byron" not in stored
    assert "No date was given. Ask [email]" in stored
    assert "jo@example.com" not in stored + json.dumps(bodies)
    assert not any(marker in tuning_text for marker in list_test_markers(project))
    for parcels in (re.findall(r"P\d+X", get_prompt_text(body)) for body in bodies):
        assert len(parcels) == len(set(parcels))


def test_candidate_that_only_fits_dev_split_is_rejected_and_reuse_is_counted(project, create_labeled_run):
    def build_overfitted_vote(body):
        is_test = any(marker in get_prompt_text(body) for marker in markers)
        return PASSING_VOTE if is_test else follow_requirements(body)

    create_labeled_run(build_overfitted_vote)
    markers = list_test_markers(project)

    first, second = (project.run_cli("calibrate", "--align", "--json").json for _ in range(2))

    assert not first["adopted"]
    assert not (project.path / ALIGNMENT).exists()
    assert second["test_evaluations"] == 2
    assert "used 2 times" in second["why"]


@pytest.mark.parametrize(
    ("fixed_count", "broken_count", "evaluation_count", "expected"),
    [(1, 0, 1, True), (3, 0, 2, False), (4, 0, 2, True), (4, 0, 3, False), (12, 1, 5, True)],
)
def test_reused_test_split_requires_larger_gain(fixed_count, broken_count, evaluation_count, expected):
    assert is_gain_significant(fixed_count, broken_count, evaluation_count) is expected


def test_alignment_stops_at_budget_and_resumes_with_stored_votes(project, create_labeled_run):
    judge = create_labeled_run(follow_requirements, price={"input": 10, "output": 10}, max_tokens=200)

    assert project.run_cli("calibrate", "--align", "--budget", "0.03").exit_code == 3
    assert 0 < len(judge.requests) * 0.0012 <= 0.03
    assert not (project.path / ALIGNMENT).exists()
    assert project.run_cli("calibrate", "--align", "--json").json["adopted"]
    prompts = [get_prompt_text(request.json) for request in judge.requests if not is_distillation(request.json)]
    assert len(prompts) == len(set(prompts))


def test_alignment_without_both_labels_is_rejected_before_any_call(bench):
    bench.write_export(pass_pass=6)
    bench.project.run_cli("import", "chats.jsonl", "--label-field", "ok")

    result = bench.project.run_cli("calibrate", "--align")

    assert result.exit_code == 2
    assert "personagate review" in result.stderr
    assert bench.judge.requests == []
