"""Commands that display stored results: show, compare and history."""

from typing import Annotated
lazy import asyncio

from typer import Argument, Exit, Option

from personagate.cli.options import Config, Json, RunOption
from personagate.cli.output import open_project, print_json, print_output, print_verbatim
lazy from personagate.calibration.validation import assess_judge
lazy from personagate.pipeline.compare import compare_runs
lazy from personagate.pipeline.history import load_history
lazy from personagate.pipeline.scoring_config import build_scoring_config
lazy from personagate.report.selection import select_transcript_key
lazy from personagate.report.tables import format_comparison, format_history
lazy from personagate.report.transcript_text import format_reviewed_transcript
lazy from personagate.storage.run_store import RunStore


def show_transcript(
    scenario: Annotated[
        str | None, Argument(metavar="[SCENARIO]", help="A scenario ID or transcript key; default: the worst.")
    ] = None,
    run_name: RunOption = None,
    attempt: Annotated[int | None, Option(min=1, metavar="N", help="The attempt; default: one that failed.")] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Print a conversation with its failed checks and votes.

    \b
    Examples:
      personagate show
      personagate show refund/impatient --attempt 3
    """
    project = open_project(config, optional=True, load_scenarios=False)
    store = RunStore.find_run(project.runs_directory, run_name)
    key = select_transcript_key(store, scenario, attempt)
    transcript, verdict = store.read_transcript(key), store.read_verdict(key)
    labels = [label for label in store.iter_labels() if label.transcript == key]
    if (result := store.read_result()) and result.judge.used:
        # The judge may have been calibrated or changed since the result was written.
        result.judge = assess_judge(build_scoring_config(project), store.manifest)
        result.judge.used = True
    data = {
        "run": store.id,
        "key": key,
        "transcript": transcript.to_json(),
        "verdict": verdict and verdict.model_dump(mode="json"),
        "labels": [label.model_dump(mode="json") for label in labels],
        "judge": {"validated": bool(result and result.judge.validated)},
    }
    if as_json:
        print_json(data)
    else:
        print_verbatim(format_reviewed_transcript(transcript, verdict, labels, result))


def show_comparison(
    run_names: Annotated[
        list[str] | None,
        Argument(metavar="[RUN RUN...]", help="Run IDs, directories or variants; default: the last two runs."),
    ] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Rank runs or variants: better, worse or inconclusive.

    Each run is compared with the first. A variant name selects that variant's latest run.
    Exits 1 if any run is worse than the first.

    \b
    Example:
      personagate compare current-prompt new-prompt
    """
    comparison = asyncio.run(compare_runs(open_project(config, optional=True), run_names or ()))
    print_output(comparison, format_comparison(comparison), as_json=as_json)
    raise Exit(comparison.exit_code)


def show_history(
    limit: Annotated[int, Option(min=1, metavar="N", help="The number of recent runs to show.")] = 20,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show the audit log, and the trend over stored runs.

    \b
    Example:
      personagate history --limit 50
    """
    history = load_history(open_project(config, optional=True, load_scenarios=False), limit)
    print_output(history, format_history(history), as_json=as_json)


COMMANDS = {"show": show_transcript, "compare": show_comparison, "history": show_history}
