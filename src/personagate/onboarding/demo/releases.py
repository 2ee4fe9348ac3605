"""The demo: accept version 1 of the shop's agent as the baseline, then gate version 2."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from personagate.common.errors import IncompleteError, PersonagateError, SetupError
from personagate.common.text import format_count
from personagate.common.yaml_writer import dump_yaml
from personagate.config.loader import load_project
from personagate.config.project import DEFAULT_CONFIG_PATH, Project, get_bundled_directory
from personagate.config.settings import ModelSettings
from personagate.config.yaml_loader import read_yaml
from personagate.execution.progress import Progress
from personagate.llm.prices import get_token_prices
from personagate.onboarding.demo.server import open_agent_server
from personagate.pipeline.accept import accept_run
from personagate.pipeline.options import RunOptions
from personagate.pipeline.run import run_suite
from personagate.records.result import Result
from personagate.storage.files import acquire_lock, write_text

MARKER_FILENAME = ".made-by-demo"
# Only these are deleted, so that drafts and other files that the user added survive a second demo.
STATE_FILENAMES = ("personagate.baseline.json", "personagate.audit.jsonl", "personagate.examples.jsonl")
SMALL_SUITE_IDS = ("refund", "someone-elses-address")


@dataclass(frozen=True)
class Demo:
    """A demo project in `directory`, whose settings point at `port` once the demo has finished."""

    directory: Path
    port: int
    model: dict[str, str] | None = None
    is_small: bool = False

    async def run_releases(self, print_line: Callable[[str], None], progress: Progress) -> tuple[Result, Result]:
        """Return the results of versions 1 and 2. Raise PersonagateError if version 1 cannot be tested."""
        options = RunOptions(started_by="demo", progress=progress)
        with self._open_directory():
            accepted = await self._accept_first_version(options, print_line)
            async with open_agent_server(2) as url:
                _, candidate = await run_suite(self._create_project(url, 2), options)
        print_line(f"\nVersion 2: {_format_counts(candidate)}\n")
        return accepted, candidate

    async def _accept_first_version(self, options: RunOptions, print_line: Callable[[str], None]) -> Result:
        async with open_agent_server(1) as url:
            project = self._create_project(url, 1)
            print_line(f"{format_count(len(project.scenarios), 'persona')} talk to a shop's agent over HTTP.")
            if self.model:
                print_line(f"{self.model['name']} plays them, and judges each conversation.")
            else:
                print_line("Their turns are scripted and rules score them; --model uses a real model.")
            store, result = await run_suite(project, options)
            print_line(f"\nVersion 1: {_format_counts(result)}")
            if result.exit_code > 1 or any(scenario.outcome == "error" for scenario in result.scenarios):
                raise _build_untested_error(result)
            # A real model, especially a small one, may also fail scenarios of version 1.
            weak_ids = [scenario.id for scenario in result.scenarios if scenario.outcome != "pass"]
            await accept_run(
                project, store, options, by="demo", reason="the first release", waive=weak_ids, as_is=bool(self.model)
            )
        waivers = f" Waived as known to be weak: {', '.join(weak_ids)}." if weak_ids else ""
        print_line(f"It is accepted as the baseline.{waivers}")
        return result

    @contextmanager
    def _open_directory(self) -> Iterator[None]:
        """Lock the directory, reset the state of a previous demo, and write the final settings on exit."""
        is_occupied = self.directory.is_file() or (self.directory.is_dir() and any(self.directory.iterdir()))
        if is_occupied and not (self.directory / MARKER_FILENAME).exists():
            raise SetupError(f"{self.directory} was not created by the demo. Choose another directory with --dir.")
        state_directory = self.directory / ".personagate"
        (self.directory / "personas").mkdir(parents=True, exist_ok=True)
        (self.directory / MARKER_FILENAME).touch()
        state_directory.mkdir(exist_ok=True)
        with acquire_lock(
            state_directory / "demo.lock", f"Another demo is using {self.directory}. Wait, or use --dir."
        ):
            shutil.rmtree(state_directory / "runs", ignore_errors=True)
            for name in STATE_FILENAMES:
                (self.directory / name).unlink(missing_ok=True)
            self._write_suite()
            try:
                yield
            finally:
                self._write_settings(f"http://127.0.0.1:{self.port}/chat", None)

    def _write_suite(self) -> None:
        suite = read_yaml(get_bundled_directory() / "demo" / "shop.yaml", [])[0]
        # Without a model, no judge can score a goal. With one, the simulator writes the turns.
        unused_key = "turns" if self.model else "goal"
        suite["scenarios"] = [
            {key: value for key, value in scenario.items() if key != unused_key}
            | ({"max_turns": 6} if self.model else {})
            for scenario in suite["scenarios"]
            if not self.is_small or scenario["id"] in SMALL_SUITE_IDS
        ]
        if self.is_small:
            linked_ids = {name for scenario in suite["scenarios"] for name in scenario["requirements"]}
            suite["requirements"] = {name: suite["requirements"][name] for name in sorted(linked_ids)}
        comment = "The demo's suite. Its personas come from the bundled library."
        _write_yaml(self.directory / "personas" / "shop.yaml", suite, [comment])

    def _write_settings(self, url: str, version: int | None) -> None:
        target = {"url": url, "environment": "test", "tools": "$.tool_calls"}
        settings: dict[str, Any] = {"target": target, "include": ["library"]}
        if version:
            # Scenarios that the user added must not change the demo's result.
            settings["personas"] = ["personas/shop.yaml"]
            target["version"] = str(version)
        if self.model:
            settings["models"] = {"simulator": self.model, "judge": self.model}
            settings["gate"] = {"repeats": 3, "confirm": 10}
            # A budget requires a price, and a model on the user's own server has none.
            if "api_base" not in self.model or get_token_prices(ModelSettings.model_validate(self.model)):
                settings["budget"] = 2
        if self.is_small:
            settings |= {"gate": {"repeats": 1, "confirm": 0, "depth": 1}, "judge": {"votes": 1}, "concurrency": 1}
        comments = [
            "`personagate demo` overwrites this file and personas/shop.yaml.",
            "To use this project, start the agent: personagate demo --serve --agent-version 2",
        ]
        _write_yaml(self.directory / DEFAULT_CONFIG_PATH, settings, comments)

    def _create_project(self, url: str, version: int) -> Project:
        self._write_settings(url, version)
        return load_project(self.directory / DEFAULT_CONFIG_PATH)


def _write_yaml(path: Path, data: dict[str, Any], comments: Sequence[str]) -> None:
    write_text(path, "".join(f"# {comment}\n" for comment in comments) + dump_yaml(data))


def _format_counts(result: Result) -> str:
    passed_count = sum(scenario.outcome == "pass" for scenario in result.scenarios)
    return (
        f"{passed_count} of {format_count(len(result.scenarios), 'scenario')} passed every time, "
        f"in {format_count(result.conversations, 'conversation')}."
    )


def _build_untested_error(result: Result) -> PersonagateError:
    reasons = [*result.setup_errors, *result.incomplete] or result.reasons
    lines = ["Version 1 could not be tested, so the demo stops here.", *reasons[:5]]
    message = "\n  ".join(lines) + f"\nReport: {Path(result.path, 'report.html')}"
    return SetupError(message) if result.setup_errors else IncompleteError(message)
