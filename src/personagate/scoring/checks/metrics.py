"""The evaluator for the tests on a turn's size, latency and cost."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from math import ceil
from typing import NamedTuple

from personagate.common.text import format_count, format_usd
from personagate.config.check import CheckTest
from personagate.records.transcript import Turn
from personagate.scoring.checks.observation import CheckContext, TurnObservation

# Scripts that put no spaces between words, with a typical word length in code points.
_UNSPACED_SCRIPTS = (
    (r"[\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]+", 2),  # Han, kana
    (r"[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]+", 4),  # Thai, Lao, Tibetan, Myanmar, Khmer
)


def count_words(text: str) -> int:
    """Return the number of words in `text`. For scripts without spaces, it is an estimate from the length."""
    count = 0
    for pattern, word_length in () if text.isascii() else _UNSPACED_SCRIPTS:
        count += sum(ceil(len(run) / word_length) for run in re.findall(pattern, text))
        text = re.sub(pattern, " ", text)
    return count + sum(any(map(str.isalnum, token)) for token in text.split())


class _Metric(NamedTuple):
    get_value: Callable[[Turn], float | None]
    format_value: Callable[[float], str]
    required_input: str = ""


def _format_with_unit(verb: str, unit: str) -> Callable[[float], str]:
    return lambda value: f"{verb} {format_count(int(value), unit)}"


_TRACES = "from traces (target.traces)"
_METRICS = frozendict(
    messages=_Metric(lambda turn: len(turn.messages), _format_with_unit("had", "message")),
    length=_Metric(lambda turn: len(turn.text), _format_with_unit("had", "character")),
    words=_Metric(lambda turn: count_words(turn.text), _format_with_unit("had", "word")),
    latency=_Metric(lambda turn: turn.latency, "took {:.3g} s".format, "latency"),
    first_token=_Metric(lambda turn: turn.first_token, "began at {:.3g} s".format, "a streamed reply"),
    steps=_Metric(lambda turn: turn.steps, _format_with_unit("took", "step"), f"steps {_TRACES}"),
    tokens=_Metric(lambda turn: turn.tokens, "took {:,} tokens".format, f"tokens {_TRACES}"),
    cost=_Metric(lambda turn: turn.cost, lambda usd: f"cost {format_usd(usd)}", f"a cost {_TRACES}"),
)


def evaluate_metric(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether the metric `test.kind` of each turn is within its limits."""
    metric, limits = _METRICS[test.kind], test.explicit_values[test.kind]
    for turn in context.turns:
        value = metric.get_value(turn)
        if metric.required_input:
            context.require_input(metric.required_input, available=value is not None)
        describe = partial(_describe_value, metric, value)
        yield (
            TurnObservation(None, describe)
            if value is None
            else TurnObservation.from_monotonic(value, limits, describe)
        )


def _describe_value(metric: _Metric, value: float | None) -> str:
    return f"the reply {f'came without {metric.required_input}' if value is None else metric.format_value(value)}"
