"""Applies the scenario tests and the suite-level test to a run, and plans the attempts that they still need.

Errors never prove a regression and never hide one. A block must hold with every unscored attempt counted as a pass,
and shipping must hold with every one counted as a failure.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import inf
from typing import NamedTuple

from personagate.gate.evidence import Finding, ScenarioAssessment, ScenarioEvidence, count_outcomes
from personagate.gate.exact_tests import compute_fisher_p
from personagate.gate.policy import GatePolicy
from personagate.gate.scenario_tests import is_selected, run_scenario_tests
from personagate.gate.statistics import compute_bayes_factor
from personagate.gate.suite import SuiteFinding, SuiteRegression, run_suite_test
from personagate.records.result import Change

# These only choose the label of a scenario that does not block.
IMPROVEMENT_P, DRIFT_FACTOR = 0.01, 3.0


class _Findings(NamedTuple):
    scenarios: dict[str, Finding]
    suite: SuiteFinding


class AttemptTotals(NamedTuple):
    candidate: int
    control: int


@dataclass(frozen=True)
class RunAnalysis:
    evidence: Mapping[str, ScenarioEvidence]
    policy: GatePolicy
    # The attempt number of the first unfinished attempt on either side, by scenario id. Control attempt k is
    # numbered like its pair, `policy.repeats` + k.
    first_unfinished: Mapping[str, int] = frozendict()

    @cached_property
    def best_case(self) -> _Findings:
        return self._run_tests(as_failures=False)

    @cached_property
    def worst_case(self) -> _Findings:
        has_unscored = any(item.has_unscored for item in self.evidence.values())
        return self._run_tests(as_failures=True) if has_unscored else self.best_case

    @cached_property
    def assessments(self) -> dict[str, ScenarioAssessment]:
        return {scenario_id: self._assess_scenario(scenario_id) for scenario_id in self.evidence}

    @cached_property
    def suite_regression(self) -> SuiteRegression | None:
        """The combined drop of the scenarios that do not block individually."""
        findings = self.best_case
        other_ids = [key for key in self._scored_ids if not findings.scenarios[key].rule]
        if not findings.suite.regression or len(other_ids) == len(self._scored_ids):
            return findings.suite.regression
        others = [self.evidence[key].resolve_unscored(as_failures=False) for key in other_ids]
        return run_suite_test(others, self.policy).regression

    @property
    def blocks(self) -> bool:
        return bool(self.suite_regression) or any(finding.rule for finding in self.best_case.scenarios.values())

    @property
    def suite_depends_on_errors(self) -> bool:
        return bool(self.worst_case.suite.regression) and not self.best_case.suite.regression

    @cached_property
    def required_totals(self) -> dict[str, AttemptTotals]:
        """The totals for the next round, by id of each scenario that needs more attempts and has none unfinished."""
        totals = {}
        suite_findings = self._list_suite_stages()
        for scenario_id, evidence in self.evidence.items():
            if evidence.is_final or scenario_id in self.first_unfinished:
                continue
            findings: list[Finding | SuiteFinding] = [self.best_case.scenarios[scenario_id]]
            # More attempts can outweigh a few errors, but not a scenario that mostly has errors.
            if evidence.outcome != "error":
                findings += [self.worst_case.scenarios[scenario_id], *(suite_findings if evidence.baseline else ())]
            current = AttemptTotals(len(evidence.outcomes), len(evidence.control_outcomes))
            required = AttemptTotals(
                max(current.candidate, *(finding.required_attempts for finding in findings)),
                max(current.control, *(finding.required_control_attempts for finding in findings)),
            )
            if required != current:
                totals[scenario_id] = required
        return totals

    def _list_suite_stages(self) -> Collection[SuiteFinding]:
        """Return the suite findings whose next stage does not depend on an unfinished attempt."""
        previous_totals = {total: previous for previous, total in pairwise(self.policy.checkpoints)}
        first_unfinished = min(self.first_unfinished.values(), default=inf)
        return [
            finding
            for finding in (self.best_case.suite, self.worst_case.suite)
            if finding.required_attempts and first_unfinished > previous_totals[finding.required_attempts]
        ]

    def _run_tests(self, *, as_failures: bool) -> _Findings:
        policy, level = self.policy, self._control_level
        resolved = {key: item.resolve_unscored(as_failures=as_failures) for key, item in self.evidence.items()}
        findings = {key: run_scenario_tests(item, policy, level) for key, item in resolved.items()}
        # A scenario without a scored attempt is reported as untested, and says nothing about the others.
        return _Findings(findings, run_suite_test([resolved[key] for key in self._scored_ids], policy))

    @cached_property
    def _scored_ids(self) -> list[str]:
        return [key for key, item in self.evidence.items() if item.outcome != "error" or key in self.first_unfinished]

    @cached_property
    def _control_level(self) -> float:
        """The selected scenarios share the level. A shard cannot know how many the other shards selected."""
        policy = self.policy
        if policy.is_sharded or not policy.has_control:
            return policy.scenario_level
        selected_count = sum(
            is_selected(item.resolve_unscored(as_failures=True), policy) for item in self.evidence.values()
        )
        return policy.all_scenarios_level / max(selected_count, 1)

    def _assess_scenario(self, scenario_id: str) -> ScenarioAssessment:
        evidence = self.evidence[scenario_id]
        best, worst = self.best_case.scenarios[scenario_id], self.worst_case.scenarios[scenario_id]
        depends_on_errors = evidence.has_unscored and not best.rule and worst.status in ("pending", "confirmed")
        status = "pending" if depends_on_errors else best.status
        change = _classify_change(evidence, Finding(status, best.rule))
        return ScenarioAssessment(evidence.outcome, status, change, best.rule, depends_on_errors)


def _classify_change(evidence: ScenarioEvidence, finding: Finding) -> Change:
    baseline, counts = evidence.baseline, evidence.counts
    if baseline is None or finding.rule == "added_assertions":
        return evidence.mismatch or "new"
    if finding.rule:
        return "regressed" if baseline.passed or finding.rule == "critical" else "unknown"
    if evidence.outcome == "error" or finding.status == "pending":
        return "unknown"
    control = count_outcomes(evidence.control_outcomes)
    if (
        counts.is_below(baseline.rate)
        and control.is_below(baseline.rate)
        and compute_bayes_factor(baseline, counts.add_attempts(*control)) >= DRIFT_FACTOR
    ):
        return "drifted"
    if finding.status == "undecided":
        return "unknown"
    is_fixed = not baseline.passed and evidence.outcome == "pass"
    return (
        "improved" if is_fixed or compute_fisher_p(counts, baseline) <= IMPROVEMENT_P else evidence.mismatch or "same"
    )
