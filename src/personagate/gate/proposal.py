"""Computes the baseline and the audit entry that accepting a run would produce."""

from collections.abc import Collection, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cache, cached_property, partial

from personagate.common.text import format_count, format_list, format_percent, truncate_text
from personagate.gate.diagnostics import get_messages
from personagate.gate.evaluation import evaluate_gate
from personagate.gate.evidence import ScenarioEvidence
from personagate.gate.inputs import GateInput
from personagate.gate.pooling import BaselineUpdate, compute_baseline_update, find_blocking_rate
from personagate.gate.scenario_diff import list_scenario_parts
from personagate.gate.weakening import count_assertions, snapshot_settings
from personagate.records.acceptance import AcceptAction, AcceptedScenario
from personagate.records.audit import AuditEntry
from personagate.records.baseline import Baseline, BaselineEntry
from personagate.records.counts import Counts
from personagate.records.result import Decision, DiagnosticCode, Result


@dataclass(frozen=True)
class BaselineProposal:
    gate_input: GateInput
    audit_log: Sequence[AuditEntry]
    waiver_ids: Collection[str]  # named with --waive, and waived if they ever failed
    glob_waiver_ids: Collection[str]  # matched by a --waive pattern, and waived only if they need it

    @cached_property
    def result(self) -> Result:
        return evaluate_gate(self.gate_input)

    @cached_property
    def updates(self) -> dict[str, BaselineUpdate]:
        gate_input, analysis = self.gate_input, self.gate_input.analysis
        return {
            scenario_id: compute_baseline_update(
                evidence,
                analysis.assessments[scenario_id],
                gate_input.policy.floor,
                gate_input.settings.gate.depth,
                reset_action=self._get_reset_action(scenario_id),
                suite_regressed=analysis.suite_regression is not None or analysis.best_case.suite.has_drifted,
                already_counted=self._get_already_counted(scenario_id),
            )
            for scenario_id, evidence in gate_input.evidence.items()
        }

    def _get_reset_action(self, scenario_id: str) -> AcceptAction | None:
        view = self.gate_input.view
        if scenario_id not in view.entries:
            return "new"
        return (
            "edited"
            if view.is_edited(scenario_id)
            else "rescored"
            if view.has_other_scoring(view.entries[scenario_id])
            else None
        )

    @property
    def top_up_totals(self) -> dict[str, int]:
        """The attempt total that each scenario with too few attempts needs, by scenario id."""
        return {
            scenario_id: self.gate_input.tally.scenarios[scenario_id].allocated_count + update.top_up_count
            for scenario_id, update in self.updates.items()
            if update.top_up_count and not self._is_superseded(scenario_id)
        }

    def is_waived(self, scenario_id: str) -> bool:
        """Return whether the new entry is waived. A waiver lasts while it is needed, and not through a regression."""
        update = self.updates[scenario_id]
        if scenario_id in self.waiver_ids:
            return update.counts.failed > 0
        is_inherited = self.gate_input.evidence[scenario_id].waived and update.action != "lowered"
        return update.needs_waiver and (is_inherited or scenario_id in self.glob_waiver_ids)

    def _get_already_counted(self, scenario_id: str) -> Counts:
        entry = self.gate_input.view.entries.get(scenario_id)
        if entry and entry.run_id == self.gate_input.manifest.id:
            return Counts(*entry.run_counts) if entry.run_counts else entry.counts
        return self.gate_input.evidence[scenario_id].counts if self._was_accepted_earlier(scenario_id) else Counts()

    @cached_property
    def _first_accepted_at(self) -> str | None:
        source_ids = {self.gate_input.manifest.id, *self.gate_input.manifest.sources}
        return next((entry.at for entry in self.audit_log if source_ids & {entry.run, *entry.sources}), None)

    def _was_accepted_earlier(self, scenario_id: str) -> bool:
        entry, accepted_at = self.gate_input.view.entries.get(scenario_id), self._first_accepted_at
        is_other_run = entry is not None and entry.run_id != self.gate_input.manifest.id
        return bool(entry and is_other_run and accepted_at and accepted_at <= entry.accepted_at)

    def _is_superseded(self, scenario_id: str) -> bool:
        return self.updates[scenario_id].action == "pooled" and self._was_accepted_earlier(scenario_id)

    def build_audit_entry(self, *, accepted_at: str, by: str, reason: str, decision: Decision) -> AuditEntry:
        """Return the audit entry of this acceptance. `decision` is the gate's decision before any top-up."""
        manifest, result = self.gate_input.manifest, self.result
        return AuditEntry(
            at=accepted_at,
            by=by,
            reason=reason,
            run=manifest.id,
            sources=manifest.sources,
            tested_at=manifest.created,
            tested_by=manifest.started_by,
            agent_version=manifest.agent_version,
            variant=manifest.variant,
            environment=manifest.environment,
            decision=decision,
            pass_rate=result.pass_rate,
            scenarios=len(self.updates),
            judge=manifest.judge_fingerprint,
            judge_validated=result.judge.validated,
            requirements={requirement.id: requirement.pass_rate for requirement in result.requirements},
            waived=[scenario_id for scenario_id in self.updates if self.is_waived(scenario_id)],
            lowered=[scenario_id for scenario_id, update in self.updates.items() if update.action == "lowered"],
            removed=self._list_removed_ids(),
            weakened=result.weakened,
        )

    def _list_removed_ids(self) -> list[str]:
        """Only a run of the full suite removes entries, and only those of scenarios that no longer exist."""
        gate_input, manifest = self.gate_input, self.gate_input.manifest
        if manifest.only or manifest.shard or manifest.kind == "imported":
            return []
        known_ids = {*manifest.suite_ids, *gate_input.scenarios, *(item.id for item in gate_input.current_suite)}
        return sorted(gate_input.view.entries.keys() - known_ids)

    def build_baseline(self, audit_entry: AuditEntry) -> Baseline:
        """Return the new baseline, with its updated entries signed as in `audit_entry`."""
        gate_input, manifest = self.gate_input, self.gate_input.manifest
        replaced_ids = {*self.updates, *audit_entry.removed}
        previous = gate_input.baseline.scenarios if gate_input.baseline else []
        entries = [entry for entry in previous if entry.id not in replaced_ids]
        entries += [self._build_entry(scenario_id, audit_entry) for scenario_id in self.updates]
        repeats = manifest.repeats if manifest.kind == "played" else gate_input.settings.gate.repeats
        address = manifest.address_fingerprint or (
            gate_input.baseline.address_fingerprint if gate_input.baseline else None
        )
        return Baseline(address_fingerprint=address, settings=snapshot_settings(gate_input, repeats), scenarios=entries)

    def _build_entry(self, scenario_id: str, audit_entry: AuditEntry) -> BaselineEntry:
        gate_input, update = self.gate_input, self.updates[scenario_id]
        if self._is_superseded(scenario_id):
            return gate_input.view.entries[scenario_id].model_copy(update={"waived": self.is_waived(scenario_id)})
        scenario, view = gate_input.scenarios[scenario_id], gate_input.view
        run_counts = gate_input.evidence[scenario_id].counts
        return BaselineEntry(
            id=scenario_id,
            passed=update.counts.passed,
            failed=update.counts.failed,
            anchor=update.anchor,
            waived=self.is_waived(scenario_id),
            scenario_fingerprint=scenario.fingerprint,
            judge_fingerprint=view.get_judge_fingerprint(scenario_id),
            blocking_severities=list(view.blocking_severities),
            assertion_counts=count_assertions(scenario),
            requirements=scenario.requirements,
            run_id=audit_entry.run,
            run_counts=None if run_counts == update.counts else run_counts,
            accepted_by=truncate_text(audit_entry.by),
            reason=truncate_text(audit_entry.reason),
            accepted_at=audit_entry.at,
            parts=list_scenario_parts(scenario, view.check_sources[scenario_id]),
        )

    @cached_property
    def accepted_scenarios(self) -> list[AcceptedScenario]:
        gate, scenarios = self.gate_input.settings.gate, []
        has_control = self.gate_input.policy.has_control and gate.confirm > gate.repeats
        policy = replace(
            self.gate_input.policy, repeats=gate.repeats, max_attempts=gate.confirm, has_control=has_control
        )
        find_rate = cache(partial(find_blocking_rate, policy=policy))
        for scenario_id, update in self.updates.items():
            waived = self.is_waived(scenario_id)
            evidence = ScenarioEvidence(baseline=update.counts, anchor=update.anchor, waived=waived)
            rate = find_rate(evidence)
            counts = update.counts._asdict()
            scenarios.append(
                AcceptedScenario(id=scenario_id, action=update.action, waived=waived, blocks_at=rate, **counts)
            )
        return scenarios

    def iter_notes(self, skip_reason: str | None) -> Iterator[str]:
        """Yield notes on what the new baseline can detect. `skip_reason` says why no top-up ran."""
        gate, scenarios = self.gate_input.settings.gate, self.accepted_scenarios
        yield from get_messages(self.result.diagnostics, DiagnosticCode.SCENARIOS_ADDED)
        shallow = {key: update.counts for key, update in self.updates.items() if update.counts.total < gate.depth}
        if shallow and not self.gate_input.control:
            scenario_id, counts = min(shallow.items(), key=lambda item: (item[1].total, -item[1].passed))
            cause = f", because {skip_reason}" if skip_reason else ""
            yield (
                f"The baseline is thin: under {gate.depth} attempts for {format_count(len(shallow), 'scenario')}"
                f"{cause}. It can detect a scenario that breaks, but not tell a small drop from chance: {counts} for "
                f"{scenario_id} fits a true rate as low as {format_percent(counts.interval[0])}. The limit on false "
                "blocks assumes that unwaived scenarios truly meet gate.floor. Later accepts add to the counts."
            )
        if not gate.confirm:
            yield "gate.confirm is 0, so a scenario that always passed blocks on its first failure."
        elif rates := [scenario.blocks_at for scenario in scenarios if scenario.blocks_at is not None]:
            lowest, highest = format_percent(min(rates)), format_percent(max(rates))
            weakest = "" if lowest == highest else f", and the least reliable one at {lowest}"
            yield f"The most reliable scenario now blocks at an observed pass rate of {highest} or less{weakest}."
        if gate.confirm and (undetectable_ids := [item.id for item in scenarios if item.blocks_at is None]):
            yield f"The pass rate is too low for any drop to be detected: {format_list(undetectable_ids)}."
        if declining_ids := [
            scenario_id
            for scenario_id, update in self.updates.items()
            if update.anchor and update.counts.rate < min(update.anchor.interval[0], update.anchor.rate - 0.05)
        ]:
            yield f"Declining over several accepts, so compared with their anchors: {format_list(declining_ids)}."
        if unneeded_ids := sorted(scenario_id for scenario_id in self.waiver_ids if not self.is_waived(scenario_id)):
            yield f"Not waived, since they never failed: {format_list(unneeded_ids)}."
