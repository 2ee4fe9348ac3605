"""Chart data for report.html. Coordinates are fractions from 0 to 1, which the templates scale."""

import heapq
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from personagate.common.text import format_percent, format_usd
from personagate.records.result import Result
from personagate.records.verdict import Verdict
from personagate.report.trend import RunMetrics
from personagate.report.wording import format_seconds

MAX_BARS = 6
LATENCY_BOUNDS = (0.5, 1, 2, 5, 15)  # seconds
LATENCY_BUCKETS = (*(f"{low} to {high} s" for low, high in pairwise([0, *LATENCY_BOUNDS])), "15 s or more")

type Formatter = Callable[[float], str]


@dataclass
class UsageTotals:
    """A latency histogram, and model cost and tokens by scenario ID."""

    latency_counts: Counter[int] = field(default_factory=Counter)
    usd: dict[str, float] = field(default_factory=dict)
    tokens: Counter[str] = field(default_factory=Counter)

    def add_verdict(self, verdict: Verdict) -> None:
        """Add the latencies and model usage of `verdict`."""
        for latency in verdict.latencies:
            self.latency_counts[bisect(LATENCY_BOUNDS, latency)] += 1
        self.usd[verdict.scenario] = self.usd.get(verdict.scenario, 0) + (verdict.usage.usd or 0)
        self.tokens[verdict.scenario] += verdict.usage.input_tokens + verdict.usage.output_tokens


class Bar(NamedTuple):
    label: str
    share: float
    text: str


class TrendPoint(NamedTuple):
    x: float
    share: float
    text: str
    metrics: RunMetrics


class TrendChart(NamedTuple):
    title: str
    max_label: str
    points: list[TrendPoint]


def build_bar_charts(totals: UsageTotals, result: Result) -> dict[str, list[Bar]]:
    """Return the non-empty latency and cost charts, by title."""
    histogram = {name: totals.latency_counts[index] for index, name in enumerate(LATENCY_BUCKETS)}
    medians = {scenario.id: scenario.latency for scenario in result.scenarios if scenario.latency}
    charts = {
        "Replies by waiting time": _build_bars(histogram, "{:,}".format),
        "Slowest scenarios (median reply)": _build_bars(_select_largest(medians), format_seconds),
    }
    if result.cost.usd:
        charts["Model cost by scenario"] = _build_bars(_select_largest(totals.usd), format_usd)
    else:
        charts["Model tokens by scenario"] = _build_bars(_select_largest(totals.tokens), "{:,}".format)
    return {title: chart for title, chart in charts.items() if chart}


def _select_largest(values: Mapping[str, float]) -> dict[str, float]:
    return {label: values[label] for label in heapq.nlargest(MAX_BARS, values, key=values.__getitem__) if values[label]}


def _build_bars(values: Mapping[str, float], formatter: Formatter) -> list[Bar]:
    maximum = max(values.values(), default=0)
    return [Bar(label, value / maximum, formatter(value)) for label, value in values.items() if maximum]


def build_trend_charts(runs: Sequence[RunMetrics]) -> list[TrendChart]:
    """Return a chart for each metric that at least two of `runs` have. An unknown value is omitted, not drawn as 0."""
    series: list[tuple[str, list[float | None], Formatter, float]] = [
        ("Pass rate", [run.pass_rate for run in runs], format_percent, 1),
        ("Median reply", [run.latency for run in runs], format_seconds, 0),
        ("Model cost", [run.cost.usd for run in runs], format_usd, 0),
    ]
    charts, last_index = [], len(runs) - 1
    for title, values, formatter, fixed_maximum in series:
        known = {index: value for index, value in enumerate(values) if value is not None}
        if len(known) > 1 and (maximum := fixed_maximum or max(known.values())):
            points = [TrendPoint(x / last_index, y / maximum, formatter(y), runs[x]) for x, y in known.items()]
            charts.append(TrendChart(title, formatter(maximum), points))
    return charts
