"""The result of a run as plain text."""

from collections.abc import Sequence
from pathlib import Path

from personagate.common.text import truncate_text
from personagate.records.result import Result, ScenarioResult
from personagate.report import wording
from personagate.report.ranking import group_scenarios, list_notable_scenarios, split_explanation

MAX_ITEMS = 8  # per section; the HTML report lists the rest


def format_summary(result: Result) -> str:
    """Return the decision, what changed, the notable scenarios, figures, definitions and developer details."""
    # After a set-up error, every errored scenario has the cause that the decision already states.
    notable = [scenario for scenario in list_notable_scenarios(result) if scenario.blocks or not result.setup_errors]
    figures = wording.describe_run(result) | {"Report": str(Path(result.path) / "report.html")}
    if notable and not result.setup_errors:
        figures["Next"] = wording.format_command("show", notable[0].id, run=result.run, config=result.config)
    terms = [f"{term}: {definition}" for term, definition in wording.define_terms(notable).items()]
    return join_blocks(
        format_decision(result),
        format_section("What changed", wording.list_regression_causes(result)),
        *(
            format_section(title, list(map(_format_scenario, group)))
            for title, group in group_scenarios(notable).items()
        ),
        format_section("By kind of user", wording.list_weak_groups(result)),
        format_section("Labels changed these results", [str(overrule) for overrule in result.overrules]),
        format_section("Terms", terms, None),
        format_section("Edits that weaken nothing", [edit.message for edit in result.edits]),
        format_section("Details for developers", wording.list_developer_notes(result)),
        "\n".join(indent_text(f"{name:10} ", text) for name, text in figures.items()),
    )


def format_decision(result: Result) -> str:
    """Return the decision line and its run-level reasons, then any weakening of the tests."""
    decision = "\n".join([format_decision_line(result), *_format_items(wording.list_run_reasons(result), MAX_ITEMS)])
    return join_blocks(decision, format_section("Tests were removed or made easier", result.weakened))


def format_decision_line(result: Result) -> str:
    """Return the headline on one line."""
    headline = wording.get_headline(result)
    title = headline.title.replace(headline.decision, headline.decision.upper(), 1)
    return f"{title}. {headline.summary}"


def format_section(title: str, items: Sequence[str], max_items: int | None = MAX_ITEMS) -> str:
    """Return `title` above at most `max_items` indented `items`, or "" if there are none."""
    return "\n".join([f"{title}:", *_format_items(items, max_items)]) if items else ""


def join_blocks(*blocks: str) -> str:
    """Join the non-empty `blocks` with blank lines."""
    return "\n\n".join(filter(None, blocks))


def indent_text(prefix: str, text: str, indent: int | None = None) -> str:
    """Prefix `text` and indent its later lines by `indent` columns, so that agent text cannot imitate our output."""
    return prefix + ("\n" + " " * (indent or len(prefix))).join(text.splitlines())


def _format_scenario(scenario: ScenarioResult) -> str:
    finding, reason = split_explanation(scenario)
    lines = [f"{scenario.id}  [{wording.format_status(scenario)}]", reason, finding]
    return "\n".join(truncate_text(line, 400) for line in lines if line)


def _format_items(items: Sequence[str], max_items: int | None) -> list[str]:
    lines = [indent_text("  ", item, 4) for item in items[:max_items]]
    if omitted_count := len(items) - len(lines):
        lines.append(f"  and {omitted_count:,} more, in the report")
    return lines
