"""Options and arguments that several commands share. Typer inspects these aliases, so they are plain assignments."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from personagate.common.errors import SetupError

RUN_HELP = "A run ID or directory; default: the latest run."

Config = Annotated[Path | None, Option("--config", "-c", metavar="FILE", help="Default: personagate.yaml.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
RunName = Annotated[str | None, Argument(metavar="[RUN]", help=RUN_HELP)]
RunOption = Annotated[str | None, Option("--run", metavar="RUN", help=RUN_HELP)]
ResumedRun = Annotated[str | None, Argument(metavar="[RUN]", help="The run to resume; default: the latest.")]
TrafficRun = Annotated[str | None, Argument(metavar="[RUN]", help="Recorded traffic; default: the latest import.")]
Only = Annotated[list[str] | None, Option("--only", metavar="NAME", help="A scenario ID, glob or tag. Repeatable.")]
AllowProduction = Annotated[bool, Option("--allow-production", help="Allow messages to an agent in production.")]
BaselineRef = Annotated[str | None, Option(metavar="GITREF", help="Read the baseline from this git ref.")]
ControlUrl = Annotated[
    str | None, Option(metavar="URL", help="The deployed version, to compare with side by side. Sets control.url.")
]
AllowBaselineChanges = Annotated[
    bool, Option("--allow-baseline-changes", help="A reviewer has approved the tests that this branch weakens.")
]
Repeats = Annotated[int | None, Option(min=1, max=10_000, metavar="N", help="Attempts per scenario.")]
Shard = Annotated[str | None, Option(metavar="I/N", help="Run only shard I of N; combine shards with `merge`.")]
Resume = Annotated[bool, Option("--resume", help="Resume the latest run, or RUN.")]
NoModels = Annotated[bool, Option("--no-models", help="Skip and list the scenarios that need a model.")]
Variant = Annotated[str | None, Option(metavar="NAME", help="Use one of the `variants` in the settings.")]
Concurrency = Annotated[int | None, Option(min=1, max=10_000, metavar="N", help="Maximum concurrent conversations.")]
Budget = Annotated[float | None, Option(min=0, metavar="USD", help="Maximum model cost.")]


def parse_shard(text: str | None) -> tuple[int, int] | None:
    """Parse `--shard` as (1-based index, shard count). Raise SetupError unless `text` is None or a valid I/N."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,5})\s*/\s*(\d{1,5})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SetupError(f'--shard "{text}" must be I/N, with I from 1 to N: for example 2/4.')
    return int(match[1]), int(match[2])


def validate_run_argument(run_name: str | None, *, is_resuming: bool) -> None:
    """Raise SetupError if `run_name` is given to a command that starts a new run."""
    if run_name and not is_resuming:
        raise SetupError(
            f'Unexpected argument "{run_name}". Select scenarios with --only and settings with --config, '
            "or add --resume to resume that run."
        )
