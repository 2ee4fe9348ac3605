"""The `history` operation: the audit log, and the trend over stored runs."""

from personagate.common.errors import SetupError
from personagate.config.project import Project
from personagate.records.audit import AuditEntry
from personagate.records.history import History, RunSummary
from personagate.storage.audit import read_audit_log
from personagate.storage.run_store import RunStore, list_run_directories


def load_history(project: Project, limit: int) -> History:
    """Return the full audit log of `project` and its latest `limit` runs. An unreadable run becomes a note."""
    audit_log = read_audit_log(project.root)
    accepted_ids = {entry.run for entry in audit_log}
    runs, notes = [], []
    for directory in list_run_directories(project.runs_directory)[-limit:]:
        try:
            runs.append(_summarize_run(RunStore(directory), accepted_ids))
        except SetupError as error:
            notes.append(str(error))
    measurements: list[AuditEntry | RunSummary] = [*audit_log, *(run for run in runs if not run.part)]
    requirements: dict[str, dict[str, float]] = {}
    for measurement in sorted(measurements, key=_get_chronological_key):
        version = " ".join(filter(None, [measurement.agent_version, measurement.variant])) or "unknown"
        for requirement_id, rate in measurement.requirements.items():
            if rate is not None:
                requirements.setdefault(requirement_id, {})[version] = rate
    return History(audit=audit_log, runs=runs, requirements=requirements, notes=notes)


def _get_chronological_key(measurement: AuditEntry | RunSummary) -> tuple[str, bool]:
    """An audit entry sorts after its run, because a top-up gave it more attempts."""
    return (measurement.tested_at, True) if isinstance(measurement, AuditEntry) else (measurement.created, False)


def _summarize_run(store: RunStore, accepted_ids: set[str]) -> RunSummary:
    manifest = store.manifest
    restrictions = [
        "shard {}/{}".format(*manifest.shard) if manifest.shard else "",
        f"only {', '.join(manifest.only)}" if manifest.only else "",
        "no models" if manifest.skipped_ids else "",
        "imported" if manifest.kind == "imported" else "",
    ]
    summary = RunSummary(
        run=store.id,
        created=manifest.created,
        by=manifest.started_by,
        agent_version=manifest.agent_version,
        variant=manifest.variant,
        part=", ".join(filter(None, restrictions)) or None,
        accepted=store.id in accepted_ids,
    )
    if result := store.read_result():
        summary.decision, summary.pass_rate = result.decision, result.pass_rate
        summary.tested_share = result.tested_share
        summary.latency, summary.cost = result.latency, result.cost
        summary.requirements = {requirement.id: requirement.pass_rate for requirement in result.requirements}
    return summary
