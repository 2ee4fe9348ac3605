"""Wall time, CPU time and peak memory of one command, start-up included."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.request import urlopen

BASE_ENVIRONMENT = {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", "NO_COLOR": "1", "LANG": "C.UTF-8"}
TIMEOUT = 300  # seconds; one peer would otherwise take most of the benchmark's time


def measure_command(command, directory, env=None, exit_codes=(0,)):
    env = {"PATH": os.environ["PATH"], "HOME": str(directory), **BASE_ENVIRONMENT, **(env or {})}
    log = Path(directory, "output.txt")
    with log.open("w") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=directory, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        timer = threading.Timer(TIMEOUT, os.kill, (process.pid, signal.SIGKILL))
        timer.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            timer.cancel()
        wall = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in exit_codes:
        outcome = f"exited {process.returncode} after {wall:.0f} s"
        raise RuntimeError(f"{command} {outcome}:\n{log.read_text()[-2000:]}")
    return {"wall": wall, "cpu": usage.ru_utime + usage.ru_stime, "mb": usage.ru_maxrss / 1024}


def run_workload(tool, workload, peers):
    """Measure `tool` on `workload` against a new mock. Raise RuntimeError if it skips calls."""
    script = [sys.executable, Path(__file__).with_name("mock.py"), str(workload.delay)]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(script, stdout=subprocess.PIPE, text=True) as mock,
    ):
        try:
            url = f"http://127.0.0.1:{int(mock.stdout.readline())}"
            env = {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": f"{url}/v1"}
            metrics = measure_command(tool(Path(directory), url, workload, peers), directory, env)
            with urlopen(f"{url}/counts") as response:
                counts = json.load(response)
        finally:
            mock.terminate()
    turns = workload.conversations * workload.turns
    expected_counts = {"agent": turns, "simulator": turns, "judge": workload.conversations}
    # A tool may end a conversation early if it classifies two random messages as a loop.
    if any(abs(counts.get(role, 0) - calls) > calls / 100 for role, calls in expected_counts.items()):
        raise RuntimeError(f"{tool.__name__} made unexpected call counts: {counts}")
    return metrics | {"chars": counts["prompt_chars"] / workload.conversations}
