"""Finds changes to the suite, the settings or the baseline that make the gate easier to pass."""

from collections import Counter
from collections.abc import Iterator, Mapping

from personagate.common.text import format_list, to_text, truncate_text
from personagate.config.policy import GateSettings
from personagate.config.scenario import Scenario
from personagate.gate.baseline_view import BaselineView, sort_severities
from personagate.gate.exact_tests import compute_fisher_p
from personagate.gate.inputs import GateInput
from personagate.records.baseline import BaselineEntry, SettingValue
from personagate.records.result import SuiteChange

LOWERED_P = 0.05
_ON_ERROR_ORDER = ("allow", "auto", "block")  # from the loosest


def find_weakenings(gate_input: GateInput) -> Iterator[SuiteChange]:
    """Yield each way in which the gate is weaker than when the baseline was accepted."""
    manifest, view = gate_input.manifest, gate_input.accepted
    if view.baseline is None or manifest.kind == "imported":
        return
    if view.baseline.ref and not view.baseline.scenarios:
        message = (
            f"There is no baseline at {view.baseline.ref}, so no regression can be detected: every scenario only "
            "has to meet gate.floor. Commit personagate.baseline.json there."
        )
        yield SuiteChange(subject="baseline", message=message)
        return
    suite_ids = {*manifest.suite_ids, *gate_input.scenarios}
    if removed := ", ".join(sorted(view.entries.keys() - suite_ids)):
        yield SuiteChange(
            subject="scenarios", old=removed, message=f"Removed from the suite since the baseline: {removed}."
        )
    yield from _find_loosened_settings(view.baseline.settings, snapshot_settings(gate_input, manifest.repeats))
    yield from _find_changed_scoring(gate_input)
    for scenario_id, diff in view.diffs.items():
        yield from diff.weakenings
        requirements = view.scenarios[scenario_id].requirements
        if unlinked := ", ".join(name for name in view.entries[scenario_id].requirements if name not in requirements):
            message = f"{scenario_id} no longer tests the requirement {unlinked}."
            yield SuiteChange(scenario=scenario_id, subject="requirements", old=unlinked, message=message)
    if gate_input.branch:
        # --control-url comes from the CI job, not from the branch's settings.
        if gate_input.settings.control is not None and "control" not in view.baseline.settings:
            message = "control was added to the settings. A failure that the control shares does not block."
            yield SuiteChange(subject="control", old="false", new="true", message=message)
        yield from _find_weakened_entries(view, gate_input.branch)
        if dropped_ids := sorted(suite_ids & view.entries.keys() - gate_input.branch.entries.keys()):
            message = f"This branch's baseline drops {format_list(dropped_ids)}."
            yield SuiteChange(subject="baseline", old=", ".join(dropped_ids), message=message)


def _find_changed_scoring(gate_input: GateInput) -> Iterator[SuiteChange]:
    view = gate_input.accepted
    entries = [entry for entry in view.list_rescored_entries() if entry.id in gate_input.scenarios]
    if not entries:
        return
    message = "The judge or gate.blocking changed since the baseline."
    if uncompared_ids := [entry.id for entry in entries if entry.id not in view.rejudged_counts]:
        message += f" Until the next accept, only gate.floor applies to {format_list(uncompared_ids)}."
    if view.rejudged_counts:
        message += f" The baseline's conversations were judged again for {format_list(list(view.rejudged_counts))}."
    yield SuiteChange(subject="judge", old=entries[0].judge_fingerprint, new=view.judge_fingerprint, message=message)


def count_assertions(scenario: Scenario) -> dict[str, int]:
    """Count the goal, checks and criteria of `scenario` by severity, so that a removal can be detected later."""
    counts: Counter[str] = Counter(["goal"] if scenario.goal else [])
    counts.update(check.severity for check in scenario.all_checks)
    counts.update(criterion.severity for criterion in scenario.criteria)
    return dict(sorted(counts.items()))


