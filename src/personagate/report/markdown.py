"""summary.md: the decision, for a pull-request comment or a job summary."""

from collections.abc import Sequence

from personagate.common.text import sanitize_for_terminal, truncate_text
from personagate.records.result import Result, ScenarioResult
from personagate.report import wording
from personagate.report.ranking import group_scenarios, list_notable_scenarios, split_explanation

MAX_BYTES = 60_000  # GitHub allows 65,536 characters in a comment, and no character is shorter than a byte
_ICONS = frozendict(good="✅", bad="⛔", warn="⚠️")
# A backtick would end a code span, and a pipe ends a table cell even inside one.
_REPLACEMENTS = str.maketrans("`|", "'¦")


def render_markdown(result: Result) -> str:
    """Return the summary of `result`. Lists are shortened until it fits in `MAX_BYTES`, so it is never truncated."""
    candidates = (_render_summary(result, max_rows) for max_rows in (50, 20, 5, 1))
    return next(text for text in candidates if len(text.encode(errors="replace")) < MAX_BYTES)


def _render_summary(result: Result, max_rows: int) -> str:
    headline, notable = wording.get_headline(result), list_notable_scenarios(result)
    unmet = [
        f"{item.id} is {item.status}: {item.text} {item.why}" for item in result.requirements if item.status != "met"
    ]
    terms = (f"**{term}**: {definition}." for term, definition in wording.define_terms(notable).items())
    details = [
        _render_list("Next steps:", wording.list_command_reasons(result), max_rows),
        _render_list("Notes:", wording.list_developer_notes(result), max_rows),
        _render_list("Test edits that weaken nothing:", [edit.message for edit in result.edits], max_rows),
    ]
    blocks = [
        f"## {_ICONS[headline.tone]} personagate: {headline.title}",
        f"**{headline.summary}**",
        _render_list("", wording.list_plain_reasons(result), max_rows),
        _render_list("> [!WARNING]\n> **Tests were removed or made easier.**", result.weakened, max_rows, "> "),
        _render_list("### What changed", wording.list_regression_causes(result), max_rows),
        *(_render_table(f"### {title}", group, max_rows) for title, group in group_scenarios(notable).items()),
        " ".join(terms),
        _render_list("### By kind of user", wording.list_weak_groups(result), max_rows),
        _render_list("### Requirements", unmet, max_rows),
        _render_list("### Labels changed these results", [str(overrule) for overrule in result.overrules], max_rows),
        "### This run",
        "\n".join(f"- **{name}:** {_quote_text(text)}" for name, text in wording.describe_run(result).items()),
        *(["<details><summary>Details for developers</summary>", *details, "</details>"] if any(details) else []),
        f"Every conversation is in `report.html`, in run {_quote_text(result.run)}.",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_list(title: str, items: Sequence[str], max_rows: int, prefix: str = "") -> str:
    lines = [_quote_text(item) for item in items[:max_rows]]
    if len(items) > max_rows:
        lines.append(f"and {len(items) - max_rows:,} more, in the report")
    return "\n".join([title, *(f"{prefix}- {line}" for line in lines)]).strip() if items else ""


def _render_table(title: str, scenarios: Sequence[ScenarioResult], max_rows: int) -> str:
    lines = [title, "", "| Scenario | Outcome | Why |", "| --- | --- | --- |"]
    for scenario in scenarios[:max_rows]:
        explanation = "<br>".join(_quote_text(part) for part in split_explanation(scenario)[::-1] if part)
        lines.append(f"| {_quote_text(scenario.id)} | {wording.format_status(scenario)} | {explanation} |")
    if len(scenarios) > max_rows:
        lines += ["", f"And {len(scenarios) - max_rows:,} more, in the report."]
    return "\n".join(lines) if scenarios else ""


def _quote_text(text: str) -> str:
    """Return `text` as a one-line code span, the only context where a forge renders no link, mention or markup."""
    return f"`{sanitize_for_terminal(truncate_text(text, 400)).translate(_REPLACEMENTS) or ' '}`"
