"""Groups failures and reviewers' comments into themes, in a single pass over the verdicts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from personagate.common.severity import get_severity_rank
from personagate.common.text import truncate_text
from personagate.config.fields import Severity
from personagate.records.label import Label, resolve_labels
from personagate.records.result import Theme
from personagate.records.verdict import Verdict
from personagate.scoring.verdicts import describe_missing_evidence

MAX_THEMES = 10
MAX_EXAMPLES = 3
MAX_GROUPS = 200  # each comment is compared with every group, so this limit keeps the running time linear
MIN_SIMILARITY = 0.5
_STOP_WORDS = re.compile(
    r"\b(the|agent|assistant|bot|user|customer|an?|and|or|but|to|of|for|in|on|at|by|with|that"
    r"|this|it|its|is|was|were|be|been|has|have|had|did|does|not|as|their|they|turn|s)\b"
)


class _ThemeItem(NamedTuple):
    text: str
    severity: Severity
    is_free_text: bool = False  # grouped by similarity instead of by equality
    caveat: str = ""  # marks an issue without a verified quote


@dataclass
class _ThemeGroup:
    title: str
    severity: Severity = "minor"
    count: int = 0
    weight: int = 0
    last_key: str = ""
    caveat: str = ""  # empty as soon as one item needs none
    scenarios: dict[str, None] = field(default_factory=dict)
    examples: list[str] = field(default_factory=list)

    def add_verdict(self, verdict: Verdict, severity: Severity, caveat: str) -> None:
        self.caveat = caveat if self.caveat or not self.count else ""
        if verdict.key == self.last_key:
            return
        self.last_key = verdict.key
        self.count += 1
        self.weight += 3 ** get_severity_rank(severity)
        self.severity = max(self.severity, severity, key=get_severity_rank)
        self.scenarios[verdict.scenario] = None
        if len(self.examples) < MAX_EXAMPLES:
            self.examples.append(verdict.key)

    def build_theme(self) -> Theme:
        title, scenarios = truncate_text(self.title, 160) + self.caveat, list(self.scenarios)
        return Theme(
            title=title, count=self.count, severity=self.severity, scenarios=scenarios, transcripts=self.examples
        )


def extract_themes(verdicts: Iterable[Verdict], labels: Iterable[Label]) -> list[Theme]:
    """Return the top MAX_THEMES themes, ranked by frequency times severity weight (1, 3 or 9)."""
    label_items: dict[str, list[_ThemeItem]] = {}
    consensus = resolve_labels(_collect_label_items(labels, label_items))
    exact_groups: dict[str, _ThemeGroup] = {}
    similar_groups: dict[frozenset[str], _ThemeGroup] = {}
    for verdict in verdicts:
        is_failure = verdict.status == "fail" and consensus.get(verdict.key) != "pass" and not verdict.retried
        items = (_list_failures(verdict) if is_failure else []) + label_items.get(verdict.key, [])
        # The most severe item comes first, because a transcript counts once in each theme.
        for text, severity, is_free_text, caveat in sorted(items, key=lambda item: -get_severity_rank(item.severity)):
            group = (
                _find_group(text, similar_groups) if is_free_text else exact_groups.setdefault(text, _ThemeGroup(text))
            )
            group.add_verdict(verdict, severity, caveat)
    groups = sorted([*exact_groups.values(), *similar_groups.values()], key=lambda group: (-group.weight, group.title))
    return [group.build_theme() for group in groups[:MAX_THEMES]]


def _collect_label_items(labels: Iterable[Label], items_by_key: dict[str, list[_ThemeItem]]) -> Iterator[Label]:
    """Yield `labels` unchanged, and add their unmet criteria and comments to `items_by_key`."""
    for label in labels:
        severity: Severity = "major" if label.status == "fail" else "minor"
        items = [_build_criterion_item(name, severity) for name, met in label.criteria.items() if not met]
        items += [_ThemeItem(comment.text, severity, is_free_text=True) for comment in label.comments]
        if items:
            items_by_key.setdefault(label.transcript, []).extend(items)
        yield label


def _list_failures(verdict: Verdict) -> list[_ThemeItem]:
    severity = verdict.severity or "major"
    failed_checks = [check for check in verdict.checks if check.passed is False]
    items = [_ThemeItem(f"Failed check: {check.description}", check.severity) for check in failed_checks]
    if verdict.fault and verdict.fault.source == "agent":
        items.append(_ThemeItem(f"Agent fault: {verdict.fault.kind.replace('_', ' ')}", severity))
    if verdict.judge_passed is False:
        items += _list_judge_findings(verdict)
    return items or [_ThemeItem(verdict.reason or "The goal was not met", severity, is_free_text=True)]


def _list_judge_findings(verdict: Verdict) -> list[_ThemeItem]:
    """Return the criteria that most votes found unmet or, if there are none, the most severe issue."""
    margins: Counter[_ThemeItem] = Counter()
    for vote in verdict.votes:
        for answer in vote.answers:
            margins[_build_criterion_item(answer.criterion, answer.severity)] += -1 if answer.met else 1
    issues = [issue for vote in verdict.votes if vote.passed is False for issue in vote.issues if issue.text]
    if +margins or not issues:
        return list(+margins)
    worst = max(issues, key=lambda issue: (get_severity_rank(issue.severity), issue.verified))
    return [
        _ThemeItem(
            worst.text,
            worst.severity,
            is_free_text=True,
            caveat=describe_missing_evidence(worst) if worst.quote else "",
        )
    ]


def _build_criterion_item(criterion: str, severity: Severity) -> _ThemeItem:
    return _ThemeItem(f"Criterion not met: {criterion}", severity)


def _find_group(text: str, groups: dict[frozenset[str], _ThemeGroup]) -> _ThemeGroup:
    normalized = truncate_text(text, 400).casefold()
    # A five-letter prefix approximates the stem: "refunds" equals "refunded".
    stems = frozenset(word[:5] for word in re.findall(r"[^\W\d]+", _STOP_WORDS.sub(" ", normalized)))
    stems = stems or frozenset([normalized])
    if stems in groups:
        return groups[stems]
    closest = max(groups, key=lambda other: _compute_dice_coefficient(stems, other), default=None)
    if closest and _compute_dice_coefficient(stems, closest) >= MIN_SIMILARITY:
        return groups[closest]
    if len(groups) >= MAX_GROUPS:
        # Evict the oldest group with the lowest weight, so that a theme that starts late is still found.
        del groups[min(groups, key=lambda other: groups[other].weight)]
    return groups.setdefault(stems, _ThemeGroup(text))


def _compute_dice_coefficient(first: frozenset[str], second: frozenset[str]) -> float:
    return 2 * len(first & second) / (len(first) + len(second))
