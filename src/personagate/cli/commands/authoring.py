"""Commands that produce scenarios and their source material: import, draft, record and shrink."""

import re
import shlex
from itertools import groupby, starmap
from pathlib import Path
from typing import Annotated, Any
lazy import asyncio

from typer import Argument, Exit, Option

from personagate.cli.options import AllowProduction, Budget, Config, Json, RunOption, TrafficRun, Variant
from personagate.cli.output import open_project, print_output, print_result, print_status
from personagate.common.errors import SetupError
lazy from personagate.authoring.draft import (
    DraftResult,
    draft_from_document,
    draft_from_exploration,
    draft_from_traffic,
)
lazy from personagate.authoring.draft_store import DraftStore
lazy from personagate.authoring.freeze import freeze_transcript
lazy from personagate.authoring.record import ChatRecorder, build_assertions
lazy from personagate.authoring.shrink import ShrinkResult, shrink_transcript
lazy from personagate.authoring.traffic import find_traffic_run
lazy from personagate.authoring.variants import resolve_variant
lazy from personagate.cli.progress import show_progress
lazy from personagate.cli.prompts import iter_user_messages
lazy from personagate.common.table import format_table
lazy from personagate.common.text import format_count, format_usd, to_text, truncate_text
lazy from personagate.importing.fields import FieldMapping, Grouping
lazy from personagate.importing.importer import ImportResult, import_file
lazy from personagate.importing.names import create_name_finder
lazy from personagate.pipeline.options import RunOptions
lazy from personagate.records.events import ToolCall, list_visible_texts
lazy from personagate.records.transcript import Turn
lazy from personagate.report.selection import select_transcript_key
lazy from personagate.scoring.checks.personal_data import find_possible_personal_data
lazy from personagate.storage.run_store import RunStore

MAX_PREVIEW_LINES = 12


def _name_option(help_text: str) -> Any:
    return Option(metavar="NAME", help=help_text)


