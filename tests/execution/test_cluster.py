"""A real Dask scheduler and workers, each a process with its own directory and no secrets."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
from support import FAILING_VOTE, PASSING_VOTE, Response, build_scripted_scenario

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

SECRET = "tok-4f9a1c77e2"


class DaskCluster:
    def __init__(self, directory):
        self.directory = directory
        self.workers = []
        file = directory / "scheduler.json"
        options = ["--port", "0", "--no-dashboard", "--scheduler-file", file]
        self.scheduler = self._start_process("scheduler", *options)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def _start_process(self, *arguments):
        # Without a dashboard there is still a server for health checks.
        local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        with (self.directory / "log").open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *local],
                cwd=self.directory,
                env={name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
                | {"DASK_LOGGING__DISTRIBUTED": "debug"},
                stdout=log,
                stderr=log,
            )

    def ensure_workers(self, count=2):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        options = ["--no-nanny", "--no-dashboard", "--nthreads", "1"]
        while len(self.workers) < count:
            self.workers.append(self._start_process("worker", self.address, *options))
        with distributed.Client(self.address, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == count)

    def kill_worker(self):
        self.workers[0].kill()
        self.workers[0].wait()

    def stop_processes(self):
        for process in [*self.workers, self.scheduler]:
            process.kill()
            process.wait()


def wait_until(condition):
    for _ in range(1_200):
        if condition():
            return
        time.sleep(0.1)
    raise TimeoutError


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    dask = DaskCluster(tmp_path_factory.mktemp("dask"))
    yield dask
    dask.stop_processes()


@pytest.fixture
def dask(shared_cluster):
    shared_cluster.ensure_workers()
    return shared_cluster


def run_on_cluster(dask, project, *args, **options):
    return project.run_cli("run", "--cluster", dask.address, "--json", *args, **options)


def summarize_scenarios(result):
    fields = ("id", "outcome", "passed", "failed", "errors", "change", "blocks", "why")
    return [[scenario[field] for field in fields] for scenario in result.json["scenarios"]]


def test_cluster_decision_matches_local_run_and_merged_shards(dask, project, start_agent):
    broken = set()
    project.write_settings(start_agent(lambda message, _: "no" if message in broken else "ok"))
    project.write_scenarios(*(build_scripted_scenario(f"s{n}") for n in range(8)))
    project.run_cli("run")
    project.run_cli("accept", "--by", "Ada", "--reason", "first")
    broken.add("s3")

    distributed_result, local_result = run_on_cluster(dask, project), project.run_cli("run", "--json")
    shards = [project.run_cli("run", "--shard", f"{n}/2", "--json").json["path"] for n in (1, 2)]
    merged = project.run_cli("merge", *shards, "--json")

    assert "2 shards" in distributed_result.stderr
    assert distributed_result.exit_code == 1
    assert distributed_result.get_scenario("s3")["change"] == "regressed"
    assert summarize_scenarios(distributed_result) == summarize_scenarios(local_result) == summarize_scenarios(merged)


def test_killed_worker_loses_and_repeats_no_attempt(dask, project, start_agent):
    attempt_counts, lock, waiting = Counter(), threading.Lock(), set()
    both_waiting, killed = threading.Event(), threading.Event()

    def create_reply(message, session):
        if message == "bye":
            if attempt_counts[sessions[session]] == 3 and not killed.is_set():
                waiting.add(session)
                if len(waiting) == 2:  # each worker is in the middle of a conversation
                    both_waiting.set()
                killed.wait(120)
            return "goodbye"
        with lock:
            sessions[session] = message
            attempt_counts[message] += 1
            return "no" if attempt_counts[message] == 1 else "ok"

    sessions = {}
    server = start_agent(create_reply)
    project.write_settings(server, concurrency=2, gate={"confirm": 0, "floor": 0.5})
    project.write_scenarios(*(build_scripted_scenario(f"s{n}", turns=[f"s{n}", "bye"]) for n in range(6)))
    run = project.spawn_cli("run", "--cluster", dask.address, "--json")
    assert both_waiting.wait(120)
    dask.kill_worker()
    killed.set()
    stdout, stderr = run.communicate(timeout=120)

    assert run.returncode == 0
    assert "A worker was lost" in stderr
    assert [(s["passed"], s["failed"]) for s in json.loads(stdout)["scenarios"]] == [(4, 1)] * 6
    assert len(sessions) == 6 * 5 + 1  # only the interrupted conversation is repeated
    assert max(Counter(request.body for request in server.requests).values()) == 1


def test_workers_share_one_budget(dask, project, start_agent, start_model):
    judge = start_model(lambda _: PASSING_VOTE, price={"input": 0, "output": 1000}, max_tokens=20)
    project.write_settings(
        start_agent(lambda *_: "ok"), models={"judge": judge.settings}, judge={"votes": 1}, budget=0.21
    )
    project.write_scenarios(*({"id": f"s{n}", "turns": ["hi"], "goal": "Fine."} for n in range(6)))

    result = run_on_cluster(dask, project)

    assert result.exit_code == 3
    assert len(judge.requests) == 10
    assert run_on_cluster(dask, project, "--resume", "--budget", "5").exit_code == 0
    assert len(judge.requests) == 30


def test_locks_and_concurrency_limit_hold_across_workers(dask, project, start_agent):
    active, snapshots = [], []

    def create_reply(message, session):
        active.append(message)
        snapshots.append(list(active))
        time.sleep(0.05)
        active.remove(message)
        return "ok"

    project.write_settings(start_agent(create_reply), concurrency=4)
    locked = [build_scripted_scenario(f"locked{n}", locks=["account"]) for n in range(6)]
    project.write_scenarios(*locked, *(build_scripted_scenario(f"s{n}") for n in range(8)))

    assert run_on_cluster(dask, project).exit_code == 0
    assert max(sum("locked" in name for name in snapshot) for snapshot in snapshots) == 1
    assert 1 < max(map(len, snapshots)) <= 4


def test_files_and_keys_reach_workers_and_no_secret_is_stored(dask, project, start_agent, start_model):
    server = start_agent(lambda *_: f"ok {SECRET}")
    judge = start_model(lambda body: PASSING_VOTE if "Be strict." in str(body) else FAILING_VOTE)
    project.write_file(".env", f"TOKEN={SECRET}\nOPENAI_API_KEY=key-{SECRET}\n")
    project.write_file("guide.md", "Be strict.")
    project.write_file("rules/own.py", "from word import WORD\ndef ok(t, _): return WORD in t.text")
    project.write_file("rules/word.py", "WORD = 'ok'")
    project.write_settings(
        server,
        {"api_key": "${TOKEN}"},
        models={"judge": "openai/mock"},
        judge={"guide": "guide.md"},
        gate={"repeats": 1, "confirm": 0},
    )
    check = {"always": {"python": "rules/own.py:ok"}, "severity": "major"}
    project.write_scenarios({"id": "a", "turns": ["hi"], "goal": "Fine.", "checks": [check]})
    env = {"OPENAI_BASE_URL": f"{judge.url}/v1"}

    first = run_on_cluster(dask, project, env=env)
    project.write_file("rules/word.py", "WORD = 'something else'")
    second = run_on_cluster(dask, project, env=env)
    project.write_file("rules/own.py", "def ok(t, _): raise ValueError(t.text)")
    crashed = run_on_cluster(dask, project, env=env)

    assert first.exit_code == 0
    assert second.exit_code == 1
    assert crashed.exit_code == 2
    assert server.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert judge.requests[0].headers["Authorization"] == f"Bearer key-{SECRET}"
    with distributed.Client(dask.address, set_as_default=False) as client:
        cluster_logs = str([client.get_events(), client.get_scheduler_logs(), client.get_worker_logs()])
    files = [*dask.directory.rglob("*"), *(project.path / ".personagate").rglob("*")]
    assert "queue_put" in (dask.directory / "log").read_text()  # proves that debug logging is on
    assert not [f for f in files if f.is_file() and SECRET.encode() in f.read_bytes()]
    assert SECRET not in cluster_logs + crashed.text


def test_setup_error_and_outage_exit_as_in_local_run(dask, project, start_agent):
    status = [401]
    server = start_agent(lambda *_: Response("", status[0]) if status else "ok")
    project.write_settings(server, outage_wait=0, retries=0)
    project.write_scenarios(*(build_scripted_scenario(f"s{n}") for n in range(4)))

    assert run_on_cluster(dask, project).exit_code == 2
    status[0] = 503
    outage = run_on_cluster(dask, project)
    assert outage.exit_code == 3  # no baseline shows that this address ever served the agent
    assert outage.json["decision"] == "inconclusive"
    status.clear()
    assert run_on_cluster(dask, project, "--rerun-errors").json["decision"] == "ship"


def test_interrupt_stops_workers_and_run_resumes_locally(dask, project, start_agent):
    count, paused, resumed = itertools.count(1), threading.Event(), threading.Event()

    def create_reply(message, session):
        if next(count) == 4:
            paused.set()
            resumed.wait(120)
        return "ok"

    server = start_agent(create_reply)
    project.write_settings(server, concurrency=1)
    project.write_scenarios(build_scripted_scenario("a"), build_scripted_scenario("b"))
    run = project.spawn_cli("run", "--cluster", dask.address)
    assert paused.wait(120)
    run.send_signal(signal.SIGINT)
    _, stderr = run.communicate(timeout=60)
    resumed.set()

    assert run.returncode == 130
    assert "Traceback" not in stderr
    assert project.run_cli("run", "--resume").exit_code == 0
    assert len(server.requests) == 10 + 1


def test_workers_stop_when_coordinator_is_killed(dask, project, start_agent):
    server = start_agent(lambda *_: time.sleep(0.2) or "ok")
    project.write_settings(server, concurrency=2)
    project.write_scenarios(build_scripted_scenario("a"))
    run = project.spawn_cli("run", "--cluster", dask.address, "--repeats", "1000")
    wait_until(lambda: server.requests)
    run.kill()
    run.communicate()

    with distributed.Client(dask.address, set_as_default=False) as client:
        wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))

    assert len(server.requests) < 1000


@pytest.mark.parametrize("lost", ["workers", "scheduler"])
def test_lost_cluster_makes_run_incomplete(lost, tmp_path_factory, project, start_agent, monkeypatch):
    monkeypatch.setattr("personagate.execution.cluster.coordinator.WORKER_TIMEOUT", 20)
    dask = DaskCluster(tmp_path_factory.mktemp("dask"))

    def create_reply(message, session):
        if len(server.requests) == 3:
            dask.kill_worker() if lost == "workers" else dask.stop_processes()
        return "ok"

    try:
        dask.ensure_workers(1)
        project.write_settings(server := start_agent(create_reply), concurrency=1)
        project.write_scenarios(build_scripted_scenario("a"))
        result = run_on_cluster(dask, project)
    finally:
        dask.stop_processes()

    assert result.exit_code == 3
    assert result.json["decision"] == "inconclusive"
    assert project.run_cli("run", "--resume").exit_code == 0


def test_address_without_scheduler_is_setup_error(project, start_agent):
    project.write_settings(start_agent(lambda *_: "ok"))
    project.write_scenarios(build_scripted_scenario("a"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        env = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
        run = project.spawn_cli("run", "--cluster", address, env=env)
        _, stderr = run.communicate()

    assert run.returncode == 2
    assert "dask scheduler" in stderr
    assert "Traceback" not in stderr
    assert not (project.path / ".personagate").exists()


def test_control_runs_on_cluster(dask, project, start_agent):
    broken = set()
    project.write_settings(start_agent(lambda message, _: "no" if message in broken else "ok"))
    control = start_agent(lambda message, _: "no" if message == "drifted" else "ok")
    project.write_scenarios(*map(build_scripted_scenario, ["stable", "drifted", "regressed"]))
    project.run_cli("run")
    project.run_cli("accept", "--as-is", "--by", "Ada", "--reason", "first")
    broken |= {"drifted", "regressed"}

    result = run_on_cluster(dask, project, "--control-url", control.url)

    assert result.exit_code == 1
    assert result.get_scenario("drifted")["change"] == "drifted"
    assert result.get_scenario("regressed")["change"] == "regressed"
