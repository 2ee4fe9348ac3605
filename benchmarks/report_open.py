"""How long report.html takes to write, to open in Chromium, and to search.

    python benchmarks/report_open.py
    python benchmarks/report_open.py --scenarios 400 --turns 1 --reply-bytes 50000

It needs the `browser` extra, and chromium on the PATH.
"""

import argparse
import shutil
import tempfile
import time
import tracemalloc
from collections import defaultdict
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from personagate.config.loader import load_project
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.gate.evaluation import evaluate_gate
from personagate.pipeline.gate_input import load_gate_input
from personagate.records.transcript import ToolCall, Transcript, Turn
from personagate.records.verdict import CheckResult, Verdict, Vote
from personagate.report.writer import write_reports
from personagate.storage.run_store import RunStore

SENTENCE = "Your order is on its way, and should be with you by Friday. "
# Milliseconds from the input event to the first frame that shows the results.
TIME_SEARCH = """query => new Promise(resolve => {
  const start = performance.now(), input = document.getElementById("search");
  const onResults = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
  new MutationObserver(onResults).observe(document.getElementById("result-count"), { childList: true });
  input.value = query;
  input.dispatchEvent(new Event("input"));
})"""


def make_run(project: Project, size: argparse.Namespace) -> RunStore:
    """Judged conversations with tool calls. Every tenth scenario fails."""
    scenarios = [
        Scenario(id=f"order-{n}", persona=f"persona {n % 5}", goal=f"Order {n // 5} is found.")
        for n in range(size.scenarios)
    ]
    planned = {scenario.id: size.attempts for scenario in scenarios}
    run = RunStore.create(project.runs_directory, scenarios, planned_attempts=planned, repeats=size.attempts)
    text = (SENTENCE * size.reply_bytes)[: size.reply_bytes]
    tools = [ToolCall(name="find_order", args={"id": "A-1001"}, result={"state": "shipped"})]
    for index, scenario in enumerate(scenarios):
        passed = index % 10 > 0
        reply = {"messages": [text], "data": {"reply": text}, "tools": tools, "latency": 0.8}
        user = f"Where is parcel P{index}X?"
        turns = [Turn(number=n + 1, user=user, **reply) for n in range(size.turns)]
        vote = {"model": "mock", "request_fingerprint": "", "passed": passed, "reasoning": SENTENCE * 3}
        scored = {
            "status": "pass" if passed else "fail",
            "reason": "" if passed else "The order was not found.",
            "votes": [Vote(index=n, **vote) for n in range(2)],
            "checks": [CheckResult(description="says Friday", severity="major", passed=True)],
            "latencies": [0.8] * size.turns,
        }
        for attempt in range(1, size.attempts + 1):
            attempt_fields = {"scenario": scenario.id, "attempt": attempt, "ending": "done"}
            run.save_transcript(Transcript(turns=turns, **attempt_fields))
            run.save_verdict(Verdict(**attempt_fields, **scored))
    return run


def measure_writing(project: Project, run: RunStore) -> None:
    result = evaluate_gate(load_gate_input(project, run, None))
    start = time.process_time()
    write_reports(run, result)
    spent = time.process_time() - start
    tracemalloc.start()
    write_reports(run, result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    megabytes = (run.path / "report.html").stat().st_size / 1e6
    print(f"{result.conversations:,} transcripts, {megabytes:.1f} MB")
    print(f"write   {spent / result.conversations * 1000:.2f} ms of CPU for each transcript")
    print(f"memory  {peak / 1e6:.1f} MB allocated at the peak")


def measure_reading(report: Path, last_index: int) -> None:
    times: dict[str, list[float]] = defaultdict(list)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(5):
            page = browser.new_page()
            page.goto(report.as_uri())
            # From the start of navigation to the first frame after the page's script has run.
            frame = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
            times["open"].append(page.evaluate(f"{frame}.then(() => performance.now())") / 1000)
            page.wait_for_selector("#statuses:has-text('Passed ')")
            times["index"].append(page.evaluate("performance.now()") / 1000)
            for name, query in {
                "search, every conversation": "friday order",
                "search, rare word": f"P{last_index}X",
            }.items():
                times[name].append(page.evaluate(TIME_SEARCH, query) / 1000)
            start = time.perf_counter()
            page.click("#result-rows a")
            page.wait_for_selector("#turn-1 mark")
            times["read"].append(time.perf_counter() - start)
            page.close()
    for name, values in times.items():
        print(f"{name:27} {median(values):.2f} s (median of 5; slowest {max(values):.2f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, value in {"scenarios": 1000, "attempts": 5, "turns": 5, "reply-bytes": 200}.items():
        parser.add_argument(f"--{name}", type=int, default=value)
    size = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        (config := Path(directory, "personagate.yaml")).write_text("concurrency: 1\n")
        project = load_project(config)
        run = make_run(project, size)
        measure_writing(project, run)
        measure_reading(run.path / "report.html", size.scenarios - 1)


if __name__ == "__main__":
    main()
