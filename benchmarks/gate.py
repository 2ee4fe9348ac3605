"""How often the gate blocks simulated agents whose true pass rates are known.

    python benchmarks/gate.py [TABLE...] [--releases 2000] [--seed 2]

Only the agent is simulated, as independent attempts. Every test, confirmation round and baseline comes from the
functions that `run` and `accept` call, under the default settings. Every release has its own baseline, so that a
baseline that is high by chance is part of the figures. Scenarios that are accepted under the floor are waived.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from math import lgamma
from pathlib import Path
from random import Random
from time import process_time
from typing import NamedTuple

lazy from gate_peers import PEERS

from personagate.config.policy import GateSettings
from personagate.gate.analysis import RunAnalysis
from personagate.gate.evidence import ScenarioEvidence, count_outcomes
from personagate.gate.policy import GatePolicy
from personagate.gate.pooling import compute_baseline_update
from personagate.gate.power import extend_outcomes
from personagate.gate.scenario_tests import build_baseline_test
from personagate.gate.sequential import compute_worst_error_rate, find_threshold

GATE = GateSettings()
MIXED_RATES = [0.98] * 40 + [0.85] * 6 + [0.6] * 4
# Tasks by their passes in 4 trials, from the results published with tau2-bench (Sierra Research, MIT license).
TAU2_COUNTS = frozendict(
    {
        "retail, gpt-4.1": (11, 12, 7, 24, 60),
        "retail, claude-3-7-sonnet": (8, 6, 15, 17, 68),
        "airline, gpt-4.1": (11, 10, 5, 4, 20),
        "airline, claude-3-7-sonnet": (16, 7, 6, 3, 18),
    }
)

type Rates = Sequence[float]
type Change = Callable[[Rates], Rates]


def keep_rates(rates: Rates) -> Rates:
    return rates


def scale_best_rate(ratio: float) -> Change:
    def scale_rates(rates: Rates) -> Rates:
        best_index = max(range(len(rates)), key=rates.__getitem__)
        return [rate * ratio if index == best_index else rate for index, rate in enumerate(rates)]

    return scale_rates


def lower_all_rates(drop: float) -> Change:
    return lambda rates: [max(rate - drop, 0) for rate in rates]


def halve_first_two(rates: Rates) -> Rates:
    return [0.5, 0.5, *rates[2:]]


@dataclass(frozen=True)
class Suite:
    draw_rates: Callable[[Random], Rates]
    depth: int = GATE.depth
    has_control: bool = False
    accept_count: int = 0  # rounds of `run` and `accept` that build the baseline; with 0, it has exactly `depth`
    drift: Change = keep_rates  # applies to the control and the candidate, after the baseline
    false_block_rate: float = GATE.false_block_rate
    is_sharded: bool = False


class Measurement(NamedTuple):
    block_rate: float
    conversations: float  # per scenario, including the control's


def fix_rates(rates: Rates) -> Callable[[Random], Rates]:
    return lambda _: rates


def fit_posterior_rates(task_counts: Sequence[int]) -> Callable[[Random], Rates]:
    """Fit a beta-binomial to `task_counts` by grid search, and draw each task's rate from its posterior."""
    trials = len(task_counts) - 1

    def compute_log_beta(a: float, b: float) -> float:
        return lgamma(a) + lgamma(b) - lgamma(a + b)

    def compute_log_likelihood(prior: tuple[float, float]) -> float:
        a, b = prior
        terms = (compute_log_beta(a + k, b + trials - k) - compute_log_beta(a, b) for k in range(trials + 1))
        return sum(count * term for count, term in zip(task_counts, terms, strict=True))

    a, b = max(((i / 50, j / 50) for i in range(1, 100) for j in range(1, 100)), key=compute_log_likelihood)
    passes = [k for k, count in enumerate(task_counts) for _ in range(count)]
    return lambda random: [random.betavariate(a + k, b + trials - k) for k in passes]


