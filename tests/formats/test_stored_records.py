"""Records that a release stored must open in every later release.

Commit cb25fa1 wrote `1-full`, and an earlier commit of the same format wrote `1`. Never edit them: add a directory.
"""

import json
import shutil
from pathlib import Path

import pytest

from personagate.records.audit import AuditEntry
from personagate.records.base import parse_record
from personagate.records.baseline import Baseline
from personagate.records.example import PassingExample
from personagate.records.label import CalibrationRecord, Label
from personagate.records.manifest import Manifest, StoredScenarios
from personagate.records.result import Result
from personagate.records.transcript import Transcript
from personagate.records.verdict import Verdict

FIXTURES = Path(__file__).parent
RECORD_TYPES = {
    "run/run.json": Manifest,
    "run/scenarios.json": StoredScenarios,
    "run/result.json": Result,
    "run/transcripts/*": Transcript,
    "run/verdicts/*": Verdict,
    "run/labels/*": Label,
    "personagate.baseline.json": Baseline,
    "personagate.calibration.json": CalibrationRecord,
    "personagate.audit.jsonl": AuditEntry,
    "personagate.examples.jsonl": PassingExample,
}
all_fixtures = pytest.mark.parametrize("stored_project", ["1", "1-full"], indirect=True)


@pytest.fixture
def stored_project(project, request):
    shutil.copytree(FIXTURES / getattr(request, "param", "1-full"), project.path, dirs_exist_ok=True)
    return project


def select_expected_keys(actual, expected):
    """Return `actual` without the keys that later formats added, at any depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_expected_keys(value, expected[key]) for key, value in actual.items() if key in expected}
    if isinstance(actual, list) and isinstance(expected, list):
        return [select_expected_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


@all_fixtures
@pytest.mark.parametrize("pattern", RECORD_TYPES)
def test_every_stored_value_survives_parsing(stored_project, pattern):
    paths = list(stored_project.path.glob(pattern))
    assert paths
    for path in paths:
        for content in path.read_bytes().splitlines() if path.suffix == ".jsonl" else [path.read_bytes()]:
            record, expected = parse_record(RECORD_TYPES[pattern], content, path), json.loads(content)
            if RECORD_TYPES[pattern] is Baseline:
                expected["scenarios"].remove(None)
            # A format 1 turn's `messages` and `tools` are views of its events, which only `to_json` includes.
            actual = record.to_json() if isinstance(record, Transcript) else record.model_dump(mode="json")
            del expected["format"]
            assert select_expected_keys(actual, expected) == expected


@pytest.mark.parametrize("stored_project", ["1"], indirect=True)
def test_stored_example_and_counts_reach_the_report(stored_project):
    scenario = stored_project.run_cli("gate", "run", "--json").get_scenario("hours")

    assert scenario["outcome"] == "pass"
    assert scenario["change"] == "same"
    assert scenario["before"]["passed"] == 1
    assert "Short, but right." in (stored_project.path / "run/report.html").read_text("utf-8")


def test_stored_baseline_and_calibration_still_apply(stored_project):
    result = stored_project.run_cli("gate", "run", "--json")

    assert result.exit_code == 0
    assert result.json["judge"]["validated"]
    assert result.json["weakened"] == []
    changes = {scenario["id"]: scenario["change"] for scenario in result.json["scenarios"]}
    assert changes == dict.fromkeys(["hours", "refund", "simulated", "tracking", "crash"], "same")


def test_stored_labels_reproduce_the_calibration_record(stored_project):
    path = stored_project.path / "personagate.calibration.json"
    expected = json.loads(path.read_bytes())
    path.unlink()

    assert stored_project.run_cli("calibrate", "run").exit_code == 0
    actual = json.loads(path.read_bytes())
    assert actual["cases"] == expected["cases"]
    assert actual["judge"] == expected["judge"]


def test_stored_audit_log_appears_in_history(stored_project):
    assert "fixture" in stored_project.run_cli("history").stdout


@pytest.mark.parametrize("stored_project", ["1"], indirect=True)
@pytest.mark.parametrize(
    "pattern", ["run/run.json", "run/transcripts/*", "run/verdicts/*", "run/labels/*", "*baseline*"]
)
@pytest.mark.parametrize("has_unknown_shape", [False, True])
def test_newer_format_is_refused(stored_project, pattern, has_unknown_shape):
    for path in stored_project.path.glob(pattern):
        fields = {} if has_unknown_shape else json.loads(path.read_bytes())
        path.write_text(json.dumps(fields | {"format": 99}))

    result = stored_project.run_cli("judge" if "transcripts" in pattern else "gate", "run")

    assert result.exit_code == 2
    assert "Upgrade personagate" in result.stderr
