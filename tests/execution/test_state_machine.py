"""Invariants of the real runner under random agent, model and signal faults. Every test is seeded."""

import os
import random
import signal
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support import PASSING_VOTE, MockServer, ProjectDirectory, Response, build_completion, build_scripted_scenario

pytestmark = pytest.mark.usefixtures("short_backoff")

SCENARIO_IDS = ["a", "b", "c", "d"]
# The mock judge misbehaves when it reads one of the marker replies.
BEHAVIORS = {
    "pass": {"reply": "ok"},
    "wrong": {"reply": "no"},
    "http_500": Response("", 500),
    "empty": {"reply": ""},
    "error_body": {"error": "the database is down"},
    "http_502": Response("", 502),
    "http_504": Response("", 504),
    "http_429": Response("", 429, {"Retry-After": "0"}),
    "judge_filter": {"reply": "ok FILTERED"},
    "judge_garbage": {"reply": "ok GARBLED"},
    "judge_503": {"reply": "ok OVERLOADED"},
}
AGENT_FAILURES = {"wrong", "http_500", "empty", "error_body"}
DECISION_RANKS = {"block": 0, "inconclusive": 1, "ship": 2}


class FaultySystem:
    """A project whose agent calls `choose_behavior(scenario_id)` for each conversation, and logs the result."""

    def __init__(self, path, *, judged=True, **sections):
        self.choose_behavior = lambda _: "pass"
        self.requests_until_signal = 0
        self.behaviors_by_session = {}
        self.lock = threading.Lock()
        self.agent, self.judge = MockServer(self.answer_message), MockServer(self.cast_vote)
        self.project = ProjectDirectory(Path(path))
        judge_settings = {"name": "openai/mock", "api_base": f"{self.judge.url}/v1"}
        defaults = {"judge": {"votes": 1}, "gate": {"repeats": 1, "confirm": 0}, "outage_wait": 5}
        self.project.write_settings(
            self.agent, {"patience": 0.05}, models={"judge": judge_settings}, **defaults | sections
        )
        # `values` keeps the openings out of probes, so that every logged session is an attempt.
        keys = {"values": {"unused": 1}} | ({"goal": "The agent answers."} if judged else {})
        self.project.write_scenarios(*(build_scripted_scenario(name, **keys) for name in SCENARIO_IDS))

    def answer_message(self, request):
        message = request.json["message"]
        with self.lock:
            behavior = self.choose_behavior(message)
            if message in SCENARIO_IDS:
                self.behaviors_by_session[request.json["session_id"]] = behavior
                self.requests_until_signal -= 1
                if self.requests_until_signal == 0:
                    os.kill(os.getpid(), signal.SIGINT)
        return BEHAVIORS[behavior]

    def cast_vote(self, request):
        if b"FILTERED" in request.body:
            return Response({"error": {"code": "content_filter", "message": "The prompt was filtered."}}, 400)
        if b"OVERLOADED" in request.body:
            return Response("", 503)
        return build_completion("Lorem ipsum" if b"GARBLED" in request.body else PASSING_VOTE)

    def accept_baseline(self):
        self.project.run_cli("run")
        assert self.project.run_cli("accept", "--as-is", "--by", "Ada", "--reason", "first").exit_code == 0

    def stop_servers(self):
        self.agent.stop()
        self.judge.stop()


