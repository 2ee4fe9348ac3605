"""How accepting a run updates a scenario's baseline counts, and what those counts can detect."""

from bisect import bisect_left
from typing import NamedTuple

from personagate.gate.evidence import FAIL, PASS, ScenarioAssessment, ScenarioEvidence
from personagate.gate.policy import GatePolicy
from personagate.gate.scenario_tests import run_scenario_tests
from personagate.records.acceptance import AcceptAction
from personagate.records.counts import Counts

MIN_ATTEMPTS_FOR_FLOOR = 20  # with this many attempts, the run's own pass rate must meet the floor
_NO_ATTEMPTS = Counts()


class BaselineUpdate(NamedTuple):
    action: AcceptAction
    counts: Counts
    anchor: Counts | None
    needs_waiver: bool
    top_up_count: int


def compute_baseline_update(
    evidence: ScenarioEvidence,
    assessment: ScenarioAssessment,
    floor: float,
    depth: int,
    *,
    reset_action: AcceptAction | None = None,
    suite_regressed: bool = False,
    already_counted: Counts = _NO_ATTEMPTS,
) -> BaselineUpdate:
    """Return a scenario's baseline after accepting `evidence`.

    Args:
        depth: The required number of attempts.
        reset_action: Set if the scenario or its scoring changed, so that its counts cannot be pooled.
        already_counted: What the baseline has from the same run.
    """
    counts, baseline, reference = evidence.counts, evidence.baseline, evidence.reference_counts
    shortfall, is_below_floor = max(depth - counts.total, 0), counts.is_below(floor)
    if baseline is None or reference is None:
        return BaselineUpdate(reset_action or "new", counts, None, is_below_floor, shortfall)
    # Only statistical evidence may discard pooled counts, never the rule for disabled confirmation.
    is_lower = (
        assessment.rule in ("baseline", "control")
        or assessment.change == "drifted"
        or (baseline.passed > 0 and not counts.passed)
    )
    if is_lower or (suite_regressed and counts.rate < reference.rate):
        return BaselineUpdate("lowered", counts, None, is_below_floor, shortfall)
    if reset_action or assessment.change == "improved":
        return BaselineUpdate(reset_action or "raised", counts, None, is_below_floor, shortfall)
    previous = baseline.add_attempts(-already_counted.passed, -already_counted.failed)
    pooled = previous.add_attempts(*counts)
    anchor = evidence.anchor or (previous if previous.total >= max(depth, 1) else None)
    # A long history must not hide a current pass rate below the floor.
    is_informative = assessment.status != "cleared" or counts.total >= MIN_ATTEMPTS_FOR_FLOOR
    needs_waiver = pooled.is_below(floor) or (is_informative and is_below_floor)
    top_up_count = shortfall if assessment.status == "pending" or assessment.blocks else max(depth - pooled.total, 0)
    return BaselineUpdate("pooled", pooled, anchor, needs_waiver, top_up_count)


def find_blocking_rate(evidence: ScenarioEvidence, policy: GatePolicy) -> float | None:
    """Return the highest pass rate that blocks against the baseline of `evidence` after confirmation, if any does."""
    total = policy.checkpoints[-1]
    control_outcomes = _spread_outcomes(evidence.baseline.rate if evidence.baseline else 1, total - policy.repeats)

    def is_accepted(passed: int) -> bool:
        final = evidence._replace(outcomes=_spread_outcomes(passed / total, total), control_outcomes=control_outcomes)
        return run_scenario_tests(final, policy, policy.scenario_level).status != "confirmed"

    passed = bisect_left(range(total + 1), True, key=is_accepted) - 1
    return passed / total if passed >= 0 and policy.max_attempts else None


def _spread_outcomes(rate: float, total: int) -> str:
    """Return `total` outcomes at the pass `rate`, with the failures evenly spaced."""
    return "".join(
        PASS if int((index + 1) * rate + 1e-9) > int(index * rate + 1e-9) else FAIL for index in range(total)
    )
