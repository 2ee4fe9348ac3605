"""Selects the scenarios of a new run, and finds and validates a run to resume."""

import getpass
import os
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from personagate.common.errors import SetupError
from personagate.common.text import compute_fingerprint
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.execution.plan import assign_shards
from personagate.pipeline.check import filter_runnable
from personagate.pipeline.options import RunOptions
from personagate.pipeline.scoring_config import redact_scenarios
from personagate.records.manifest import Manifest
from personagate.storage.run_store import RunStore, list_run_directories


def select_for_new_run(project: Project, options: RunOptions) -> tuple[list[Scenario], dict[str, Any]]:
    """Return the scenarios that `options` select, and the manifest fields of a run that executes them."""
    selected = project.select_scenarios(options.only)
    if options.scenario_ids is not None:
        selected = [scenario for scenario in selected if scenario.id in options.scenario_ids]
    scenarios = runnable = filter_runnable(selected, no_models=options.no_models)
    if options.shard:
        shard_index, shard_count = options.shard
        shards = assign_shards(runnable, shard_count)
        scenarios = [scenario for scenario in runnable if shards[scenario.id] == shard_index]
    repeats = options.repeats or project.settings.gate.repeats
    simulator = project.settings.models.simulator
    return scenarios, {
        "started_by": options.started_by or _get_user_name(),
        "config": project.config_option,
        **_describe_target(project),
        "variant": project.variant,
        "simulator": simulator.name if simulator and any(scenario.is_simulated for scenario in runnable) else None,
        "repeats": repeats,
        "planned_attempts": {scenario.id: repeats for scenario in scenarios},
        "only": list(options.only) or sorted(options.scenario_ids or ()),
        "shard": options.shard,
        "suite_ids": [scenario.id for scenario in project.scenarios],
        "selected_count": len(runnable),
        "selection_fingerprint": compute_fingerprint(sorted((s.id, s.fingerprint) for s in runnable)),
        "skipped_ids": sorted({scenario.id for scenario in selected} - {scenario.id for scenario in runnable}),
    }


def select_control(project: Project, store: RunStore | None, options: RunOptions) -> Project | None:
    """Return the project whose target is the run's control, or None if the run has none.

    Raises:
        SetupError: The run in `store` was started with a control, and `project` has none or another.
    """
    if store and store.control:
        if project.control is None:
            raise SetupError(
                f"Run {store.id} was started with a control. Pass the same --control-url, or start a new run."
            )
        update_target_address(project.as_control(), store.control)
    elif project.control is None or (store and store.manifest.confirmation_enabled):
        return None  # confirmation attempts that were not interleaved with a control cannot be paired with it
    elif project.control.model_dump(exclude={"version"}) == project.target.model_dump(exclude={"version"}):
        # Compared with itself, every regression of the candidate would count as drift.
        options.progress.note("The control has the same settings as the target, so the stored baseline decides.")
        return None
    return project.as_control()


def describe_control(control_project: Project, candidate: Manifest) -> dict[str, Any]:
    """Return the manifest fields of the control of the run `candidate`."""
    shared_fields = ("simulator", "judge_fingerprint", "judge_models", "suite_ids", "selected_count")
    return {**_describe_target(control_project), **{name: getattr(candidate, name) for name in shared_fields}}


def _describe_target(project: Project) -> dict[str, Any]:
    target = project.target
    host = (urlsplit(target.url).hostname or "localhost").rstrip(".") if target.url else "localhost"
    try:
        address = ip_address(host)
        is_loopback = address.is_loopback or address.is_unspecified
    except ValueError:
        is_loopback = host == "localhost" or host.endswith(".localhost")
    return {
        "environment": target.environment,
        "address_fingerprint": compute_fingerprint(target.address),
        "is_loopback": is_loopback,
    }


def _get_user_name() -> str | None:
    with suppress(OSError):  # a container's user may have no name
        return os.getenv("GITHUB_ACTOR") or os.getenv("GITLAB_USER_LOGIN") or getpass.getuser()
    return None


