"""The attempts to execute, their division into shards, and the work that a stored run still needs."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from personagate.common.text import compute_fingerprint
from personagate.config.scenario import Scenario
from personagate.records.transcript import Transcript
from personagate.storage.run_store import RunStore

type AttemptId = tuple[str, int]  # scenario ID, one-based attempt number


@dataclass(frozen=True)
class RunPlan:
    """Unredacted scenarios and their total attempt counts, both by scenario ID."""

    scenarios: Mapping[str, Scenario]
    attempt_counts: Mapping[str, int]

    def iter_attempts(self) -> Iterator[AttemptId]:
        """Yield attempts in order of attempt number, so that a run that stops early has sampled every scenario."""
        scenario_ids, number = list(self.attempt_counts), 1
        while scenario_ids := [name for name in scenario_ids if self.attempt_counts[name] >= number]:
            yield from ((scenario_id, number) for scenario_id in scenario_ids)
            number += 1


@dataclass
class PendingWork:
    """The execution state of a run.

    Attributes:
        finished: Attempts that must not be executed again.
        next_retry: The next retry index of each started attempt.
        unscored: The scenario ID of each stored transcript that still needs scoring, by key.
        audited: Attempts that the simulator audit has voided once.
    """

    finished: set[AttemptId] = field(default_factory=set)
    next_retry: dict[AttemptId, int] = field(default_factory=dict)
    unscored: dict[str, str] = field(default_factory=dict)
    audited: set[AttemptId] = field(default_factory=set)

    @classmethod
    def from_store(cls, store: RunStore, *, rerun_errors: bool = False) -> Self:
        """Read the state from `store`. With `rerun_errors`, attempts that ended in an error count as unfinished."""
        pending = cls()
        failed_attempts = set()
        # The result reflects the attribution of faults over the whole run, which can differ from a verdict.
        result = store.read_result() if rerun_errors else None
        statuses = (
            {attempt.transcript: attempt.status for s in result.scenarios for attempt in s.attempts} if result else {}
        )
        for key in store.list_keys():
            verdict = store.read_verdict(key)
            record = verdict or store.read_transcript(key)
            attempt_id = (record.scenario, record.attempt)
            has_judge_error = verdict and verdict.status == "error" and verdict.judge_error
            if not verdict or verdict.awaits_judge or (rerun_errors and has_judge_error):
                pending.unscored[key] = record.scenario
            if statuses.get(key, verdict and verdict.status) == "fail":
                failed_attempts.add(attempt_id)
            fault = record.fault
            if fault and fault.kind == "audited":
                pending.audited.add(attempt_id)
            if record.retry >= pending.next_retry.get(attempt_id, 0):
                pending.next_retry[attempt_id] = record.retry + 1
                is_error = (
                    fault and fault.kind != "content" and (fault.source != "agent" or statuses.get(key) == "error")
                )
                if record.retried or (rerun_errors and is_error):
                    pending.finished.discard(attempt_id)
                else:
                    pending.finished.add(attempt_id)
        pending.finished |= failed_attempts  # a retry must never replace a failure
        return pending

    def record_transcript(self, transcript: Transcript) -> None:
        """Update the state of the transcript's attempt after the transcript was saved."""
        attempt_id = transcript.scenario, transcript.attempt
        self.next_retry[attempt_id] = transcript.retry + 1
        if transcript.retried:
            self.finished.discard(attempt_id)
        else:
            self.finished.add(attempt_id)
        if transcript.fault and transcript.fault.kind == "audited":
            self.audited.add(attempt_id)

    def select_scenarios(self, scenario_ids: Container[str]) -> PendingWork:
        """Return a copy with only the work of `scenario_ids`."""
        return PendingWork(
            {attempt_id for attempt_id in self.finished if attempt_id[0] in scenario_ids},
            {attempt_id: retry for attempt_id, retry in self.next_retry.items() if attempt_id[0] in scenario_ids},
            {key: scenario_id for key, scenario_id in self.unscored.items() if scenario_id in scenario_ids},
            {attempt_id for attempt_id in self.audited if attempt_id[0] in scenario_ids},
        )

    def list_missing(self, plan: RunPlan) -> list[AttemptId]:
        """Return the attempts of `plan` that are not finished, in execution order."""
        return [attempt_id for attempt_id in plan.iter_attempts() if attempt_id not in self.finished]


def compute_shard(scenario_id: str, shard_count: int) -> int:
    """Return the one-based shard index. It depends only on the arguments, so adding a scenario moves no other."""
    return int(compute_fingerprint(scenario_id), 16) % shard_count + 1


def assign_shards(scenarios: Iterable[Scenario], shard_count: int) -> dict[str, int]:
    """Return the shard index by scenario ID.

    Locks hold within one process, so scenarios that share a lock, directly or transitively, get the same shard.
    """
    groups_by_lock: dict[str, tuple[set[str], set[str]]] = {}  # connected lock names and scenario IDs
    shards = {}
    for scenario in scenarios:
        shards[scenario.id] = compute_shard(scenario.id, shard_count)
        groups = [groups_by_lock.get(lock, ({lock}, set())) for lock in scenario.locks]
        locks, scenario_ids = max(groups, key=lambda group: len(group[1]), default=(set(), set()))
        scenario_ids.add(scenario.id)
        for other_locks, other_ids in groups:
            if other_ids is not scenario_ids:
                locks |= other_locks
                scenario_ids |= other_ids
        groups_by_lock |= dict.fromkeys(locks, (locks, scenario_ids))
    for scenario_ids in {id(group): group for _, group in groups_by_lock.values()}.values():
        shards |= dict.fromkeys(scenario_ids, compute_shard(min(scenario_ids), shard_count))
    return shards
