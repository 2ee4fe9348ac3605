"""The `accept` operation: validates a run, tops it up, and writes it as the baseline."""

from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from fnmatch import fnmatchcase
from pathlib import Path

from personagate.common.errors import IncompleteError, PersonagateError, ServiceUnavailableError, SetupError
from personagate.common.text import format_count, format_list, format_suggestion, map_strings, to_text, truncate_text
from personagate.config.project import Project
from personagate.execution.stop import create_stop_reason
from personagate.gate.diagnostics import get_messages
from personagate.gate.evaluation import evaluate_gate
from personagate.gate.inputs import GateInput
from personagate.gate.proposal import BaselineProposal
from personagate.pipeline.baseline import load_baseline
from personagate.pipeline.checks import score_missing_verdicts
from personagate.pipeline.gate_input import TOP_UP_FILENAME, load_gate_input
from personagate.pipeline.options import RunOptions
from personagate.pipeline.report import refresh_reports
from personagate.pipeline.run import top_up_run
from personagate.pipeline.selection import has_same_address
from personagate.records.acceptance import AcceptResult
from personagate.records.audit import AuditEntry
from personagate.records.base import get_timestamp
from personagate.records.baseline import Baseline, UnfinishedTopUp
from personagate.records.example import PassingExample
from personagate.records.result import DiagnosticCode
from personagate.records.transcript import ToolCall
from personagate.scoring.checks.excerpts import mask_personal_data
from personagate.storage.audit import AUDIT_FILENAME, read_audit_log
from personagate.storage.baseline import format_baseline
from personagate.storage.examples import EXAMPLES_FILENAME, read_examples
from personagate.storage.files import acquire_lock, write_record
from personagate.storage.json_lines import build_appended_content, build_git_attributes, format_json_lines
from personagate.storage.run_store import RunStore
from personagate.storage.transaction import commit_files

# A top-up can hit errors, or reveal that a scenario changed and needs a full set of new counts.
MAX_TOP_UP_ROUNDS = 3
MAX_EXAMPLE_TURNS, MAX_EXAMPLE_MESSAGE_LENGTH, MAX_EXAMPLE_VALUE_LENGTH = 10, 300, 500
_AS_IS_HINT = "Or accept the existing attempts with --as-is."


class AcceptRefusedError(PersonagateError):
    """The run is complete, but has a critical failure or an unwaived scenario below the floor."""

    exit_code = 1


async def accept_run(
    project: Project,
    store: RunStore,
    options: RunOptions,
    *,
    by: str,
    reason: str,
    waive: Sequence[str] = (),
    as_is: bool = False,
) -> AcceptResult:
    """Make the run in `store` the baseline of `project`.

    Args:
        options: Used for the top-up.
        by: Who accepts, for the audit log.
        reason: Why, for the audit log.
        waive: Ids or glob patterns of scenarios that may stay below the floor.
        as_is: Skip the top-up.

    Raises:
        AcceptRefusedError: The run has a critical failure, or an unwaived scenario below the floor.
        IncompleteError: The run has errors or unfinished attempts, or the top-up stopped early.
        SetupError: An argument is invalid, the run has a setup error, or the top-up cannot start.
    """
    by, reason = _clean_signature(project, by, "--by"), _clean_signature(project, reason, "--reason")
    waivers = _resolve_waivers(store, waive)
    # Two concurrent read-modify-write cycles would lose the counts of one.
    busy_message = "Another accept is running in this project. Wait for it to finish."
    with acquire_lock(project.runs_directory.parent / "accept.lock", busy_message):
        baseline, audit_log = load_baseline(project), read_audit_log(project.root)
        score_missing_verdicts(project, store)

        def build_proposal() -> BaselineProposal:
            with store.acquire_lock():
                gate_input = load_gate_input(project, store, baseline, include_top_up=True)
            proposal = BaselineProposal(gate_input, audit_log, *waivers)
            _validate_run(proposal)
            return proposal

        top_up_path = store.path / TOP_UP_FILENAME
        skip_reason = "--as-is was given" if as_is else _get_top_up_skip_reason(project, store)
        try:
            proposal = build_proposal()
            # After an interrupted top-up, the proposal already includes some of its attempts.
            is_resumed = top_up_path.exists()
            result = evaluate_gate(load_gate_input(project, store, baseline)) if is_resumed else proposal.result
            for _ in range(MAX_TOP_UP_ROUNDS):
                if skip_reason or not proposal.top_up_totals:
                    break
                _require_floor(proposal, before_top_up=True)
                if not top_up_path.exists():
                    counts = {key: tally.allocated_count for key, tally in proposal.gate_input.tally.scenarios.items()}
                    write_record(top_up_path, UnfinishedTopUp(attempt_counts=counts), durable=True)
                skip_reason = await _top_up(project, store, proposal.top_up_totals, options)
                proposal = build_proposal()
            _require_floor(proposal, before_top_up=False)
        except AcceptRefusedError:
            top_up_path.unlink(missing_ok=True)
            await refresh_reports(project, store, options)  # The reports must include the top-up's attempts.
            raise
        audit_entry = proposal.build_audit_entry(
            accepted_at=get_timestamp(), by=by, reason=reason, decision=result.decision
        )
        files = _write_files(project, store, proposal, audit_entry)
        top_up_path.unlink(missing_ok=True)
        return AcceptResult(
            run=store.id,
            baseline=str(project.baseline_path),
            files=files,
            by=by,
            reason=reason,
            scenarios=proposal.accepted_scenarios,
            removed=audit_entry.removed,
            weakened=audit_entry.weakened,
            notes=list(proposal.iter_notes(skip_reason)),
        )