class RunMachine(RuleBasedStateMachine):
    """Starts, interrupts, resumes and repairs runs, and compares each result with what the agent really did."""

    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.system = FaultySystem(self.directory.name, gate={"repeats": 2, "confirm": 0})
        self.failed_attempts, self.is_interrupted, self.has_errors = set(), False, False
        self.may_have_lost_sessions = False

    def teardown(self):
        self.system.stop_servers()
        self.directory.cleanup()

    fault_parameters = {  # noqa: RUF012
        "faults": st.lists(st.sampled_from(sorted(BEHAVIORS)), min_size=1, max_size=3),
        "seed": st.integers(0, 1000),
        "signal_after": st.sampled_from([0, 2, 0, 5]),
    }

    @initialize(**fault_parameters)
    def start_first_run(self, **parameters):
        self.run_command(**parameters)

    # One rule without preconditions, because the state depends on timing and Hypothesis requires repeatable draws.
    @rule(**fault_parameters)
    def continue_or_start_run(self, faults, seed, signal_after):
        if self.is_interrupted:
            self.run_command("--resume", faults=faults, seed=seed, signal_after=signal_after)
        elif self.has_errors:
            self.run_command("--rerun-errors", faults=faults, seed=seed, signal_after=0)
        else:
            self.failed_attempts, self.may_have_lost_sessions = set(), False
            self.system.behaviors_by_session.clear()
            self.run_command(faults=faults, seed=seed, signal_after=signal_after)

    def run_command(self, *flags, faults, seed, signal_after):
        generator, system = random.Random(seed), self.system
        system.choose_behavior = lambda message: (
            generator.choice(faults) if message in SCENARIO_IDS and generator.random() < 0.4 else "pass"
        )
        system.requests_until_signal = signal_after
        output = system.project.run_cli("run", "--json", *flags)
        system.requests_until_signal = 0
        self.is_interrupted = output.exit_code == 130
        self.may_have_lost_sessions |= self.is_interrupted
        if self.is_interrupted:
            output = system.project.run_cli("gate", "--json")
            assert output.exit_code != 0
        self.has_errors = output.json["errors"] > 0
        self.verify_accounting(output.json)
        self.verify_failures(output)

    def verify_accounting(self, result):
        for scenario in result["scenarios"]:
            assert scenario["passed"] + scenario["failed"] + scenario["errors"] + scenario["unfinished"] == 2
        assert result["attempts"] == 2 * len(SCENARIO_IDS)
        assert result["attempts"] == result["passed"] + result["failed"] + result["errors"] + result["unfinished"]
        if not self.may_have_lost_sessions:
            transcripts = self.system.project.get_latest_run().iter_transcripts()
            assert {transcript.session for transcript in transcripts} >= self.system.behaviors_by_session.keys()

    def verify_failures(self, output):
        statuses = {
            (scenario["id"], int(attempt["transcript"].split(".")[-2])): attempt["status"]
            for scenario in output.json["scenarios"]
            for attempt in scenario["attempts"]
        }
        passing_attempts, transcripts = set(), list(self.system.project.get_latest_run().iter_transcripts())
        has_reply = any(transcript.fault is None for transcript in transcripts)
        for transcript in transcripts:
            attempt_id = transcript.scenario, transcript.attempt
            behavior = self.system.behaviors_by_session.get(transcript.session)
            if behavior == "pass":
                passing_attempts.add(attempt_id)
            elif behavior in AGENT_FAILURES and has_reply:
                self.failed_attempts.add(attempt_id)
        assert all(statuses[attempt_id] == "fail" for attempt_id in self.failed_attempts)
        assert {attempt_id for attempt_id, status in statuses.items() if status == "pass"} <= passing_attempts
        if output.json["decision"] == "ship":
            assert set(statuses.values()) == {"pass"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("example_count", [3, pytest.param(30, marks=pytest.mark.slow)])
def test_no_attempt_disappears_and_no_failure_is_replaced(example_count):
    options = settings(max_examples=example_count, stateful_step_count=3, phases=[Phase.generate])
    run_state_machine_as_test(RunMachine, settings=options)


def select_seeds(default_count, total_count):
    return [pytest.param(seed, marks=pytest.mark.slow if seed >= default_count else ()) for seed in range(total_count)]


@pytest.fixture
def create_system(tmp_path):
    systems = []
    yield lambda **options: systems.append(FaultySystem(tmp_path, **options)) or systems[-1]
    for system in systems:
        system.stop_servers()


@pytest.mark.parametrize("seed", select_seeds(2, 40))
def test_replacing_pass_by_fault_never_improves_decision(create_system, seed):
    # Every fourth seed has the default gate, whose confirmation attempts meet the same faults.
    system = create_system(gate={}) if seed % 4 == 3 else create_system()
    generator, faults = random.Random(seed), sorted(BEHAVIORS.keys() - {"pass"})
    if seed % 2:  # only a known address can have an outage that exits 0
        system.accept_baseline()
    behaviors = {"a": generator.choice(["pass", "wrong", "http_500", "judge_filter"])}
    system.choose_behavior = lambda message: behaviors.get(message, "pass")
    previous = system.project.run_cli("run", "--json")

    for scenario_id in ("b", "c"):
        behaviors[scenario_id] = generator.choice(faults)
        output = system.project.run_cli("run", "--json")

        assert output.json["decision"] != "ship", behaviors
        assert DECISION_RANKS[output.json["decision"]] <= DECISION_RANKS[previous.json["decision"]], behaviors
        assert output.exit_code != 0 or previous.exit_code == 0, behaviors
        previous = output


@pytest.mark.parametrize("seed", select_seeds(3, 60))
def test_evenly_spread_outage_never_blocks_correct_agent(create_system, seed):
    generator, outage_rate = random.Random(seed), (0.1, 0.3, 0.5)[seed % 3]
    system = create_system(judged=False, gate={})
    system.accept_baseline()
    faults = ("http_502", "http_504")
    system.choose_behavior = lambda _: generator.choice(faults) if generator.random() < outage_rate else "pass"

    output = system.project.run_cli("run", "--json")

    assert output.json["decision"] != "block"
    assert output.json["failed"] == 0
    assert output.exit_code == 0
