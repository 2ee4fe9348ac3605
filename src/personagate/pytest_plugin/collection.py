"""Collects a settings file as one test per scenario, and one for the gate's decision."""

from collections.abc import Generator, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, override

import pytest

from personagate.common.errors import PersonagateError
from personagate.common.text import sanitize_for_terminal
from personagate.config.loader import load_project
lazy from personagate.pytest_plugin.session_run import SessionRun, run_suite_once

GATE_TEST_NAME = "(the gate)"
SUMMARY_PROPERTY = "personagate"  # user properties are forwarded from xdist workers to the controller


class ScenarioPlugin:
    """The hooks, registered only in a session that names a settings file."""

    def __init__(self, settings_paths: set[Path]) -> None:
        self._settings_paths = settings_paths
        self._summaries: list[str] = []

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        """Collect `file_path` if the session names it as a settings file."""
        return SuiteFile.from_parent(parent, path=file_path) if file_path.resolve() in self._settings_paths else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Append the gate tests after all deselection, so that -k cannot remove them."""
        yield
        suites: dict[Path, SuiteFile] = {}
        for item in items:
            if isinstance(item.parent, SuiteFile):
                # pytest may collect a file once for each argument that names it.
                suite = item.parent.primary_collector = suites.setdefault(item.path, item.parent)
                suite.selected_ids.add(item.name)
        items += [suite.create_gate_test() for suite in suites.values()]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Keep the run summary that a gate test attached to its report."""
        if report.when == "call":
            self._summaries += [str(value) for name, value in report.user_properties if name == SUMMARY_PROPERTY]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print each run's summary."""
        for summary in self._summaries:
            terminalreporter.section("personagate")
            terminalreporter.line(summary)


class SuiteFile(pytest.File):
    """The collector of one settings file."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.selected_ids: set[str] = set()
        self.primary_collector = self
        self.add_marker("personagate")

    @override
    def collect(self) -> Iterator[pytest.Item]:
        try:
            project = load_project(self.path)
            scenarios = project.select_scenarios()
        except PersonagateError as error:
            raise self.CollectError(sanitize_for_terminal(str(error))) from None
        for scenario in scenarios:
            test = self._create_scenario_test(scenario.id)
            test.source_location = project.root / scenario.file, scenario.line - 1
            test.extra_keyword_matches.update(scenario.tags)
            yield test

    @cached_property
    def session_run(self) -> SessionRun:
        """The run of all selected scenarios. The first test starts it, after its fixtures have started the agent."""
        return run_suite_once(self.config, self.path, frozenset(self.selected_ids))

    def create_gate_test(self) -> SuiteTest:
        """Create the test that asserts the gate's decision."""

        def assert_decision() -> None:
            test.user_properties.append((SUMMARY_PROPERTY, self.session_run.summary))
            self.session_run.assert_decision()

        test = SuiteTest.from_parent(self, name=GATE_TEST_NAME, callobj=assert_decision)
        test.source_location = self.path, 0
        return test

    def _create_scenario_test(self, scenario_id: str) -> SuiteTest:
        def assert_scenario() -> None:
            self.primary_collector.session_run.assert_scenario(scenario_id)

        return SuiteTest.from_parent(self, name=scenario_id, callobj=assert_scenario)


class SuiteTest(pytest.Function):
    """A scenario or gate test. It subclasses Function so that autouse fixtures apply."""

    source_location: tuple[Path, int]

    @override
    def reportinfo(self) -> tuple[Path, int, str]:
        return *self.source_location, self.name
