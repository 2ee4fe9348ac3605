"""Commands that run one phase: simulate, judge, gate and report."""

from pathlib import Path
from typing import Annotated, NoReturn
lazy import asyncio

from typer import Exit, Option

from personagate.cli import options as shared
from personagate.cli.output import open_project, print_output, print_status
lazy from personagate.cli.decision import exit_with_decision, publish_decision
lazy from personagate.cli.progress import show_progress
lazy from personagate.common.files import read_text_file
lazy from personagate.common.text import format_count, format_usd
lazy from personagate.pipeline.baseline import load_baseline
lazy from personagate.pipeline.gate import gate_run
lazy from personagate.pipeline.judge import judge_run
lazy from personagate.pipeline.options import RunOptions
lazy from personagate.pipeline.report import refresh_reports
lazy from personagate.pipeline.run import simulate_suite
lazy from personagate.pipeline.status import RunStatus, get_run_status
lazy from personagate.storage.run_store import RunStore


def simulate_conversations(
    run_name: shared.ResumedRun = None,
    only: shared.Only = None,
    repeats: shared.Repeats = None,
    resume: shared.Resume = False,
    variant: shared.Variant = None,
    shard: shared.Shard = None,
    concurrency: shared.Concurrency = None,
    budget: shared.Budget = None,
    allow_production: shared.AllowProduction = False,
    config: shared.Config = None,
    as_json: shared.Json = False,
) -> None:
    """Run the conversations and save them, without judging.

    \b
    Example:
      personagate simulate && personagate judge
    """
    shared.validate_run_argument(run_name, is_resuming=resume)
    project = open_project(config).with_variant(variant).with_settings(concurrency=concurrency, budget=budget)
    with show_progress() as progress:
        options = RunOptions(
            only=only or (),
            repeats=repeats,
            shard=shared.parse_shard(shard),
            allow_production=allow_production,
            resume=resume,
            run_name=run_name,
            progress=progress,
        )
        status = get_run_status(project, asyncio.run(simulate_suite(project, options)))
    text = (
        f"Run {status.run} has {format_count(status.transcripts, 'transcript')}; {status.errors:,} ended in an error. "
        f"Model cost: {format_usd(status.cost.usd)}.\nNext: personagate judge"
    )
    _exit_with_status(status, text, as_json=as_json)


def judge_saved_run(
    run_name: shared.RunName = None,
    guide: Annotated[Path | None, Option(metavar="FILE", help="Use this guide instead of judge.guide.")] = None,
    concurrency: shared.Concurrency = None,
    budget: shared.Budget = None,
    baseline_ref: shared.BaselineRef = None,
    allow_baseline_changes: shared.AllowBaselineChanges = False,
    config: shared.Config = None,
    as_json: shared.Json = False,
) -> None:
    """Score a saved run with the current suite and guide.

    The agent is not contacted, and previous verdicts are kept. Ends with the gate's decision and
    exit code, unless the run was imported.

    \b
    Example:
      personagate judge --guide stricter.md
    """
    project = open_project(config, optional=True)
    judge = project.settings.judge.model_copy(update={"guide": read_text_file(guide)} if guide else {})
    project = project.with_settings(judge=judge, concurrency=concurrency, budget=budget)
    store = RunStore.find_run(project.runs_directory, run_name)
    baseline = load_baseline(project, baseline_ref, store)
    with show_progress() as progress:
        usage = asyncio.run(judge_run(project, store, RunOptions(progress=progress)))
    status = get_run_status(project, store, usage)
    counts = (
        f"Run {status.run}: {status.passed:,} passed, {status.failed:,} failed, {status.errors:,} could not be scored. "
        f"Cost of this judging: {format_usd(usage.usd)}."
    )
    if store.manifest.kind == "played":
        print_status(counts)
        result = asyncio.run(gate_run(project, store, baseline, allow_baseline_changes=allow_baseline_changes))
        exit_with_decision(store, result, project.root, as_json=as_json)
    _exit_with_status(status, f"{counts}\n{status.judge.why}", as_json=as_json)


def _exit_with_status(status: RunStatus, text: str, *, as_json: bool) -> NoReturn:
    if status.stopped:
        print_status(status.stopped)
    print_output(status, text, as_json=as_json)
    raise Exit(status.exit_code)


def gate_saved_run(
    run_name: shared.RunName = None,
    baseline_ref: shared.BaselineRef = None,
    allow_baseline_changes: shared.AllowBaselineChanges = False,
    config: shared.Config = None,
    as_json: shared.Json = False,
) -> None:
    """Decide a saved run: ship, block or inconclusive.

    Calls neither the agent nor a model. Reviewers' labels override verdicts.

    \b
    Example:
      personagate gate --baseline-ref origin/main --json
    """
    project = open_project(config, optional=True)
    store = RunStore.find_run(project.runs_directory, run_name)
    baseline = load_baseline(project, baseline_ref, store)
    result = asyncio.run(gate_run(project, store, baseline, allow_baseline_changes=allow_baseline_changes))
    exit_with_decision(store, result, project.root, as_json=as_json)


def rewrite_reports(
    run_name: shared.RunName = None,
    baseline_ref: shared.BaselineRef = None,
    config: shared.Config = None,
    as_json: shared.Json = False,
) -> None:
    """Regenerate a run's report.html, junit.xml and summary.md.

    Exits 0 for any decision; `gate` exits with the decision's code.

    \b
    Examples:
      personagate report
      personagate report ~/Downloads/shard-1
    """
    project = open_project(config, optional=True)
    store = RunStore.find_run(project.runs_directory, run_name)
    result = asyncio.run(refresh_reports(project, store, RunOptions(baseline_ref=baseline_ref)))
    publish_decision(store, result, project.root, as_json=as_json)


COMMANDS = {
    "simulate": simulate_conversations,
    "judge": judge_saved_run,
    "gate": gate_saved_run,
    "report": rewrite_reports,
}
