"""A project with a mock agent whose passes and failures follow a pattern."""

import subprocess
import threading
from collections import Counter

from personagate.storage.baseline import parse_baseline

BASELINE_FILENAME = "personagate.baseline.json"
GOOD_REPLY_CHECK = {"eventually": {"says": "good"}, "severity": "major"}


class PatternAgent:
    """Replies to each message from a cyclic pattern in which "." passes and "x" fails.

    A pattern can also be a function from the zero-based request index to a response.
    """

    def __init__(self, start_agent):
        self.lock = threading.Lock()
        self.set_patterns()
        self.server = start_agent(self.get_reply)

    def set_patterns(self, **patterns):
        self.patterns, self.request_counts = patterns, Counter()

    def get_reply(self, message, session):
        pattern = self.patterns.get(message, ".")
        with self.lock:
            index = self.request_counts[message]
            self.request_counts[message] += 1
        if callable(pattern):
            return pattern(index)
        return "good" if pattern[index % len(pattern)] == "." else "bad"


class GateHarness(PatternAgent):
    """Each scenario sends its own id, so patterns are keyed by scenario id."""

    def __init__(self, project, start_agent):
        super().__init__(start_agent)
        self.project, self.run_cli = project, project.run_cli
        self.write_settings()

    def write_settings(self, **sections):
        self.project.write_settings(self.server, **{"retries": 0, "outage_wait": 0, **sections})

    def write_suite(self, *scenario_ids, **overrides):
        """`overrides` maps a scenario id to the keys that differ from the default."""
        self.project.write_scenarios(
            *(
                {"id": key, "turns": [key], "checks": [GOOD_REPLY_CHECK], **overrides.get(key, {})}
                for key in scenario_ids
            )
        )

    def run_suite(self, *args, **patterns):
        self.set_patterns(**patterns)
        return self.run_cli("run", "--json", *args)

    def accept_run(self, *args, by="Ada", reason="fine"):
        return self.run_cli("accept", "--by", by, "--reason", reason, "--json", *args)

    def create_baseline(self, *args, **patterns):
        self.run_suite(**patterns)
        result = self.accept_run(*args)
        assert result.exit_code == 0, result.text
        return result

    def read_entries(self):
        content = (self.project.path / BASELINE_FILENAME).read_bytes()
        return {entry.id: entry for entry in parse_baseline(content, BASELINE_FILENAME).scenarios}

    def read_counts(self):
        return {scenario_id: entry.counts for scenario_id, entry in self.read_entries().items()}

    def run_git(self, *args):
        options = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
        process = subprocess.run(["git", *options, *args], cwd=self.project.path, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def commit_all(self):
        if not (self.project.path / ".git").exists():
            self.run_git("init", "-b", "main")
        self.run_git("add", "-A")
        self.run_git("commit", "-m", "change")


def fail_first(failure_count):
    """Return a pattern that fails `failure_count` times and then passes."""
    return lambda index: "bad" if index < failure_count else "good"
