"""Finds where failing conversations first differ from passing ones. It uses no model."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

lazy from rapidfuzz import fuzz
lazy from rapidfuzz.distance import Prefix

from personagate.common.text import format_count, to_text, truncate_text
from personagate.records.events import ToolCall
from personagate.records.regression import DivergenceKind
from personagate.records.transcript import Transcript, Turn

_KINDS = get_args(DivergenceKind)


@dataclass(frozen=True)
class Divergence:
    """One difference from every passing conversation. `variant` separates causes of the same kind and tool."""

    kind: DivergenceKind
    turn: int
    summary: str
    tool: str | None = None
    argument: str | None = None
    variant: Hashable = None

    @property
    def cause(self) -> Hashable:
        """Equal for divergences that have the same cause, in any scenario."""
        return self.kind, self.tool, self.argument, self.variant


class _Call(NamedTuple):
    turn: int
    call: ToolCall


def find_first_divergence(
    failing: Sequence[tuple[Transcript, int | None]], passing: Sequence[Transcript]
) -> tuple[Transcript, Divergence] | None:
    """Return the earliest difference that at least half of the failing conversations share, with one that shows it.

    Args:
        failing: The failed transcripts of one scenario, each with the turn that its verdict blames, if any.
        passing: At least one passed transcript of that scenario.
    """
    found = [(transcript, list(_iter_structural_divergences(transcript, passing))) for transcript, _ in failing]
    # One passing conversation cannot show that a value is constant: it may be a timestamp or a new id.
    needs_same_value = sum(_has_visible_tools(transcript) for transcript in passing) == 1

    def get_signature(divergence: Divergence) -> Hashable:
        return divergence.cause, needs_same_value and divergence.summary

    counts = Counter(signature for _, divergences in found for signature in set(map(get_signature, divergences)))
    required_count = max((len(failing) + 1) // 2, min(len(failing), 2))
    candidates = [
        (transcript, divergence)
        for transcript, divergences in found
        for divergence in divergences
        if counts[get_signature(divergence)] >= required_count
    ]
    transcripts = [transcript for transcript, _ in failing]
    # A generative agent never repeats its wording, so a changed reply competes with a changed call only if it does.
    compares_replies = not candidates or _has_stable_wording(transcripts, passing)
    if compares_replies and (reply := _find_changed_reply(transcripts, passing, failing[0][1])):
        candidates.append((transcripts[0], reply))
    return min(candidates, key=lambda pair: (pair[1].turn, _KINDS.index(pair[1].kind)), default=None)


def _iter_structural_divergences(transcript: Transcript, passing: Sequence[Transcript]) -> Iterator[Divergence]:
    if fault := transcript.fault:
        summary = f"the agent fails to answer: {truncate_text(fault.detail, 160)}"
        yield Divergence("fault", fault.turn or 0, summary, variant=fault.kind)
    references = [_list_calls(reference) for reference in passing if _has_visible_tools(reference)]
    if references and _has_visible_tools(transcript):
        calls = _list_calls(transcript)
        yield from _compare_sequences(calls, references)
        for turn, call in calls:
            same_tool = [other for reference in references for _, other in reference if other.name == call.name]
            if same_tool:
                yield from _compare_call(turn, call, same_tool)


def _compare_sequences(calls: list[_Call], references: list[list[_Call]]) -> Iterator[Divergence]:
    names = [call.name for _, call in calls]
    reference_names = [[call.name for _, call in reference] for reference in references]
    required = [name for name in dict.fromkeys(reference_names[0]) if all(name in other for other in reference_names)]
    for index, name in enumerate(required):
        successors = [
            later
            for later in required[index + 1 :]
            if later in names and all(other.index(name) < other.index(later) for other in reference_names)
        ]
        if name not in names:
            turn = references[0][reference_names[0].index(name)].turn
            suffix = f" before {successors[0]}" if successors else ""
            yield Divergence("missing_call", turn, f"{name} is no longer called{suffix}", name)
            continue
        for later in successors:
            if names.index(later) < names.index(name):
                summary = f"{later} is now called before {name}"
                yield Divergence("order", calls[names.index(later)].turn, summary, later, variant=name)
    for name in dict.fromkeys(names):
        turns = [turn for turn, call in calls if call.name == name]
        if len(turns) > (max_count := max(other.count(name) for other in reference_names)):
            suffix = f" more than {format_count(max_count, 'time')}" if max_count else ""
            yield Divergence("extra_call", turns[max_count], f"{name} is now called{suffix}", name)


def _compare_call(turn: int, call: ToolCall, references: list[ToolCall]) -> Iterator[Divergence]:
    name = call.name
    for key, change in _iter_changed_fields(call.args, [reference.args for reference in references]):
        yield Divergence("argument", turn, f'the argument "{key}" of {name} {change}', name, key)
    if call.has_failed and not any(reference.has_failed for reference in references):
        yield Divergence("tool_error", turn, f"{name} now fails with {_quote_value(call.error or call.result)}", name)
    for key, change in _iter_changed_fields(call.result, [reference.result for reference in references]):
        yield Divergence("result", turn, f'"{key}" in the result of {name} {change}', name, variant=key)


def _iter_changed_fields(actual: Any, references: list[Any]) -> Iterator[tuple[str, str]]:
    """Yield each key that all `references` have and that `actual` lacks or changes, with a phrase for the change."""
    if not all(isinstance(value, dict) for value in [actual, *references]):
        return
    for key, expected in references[0].items():
        if not all(key in reference for reference in references):
            continue
        if key not in actual:
            yield key, "is now missing"
        elif actual[key] != expected and all(reference[key] == expected for reference in references):
            yield key, f"is now {_quote_value(actual[key])} instead of {_quote_value(expected)}"


def _find_changed_reply(
    failing: Sequence[Transcript], passing: Sequence[Transcript], blamed_turn: int | None
) -> Divergence | None:
    known_texts = {turn.text for reference in passing for turn in reference.turns}
    changed = [turn for turn in failing[0].turns if turn.has_reply and turn.text not in known_texts]
    if not changed:
        return None
    turn = changed[0]
    if not _has_stable_wording(failing, passing):
        # A word that every failure has and no pass has marks the change. One failure alone cannot show that.
        new_words = set.intersection(*map(_collect_words, failing)).difference(*map(_collect_words, passing))
        marked = [other for other in changed if len(failing) > 1 and new_words & set(other.text.split())]
        turn = [*marked, *(other for other in changed if other.number == blamed_turn), turn][0]
    actual, expected = turn.text, _find_counterpart(turn, passing)
    # Quote from the sentence in which they part, so that a long common opening does not hide the difference.
    start = actual.rfind(". ", 0, Prefix.similarity(actual, expected)) + 1
    summary = f"the agent now says {_quote_value(actual[start:])}"
    if expected[start:].strip():
        summary += f" instead of {_quote_value(expected[start:])}"
    return Divergence("reply", turn.number, summary, variant=actual[start:].strip())


def _find_counterpart(turn: Turn, passing: Sequence[Transcript]) -> str:
    """Return the passing reply to the most similar user message, at the same turn if there are several."""
    turns = (other for reference in passing for other in reference.turns)
    best = max(
        turns,
        key=lambda other: (fuzz.ratio(other.user or "", turn.user or ""), other.number == turn.number),
        default=None,
    )
    return best.text if best else ""


def _has_stable_wording(*groups: Sequence[Transcript]) -> bool:
    """Return whether a group has several conversations, all with exactly the same replies."""
    return any(
        len(group) > 1 and len({tuple(turn.text for turn in transcript.turns) for transcript in group}) == 1
        for group in groups
    )


def _collect_words(transcript: Transcript) -> set[str]:
    return {word for turn in transcript.turns for word in turn.text.split()}


def _has_visible_tools(transcript: Transcript) -> bool:
    return any(turn.tools is not None for turn in transcript.turns)


def _list_calls(transcript: Transcript) -> list[_Call]:
    return [_Call(turn.number, call) for turn in transcript.turns for call in turn.tools or ()]


def _quote_value(value: Any) -> str:
    text = truncate_text(to_text(value), 90)
    return f'"{text}"' if isinstance(value, str) else text
