"""Load the metrics of earlier runs for the trend charts."""

from contextlib import suppress

from personagate.common.errors import SetupError
from personagate.records.base import ModelUsage, Record
from personagate.records.manifest import Manifest
from personagate.records.result import Decision, Result
from personagate.storage.files import read_record
from personagate.storage.run_store import RunStore, list_run_directories

MAX_RUNS = 20
MAX_DIRECTORIES = 60
MAX_BYTES = 10_000_000  # read from earlier runs, so that large runs shorten the trend instead of slowing the report


class RunMetrics(Record):
    """The fields of result.json that the trend charts use."""

    run: str
    created: str = ""
    decision: Decision
    pass_rate: float | None
    latency: float | None = None
    cost: ModelUsage


def load_recent_runs(store: RunStore, result: Result) -> list[RunMetrics]:
    """Return the runs with the same scenario selection as `store`, oldest first and ending with `result`."""
    runs, byte_count = [RunMetrics.model_validate(result, from_attributes=True)], 0
    directories = [directory for directory in list_run_directories(store.path.parent) if directory.name < store.id]
    for directory in reversed(directories[-MAX_DIRECTORIES:]):
        with suppress(SetupError, OSError):  # another run may be unfinished, corrupt or being deleted
            byte_count += (directory / "run.json").stat().st_size
            if _get_selection(RunStore(directory).manifest) == _get_selection(store.manifest):
                byte_count += (directory / "result.json").stat().st_size
                runs.append(read_record(RunMetrics, directory / "result.json"))
        if len(runs) == MAX_RUNS or byte_count > MAX_BYTES:
            break
    return runs[::-1]


def _get_selection(manifest: Manifest) -> tuple[object, ...]:
    return manifest.kind, manifest.only, manifest.shard, manifest.variant, bool(manifest.skipped_ids)
