"""Findings about a run other than its scenario results: setup errors, missing work, outages and notes."""

from collections import Counter
from collections.abc import Iterable, Iterator

from personagate.common.text import format_count, format_list, format_percent
from personagate.gate.inputs import GateInput
from personagate.gate.outages import find_errors
from personagate.records.result import Diagnostic, DiagnosticCode


def collect_diagnostics(gate_input: GateInput) -> list[Diagnostic]:
    """Return every finding about `gate_input`. A setup error suppresses the findings that it would explain."""
    setup_errors = [Diagnostic(code=DiagnosticCode.SETUP_ERROR, message=text) for text in find_setup_errors(gate_input)]
    missing_work = [*_find_unfinished_work(gate_input), *_find_untested_scenarios(gate_input)]
    if setup_errors:
        return setup_errors + missing_work
    notes = [*_describe_control(gate_input), *_describe_evidence(gate_input), *_describe_execution(gate_input)]
    return [
        *missing_work,
        *find_errors(gate_input),
        *(Diagnostic(code=DiagnosticCode.NOTE, message=note) for note in notes),
    ]


def get_messages(diagnostics: Iterable[Diagnostic], *codes: DiagnosticCode) -> list[str]:
    """Return the messages of those `diagnostics` that have one of `codes`."""
    return [diagnostic.message for diagnostic in diagnostics if diagnostic.code in codes]


def find_setup_errors(gate_input: GateInput) -> Iterator[str]:
    """Yield a message for each problem that makes the exit code 2."""
    manifest, judge = gate_input.manifest, gate_input.judge
    yield from gate_input.tally.setup_errors
    if not gate_input.scenarios and not (manifest.shard and manifest.selected_count):
        fix = "Run it without --no-models." if manifest.skipped_ids else "Add a scenario."
        yield f"This run tested nothing: it has no runnable scenario. {fix}"
    if gate_input.settings.gate.require_validated and judge.used and not judge.validated:
        yield f"gate.require_validated is set, and the judge is unvalidated. {judge.why}"


def _format_resume_command(gate_input: GateInput) -> str:
    """Without the run's ID, the command would resume the latest run, which may be another."""
    return f"personagate run --resume {gate_input.manifest.id}"


def _find_unfinished_work(gate_input: GateInput) -> Iterator[Diagnostic]:
    manifest, tally, code = gate_input.manifest, gate_input.tally, DiagnosticCode.UNFINISHED
    judge_command = f"personagate judge {manifest.id}"
    missing_count = sum(scenario.unfinished_count for scenario in tally.scenarios.values())
    if gate_input.control and gate_input.policy.has_control:
        missing_count += sum(scenario.unfinished_count for scenario in gate_input.control.tally.scenarios.values())
    needs_only_judge = missing_count and tally.unjudged_count >= missing_count
    fix = f"Continue with: {judge_command if needs_only_judge else _format_resume_command(gate_input)}"
    if manifest.stop and manifest.stop.kind in ("budget", "interrupted"):
        yield Diagnostic(code=code, message=f"{manifest.stop.message} Finished attempts are saved. {fix}")
    elif missing_count and not manifest.stop:
        verb = "judge" if needs_only_judge else "finish"
        yield Diagnostic(
            code=code, message=f"The run has yet to {verb} {format_count(missing_count, 'attempt')}. {fix}"
        )
    yield from (Diagnostic(code=code, message=problem) for problem in gate_input.merge_problems)
    stored = gate_input.scenarios
    edited_ids = [
        scenario.id
        for scenario in gate_input.current_suite
        if scenario.id in stored and scenario.fingerprint != stored[scenario.id].fingerprint
    ]
    if manifest.kind == "played" and edited_ids:
        message = (
            f"The suite was edited after this run, which tested an earlier {format_list(edited_ids)}. "
            f"If only goals, criteria or checks changed, run: {judge_command}. Otherwise: personagate run"
        )
        yield Diagnostic(code=code, message=message, scenarios=edited_ids)
    elif gate_input.has_stale_verdicts:
        message = "The judge, gate.blocking or a Python check changed after this run, so its verdicts are out of date."
        yield Diagnostic(code=code, message=f"{message} Score it again with: {judge_command}")


