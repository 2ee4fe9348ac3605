"""Explains a blocked release by comparing its failing conversations with passing ones."""

from collections.abc import Hashable, Mapping
from itertools import islice, repeat

from personagate.records.example import PassingExample
from personagate.records.regression import ReferenceSource, RegressionCause
from personagate.records.result import Result, ScenarioResult
from personagate.records.transcript import Transcript, Turn
from personagate.scoring.checks.excerpts import mask_personal_data
from personagate.scoring.divergence import find_first_divergence
from personagate.storage.run_store import RunStore

MAX_TRANSCRIPTS = 8  # For each scenario and source, which bounds the cost on a large run.


def analyze_regressions(
    store: RunStore, result: Result, examples: Mapping[str, PassingExample]
) -> list[RegressionCause]:
    """Return the first differences of the scenarios that block `result`, the most widely shared first.

    Args:
        store: The run, with its control if it has one.
        result: The gate's result for that run.
        examples: The baseline's passing conversations, by scenario id.
    """
    if store.manifest.kind == "imported":  # Its conversations are unrelated, not repetitions of one scenario.
        return []
    suspected = [scenario for scenario in result.scenarios if scenario.failed and _is_involved(scenario, result)]
    control_keys = _list_passing_keys(store.control) if store.control and suspected else {}
    causes: dict[Hashable, RegressionCause] = {}
    for scenario in suspected:
        example = examples.get(scenario.id)
        passing_keys = [attempt.transcript for attempt in scenario.attempts if attempt.status == "pass"]
        references: dict[ReferenceSource, list[Transcript]] = {
            "control": _read_transcripts(store.control, control_keys.get(scenario.id, [])),
            "baseline": [_convert_example(example)] if example and scenario.before else [],
            "run": _read_transcripts(store, passing_keys),
        }
        if not (passing := [transcript for transcripts in references.values() for transcript in transcripts]):
            continue
        failures = islice((attempt for attempt in scenario.attempts if attempt.status == "fail"), MAX_TRANSCRIPTS)
        failing = [(store.read_transcript(attempt.transcript), attempt.turn) for attempt in failures]
        if found := find_first_divergence(failing, passing):
            transcript, divergence = found
            cause = RegressionCause(
                kind=divergence.kind,
                summary=mask_personal_data(divergence.summary),
                scenarios=[],
                transcript=transcript.key,
                turn=divergence.turn,
                tool=divergence.tool,
                argument=divergence.argument,
                reference=next(source for source, transcripts in references.items() if transcripts),
            )
            causes.setdefault(divergence.cause, cause).scenarios.append(scenario.id)
    return sorted(causes.values(), key=lambda cause: -len(cause.scenarios))


def _is_involved(scenario: ScenarioResult, result: Result) -> bool:
    """Return whether `scenario` blocks, or has dropped as part of a suite-wide loss."""
    if scenario.blocks or not (result.broad_loss and scenario.before):
        return scenario.blocks
    return scenario.failed * scenario.before.passed > scenario.passed * scenario.before.failed


def _list_passing_keys(store: RunStore) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for verdict in store.iter_verdicts():
        if verdict.status == "pass":
            keys.setdefault(verdict.scenario, []).append(verdict.key)
    return keys


def _read_transcripts(store: RunStore | None, keys: list[str]) -> list[Transcript]:
    return [store.read_transcript(key) for key in keys[:MAX_TRANSCRIPTS]] if store else []


def _convert_example(example: PassingExample) -> Transcript:
    tools = example.tools or repeat(None)
    first_number = 1 if example.turns and example.turns[0][0] else 0  # A greeting is turn 0.
    turns = [
        Turn.model_validate({"number": number, "user": user or None, "messages": [text], "tools": calls})
        for number, ((user, text), calls) in enumerate(zip(example.turns, tools, strict=False), first_number)
    ]
    return Transcript(scenario=example.id, attempt=1, ending="done", turns=turns)
