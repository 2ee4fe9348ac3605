"""Output of the commands that end with a gate decision."""

import os
from pathlib import Path
from typing import NoReturn

import typer

from personagate.cli.output import print_json, print_result, print_status
from personagate.records.result import Result
from personagate.report import github, terminal, wording
from personagate.storage.run_store import RunStore

_TONE_COLORS = frozendict(good="green", bad="red", warn="yellow")


def exit_with_decision(store: RunStore, result: Result, project_root: Path | None = None, *, as_json: bool) -> NoReturn:
    """Call `publish_decision`, then exit with `result.exit_code`."""
    publish_decision(store, result, project_root, as_json=as_json)
    raise typer.Exit(result.exit_code)


def publish_decision(store: RunStore, result: Result, project_root: Path | None = None, *, as_json: bool) -> None:
    """Print `result`. In GitHub Actions, also write annotations, step outputs and the job summary.

    Annotation paths are resolved against the run's own project, or `project_root` if the run is outside any.
    """
    if as_json:
        # An inconclusive run can exit 0, so the log must still show the decision.
        print_status(terminal.format_decision(result))
        print_json(result)
    else:
        print_summary(result)
    if github.is_github_actions():
        state_directory = store.path.parent.parent
        root = state_directory.parent if state_directory.name == ".personagate" else project_root or Path.cwd()
        github.write_step_files(store, result)
        # `print_status` would escape the workflow commands. The runner also reads them from stderr.
        for annotation in github.iter_annotations(store, result, root):
            typer.echo(annotation, err=True)


def print_summary(result: Result) -> None:
    """Print the terminal summary of `result`, with the decision line in color."""
    decision_line = terminal.format_decision_line(result)
    before, _, after = terminal.format_summary(result).partition(f"{decision_line}\n")
    if before:
        print_result(before.removesuffix("\n"))
    use_color = False if os.environ.get("NO_COLOR") else None  # None: only if stdout is a terminal
    typer.secho(decision_line, fg=_TONE_COLORS[wording.get_headline(result).tone], bold=True, color=use_color)
    print_result(after)
