"""The `merge` operation: combines shards into one run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from personagate.common.errors import IncompleteError
from personagate.config.project import Project
from personagate.pipeline.baseline import load_baseline
from personagate.pipeline.gate_input import has_unfinished_attempts
from personagate.records.baseline import Baseline
from personagate.records.manifest import StopReason
from personagate.storage.run_store import MANIFEST_FILENAME, RunStore

# Manifest fields that must be equal in all shards, with their descriptions for error messages.
_COMMON_FIELDS = frozendict(
    selection_fingerprint="the suite or --only",
    selected_count="the number of scenarios",
    agent_version="the agent's version",
    variant="the variant",
    environment="the environment",
    repeats="the repeats",
    confirmation_enabled="whether confirmation is enabled",
)
# These are None in a shard whose scenarios need no model.
_OPTIONAL_COMMON_FIELDS = frozendict(judge_fingerprint="the judge", simulator="the simulator")
_STOP_PRECEDENCE = ("setup", "budget", "interrupted", "outage")


def merge_shards(
    project: Project, directories: Sequence[str], baseline_ref: str | None, *, allow_baseline_changes: bool = False
) -> tuple[RunStore, Baseline | None]:
    """Create a run from the compatible shards. Missing, duplicate and mismatched shards are recorded in it.

    Args:
        project: The project that receives the run.
        directories: Run IDs, or directories that contain runs at any depth, such as downloaded CI artifacts.
        baseline_ref: The git ref of the baseline. By default, the one that the shards used.
        allow_baseline_changes: Whether a reviewer has approved what the branch weakens.

    Returns:
        The merged run, and the baseline to compare it with.

    Raises:
        IncompleteError: `directories` contain no shard.
    """
    problems: list[str] = []
    candidates = [shard for directory in directories for shard in _find_shards(project, directory, problems)]
    if not candidates:
        raise IncompleteError("\n".join(problems))
    shards = _select_compatible(candidates, problems)
    stop = _select_stop(shards)
    if stop and stop.kind == "outage":
        # Otherwise one shard's outage would turn another shard's unfinished attempts into errors.
        problems += [f"{_describe_shard(s)} did not finish." for s in shards if has_unfinished_attempts(project, s)]
    baseline_ref = baseline_ref or next(filter(None, (shard.manifest.baseline_ref for shard in shards)), None)
    baseline = load_baseline(project, baseline_ref)  # first, so that an invalid ref creates no run
    store = _create_merged_run(project, shards, baseline_ref)
    if allow_baseline_changes:
        store.update_manifest(allow_baseline_changes=True)
    store.save_merge_problems(problems)
    if controls := [shard.control for shard in shards if shard.control]:
        control = store.create_control(**_merge_manifests(controls))
        for shard_control in controls:
            control.copy_records(shard_control)
    for shard in shards:
        store.copy_records(shard)
    return store, baseline


def _find_shards(project: Project, name: str, problems: list[str]) -> list[RunStore]:
    run_directory = project.runs_directory / name
    directory = run_directory if (run_directory / MANIFEST_FILENAME).is_file() else Path(name)
    stores = [RunStore(path.parent.absolute()) for path in sorted(directory.rglob(MANIFEST_FILENAME))]
    shards = [store for store in stores if store.manifest.shard]
    if not shards:
        problems.append(f'There is no shard in "{name}". Pass the run directories of: personagate run --shard I/N')
    return shards


def _select_compatible(candidates: Sequence[RunStore], problems: list[str]) -> list[RunStore]:
    selected: dict[int, RunStore] = {}
    for shard in sorted(candidates, key=_get_position):
        index, description = _get_position(shard)[0], _describe_shard(shard)
        mismatches = ((other, field) for other in selected.values() for field in _iter_differences(other, shard))
        if mismatch := next(mismatches, None):
            problems.append(
                f"{description} does not match {_describe_shard(mismatch[0]).lower()}: they differ in {mismatch[1]}. "
                "Run every shard from the same commit against the same agent."
            )
        elif index in selected:
            problems.append(f"{description} repeats {_describe_shard(selected[index]).lower()}. Pass each shard once.")
        else:
            selected[index] = shard
    shard_count = _get_position(next(iter(selected.values())))[1]
    positions = {_get_position(shard) for shard in candidates}
    problems += [
        f"Shard {index} of {shard_count} is missing. Run: personagate run --shard {index}/{shard_count}"
        for index in range(1, shard_count + 1)
        if (index, shard_count) not in positions
    ]
    return list(selected.values())


def _iter_differences(first: RunStore, second: RunStore) -> Iterator[str]:
    if _get_position(first)[1] != _get_position(second)[1]:
        yield "the number of shards"
    if len({shard.control and shard.control.manifest.address_fingerprint for shard in (first, second)}) > 1:
        yield "the control"
    for field, description in (_COMMON_FIELDS | _OPTIONAL_COMMON_FIELDS).items():
        values = [getattr(shard.manifest, field) for shard in (first, second)]
        if values[0] != values[1] and (field in _COMMON_FIELDS or None not in values):
            yield description


def _get_position(shard: RunStore) -> tuple[int, int]:
    return shard.manifest.shard or (1, 1)


def _describe_shard(shard: RunStore) -> str:
    return "Shard {} of {} (run {})".format(*_get_position(shard), shard.id)


def _select_stop(shards: Sequence[RunStore]) -> StopReason | None:
    stops = [shard.manifest.stop for shard in shards if shard.manifest.stop]
    return min(stops, key=lambda stop: (_STOP_PRECEDENCE.index(stop.kind), stop.source != "agent"), default=None)


def _create_merged_run(project: Project, shards: Sequence[RunStore], baseline_ref: str | None) -> RunStore:
    suite_indices = {scenario_id: index for index, scenario_id in enumerate(shards[0].manifest.suite_ids)}
    scenarios = [scenario for shard in shards for scenario in shard.scenarios.values()]
    scenarios.sort(key=lambda scenario: suite_indices.get(scenario.id, 0))
    return RunStore.create(
        project.runs_directory, scenarios, **_merge_manifests(shards) | {"baseline_ref": baseline_ref}
    )


def _merge_manifests(shards: Sequence[RunStore]) -> dict[str, Any]:
    manifests = [shard.manifest for shard in shards]
    control_statuses = {manifest.control_status for manifest in manifests}
    fields = manifests[0].model_dump(exclude={"id", "created", "shard"}, by_alias=False) | {
        "planned_attempts": {**manifest.planned_attempts for manifest in manifests},
        "skipped_ids": sorted({*manifest.skipped_ids for manifest in manifests}),
        "notes": sorted({*manifest.notes for manifest in manifests}),
        "sources": [shard.id for shard in shards],
        "is_loopback": any(manifest.is_loopback for manifest in manifests),
        "allow_baseline_changes": all(manifest.allow_baseline_changes for manifest in manifests),
        "control_status": next((status for status in ("unavailable", "available") if status in control_statuses), None),
        "stop": _select_stop(shards),
    }
    for field in (*_OPTIONAL_COMMON_FIELDS, "judge_models"):
        fields[field] = next(filter(None, (getattr(manifest, field) for manifest in manifests)), fields[field])
    return fields
