"""Commands that gate a release: run, accept and merge."""

from typing import Annotated
lazy import asyncio

from typer import Argument, Option

from personagate.cli import options as shared
from personagate.cli.output import open_project, print_output, print_status
lazy from personagate.cli.decision import exit_with_decision
lazy from personagate.cli.progress import show_progress
lazy from personagate.pipeline.accept import accept_run
lazy from personagate.pipeline.gate import gate_run
lazy from personagate.pipeline.merge import merge_shards
lazy from personagate.pipeline.options import RunOptions
lazy from personagate.pipeline.run import run_suite
lazy from personagate.report.tables import format_acceptance
lazy from personagate.storage.run_store import RunStore, find_latest_executed


def run_release_gate(
    run_name: shared.ResumedRun = None,
    only: shared.Only = None,
    repeats: shared.Repeats = None,
    no_models: shared.NoModels = False,
    resume: shared.Resume = False,
    rerun_errors: Annotated[
        bool, Option("--rerun-errors", help="Retry the attempts that ended in an error, in the same run.")
    ] = False,
    baseline_ref: shared.BaselineRef = None,
    allow_baseline_changes: shared.AllowBaselineChanges = False,
    control_url: shared.ControlUrl = None,
    variant: shared.Variant = None,
    shard: shared.Shard = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    concurrency: shared.Concurrency = None,
    budget: shared.Budget = None,
    by: Annotated[str | None, Option(metavar="NAME", help="The tester's name, for the report.")] = None,
    allow_production: shared.AllowProduction = False,
    config: shared.Config = None,
    as_json: shared.Json = False,
) -> None:
    """Test the agent and decide: ship, block or inconclusive.

    Runs the conversations, scores them, confirms suspected regressions with more attempts, and
    writes the reports.

    \b
    Examples:
      personagate run
      personagate run --only 'refund*' --repeats 1
      personagate run --baseline-ref origin/main --json
    """
    shared.validate_run_argument(run_name, is_resuming=resume or rerun_errors)
    project = open_project(config).with_variant(variant).with_control_url(control_url)
    project = project.with_settings(concurrency=concurrency, budget=budget)
    with show_progress() as progress:
        options = RunOptions(
            only=only or (),
            repeats=repeats,
            shard=shared.parse_shard(shard),
            cluster=cluster,
            allow_production=allow_production,
            no_models=no_models,
            baseline_ref=baseline_ref,
            allow_baseline_changes=allow_baseline_changes,
            started_by=by,
            resume=resume,
            rerun_errors=rerun_errors,
            run_name=run_name,
            progress=progress,
        )
        store, result = asyncio.run(run_suite(project, options))
    exit_with_decision(store, result, as_json=as_json)


def accept_baseline(
    by: Annotated[str, Option(metavar="NAME", help="The approver's name, for the audit log.")],
    reason: Annotated[str, Option(metavar="TEXT", help="The reason, for the audit log.")],
    run_name: shared.RunName = None,
    waive: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Accept known weak scenarios: an ID or a glob. Repeatable.")
    ] = None,
    as_is: Annotated[bool, Option("--as-is", help="Run no additional attempts.")] = False,
    concurrency: shared.Concurrency = None,
    budget: shared.Budget = None,
    config: shared.Config = None,
    as_json: shared.Json = False,
) -> None:
    """Make a run the baseline that later runs are compared with.

    Without a control, scenarios with fewer than gate.depth attempts are topped up first. RUN
    defaults to the latest run that is not an import.

    \b
    Examples:
      personagate accept --by Ada --reason "first baseline"
      personagate accept --by Ada --reason "refunds are fixed next sprint" --waive refund
      personagate accept --by Ada --reason "the agent as it is today" --waive '*'
    """
    project = open_project(config, optional=True).with_settings(concurrency=concurrency, budget=budget)
    runs_directory = project.runs_directory
    store = RunStore.find_run(runs_directory, run_name or next(iter(find_latest_executed(runs_directory)), None))
    with show_progress() as progress:
        options = RunOptions(progress=progress)
        result = asyncio.run(accept_run(project, store, options, by=by, reason=reason, waive=waive or (), as_is=as_is))
    text = format_acceptance(result)
    if as_json:
        print_status(text)
    print_output(result, text, as_json=as_json)


def merge_runs(
    directories: Annotated[
        list[str], Argument(metavar="DIRECTORY...", help="The shards' runs, or directories that contain them.")
    ],
    baseline_ref: shared.BaselineRef = None,
    allow_baseline_changes: shared.AllowBaselineChanges = False,
    config: shared.Config = None,
    as_json: shared.Json = False,
) -> None:
    """Combine shards into one run, and decide it.

    Exits 3 if a shard is missing, duplicated or from another commit.

    \b
    Example:
      personagate merge artifacts/ --baseline-ref origin/main
    """
    project = open_project(config)
    store, baseline = merge_shards(project, directories, baseline_ref, allow_baseline_changes=allow_baseline_changes)
    exit_with_decision(store, asyncio.run(gate_run(project, store, baseline)), project.root, as_json=as_json)


COMMANDS = {"run": run_release_gate, "accept": accept_baseline, "merge": merge_runs}
