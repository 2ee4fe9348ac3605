"""Detects setup errors that only show across a whole run."""

from collections import Counter

from personagate.common.text import truncate_text
from personagate.records.manifest import Manifest
from personagate.records.transcript import AGENT_FAULT_KINDS, Fault
from personagate.records.verdict import TOOL_CALLS, Verdict

MAX_REPORTED_ERRORS = 5


class SetupErrorDetector:
    """Accumulates a run's verdicts one at a time, in any order."""

    def __init__(self) -> None:
        self._last_retries: dict[tuple[str, int], tuple[int, Fault | None]] = {}
        self._observed_inputs: set[str] = set()
        self._checks_by_missing_input: dict[str, str] = {}
        self.has_readable_vote = False
        self._judge_error: str | None = None

    def add_verdict(self, verdict: Verdict, *, decided_by_label: bool) -> None:
        """Record `verdict`. `decided_by_label` means that a reviewer supplied the status that the judge could not."""
        fault, attempt = verdict.fault, (verdict.scenario, verdict.attempt)
        # Only the last retry matters: an earlier fault may have been fixed since.
        if attempt not in self._last_retries or self._last_retries[attempt][0] < verdict.retry:
            self._last_retries[attempt] = verdict.retry, fault
        self.has_readable_vote |= any(vote.passed is not None for vote in verdict.votes)
        if verdict.judge_error == "unusable" and not decided_by_label:
            self._judge_error = next((vote.error for vote in verdict.votes if vote.error), verdict.reason)
        if verdict.has_visible_tools:
            self._observed_inputs.add(TOOL_CALLS)
        if fault and not verdict.latencies:
            return  # Without a reply, no input could have been observed.
        for check in verdict.checks:
            self._observed_inputs.update(set(check.required_inputs) - set(check.missing_inputs))
            # An input that an interrupted conversation lacks might have arrived on a later turn.
            if not fault or check.passed is False:
                for name in check.missing_inputs:
                    description = f'{verdict.scenario}: the check "{check.description}"'
                    self._checks_by_missing_input.setdefault(name, description)

    @property
    def has_only_agent_faults(self) -> bool:
        """Whether every attempt ended because the agent gave no valid reply."""
        kinds = {fault.kind if fault else None for _, fault in self._last_retries.values()} - {"stopped"}
        return bool(kinds) and kinds <= {*AGENT_FAULT_KINDS, "outage", "unreachable"}

    @property
    def unobserved_inputs(self) -> frozenset[str]:
        """The inputs that a check requires and that no reply in the run contained."""
        return frozenset(self._checks_by_missing_input.keys() - self._observed_inputs)

    def list_errors(self, manifest: Manifest, *, has_score: bool) -> list[str]:
        """Return a message for each setup error of the run of `manifest`. `has_score`: an attempt was scored."""
        if manifest.stop and manifest.stop.kind == "setup":
            return [manifest.stop.message]
        faults = [fault for _, fault in self._last_retries.values() if fault]
        errors = sorted({fault.detail for fault in faults if fault.kind == "setup"})[:MAX_REPORTED_ERRORS]
        # The few attempts before an early stop do not represent every scenario.
        if faults and len(faults) == len(self._last_retries) and not (errors or manifest.stop or has_score):
            errors = self._describe_total_failure(faults, has_working_control=manifest.control_status == "available")
        errors += [self._describe_unobserved_input(name) for name in sorted(self.unobserved_inputs)]
        if self._judge_error is not None and not self.has_readable_vote:
            errors.append(
                f"The judge never gave a usable vote: {truncate_text(self._judge_error, 300)} "
                "Check models.judge with: personagate doctor, then run: personagate judge"
            )
        return errors

    def _describe_total_failure(self, faults: list[Fault], *, has_working_control: bool) -> list[str]:
        kind_counts = Counter(fault.kind for fault in faults)
        fault = max(faults, key=lambda fault: (kind_counts[fault.kind], fault.kind, fault.detail))
        if fault.source == "simulator":
            fix = "Set models.simulator to a stronger model, or script the turns."
            return [f"The simulator failed in every attempt: {fault.detail} {fix}"]
        if fault.kind in AGENT_FAULT_KINDS - {"timeout"} and not has_working_control:
            fix = "Check the agent and the target settings with: personagate doctor"
            return [f"The agent was reached, but no conversation completed: {fault.detail} {fix}"]
        return []

    def _describe_unobserved_input(self, name: str) -> str:
        fix = "Correct the path, or have the agent send that data."
        if name == TOOL_CALLS:
            fix = "Set target.tools to their path in the reply, or remove the check."
        return f"{self._checks_by_missing_input[name]} needs {name}, which no reply in this run contained. {fix}"
