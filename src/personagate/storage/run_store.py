"""A run directory: the manifest, and one file for each transcript, verdict and label."""

import codecs
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic_core import from_json

from personagate.common.errors import SetupError
from personagate.common.text import format_suggestion
from personagate.config.scenario import Scenario
from personagate.records.base import FORMAT_VERSION, Record
from personagate.records.label import Label
from personagate.records.manifest import Manifest, MergeRecord, StoredScenarios
from personagate.records.result import Result
from personagate.records.transcript import Transcript
from personagate.records.verdict import Verdict
from personagate.storage.files import acquire_lock, open_atomic, read_record, write_record, write_text

MANIFEST_FILENAME = "run.json"
CONTROL_DIRECTORY = "control"


class RunStore:
    """Reads and writes the records of one run. A reader never sees a partial write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = read_record(Manifest, path / MANIFEST_FILENAME)
        self._created_directories: set[str] = set()

    @classmethod
    def create(cls, runs_directory: Path, scenarios: Sequence[Scenario], **manifest_fields: Any) -> Self:
        """Create a run in `runs_directory`. Its ID sorts by time and is unique across concurrent commands."""
        timestamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]
        path = runs_directory / f"{timestamp}-{secrets.token_hex(2)}"
        path.mkdir(parents=True)
        if not (ignore_path := runs_directory.parent / ".gitignore").exists():
            write_text(ignore_path, "*\n")
        return cls._initialize(path, scenarios, Manifest(id=path.name, **manifest_fields))

    def create_control(self, **manifest_fields: Any) -> RunStore:
        """Create the nested run that holds the attempts on the control."""
        (path := self.path / CONTROL_DIRECTORY).mkdir(exist_ok=True)
        manifest = Manifest(id=f"{self.id}/{CONTROL_DIRECTORY}", **manifest_fields)
        self.control = self._initialize(path, list(self.scenarios.values()), manifest)
        return self.control

    @classmethod
    def _initialize(cls, path: Path, scenarios: Sequence[Scenario], manifest: Manifest) -> Self:
        _write_scenarios(path, scenarios)
        write_record(path / MANIFEST_FILENAME, manifest, durable=True)  # last, because it marks the directory as a run
        store = cls(path)
        store.scenarios = {scenario.id: scenario for scenario in scenarios}
        return store

    @classmethod
    def find_run(cls, runs_directory: Path, name: str | Path | None = None) -> Self:
        """Open the run whose ID or directory is `name`, by default the latest. Raises SetupError if there is none."""
        for path in (runs_directory / name, Path(name)) if name else list_run_directories(runs_directory)[-1:]:
            if (path / MANIFEST_FILENAME).is_file():
                return cls(path.absolute())
        if not name:
            raise SetupError(f"There is no run in {runs_directory}. Create one with: personagate run")
        suggestion = format_suggestion(str(name), [path.name for path in list_run_directories(runs_directory)])
        raise SetupError(f'There is no run "{name}". Pass a run ID or a run directory. {suggestion}')

    @property
    def id(self) -> str:
        return self.manifest.id

    @cached_property
    def scenarios(self) -> dict[str, Scenario]:
        """The stored scenarios by ID, with secrets redacted."""
        stored = read_record(StoredScenarios, self.path / "scenarios.json")
        return {scenario.id: scenario for scenario in stored.scenarios}

    @cached_property
    def control(self) -> RunStore | None:
        """The attempts on the control, or None if the run has no control. This run's lock covers them."""
        path = self.path / CONTROL_DIRECTORY
        return RunStore(path) if (path / MANIFEST_FILENAME).is_file() else None

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the run for writing and reload its manifest. Raises SetupError if another command holds the lock."""
        with acquire_lock(self.path / ".lock", f"Another command is working on run {self.id}. Wait for it to end."):
            self.manifest = read_record(Manifest, self.path / MANIFEST_FILENAME)
            vars(self).pop("control", None)
            for directory in (".", "transcripts", "verdicts", "control", "control/transcripts", "control/verdicts"):
                for temporary_path in (self.path / directory).glob(".*.tmp"):  # left by a killed process
                    temporary_path.unlink()
            yield

    def update_manifest(self, **changes: Any) -> None:
        """Apply `changes`, keyed by field name, to the manifest and save it."""
        self.manifest = Manifest.model_validate(dict(self.manifest) | changes, extra="forbid")
        write_record(self.path / MANIFEST_FILENAME, self.manifest, durable=True)

    def save_scenarios(self, scenarios: Sequence[Scenario]) -> None:
        _write_scenarios(self.path, scenarios)
        self.scenarios = {scenario.id: scenario for scenario in scenarios}

    def save_transcript(self, transcript: Transcript) -> None:
        write_record(self._ensure_directory("transcripts") / f"{transcript.key}.json", transcript)

    def save_staged_transcript(self, transcript: Transcript) -> None:
        """Write `transcript` without a temporary file, in a run that no reader can see yet. May raise OSError."""
        if "transcripts" not in self._created_directories:  # Avoids one Path object per transcript.
            self._ensure_directory("transcripts")
        with open(f"{self.path}/transcripts/{transcript.key}.json", "wb") as file:  # noqa: PTH123
            file.write((transcript.model_dump_json() + "\n").encode(errors="replace"))

    def save_verdict(self, verdict: Verdict) -> None:
        write_record(self._ensure_directory("verdicts") / f"{verdict.key}.json", verdict)

    def save_label(self, label: Label, *, durable: bool = True) -> None:
        write_record(self._ensure_directory("labels") / f"{label.file_stem}.json", label, durable=durable)

    def delete_label(self, label: Label) -> None:
        (self.path / "labels" / f"{label.file_stem}.json").unlink(missing_ok=True)

    def save_result(self, result: Result) -> None:
        write_record(self.path / "result.json", result, indent=1)

    def save_merge_problems(self, problems: list[str]) -> None:
        write_record(self.path / "merge.json", MergeRecord(problems=problems))

    def copy_records(self, source: RunStore) -> None:
        """Copy the transcripts, verdicts and labels of `source` into this run."""
        for directory in ("transcripts", "verdicts", "labels"):
            for filename in source._list_filenames(directory):
                with open_atomic(self._ensure_directory(directory) / filename) as file:
                    file.write((source.path / directory / filename).read_bytes())

    def discard_damaged_records(self) -> None:
        """Delete the records that are not complete JSON, as after a power failure, and those derived from them.

        Transcripts and verdicts are not synced, because they can be produced again. The caller must hold the lock.
        """
        damaged_paths = [path for path in [self.path / "result.json"] if _is_damaged(path)]
        for store in filter(None, (self, self.control)):
            for filename in {*store._list_filenames("transcripts"), *store._list_filenames("verdicts")}:
                transcript_path, verdict_path = (
                    store.path / "transcripts" / filename,
                    store.path / "verdicts" / filename,
                )
                if not transcript_path.exists() or _is_damaged(transcript_path):
                    damaged_paths += [verdict_path, transcript_path]
                elif _is_damaged(verdict_path):
                    damaged_paths.append(verdict_path)
        for path in [self.path / "result.json", *damaged_paths] if damaged_paths else ():
            path.unlink(missing_ok=True)

    def list_keys(self) -> list[str]:
        """Return the sorted keys of all transcripts."""
        return [filename.removesuffix(".json") for filename in self._list_filenames("transcripts")]

    def list_unscored_keys(self) -> list[str]:
        """Return the sorted keys of the transcripts that have no verdict."""
        verdict_filenames = set(self._list_filenames("verdicts"))
        return [key for key in self.list_keys() if f"{key}.json" not in verdict_filenames]

    def read_transcript(self, key: str) -> Transcript:
        return read_record(Transcript, self.path / "transcripts" / f"{key}.json")

    def read_verdict(self, key: str) -> Verdict | None:
        """Return the verdict of the transcript `key`, or None if it is unscored."""
        try:
            return read_record(Verdict, self.path / "verdicts" / f"{key}.json")
        except FileNotFoundError:
            return None

    def read_result(self) -> Result | None:
        """Return the gate's result, or None if the run has no decision yet."""
        path = self.path / "result.json"
        return read_record(Result, path) if path.is_file() else None

    def read_merge_problems(self) -> list[str]:
        """Return the messages about invalid shards. The list is empty if the run is not a merge."""
        path = self.path / "merge.json"
        return read_record(MergeRecord, path).problems if path.is_file() else []

    def iter_transcripts(self) -> Iterator[Transcript]:
        return self._iter_records(Transcript, "transcripts")

    def iter_verdicts(self) -> Iterator[Verdict]:
        return self._iter_records(Verdict, "verdicts")

    def iter_labels(self) -> Iterator[Label]:
        return self._iter_records(Label, "labels")

    def _iter_records[R: Record](self, record_type: type[R], directory: str) -> Iterator[R]:
        path = self.path / directory
        return (read_record(record_type, path / filename) for filename in self._list_filenames(directory))

    def _list_filenames(self, directory: str) -> list[str]:
        path = self.path / directory
        filenames = os.listdir(path) if path.is_dir() else []  # noqa: PTH208 (avoids one Path object per file)
        return sorted(name for name in filenames if name.endswith(".json") and not name.startswith("."))

    def _ensure_directory(self, directory: str) -> Path:
        # Created on first use, because CI artifacts and git drop empty directories.
        if directory not in self._created_directories:
            (self.path / directory).mkdir(exist_ok=True)
            self._created_directories.add(directory)
        return self.path / directory


def list_run_directories(runs_directory: Path) -> list[Path]:
    """Return the directories of all runs, oldest first."""
    return sorted(manifest_path.parent for manifest_path in runs_directory.glob(f"*/{MANIFEST_FILENAME}"))


def find_latest_executed(runs_directory: Path, count: int = 1) -> list[Path]:
    """Return the directories of the last `count` executed runs, oldest first.

    Imported runs do not test a release, so they are included only if fewer than `count` runs were executed.
    """
    directories = list_run_directories(runs_directory)
    executed = (directory for directory in reversed(directories) if RunStore(directory).manifest.kind == "played")
    latest = list(islice(executed, count))[::-1]
    return latest if len(latest) == count else directories[-count:]


def _is_damaged(path: Path) -> bool:
    try:
        from_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except FileNotFoundError:
        return False
    except ValueError:
        return True
    return False


def _write_scenarios(directory: Path, scenarios: Sequence[Scenario]) -> None:
    # Unset fields are omitted, because checks distinguish an absent key from null.
    record = StoredScenarios(format=FORMAT_VERSION, scenarios=list(scenarios))
    write_text(directory / "scenarios.json", record.model_dump_json(exclude_unset=True), durable=True)
