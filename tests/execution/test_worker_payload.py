"""Shard assignment and the data sent to workers. These tests need no cluster."""

import asyncio
import pickle
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_scripted_scenario

from personagate.common.errors import SetupError
from personagate.common.redaction import Redactor
from personagate.config.loader import load_project
from personagate.config.scenario import Scenario
from personagate.execution.cluster.tracker import ShardTracker
from personagate.execution.plan import PendingWork, RunPlan, assign_shards, compute_shard
from personagate.execution.progress import Progress
from personagate.pipeline.worker_payload import WorkerPayload


@pytest.fixture
def agent(stage_project):
    return stage_project(build_scripted_scenario("hours"), build_scripted_scenario("refund")).agent


def build_payload(directory):
    project = load_project(directory.path / "personagate.yaml")
    return WorkerPayload.from_project(project, project.scenarios)


@given(st.lists(st.lists(st.sampled_from("abcdef"), max_size=3), max_size=12), st.integers(1, 5))
def test_scenarios_that_share_lock_get_same_shard(lock_lists, shard_count):
    scenarios = [Scenario(id=f"s{index}", turns=["hi"], locks=locks) for index, locks in enumerate(lock_lists)]

    shards = assign_shards(scenarios, shard_count)

    assert all(shards[s.id] == compute_shard(s.id, shard_count) for s in scenarios if not s.locks)
    for lock in "abcdef":
        assert len({shards[s.id] for s in scenarios if lock in s.locks}) <= 1


def test_payload_contains_only_used_secrets_and_files(project, agent):
    project.write_file(".env", "TOKEN=used-secret\nOTHER=other-secret\nSTRIPE_API_KEY=stripe-secret\n")
    project.write_file("notes.txt", "private notes")
    project.write_file("seed.py", "print('seeding')")
    project.write_settings(
        agent,
        {"api_key": "${TOKEN}", "backend": {"seed": {"command": ["python", "seed.py"]}}},
        variants={"other": {"api_key": "${OTHER}"}},
        models={"judge": {"name": "openai/unused", "api_key": "${OTHER}"}},
    )

    serialized = pickle.dumps(payload := build_payload(project))

    assert list(payload.files) == ["seed.py"]
    assert b"used-secret" in serialized
    assert b"other-secret" not in serialized
    assert b"stripe-secret" not in serialized
    assert "secret" not in repr(payload)


def test_rate_limit_is_divided_between_shards(project, agent):
    project.write_settings(agent, {"rate": 6})

    assert build_payload(project).select_shard({"hours"}, 4, 3).settings.target.rate == 2


def test_fixed_listener_port_and_external_file_are_rejected(project, agent):
    project.write_settings(agent, {"listen": {"port": 4318}})
    with pytest.raises(SetupError, match="one address"):
        build_payload(project)

    project.write_file("ca.pem", "")
    project.write_settings(agent, {"ca": f"../{project.path.name}/ca.pem"})
    with pytest.raises(SetupError, match="outside"):
        build_payload(project)


def test_worker_needs_only_its_assignment(project, agent, tmp_path_factory):
    """Runs the worker's side in this process, so that the default tests cover it."""
    worker = pytest.importorskip("personagate.execution.cluster.worker")
    project.run_cli("run")
    store = project.get_latest_run()
    plan = RunPlan(store.scenarios, {"hours": 2, "refund": 2})
    tracker = ShardTracker(store, PendingWork.from_store(store), Progress(), Mock(redactor=Redactor({})))
    payload = build_payload(project).select_shard({"hours"}, 1, 1)
    assignment = pickle.loads(pickle.dumps(tracker.build_assignment(payload, plan)))

    class DirectConnection(worker.CoordinatorConnection):
        def send_message(self, kind, content):
            if kind in ("transcript", "verdict"):
                getattr(tracker, f"save_{kind}")(content)

    stop_error = asyncio.run(
        DirectConnection(None, None, 1).execute_assignment(assignment, tmp_path_factory.mktemp("w"))
    )

    assert stop_error is None
    assert [(v.scenario, v.attempt) for v in store.iter_verdicts()] == [("hours", 1), ("hours", 2), ("refund", 1)]
    assert tracker.begin_round(plan) == {"refund"}
