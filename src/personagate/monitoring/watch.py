"""The `watch` command: one monitoring pass for each invocation, with state kept on disk."""

import shutil
from copy import replace
from pathlib import Path

from pydantic import Field

from personagate.authoring.traffic import list_imported_runs
from personagate.common.errors import SetupError
from personagate.common.text import make_slug, truncate_text
from personagate.config.project import Project
from personagate.execution.stop import create_stop_reason
from personagate.monitoring.alerts import post_alert
from personagate.monitoring.drift import DriftDetector
from personagate.monitoring.measurement import (
    PassResult,
    RateMeasurement,
    SignalRecord,
    measure_scenarios,
    measure_traffic,
)
from personagate.pipeline.options import RunOptions
from personagate.records.base import ModelUsage, Record, RecordPart, get_timestamp
from personagate.storage.files import acquire_lock, read_record, write_record
from personagate.storage.run_store import list_run_directories

MIN_REFERENCE_COUNT, MAX_REFERENCE_COUNT = 20, 500  # Conversations from which traffic's expected rate is learned.
MAX_SEEN_HASHES = 20_000


class WatchState(Record):
    """The content of `state.json`."""

    detectors: dict[str, DriftDetector] = Field(default_factory=dict, alias="drifts")
    outbox: list[str] = Field(default_factory=list)  # Undelivered alerts.
    sampled_run_ids: list[str] = Field(default_factory=list, alias="imports")
    seen_hashes: list[str] = Field(default_factory=list, alias="seen")


class WatchReport(RecordPart):
    """The output of `watch --json`."""

    exit_code: int = 0
    path: str | None
    measures: list[RateMeasurement]
    signals: list[SignalRecord]
    alerts: list[str]  # Raised in this pass.
    undelivered: int
    problems: list[str]
    cost: ModelUsage


async def run_watch_pass(project: Project, options: RunOptions, *, traffic: bool) -> WatchReport:
    """Measure the live agent, or new imports if `traffic`, and send alerts. Raise SetupError if a pass is running."""
    project.variables.require_sections(("watch",))
    # Watch runs are stored separately, so that `gate` and `accept` never select one.
    name = make_slug(" ".join(filter(None, [project.config_path.stem, project.variant])))
    directory = project.runs_directory.parent / "watch" / name
    directory.mkdir(parents=True, exist_ok=True)
    watch_project, state_path = replace(project, custom_runs_directory=directory), directory / "state.json"
    with acquire_lock(directory / ".lock", "The previous watch pass is still running. Schedule it less often."):
        state = read_record(WatchState, state_path) if state_path.is_file() else WatchState()
        try:
            if traffic:
                result = await _measure_new_imports(watch_project, project.runs_directory, state, options)
            else:
                result = await measure_scenarios(watch_project, options)
        except SetupError as error:  # Alerts in the outbox must still be delivered.
            result = PassResult(stop=create_stop_reason(error))
        report = await _report_pass(project, result, state, state_path)
        for expired_directory in list_run_directories(directory)[: -project.settings.watch.keep]:
            shutil.rmtree(expired_directory)
    return report


async def _report_pass(project: Project, result: PassResult, state: WatchState, state_path: Path) -> WatchReport:
    settings = project.settings
    changes = (_update_detector(measurement, state, settings.watch.after) for measurement in result.measurements)
    alerts = [project.redactor.redact_text(change) for change in changes if change]
    if settings.watch.webhook:
        source = " ".join(filter(None, [project.root.name, project.variant]))
        state.outbox += [f"personagate watch, {source}, {get_timestamp()[:16]} UTC\n{alert}" for alert in alerts]
    write_record(state_path, state)  # Saved before delivery, so that a crash cannot lose an alert.
    delivery_error = await _flush_outbox(settings.watch.webhook, state, state_path)
    return WatchReport(
        exit_code=_compute_exit_code(result, delivery_error, settings.gate.on_error),
        path=str(result.store.path) if result.store else None,
        measures=result.measurements,
        signals=result.signals,
        alerts=alerts,
        undelivered=len(state.outbox),
        problems=[message for message in (result.stop and result.stop.message, delivery_error) if message],
        cost=result.usage,
    )


