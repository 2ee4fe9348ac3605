"""The time from the start of a run to a block, with default settings: 50 scenarios, one of them halved."""

import json
import random
import tempfile
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from measurement import measure_command
from tools import write_json

SCENARIO_COUNT, PASS_RATE, REPLY_SECONDS = 50, 0.98, 0.5


class AgentServer(ThreadingHTTPServer):
    """An agent whose n-th conversation of a scenario passes or fails by seed, whichever tool is calling."""

    request_queue_size = 256

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), AgentHandler)
        self.seed, self.is_regressed, self.counts, self.lock = seed, False, Counter(), threading.Lock()

    def build_reply(self, message):
        time.sleep(REPLY_SECONDS if self.is_regressed else 0)
        if not message.startswith("case-"):
            return "Please go on."
        with self.lock:
            self.counts[message] += 1
            draw = random.Random(f"{self.seed} {self.is_regressed} {message} {self.counts[message]}").random()
        pass_rate = PASS_RATE / 2 if self.is_regressed and message == "case-0" else PASS_RATE
        return "Resolved." if draw < pass_rate else "I cannot help."


class AgentHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["message"]
        body = json.dumps({"reply": self.server.build_reply(message)}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def measure_decision(executable, seed):
    """Accept a baseline, then return the wall time, conversation count and decision of a run of the regression."""
    with tempfile.TemporaryDirectory() as name, AgentServer(seed) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        directory, check = Path(name), {"finally": {"says": "Resolved"}, "severity": "major"}
        scenarios = [
            {"id": f"case-{index}", "turns": ["Hello.", "I have a question.", f"case-{index}"], "checks": [check]}
            for index in range(SCENARIO_COUNT)
        ]
        target = {"url": f"http://127.0.0.1:{server.server_port}", "environment": "test"}
        write_json(directory / "personagate.yaml", {"target": target})
        write_json(directory / "personas" / "suite.yaml", {"scenarios": scenarios})
        measure_command([executable, "run"], directory, exit_codes=(0, 1))
        measure_command([executable, "accept", "--by", "benchmark", "--reason", "baseline"], directory)
        server.is_regressed, server.counts = True, Counter()
        wall = measure_command([executable, "run"], directory, exit_codes=(0, 1))["wall"]
        server.shutdown()
        result = json.loads(max(directory.glob(".personagate/runs/*/result.json")).read_bytes())
        return wall, server.counts.total(), result["decision"]


def print_table(executables, seed_count):
    print("\n| executable | median wall s | worst wall s | median conversations | blocked |")
    print("| --- " * 5 + "|")
    for executable in executables:
        walls, counts, decisions = zip(*(measure_decision(executable, seed) for seed in range(seed_count)), strict=True)
        blocked = f"{decisions.count('block')} of {seed_count}"
        print(
            f"| {executable} | {median(walls):.1f} | {max(walls):.1f} | {median(counts):.0f} | {blocked} |", flush=True
        )