@cache
def get_policy(
    scenario_count: int, false_block_rate: float, *, has_control: bool = False, is_sharded: bool = False
) -> GatePolicy:
    return GatePolicy(
        floor=GATE.floor,
        repeats=GATE.repeats,
        max_attempts=GATE.confirm,
        false_block_rate=false_block_rate,
        scenario_count=scenario_count,
        has_control=has_control,
        is_sharded=is_sharded,
    )


def run_release(
    baseline: Sequence[ScenarioEvidence], rates: Rates, control_rates: Rates, policy: GatePolicy, random: Random
) -> RunAnalysis:
    """Run the first attempts, and every round that the gate asks for."""
    evidence = {str(index): item for index, item in enumerate(baseline)}
    totals = dict.fromkeys(evidence, (policy.repeats, 0))
    while True:
        for key, (total, control_total) in totals.items():
            item, index = evidence[key], int(key)
            evidence[key] = item._replace(
                outcomes=extend_outcomes(item.outcomes, total, rates[index], random),
                control_outcomes=extend_outcomes(item.control_outcomes, control_total, control_rates[index], random),
            )
        analysis = RunAnalysis(evidence, policy)
        if not (totals := analysis.required_totals):
            return analysis


def accept_release(analysis: RunAnalysis, rates: Rates, depth: int, random: Random) -> list[ScenarioEvidence]:
    """Top the release up, and return its baseline."""
    while True:
        regressed, evidence = analysis.suite_regression is not None, analysis.evidence
        updates = [
            compute_baseline_update(item, analysis.assessments[key], GATE.floor, depth, suite_regressed=regressed)
            for key, item in evidence.items()
        ]
        if not any(update.top_up_count for update in updates):
            return [ScenarioEvidence("", update.counts, update.anchor, update.needs_waiver) for update in updates]
        topped_up = {
            key: item._replace(
                outcomes=extend_outcomes(item.outcomes, len(item.outcomes) + update.top_up_count, rate, random),
                is_final=True,
            )
            for (key, item), update, rate in zip(evidence.items(), updates, rates, strict=True)
        }
        analysis = RunAnalysis(topped_up, analysis.policy)


def build_baseline(suite: Suite, rates: Rates, random: Random) -> list[ScenarioEvidence]:
    if not suite.accept_count:
        counts = [count_outcomes(extend_outcomes("", suite.depth, rate, random)) for rate in rates]
        return [ScenarioEvidence(baseline=item, waived=item.is_below(GATE.floor)) for item in counts]
    baseline, policy = [ScenarioEvidence(mismatch="new")] * len(rates), get_policy(len(rates), suite.false_block_rate)
    for _ in range(suite.accept_count):
        baseline = accept_release(run_release(baseline, rates, rates, policy, random), rates, suite.depth, random)
    return baseline


def measure_gate(suite: Suite, change: Change, release_count: int, seed: int = 1) -> Measurement:
    random, block_count, conversations = Random(seed), 0, 0.0
    for _ in range(release_count):
        rates = suite.draw_rates(random)
        policy = get_policy(
            len(rates), suite.false_block_rate, has_control=suite.has_control, is_sharded=suite.is_sharded
        )
        deployed_rates = suite.drift(rates)
        analysis = run_release(
            build_baseline(suite, rates, random), change(deployed_rates), deployed_rates, policy, random
        )
        block_count += analysis.blocks
        conversations += sum(len(item.outcomes + item.control_outcomes) for item in analysis.evidence.values()) / len(
            rates
        )
    return Measurement(block_count / release_count, conversations / release_count)


