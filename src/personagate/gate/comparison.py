"""Ranks runs, and tests each against the first."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from statistics import NormalDist

from personagate.common.text import format_count, format_list
from personagate.gate.attempts import compute_mean_score, compute_median_latency
from personagate.gate.inputs import GateInput
from personagate.gate.statistics import compute_mantel_haenszel_z, compute_mean_interval, compute_mean_rate
from personagate.gate.tally import ScenarioTally, compute_tested_share
from personagate.records.comparison import ComparedRun, ComparedScenario, Comparison, ComparisonVerdict
from personagate.records.counts import Z_95

type Tallies = Mapping[str, ScenarioTally]


def build_comparison(names: Sequence[str], inputs: Sequence[GateInput]) -> Comparison:
    """Compare `inputs` on the scenarios that all of them scored under equal fingerprints. `names` labels them."""
    # A run that scored nothing ranks last, and does not restrict the scenarios of the others.
    scored_ids = [[] if run.tally.setup_errors else _list_scored_ids(run) for run in inputs]
    fingerprints = [
        {key: (run.scenarios[key].fingerprint, run.view.get_judge_fingerprint(key)) for key in ids}
        for run, ids in zip(inputs, scored_ids, strict=True)
        if ids
    ]
    first = fingerprints[0] if fingerprints else {}
    shared_ids = [key for key in first if all(other.get(key) == first[key] for other in fingerprints)]
    tallies = [
        {key: run.tally.scenarios[key] for key in shared_ids if ids}
        for run, ids in zip(inputs, scored_ids, strict=True)
    ]
    runs = [_summarize_run(*arguments) for arguments in zip(names, inputs, tallies, strict=True)]
    for run, run_tallies in zip(runs[1:], tallies[1:], strict=True):
        run.verdict, run.better, run.worse = _test_difference(tallies[0], run_tallies if tallies[0] else {})
    ranking = sorted(runs, key=_get_ranking_key)
    for rank, run in enumerate(ranking, 1):
        run.rank = rank
    return Comparison(
        runs=runs,
        ranking=[run.name for run in ranking],
        scenarios=[
            ComparedScenario(id=key, counts=[tally[key].counts if tally else None for tally in tallies])
            for key in shared_ids
        ],
        notes=list(_describe_exclusions(names, inputs, shared_ids)),
        exit_code=int(any(run.verdict == "worse" for run in runs)),
    )


def _list_scored_ids(run: GateInput) -> list[str]:
    return [scenario_id for scenario_id, evidence in run.evidence.items() if evidence.outcome != "error"]


def _test_difference(reference: Tallies, other: Tallies) -> tuple[ComparisonVerdict, list[str], list[str]]:
    """Return the verdict and the better and worse ids. The suite-level test takes precedence over scenario tests."""
    # Bonferroni correction: the scenario tests share a two-sided 5% error rate.
    critical_z = NormalDist().inv_cdf(1 - 0.025 / max(len(other), 1))
    z_scores = {key: compute_mantel_haenszel_z([(reference[key].counts, other[key].counts)]) for key in other}
    worse_ids = [key for key, z_score in z_scores.items() if z_score >= critical_z]
    better_ids = [key for key, z_score in z_scores.items() if z_score <= -critical_z]
    suite_z = compute_mantel_haenszel_z((reference[key].initial_counts, other[key].initial_counts) for key in other)
    if abs(suite_z) >= Z_95:
        return "worse" if suite_z > 0 else "better", better_ids, worse_ids
    if bool(worse_ids) != bool(better_ids):
        return "worse" if worse_ids else "better", better_ids, worse_ids
    return "inconclusive", better_ids, worse_ids


def _summarize_run(name: str, run: GateInput, tallies: Tallies) -> ComparedRun:
    totals = run.tally
    counts, attempts = [tally.counts for tally in tallies.values()], [tally.attempts for tally in tallies.values()]
    cost_per_conversation = None
    if totals.usage.usd is not None and totals.conversation_count:
        cost_per_conversation = (totals.usage.usd + (totals.agent_cost or 0)) / totals.conversation_count
    return ComparedRun(
        name=name,
        run=run.manifest.id,
        variant=run.manifest.variant,
        agent_version=run.manifest.agent_version,
        verdict=None,
        better=[],
        worse=[],
        pass_rate=compute_mean_rate(counts),
        interval=compute_mean_interval(counts),
        tested_share=compute_tested_share(totals.scenarios.values()),
        score=compute_mean_score(attempts),
        latency=compute_median_latency(attempts),
        cost=totals.usage,
        agent_cost=totals.agent_cost,
        cost_per_conversation=cost_per_conversation,
    )


def _get_ranking_key(run: ComparedRun) -> list[float]:
    """Sort by pass rate, then score, cost and latency. Unknown values sort last."""
    descending = [None if value is None else -value for value in (run.pass_rate, run.score)]
    return [
        inf if value is None else round(value, 9) for value in (*descending, run.cost_per_conversation, run.latency)
    ]


def _describe_exclusions(names: Sequence[str], inputs: Sequence[GateInput], shared_ids: list[str]) -> Iterator[str]:
    for name, run in zip(names, inputs, strict=True):
        if run.tally.setup_errors:
            yield f"{name} is left out because of a setup error: {run.tally.setup_errors[0]}"
        elif unscored_count := sum(evidence.unscored_count for evidence in run.evidence.values()):
            yield f"{name} has {format_count(unscored_count, 'attempt')} without a score."
    if excluded_ids := sorted({key for run in inputs for key in run.scenarios} - set(shared_ids)):
        reason = "not every run scored them with the same text and the same judge"
        yield f"Left out, since {reason}: {format_list(excluded_ids)}."
