"""The offline commands at one size, and at ten times that."""

import json
import random
import tempfile
from pathlib import Path

from measurement import measure_command
from tools import BIN

SIZES = (1000, 10_000)
WORDS = """refund parcel invoice password address warranty voucher delivery subscription battery
charger booking cancel late broken missing wrong twice urgent please account card return size"""
# In a process of its own: a child's peak memory is never reported as less than its parent's.
ADD_VOTES_SCRIPT = """
import random
from pathlib import Path
from personagate.pipeline.scoring_config import build_scoring_config
from personagate.storage.run_store import RunStore
from personagate.records.verdict import Vote
from personagate.config.loader import load_project

run, rng = RunStore.find_run(Path(".personagate/runs")), random.Random(0)
run.update_manifest(judge_fingerprint=build_scoring_config(load_project()).judge_fingerprint)
for verdict in run.iter_verdicts():
    passed = rng.random() < 0.8
    verdict.votes = [Vote(index=0, model="mock", request_fingerprint="", passed=passed, score=9)]
    verdict.judge_fingerprint, verdict.judge_passed = run.manifest.judge_fingerprint, passed
    verdict.status, verdict.awaits_judge = "pass" if passed else "fail", False
    run.save_verdict(verdict)
"""


def write_traffic(path, size):
    rng = random.Random(size)
    with path.open("w") as file:
        for number in range(size):
            messages = [
                {"role": role, "content": " ".join(rng.sample(WORDS.split(), 12))} for role in ["user", "assistant"] * 5
            ]
            record = {"task": f"t{number // 5}", "ok": rng.random() < 0.8, "messages": messages}
            print(json.dumps(record), file=file)


def measure_commands(size):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)

        def time_command(*args):
            return measure_command([BIN / "personagate", *args], directory, exit_codes=(0, 1))["wall"]

        (directory / "personagate.yaml").write_text("models: {judge: openai/mock}")
        write_traffic(directory / "traffic.jsonl", size)
        import_args = ["import", "traffic.jsonl", "--scenario-field", "task", "--label-field", "ok"]
        time_command(*import_args)
        durations = {
            "import": time_command(*import_args),
            "gate": time_command("gate"),
            "report": time_command("report"),
        }
        measure_command([BIN / "python", "-c", ADD_VOTES_SCRIPT], directory)
        runs = sorted((directory / ".personagate" / "runs").iterdir())
        durations |= {"calibrate": time_command("calibrate"), "compare": time_command("compare", *runs)}
        return durations | {"draft": time_command("draft", "--no-models")}


def print_table():
    small, large = map(measure_commands, SIZES)
    print(f"\n| command | {SIZES[0]:,} conversations, s | {SIZES[1]:,}, s | ratio |")
    print("| --- " * 4 + "|")
    for name, seconds in small.items():
        print(f"| {name} | {seconds:.2f} | {large[name]:.2f} | {large[name] / seconds:.1f} |")
