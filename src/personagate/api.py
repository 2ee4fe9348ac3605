"""The Python API: the command line's operations, with return values instead of text and exit codes."""

import asyncio
import os
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from personagate.common.errors import PersonagateError, SetupError
from personagate.common.text import format_suggestion, sanitize_for_terminal
from personagate.config.loader import load_project
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.execution.progress import Progress
from personagate.pipeline.baseline import load_baseline
from personagate.pipeline.check import check_suite, filter_runnable
from personagate.pipeline.compare import compare_runs
from personagate.pipeline.estimate import Estimate
from personagate.pipeline.options import RunOptions
from personagate.pipeline.power import analyze_power
from personagate.pipeline.run import run_suite
from personagate.records.comparison import Comparison
from personagate.records.power import PowerAnalysis
from personagate.records.result import Result, ScenarioResult
from personagate.records.transcript import Transcript
from personagate.records.verdict import Verdict
from personagate.report.ranking import find_worst_attempt, list_notable_scenarios
from personagate.report.transcript_text import format_transcript
from personagate.report.wording import list_status_tags
from personagate.storage.run_store import RunStore

MAX_COUNT = 10_000  # upper bound of `repeats` and `concurrency`

type RunReference = Result | str | Path


class SelectionArguments(TypedDict, total=False):
    """Keyword arguments that select attempts. Each means the same as the command-line option of that name."""

    only: str | Sequence[str]
    repeats: int | None
    no_models: bool


class RunArguments(SelectionArguments, total=False):
    """Keyword arguments of `Suite.run`. `progress` receives the estimate and the attempt counts."""

    baseline_ref: str | None
    allow_baseline_changes: bool
    control_url: str | None
    cluster: str | None
    resume: bool
    rerun_errors: bool
    allow_production: bool
    by: str | None
    progress: Progress


@dataclass(frozen=True)
class Check:
    """A valid suite: its scenario IDs, cost estimate, the settings that a run still `needs`, and what it can detect."""

    scenarios: list[str]
    estimate: Estimate
    needs: list[str]
    power: PowerAnalysis


@dataclass(frozen=True)
class Failure:
    """A scenario that did not always pass, with its worst attempt (None if the run stopped before any)."""

    scenario: ScenarioResult
    transcript: Transcript | None
    verdict: Verdict | None

    @classmethod
    def from_run(cls, store: RunStore, scenario: ScenarioResult) -> Self:
        """Read the worst attempt of `scenario` from `store`."""
        if attempt := find_worst_attempt(scenario):
            return cls(scenario, store.read_transcript(attempt.transcript), store.read_verdict(attempt.transcript))
        return cls(scenario, None, None)

    def __str__(self) -> str:
        parts = [f"{self.scenario.id} [{', '.join(list_status_tags(self.scenario))}]: {self.scenario.why}"]
        if self.transcript:
            parts.append(format_transcript(self.transcript, self.verdict))
        return sanitize_for_terminal("\n\n".join(parts))


@dataclass(frozen=True)
class Suite:
    """A loaded project. Methods raise SetupError or Incomplete where the command would exit without a result."""

    project: Project = field(repr=False)  # contains secrets

    @property
    def scenarios(self) -> list[Scenario]:
        """All scenarios, with lists and rows expanded."""
        return self.project.scenarios

    def check(self, **selection: Unpack[SelectionArguments]) -> Check:
        """Validate the selected scenarios and estimate their cost, without network access."""
        options = _build_options(selection)
        with _redact_errors(self.project):
            scenarios = self._select_scenarios(options)
            power = analyze_power(self.project, scenarios, load_baseline(self.project), options.repeats)
            estimate, missing_settings = check_suite(self.project, scenarios, options.repeats)
        return Check([scenario.id for scenario in scenarios], estimate, missing_settings, power)

    def estimate(self, **selection: Unpack[SelectionArguments]) -> Estimate:
        """Return the planned conversation count, and the expected and worst-case cost in USD."""
        options = _build_options(selection)
        with _redact_errors(self.project):
            return check_suite(self.project, self._select_scenarios(options), options.repeats)[0]

    def run(self, **arguments: Unpack[RunArguments]) -> Result:
        """Simulate, judge, confirm, gate and report. A block is a result, not an exception.

        Inside a running event loop, the run uses another thread and blocks the caller's.
        """
        return run_coroutine(self.arun(**arguments))

    async def arun(self, **arguments: Unpack[RunArguments]) -> Result:
        """Execute `run` on the caller's event loop. Cancellation keeps the finished attempts."""
        with _redact_errors(self.project):
            project = self.project.with_control_url(arguments.pop("control_url", None))
        return await run_embedded(project, _build_options(arguments))

    def result(self, run: RunReference | None = None) -> Result:
        """Return the stored result of `run` (default: the latest). Raise SetupError if it has no decision."""
        return _read_result(self._find_run(run))

    def failures(self, run: RunReference | None = None, *, scenario: str | None = None) -> Iterator[Failure]:
        """Iterate over the scenarios of `run` (default: the latest) that did not always pass, blocking ones first.

        `scenario` restricts the output to one scenario ID, and raises SetupError if the run does not have it.
        """
        store = self._find_run(run)
        result = run if isinstance(run, Result) else _read_result(store)
        if scenario is not None and scenario not in store.scenarios:
            suggestion = format_suggestion(scenario, store.scenarios)
            raise SetupError(f'Run {store.id} has no scenario "{scenario}". {suggestion}')
        return (Failure.from_run(store, item) for item in list_notable_scenarios(result) if scenario in (None, item.id))

    def compare(self, *runs: RunReference) -> Comparison:
        """Compare each of `runs` (or variant names) with the first; by default, the last two runs."""
        names = [run.run if isinstance(run, Result) else str(run) for run in runs]
        with _redact_errors(self.project):
            return run_coroutine(compare_runs(self.project, names))

    def _select_scenarios(self, options: RunOptions) -> list[Scenario]:
        return filter_runnable(self.project.select_scenarios(options.only), no_models=options.no_models)

    def _find_run(self, run: RunReference | None) -> RunStore:
        return RunStore.find_run(self.project.runs_directory, run.path if isinstance(run, Result) else run)


