"""Data for the overview of report.html: failure cards, results by kind of user and interval bars."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from personagate.common.errors import SetupError
from personagate.common.text import make_slug
from personagate.records.result import GroupResult, Result, ScenarioResult
from personagate.records.transcript import Turn
from personagate.report.ranking import find_worst_attempt, list_notable_scenarios
from personagate.report.wording import count_attempts
from personagate.storage.run_store import RunStore

MAX_CARDS = 4
MAX_PERSONAS = 12


@dataclass
class FailureCard:
    """A blocking, drifted or untested scenario, with the turn that shows the failure."""

    scenario: ScenarioResult
    key: str  # of the transcript to read, or the scenario's slug if there is none
    turn: Turn | None = None
    is_cited_turn: bool = False  # if False, the verdict cites no turn and `turn` is the last one
    sibling_ids: list[str] = field(default_factory=list)  # the same scenario with other personas


def build_failure_cards(store: RunStore, result: Result) -> tuple[list[FailureCard], int]:
    """Return at most `MAX_CARDS` cards, and the number of scenarios that did not fit."""
    omitted_count = 0
    cards: dict[tuple[str, bool], FailureCard] = {}
    # A suite-level loss or a missed requirement blocks through scenarios that do not block individually.
    suite_blocks = result.decision == "block" and not any(scenario.blocks for scenario in result.scenarios)
    for scenario in list_notable_scenarios(result):
        is_untested = scenario.outcome == "error" and scenario.attempts  # without an attempt there is nothing to read
        if scenario.blocks or is_untested or (scenario.failed and (suite_blocks or scenario.change == "drifted")):
            definition = store.scenarios.get(scenario.id)
            family = ((definition and definition.family) or scenario.id, scenario.blocks)
            if family in cards:
                cards[family].sibling_ids.append(scenario.id)
            elif len(cards) < MAX_CARDS:
                cards[family] = _build_card(store, scenario)
            else:
                omitted_count += 1
    return list(cards.values()), omitted_count


def _build_card(store: RunStore, scenario: ScenarioResult) -> FailureCard:
    card = FailureCard(scenario, make_slug(scenario.id))
    if attempt := find_worst_attempt(scenario):
        with suppress(SetupError, OSError):  # the transcript view reports an unreadable file
            transcript = store.read_transcript(attempt.transcript)
            cited_turns = [turn for turn in transcript.turns if turn.number == attempt.turn]
            # Without a fault, a final unanswered message is the user's goodbye.
            turns = [turn for turn in transcript.turns if turn.has_reply or transcript.fault]
            card.turn, card.is_cited_turn = next(reversed(cited_turns or turns), None), bool(cited_turns)
            card.key = attempt.transcript
    return card


class PersonaGroup(NamedTuple):
    """The fields of a GroupResult that the page displays, for one persona."""

    name: str
    passed: int
    failed: int
    pass_rate: float | None
    tested_share: float
    kind: str = "persona"
    is_worse: bool = False


def list_user_groups(store: RunStore, result: Result) -> list[GroupResult | PersonaGroup]:
    """Return the trait and language groups of `result`, then the worst named personas if there are several."""
    scenarios_by_persona = defaultdict(list)
    for scenario in result.scenarios:
        if (definition := store.scenarios.get(scenario.id)) and definition.persona_name:
            scenarios_by_persona[definition.persona_name].append(scenario)
    personas = []
    for name, scenarios in scenarios_by_persona.items() if len(scenarios_by_persona) > 1 else ():
        counts, rates = count_attempts(*scenarios), [item.rate for item in scenarios if item.rate is not None]
        personas.append(
            PersonaGroup(name, counts.passed, counts.failed, fmean(rates) if rates else None, counts.tested_share)
        )
    return [*result.groups, *sorted(personas, key=lambda group: group.pass_rate or 0)[:MAX_PERSONAS]]


def iter_interval_bars(scenario: ScenarioResult) -> Iterator[tuple[str, int, int, int]]:
    """Yield (name, low, high, rate) in percent, for this run and for the baseline."""
    for name, counts in (("current", scenario), ("baseline", scenario.before)):
        if counts and counts.interval and (scored_count := counts.passed + counts.failed):
            low, high, rate = (round(100 * value) for value in (*counts.interval, counts.passed / scored_count))
            yield name, low, high, rate
