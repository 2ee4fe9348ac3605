"""The terminal output of `accept`, `compare` and `history`."""

from collections import Counter
from collections.abc import Callable

from personagate.common.table import format_table
from personagate.common.text import format_count, format_list, format_percent, format_usd, truncate_text
from personagate.records.acceptance import AcceptResult
from personagate.records.audit import AuditEntry
from personagate.records.comparison import ComparedRun, Comparison
from personagate.records.counts import Counts
from personagate.records.history import History, RunSummary
from personagate.report.terminal import format_section, join_blocks
from personagate.report.wording import format_interval, format_rate, format_seconds

MAX_VERSIONS = 6
_ACTION_DESCRIPTIONS = frozendict(
    new="new",
    pooled="no different, so pooled",
    edited="edited, so counted afresh",
    rescored="counted afresh under the new judge",
    raised="better, so counted afresh",
    lowered="WORSE, and accepted as they are",
)


def format_acceptance(accepted: AcceptResult) -> str:
    """Describe what `accept` wrote to the baseline, and which files to commit."""
    actions = Counter(scenario.action for scenario in accepted.scenarios)
    counts = "; ".join(f"{count:,} {_ACTION_DESCRIPTIONS[action]}" for action, count in actions.items())
    ids_by_title = {
        "Worse": [scenario.id for scenario in accepted.scenarios if scenario.action == "lowered"],
        "Waived": [scenario.id for scenario in accepted.scenarios if scenario.waived],
        "Removed": accepted.removed,
    }
    lines = [f"Accepted run {accepted.run}: {format_count(len(accepted.scenarios), 'scenario')} ({counts})."]
    lines += [f"{title}: {format_list(ids)}" for title, ids in ids_by_title.items() if ids]
    return join_blocks(
        format_section("Tests were removed or made easier", accepted.weakened, None),
        "\n".join(lines),
        format_section("Notes", accepted.notes, None),
        f"Commit: {' '.join(accepted.files)}",
    )


def format_comparison(comparison: Comparison) -> str:
    """Return each run's verdict against the first, the ranking, and the scenarios whose pass rates differ."""
    reference, *others = comparison.runs
    header = ["Rank", "Run", "Pass rate", "95% interval", "Score", "Cost each", "Median latency"]
    ranking = [_build_ranking_row(run) for run in sorted(comparison.runs, key=lambda run: run.rank)]
    differing = [
        [truncate_text(scenario.id), *(str(Counts(*counts)) if counts else "-" for counts in scenario.counts)]
        for scenario in comparison.scenarios
        if len({Counts(*counts).rate for counts in scenario.counts if counts}) > 1
    ]
    return join_blocks(
        "\n".join(_describe_difference(run, reference) for run in others),
        format_table(header, ranking, right_aligned=range(2, 7)),
        format_table(["Scenarios that differ", *(run.name for run in comparison.runs)], differing) if differing else "",
        format_section("Notes", comparison.notes, None),
    )


def _build_ranking_row(run: ComparedRun) -> list[str]:
    rates = [format_rate(run.pass_rate, run.tested_share), _format_optional(run.interval, format_interval)]
    costs = [format_usd(run.cost_per_conversation), _format_optional(run.latency, format_seconds)]
    return [str(run.rank), run.name, *rates, _format_optional(run.score, "{:.1f}".format), *costs]


def _describe_difference(run: ComparedRun, reference: ComparedRun) -> str:
    text = f"{run.name} is {run.verdict} than {reference.name}."
    if run.verdict == "inconclusive":
        text = f"{run.name} against {reference.name} is inconclusive: no difference is proven."
    changes = {"Down": run.worse, "Up": run.better}
    return " ".join([text, *(f"{direction}: {format_list(ids)}." for direction, ids in changes.items() if ids)])


def format_history(history: History) -> str:
    """Return tables of the audit log, the stored runs, and requirement pass rates by agent version."""
    audit_header = ["Accepted (UTC)", "By", "Tested by", "Agent", "Decision", "Pass rate", "Reason"]
    audit = format_table(audit_header, map(_build_audit_row, history.audit), [5])
    run_header = ["Run", "Agent", "Decision", "Pass rate", "Latency", "Cost", ""]
    runs = format_table(run_header, map(_build_run_row, history.runs), [3, 4, 5])
    versions = list({version: None for rates in history.requirements.values() for version in rates})[-MAX_VERSIONS:]
    requirements = [
        [name, *(_format_optional(rates.get(version), format_percent) for version in versions)]
        for name, rates in history.requirements.items()
    ]
    return join_blocks(
        audit if history.audit else "Nothing has been accepted yet.",
        runs if history.runs else "There are no stored runs.",
        format_table(["Requirement", *versions], requirements, range(1, len(versions) + 1)) if requirements else "",
        format_section("Notes", history.notes, None),
    )


def _build_audit_row(entry: AuditEntry) -> list[str]:
    changes = {"waived": entry.waived, "lowered": entry.lowered, "removed": entry.removed}
    details = [f"[{change}: {format_list(ids)}]" for change, ids in changes.items() if ids]
    return [
        entry.at[:16].replace("T", " "),
        *(truncate_text(text, 40) for text in (entry.by, entry.tested_by or "-", entry.agent_version or "-")),
        entry.decision,
        _format_optional(entry.pass_rate, format_percent),
        " ".join([truncate_text(entry.reason, 200), *details]),
    ]


def _build_run_row(run: RunSummary) -> list[str]:
    return [
        run.run,
        truncate_text(" ".join(filter(None, [run.agent_version, run.variant])) or "-", 40),
        run.decision or "not gated",
        format_rate(run.pass_rate, run.tested_share) if run.decision else "-",
        _format_optional(run.latency, format_seconds),
        format_usd(run.cost.usd) if run.cost else "-",
        ", ".join(filter(None, ["accepted" if run.accepted else "", run.part])),
    ]


def _format_optional[T](value: T | None, formatter: Callable[[T], str]) -> str:
    return "-" if value is None else formatter(value)
