"""The two entry points of the gate: planning confirmation attempts, and deciding a run."""

from collections.abc import Iterator

from personagate.common.text import format_count, format_list
from personagate.gate.attempts import AttemptSummary, compute_mean_score, compute_median_latency
from personagate.gate.diagnostics import collect_diagnostics, find_setup_errors, get_messages
from personagate.gate.explanations import explain_assessment, explain_suite_regression
from personagate.gate.groups import compute_groups
from personagate.gate.inputs import GateInput
from personagate.gate.outages import explain_unexcused_errors, is_candidate_down, list_untested_ids
from personagate.gate.statistics import compute_mean_interval, compute_mean_rate, compute_pass_at_k, compute_pass_hat_k
from personagate.gate.tally import compute_tested_share
from personagate.gate.weakening import find_weakenings
from personagate.records.base import ModelUsage
from personagate.records.result import (
    AttemptResult,
    BaselineCounts,
    ControlCounts,
    ControlResult,
    DiagnosticCode,
    Overrule,
    Result,
    ScenarioResult,
)

_INCOMPLETE_CODES = (
    DiagnosticCode.UNFINISHED,
    DiagnosticCode.SCENARIOS_ADDED,
    DiagnosticCode.UNCONFIRMED,
    DiagnosticCode.UNSCORABLE,
)


def plan_confirmation(gate_input: GateInput) -> dict[str, int]:
    """Return the new attempt total of each scenario that more attempts could decide, by scenario id."""
    if not _can_plan(gate_input):
        return {}
    totals = gate_input.analysis.required_totals
    return {
        key: total.candidate
        for key, total in totals.items()
        if total.candidate > len(gate_input.evidence[key].outcomes)
    }


def plan_control(gate_input: GateInput) -> dict[str, int]:
    """Return the new total of control attempts for each scenario that needs more, by scenario id."""
    if not _can_plan(gate_input):
        return {}
    totals = gate_input.analysis.required_totals
    return {
        key: total.control
        for key, total in totals.items()
        if total.control > len(gate_input.evidence[key].control_outcomes)
    }


def _can_plan(gate_input: GateInput) -> bool:
    return not gate_input.manifest.stop and not any(find_setup_errors(gate_input))


def evaluate_gate(gate_input: GateInput) -> Result:
    """Return the decision for `gate_input`, with its reasons and statistics. Themes and examples are left empty."""
    result = _summarize_run(gate_input)
    diagnostics, analysis = result.diagnostics, gate_input.analysis
    result.setup_errors = get_messages(diagnostics, DiagnosticCode.SETUP_ERROR)
    result.incomplete = get_messages(diagnostics, *_INCOMPLETE_CODES)
    result.notes, outages = (
        get_messages(diagnostics, DiagnosticCode.NOTE),
        get_messages(diagnostics, DiagnosticCode.OUTAGE),
    )
    block_reasons = list(_iter_block_reasons(gate_input, result))
    is_undecided = any(item.outcome == "error" or item.status == "pending" for item in analysis.assessments.values())
    if block_reasons:
        result.decision = "block"
    elif result.scenarios and not (
        result.setup_errors
        or result.incomplete
        or is_undecided
        or analysis.required_totals
        or list_untested_ids(gate_input)
    ):
        result.decision, result.notes, outages = "ship", outages + result.notes, []
    elif outages and (reason := explain_unexcused_errors(gate_input)):
        result.incomplete += [*outages, reason]
    elif outages and not result.incomplete:
        result.outage = True
        result.notes.insert(
            0, "This release was not fully tested. An outage exits 0; to fail the job too, set gate.on_error: block"
        )
    if uncovered_ids := [requirement.id for requirement in result.requirements if requirement.status == "uncovered"]:
        result.notes.append(f"No scenario tests these requirements: {format_list(uncovered_ids)}.")
    result.reasons = list(dict.fromkeys([*result.setup_errors, *block_reasons, *result.incomplete, *outages]))
    result.exit_code = 2 if result.setup_errors else 1 if block_reasons else 3 if result.incomplete else 0
    return result


