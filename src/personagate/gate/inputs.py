"""The single input of the gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from personagate.config.policy import Requirement
from personagate.config.scenario import Scenario
from personagate.config.settings import Settings
from personagate.gate.analysis import RunAnalysis
from personagate.gate.baseline_view import BaselineView
from personagate.gate.evidence import FAIL, NEW_FAIL, PASS, UNSCORED, ScenarioEvidence
from personagate.gate.policy import GatePolicy
from personagate.gate.requirements import RequirementFinding, count_rate_requirements, evaluate_requirements
from personagate.gate.scenario_tests import run_scenario_tests
from personagate.gate.tally import RunTally, ScenarioTally
from personagate.records.baseline import Baseline
from personagate.records.label import Label
from personagate.records.manifest import Manifest
from personagate.records.result import JudgeStatus


class ControlRun(NamedTuple):
    manifest: Manifest
    tally: RunTally


@dataclass(frozen=True, kw_only=True)
class GateInput:
    """Everything that a decision depends on, already read from disk. The properties are derived from the fields."""

    manifest: Manifest
    scenarios: Mapping[str, Scenario]  # as the run stored them
    tally: RunTally
    control: ControlRun | None
    labels: Mapping[str, Sequence[Label]]  # those that decide, by transcript key
    merge_problems: Sequence[str]
    accepted: BaselineView  # from --baseline-ref, or else from the working tree
    branch: BaselineView | None  # from the working tree, if `accepted` is from a git ref
    judge: JudgeStatus
    settings: Settings
    requirements: Mapping[str, Requirement]
    current_suite: Sequence[Scenario]  # as the files define it now, redacted like `scenarios`
    added_ids: Sequence[str]  # scenarios that the run's selection matches now, and that it did not know
    has_stale_verdicts: bool  # the scoring rules changed after the run was scored
    run_path: str
    config_option: str | None

    @property
    def view(self) -> BaselineView:
        """The baseline that the run is compared with: the branch's own, once its changes are approved."""
        return self.branch if self.branch and self.manifest.allow_baseline_changes else self.accepted

    @property
    def baseline(self) -> Baseline | None:
        return self.view.baseline

    @cached_property
    def control_problem(self) -> str | None:
        """Why the run's control cannot decide, if it has one."""
        if self.control is None:
            return None
        if self.manifest.control_status == "unavailable":
            stop = self.control.manifest.stop
            return stop.message if stop else "It did not answer."
        if self.manifest.confirmation_enabled and self.settings.gate.confirm > self.manifest.repeats:
            return next(iter(self.control.tally.setup_errors), None)
        return "It needs confirmation attempts: gate.confirm must be above gate.repeats."

    @cached_property
    def policy(self) -> GatePolicy:
        gate, manifest = self.settings.gate, self.manifest
        return GatePolicy(
            floor=gate.floor,
            repeats=manifest.repeats,
            max_attempts=gate.confirm if manifest.confirmation_enabled else 0,
            false_block_rate=gate.false_block_rate,
            scenario_count=manifest.selected_count or len(self.scenarios),
            rate_requirement_count=count_rate_requirements(self.requirements),
            has_control=self.control is not None and self.control_problem is None,
            is_sharded=manifest.shard[1] > 1 if manifest.shard else len(manifest.sources) > 1,
        )

    @cached_property
    def evidence(self) -> dict[str, ScenarioEvidence]:
        evidence = {}
        for scenario_id, tally in self.tally.scenarios.items():
            control_tally = self._control_tallies.get(scenario_id, ScenarioTally())
            added_assertions = self.view.get_added_assertions(scenario_id)
            item = self.view.get_evidence(scenario_id)._replace(
                outcomes=_list_outcomes(tally, added_assertions),
                # Both sides are compared on the baseline's assertions: the control may predate the added ones.
                control_outcomes=_list_outcomes(control_tally, added_assertions).replace(NEW_FAIL, PASS),
                has_critical_failure=tally.has_critical_failure,
            )
            is_final = tally.attempt_count > tally.planned_count and not self._needs_confirmation(item, tally)
            evidence[scenario_id] = item._replace(is_final=is_final)
        return evidence

    def _needs_confirmation(self, evidence: ScenarioEvidence, tally: ScenarioTally) -> bool:
        """Return whether `evidence` was unconfirmed before its top-up, which must not end its confirmation."""
        planned = evidence._replace(outcomes=evidence.outcomes[: tally.planned_count])
        finding = run_scenario_tests(
            planned.resolve_unscored(as_failures=False), self.policy, self.policy.scenario_level
        )
        return finding.status == "pending"

    @cached_property
    def analysis(self) -> RunAnalysis:
        first_unfinished: dict[str, int] = {}
        for offset, tallies in ((0, self.tally.scenarios), (self.manifest.repeats, self._control_tallies)):
            for scenario_id, tally in tallies.items():
                if tally.unfinished_numbers:
                    number = offset + tally.unfinished_numbers[0]
                    first_unfinished[scenario_id] = min(number, first_unfinished.get(scenario_id, number))
        return RunAnalysis(self.evidence, self.policy, first_unfinished)

    @cached_property
    def requirement_findings(self) -> list[RequirementFinding]:
        return evaluate_requirements(self.requirements, self.current_suite, self.evidence, self.policy)

    def has_imported_label(self, key: str) -> bool:
        """Return whether the labels that decide the transcript `key` came with an import, and not from a reviewer."""
        return any(label.queue == "imported" for label in self.labels.get(key, ()))

    @property
    def _control_tallies(self) -> Mapping[str, ScenarioTally]:
        return self.control.tally.scenarios if self.control and self.policy.has_control else {}


def _list_outcomes(tally: ScenarioTally, added_assertions: set[int | str]) -> str:
    outcomes = dict.fromkeys(range(1, tally.planned_count + 1), UNSCORED)
    for attempt in tally.attempts:
        if attempt.status == "fail":
            is_new = attempt.failed_assertions and attempt.failed_assertions <= added_assertions
            outcomes[attempt.attempt] = NEW_FAIL if is_new else FAIL
        else:
            outcomes[attempt.attempt] = PASS if attempt.status == "pass" else UNSCORED
    return "".join(outcomes.values())
