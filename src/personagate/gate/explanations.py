"""Explains the gate's findings in sentences that need no knowledge of statistics."""

from personagate.common.text import format_count, format_percent, truncate_text
from personagate.gate.evidence import NEW_FAIL, ScenarioAssessment, ScenarioEvidence, count_outcomes
from personagate.gate.suite import SuiteRegression

_SUBJECT_BY_MISMATCH = frozendict(new="New scenario", edited="Edited scenario", unknown="Scored by a changed judge")


def explain_assessment(evidence: ScenarioEvidence, assessment: ScenarioAssessment, floor: float, cause: str) -> str:
    """Describe `assessment`, followed by `cause`: the reason of the most representative failed attempt."""
    if assessment.outcome == "error":
        attempts = format_count(len(evidence.outcomes), "attempt")
        summary = f"{evidence.unscored_count:,} of {attempts} could not be scored"
    else:
        summary = _describe_counts(evidence) + _describe_finding(evidence, assessment, floor)
    return f"{summary}. {truncate_text(cause, 300)}" if cause else f"{summary}."


def _describe_counts(evidence: ScenarioEvidence) -> str:
    counts, baseline = evidence.counts, evidence.baseline
    if baseline is None:
        result = f"{counts.passed:,} of {format_count(counts.total, 'attempt')} passed"
        if counts.total > 1 and not (counts.passed and counts.failed):
            result = f"all {counts.total:,} attempts {'passed' if counts.passed else 'failed'}"
        return f"{_SUBJECT_BY_MISMATCH[evidence.mismatch or 'new']}: {result}"
    control = count_outcomes(evidence.control_outcomes)
    anchor_text = (
        f", and {evidence.anchor} when first accepted"
        if counts.failed and evidence.reference_counts != baseline
        else ""
    )
    control_text = f" (the control passed {control})" if control.total else ""
    return f"It passed {baseline} before{anchor_text}; now {counts}{control_text}"


def _describe_finding(evidence: ScenarioEvidence, assessment: ScenarioAssessment, floor: float) -> str:
    floor_text = f"the minimum pass rate of {floor * 100:g}% (gate.floor)"
    match assessment.rule:
        case "critical":
            return ", with a critical failure, which blocks however rare it is"
        case "floor":
            return f", which is under {floor_text}" if evidence.counts.passed else ""
        case "added_assertions":
            failures = format_count(evidence.outcomes.count(NEW_FAIL), "attempt")
            return f". Its added checks failed in {failures}, which puts them under {floor_text}"
        case "any_failure":
            return ", and without confirmation attempts that blocks"
        case "baseline" | "control":
            return ", a drop too large to be chance"
    if assessment.depends_on_errors and evidence.unscored_count:
        return f", and {evidence.unscored_count:,} more could not be scored, which could hide a problem"
    if assessment.status == "pending":
        return ", and confirmation ended before it could tell a real problem from chance"
    if assessment.change == "drifted":
        return ". The deployed version has dropped too, so this release is not blamed and it does not block"
    if assessment.status == "undecided":
        return ", which looks worse but could be chance, so it does not block"
    if assessment.change == "improved":
        return ", an improvement"
    if not evidence.counts.failed:
        return ""
    if evidence.waived:
        return ", and it is waived, so it blocks only if it gets worse"
    return ", which alone does not prove a drop" if evidence.baseline else f", which meets {floor_text}"


def explain_suite_regression(regression: SuiteRegression, *, has_control: bool) -> str:
    """Describe why `regression` blocks although no single scenario does."""
    return (
        f"The suite as a whole got worse: {format_count(regression.scenario_count, 'scenario')} passed "
        f"{format_percent(regression.reference_rate)} of the time {'on the control' if has_control else 'before'} and "
        f"{format_percent(regression.current_rate)} now, with {regression.worse_count:,} of them down. No single "
        "scenario proves it, but together the drop is too large to be chance."
    )
