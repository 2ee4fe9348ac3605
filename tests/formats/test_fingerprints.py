"""Fingerprints are stored data. Commit cb25fa1 computed the expected values.

A changed scenario or judge fingerprint disables baseline comparison, a changed rule fingerprint invalidates stored
verdicts, and a changed vote fingerprint makes users pay for the same vote again.
"""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from support import FAILING_VOTE

from personagate.config.loader import load_project
from personagate.pipeline.scoring_config import build_scoring_config

FIXTURES = Path(__file__).parent
EXPECTED = json.loads((FIXTURES / "fingerprints" / "expected.json").read_bytes())


def load_fixture_project(project, name, settings_overrides):
    shutil.copytree(FIXTURES / name, project.path, dirs_exist_ok=True)
    settings = yaml.safe_load((project.path / "personagate.yaml").read_bytes())
    return load_project(project.write_file("personagate.yaml", settings | settings_overrides))


def read_verdicts(project):
    return {path.name: json.loads(path.read_bytes()) for path in project.path.glob("run/verdicts/*")}


@pytest.fixture
def judge_server(project, start_model, monkeypatch):
    """Copy the stored run into `project`, and point its judge at a mock. `api_base` would change the fingerprints."""
    criteria = [{"turn": 1, "quote": "", "met": True}] * 2
    server = start_model(lambda _: FAILING_VOTE | {"criteria": criteria})
    monkeypatch.setenv("OPENAI_BASE_URL", server.settings["api_base"])
    load_fixture_project(project, "1-full", {})
    return server


def test_scenario_fingerprints_are_unchanged(project):
    scenarios = load_fixture_project(project, "fingerprints", {}).scenarios

    actual = {scenario.id: scenario.fingerprint for scenario in scenarios if scenario.id in EXPECTED["scenarios"]}
    assert actual == EXPECTED["scenarios"]


@pytest.mark.parametrize("case", EXPECTED["judges"].values(), ids=EXPECTED["judges"])
def test_judge_fingerprints_are_unchanged(project, case):
    config = build_scoring_config(load_fixture_project(project, "fingerprints", case["settings"]))

    assert config.judge_fingerprint == case["fingerprint"]


def test_judging_a_stored_run_again_makes_no_request(project, judge_server):
    assert project.run_cli("judge", "run").exit_code == 0
    assert judge_server.requests == []


def test_rule_and_vote_fingerprints_are_unchanged(project, judge_server):
    expected_verdicts = read_verdicts(project)
    for path in project.path.glob("run/verdicts/*"):
        path.unlink()

    project.run_cli("judge", "run")

    actual_verdicts = read_verdicts(project)
    assert actual_verdicts.keys() == expected_verdicts.keys()
    assert judge_server.requests
    for name, expected in expected_verdicts.items():
        assert actual_verdicts[name]["rules"] == expected["rules"], name
        assert {vote["asked"] for vote in actual_verdicts[name]["votes"]} == {
            vote["asked"] for vote in expected["votes"]
        }, name
