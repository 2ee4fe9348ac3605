"""Evaluators for the tests on tool calls and handoffs."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial

from personagate.common.text import format_count
from personagate.config.check import CheckTest
from personagate.records.transcript import ToolCall, Turn
from personagate.records.verdict import TOOL_CALLS
from personagate.scoring.checks.data import has_value
from personagate.scoring.checks.excerpts import extract_excerpt, format_value
from personagate.scoring.checks.matching import are_equal, decode_nested_json
from personagate.scoring.checks.observation import CheckContext, TurnObservation

_MAX_LISTED_CALLS = 20


def _matches_name(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name.casefold(), pattern.casefold()) for pattern in patterns)


def _select_calls(turn: Turn, patterns: Sequence[str], context: CheckContext) -> list[ToolCall]:
    context.require_input(TOOL_CALLS, available=turn.tools is not None)
    # Stubs expose only their own calls, not those of the agent's other tools.
    for pattern in patterns if turn.stubbed is not None else ():
        is_stubbed = any(_matches_name(name, [pattern]) for name in turn.stubbed or ())
        context.require_input(f'a stub for "{pattern}"', available=is_stubbed)
    return [call for call in turn.tools or () if _matches_name(call.name, patterns)]


def evaluate_calls(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether each turn has a matching call or, with `count`, whether the running total is within limits."""
    patterns, total = test.calls or [], 0
    for turn in context.turns:
        named_calls = _select_calls(turn, patterns, context)
        matching_calls = [call for call in named_calls if _matches_call(test, call, context)]
        total += len(matching_calls)
        if test.count:
            yield TurnObservation.from_monotonic(total, test.count, partial(_describe_total, patterns, total))
        else:
            describe = partial(_describe_calls, test, matching_calls or named_calls, turn)
            yield TurnObservation(bool(matching_calls), describe)


def _matches_call(test: CheckTest, call: ToolCall, context: CheckContext) -> bool:
    if test.failed is not None and test.failed != bool(call.error):
        return False
    if test.args:
        context.require_input(f'the arguments of "{call.name}"', available=call.args is not None)
        if not are_equal(test.args, decode_nested_json(call.args), allow_extra_keys=True):
            return False
    if test.returned:
        context.require_input(f'the result of "{call.name}"', available=call.result is not None or bool(call.error))
        return not call.error and has_value(test.returned, decode_nested_json(call.result))
    return True


def _describe_calls(test: CheckTest, calls: Sequence[ToolCall], turn: Turn) -> str:
    if not calls:
        other_names = ", ".join(dict.fromkeys(call.name for call in turn.tools or ()))
        return f"the agent called only {extract_excerpt(other_names)}" if other_names else "the agent called no tool"
    call = calls[0]
    clause = f"the agent called {extract_excerpt(call.name)}"
    if call.args:
        clause += f" with {format_value(decode_nested_json(call.args))}"
    if call.error:
        return f"{clause}, which failed: {format_value(call.error)}"
    return f"{clause}, which returned {format_value(decode_nested_json(call.result))}" if test.returned else clause


def _describe_total(patterns: Sequence[str], total: int) -> str:
    return f"the agent had made {format_count(total, 'matching call')} to {' or '.join(patterns)}"


def evaluate_calls_in_order(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether all tools have been called so far, and none before its predecessors in the list."""
    patterns = test.calls_in_order or []
    called_names: list[str] = []
    next_index, is_out_of_order = 0, False
    for turn in context.turns:
        for call in _select_calls(turn, patterns, context):
            if len(called_names) < _MAX_LISTED_CALLS:
                called_names.append(call.name)
            if _matches_name(call.name, patterns[next_index : next_index + 1]):
                next_index += 1
            elif not _matches_name(call.name, patterns[:next_index]):
                is_out_of_order = True
        is_complete = next_index == len(patterns)
        describe = partial(_describe_sequence, "had called", list(called_names), "none of them")
        yield TurnObservation(is_complete and not is_out_of_order, describe, is_complete or is_out_of_order)


def evaluate_hands_off(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether one of the named agents takes over in each turn."""
    for turn in context.turns:
        context.require_input("handoffs from traces (target.traces)", available=turn.handoffs is not None)
        names = turn.handoffs or []
        holds = any(_matches_name(name, test.hands_off or ()) for name in names)
        yield TurnObservation(holds, partial(_describe_sequence, "handed off to", names, "nobody"))


def _describe_sequence(verb: str, names: Sequence[str], default: str) -> str:
    return f"the agent {verb} {extract_excerpt(', then '.join(names)) or default}"
