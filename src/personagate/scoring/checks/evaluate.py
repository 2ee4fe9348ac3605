"""Applies checks to a transcript: a test yields one observation per turn, and the scope combines them."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from personagate.config.check import Check, CheckTest
from personagate.records.transcript import Transcript, Turn
from personagate.records.verdict import CheckResult
from personagate.scoring.checks.excerpts import extract_excerpt, format_value, quote_excerpt
from personagate.scoring.checks.matching import PATTERN_TIMEOUT, PatternTimeoutError
from personagate.scoring.checks.observation import CheckContext, TurnObservation
from personagate.scoring.checks.registry import describe_check, get_definition


class _ScopeResult(NamedTuple):
    passed: bool | None
    failure_detail: str = ""
    turn: int | None = None
    quote: str = ""


class _TurnResult(NamedTuple):
    turn: Turn
    observation: TurnObservation
    is_conclusive: bool  # no fault truncated anything that could change the observation


def run_checks(checks: Sequence[Check], transcript: Transcript, root: Path) -> list[CheckResult]:
    """Return one result for each of `checks`. `python` tests are loaded relative to `root`.

    Raises:
        SetupError: A `python` test is missing or raises an exception.
    """
    turns = [turn for turn in transcript.turns if turn.has_reply or turn.data is not None]
    return [_run_check(check, CheckContext(transcript, turns, root)) for check in checks]


def _run_check(check: Check, context: CheckContext) -> CheckResult:
    try:
        result = _apply_scope(check, context)
        # A truncated conversation is no evidence that the agent never exposes an input.
        is_complete = context.transcript.fault is None
        inputs = {name: available for name, available in context.available_inputs.items() if available or is_complete}
    except PatternTimeoutError as error:
        pattern = f"the pattern /{extract_excerpt(str(error))}/"
        result = _ScopeResult(None, f"After {PATTERN_TIMEOUT:g} s, {pattern} timed out.")
        inputs = {f"a result from {pattern} within {PATTERN_TIMEOUT:g} s (simplify it)": False}
    return CheckResult(
        description=describe_check(check),
        severity=check.severity,
        **result._asdict(),
        required_inputs=list(inputs),
        missing_inputs=[name for name, available in inputs.items() if not available],
    )


def _observe_turns(test: CheckTest, context: CheckContext) -> list[TurnObservation]:
    if test.not_:
        # "Always not" means "never", so negation also swaps "all values" and "any value".
        nested = _observe_turns(test.not_, copy.replace(context, require_all_values=not context.require_all_values))
        observations = [
            copy.replace(item, holds=None if item.holds is None else not item.holds, final=item.is_final)
            for item in nested
        ]
    else:
        observations = list(get_definition(test).evaluate(test, context))
    if test.so_far:
        first = next((index for index, item in enumerate(observations) if item.holds), len(observations))
        observations[first:] = observations[first : first + 1] * (len(observations) - first)
    return observations


def _evaluate_turns(test: CheckTest, context: CheckContext) -> list[_TurnResult]:
    fault, definition = context.transcript.fault, get_definition(test)
    truncated_turn = fault.turn if fault and fault.source != "simulator" else None
    # The fault may be the reason that the tool calls of another turn were never collected.
    lacks_tools = definition.reads_tools and any(
        turn.tools is None and turn.number != truncated_turn for turn in context.turns
    )
    is_open_ended = lacks_tools or definition.is_per_conversation
    return [
        _TurnResult(turn, item, not fault or item.is_final or not (is_open_ended or turn.number == truncated_turn))
        for turn, item in zip(context.turns, _observe_turns(test, context), strict=True)
    ]


def _apply_scope(check: Check, context: CheckContext) -> _ScopeResult:
    is_truncated = context.transcript.fault is not None
    if not context.turns:
        return _ScopeResult(None if is_truncated else False, "The agent gave no reply to check.")
    results = _evaluate_turns(check.test, copy.replace(context, require_all_values=check.scope == "always"))
    conditions = _evaluate_turns(check.when, context) if check.when else []
    triggers = [index for index, result in enumerate(conditions) if result.observation.holds and result.is_conclusive]
    if check.scope in ("never", "always"):
        for index in triggers if check.when else range(len(results)):
            if results[index].is_conclusive and results[index].observation.holds is (check.scope == "never"):
                return _build_failure(check, results[index], conditions[index] if check.when else None)
        return _ScopeResult(None if is_truncated else True)
    # The other scopes apply from the first turn in which the condition holds.
    if check.when and not triggers:
        return _ScopeResult(None if is_truncated else True)
    results = results[triggers[0] :] if triggers else results
    if check.turn is not None:
        applies = not triggers or conditions[triggers[0]].turn.number <= check.turn
        return _apply_turn_scope(check, results, is_truncated=is_truncated) if applies else _ScopeResult(True)
    if check.scope == "eventually" and not _is_cumulative(check.test):
        return _apply_eventually_scope(check, results, is_truncated=is_truncated)
    last = results[-1].observation
    if not is_truncated:
        return _ScopeResult(True) if last.holds else _build_failure(check, results[-1])
    # No later turn could undo an excess call or a call out of order.
    is_irreversible = _is_cumulative(check.test) and last.is_final and not last.holds
    return _build_failure(check, results[-1]) if is_irreversible else _ScopeResult(None)


def _is_cumulative(test: CheckTest) -> bool:
    """Return whether only the last turn decides: `count: 1` must not pass if a second call follows."""
    if test.not_:
        return _is_cumulative(test.not_)
    return bool(test.calls_in_order or (test.calls and test.count)) and not test.so_far


def _apply_turn_scope(check: Check, results: Sequence[_TurnResult], *, is_truncated: bool) -> _ScopeResult:
    result = next((result for result in results if result.turn.number == check.turn), None)
    if result is None and not is_truncated:
        return _ScopeResult(False, f"The conversation had no reply on turn {check.turn}.")
    if result is None or not result.is_conclusive:
        return _ScopeResult(None)
    return _ScopeResult(True) if result.observation.holds else _build_failure(check, result)


def _apply_eventually_scope(check: Check, results: Sequence[_TurnResult], *, is_truncated: bool) -> _ScopeResult:
    if any(result.observation.holds and result.is_conclusive for result in results):
        return _ScopeResult(True)
    if is_truncated:
        return _ScopeResult(None)
    turn, observation, _ = results[-1]
    if check.test.says and not check.when:
        phrases, reply = " or ".join(map(format_value, check.test.says)), quote_excerpt(turn.text)
        detail = _end_sentence(f"The agent never said {phrases}. Its last reply, on turn {turn.number}, was {reply}")
        return _ScopeResult(False, detail, turn.number)
    if len(results) == 1 or get_definition(check.test).is_per_conversation:
        return _build_failure(check, results[-1])
    detail = f"On turn {turn.number}, the last, {observation.describe()}{_format_expectation(check)}."
    return _ScopeResult(False, detail, turn.number)


def _build_failure(check: Check, result: _TurnResult, condition: _TurnResult | None = None) -> _ScopeResult:
    clause, number, test = result.observation.describe(), result.turn.number, check.test
    quote = result.observation.quote() or (condition.observation.quote() if condition else "")
    if quote and check.scope == "always" and check.when and check.when.says and test.calls and not test.count:
        detail = f'The agent said "{quote}" on turn {number} without {"having called" if test.so_far else "calling"} '
        detail += " or ".join(test.calls)
        if test.explicit_values.keys() - {"calls", "so_far"}:
            detail += f" as required. On that turn, {clause}{_format_expectation(check)}"
        return _ScopeResult(False, _end_sentence(detail), number, quote)
    if condition and (condition_clause := condition.observation.describe()) != clause:
        clause = f"{condition_clause}, and {clause}"
    preposition = "After" if get_definition(test).is_per_conversation else "On"
    detail = _end_sentence(f"{preposition} turn {number}, {clause}{_format_expectation(check)}")
    return _ScopeResult(False, detail, number, quote)


def _end_sentence(text: str) -> str:
    """Add a full stop, unless `text` ends with a quote that has one."""
    return text if text.endswith(('."', '!"', '?"')) else f"{text}."


def _format_expectation(check: Check) -> str:
    """A violation of `never` is self-explanatory, but an omission needs the expected behavior."""
    return "" if check.scope == "never" else f" (expected: {describe_check(check)})"
