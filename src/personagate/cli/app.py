"""The typer application: the command registry, and help grouped by task."""

from collections.abc import Mapping
from typing import Annotated, Any, override
lazy from importlib import metadata

import typer
from typer.core import TyperGroup

from personagate.cli.commands import (
    assistant,
    authoring,
    calibrate,
    monitoring,
    phases,
    release,
    results,
    review,
    start,
)
from personagate.cli.errors import handle_errors

HELP_GROUPS: dict[str, Mapping[str, Any]] = {
    "Set up a project": start.COMMANDS,
    "Combine shards": release.COMMANDS,
    "One phase at a time": phases.COMMANDS,
    "Compare runs": results.COMMANDS,
    "Validate the judge": review.COMMANDS | calibrate.COMMANDS,
    "Write scenarios": authoring.COMMANDS,
    "After launch": monitoring.COMMANDS,
    "For coding assistants": assistant.COMMANDS,
}
COMMANDS = {name: function for group in HELP_GROUPS.values() for name, function in group.items()}
FIRST_COMMANDS = ("demo", "init", "run", "show", "accept")


class GroupedCommands(TyperGroup):
    """Lists commands by help group, and builds only the parser of the command that is invoked."""

    @override
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    @override
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            self.commands = dict.fromkeys(COMMANDS)  # type: ignore[assignment]  # typer suggests one of these names
            return None
        single_command = typer.Typer(add_completion=False, rich_markup_mode=None)
        single_command.command(cmd_name)(handle_errors(COMMANDS[cmd_name]))
        return typer.main.get_command(single_command)

    @override
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        groups = {title: [name for name in group if name not in FIRST_COMMANDS] for title, group in HELP_GROUPS.items()}
        for title, names in {"Start here": FIRST_COMMANDS, **groups}.items():
            rows = [(f"{name:9}", (COMMANDS[name].__doc__ or "").partition("\n")[0]) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)


# Plain help: rich would double the start-up time.
app = typer.Typer(
    cls=GroupedCommands,
    rich_markup_mode=None,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    epilog="""\b
Examples:
  personagate demo
  personagate init https://staging.example.com/chat
  personagate run
  personagate accept --by Ada --reason "first baseline"

\b
Exit codes: 0 ship, 1 block, 2 setup error, 3 incomplete, 4 crash, 130 interrupted.""",
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(metadata.version("personagate"))
        raise typer.Exit


@app.callback()
def apply_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    config: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """A release gate for AI agents: personas talk to your agent, and a gate decides."""
    # --config is accepted before the command name as well as after it.
    context.default_map = {name: {"config": config} for name in COMMANDS} if config else None