def load(
    config: str | Path | None = None,
    *,
    variant: str | None = None,
    control_url: str | None = None,
    concurrency: int | None = None,
    budget: float | None = None,
) -> Suite:
    """Load a project's settings and scenarios.

    Args:
        config: The settings file; default: personagate.yaml.
        variant: One of the `variants` in the settings.
        control_url: The deployed version of the agent. Sets `control.url`.
        concurrency: Overrides the maximum number of concurrent conversations.
        budget: Overrides the maximum model cost, in USD.

    Raises:
        SetupError: An argument or a file is invalid. The message lists every error in the files.
    """
    validate_count("concurrency", concurrency)
    if budget is not None and not budget >= 0:
        raise SetupError(f"budget={budget!r} must be an amount in USD, 0 or more.")
    project = load_project(config).with_variant(variant).with_control_url(control_url)
    return Suite(project.with_settings(concurrency=concurrency, budget=budget))


async def run_embedded(project: Project, options: RunOptions) -> Result:
    """Run the suite inside a host process: redact exception messages, and restore `os.environ` afterwards."""
    # litellm needs the project's .env in os.environ, where it would override the next project's .env.
    added_names = project.variables.values.keys() - os.environ.keys()
    try:
        with _redact_errors(project):
            _, result = await run_suite(project, options)
    finally:
        for name in added_names:
            os.environ.pop(name, None)
    return result


def run_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` as `asyncio.run` does, even in a thread that has a running loop, such as a notebook's."""
    # With a loop factory, the runner does not replace the caller's current event loop.
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    if not _is_loop_running():
        with runner:
            return runner.run(coroutine)
    task = runner.get_loop().create_task(coroutine)

    def complete_task() -> T:
        with runner:
            return runner.get_loop().run_until_complete(task)

    with ThreadPoolExecutor(1) as executor:
        try:
            return executor.submit(complete_task).result()
        finally:
            # After an interrupt, the run must not keep calling the agent and the models in the background.
            with suppress(RuntimeError):  # the loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)


def validate_count(name: str, count: int | None) -> None:
    """Raise SetupError, naming the parameter `name`, unless `count` is None or an integer from 1 to MAX_COUNT."""
    if count is not None and not (isinstance(count, int) and 1 <= count <= MAX_COUNT):
        raise SetupError(f"{name} must be a whole number from 1 to {MAX_COUNT:,}, not {count!r}.")


def _is_loop_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _build_options(arguments: SelectionArguments) -> RunOptions:
    validate_count("repeats", arguments.get("repeats"))
    only = arguments.get("only") or ()
    fields: dict[str, Any] = {**arguments, "only": [only] if isinstance(only, str) else list(only)}
    return RunOptions(started_by=fields.pop("by", None), **fields)


def _read_result(store: RunStore) -> Result:
    if (result := store.read_result()) is None:
        raise SetupError(f"Run {store.id} has no decision yet. Resume it, or run: personagate gate {store.id}")
    return result


@contextmanager
def _redact_errors(project: Project) -> Iterator[None]:
    """Redact exception messages. The command line redacts when it prints, but here the caller prints."""
    try:
        yield
    except PersonagateError as error:
        error.args = (project.redactor.redact_text(str(error)),)
        raise error from None
