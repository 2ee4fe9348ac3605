"""Matches a baseline with the scenarios as they are now: what changed, and which counts still compare."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from personagate.common.severity import SEVERITIES
from personagate.config.scenario import Scenario
from personagate.gate.evidence import ScenarioEvidence
from personagate.gate.scenario_diff import ScenarioDiff, diff_scenario
from personagate.records.baseline import Baseline, BaselineEntry
from personagate.records.counts import Counts


@dataclass(frozen=True, kw_only=True)
class BaselineView:
    baseline: Baseline | None
    scenarios: Mapping[str, Scenario]
    check_sources: Mapping[str, Mapping[str, str]]  # fingerprints of `python:` checks, by scenario id and reference
    judge_fingerprint: str | None
    blocking_severities: Sequence[str]  # most severe first
    # The accepted run's counts under the current judge, by scenario id.
    rejudged_counts: Mapping[str, Counts] = frozendict()

    @cached_property
    def entries(self) -> dict[str, BaselineEntry]:
        """One entry per id. Of the duplicates that a git merge left, the latest best match is used."""

        def rank_entry(entry: BaselineEntry) -> tuple[bool, bool, str]:
            scenario = self.scenarios.get(entry.id)
            is_same_text = scenario is None or scenario.fingerprint == entry.scenario_fingerprint
            return is_same_text, scenario is None or not self.has_other_scoring(entry), entry.accepted_at

        return {entry.id: entry for entry in sorted(self.baseline.scenarios if self.baseline else [], key=rank_entry)}

    @cached_property
    def diffs(self) -> dict[str, ScenarioDiff]:
        return {
            key: diff_scenario(self.entries[key], scenario, self.check_sources.get(key, {}), self.blocking_severities)
            for key, scenario in self.scenarios.items()
            if key in self.entries
        }

    def get_judge_fingerprint(self, scenario_id: str) -> str | None:
        """Return the fingerprint of the judge that scores a scenario, or None if only checks score it."""
        scenario = self.scenarios[scenario_id]
        return None if scenario.all_checks and not scenario.is_judged else self.judge_fingerprint

    def has_other_scoring(self, entry: BaselineEntry) -> bool:
        """Return whether `entry` was measured by another judge, or with other blocking severities."""
        judges = {entry.judge_fingerprint, self.get_judge_fingerprint(entry.id)}
        if entry.scenario_fingerprint != self.scenarios[entry.id].fingerprint:
            judges.discard(None)  # An edit added the first or removed the last judged assertion.
        return len(judges) > 1 or entry.blocking_severities != list(self.blocking_severities)

    def list_rescored_entries(self) -> list[BaselineEntry]:
        """Return the entries of existing scenarios for which `has_other_scoring` holds."""
        return [entry for key, entry in self.entries.items() if key in self.scenarios and self.has_other_scoring(entry)]

    def is_edited(self, scenario_id: str) -> bool:
        """Return whether the scenario, or the source of one of its checks, differs from its entry."""
        entry = self.entries[scenario_id]
        is_same_text = entry.scenario_fingerprint == self.scenarios[scenario_id].fingerprint
        return not is_same_text or bool(self.diffs[scenario_id].weakenings)

    def get_added_assertions(self, scenario_id: str) -> set[int | str]:
        """Return the assertions of a scenario that its baseline counts did not include."""
        return self.diffs[scenario_id].added_assertions if scenario_id in self.diffs else set()

    def get_evidence(self, scenario_id: str) -> ScenarioEvidence:
        """Return what the baseline knows about a scenario, without any attempts."""
        if (entry := self.entries.get(scenario_id)) is None:
            return ScenarioEvidence(mismatch="new")
        evidence = ScenarioEvidence(mismatch="edited" if self.is_edited(scenario_id) else None)
        if not self.diffs[scenario_id].is_comparable:
            return evidence
        evidence = evidence._replace(waived=entry.waived)
        if not self.has_other_scoring(entry):
            return evidence._replace(baseline=entry.counts, anchor=entry.anchor_counts)
        if counts := self.rejudged_counts.get(scenario_id):
            return evidence._replace(baseline=counts)
        return evidence._replace(mismatch=evidence.mismatch or "unknown")


def sort_severities(severities: Collection[str]) -> list[str]:
    """Return the distinct `severities`, most severe first."""
    return [severity for severity in reversed(SEVERITIES) if severity in severities]