def find_resumable_run(project: Project, options: RunOptions) -> RunStore | None:
    """Return the run that `options.resume` or `options.rerun_errors` refers to, or None to start a new run.

    A finished run is never returned, because its decision would be repeated without testing the agent.

    Raises:
        SetupError: `options.run_name` is unknown, imported or finished, or there are no errors to rerun.
    """
    if not (options.resume or options.rerun_errors):
        return None
    store = (
        RunStore.find_run(project.runs_directory, options.run_name)
        if options.run_name
        else _find_latest(project, options)
    )
    if store is None:
        if options.rerun_errors:
            raise SetupError("There is no run whose errors could be rerun. Omit --rerun-errors.")
        return None
    if store.manifest.kind != "played":
        raise SetupError(f"Cannot resume run {store.id}: it was imported. Start a new run.")
    with store.acquire_lock():
        store.discard_damaged_records()
    if not _is_finished(project, store, rerun_errors=options.rerun_errors):
        return store
    if options.run_name or options.rerun_errors:
        raise SetupError(
            f"Run {store.id} is finished and has nothing to repeat. To test the agent as it is now, start a new run. "
            f"To see the stored decision, run: personagate gate {store.id}"
        )
    options.progress.note(f"Run {store.id} is finished, so there is nothing to resume. Starting a new run.")
    return None


def _find_latest(project: Project, options: RunOptions) -> RunStore | None:
    for directory in reversed(list_run_directories(project.runs_directory)):
        manifest = (store := RunStore(directory)).manifest
        is_match = options.shard in (None, manifest.shard) and project.variant in (None, manifest.variant)
        if manifest.kind == "played" and is_match:
            return store
    return None


def _is_finished(project: Project, store: RunStore, *, rerun_errors: bool) -> bool:
    result, manifest = store.read_result(), store.manifest
    if result is None or manifest.stop:
        return False
    if any(scenario.unfinished or (rerun_errors and scenario.errors) for scenario in result.scenarios):
        return False
    # After `simulate`, `judge` and `gate`, failures have yet to be confirmed.
    has_failures = any(scenario.failed for scenario in result.scenarios)
    awaits_confirmation = has_failures and project.settings.gate.confirm and not manifest.confirmation_enabled
    return not (
        awaits_confirmation or any(scenario.is_unconfirmed for scenario in result.scenarios if result.incomplete)
    )


def prepare_resume(project: Project, store: RunStore, options: RunOptions) -> Project:
    """Return `project` with the run's variant. Raises SetupError if the selection or the agent's address differs."""
    manifest = store.manifest
    for flag, requested, stored in (
        ("--only", sorted(options.only), sorted(manifest.only)),
        ("--repeats", options.repeats, manifest.repeats),
        ("--shard", options.shard, manifest.shard),
        ("--variant", project.variant, manifest.variant),
    ):
        if requested and requested != stored:
            raise SetupError(f"Run {store.id} was not started with this {flag}. Omit {flag}, or start a new run.")
    project = project.with_variant(manifest.variant)
    update_target_address(project, store)
    options.progress.note(f"Resuming run {store.id}.")
    return project


def has_same_address(project: Project, store: RunStore) -> bool:
    """Return whether the run tested the address of the project's target, or recorded no address."""
    return store.manifest.address_fingerprint in (None, compute_fingerprint(project.target.address))


def update_target_address(project: Project, store: RunStore) -> None:
    """Record a corrected target address. Raises SetupError if a conversation succeeded at the previous one."""
    if has_same_address(project, store):
        return
    if any(transcript.fault is None for transcript in store.iter_transcripts()):
        raise SetupError(f"Cannot resume run {store.id}: it tested an agent at another address. Start a new run.")
    with store.acquire_lock():
        store.update_manifest(**_describe_target(project))


def select_for_stored_run(project: Project, store: RunStore) -> list[Scenario]:
    """Return the run's scenarios, unredacted. Raises SetupError if one was modified or removed since."""
    scenarios = [scenario for scenario in project.scenarios if scenario.id in store.scenarios]
    fingerprints = {scenario.id: scenario.fingerprint for scenario in redact_scenarios(project, scenarios)}
    changed_ids = [f'"{s.id}"' for s in store.scenarios.values() if fingerprints.get(s.id) != s.fingerprint]
    if changed_ids:
        raise SetupError(
            f"Cannot add attempts to run {store.id}: these scenarios were modified or removed: "
            f"{', '.join(changed_ids[:5])}. Restore them, or start a new run."
        )
    return scenarios
