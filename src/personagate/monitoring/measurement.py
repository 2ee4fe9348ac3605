"""Measures pass rates for one `watch` pass, from production-safe scenarios or from newly imported traffic."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field

from personagate.common.errors import SetupError
from personagate.common.text import compute_fingerprint
from personagate.config.project import Project
from personagate.pipeline.judge import judge_run
from personagate.pipeline.options import RunOptions
from personagate.pipeline.run import run_suite
from personagate.pipeline.scoring_config import build_scoring_config
from personagate.records.base import ModelUsage, RecordPart
from personagate.records.manifest import StopReason
from personagate.records.transcript import Transcript
from personagate.scoring.signals import detect_signals
from personagate.storage.run_store import RunStore


class RateMeasurement(RecordPart):
    """One monitored pass rate."""

    name: str
    passed: int
    failed: int
    errors: int = 0
    usual: float | None = None  # The expected rate. None for traffic, where it is learned.
    critical: bool = False
    example: str = ""
    fingerprint: str = ""
    status: str = "ok"


class SignalRecord(RecordPart):
    """A signal, with the transcript key and turn number of the reply that caused it."""

    transcript: str
    kind: str
    turn: int
    text: str


@dataclass
class PassResult:
    """Everything that one watch pass measured."""

    store: RunStore | None = None
    measurements: list[RateMeasurement] = field(default_factory=list)
    signals: list[SignalRecord] = field(default_factory=list)
    stop: StopReason | None = None
    usage: ModelUsage = field(default_factory=ModelUsage)


async def measure_scenarios(project: Project, options: RunOptions) -> PassResult:
    """Run the selected `production_safe` scenarios. Raise SetupError if there are none."""
    safe_ids = frozenset(scenario.id for scenario in project.select_scenarios(options.only) if scenario.production_safe)
    if not safe_ids:
        raise SetupError(
            'There is no scenario to watch. Add "production_safe: true" to scenarios without side effects, '
            "or judge imported conversations with --traffic."
        )
    # Later passes serve as confirmation, which spares production the additional attempts.
    gate = project.settings.gate.model_copy(update={"confirm": 0})
    options = replace(options, scenario_ids=safe_ids, repeats=project.settings.watch.repeats)
    store, result = await run_suite(project.with_settings(gate=gate), options)
    if result.setup_errors:
        return PassResult(store, stop=StopReason(kind="setup", message=" ".join(result.setup_errors)))
    critical_ids = {verdict.scenario for verdict in store.iter_verdicts() if verdict.has_critical_failure}
    measurements = [
        RateMeasurement(
            name=scenario.id,
            passed=scenario.passed,
            failed=scenario.failed,
            errors=scenario.errors,
            usual=counts.passed / (counts.passed + counts.failed) if (counts := scenario.before) else gate.floor,
            critical=scenario.id in critical_ids,
            example=next((attempt.reason for attempt in scenario.attempts if attempt.status == "fail"), ""),
            fingerprint=store.scenarios[scenario.id].fingerprint,
        )
        for scenario in result.scenarios
    ]
    return PassResult(store, measurements, _collect_signals(store), store.manifest.stop, result.cost)


async def measure_traffic(
    project: Project, new_runs: Sequence[RunStore], seen_hashes: list[str], options: RunOptions
) -> PassResult:
    """Score a sample of `new_runs`. Exports often overlap, so `seen_hashes` is excluded, and extended in place."""
    sample = _sample_unseen(new_runs, seen_hashes, project.settings.watch.sample)
    if not sample:
        return PassResult()
    scenarios = {transcript.scenario: source.scenarios[transcript.scenario] for source, transcript in sample}
    attempt_counts: Counter[str] = Counter()
    store = RunStore.create(project.runs_directory, list(scenarios.values()), kind="imported")
    for _, transcript in sample:
        attempt_counts[transcript.scenario] += 1
        store.save_transcript(Transcript(**dict(transcript) | {"attempt": attempt_counts[transcript.scenario]}))
    store.update_manifest(planned_attempts=dict(attempt_counts))
    signals = _collect_signals(store)
    failed, example = len({signal.transcript for signal in signals}), signals[0].text if signals else ""
    rate = RateMeasurement(name="traffic without signals", passed=len(sample) - failed, failed=failed, example=example)
    result = PassResult(store, [rate], signals)
    if project.settings.models.judge and not options.no_models:
        result.usage = await judge_run(project, store, options)
        result.stop = store.manifest.stop
        status_counts = Counter(verdict.status for verdict in store.iter_verdicts())
        judged_rate = RateMeasurement(
            name="judged traffic",
            passed=status_counts["pass"],
            failed=status_counts["fail"],
            errors=status_counts["error"] + status_counts["pending"],
            example=next((verdict.reason for verdict in store.iter_verdicts() if verdict.status == "fail"), ""),
            fingerprint=build_scoring_config(project).judge_fingerprint or "",
        )
        result.measurements.append(judged_rate)
    return result


def _sample_unseen(runs: Sequence[RunStore], seen_hashes: list[str], size: int) -> list[tuple[RunStore, Transcript]]:
    population = [(store, key) for store in runs for key in store.list_keys()]
    random.Random(0).shuffle(population)
    excluded_hashes, sample = set(seen_hashes), list[tuple[RunStore, Transcript]]()
    for store, key in population:
        transcript = store.read_transcript(key)
        if excluded_hashes.isdisjoint(hashes := _compute_prefix_hashes(transcript)):
            sample.append((store, transcript))
            seen_hashes.append(hashes[-1])
        if len(sample) == size:
            break
    return sample


def _compute_prefix_hashes(transcript: Transcript) -> list[str]:
    """Hash each prefix that an earlier export may have contained, ending with the complete conversation."""
    hashes = [""]
    for text in [transcript.session, *(text for turn in transcript.turns for text in (turn.user, *turn.messages))]:
        # Placeholder numbers are dropped, because each import assigns its own.
        hashes.append(compute_fingerprint(hashes[-1], re.sub(r"_\d+\]", "]", text or "")))
    return hashes if transcript.session else hashes[-1:]


def _collect_signals(store: RunStore) -> list[SignalRecord]:
    return [
        SignalRecord(transcript=transcript.key, kind=signal.kind, turn=signal.turn, text=str(signal))
        for transcript in store.iter_transcripts()
        for signal in detect_signals(transcript)
        # Frustration in a scripted message was not caused by a reply.
        if signal.kind == "unbacked_claim" or not store.scenarios[transcript.scenario].turns
    ]
