"""Recovery from signals, a full disk, concurrent commands and oversized input."""

import json
import random
import signal
import threading
from collections import Counter

import pytest
from support import PASSING_VOTE, Response, build_scripted_scenario, get_prompt_text

resource = pytest.importorskip("resource", reason="needs POSIX signals and resource limits")
pytestmark = pytest.mark.usefixtures("short_backoff")
SUITE = [{"id": f"s{n}", "turns": ["one", "two"], "goal": "Answer."} for n in range(12)]
CALL_COUNT = len(SUITE) * 2 * (2 + 2)  # two attempts, each of two turns and two votes


class SignalTrigger:
    """Sends a signal to the running command when the mocks receive their nth call."""

    def __init__(self):
        self.process, self.remaining_calls, self.signal = None, 0, None
        self.lock = threading.Lock()

    def __call__(self, answer):
        with self.lock:
            self.remaining_calls -= 1
            if self.remaining_calls == 0:
                self.process.send_signal(self.signal)
        return answer

    def run_until_signal(self, project, call_count, signal_number, *args):
        with self.lock:
            self.process, self.remaining_calls, self.signal = project.spawn_cli("run", *args), call_count, signal_number
        _, stderr = self.process.communicate(timeout=120)
        assert "Traceback" not in stderr
        return self.process.returncode


def stage_suite(staged, trigger=lambda answer: answer):
    # Replies name their session, so that each vote can be traced to its transcript.
    return staged(
        *SUITE,
        reply=lambda _, session: trigger(f"<{session}>"),
        judge=lambda _: trigger(PASSING_VOTE),
        gate={"repeats": 2},
        judging={"votes": 3},
        concurrency=3,
    )


def read_saved_records(project):
    """Return transcripts by key and vote counts by session, after checking that every file is valid JSON."""
    run = project.get_latest_run()
    for file in run.path.rglob("*.json"):
        json.loads(file.read_bytes())
    transcripts = {transcript.key: transcript for transcript in run.iter_transcripts()}
    return transcripts, {transcripts[v.key].session: len(v.votes) for v in run.iter_verdicts()}


def resume_and_verify(project, servers):
    transcripts, votes = read_saved_records(project)
    servers.agent.requests.clear()
    servers.judge.requests.clear()
    result = project.run_cli("run", "--resume", "--json")
    assert result.exit_code == 0
    assert sum(s["passed"] for s in result.json["scenarios"]) == 24
    after, _ = read_saved_records(project)
    assert all(after[k] == t for k, t in transcripts.items())
    assert len(servers.agent.requests) == 2 * (24 - len(transcripts))
    vote_counts = Counter(get_prompt_text(r.json).split("<")[1].split(">")[0] for r in servers.judge.requests)
    assert all(vote_counts[t.session] + votes.get(t.session, 0) == 2 for t in after.values())
    assert not list(project.get_latest_run().path.glob("*/.*.tmp"))


SIGNAL_POINTS = random.Random(1).sample(range(1, CALL_COUNT), 50)


@pytest.mark.parametrize(
    "point", [*SIGNAL_POINTS[:1], *(pytest.param(p, marks=pytest.mark.slow) for p in SIGNAL_POINTS[1:])]
)
def test_resume_after_sigkill_loses_no_record_and_repeats_no_vote(project, stage_project, point):
    trigger = SignalTrigger()
    servers = stage_suite(stage_project, trigger)
    assert trigger.run_until_signal(project, point, signal.SIGKILL) == -signal.SIGKILL
    assert project.run_cli("gate").exit_code == 3
    resume_and_verify(project, servers)


@pytest.mark.parametrize("name", [pytest.param("SIGINT", marks=pytest.mark.slow), "SIGTERM"])
@pytest.mark.parametrize("point", [40, *(pytest.param(p, marks=pytest.mark.slow) for p in SIGNAL_POINTS[:10])])
def test_interrupted_run_exits_130_and_resumes(project, stage_project, name, point):
    trigger = SignalTrigger()
    servers = stage_suite(stage_project, trigger)
    assert trigger.run_until_signal(project, point, getattr(signal, name)) == 130
    resume_and_verify(project, servers)


def create_limit_setter(name, size):
    return lambda: resource.setrlimit(getattr(resource, name), (size, size))


