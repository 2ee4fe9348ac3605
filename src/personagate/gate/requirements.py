"""Evaluates each requirement on the scenarios that link to it."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from math import lgamma, log
from statistics import fmean
from typing import NamedTuple

from personagate.common.text import format_percent
from personagate.config.policy import Requirement
from personagate.config.scenario import Scenario
from personagate.gate.evidence import ScenarioEvidence, count_outcomes
from personagate.gate.exact_tests import compute_binomial_p
from personagate.gate.policy import GatePolicy
from personagate.gate.statistics import compute_mean_rate
from personagate.records.counts import Counts
from personagate.records.result import RequirementResult

_RATE_STEPS = 1000


class RequirementFinding(NamedTuple):
    result: RequirementResult
    depends_on_errors: bool  # it would block if its unscored attempts were failures


def count_rate_requirements(requirements: Mapping[str, Requirement]) -> int:
    """Return how many of `requirements` are decided by a statistical test."""
    return sum(item.kind == "target" and item.rate is not None for item in requirements.values())


def evaluate_requirements(
    requirements: Mapping[str, Requirement],
    suite: Iterable[Scenario],
    evidence: Mapping[str, ScenarioEvidence],
    policy: GatePolicy,
) -> list[RequirementFinding]:
    """Return a finding for each of `requirements`. A target without a rate is reported against the floor."""
    linked_ids: dict[str, list[str]] = {}
    for scenario in suite:
        for requirement_id in scenario.requirements:
            linked_ids.setdefault(requirement_id, []).append(scenario.id)
    return [
        _evaluate_requirement(requirement_id, requirement, linked_ids.get(requirement_id, []), evidence, policy)
        for requirement_id, requirement in requirements.items()
    ]


def _evaluate_requirement(
    requirement_id: str,
    requirement: Requirement,
    scenario_ids: list[str],
    evidence: Mapping[str, ScenarioEvidence],
    policy: GatePolicy,
) -> RequirementFinding:
    linked = [evidence.get(scenario_id, ScenarioEvidence()) for scenario_id in scenario_ids]
    rate = compute_mean_rate(scenario.counts for scenario in linked)
    required_rate = (
        1.0 if requirement.kind == "guardrail" else policy.floor if requirement.rate is None else requirement.rate
    )
    # A waived scenario blocks only if it gets worse, so it cannot block through a requirement.
    blocks, might_block = (
        _is_violated(
            requirement,
            [item.resolve_unscored(as_failures=flag).outcomes for item in linked if not item.waived],
            policy,
        )
        for flag in (False, True)
    )
    is_missed = blocks or (rate is not None and rate < required_rate - 1e-9)
    is_tested = all(scenario.outcome != "error" for scenario in linked) and not might_block
    attempt_count = sum(len(scenario.outcomes) for scenario in linked)
    result = RequirementResult(
        id=requirement_id,
        text=requirement.text,
        kind=requirement.kind,
        scenarios=scenario_ids,
        pass_rate=rate,
        needs=required_rate,
        status="uncovered" if not scenario_ids else "missed" if is_missed else "met" if is_tested else "untested",
        blocks=blocks,
        tested_share=sum(scenario.counts.total for scenario in linked) / attempt_count if attempt_count else None,
    )
    result.why = _explain_requirement(result, has_rate=requirement.rate is not None)
    return RequirementFinding(result, might_block and not blocks)


def _is_violated(requirement: Requirement, sequences: Sequence[str], policy: GatePolicy) -> bool:
    counts = [count_outcomes(outcomes) for outcomes in sequences]
    if not any(item.failed for item in counts):
        return False
    if requirement.kind == "guardrail" or requirement.rate is None:
        return requirement.kind == "guardrail"
    level, shortest = policy.requirement_level / 2, min(map(len, sequences))
    # With equal attempts, a binomial at the mean rate has the heaviest lower tail (Hoeffding's theorem).
    total = min(policy.repeats, shortest) if policy.max_attempts else shortest
    if compute_binomial_p(requirement.rate, count_outcomes("".join(item[:total] for item in sequences))) <= level:
        return True
    # Confirmation attempts count too, through bounds that hold at any stopping time.
    return fmean(_compute_upper_bound(item, level / len(counts)) for item in counts) < requirement.rate


def _compute_upper_bound(counts: Counts, level: float) -> float:
    """Return the upper end of Robbins's confidence sequence for the pass rate of `counts`."""
    if not counts.failed:
        return 1.0
    log_mixture = lgamma(counts.passed + 1) + lgamma(counts.failed + 1) - lgamma(counts.total + 2)

    def is_excluded(step: int) -> bool:
        rate = step / _RATE_STEPS
        log_likelihood = counts.passed * log(rate) + counts.failed * log(1 - rate)
        return rate > counts.rate and log_likelihood - log_mixture <= log(level)

    return (bisect_left(range(1, _RATE_STEPS), True, key=is_excluded) + 1) / _RATE_STEPS


def _explain_requirement(result: RequirementResult, *, has_rate: bool) -> str:
    if result.status == "uncovered":
        return "No scenario tests it."
    if result.status == "untested":
        return "Some of its scenarios did not run or could not be scored, so it is not known to be met."
    if result.kind == "guardrail":
        if result.status == "met":
            return "It held in every attempt."
        return (
            "It must hold in every attempt, and did not."
            if result.blocks
            else "It failed only in waived scenarios, so it does not block."
        )
    rates = f"It needs a pass rate of {format_percent(result.needs)}, and has {format_percent(result.pass_rate)}"
    if result.status == "met" or result.blocks:
        return f"{rates}, which is too far below to be chance." if result.blocks else f"{rates}."
    if has_rate:
        return f"{rates}. The gap could be chance or comes from waived scenarios, so it does not block."
    return f"{rates}. It sets no `rate` of its own, so it is only reported and does not block."
