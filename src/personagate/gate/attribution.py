"""Attributes faults from the evidence of a whole run.

The runner records what it observes while a fault happens: whether other requests were answered, whether a timeout
recurred without load, and the result of a probe request. This module draws the conclusions.

A gateway fault (502, 503, 504 or a reset) says nothing about its cause. It is the agent's failure only if such faults
concentrate on a scenario or on a turn number, compared both with the rest of the run and with the probes. The probes
are sent at the time of the faults, so an outage that begins while one scenario runs alone is not blamed on it.
A scenario that crashes the whole agent makes its probes fail too, and is recognized by the repeated recoveries.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal

from personagate.gate.exact_tests import compute_fisher_p
from personagate.records.counts import Counts
from personagate.records.manifest import Manifest, StopReason
from personagate.records.transcript import Fault
from personagate.records.verdict import Verdict

type ErrorCause = Literal["agent_outage", "agent_unreachable", "model_outage", "content", "other"]
type GroupKey = str | int  # a scenario ID or a turn number

# Divided by the number of groups. It is small because the test is repeated as attempts are added.
CONCENTRATION_P_VALUE = 0.005
PROBE_P_VALUE = 0.1
MEMBER_P_VALUE = 0.01  # for one scenario of a set that is already known to attract the faults
# A scenario gets more attempts while its faults are this frequent and this unlikely to be evenly spread.
MIN_SUSPICIOUS_RATE = 0.15
SUSPICIOUS_P_VALUE, SUSPICIOUS_P_VALUE_WITHOUT_OTHER_FAULTS = 0.05, 0.35
ATTEMPT_INCREMENT, MAX_ATTEMPTS = 5, 40
MIN_CRASH_COUNT = 3  # separate outages, each followed by a recovery


@dataclass
class FaultCounts:
    """Gateway faults among the requests of one scenario, one turn number or the whole run."""

    conversations: int = 0
    requests: int = 0
    faults: int = 0
    answered_probes: int = 0
    failed_probes: int = 0
    fault_turns: set[int | None] = field(default_factory=set)

    def add_conversation(self, request_count: int, gateway_fault: Fault | None) -> None:
        self.conversations += 1
        self.requests += request_count
        if gateway_fault:
            self.faults += 1
            self.fault_turns.add(gateway_fault.turn)
            self.answered_probes += gateway_fault.probe_answered is True
            self.failed_probes += gateway_fault.probe_answered is False


@dataclass(frozen=True)
class FaultAttribution:
    """The conclusions about one run's faults.

    Attributes:
        concentrated: The groups whose gateway faults are the agent's failures.
        unresolved: The groups whose gateway faults may be concentrated, without enough evidence yet.
        unanswered: The groups that never got through, although the probes or the rest of the run did.
        disruptive: The groups that attract the faults and sometimes get through, but whose probes fail too. Either
            they crash the agent, or it became unstable while they ran alone.
        model_fault_ids: The scenarios on which a model fails, although it answers for the others.
        has_failed_probe: Whether a gateway fault also hit a request that belongs to no scenario.
        is_target_answering: Whether the agent answered anything that its faults can be compared with.
        final_fault_kinds: The kinds of the faults that no retry followed.
        stop: The run's stop reason.
    """

    concentrated: frozenset[GroupKey] = frozenset()
    unresolved: frozenset[GroupKey] = frozenset()
    unanswered: frozenset[GroupKey] = frozenset()
    disruptive: frozenset[GroupKey] = frozenset()
    model_fault_ids: frozenset[str] = frozenset()
    has_failed_probe: bool = False
    is_target_answering: bool = True
    final_fault_kinds: frozenset[str] = frozenset()
    stop: StopReason | None = None

    def is_agent_failure(self, scenario_id: str, fault: Fault | None) -> bool:
        """Return whether `fault` fails its attempt, even if the attempt was retried."""
        if fault is None:
            return False
        if fault.source == "agent":
            return self.is_target_answering
        keys = {scenario_id, fault.turn} & self.concentrated
        # A fault without a turn hit no message: it comes from a backend call, a trace or the start of a session.
        if fault.kind != "outage" or fault.turn is None or not keys:
            return False
        return fault.probe_answered is not False or bool(keys & self.unanswered)

    def classify_error(self, scenario_id: str, fault: Fault | None, judge_error: str | None) -> ErrorCause:
        """Return the cause of a transcript that is neither a pass nor a failure."""
        if judge_error == "refused" or (fault and fault.kind == "content"):
            return "content"
        if _is_model_fault(fault, judge_error):
            return "other" if scenario_id in self.model_fault_ids else "model_outage"
        keys = {scenario_id, fault.turn if fault else None}
        match fault and fault.kind:
            case "unreachable":
                return "agent_unreachable"
            case "outage" if keys & self.disruptive:
                return "content"  # so that no retry replaces it
            case "outage":
                is_suspected = not self.has_failed_probe and keys & (self.unresolved | self.concentrated)
                return "other" if is_suspected or keys & self.unanswered else "agent_outage"
            case "timeout" if self.classify_stop() == "agent_outage":
                return "agent_outage"
            case "stopped":
                return self.classify_stop() or "other"
        return "other"

    def classify_stop(self) -> ErrorCause | None:
        """Return the cause of the attempts that an outage prevented, or None if no outage stopped the run."""
        if self.stop is None or self.stop.kind != "outage":
            return None
        if self.stop.source == "model":
            return "model_outage"
        if "unreachable" in self.final_fault_kinds:
            return "agent_unreachable"
        if self.final_fault_kinds & {"outage", "timeout"}:
            return "agent_outage"
        return "other" if self.stop.source == "agent" else "model_outage"  # format 1 runs may have no source

    def plan_attempts(self, planned_attempts: Mapping[str, int], max_attempts: int) -> dict[str, int]:
        """Return a larger attempt total, up to `max_attempts`, for each scenario whose faults are unresolved."""
        max_attempts = min(max_attempts, MAX_ATTEMPTS)
        return {
            scenario_id: min(total + ATTEMPT_INCREMENT, max_attempts)
            for scenario_id, total in planned_attempts.items()
            if scenario_id in self.unresolved and total < max_attempts
        }


@dataclass
class FaultEvidence:
    """Accumulates a run's verdicts, in any order."""

    _total: FaultCounts = field(default_factory=FaultCounts)
    _groups: defaultdict[GroupKey, FaultCounts] = field(default_factory=lambda: defaultdict(FaultCounts))
    _final_faults: dict[tuple[str, int], tuple[int, str | None]] = field(default_factory=dict)  # retry, fault kind
    _model_uses: Counter[str] = field(default_factory=Counter)  # conversations, by scenario ID
    _model_faults: Counter[str] = field(default_factory=Counter)
    _has_reply: bool = False

    def add_verdict(self, verdict: Verdict) -> None:
        fault, attempt_id = verdict.fault, (verdict.scenario, verdict.attempt)
        if verdict.retry >= self._final_faults.get(attempt_id, (0, None))[0]:
            self._final_faults[attempt_id] = verdict.retry, fault.kind if fault else None
        self._has_reply |= fault is None or fault.kind == "missing_button" or (fault.turn or 0) > 1
        if _is_model_fault(fault, verdict.judge_error):
            self._model_faults[verdict.scenario] += 1
            self._model_uses[verdict.scenario] += 1
        elif verdict.usage.calls:
            self._model_uses[verdict.scenario] += 1
        gateway_fault = fault if fault and fault.kind == "outage" else None
        request_count = (gateway_fault.turn or 1) if gateway_fault else len(verdict.latencies)
        if not request_count:
            return
        self._total.add_conversation(request_count, gateway_fault)
        self._groups[verdict.scenario].add_conversation(request_count, gateway_fault)
        # Turn 1 is not a group: an outage that refuses new sessions hits only first messages.
        for turn in range(2, request_count + 1):
            self._groups[turn].add_conversation(1, gateway_fault if turn == request_count else None)

    def attribute_faults(self, manifest: Manifest) -> FaultAttribution:
        concentrated: set[GroupKey] = set()
        unresolved: set[GroupKey] = set()
        unanswered: set[GroupKey] = set()
        disruptive: set[GroupKey] = set()
        outage_source = (manifest.stop.source or "agent") if manifest.stop and manifest.stop.kind == "outage" else None
        has_recovered = outage_source != "agent"
        for key, group in self._groups.items():
            if not (group.answered_probes or (group.failed_probes and has_recovered)):
                continue
            p_value, probe_p_value = self._compute_p_values(group, is_scenario=isinstance(key, str))
            has_other_faults = self._total.faults > group.faults
            max_p_value = SUSPICIOUS_P_VALUE if has_other_faults else SUSPICIOUS_P_VALUE_WITHOUT_OTHER_FAULTS
            # In a small suite, the probes are the only comparison, and a few of them never give a low p-value.
            is_repeated = group.answered_probes > 1 and not (has_other_faults or group.failed_probes)
            is_significant = p_value <= CONCENTRATION_P_VALUE / len(self._groups)
            may_crash_agent = has_recovered and group.failed_probes >= MIN_CRASH_COUNT
            if may_crash_agent and group.faults == group.conversations and p_value <= SUSPICIOUS_P_VALUE:
                unanswered.add(key)
            if is_significant and (probe_p_value <= PROBE_P_VALUE or key in unanswered):
                concentrated.add(key)
            elif is_significant and may_crash_agent and group.failed_probes > 2 * group.answered_probes:
                disruptive.add(key)
            elif (p_value <= max_p_value or is_repeated) and group.faults >= MIN_SUSPICIOUS_RATE * group.conversations:
                unresolved.add(key)
        concentrated_ids, unresolved_ids = self._test_affected_scenarios()
        concentrated |= concentrated_ids
        unresolved |= unresolved_ids
        if self._total.answered_probes and not self._total.failed_probes:
            unanswered = {key for key, group in self._groups.items() if group.faults == group.conversations}
        if self._total.faults < self._total.conversations:  # otherwise more attempts have nothing to be compared with
            unresolved |= unanswered
        explained = {key for key, group in self._groups.items() if group.faults and group.fault_turns <= concentrated}
        # In a part of the suite, the runner's answered probes stand in for the scenarios that were not selected.
        is_partial_suite = len(manifest.planned_attempts) < len(manifest.suite_ids)
        return FaultAttribution(
            concentrated=frozenset(concentrated),
            unresolved=frozenset(unresolved - concentrated - explained),
            unanswered=frozenset(unanswered),
            disruptive=frozenset(disruptive - concentrated - explained),
            model_fault_ids=frozenset(() if outage_source == "model" else self._find_concentrated_model_faults()),
            has_failed_probe=self._total.failed_probes > 0,
            is_target_answering=self._has_reply or is_partial_suite,
            final_fault_kinds=frozenset(kind for _, kind in self._final_faults.values() if kind),
            stop=manifest.stop,
        )

    def _find_concentrated_model_faults(self) -> list[str]:
        total_faults, total_uses = self._model_faults.total(), self._model_uses.total()
        return [
            key
            for key, faults in self._model_faults.items()
            if _compare_rates(faults, self._model_uses[key], total_faults - faults, total_uses - self._model_uses[key])
            <= MEMBER_P_VALUE / len(self._model_uses)
        ]

    def _test_affected_scenarios(self) -> tuple[set[str], set[str]]:
        """Test the scenarios with faults as a set against those without. Return concentrated and unresolved IDs.

        Several scenarios with concentrated faults hide each other in a comparison with the whole rest of the run.
        """
        groups = {key: group for key, group in self._groups.items() if isinstance(key, str)}
        spared = {key: group for key, group in groups.items() if not group.faults}
        if not (self._total.answered_probes and 0 < len(spared) < len(groups) - 1):
            return set(), set()
        spared_conversations = sum(group.conversations for group in spared.values())
        affected = replace(
            self._total,
            conversations=self._total.conversations - spared_conversations,
            requests=self._total.requests - sum(group.requests for group in spared.values()),
        )
        p_value, probe_p_value = self._compute_p_values(affected, is_scenario=True, pools_probes=False)
        # The set was chosen by its results, so the p-value is multiplied by the number of sets of that size.
        corrected_p_value = Fraction(p_value) * math.comb(len(groups), len(spared))
        if corrected_p_value > SUSPICIOUS_P_VALUE_WITHOUT_OTHER_FAULTS:
            return set(), set()
        frequent_ids = {
            key for key, group in groups.items() if group.faults >= MIN_SUSPICIOUS_RATE * group.conversations
        }
        if corrected_p_value > CONCENTRATION_P_VALUE / len(groups) or probe_p_value > PROBE_P_VALUE:
            needs_reference = frequent_ids and spared_conversations < affected.conversations
            return set(), frequent_ids | (set(spared) if needs_reference else set())
        return {
            key
            for key in frequent_ids
            if _compare_rates(groups[key].faults, groups[key].conversations, 0, spared_conversations) <= MEMBER_P_VALUE
        }, frequent_ids

    def _compute_p_values(
        self, group: FaultCounts, *, is_scenario: bool, pools_probes: bool = True
    ) -> tuple[float, float]:
        """Return the p-values of the group's fault rate against the rest of the run, and against its probes."""
        # Simultaneous faults can have one cause, and only one of them is probed. Scaling the group to its probed
        # faults keeps its rate and counts each cause once.
        sample_count = group.answered_probes + group.failed_probes
        scale = sample_count / group.faults
        requests, conversations = round(group.requests * scale), round(group.conversations * scale)
        other_faults = self._total.faults - group.faults
        # If nothing else has faulted, the probes add to the comparison, which a small suite needs.
        extra_count = group.answered_probes if pools_probes and not (other_faults or group.failed_probes) else 0
        other_requests = self._total.requests - group.requests + extra_count
        p_value = _compare_rates(sample_count, requests, other_faults, other_requests)
        if is_scenario:
            # An outage may hit each request or each session equally. Scenarios differ in length, so test both.
            other_conversations = self._total.conversations - group.conversations + extra_count
            p_value = max(p_value, _compare_rates(sample_count, conversations, other_faults, other_conversations))
        return p_value, _compare_rates(sample_count, conversations, group.failed_probes, sample_count)


def _is_model_fault(fault: Fault | None, judge_error: str | None) -> bool:
    return fault.kind == "model" if fault else judge_error == "outage"


def _compare_rates(faults: int, trials: int, other_faults: int, other_trials: int) -> float:
    """Return the p-value for `faults / trials` exceeding `other_faults / other_trials`."""
    return compute_fisher_p(Counts(other_trials - other_faults, other_faults), Counts(trials - faults, faults))
