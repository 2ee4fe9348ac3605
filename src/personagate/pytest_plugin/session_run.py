"""The single run behind a pytest session's scenario tests, and the outcome of each test."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn, override

import pytest
from filelock import FileLock

from personagate import api
from personagate.common.errors import PersonagateError
from personagate.common.text import compute_fingerprint, sanitize_for_terminal, truncate_text
from personagate.execution.progress import Progress
from personagate.pipeline.options import RunOptions
from personagate.records.base import Record
from personagate.records.result import Result, ScenarioResult
from personagate.report.terminal import format_decision, format_decision_line, format_summary
from personagate.report.wording import format_reproduce_command
from personagate.storage.files import read_record, write_record
from personagate.storage.run_store import RunStore

MAX_REASON_LENGTH = 300


class SessionRun(Record):
    """A run's `result`, or the `error` that prevented one."""

    result: Result | None = None
    error: str = ""

    @property
    def summary(self) -> str:
        """The text for pytest's terminal summary."""
        return sanitize_for_terminal(format_summary(self.result) if self.result else self.error)

    def assert_scenario(self, scenario_id: str) -> None:
        """Fail the current test if the scenario blocks, and skip it unless the scenario was fully tested."""
        result, scenario = self.result, self.scenarios_by_id.get(scenario_id)
        if result and scenario_id in result.skipped:
            _skip_test("Not tested: it needs a model.")
        if result is None or scenario is None:
            _skip_test("Not tested: the run could not start.")
        if scenario.blocks or (scenario.outcome == "error" and result.incomplete):
            store = RunStore(Path(result.path))
            command = format_reproduce_command(store.manifest, scenario_id)
            _fail_test(f"{api.Failure.from_run(store, scenario)}\n\nReproduce: {command}")
        if result.setup_errors:
            _skip_test("Not tested: the run has a setup error.")
        is_unconfirmed = scenario.is_unconfirmed and result.decision == "inconclusive"
        if scenario.outcome == "error" or scenario.unfinished or is_unconfirmed:
            _skip_test(f"Not tested in full: {scenario.why}")
        if (scenario.waived or scenario.change == "drifted") and scenario.failed:
            pytest.xfail(sanitize_for_terminal(truncate_text(scenario.why, MAX_REASON_LENGTH)))

    def assert_decision(self) -> None:
        """Fail the current test if `personagate run` would exit non-zero, and skip it unless the decision is ship."""
        if self.result is None:
            _fail_test(self.error)
        if self.result.exit_code:
            _fail_test(format_decision(self.result))
        if self.result.decision != "ship":
            _skip_test(format_decision_line(self.result))

    @cached_property
    def scenarios_by_id(self) -> dict[str, ScenarioResult]:
        """The scenario results; empty without a result."""
        return {scenario.id: scenario for scenario in self.result.scenarios} if self.result else {}


def _fail_test(reason: str) -> NoReturn:
    pytest.fail(sanitize_for_terminal(reason), pytrace=False)


def _skip_test(reason: str) -> NoReturn:
    pytest.skip(sanitize_for_terminal(truncate_text(reason, MAX_REASON_LENGTH)))


def run_suite_once(config: pytest.Config, settings_path: Path, scenario_ids: frozenset[str]) -> SessionRun:
    """Run `scenario_ids`. Under xdist only the first worker runs them, so there is one decision and one budget."""
    worker_input = getattr(config, "workerinput", None)
    if worker_input is None:
        return _run_scenarios(config, settings_path, scenario_ids)
    if not config.option.basetemp:
        return SessionRun(error="Scenarios cannot run on remote xdist workers. Use -n.")
    name = f"personagate-{compute_fingerprint(worker_input['testrunuid'], str(settings_path))}"
    shared_path = Path(config.option.basetemp).parent / name
    with FileLock(shared_path.with_suffix(".lock")):
        if not shared_path.exists():
            write_record(shared_path, SessionRun(error="The xdist worker that ran the scenarios crashed."))
            write_record(shared_path, _run_scenarios(config, settings_path, scenario_ids))
        return read_record(SessionRun, shared_path)


def _run_scenarios(config: pytest.Config, settings_path: Path, scenario_ids: frozenset[str]) -> SessionRun:
    try:
        # Reloaded, because a fixture may have set the agent's URL since collection.
        suite = api.load(
            settings_path, variant=config.option.personagate_variant, control_url=config.option.personagate_control_url
        )
        api.validate_count("--personagate-repeats", config.option.personagate_repeats)
        options = RunOptions(
            scenario_ids=None if scenario_ids >= {scenario.id for scenario in suite.scenarios} else scenario_ids,
            repeats=config.option.personagate_repeats,
            no_models=config.option.personagate_no_models,
            baseline_ref=config.option.personagate_baseline_ref,
            allow_baseline_changes=config.option.personagate_allow_baseline_changes,
            allow_production=config.option.personagate_allow_production,
            progress=_UncapturedProgress(config),
        )
        return SessionRun(result=api.run_coroutine(api.run_embedded(suite.project, options)))
    except (PersonagateError, OSError) as error:
        return SessionRun(error=str(error))


@dataclass
class _UncapturedProgress(Progress):
    """Prints notes outside pytest's capture, so that the estimate appears before any cost is incurred."""

    config: pytest.Config

    @override
    def note(self, text: str) -> None:
        reporter = self.config.pluginmanager.get_plugin("terminalreporter")
        capture = self.config.pluginmanager.get_plugin("capturemanager")
        if reporter and capture:
            with capture.global_and_fixture_disabled():
                reporter.write_line(sanitize_for_terminal(text))
                reporter.flush()
