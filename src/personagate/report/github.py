"""GitHub Actions output: annotations, the job summary and step outputs."""

import os
from collections.abc import Iterator
from pathlib import Path

from personagate.common.text import sanitize_for_terminal, truncate_text
from personagate.records.result import Result
from personagate.report.markdown import render_markdown
from personagate.report.ranking import list_notable_scenarios
from personagate.report.wording import get_headline, list_run_reasons, list_status_tags
from personagate.storage.run_store import RunStore

MAX_ANNOTATIONS = 10  # GitHub's limit per step, for errors and for warnings


def is_github_actions() -> bool:
    """Return whether this process runs in a GitHub Actions job."""
    return os.environ.get("GITHUB_ACTIONS") == "true"


def iter_annotations(store: RunStore, result: Result, root: Path) -> Iterator[str]:
    """Yield the workflow commands for `result`. Scenario file paths are relative to the project directory `root`."""
    headline = get_headline(result)
    if headline.tone != "good":
        message = " ".join([headline.summary, *list_run_reasons(result)])
        yield _format_command(
            "error" if result.exit_code else "warning", message, title=f"personagate: {headline.title}"
        )
    if result.weakened:
        yield _format_command("warning", " ".join(result.weakened), title="Tests were removed or made easier")
    notable = list_notable_scenarios(result)
    for level, blocks in (("error", True), ("warning", False)):
        for scenario in [scenario for scenario in notable if scenario.blocks == blocks][:MAX_ANNOTATIONS]:
            title = f"{scenario.id}: {', '.join(list_status_tags(scenario))}"
            yield _format_command(level, scenario.why, **_locate_scenario(store, scenario.id, root), title=title)


def _locate_scenario(store: RunStore, scenario_id: str, root: Path) -> dict[str, str]:
    scenario = store.scenarios.get(scenario_id)
    if not scenario or not (file := (root / scenario.file).resolve()).is_file():
        return {}
    # The repository may be checked out in a subdirectory of the workspace.
    checkout = next((directory for directory in file.parents if (directory / ".git").exists()), None)
    base_directory = checkout or Path(os.environ.get("GITHUB_WORKSPACE", root)).resolve()
    return {"file": Path(os.path.relpath(file, base_directory)).as_posix(), "line": str(scenario.line)}


def _format_command(level: str, message: str, **properties: str) -> str:
    values = {name: _escape_text(value).replace(":", "%3A").replace(",", "%2C") for name, value in properties.items()}
    return f"::{level} {','.join(f'{name}={value}' for name, value in values.items())}::{_escape_text(message)}"


def _escape_text(text: str) -> str:
    return sanitize_for_terminal(truncate_text(text, 1000)).replace("%", "%25")


def write_step_files(store: RunStore, result: Result) -> None:
    """Append to the files named by GITHUB_OUTPUT and GITHUB_STEP_SUMMARY, where those variables are set."""
    outputs = {
        "decision": result.decision,
        "exit-code": result.exit_code,
        "pass-rate": "" if result.pass_rate is None else round(result.pass_rate, 4),
        "run": result.run,
        "path": store.path,
        "report": store.path / "report.html",
    }
    lines = "".join(f"{name}={' '.join(str(value).splitlines())}\n" for name, value in outputs.items())
    for variable, text in {"GITHUB_OUTPUT": lines, "GITHUB_STEP_SUMMARY": render_markdown(result)}.items():
        if path := os.environ.get(variable):
            with Path(path).open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)
