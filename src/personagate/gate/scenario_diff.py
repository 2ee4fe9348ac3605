"""Compares a scenario with its baseline entry, assertion by assertion."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
lazy from difflib import SequenceMatcher

from personagate.common.severity import SEVERITIES
from personagate.common.text import compute_fingerprint, format_count, format_list, truncate_text
from personagate.config.check import Check
from personagate.config.scenario import UNFINGERPRINTED_FIELDS, Criterion, Scenario
from personagate.gate.attempts import JUDGE
from personagate.records.baseline import BaselineEntry, ScenarioPart
from personagate.records.result import SuiteChange

MAX_STORED_LENGTH, MAX_SHOWN_LENGTH = 2000, 200
STEP_HASH_LENGTH = 6
MIN_SIMILARITY = 0.6  # above it, a removed and an added assertion are reported as one modification
_NON_TEST_KEYS = frozenset({"checks", "criteria", *UNFINGERPRINTED_FIELDS})
_JSON_STRING_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"(:?)')
_JSON_TOKEN = re.compile(rf"{_JSON_STRING_VALUE.pattern}|[][{{}}]")

# The key identifies an assertion as AttemptSummary.failed_assertions does.
type Assertions = list[tuple[int | str, ScenarioPart]]


@dataclass
class ScenarioDiff:
    scenario_id: str
    weakenings: list[SuiteChange] = field(default_factory=list)
    edits: list[SuiteChange] = field(default_factory=list)
    added_assertions: set[int | str] = field(default_factory=set)  # those that the baseline's counts did not include
    is_comparable: bool = True

    def add_change(self, subject: str, old: str | None, new: str | None, text: str, *, weakens: bool) -> None:
        message = f'"{self.scenario_id}": {text}'
        change = SuiteChange(scenario=self.scenario_id, subject=subject, old=old, new=new, message=message)
        (self.weakenings if weakens else self.edits).append(change)


def list_scenario_parts(scenario: Scenario, sources: Mapping[str, str]) -> list[ScenarioPart]:
    """Return the parts of `scenario`. `sources` has the fingerprints of its `python:` checks, by reference."""
    data = scenario.model_dump(mode="json", exclude_defaults=True, exclude=set(_NON_TEST_KEYS))
    return [
        *(part for _, part in _list_assertions(scenario)),
        *(ScenarioPart(kind="source", name=reference, text=source) for reference, source in sources.items()),
        *(_build_part(value, kind="key", name=key) for key, value in data.items()),
        ScenarioPart(kind="steps", text=" ".join(_hash_steps(scenario))),
    ]


def _hash_steps(scenario: Scenario) -> list[str]:
    """Return a short hash of each scripted step's action, and "-" for each message that the simulator may write."""
    hashes = []
    for step in scenario.steps:
        action = step.model_dump(mode="json", exclude_defaults=True, exclude={"expect", "severity"})
        hashes += ["-"] * step.simulate or [compute_fingerprint(action)[:STEP_HASH_LENGTH]]
    return hashes


def _diff_steps(diff: ScenarioDiff, old: list[str], new: list[str]) -> None:
    """A check can pass merely because the message that provoked its failure is gone, or comes at another turn."""
    old_counts, new_counts = Counter(old), Counter(new)
    unique_hashes = {item for item in old if old_counts[item] == new_counts[item] == 1}
    old_order, new_order = ([item for item in hashes if item in unique_hashes] for hashes in (old, new))
    if len(new) < len(old):
        text = f"the conversation was shortened from {len(old)} to {format_count(len(new), 'step')}."
        diff.add_change("steps", str(len(old)), str(len(new)), text, weakens=True)
    elif old_order != new_order:
        before, after = (", ".join(str(old.index(item) + 1) for item in order) for order in (old_order, new_order))
        diff.add_change("steps", before, after, f"the steps {before} were reordered to {after}.", weakens=True)


def diff_scenario(
    entry: BaselineEntry, scenario: Scenario, sources: Mapping[str, str], blocking_severities: Collection[str]
) -> ScenarioDiff:
    """Return the changes from `entry` to `scenario`, whose `python:` checks have the fingerprints `sources`."""
    diff = ScenarioDiff(scenario.id)
    for part in entry.parts or ():
        if part.kind == "source" and (source := sources.get(part.name, part.text)) != part.text:
            text = f"the source code of the check {part.name} was changed (fingerprint {part.text} is now {source})."
            diff.add_change(part.name, part.text, source, text, weakens=True)
    if entry.scenario_fingerprint == scenario.fingerprint:
        return diff
    if entry.parts is None:
        diff.is_comparable = False
        text = "it was edited, and its format 1 baseline entry cannot show how. Only gate.floor applies."
        diff.add_change("scenario", entry.scenario_fingerprint, scenario.fingerprint, text, weakens=True)
        return diff
    old_assertions = [part for part in entry.parts if part.kind in ("check", "criterion")]
    _diff_assertions(diff, old_assertions, _list_assertions(scenario), blocking_severities)
    if old_steps := next((part for part in entry.parts if part.kind == "steps"), None):
        _diff_steps(diff, old_steps.text.split(), _hash_steps(scenario))
    old_keys = {part.name: part for part in entry.parts if part.kind == "key"}
    new_keys = {part.name: part for part in list_scenario_parts(scenario, {}) if part.kind == "key"}
    for key in old_keys | new_keys:
        old, new = old_keys.get(key), new_keys.get(key)
        if old != new:
            weakens = key == "goal" and old is not None
            _add_part_change(diff, key, f"`{key}`", old, new, weakens=weakens)
            diff.is_comparable &= not (weakens and new)
    if entry.judge_fingerprint is None or ("goal" in new_keys and "goal" not in old_keys):
        diff.added_assertions.add(JUDGE)
    return diff


