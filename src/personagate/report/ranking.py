"""Order scenarios and attempts by how urgently they need attention."""

from personagate.common.text import truncate_text
from personagate.records.result import AttemptResult, Result, ScenarioResult


def is_notable(scenario: ScenarioResult) -> bool:
    """Return whether `scenario` blocks, is an unconfirmed regression, or did not pass every attempt."""
    return scenario.blocks or scenario.is_unconfirmed or scenario.outcome != "pass"


def rank_scenarios(result: Result) -> list[ScenarioResult]:
    """Return every scenario of `result`, the most severe first."""
    critical_ids = {name for theme in result.themes if theme.severity == "critical" for name in theme.scenarios}

    def get_sort_key(scenario: ScenarioResult) -> tuple[float, ...]:
        flags = (
            scenario.blocks,
            scenario.id in critical_ids,
            scenario.change == "regressed",
            scenario.outcome == "error",
        )
        return is_notable(scenario), *flags, scenario.is_unconfirmed, not scenario.waived, -(scenario.rate or 0)

    return sorted(result.scenarios, key=get_sort_key, reverse=True)


def list_notable_scenarios(result: Result) -> list[ScenarioResult]:
    """Return the scenarios that satisfy `is_notable`, the most severe first."""
    return [scenario for scenario in rank_scenarios(result) if is_notable(scenario)]


def group_scenarios(scenarios: list[ScenarioResult]) -> dict[str, list[ScenarioResult]]:
    """Split `scenarios` under the headings of the terminal and Markdown summaries, in display order."""
    groups: dict[str, list[ScenarioResult]] = {"Blocking": [], "Not tested": [], "Not blocking": []}
    for scenario in scenarios:
        title = "Blocking" if scenario.blocks else "Not tested" if scenario.outcome == "error" else "Not blocking"
        groups[title].append(scenario)
    return groups


def find_worst_attempt(scenario: ScenarioResult) -> AttemptResult | None:
    """Return a failed attempt, preferably the one cited by `scenario.why`, else an errored one, else None."""
    attempts = [attempt for attempt in scenario.attempts if attempt.status != "pass"]
    return min(attempts, key=lambda item: (item.status != "fail", not _get_cited_reason(scenario, item)), default=None)


def split_explanation(scenario: ScenarioResult) -> tuple[str, str]:
    """Split `scenario.why` into the gate's finding and the failure reason of the attempt that it cites."""
    attempt = find_worst_attempt(scenario)
    reason = _get_cited_reason(scenario, attempt) if attempt else ""
    return scenario.why.removesuffix(reason).strip(), reason


def _get_cited_reason(scenario: ScenarioResult, attempt: AttemptResult) -> str:
    reason = truncate_text(attempt.reason, 300)
    return reason if scenario.why.endswith(reason) else ""