@pytest.mark.parametrize(
    "max_file_bytes", [1500, *(pytest.param(size, marks=pytest.mark.slow) for size in (1100, 20_000))]
)
def test_full_disk_stops_run_with_valid_files(project, stage_project, max_file_bytes):
    """The kernel refuses to grow any file past `max_file_bytes`: a verdict, the result or the report."""
    servers = stage_suite(stage_project)
    process = project.spawn_cli("run", preexec_fn=create_limit_setter("RLIMIT_FSIZE", max_file_bytes))
    _, stderr = process.communicate()
    assert process.returncode == 3, stderr
    assert "Cannot write" in stderr, stderr
    assert "Traceback" not in stderr
    if list(project.path.glob(".personagate/runs/*/run.json")):
        resume_and_verify(project, servers)


def test_concurrent_commands_create_separate_runs_and_cannot_share_one(project, stage_project):
    arrived, release = threading.Event(), threading.Event()

    def create_reply(message, _):
        if message == "slow":
            arrived.set()
            release.wait(60)
        return "ok"

    stage_project(build_scripted_scenario("slow"), build_scripted_scenario("quick"), reply=create_reply)
    first = project.spawn_cli("run", "--only", "slow", "--json")
    assert arrived.wait(60)
    for command in (["run", "--resume"], ["judge"]):
        refused = project.run_cli(*command)
        assert refused.exit_code == 2
        assert "Another command" in refused.stderr
    second = project.run_cli("run", "--only", "quick", "--json").json
    release.set()
    result = json.loads(first.communicate()[0])
    assert result["decision"] == "ship"
    assert second["decision"] == "ship"
    assert result["run"] != second["run"]


def generate_endless_body():
    while True:
        yield b"x" * 1_000_000


@pytest.mark.slow
def test_oversized_and_deeply_nested_input_is_rejected_under_1_gb_limit(project, stage_project):
    def run_with_memory_limit(*args):
        process = project.spawn_cli(*args, preexec_fn=create_limit_setter("RLIMIT_AS", 2**30))
        stdout, stderr = process.communicate(timeout=120)
        assert "Traceback" not in stderr
        return process.returncode, stdout + stderr

    deep = '{"reply": "ok", "x": ' + "[" * 100_000 + "]" * 100_000 + "}"
    replies = {"huge": lambda: Response(generate_endless_body()), "deep": lambda: Response(deep)}
    stage_project(
        *map(build_scripted_scenario, ["huge", "deep", "a"]), reply=lambda m, _: replies.get(m, lambda: "ok")()
    )
    assert run_with_memory_limit("run")[0] == 1
    assert [s.id for s in project.get_latest_run().read_result().scenarios if s.outcome == "pass"] == ["a"]

    alias_bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    project.write_file("personas/bomb.yaml", alias_bomb)
    exit_code, output = run_with_memory_limit("check")
    assert exit_code == 2
    assert "aliases expanded" in output

    (project.path / "personas/bomb.yaml").unlink()
    project.write_file("deep.jsonl", '{"messages": ' + "[" * 1_000_000)
    assert run_with_memory_limit("import", "deep.jsonl")[0] == 2


@pytest.mark.slow
def test_2000_attempts_with_50_kb_replies_fit_in_200_mb(project, stage_project):
    stage_project(build_scripted_scenario("big"), reply=lambda *_: "ok " * 17_000, gate={"repeats": 2000})
    process = project.spawn_cli("run", preexec_fn=create_limit_setter("RLIMIT_DATA", 200 * 2**20))
    _, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert len(project.get_latest_run().list_keys()) == 2000
    assert (project.get_latest_run().path / "report.html").stat().st_size > 2000 * 50_000


@pytest.mark.parametrize("name", ["SIGHUP", pytest.param("SIGTERM", marks=pytest.mark.slow)])
def test_termination_signal_runs_teardown(project, stage_project, start_server, name):
    trigger, backend = SignalTrigger(), start_server(lambda _: {})
    released = threading.Event()
    stage_project(
        build_scripted_scenario("a", teardown=["cleanup"]),
        reply=lambda *_: trigger(None) or (released.wait(60) and "ok"),
        target={"backend": {"cleanup": {"url": backend.url}}},
    )

    exit_code = trigger.run_until_signal(project, 1, getattr(signal, name))
    released.set()

    assert exit_code == 130
    assert len(backend.requests) == 1