def _iter_block_reasons(gate_input: GateInput, result: Result) -> Iterator[str]:
    yield from (f"{scenario.id}: {scenario.why}" for scenario in result.scenarios if scenario.blocks)
    if is_candidate_down(gate_input):
        yield "The deployed version (the control) answers, and this release does not."
    for requirement in result.requirements:
        if requirement.blocks:
            yield f'The {requirement.kind} {requirement.id} ("{requirement.text}") is not met. {requirement.why}'
    if regression := gate_input.analysis.suite_regression:
        yield explain_suite_regression(regression, has_control=gate_input.policy.has_control)
    if result.weakened_blocks:
        yield (
            f"Tests were removed or made easier ({format_count(len(result.weakened), 'change')}), which needs a "
            "reviewer's approval. Once it is given, run with --allow-baseline-changes; in CI, add the approval label."
        )


def _summarize_run(gate_input: GateInput) -> Result:
    """Return an inconclusive result with every field that does not depend on the decision."""
    manifest, tally, control = gate_input.manifest, gate_input.tally, gate_input.control
    evidence, analysis, accepted = gate_input.evidence, gate_input.analysis, gate_input.accepted.baseline
    scenarios = [_build_scenario_result(gate_input, scenario_id) for scenario_id in evidence]
    counts = [scenario.counts for scenario in tally.scenarios.values()]
    attempts = [scenario.attempts for scenario in tally.scenarios.values()]
    weakenings = list(find_weakenings(gate_input))
    # A ref without a baseline has nothing to weaken, and the first baseline must be able to merge.
    needs_approval = bool(weakenings and accepted and accepted.ref and accepted.scenarios)
    agent_costs = [
        run.agent_cost for run in (tally, control.tally if control else None) if run and run.agent_cost is not None
    ]
    return Result(
        run=manifest.id,
        path=gate_input.run_path,
        config=gate_input.config_option,
        created=manifest.created,
        decision="inconclusive",
        exit_code=0,
        diagnostics=collect_diagnostics(gate_input),
        weakened=[change.message for change in weakenings],
        weakenings=weakenings,
        weakened_blocks=needs_approval and not manifest.allow_baseline_changes,
        weakened_approved=needs_approval and manifest.allow_baseline_changes,
        edits=[edit for diff in gate_input.accepted.diffs.values() for edit in diff.edits if manifest.kind == "played"],
        pass_rate=compute_mean_rate(counts),
        interval=compute_mean_interval(counts),
        baseline_pass_rate=compute_mean_rate(
            item.baseline for item in evidence.values() if item.baseline and item.counts.total
        ),
        broad_loss=analysis.suite_regression is not None,
        pass_hat_k=compute_pass_hat_k(counts),
        pass_at_k=compute_pass_at_k(counts),
        judge=gate_input.judge,
        scenarios=scenarios,
        skipped=manifest.skipped_ids,
        requirements=[finding.result for finding in gate_input.requirement_findings],
        agent_version=manifest.agent_version,
        variant=manifest.variant,
        conversations=tally.conversation_count,
        retried=tally.retried_count,
        voided=tally.voided_count,
        score=compute_mean_score(attempts),
        latency=compute_median_latency(attempts),
        agent_cost=sum(agent_costs) if agent_costs else None,
        cost=tally.usage + (control.tally.usage if control else ModelUsage()),
        attempts=sum(scenario.attempt_count for scenario in scenarios),
        passed=sum(scenario.passed for scenario in scenarios),
        failed=sum(scenario.failed for scenario in scenarios),
        errors=sum(scenario.errors for scenario in scenarios),
        unfinished=sum(scenario.unfinished for scenario in scenarios),
        tested_share=compute_tested_share(tally.scenarios.values()),
        suite_size=len({*manifest.suite_ids, *evidence}),
        false_block_rate=gate_input.policy.false_block_rate if gate_input.policy.max_attempts else None,
        control=_build_control_result(gate_input),
        drifted=[scenario.id for scenario in scenarios if scenario.change == "drifted"],
        suite_drifted=analysis.best_case.suite.has_drifted,
        groups=compute_groups(gate_input.scenarios, tally.scenarios),
        overrules=[_build_overrule(gate_input, item) for item in tally.labelled if item.label_effect == "overruled"],
    )