async def _measure_new_imports(project: Project, source: Path, state: WatchState, options: RunOptions) -> PassResult:
    imported_runs, seen_hashes = list_imported_runs(source), list(state.seen_hashes)
    new_runs = [store for store in imported_runs if store.id not in state.sampled_run_ids]
    result = await measure_traffic(project, new_runs, seen_hashes, options)
    if result.stop and result.stop.kind != "budget":
        return PassResult(result.store, stop=result.stop, usage=result.usage)  # The next pass retries these imports.
    state.sampled_run_ids, state.seen_hashes = [store.id for store in imported_runs], seen_hashes[-MAX_SEEN_HASHES:]
    return result


def _update_detector(measurement: RateMeasurement, state: WatchState, min_streak: int) -> str | None:
    """Add `measurement` to its detector, set its status, and return the alert text if the state changed."""
    detector = state.detectors.get(measurement.name)
    if detector is None or detector.fingerprint != measurement.fingerprint:
        # An open alert survives an edit, because its recipients expect a recovery message.
        detector = DriftDetector(fingerprint=measurement.fingerprint, alerting=bool(detector and detector.alerting))
        state.detectors[measurement.name] = detector
    passed, failed = measurement.passed, measurement.failed
    reference_count, is_learned = detector.reference_passed + detector.reference_failed, measurement.usual is None
    if is_learned and reference_count >= MIN_REFERENCE_COUNT:
        # Subtract one standard error, so that an unusually good start does not make later traffic look like a drop.
        rate = (detector.reference_passed + 1) / (reference_count + 2)
        measurement.usual = rate - (rate * (1 - rate) / reference_count) ** 0.5
    change = None
    if (expected_rate := measurement.usual) is not None:
        change = detector.record_observation(
            passed, failed, expected_rate, min_streak, is_critical=measurement.critical
        )
    if is_learned and reference_count < MAX_REFERENCE_COUNT and detector.streak >= 0 and not detector.alerting:
        detector.reference_passed += passed
        detector.reference_failed += failed
    measurement.status = _get_status(measurement, detector)
    counts = f"{passed} of {passed + failed} passed"
    if change == "drop":
        return (
            f"DROP: {measurement.name} has been down for {-detector.streak} passes. Now {counts}, "
            f"where {expected_rate:.0%} is expected. {truncate_text(measurement.example, 400)}"
        )
    return f"RECOVERED: {measurement.name}. Now {counts}." if change else None


def _get_status(measurement: RateMeasurement, detector: DriftDetector) -> str:
    if detector.alerting:
        return "alert"
    if not measurement.passed + measurement.failed:
        return "unscored"
    if measurement.usual is None:
        return "learning"
    return "low" if detector.streak < 0 else "ok"


async def _flush_outbox(url: str | None, state: WatchState, state_path: Path) -> str | None:
    """Deliver alerts oldest first, so that a recovery never precedes its drop. Return the first error message."""
    while url and state.outbox:
        if error_message := await post_alert(url, state.outbox[0]):
            return f"{error_message}. The next pass retries."
        del state.outbox[0]
        write_record(state_path, state)
    return None


def _compute_exit_code(result: PassResult, delivery_error: str | None, on_error: str) -> int:
    stop_kind = result.stop.kind if result.stop else None
    statuses = {measurement.status for measurement in result.measurements}
    if stop_kind == "setup":
        return 2
    if "alert" in statuses:
        return 1
    is_outage = stop_kind == "outage" or "unscored" in statuses
    return 3 if delivery_error or stop_kind == "budget" or (is_outage and on_error == "block") else 0