def _clean_signature(project: Project, text: str, option: str) -> str:
    if not text.strip():
        raise SetupError(f"{option} is empty. The audit log must record who accepted, and why.")
    # Bytes that the shell's locale could not decode arrive as lone surrogates.
    return project.redactor.redact_text(text.strip()).encode(errors="replace").decode()


def _resolve_waivers(store: RunStore, patterns: Sequence[str]) -> tuple[set[str], set[str]]:
    """Return the ids that `patterns` name, and those that they match as globs.

    An id as written in YAML covers every scenario that its personas and rows expand to.
    """
    names_by_id = {key: (key, scenario.family or key) for key, scenario in store.scenarios.items()}
    named_ids: set[str] = set()
    glob_ids: set[str] = set()
    for pattern in patterns:
        if matched_ids := {key for key, names in names_by_id.items() if pattern in names}:
            named_ids |= matched_ids
        elif matched_ids := {
            key for key, names in names_by_id.items() if any(fnmatchcase(name, pattern) for name in names)
        }:
            glob_ids |= matched_ids
        else:
            suggestion = format_suggestion(pattern, store.scenarios)
            raise SetupError(f'--waive "{pattern}" matches no scenario of run {store.id}. {suggestion}')
    return named_ids, glob_ids


def _validate_run(proposal: BaselineProposal) -> None:
    gate_input, result = proposal.gate_input, proposal.result
    prefix = f"Run {result.run} was not accepted"
    if result.setup_errors:
        raise SetupError(_format_refusal(f"{prefix}: it has a setup error.", result.setup_errors))
    explanations = {scenario.id: f"{scenario.id}: {scenario.why}" for scenario in result.scenarios}
    if critical := [explanations[key] for key, item in gate_input.evidence.items() if item.has_critical_failure]:
        raise AcceptRefusedError(_format_refusal(f"{prefix}: a critical failure cannot be waived.", critical))
    if unfinished := get_messages(result.diagnostics, DiagnosticCode.UNFINISHED, DiagnosticCode.UNSCORABLE):
        raise IncompleteError(_format_refusal(f"{prefix}: it is incomplete.", unfinished))
    if errors := [explanations[scenario.id] for scenario in result.scenarios if scenario.outcome == "error"]:
        fix = f"Retry them with: personagate run --rerun-errors {result.run}"
        raise IncompleteError(_format_refusal(f"{prefix}: it has errors. {fix}", errors))
    if not result.scenarios:
        raise SetupError(f"{prefix}: it has no scenarios. Join the shards with: personagate merge")


def _require_floor(proposal: BaselineProposal, *, before_top_up: bool) -> None:
    """With `before_top_up`, refuse only the scenarios that no top-up could lift to the floor."""
    floor, evidence = proposal.gate_input.policy.floor, proposal.gate_input.evidence
    failures = [
        f"{scenario_id}: passed {min(evidence[scenario_id].counts, update.counts, key=lambda counts: counts.rate)}"
        for scenario_id, update in proposal.updates.items()
        if update.needs_waiver
        and not proposal.is_waived(scenario_id)
        and (not before_top_up or update.counts.add_attempts(passed=update.top_up_count).is_below(floor))
    ]
    if failures:
        summary = (
            f"Run {proposal.result.run} was not accepted: it has {format_count(len(failures), 'scenario')} under "
            f"the floor of {floor * 100:g}%. Fix the agent, or accept them as known weaknesses with "
            "--waive ID, or with a glob such as --waive '*' for all that need it. If this pass rate is normal for "
            "your agent, lower gate.floor."
        )
        raise AcceptRefusedError(_format_refusal(summary, failures))