def snapshot_settings(gate_input: GateInput, repeats: int) -> dict[str, SettingValue]:
    """Return the settings that a change could loosen. `repeats` is the number that the run really used."""
    settings = gate_input.settings
    gate = settings.gate.model_dump() | {"repeats": min(repeats, settings.gate.repeats)}
    gate["blocking"] = sort_severities(settings.gate.blocking)
    judge = settings.judge.model_dump(include={"threshold", "votes", "min_kappa", "min_labels"})
    return {
        **{f"gate.{name}": value for name, value in gate.items()},
        **{f"judge.{name}": value for name, value in judge.items()},
        **({} if settings.control is None else {"control": True}),
        **{
            f"requirements.{name}": "guardrail" if requirement.kind == "guardrail" else requirement.rate or "target"
            for name, requirement in gate_input.requirements.items()
        },
    }


def _find_loosened_settings(
    previous: Mapping[str, SettingValue], current: Mapping[str, SettingValue]
) -> Iterator[SuiteChange]:
    # A lower false-block rate needs more evidence to block. A format 1 baseline does not store one.
    defaults = {"gate.false_block_rate": GateSettings().false_block_rate}
    for name, old_value in {**defaults, **previous}.items():
        old = _format_setting(old_value)
        if name not in current:
            if name.startswith("requirements."):
                yield SuiteChange(subject=name, old=old, message=f"{name} was removed.")
        elif _is_looser(old_value, current[name]):
            new = _format_setting(current[name])
            yield SuiteChange(subject=name, old=old, new=new, message=f"{name} was loosened from {old} to {new}.")


def _is_looser(old_value: SettingValue, new_value: SettingValue) -> bool:
    if isinstance(old_value, list) and isinstance(new_value, list):
        return bool(set(old_value) - set(new_value))
    if isinstance(old_value, int | float) and isinstance(new_value, int | float):
        return new_value < old_value
    if old_value in _ON_ERROR_ORDER and new_value in _ON_ERROR_ORDER:
        return _ON_ERROR_ORDER.index(str(new_value)) < _ON_ERROR_ORDER.index(str(old_value))
    return new_value != old_value and (old_value == "guardrail" or new_value == "target")


def _format_setting(value: SettingValue) -> str:
    return f"[{', '.join(value)}]" if isinstance(value, list) else to_text(value)


def _find_weakened_entries(base: BaselineView, branch: BaselineView) -> Iterator[SuiteChange]:
    for scenario_id, entry in branch.entries.items():
        base_entry = base.entries.get(scenario_id)
        signature = f'({entry.accepted_by}: "{truncate_text(entry.reason)}")'
        if entry.waived and not (base_entry and base_entry.waived):
            message = f"This branch's baseline waives {scenario_id} {signature}."
            yield SuiteChange(scenario=scenario_id, subject="waived", old="false", new="true", message=message)
        elif base_entry and _is_lowered(base_entry, entry):
            old, new = (str(item.anchor_counts or item.counts) for item in (base_entry, entry))
            message = f"This branch's baseline lowers {scenario_id} from {old} to {new} {signature}."
            yield SuiteChange(scenario=scenario_id, subject="baseline", old=old, new=new, message=message)


def _is_lowered(base_entry: BaselineEntry, entry: BaselineEntry) -> bool:
    """Counts that were pooled, or measured again after an edit, differ by chance, so they need a significant drop."""
    old_counts, new_counts = (item.anchor_counts or item.counts for item in (base_entry, entry))
    is_reset = (
        entry.run_counts is None
        and entry.scenario_fingerprint == base_entry.scenario_fingerprint
        and entry.accepted_at >= base_entry.accepted_at  # An older entry means that the branch is behind its target.
    )
    return new_counts.rate < old_counts.rate and (is_reset or compute_fisher_p(old_counts, new_counts) <= LOWERED_P)
