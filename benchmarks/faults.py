"""Seeded decisions of the real `personagate run` against mock agents with injected faults.

    python benchmarks/faults.py [RUNS]

Each row accepts a baseline from a fault-free agent, then runs RUNS times with default settings. Only the retry delay
is shortened. The seeds fix the agent's random numbers, but concurrent requests may draw them in any order.
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from personagate.transport import backoff

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import MockServer, ProjectDirectory, Response, build_scripted_scenario

# Name, scenario count, fault status, fault probability, and the messages that it applies to (None for all).
ROWS = [
    ("500 on 10% of all requests", 50, 500, 0.1, None),
    ("504 on every request of one scenario", 10, 504, 1.0, {"s0"}),
    ("502 on half of one scenario's requests", 10, 502, 0.5, {"s0"}),
    ("502 on half of the requests of 5 scenarios", 10, 502, 0.5, {f"s{index}" for index in range(5)}),
    ("502 on 10% of all requests", 10, 502, 0.1, None),
    ("502 on 30% of all requests", 10, 502, 0.3, None),
]


def measure_row(run_count: int, scenario_count: int, status: int, rate: float, messages: set[str] | None) -> str:
    """Return the counts of decisions and exit codes, and the mean number of conversations."""
    generator, current_rate = random.Random(), 0.0

    def answer_message(request):
        is_affected = messages is None or request.json["message"] in messages
        return Response("", status) if is_affected and generator.random() < current_rate else {"reply": "ok"}

    server, outcomes, conversation_count = MockServer(answer_message), Counter(), 0
    with tempfile.TemporaryDirectory() as directory:
        project = ProjectDirectory(Path(directory))
        project.write_settings(server)
        project.write_scenarios(*(build_scripted_scenario(f"s{index}") for index in range(scenario_count)))
        project.run_cli("run")
        assert project.run_cli("accept", "--by", "benchmark", "--reason", "baseline").exit_code == 0
        current_rate = rate
        for seed in range(run_count):
            generator.seed(seed)
            output = project.run_cli("run", "--json")
            outcomes[f"{output.json['decision']} (exit {output.exit_code})"] += 1
            conversation_count += output.json["conversations"]
    server.stop()
    return f"{dict(sorted(outcomes.items()))}; {conversation_count / run_count:.0f} conversations a run"


if __name__ == "__main__":
    backoff.BASE_DELAY = 0.002
    for name, *parameters in ROWS:
        print(f"{name}: {measure_row(int(sys.argv[1]) if sys.argv[1:] else 20, *parameters)}", flush=True)