def _format_refusal(heading: str, items: Iterable[str]) -> str:
    return "\n  ".join([heading, *items])


def _get_top_up_skip_reason(project: Project, store: RunStore) -> str | None:
    if store.manifest.kind == "imported":
        return "the run was imported"
    if store.control:
        return "the run has a control"
    target = project.variants.get(store.manifest.variant or "", project.settings.target)
    if "production" in (store.manifest.environment, target and target.environment):
        return "the agent is in production"
    return None


async def _top_up(project: Project, store: RunStore, totals: dict[str, int], options: RunOptions) -> str | None:
    """Run attempts up to `totals`. Return the skip reason if the agent or a model was unavailable."""
    depth = format_count(project.settings.gate.depth, "attempt")
    options.progress.note(f"Topping up to {depth}: {format_list(list(totals))}.")
    try:
        _require_same_target(project.with_variant(store.manifest.variant), store)
        stop = await top_up_run(project, store, totals, options)
    except (ServiceUnavailableError, SetupError) as error:
        stop = create_stop_reason(error)
    if stop is None:
        return None
    if stop.kind == "outage":
        return f"of an outage ({stop.message.rstrip('.')})"
    if stop.kind == "setup":
        raise SetupError(f"The run could not be topped up. {stop.message}\n{_AS_IS_HINT}")
    raise IncompleteError(f"{stop.message} The top-up so far is saved: run accept again. {_AS_IS_HINT}")


def _require_same_target(project: Project, store: RunStore) -> None:
    if project.target.environment != store.manifest.environment:
        raise SetupError(f"It tested {store.manifest.environment}, and the target is {project.target.environment}.")
    if not has_same_address(project, store):
        raise SetupError("It tested an agent at another address than the target's.")


def _write_files(project: Project, store: RunStore, proposal: BaselineProposal, audit_entry: AuditEntry) -> list[str]:
    """Write the baseline, the examples and the audit entry. Return the paths to commit."""
    baseline = proposal.build_baseline(audit_entry)
    contents = {
        project.baseline_path.name: format_baseline(baseline).encode(errors="replace"),
        AUDIT_FILENAME: build_appended_content(project.root / AUDIT_FILENAME, format_json_lines([audit_entry])),
        EXAMPLES_FILENAME: format_json_lines(_iter_examples(project, store, proposal.gate_input, baseline)),
    }
    contents[".gitattributes"] = build_git_attributes(project.root / ".gitattributes", contents)
    commit_files(project.root, contents)
    return [(Path(project.config_option or "").parent / name).as_posix() for name in contents]


def _iter_examples(
    project: Project, store: RunStore, gate_input: GateInput, baseline: Baseline
) -> Iterator[PassingExample]:
    """Existing examples are kept, to minimize diffs. Production and imported conversations are never stored."""
    existing = read_examples(project.root)
    is_shareable = store.manifest.kind == "played" and store.manifest.environment != "production"
    for scenario_id, entry in sorted(replace(gate_input.view, baseline=baseline).entries.items()):
        if example := existing.get((scenario_id, entry.scenario_fingerprint)):
            yield example
        elif is_shareable and (tally := gate_input.tally.scenarios.get(scenario_id)):
            passes = [attempt for attempt in tally.attempts if attempt.status == "pass"]
            if shortest := min(passes, key=lambda attempt: len(attempt.latencies), default=None):
                turns = store.read_transcript(shortest.key).turns[:MAX_EXAMPLE_TURNS]
                excerpts = [(_make_excerpt(turn.user or ""), _make_excerpt(turn.text)) for turn in turns]
                has_tools = any(turn.tools is not None for turn in turns)
                tools = [list(map(_make_call_excerpt, turn.tools or ())) for turn in turns] if has_tools else None
                yield PassingExample(
                    id=scenario_id, scenario_fingerprint=entry.scenario_fingerprint, turns=excerpts, tools=tools
                )


def _make_call_excerpt(call: ToolCall) -> ToolCall:
    args, result = (map_strings(value, _make_excerpt) for value in (call.args, call.result))
    # A number can be a card number too, and only text is masked in place.
    is_result_kept = len(text := to_text(result)) <= MAX_EXAMPLE_VALUE_LENGTH and mask_personal_data(text) == text
    are_args_kept = mask_personal_data(text := to_text(args)) == text
    update = {"args": args if are_args_kept else {}, "result": result if is_result_kept else None}
    return call.model_copy(update=update | {"error": call.error and _make_excerpt(call.error)})


def _make_excerpt(message: str) -> str:
    return truncate_text(mask_personal_data(message), MAX_EXAMPLE_MESSAGE_LENGTH)