def simulate_decline(rates: Rates, get_change: Callable[[int], Change], project_count: int, seed: int = 1) -> list[int]:
    """Return, for projects that accept whatever ships, the sorted release numbers of their first block."""
    random, policy, release_numbers = Random(seed), get_policy(len(rates), GATE.false_block_rate), []
    for _ in range(project_count):
        baseline, number = build_baseline(Suite(fix_rates(rates)), rates, random), 1
        while not (
            analysis := run_release(baseline, current := get_change(number)(rates), rates, policy, random)
        ).blocks:
            baseline, number = accept_release(analysis, current, GATE.depth, random), number + 1
        release_numbers.append(number)
    return sorted(release_numbers)


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_suites(suites: dict[str, Suite], release_count: int, seed: int) -> None:
    print_header("Suite", "Unchanged blocked", "One halved", "All 5 points down", "Conversations")
    for name, suite in suites.items():
        unchanged, halved = (
            measure_gate(suite, change, release_count, seed) for change in (keep_rates, scale_best_rate(0.5))
        )
        lowered = measure_gate(suite, lower_all_rates(0.05), release_count, seed).block_rate if name == "mixed" else ""
        print_row(name, unchanged.block_rate, halved.block_rate, lowered, f"{unchanged.conversations:.2f}")


def print_baseline_table(release_count: int, seed: int) -> None:
    suites = {
        "mixed": Suite(fix_rates(MIXED_RATES)),
        "all pass 90%": Suite(fix_rates([0.9] * 50)),
        "all pass 80%": Suite(fix_rates([0.8] * 50)),
        **{f"tau2 {name}": Suite(fit_posterior_rates(counts)) for name, counts in TAU2_COUNTS.items()},
        "all pass 85%, baseline of 5": Suite(fix_rates([0.85] * 50), depth=5),
        "mixed, baseline of 5": Suite(fix_rates(MIXED_RATES), depth=5),
        "mixed, baseline from `run` and `accept`": Suite(fix_rates(MIXED_RATES), accept_count=1),
        "all pass 80%, after 3 accepts": Suite(fix_rates([0.8] * 50), accept_count=3),
    }
    print_suites(suites, release_count, seed)


def print_control_table(release_count: int, seed: int) -> None:
    suites = {
        "mixed": Suite(fix_rates(MIXED_RATES), depth=5, has_control=True),
        "all pass 80%": Suite(fix_rates([0.8] * 50), depth=5, has_control=True),
        "mixed, two drifted to 50%": Suite(fix_rates(MIXED_RATES), has_control=True, drift=halve_first_two),
        "mixed, 500 scenarios": Suite(fix_rates(MIXED_RATES * 10), depth=5, has_control=True),
    }
    print_suites(suites, release_count, seed)


def print_shard_table(release_count: int, seed: int) -> None:
    for has_control in (False, True):
        print(f"\nMerged shards, {'with' if has_control else 'without'} a control:")
        suite = Suite(fix_rates(MIXED_RATES), 5 if has_control else GATE.depth, has_control, is_sharded=True)
        print_suites({"mixed": suite}, release_count, seed)


def draw_suite(random: Random, false_block_rate: float) -> tuple[Suite, str]:
    """Return a suite with a random size, depth and distribution of pass rates, and its description."""
    size, depth = round(1000 ** random.random()), random.choice([5, 20, 20, 40, 100])
    has_control, mean, concentration = random.random() < 0.3, random.uniform(0.3, 0.99), random.choice([1, 5, 200])
    rates = [random.betavariate(mean * concentration, (1 - mean) * concentration) for _ in range(size)]
    if depth < GATE.depth and not has_control:  # The bound assumes the floor for a thin baseline.
        rates = [GATE.floor + rate * (1 - GATE.floor) for rate in rates]
    drift = lower_all_rates(random.choice([0, 0.1, 0.3])) if has_control else keep_rates
    description = f"{size} scenarios, mean {sum(rates) / size:.0%}, baseline of {depth}" + (
        ", control" if has_control else ""
    )
    return Suite(fix_rates(rates), depth, has_control, drift=drift, false_block_rate=false_block_rate), description


