"""Decides whether the errors that left a release untested are an outage, which does not fail the job."""

from collections.abc import Collection, Iterator

from personagate.common.text import format_count, format_list
from personagate.gate.attribution import ErrorCause
from personagate.gate.inputs import GateInput
from personagate.records.result import Diagnostic, DiagnosticCode

_OUTAGE_CAUSES = frozenset({"agent_outage", "agent_unreachable", "model_outage"})


def list_untested_ids(gate_input: GateInput) -> list[str]:
    """Return the scenarios whose errors keep the gate from shipping."""
    analysis = gate_input.analysis
    dependent_ids = {
        scenario_id
        for finding in gate_input.requirement_findings
        if finding.depends_on_errors
        for scenario_id in finding.result.scenarios
    }
    return [
        scenario_id
        for scenario_id, assessment in analysis.assessments.items()
        if _get_error_causes(gate_input, scenario_id)
        and (
            assessment.outcome == "error"
            or assessment.status == "pending"
            or analysis.suite_depends_on_errors
            or scenario_id in dependent_ids
        )
    ]


def find_errors(gate_input: GateInput) -> Iterator[Diagnostic]:
    """Yield the errors that left scenarios untested, split into those that recur and those that an outage explains."""
    run_id, stop, untested_ids = gate_input.manifest.id, gate_input.manifest.stop, list_untested_ids(gate_input)
    # These would recur in every run, so they never exit 0.
    if unscorable := {key: reason for key in untested_ids if (reason := _find_recurring_error(gate_input, key))}:
        message = (
            f"Some conversations of {format_list(list(unscorable))} could not be scored or continued, and could hide "
            f"a failure. {next(iter(unscorable.values()))} Read them with: personagate show"
        )
        yield Diagnostic(code=DiagnosticCode.UNSCORABLE, message=message, scenarios=list(unscorable))
    if stop and stop.kind == "outage":
        yield Diagnostic(code=DiagnosticCode.OUTAGE, message=stop.message)
    if outage_ids := [key for key in untested_ids if key not in unscorable]:
        message = (
            f"Errors left {format_count(len(outage_ids), 'scenario')} untested or unconfirmed: "
            f"{format_list(outage_ids)}. Retry those attempts with: personagate run --rerun-errors {run_id}"
        )
        yield Diagnostic(code=DiagnosticCode.OUTAGE, message=message, scenarios=outage_ids)


def is_candidate_down(gate_input: GateInput) -> bool:
    """Return whether the control answers and the candidate does not, which blocks."""
    return gate_input.manifest.control_status == "available" and gate_input.tally.is_agent_down


def explain_unexcused_errors(gate_input: GateInput) -> str | None:
    """Return why the errors of an inconclusive run must fail the job, or None if `gate.on_error` lets them exit 0."""
    if (on_error := gate_input.settings.gate.on_error) != "auto":
        return None if on_error == "allow" else "gate.on_error is block, so an outage fails the job."
    cause_sets = [_get_error_causes(gate_input, scenario_id) for scenario_id in list_untested_ids(gate_input)]
    if any(causes.isdisjoint(_OUTAGE_CAUSES) for causes in cause_sets):
        return "These errors do not look like an outage, so the release counts as untested."
    causes = {cause for causes in cause_sets for cause in causes}
    if causes.isdisjoint({"agent_outage", "agent_unreachable"}) and not gate_input.tally.is_agent_down:
        return None
    return _explain_unexcused_agent_outage(gate_input, causes)


def _explain_unexcused_agent_outage(gate_input: GateInput, causes: Collection[ErrorCause]) -> str | None:
    manifest, baseline = gate_input.manifest, gate_input.accepted.baseline
    if control := gate_input.control:
        stop = control.manifest.stop
        if manifest.control_status == "available":
            has_outage = any(tally.error_causes & _OUTAGE_CAUSES for tally in control.tally.scenarios.values())
            return None if has_outage else "The control answered, so these errors are not an outage."
        if not (stop and stop.kind == "setup"):
            return None
    if "agent_unreachable" in causes and manifest.is_loopback:
        return "Nothing is listening at the agent's local address, which is not an outage. Start the agent."
    if not (baseline and baseline.scenarios):
        return "No baseline shows that this address has ever served the agent, so this is not an outage."
    if baseline.address_fingerprint not in (None, manifest.address_fingerprint):
        return "This is not the address that served the baseline, so this is not an outage. Check that it was deployed."
    return None


def _get_error_causes(gate_input: GateInput, scenario_id: str) -> set[ErrorCause]:
    causes = gate_input.tally.scenarios[scenario_id].error_causes
    if not causes and gate_input.control and gate_input.policy.has_control:
        control_tally = gate_input.control.tally.scenarios.get(scenario_id)
        return control_tally.error_causes if control_tally else set()
    return causes


def _find_recurring_error(gate_input: GateInput, scenario_id: str) -> str | None:
    """Return the reason of an error that comes from a conversation's content, the simulator or the judge."""
    tally = gate_input.tally.scenarios[scenario_id]
    has_outage = bool(tally.error_causes & _OUTAGE_CAUSES)
    for attempt in tally.attempts:
        is_model_mistake = attempt.fault.source == "simulator" if attempt.fault else attempt.error_cause == "other"
        if attempt.status == "error" and (attempt.error_cause == "content" or (is_model_mistake and not has_outage)):
            return attempt.reason or "No reason was recorded."
    return None
