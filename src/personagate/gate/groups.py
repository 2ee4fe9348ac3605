"""Pass rates by persona trait and by language."""

from collections.abc import Mapping
from typing import Literal

from personagate.config.scenario import Scenario
from personagate.gate.statistics import compute_mean_interval, compute_mean_rate
from personagate.gate.tally import ScenarioTally, compute_tested_share
from personagate.records.result import GroupResult


def compute_groups(scenarios: Mapping[str, Scenario], tallies: Mapping[str, ScenarioTally]) -> list[GroupResult]:
    """Return a result for each trait and language in `scenarios`, with the lowest pass rate first."""
    members: dict[tuple[Literal["trait", "language"], str], dict[str, ScenarioTally]] = {}
    for scenario_id, scenario in scenarios.items():
        for trait in scenario.traits:
            members.setdefault(("trait", trait), {})[scenario_id] = tallies[scenario_id]
        if scenario.language:
            members.setdefault(("language", scenario.language), {})[scenario_id] = tallies[scenario_id]
    groups = []
    for (kind, name), group in members.items():
        counts = [tally.counts for tally in group.values()]
        other_counts = [tally.counts for scenario_id, tally in tallies.items() if scenario_id not in group]
        interval, other_interval = compute_mean_interval(counts), compute_mean_interval(other_counts)
        groups.append(
            GroupResult(
                kind=kind,
                name=name,
                scenarios=list(group),
                passed=sum(item.passed for item in counts),
                failed=sum(item.failed for item in counts),
                pass_rate=compute_mean_rate(counts),
                interval=interval,
                tested_share=compute_tested_share(group.values()),
                other_pass_rate=compute_mean_rate(other_counts),
                is_worse=bool(interval and other_interval and interval[1] < other_interval[0]),
            )
        )
    return sorted(groups, key=lambda group: (group.pass_rate is None, group.pass_rate, group.kind, group.name))