def print_random_table(release_count: int, seed: int, suite_count: int = 20) -> None:
    print_header("`false_block_rate`", "Mean of the suites", "Worst suite", "Which")
    random = Random(seed)
    for bound in (0.01, 0.05, 0.1):
        results = []
        for _ in range(suite_count):
            suite, description = draw_suite(random, bound)
            # Large suites get fewer releases, which keeps the run time even.
            count = max(min(release_count, release_count * 50 // len(suite.draw_rates(random))), release_count // 5)
            results.append(
                (measure_gate(suite, keep_rates, count, seed).block_rate, f"{description}; {count} releases")
            )
        print_row(bound, sum(rate for rate, _ in results) / suite_count, *max(results))


def print_exact_table(_release_count: int, _seed: int) -> None:
    """Print the exact worst case of all scenario tests together, if each ran to its last checkpoint."""
    depths = (5, 20, 100, 400)
    print_header("`false_block_rate`", "Scenarios", "Their share", *(f"Baseline of {depth}" for depth in depths))
    for bound in (0.01, 0.05, 0.1):
        for size in (1, 50, 1000):
            policy = get_policy(size, bound)
            tests = [build_baseline_test(ScenarioEvidence(), depth, policy) for depth in depths]
            error_rates = [compute_worst_error_rate(test, find_threshold(test)) for test in tests]
            print_row(
                bound, size, policy.all_scenarios_level, *(f"{1 - (1 - rate) ** size:.2%}" for rate in error_rates)
            )


def print_time_table(_release_count: int, seed: int) -> None:
    """Print the CPU time of all tests and thresholds of one release. Run it alone, so that every cache is empty."""
    print_header("Release", "CPU")
    start = process_time()
    import_module("numpy")
    print_row("importing NumPy, which a run without failures skips", f"{process_time() - start:.2f} s")
    releases = {
        "one halved, baseline of 20": ([20] * 50, scale_best_rate(0.5)),
        "unchanged, 50 baseline depths from 25 to 270": (range(25, 275, 5), keep_rates),
        "all 20 points down, 50 baseline depths from 26 to 271": (range(26, 276, 5), lower_all_rates(0.2)),
    }
    for name, (depths, change) in releases.items():
        random = Random(seed)
        baseline = [
            build_baseline(Suite(fix_rates([rate]), depth), [rate], random)[0]
            for depth, rate in zip(depths, MIXED_RATES, strict=True)
        ]
        start = process_time()
        run_release(baseline, change(MIXED_RATES), MIXED_RATES, get_policy(50, GATE.false_block_rate), random)
        print_row(name, f"{process_time() - start:.2f} s")


def print_decline_table(release_count: int, seed: int) -> None:
    print_header("Loss in each release", "Half are blocked by release", "90% by release")
    declines = {
        "1 point in every scenario": lambda number: lower_all_rates(number / 100),
        "3 points in one scenario": lambda number: scale_best_rate(max(1 - number * 0.03 / 0.98, 0)),
    }
    for name, get_change in declines.items():
        numbers = simulate_decline(MIXED_RATES, get_change, release_count // 10, seed)
        print_row(name, numbers[len(numbers) // 2], numbers[len(numbers) * 9 // 10])


def print_peer_table(release_count: int, seed: int) -> None:
    """Raise each peer's attempts until it matches our catch rate. Its baseline is as deep, and is not counted."""
    suite, halve = Suite(fix_rates(MIXED_RATES)), scale_best_rate(0.5)
    unchanged, halved = (measure_gate(suite, change, release_count, seed) for change in (keep_rates, halve))
    print_header("Gate", "Conversations", "Unchanged blocked", "One halved")
    print_row("personagate", f"{unchanged.conversations:.2f}", unchanged.block_rate, halved.block_rate)
    for name in PEERS:
        results = {total: measure_peer(name, total, release_count, seed) for total in (6, 60)}
        # A peer that misses the catch rate with 60 attempts is not tried with fewer.
        for total in (10, 15, 20, 22, 24, 26, 28, 30, 35, 40) if results[60][1] >= halved.block_rate else ():
            false_rate, catch_rate = measure_peer(name, total, release_count, seed)
            if false_rate <= GATE.false_block_rate and catch_rate >= halved.block_rate:
                results = {6: results[6], total: (false_rate, catch_rate)}
                break
        for total, rates in results.items():
            print_row(name, total, *rates)


def measure_peer(name: str, total: int, release_count: int, seed: int) -> tuple[float, ...]:
    """Return a peer's block rates for the unchanged and the halved mixed suite, with `total` attempts."""
    (is_blocked, has_equal_depth), random = PEERS[name], Random(seed)
    depth = total if has_equal_depth else max(total, GATE.depth)

    def draw_counts(rates: Rates, total: int) -> list[tuple[int, int]]:
        return [(random.binomialvariate(total, rate), total) for rate in rates]

    return tuple(
        sum(is_blocked(draw_counts(MIXED_RATES, depth), draw_counts(rates, total)) for _ in range(release_count))
        / release_count
        for rates in (MIXED_RATES, scale_best_rate(0.5)(MIXED_RATES))
    )


def render_plot(release_count: int, seed: int) -> str:
    """Return an SVG of the block rate by the size of the drop."""

    def format_point(drop: float, rate: float) -> str:
        return f"{60 + drop * 7.5:.0f},{250 - rate * 220:.0f}"

    def render_text(drop: float, rate: float, text: str, anchor: str = "start") -> str:
        return f'<text transform="translate({format_point(drop, rate)})" text-anchor="{anchor}">{text}</text>'

    def lower_best_rate(drop: float) -> Change:
        return scale_best_rate(1 - drop / 0.98)

    parts = [
        render_text(35, -0.2, "Drop in the true pass rate, in points", "middle"),
        render_text(-7, 1.07, "Releases blocked"),
    ]
    parts += [render_text(drop, -0.09, str(drop), "middle") for drop in range(0, 71, 10)]
    for rate in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f'<path d="M{format_point(0, rate)} {format_point(70, rate)}" stroke="#ddd"/>')
        parts.append(render_text(-1, rate - 0.02, f"{rate:.0%}", "end"))
    baseline_suite, control_suite = Suite(fix_rates(MIXED_RATES)), Suite(fix_rates(MIXED_RATES), 5, has_control=True)
    curves = [
        ("every scenario drops", "#b45309", "2 4", baseline_suite, lower_all_rates, [0, 2, 4, 6, 8, 10]),
        ("one drops, with a control", "#15803d", "8 4", control_suite, lower_best_rate, range(0, 71, 10)),
        ("one drops, baseline of 20", "#1d4ed8", "none", baseline_suite, lower_best_rate, range(0, 71, 10)),
    ]
    for row, (name, color, dashes, suite, get_change, drops) in enumerate(curves):
        rates = {drop: measure_gate(suite, get_change(drop / 100), release_count, seed).block_rate for drop in drops}
        line, legend_rate = " ".join(format_point(*item) for item in rates.items()), 0.38 - row * 0.1
        path = f"M{line} M{format_point(38, legend_rate + 0.02)} {format_point(43, legend_rate + 0.02)}"
        parts.append(f'<path d="{path}" fill="none" stroke="{color}" stroke-width="2.5" stroke-dasharray="{dashes}"/>')
        parts.append(render_text(44, legend_rate, name))
    header = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 610 305" width="610" role="img"'
        ' font-family="sans-serif" font-size="13" fill="#222">\n'
        '<title>Releases blocked, by the size of the drop</title>\n<rect width="610" height="305" fill="#fff"/>'
    )
    return "\n".join([header, *parts, "</svg>\n"])


def main() -> None:
    tables = {
        "time": print_time_table,
        "baseline": print_baseline_table,
        "control": print_control_table,
        "shards": print_shard_table,
        "random": print_random_table,
        "exact": print_exact_table,
        "decline": print_decline_table,
        "peers": print_peer_table,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", choices=tables, help="by default, all but peers")
    parser.add_argument("--releases", type=int, default=2000, help="for each figure")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--plot", type=Path, help="write the plot to this file, and print no table")
    arguments = parser.parse_args()
    if arguments.plot:
        arguments.plot.write_text(render_plot(arguments.releases, arguments.seed), encoding="utf-8")
        return
    for name in arguments.tables or [name for name in tables if name != "peers"]:
        tables[name](arguments.releases, arguments.seed)


if __name__ == "__main__":
    main()