def _list_assertions(scenario: Scenario) -> Assertions:
    def build_assertion(kind: str, item: Check | Criterion) -> ScenarioPart:
        data = item.model_dump(mode="json", exclude_defaults=True, exclude={"severity"}, by_alias=True)
        return _build_part(data, kind=kind, severity=item.severity)

    checks: Assertions = [(index, build_assertion("check", check)) for index, check in enumerate(scenario.all_checks)]
    return [*checks, *((criterion.name, build_assertion("criterion", criterion)) for criterion in scenario.criteria)]


def _build_part(value: Any, **fields: Any) -> ScenarioPart:
    text = json.dumps(value, ensure_ascii=False, sort_keys=True).encode(errors="replace").decode()
    fingerprint = compute_fingerprint(value) if len(text) > MAX_STORED_LENGTH else None
    return ScenarioPart(text=text[:MAX_STORED_LENGTH], fingerprint=fingerprint, **fields)


def _diff_assertions(
    diff: ScenarioDiff, old_parts: list[ScenarioPart], new_assertions: Assertions, blocking_severities: Collection[str]
) -> None:
    removed, added = list(old_parts), []
    for key, part in new_assertions:
        if part in removed:
            removed.remove(part)
        else:
            added.append((key, part))
    for key, new, old in _match_assertions(removed, added):
        if old is None or not _has_same_value(old, new):
            diff.added_assertions.add(key)
            _add_part_change(diff, new.kind, f"a {(old or new).severity} {new.kind}", old, new, weakens=old is not None)
        if old and old.severity and new.severity and old.severity != new.severity:
            weakens = SEVERITIES.index(new.severity) < SEVERITIES.index(old.severity)
            text = (
                f"the severity of the {new.kind} ({_format_value(new.text)}) was "
                f"{'lowered' if weakens else 'raised'} from {old.severity} to {new.severity}."
            )
            diff.add_change("severity", old.severity, new.severity, text, weakens=weakens)
            if old.severity not in blocking_severities:
                diff.added_assertions.add(key)
    for old in removed:
        _add_part_change(diff, old.kind, f"a {old.severity} {old.kind}", old, None, weakens=True)


def _match_assertions(
    removed: list[ScenarioPart], added: Assertions
) -> Iterator[tuple[int | str, ScenarioPart, ScenarioPart | None]]:
    """Pair each of `added` with the most similar of `removed`, if any, and take that one out of `removed`."""

    def compute_similarity(old: ScenarioPart, new: ScenarioPart) -> float:
        return SequenceMatcher(None, old.text, new.text).ratio() if old.kind == new.kind else 0.0

    # An assertion whose severity alone changed takes its match first.
    for key, new in sorted(added, key=lambda item: not any(_has_same_value(old, item[1]) for old in removed)):
        old = max(removed, key=lambda old: compute_similarity(old, new), default=None)
        if old and compute_similarity(old, new) > MIN_SIMILARITY:
            removed.remove(old)
            yield key, new, old
        else:
            yield key, new, None


def _has_same_value(old: ScenarioPart, new: ScenarioPart) -> bool:
    return old.kind == new.kind and old.text == new.text and old.fingerprint == new.fingerprint


def _add_part_change(
    diff: ScenarioDiff, subject: str, label: str, old: ScenarioPart | None, new: ScenarioPart | None, *, weakens: bool
) -> None:
    if old and new:
        text = f"{label} {_describe_modification(old, new)}"
    elif part := old or new:
        text = f"{label} was {'removed' if old else 'added'}: {_format_value(part.text)}."
    diff.add_change(subject, old.text if old else None, new.text if new else None, text, weakens=weakens)


def _describe_modification(old: ScenarioPart, new: ScenarioPart) -> str:
    old_values, new_values = (
        Counter(match[0] for match in _JSON_STRING_VALUE.finditer(part.text) if not match[1]) for part in (old, new)
    )
    if old.kind == "check" and new_values < old_values:
        verb = "forbids" if '"never": ' in old.text else "lists"
        values = format_list([truncate_text(value) for value in old_values - new_values])
        return f"no longer {verb} {values} (now: {_format_value(new.text)})."
    # Long values are shown from just before their first difference.
    texts = [_format_value(part.text, MAX_STORED_LENGTH) for part in (old, new)]
    prefix_length = next((index for index, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), 0)
    start = max(prefix_length - MAX_SHOWN_LENGTH // 2, 0)
    old_text, new_text = (("..." if start else "") + truncate_text(text[start:], MAX_SHOWN_LENGTH) for text in texts)
    return f"was changed from {old_text} to {new_text}."


def _format_value(text: str, max_length: int = MAX_SHOWN_LENGTH) -> str:
    """Return the JSON `text` without brackets or quoted keys, such as: never says "secret"."""
    plain = _JSON_TOKEN.sub(lambda match: match[0][1:-2] if match[1] else match[0].strip("[]{}"), text)
    return truncate_text(plain, max_length)
