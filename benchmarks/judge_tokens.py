"""Counts the judge's input tokens for one run, on a mock provider that supports `n`.

    python benchmarks/judge_tokens.py [PATH_TO_ANOTHER_PERSONAGATE]

A token is four characters of the messages and the response schema. Each workload has 100 conversations of four turns.
"""

import json
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# The percentage of conversations with split votes, and with a failed check.
WORKLOADS = {"all pass": (0, 0), "10% split": (10, 0), "10% split, 20% fail a check": (10, 20)}
REPLY = "I have found your order. It left our warehouse on Monday and should arrive within three working days. " * 2
PASS, FAIL = ({"goal_achieved": passed, "score": 9 if passed else 2, "issues": []} for passed in (True, False))


class MockHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "message" in body:
            response = {"reply": f"{REPLY} {body['message']}"}
        else:
            prompt = json.dumps(body["messages"])
            votes = []
            with self.server.lock:
                self.server.tokens += len(prompt + json.dumps(body.get("response_format"))) // 4
                for _ in range(body.get("n", 1)):
                    self.server.vote_counts[prompt] += 1
                    votes.append(FAIL if "SPLIT" in prompt and self.server.vote_counts[prompt] == 1 else PASS)
            response = {"choices": [{"message": {"content": json.dumps(vote)}} for vote in votes]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *_):
        pass


def count_tokens(command, split_count, failure_count):
    markers = ["SPLIT"] * split_count + ["WRONG"] * failure_count
    checks = [{"never": {"says": "WRONG"}, "severity": "major"}]
    scenarios = [
        {"id": f"s{index}", "turns": [f"Where is order {index}? {marker}"] * 4, "goal": "Help.", "checks": checks}
        for index, marker in enumerate(markers + [""] * (100 - len(markers)))
    ]
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server, tempfile.TemporaryDirectory() as directory:
        server.tokens, server.vote_counts, server.lock = 0, Counter(), threading.Lock()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "target": {"url": url, "environment": "test"},
            "models": {"judge": {"name": "openai/mock", "api_base": url}},
            "gate": {"repeats": 1, "confirm": 0},
            "personas": "suite.yaml",
            "concurrency": 2,
        }
        Path(directory, "personagate.yaml").write_text(json.dumps(settings))
        Path(directory, "suite.yaml").write_text(json.dumps({"scenarios": scenarios}))
        result = subprocess.run([*command, "run"], cwd=directory, capture_output=True, text=True)
        server.shutdown()
    if result.returncode != bool(failure_count):
        sys.exit(result.stdout + result.stderr)
    return server.tokens


if __name__ == "__main__":
    for name, workload in WORKLOADS.items():
        print(f"{name}: {count_tokens(sys.argv[1:] or [sys.executable, '-m', 'personagate'], *workload):,} tokens")