def _build_control_result(gate_input: GateInput) -> ControlResult | None:
    if (control := gate_input.control) is None:
        return None
    return ControlResult(
        used=gate_input.policy.has_control,
        why=gate_input.control_problem or "",
        conversations=control.tally.conversation_count,
        agent_version=control.manifest.agent_version,
    )


def _build_overrule(gate_input: GateInput, attempt: AttemptSummary) -> Overrule:
    labels = [label for label in gate_input.labels[attempt.key] if label.status == attempt.status]
    return Overrule(
        scenario=attempt.scenario_id,
        transcript=attempt.key,
        reviewers=[label.reviewer for label in labels],
        old_status="fail" if attempt.status == "pass" else "pass",
        new_status="pass" if attempt.status == "pass" else "fail",
        note=" ".join(filter(None, (label.note for label in labels))),
        imported=gate_input.has_imported_label(attempt.key),
    )


def _build_scenario_result(gate_input: GateInput, scenario_id: str) -> ScenarioResult:
    evidence, assessment = gate_input.evidence[scenario_id], gate_input.analysis.assessments[scenario_id]
    tally, counts = gate_input.tally.scenarios[scenario_id], evidence.counts
    baseline_counts = None
    if baseline := evidence.baseline:
        run_id = gate_input.view.entries[scenario_id].run_id
        baseline_counts = BaselineCounts(**baseline._asdict(), interval=baseline.interval, run=run_id)
    shows_error = not counts.failed and (assessment.outcome == "error" or assessment.depends_on_errors)
    causes = [attempt for attempt in tally.attempts if attempt.status == ("error" if shows_error else "fail")]
    cause = max(causes, key=lambda attempt: attempt.has_critical_failure).reason if causes else ""
    return ScenarioResult(
        id=scenario_id,
        outcome=assessment.outcome,
        passed=counts.passed,
        failed=counts.failed,
        errors=tally.error_count,
        unfinished=tally.unfinished_count,
        change=assessment.change,
        blocks=assessment.blocks,
        why=explain_assessment(evidence, assessment, gate_input.policy.floor, cause),
        rate=counts.rate if counts.total else None,
        interval=counts.interval if counts.total else None,
        before=baseline_counts,
        is_unconfirmed=assessment.status in ("pending", "undecided")
        and counts.failed > 0
        and assessment.change != "drifted",
        waived=evidence.waived,
        score=compute_mean_score([tally.attempts]),
        latency=compute_median_latency([tally.attempts]),
        attempts=[_build_attempt_result(gate_input, attempt) for attempt in tally.attempts],
        attempt_count=tally.attempt_count,
        tested_share=compute_tested_share([tally]),
        control=_build_control_counts(gate_input, scenario_id, prefer_failure=assessment.change == "drifted"),
    )


def _build_control_counts(gate_input: GateInput, scenario_id: str, *, prefer_failure: bool) -> ControlCounts | None:
    tally = gate_input.control.tally.scenarios.get(scenario_id) if gate_input.control else None
    if tally is None or not tally.attempts:
        return None
    scored = [attempt for attempt in tally.attempts if attempt.is_scored]
    example = max(scored, key=lambda attempt: (attempt.status == "fail") == prefer_failure, default=None)
    return ControlCounts(
        **tally.counts._asdict(), errors=tally.error_count, transcript=example.key if example else None
    )


def _build_attempt_result(gate_input: GateInput, attempt: AttemptSummary) -> AttemptResult:
    is_imported = gate_input.has_imported_label(attempt.key)
    return AttemptResult(
        transcript=attempt.key,
        status="error" if attempt.status == "unfinished" else attempt.status,
        reason=attempt.reason or ("It is not finished." if attempt.status == "unfinished" else ""),
        turn=attempt.turn,
        person=attempt.label_effect,
        label_source=None if not attempt.label_effect else "imported" if is_imported else "reviewer",
    )
