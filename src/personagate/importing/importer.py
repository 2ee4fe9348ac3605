"""Converts an export into a run, atomically."""

import hashlib
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from personagate.common.errors import IncompleteError, SetupError
from personagate.common.redaction import Redactor
from personagate.common.text import compute_fingerprint, format_count
from personagate.config.scenario import Scenario
from personagate.importing.conversations import Conversation, ConversationAssembler
from personagate.importing.detection import Export, open_export
from personagate.importing.errors import InvalidRecordError, UnknownRoleError
from personagate.importing.fields import FieldMapping
from personagate.importing.files import iter_file_values
from personagate.importing.formats.base import ExportFormat
from personagate.importing.formats.registry import get_format
from personagate.importing.scrubber import Scrubber, SpanFinder
from personagate.importing.turns import build_turns, scrub_parts
from personagate.records.base import get_timestamp
from personagate.records.label import Label
from personagate.records.transcript import Transcript
from personagate.scoring.checks.personal_data import find_possible_personal_data
from personagate.storage.files import acquire_lock
from personagate.storage.run_store import RunStore

DEFAULT_SCENARIO_ID = "imported"
MAX_CONVERSATIONS = 1_000_000


@dataclass
class ImportResult:
    """The new run, with counts by kind of its labels, distinct scrubbed values and omitted content.

    After a dry run, `run` is None and the counts cover only the conversations that were read.
    """

    format: ExportFormat
    notes: list[str]
    run: RunStore | None = None
    first_transcript: Transcript | None = None
    attempt_counts: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    scrubbed: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    reordered_count: int = 0
    order_field: str | None = None


def import_file(
    path: Path,
    runs_directory: Path,
    fields: FieldMapping,
    *,
    redactor: Redactor,
    finders: Iterable[SpanFinder] = (find_possible_personal_data,),
    encoding: str = "utf-8",
    on_skip: Callable[[str], None] | None = None,
    format_name: str | None = None,
    dry_run: bool = False,
) -> ImportResult:
    """Import `path` as a new run in `runs_directory`. No run is created if an exception is raised.

    Args:
        path: The export.
        runs_directory: The parent directory of the new run.
        fields: The field and role options.
        redactor: Replaces secrets.
        finders: Locate the personal data to scrub.
        encoding: The text encoding of `path`.
        on_skip: Receives the error message of each invalid record, after which the import continues.
        format_name: Selects a reader instead of detecting one.
        dry_run: Stop at the first conversation that has a reply, and store nothing.

    Raises:
        SetupError: The file is unreadable, has no agent message, or has an invalid record and `on_skip` is None.
        IncompleteError: The temporary database cannot be written.
    """
    try:
        with ExitStack() as stack:
            # SQLite creates this file with mode 0600 and unlinks it at once, so not even SIGKILL leaves it behind.
            database = stack.enter_context(closing(sqlite3.connect("")))
            values = iter_file_values(path, fields, encoding)
            export = open_export(values, fields, get_format(format_name) if format_name else None)
            converter = _Converter(export, Scrubber(list(finders), redactor, database), on_skip)
            transcripts = converter.iter_transcripts(database, path.name)
            if dry_run:
                next(item for item in transcripts if converter.has_agent_message)
                return converter.result
            store = stack.enter_context(_stage_run(runs_directory.parent))
            _write_run(store, transcripts, converter.result.attempt_counts, _compute_source_fingerprint(path, fields))
            runs_directory.mkdir(exist_ok=True)
            converter.result.run = RunStore(store.path.rename(runs_directory / store.id))
            return converter.result
    except sqlite3.OperationalError as error:
        raise IncompleteError(
            f"Cannot write to the temporary directory: {error}. Free disk space, or set TMPDIR. Nothing was imported."
        ) from None
    except SetupError as error:
        raise SetupError(f"{error} Nothing was imported.") from None


@contextmanager
def _stage_run(parent: Path) -> Iterator[RunStore]:
    """Yield an empty run in a private temporary directory, after deleting those that killed imports left behind."""
    parent.mkdir(parents=True, exist_ok=True)
    for run_directory in list(parent.glob("importing-*/*/")):  # A run is created only after its lock is acquired.
        with suppress(SetupError, OSError):
            with acquire_lock(run_directory.parent / ".lock", "The import is still running."):
                shutil.rmtree(run_directory)
            shutil.rmtree(run_directory.parent)
    with TemporaryDirectory(prefix="importing-", dir=parent) as directory, acquire_lock(Path(directory, ".lock"), ""):
        yield RunStore.create(Path(directory), [], kind="imported")


def _compute_source_fingerprint(path: Path, fields: FieldMapping) -> str:
    with path.open("rb") as file:
        return compute_fingerprint(hashlib.file_digest(file, "sha256").hexdigest(), dict(fields.explicit_names))


def _write_run(
    store: RunStore, transcripts: Iterable[tuple[Transcript, str | None]], attempt_counts: Counter[str], source: str
) -> None:
    shared_goals: dict[str, str | None] = {}  # None if the goals of a scenario's conversations differ.
    for transcript, status in transcripts:
        if shared_goals.setdefault(transcript.scenario, transcript.goal) != transcript.goal:
            shared_goals[transcript.scenario] = None
        store.save_staged_transcript(transcript)
        if status:
            label = {"transcript": transcript.key, "status": status, "reviewer": "imported", "queue": "imported"}
            store.save_label(Label.model_validate(label), durable=False)
    store.save_scenarios([Scenario(id=name, goal=goal) for name, goal in shared_goals.items()])
    store.update_manifest(
        sources=[source],
        planned_attempts=dict(attempt_counts),
        repeats=min(attempt_counts.values()),
        suite_ids=list(attempt_counts),
        selected_count=len(attempt_counts),
    )


