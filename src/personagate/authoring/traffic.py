"""Finds the topics of imported conversations, and the scenarios that cover them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from personagate.authoring.freeze import find_failed_keys
from personagate.authoring.steps import extract_steps, list_step_texts
from personagate.common.errors import SetupError
from personagate.common.text import to_text
from personagate.config.check_fields import SCENARIO_PLACEHOLDER
from personagate.config.scenario import Scenario
from personagate.records.base import RecordPart
from personagate.scoring.signals import detect_signals
from personagate.storage.run_store import RunStore, list_run_directories
lazy from personagate.authoring.clustering import TextClusters

OPENING_TURN_COUNT, OPENING_LENGTH = 6, 1_000  # The topic of a conversation appears early.
COVERAGE_SIMILARITY = 0.25  # Cosine similarity at which a scenario covers a cluster.
FAILURE_WEIGHT = 3  # A failure or a signal counts as this many additional conversations.


class Topic(RecordPart):
    """A cluster of conversations."""

    terms: list[str]
    conversations: int
    failed: int
    with_signals: int
    example: str  # The key of the transcript to draft from.
    covered_by: list[str] = Field(default_factory=list)
    drafted: list[str] = Field(default_factory=list)  # Scenarios that await approval.

    @property
    def weight(self) -> int:
        """The drafting priority."""
        return self.conversations + FAILURE_WEIGHT * (self.failed + self.with_signals)


class _ClusterMember(NamedTuple):
    key: str
    has_failed: bool
    has_signals: bool
    similarity: float = 0.0


def find_topics(store: RunStore, suite: Sequence[Scenario], drafts: Sequence[Scenario]) -> tuple[list[Topic], int]:
    """Return the topics in `store` by descending weight, and the number of unclustered conversations.

    Raises:
        SetupError: No transcript has a user message.
    """
    failed_keys, members, texts = find_failed_keys(store), [], []
    for transcript in store.iter_transcripts():
        turns = list_step_texts(extract_steps(transcript))
        # Text with placeholder syntax cannot be scripted verbatim.
        if turns and not transcript.retried and not SCENARIO_PLACEHOLDER.search(" ".join(turns)):
            has_signals = any(detect_signals(transcript))
            members.append(_ClusterMember(transcript.key, transcript.key in failed_keys, has_signals))
            texts.append(_join_opening(turns))
    if not texts:
        raise SetupError(f"Run {store.id} has no user messages. Import other conversations.")
    clusters = TextClusters(texts, [text for scenario in suite for text in _list_scenario_texts(scenario)])
    groups: dict[int, list[_ClusterMember]] = defaultdict(list)
    for member, (index, similarity) in zip(members, clusters.assign_texts(texts), strict=True):
        if index is not None:
            groups[index].append(member._replace(similarity=similarity))
    suite_ids, draft_ids = _group_scenario_ids(clusters, suite), _group_scenario_ids(clusters, drafts)
    topics = [
        Topic(
            terms=clusters.top_terms[index],
            conversations=len(group),
            failed=sum(member.has_failed for member in group),
            with_signals=sum(member.has_signals for member in group),
            example=max(group, key=_rank_example).key,
            covered_by=suite_ids[index],
            drafted=draft_ids[index],
        )
        for index, group in groups.items()
    ]
    topics.sort(key=lambda topic: (-topic.weight, topic.terms))
    return topics, len(members) - sum(topic.conversations for topic in topics)


def _rank_example(member: _ClusterMember) -> tuple[bool, int, float]:
    """Prefer members that are typical of the cluster, then those with failures and signals."""
    return member.similarity >= COVERAGE_SIMILARITY, member.has_failed + member.has_signals, member.similarity


def _join_opening(turns: Sequence[str]) -> str:
    return " ".join(turns[:OPENING_TURN_COUNT])[:OPENING_LENGTH]


def _list_scenario_texts(scenario: Scenario) -> list[str]:
    descriptions = (scenario.opening, scenario.want, scenario.goal, scenario.context)
    return [
        _join_opening([step.say or step.click or "" for step in scenario.steps]),
        _join_opening([to_text(part) for part in descriptions if part]),
    ]


def _group_scenario_ids(clusters: TextClusters, scenarios: Sequence[Scenario]) -> dict[int, list[str]]:
    pairs = [
        (scenario.family or scenario.id, text) for scenario in scenarios for text in _list_scenario_texts(scenario)
    ]
    scenario_ids: dict[int, list[str]] = defaultdict(list)
    for (name, _), (index, similarity) in zip(pairs, clusters.assign_texts([text for _, text in pairs]), strict=True):
        if index is not None and similarity >= COVERAGE_SIMILARITY and name not in scenario_ids[index]:
            scenario_ids[index].append(name)
    return scenario_ids


def find_traffic_run(runs_directory: Path, run_name: str | None) -> RunStore:
    """Return the run `run_name`, or the latest import if it is None. Raise SetupError if there is no such run."""
    if run_name and Path(run_name).is_file():
        raise SetupError(
            f"{run_name} is a file, not a run. For conversations, run: personagate import {run_name}. "
            f"For a policy, run: personagate draft --doc {run_name}"
        )
    if run_name:
        return RunStore.find_run(runs_directory, run_name)
    if not (imported_runs := list_imported_runs(runs_directory)):
        raise SetupError("Nothing has been imported. Run: personagate import FILE, or specify a run.")
    return imported_runs[-1]


def list_imported_runs(runs_directory: Path) -> list[RunStore]:
    """Return the imported runs in `runs_directory`, oldest first."""
    return [store for store in map(RunStore, list_run_directories(runs_directory)) if store.manifest.kind == "imported"]
