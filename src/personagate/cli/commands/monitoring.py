"""Commands for a deployed agent: replay and watch."""

from typing import Annotated
lazy import asyncio

from typer import Exit, Option

from personagate.cli import options as shared
from personagate.cli.output import open_project, print_json, print_output, print_result, print_status
lazy from personagate.authoring.traffic import find_traffic_run
lazy from personagate.authoring.variants import resolve_variant
lazy from personagate.cli.progress import show_progress
lazy from personagate.common.text import format_count, format_usd, truncate_text
lazy from personagate.monitoring.replay import ReplayResult, replay_traffic
lazy from personagate.monitoring.watch import WatchReport, run_watch_pass
lazy from personagate.pipeline.options import RunOptions

MAX_LISTED = 5


def replay_conversations(
    proposed: Annotated[str, Option(metavar="VARIANT|URL", help="The candidate agent.")],
    run_name: shared.TrafficRun = None,
    current: Annotated[str | None, Option(metavar="VARIANT|URL", help="Default: the target.")] = None,
    limit: Annotated[int, Option(min=1, max=10_000, metavar="N", help="Conversations to sample.")] = 100,
    no_models: Annotated[bool, Option("--no-models", help="Score by rules alone.")] = False,
    concurrency: shared.Concurrency = None,
    budget: shared.Budget = None,
    allow_production: shared.AllowProduction = False,
    config: shared.Config = None,
    as_json: shared.Json = False,
) -> None:
    """Compare two agents on recorded user turns.

    Exits 1 if the proposed agent is worse.

    \b
    Examples:
      personagate replay --proposed new-prompt
      personagate replay --proposed https://preview.example.com/chat --limit 50
    """
    project = open_project(config).with_settings(concurrency=concurrency, budget=budget)
    projects = resolve_variant(project, current), resolve_variant(project, proposed)
    traffic = find_traffic_run(project.runs_directory, run_name)
    with show_progress() as progress:
        options = RunOptions(allow_production=allow_production, no_models=no_models, progress=progress)
        result = asyncio.run(replay_traffic(*projects, traffic, limit, options))
    print_output(result, _format_replay(result), as_json=as_json)
    raise Exit(1 if result.finding == "worse" else 3 if result.stopped else 0)


def _format_replay(result: ReplayResult) -> str:
    lines = [
        f"{result.finding.upper()} (p = {result.p_value:.2g}). Of {format_count(result.compared, 'conversation')}, "
        f"the proposed agent did better in {result.better} and worse in {result.worse}.",
        f"The current agent disagreed with itself in {result.self_disagreement}.",
    ]
    if result.similarity is not None:
        lines.append(
            f"Wording: {result.similarity:.0%} alike; the current agent with itself, {result.self_similarity:.0%}."
        )
    for difference in result.differences[:MAX_LISTED]:
        suffix = ", where the current one failed" if difference.proposed == "better" else ""
        lines.append(f"  {difference.proposed} {difference.conversation}{suffix}: {truncate_text(difference.why)}")
    if not result.judged:
        lines.append("Only rules scored them. A judge (models.judge) would see more.")
    if result.errors:
        lines.append(f"Left out, unscored: {format_count(result.errors, 'conversation')}.")
    if result.stopped:
        lines.append(f"Incomplete. {result.stopped}")
    if result.cost.calls:
        lines.append(f"Model cost: {format_usd(result.cost.usd)}.")
    if result.differences:
        lines.append(f"Read one: personagate show {result.differences[0].conversation} --run {result.runs['proposed']}")
    return "\n".join(lines)


def watch_agent(
    traffic: Annotated[bool, Option("--traffic", help="Score a sample of newly imported conversations.")] = False,
    only: shared.Only = None,
    no_models: shared.NoModels = False,
    variant: shared.Variant = None,
    budget: shared.Budget = None,
    allow_production: shared.AllowProduction = False,
    config: shared.Config = None,
    as_json: shared.Json = False,
) -> None:
    """Check a live agent once, and alert when a drop persists.

    Run it on a schedule. Exits 1 while an alert is open.

    \b
    Examples:
      personagate watch --variant live --allow-production
      personagate import today.csv && personagate watch --traffic
    """
    project = open_project(config, optional=traffic).with_variant(variant).with_settings(budget=budget)
    with show_progress() as progress:
        options = RunOptions(only=only or (), allow_production=allow_production, no_models=no_models, progress=progress)
        report = asyncio.run(run_watch_pass(project, options, traffic=traffic))
    for problem in report.problems:
        print_status(problem)
    if as_json:
        print_json(report)
    elif report.measures:
        print_result(_format_watch(report))
    elif not report.problems:
        print_result("No new conversations have been imported.")
    raise Exit(report.exit_code)


def _format_watch(report: WatchReport) -> str:
    lines = []
    for measure in report.measures:
        line = f"{measure.status:9}{measure.name}: {measure.passed} of {measure.passed + measure.failed} passed"
        if measure.errors:
            line += f", {measure.errors} unscored"
        if measure.status == "alert" and not measure.failed:
            line += " (the alert stays open until enough passes show a recovery)"
        lines.append(line)
    lines += [f"  {signal.transcript}: {signal.text}" for signal in report.signals[:MAX_LISTED]]
    if len(report.signals) > MAX_LISTED:
        lines.append(f"  and {len(report.signals) - MAX_LISTED:,} more signals, which --json lists")
    if report.cost.calls:
        lines.append(f"Model cost: {format_usd(report.cost.usd)}.")
    return "\n".join([*lines, *report.alerts, f"To read one: personagate show --run {report.path}"])


COMMANDS = {"replay": replay_conversations, "watch": watch_agent}