class _Converter:
    """Turns the conversations of `export` into scrubbed transcripts, and counts them in `result`."""

    def __init__(self, export: Export, scrubber: Scrubber, on_skip: Callable[[str], None] | None) -> None:
        self._export = export
        self._scrubber = scrubber
        self._on_skip = on_skip
        self._seen_purposes: set[str] = set()
        self._replying_system_role: str | None = None
        self._started = get_timestamp()
        self.has_agent_message = False
        self.result = ImportResult(export.format, export.notes, scrubbed=scrubber.value_counts)
        self.result.order_field = export.fields.resolve_name("order", export.first_record_keys) or "id"

    def iter_transcripts(self, database: sqlite3.Connection, file_name: str) -> Iterator[tuple[Transcript, str | None]]:
        """Yield each transcript with its label. Raise SetupError at the end if the export as a whole is unusable."""
        assembler = ConversationAssembler(self._export, database, self.result.left_out, self._reject_record)
        conversation_count = 0
        for conversation in assembler.iter_conversations():
            try:
                transcript = self._build_transcript(conversation)
            except InvalidRecordError as error:
                self._reject_record(conversation.location, error)
                continue
            if (conversation_count := conversation_count + 1) > MAX_CONVERSATIONS:
                raise SetupError(f"{conversation.location}: over {MAX_CONVERSATIONS:,} conversations. Split the file.")
            if not self.has_agent_message:
                self._inspect_speakers(conversation, transcript)
            if label := conversation.metadata.get("label"):
                self.result.labels[label] += 1
            self.result.reordered_count = assembler.reordered_count
            yield transcript, label
        self._validate_export(file_name)

    def _reject_record(self, location: str, error: InvalidRecordError) -> None:
        message = f"{location}: {error}".rstrip(".") + ("" if str(error).endswith("?") else ".")
        if self._on_skip is None:
            # If the very first record is invalid, the options are probably wrong.
            can_skip = self._export.has_valid_record and not isinstance(error, UnknownRoleError)
            raise SetupError(f"{message} To import only the valid records, add --skip-bad." if can_skip else message)
        self._on_skip(message)
        self.result.left_out["bad record"] += 1

    def _build_transcript(self, conversation: Conversation) -> Transcript:
        fields, scrubber = self._export.fields, self._scrubber
        if "scenario" in fields.explicit_names and "scenario" not in conversation.metadata:
            raise InvalidRecordError(fields.describe_missing("scenario", self._export.first_record_keys))
        if not (turns := build_turns(scrub_parts(conversation.parts, scrubber), self.result.left_out)):
            omitted = ", ".join(dict.fromkeys(part.text for part in conversation.parts))
            raise InvalidRecordError(f"this conversation has no messages{omitted and f', only: {omitted}'}. Remove it")
        metadata = {purpose: scrubber.scrub_text(text) for purpose, text in conversation.metadata.items()}
        metadata = metadata and scrubber.scrub_known_numbers(metadata)
        if "goal" in metadata:
            metadata["goal"] = scrubber.scrub_unlabeled_numbers(metadata["goal"])
        self._seen_purposes |= metadata.keys()
        scenario_id = metadata.get("scenario", DEFAULT_SCENARIO_ID)
        self.result.attempt_counts[scenario_id] += 1
        return Transcript(
            scenario=scenario_id,
            attempt=self.result.attempt_counts[scenario_id],
            session=metadata.get("conversation", ""),
            turns=turns,
            ending="imported",
            started=self._started,
            goal=metadata.get("goal"),
            source=scrubber.scrub_text(conversation.location),
        )

    def _inspect_speakers(self, conversation: Conversation, transcript: Transcript) -> None:
        has_user_message = False
        for part in conversation.parts:
            has_user_message |= part.role == "user"
            if has_user_message and part.kind == "omitted" and isinstance(part.data, str):
                self._replying_system_role = part.data
        # An agent that only calls tools is valid, unless its messages were taken for system messages.
        self.has_agent_message = any(
            turn.messages or (turn.tools and not self._replying_system_role) for turn in transcript.turns
        )
        if self.has_agent_message or self.result.first_transcript is None:
            self.result.first_transcript = transcript

    def _validate_export(self, file_name: str) -> None:
        omitted = ", ".join(f"{noun} ({count:,})" for noun, count in self.result.left_out.most_common(5))
        suffix = f" Left out: {omitted}." if omitted else ""
        if not self.result.attempt_counts:
            raise SetupError(f"{file_name}: the file contains no conversations.{suffix}")
        if not self.has_agent_message:
            count = format_count(self.result.attempt_counts.total(), "conversation")
            fix = "Export both sides of each conversation."
            if role := self._replying_system_role:
                fix = f'If the role "{role}" is the agent, add --agent-role {role}.'
            raise SetupError(f"{file_name}: no agent message was found in {count}.{suffix} {fix}")
        fields = self._export.fields
        for purpose in ("goal", "label"):
            if purpose in fields.explicit_names and purpose not in self._seen_purposes:
                message = fields.describe_missing(purpose, self._export.first_record_keys)
                raise SetupError(f"{file_name}: in every record, {message}")