def _find_untested_scenarios(gate_input: GateInput) -> Iterator[Diagnostic]:
    if added_ids := list(gate_input.added_ids):
        message = f"Added to the suite after this run, and not tested: {format_list(added_ids)}. Start a new run."
        yield Diagnostic(code=DiagnosticCode.SCENARIOS_ADDED, message=message, scenarios=added_ids)
    assessments = gate_input.analysis.assessments
    pending_ids = [key for key in gate_input.analysis.required_totals if not assessments[key].blocks]
    if pending_ids and not gate_input.manifest.stop:
        command = _format_resume_command(gate_input)
        message = f"More attempts are needed to confirm or clear {format_list(pending_ids)}. Run: {command}"
        yield Diagnostic(code=DiagnosticCode.UNCONFIRMED, message=message, scenarios=pending_ids)


def _describe_control(gate_input: GateInput) -> Iterator[str]:
    analysis, control = gate_input.analysis, gate_input.control
    if problem := gate_input.control_problem:
        yield f"The control could not be used, so the stored baseline decided. {problem}"
    if drifted_ids := [key for key, assessment in analysis.assessments.items() if assessment.change == "drifted"]:
        yield (
            f"Drifted on the deployed version too, and not blocking: {format_list(drifted_ids)}. Look for a change "
            "at a provider or in the test data, or record the loss with: "
            "personagate accept --by NAME --reason TEXT --waive '*'"
        )
        if control and control.manifest.address_fingerprint == gate_input.manifest.address_fingerprint:
            yield "The control has the same address as the candidate. Check that it really is the deployed version."
    if analysis.best_case.suite.has_drifted:
        yield "The suite as a whole is below its baseline on the deployed version too, so that does not block."


def _describe_evidence(gate_input: GateInput) -> Iterator[str]:
    gate, policy = gate_input.settings.gate, gate_input.policy
    is_executed = gate_input.manifest.kind == "played"
    if gate_input.baseline is None and is_executed:
        yield (
            f"There is no baseline, so each scenario only has to pass {format_percent(gate.floor)} of its attempts. "
            "Create one with: personagate accept --by NAME --reason TEXT"
        )
    assessments = gate_input.analysis.assessments.values()
    if (
        is_executed
        and not policy.max_attempts
        and any(
            item.status != "cleared" and item.rule != "critical" and not item.depends_on_errors for item in assessments
        )
    ):
        condition = "" if gate.confirm else "With gate.confirm above 0, "
        yield (
            "No confirmation attempts ran, so a failure by chance counts like a real one. "
            f"{condition}personagate run --resume would gather the evidence."
        )
    shallow_count = sum(
        item.baseline is not None and item.baseline.total < gate.depth for item in gate_input.evidence.values()
    )
    if shallow_count and not policy.has_control:
        yield (
            f"The baseline has under {gate.depth} attempts for {format_count(shallow_count, 'scenario')}. It detects "
            "only large drops, and the limit on false blocks assumes that unwaived scenarios truly meet gate.floor. "
            "personagate accept tops it up."
        )


def _describe_execution(gate_input: GateInput) -> Iterator[str]:
    tally = gate_input.tally
    yield from gate_input.manifest.notes
    if scenario_ids := [scenario_id for scenario_id, all_failed in tally.all_lookups_failed.items() if all_failed]:
        yield f'Every lookup returned "not found" in {format_list(scenario_ids)}. The test data may not exist.'
    if tally.retried_count:
        retried = format_count(tally.retried_count, "conversation")
        yield f"{retried} of {tally.conversation_count:,} ended in a fault and had to be retried."
    for is_imported, source in ((False, "a reviewer's"), (True, "an imported")):
        effects = Counter(
            item.label_effect for item in tally.labelled if gate_input.has_imported_label(item.key) == is_imported
        )
        if effects["confirmed"] or effects["overruled"]:
            confirmed = format_count(effects["confirmed"], "verdict")
            author = "Imported labels" if is_imported else "Reviewers"
            yield f"{author} confirmed {confirmed} and overruled {effects['overruled']:,}."
        if count := effects["decided"]:
            verb = "has" if count == 1 else "have"
            yield f"{format_count(count, 'conversation')} {verb} {source} label and no judge verdict."
    if disputed_count := sum(item.label_effect == "disputed" for item in tally.labelled):
        yield (
            f"Labels on {format_count(disputed_count, 'conversation')} changed nothing: reviewers tied, "
            "or passed a conversation that was interrupted or failed a critical check."
        )
    if shard := gate_input.manifest.shard:
        yield f"This is shard {shard[0]} of {shard[1]}. For the suite's decision, run: personagate merge"