def import_conversations(
    file: Annotated[Path, Argument(help="JSON Lines, JSON or CSV, optionally gzipped; or an Inspect log.")],
    format_name: Annotated[
        str | None, Option("--format", metavar="NAME", help="The export's format; default: detect it.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the format and first conversation only.")] = False,
    scenario_field: Annotated[str | None, _name_option("The field with a scenario ID.")] = None,
    goal_field: Annotated[str | None, _name_option("The field with the user's goal.")] = None,
    label_field: Annotated[str | None, _name_option("The field with a person's pass or fail.")] = None,
    messages_field: Annotated[str | None, _name_option("The field with the list of messages.")] = None,
    conversation_field: Annotated[str | None, _name_option("The field with a conversation ID.")] = None,
    role_field: Annotated[str | None, _name_option("The field with a message's role.")] = None,
    text_field: Annotated[str | None, _name_option("The field with a message's text.")] = None,
    user_field: Annotated[str | None, _name_option("The field with the user's side of an exchange.")] = None,
    agent_field: Annotated[str | None, _name_option("The field with the agent's side of an exchange.")] = None,
    conversation_per_record: Annotated[
        bool, Option("--conversation-per-record", help="Treat each exchange as its own conversation.")
    ] = False,
    order_field: Annotated[str | None, _name_option("The field with a row's timestamp or index.")] = None,
    file_order: Annotated[bool, Option("--file-order", help="Do not sort the rows.")] = False,
    user_role: Annotated[list[str] | None, _name_option("A role that denotes the user. Repeatable.")] = None,
    agent_role: Annotated[list[str] | None, _name_option("A role that denotes the agent. Repeatable.")] = None,
    ignore_role: Annotated[list[str] | None, _name_option("A role to leave out. Repeatable.")] = None,
    encoding: Annotated[str, _name_option("The file's text encoding.")] = "utf-8",
    skip_bad: Annotated[bool, Option("--skip-bad", help="Report and skip invalid records.")] = False,
    no_scrub: Annotated[bool, Option("--no-scrub", help="Keep emails, phones, cards and accounts.")] = False,
    scrub_names: Annotated[bool, Option("--scrub-names", help="Also scrub names and addresses (an extra).")] = False,
    names_model: Annotated[str, _name_option("The spaCy model for --scrub-names.")] = "en_core_web_md",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Make a run from existing conversations, scrubbed of personal data.

    \b
    Examples:
      personagate import chats.csv
      personagate import langfuse-trace.json --dry-run
      personagate import chats.jsonl.gz --scenario-field task_id --label-field reward
    """
    project = open_project(config, optional=True)
    field_names = {
        "scenario": scenario_field,
        "goal": goal_field,
        "label": label_field,
        "messages": messages_field,
        "conversation": conversation_field,
        "role": role_field,
        "text": text_field,
        "user": user_field,
        "agent": agent_field,
        "order": order_field,
    }
    explicit_names = {purpose: name for purpose, name in field_names.items() if name}
    finders: list[Any] = [] if no_scrub else [find_possible_personal_data]
    if scrub_names:
        finders.append(create_name_finder(names_model))
    grouping: Grouping = "record" if conversation_per_record else "field"
    result = import_file(
        file,
        project.runs_directory,
        FieldMapping(explicit_names, user_role or (), agent_role or (), file_order, ignore_role or (), grouping),
        redactor=project.redactor,
        finders=finders,
        encoding=encoding,
        on_skip=print_status if skip_bad else None,
        format_name=format_name,
        dry_run=dry_run,
    )
    data = {
        "run": result.run and result.run.id,
        "path": result.run and str(result.run.path),
        "format": result.format.name,
        "conversations": result.attempt_counts.total(),
        "scenarios": len(result.attempt_counts),
        "labels": result.labels.total(),
        "scrubbed": dict(result.scrubbed),
        "left_out": dict(result.left_out),
        "reordered": result.reordered_count,
        "notes": result.notes,
        "first_conversation": result.first_transcript and result.first_transcript.to_json(),
    }
    text = _format_import(result, is_scrubbed=not no_scrub, scrub_names=scrub_names)
    if result.run:
        config_option = f" --config {shlex.quote(project.config_option)}" if project.config_option else ""
        text += f"\nNext, use judge, gate, review or draft. For example: personagate draft{config_option}"
    print_output(data, text, as_json=as_json)


def _format_omission(kind: str, count: int) -> str:
    """Pluralize the noun in a `kind` such as 'event "slot"' or "trace without messages"."""
    noun = re.split(r' (?:"|of |without )', kind)[0]
    return format_count(count, noun) + kind.removeprefix(noun)


def _format_call(call: ToolCall) -> str:
    outcome = f"error: {call.error}" if call.error else "no result" if call.result is None else to_text(call.result)
    return f"tool: {call.name}({truncate_text(to_text(call.args), 50)}) -> {outcome}"


def _format_preview(turns: list[Turn]) -> list[str]:
    lines = []
    for turn in turns:
        if turn.user is not None:
            lines.append(f"user: {' '.join([turn.user, *list_visible_texts(turn.attachments)])}")
        for is_call, events in groupby(turn.events, lambda event: isinstance(event, ToolCall)):
            if is_call:
                lines += [_format_call(event) for event in events if isinstance(event, ToolCall)]
            else:
                lines += [f"agent: {text}" for text in list_visible_texts(list(events))]
    if len(lines) > MAX_PREVIEW_LINES:
        lines[MAX_PREVIEW_LINES:] = [f"and {len(lines) - MAX_PREVIEW_LINES:,} more"]
    return [f"  {truncate_text(line)}" for line in lines]


def _format_import(result: ImportResult, *, is_scrubbed: bool, scrub_names: bool) -> str:
    turns = result.first_transcript.turns if result.first_transcript else []
    lines = [f"Format: {result.format.title} ({result.format.name}).", "First conversation:", *_format_preview(turns)]
    if result.run:
        lines.append(
            f"Imported {format_count(result.attempt_counts.total(), 'conversation')} in "
            f"{format_count(len(result.attempt_counts), 'scenario')} as run {result.run.id}."
        )
    lines += result.notes
    if result.format.hint and not result.labels:
        lines.append(f"To keep its tasks and results, add: {result.format.hint}")
    if result.labels:
        lines.append(f"Labels: {result.labels['pass']:,} pass, {result.labels['fail']:,} fail.")
    if result.left_out:
        lines.append(f"Left out: {', '.join(starmap(_format_omission, result.left_out.items()))}.")
    if not result.run:
        return "\n".join([*lines, "This was a dry run, so the rest was not checked and nothing was stored."])
    if result.reordered_count:
        lines.append(
            f"The rows of {format_count(result.reordered_count, 'conversation')} were put in order by "
            f'"{result.order_field}". --file-order keeps them as they were.'
        )
    if is_scrubbed or scrub_names:
        counts = ", ".join(f"{kind.replace('_', ' ')} {count:,}" for kind, count in result.scrubbed.items())
        lines.append(f"Distinct values scrubbed: {counts or 'none found'}.")
    if not is_scrubbed:
        lines.append("Emails, phones, cards and bank accounts were stored as they are.")
    elif not scrub_names:
        lines.append("Names and street addresses were not looked for; --scrub-names does that.")
    return "\n".join(lines)


def draft_scenarios(
    run_name: TrafficRun = None,
    doc: Annotated[Path | None, Option(metavar="FILE", help="A policy, as Markdown or plain text.")] = None,
    explore: Annotated[bool, Option("--explore", help="Query the agent itself.")] = False,
    limit: Annotated[int, Option(min=0, max=500, metavar="N", help="Scenarios; 0 only reports coverage.")] = 10,
    no_models: Annotated[bool, Option("--no-models", help="Draft by rules alone.")] = False,
    budget: Budget = None,
    allow_production: AllowProduction = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Write scenarios from traffic, a policy or the agent itself.

    \b
    Examples:
      personagate draft
      personagate draft --doc refund-policy.md
      personagate draft --explore
    """
    if sum(map(bool, (run_name, doc, explore))) > 1:
        raise SetupError("Give one source at a time: a run, --doc or --explore.")
    if explore and not limit:
        raise SetupError("--explore needs a --limit of 1 or more.")
    project = open_project(config, optional=not explore).with_settings(budget=budget)
    drafts = DraftStore(project)
    with show_progress() as progress:
        options = RunOptions(allow_production=allow_production, no_models=no_models, progress=progress)
        if doc:
            operation = draft_from_document(drafts, doc, limit, options)
        elif explore:
            operation = draft_from_exploration(drafts, limit, options)
        else:
            operation = draft_from_traffic(drafts, find_traffic_run(project.runs_directory, run_name), limit, options)
        result = asyncio.run(operation)
    lines = [*_format_coverage(result), *_format_draft(result, project.settings.personas[0])]
    print_output(result, "\n".join(lines), as_json=as_json)
    raise Exit(3 if result.problem else 0)


def _format_coverage(result: DraftResult) -> list[str]:
    rows, lines = [], []
    for cluster in result.clusters:
        counts = [f"{count:,}" for count in (cluster.conversations, cluster.failed, cluster.with_signals)]
        fallback = f"none (draft: {', '.join(cluster.drafted)})" if cluster.drafted else "none"
        rows.append([", ".join(cluster.terms), *counts, truncate_text(", ".join(cluster.covered_by), 60) or fallback])
    if rows:
        lines.append(format_table(["Cluster", "Chats", "Failed", "Signals", "Scenarios"], rows, (1, 2, 3)))
        if uncovered := [cluster for cluster in result.clusters if not cluster.covered_by]:
            total = format_count(sum(cluster.conversations for cluster in uncovered), "conversation")
            lines.append(f"No scenario covers {len(uncovered)} of {format_count(len(rows), 'cluster')} ({total}).")
        else:
            lines.append("Every cluster has a scenario. To freeze one conversation, see: personagate record -h")
    if result.unclustered:
        lines.append(f"In no cluster: {format_count(result.unclustered, 'conversation')}.")
    return lines


def _format_draft(result: DraftResult, suite_path: str) -> list[str]:
    count = format_count(len(result.scenarios), "scenario")
    saved = f"Saved {count} in {result.draft}. Read it, then move it into {suite_path}."
    lines = [saved if result.draft else "Nothing was drafted."]
    if result.remaining:
        lines.append(f"{result.remaining:,} more to draft: run it again, or raise --limit.")
    if result.passed_over:
        lines.append(
            f"Not taken for a requirement: {format_count(len(result.passed_over), 'passage')} (--json has all). "
            'To have one drafted, start it with an id such as "R7:".'
        )
        lines += [f"  {truncate_text(passage, 90)}" for passage in result.passed_over[:10]]
    if result.problem:
        lines.append(f"The model did not write them all. {result.problem}")
    if result.cost.calls:
        lines.append(f"Model cost: {format_usd(result.cost.usd)}.")
    return lines


def record_scenario(
    scenario_id: Annotated[str | None, Argument(metavar="[ID]", help="The new scenario's ID.")] = None,
    source: Annotated[
        str | None, Option("--from", metavar="SCENARIO", help="Freeze a saved transcript: a scenario ID or key.")
    ] = None,
    run_name: RunOption = None,
    goal: Annotated[str | None, Option(metavar="TEXT", help="A goal, for the judge.")] = None,
    says: Annotated[list[str] | None, Option(metavar="TEXT", help="Some reply must contain this.")] = None,
    never: Annotated[list[str] | None, Option(metavar="TEXT", help="No reply may contain this.")] = None,
    variant: Variant = None,
    allow_production: AllowProduction = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Chat with the agent, or freeze a transcript, as a scenario.

    \b
    Examples:
      personagate record late-refund
      personagate record --from refund/impatient
    """
    uses_saved_transcript = bool(source or run_name)
    project = open_project(config, optional=uses_saved_transcript).with_variant(variant)
    drafts, assertions = DraftStore(project), build_assertions(goal, says or (), never or ())
    if uses_saved_transcript:
        store = RunStore.find_run(project.runs_directory, run_name)
        path = freeze_transcript(drafts, store, select_transcript_key(store, source, None), scenario_id, assertions)
    else:
        recorder = ChatRecorder(drafts, assertions, print_status if as_json else print_result)
        with asyncio.Runner() as runner:
            recorder.run_chat(iter_user_messages(), RunOptions(allow_production=allow_production), runner)
        path = recorder.save_draft(scenario_id)
        if error := recorder.build_error(f"The turns before the error are saved in {path}."):
            raise error
    text = f"Saved {path}. Read it, then move it into {project.settings.personas[0]}."
    print_output({"draft": str(path)}, text, as_json=as_json)


def shrink_failure(
    scenario: Annotated[
        str | None, Argument(metavar="[SCENARIO]", help="A scenario ID or transcript key; default: the worst failure.")
    ] = None,
    run_name: RunOption = None,
    good: Annotated[
        str | None, Option(metavar="VARIANT|URL", help="A working version, which must pass the result.")
    ] = None,
    max_conversations: Annotated[int, Option(min=1, metavar="N", help="Stop after this many conversations.")] = 200,
    budget: Budget = None,
    allow_production: AllowProduction = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Reduce a failing conversation to a short scripted test.

    \b
    Examples:
      personagate shrink
      personagate shrink refund/impatient --good last-release
    """
    project = open_project(config).with_settings(budget=budget)
    store = RunStore.find_run(project.runs_directory, run_name)
    drafts = DraftStore(project.with_variant(store.manifest.variant))
    good_project = resolve_variant(project, good) if good else None
    key = select_transcript_key(store, scenario, None)
    with show_progress() as progress:
        options = RunOptions(allow_production=allow_production, progress=progress)
        result = asyncio.run(shrink_transcript(drafts, store, key, good_project, max_conversations, options))
    print_output(result, _format_shrink(result), as_json=as_json)
    raise Exit(3 if result.stopped else 0)


def _format_shrink(result: ShrinkResult) -> str:
    lines = [
        f"From {format_count(result.turns_before, 'turn')} to {len(result.turns)}, in "
        f"{format_count(result.conversations, 'conversation')}; model cost {format_usd(result.cost.usd)}.",
        *(f"  {number}. {truncate_text(to_text(turn))}" for number, turn in enumerate(result.turns, 1)),
    ]
    if result.played:
        lines.append(f"It failed {result.failed} of {result.played} times: {result.reason}")
    if result.note:
        lines.append(result.note)
    return "\n".join([*lines, f"Saved {result.draft}. It needs {'no model' if result.free else 'the judge'}."])


COMMANDS = {
    "import": import_conversations,
    "draft": draft_scenarios,
    "record": record_scenario,
    "shrink": shrink_failure,
}
