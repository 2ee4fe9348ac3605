"""Assembles conversations from the entries that a reader finds in an export's records."""

import marshal
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby
from typing import Any

from personagate.common.errors import SetupError
from personagate.common.text import truncate_text
from personagate.importing.detection import Export
from personagate.importing.errors import (
    DEPTH_MESSAGE,
    MAX_MESSAGES,
    MAX_RECORD_LENGTH,
    TOO_MANY_MESSAGES,
    InvalidRecordError,
)
from personagate.importing.formats.base import Entry
from personagate.importing.formats.messages import MESSAGES, get_conversation_id, has_conversation_field
from personagate.importing.ordering import compute_row_order, is_mostly_descending, is_partly_timed
from personagate.importing.payloads import merge_exchange
from personagate.importing.traces import TraceSpan, reconstruct_exchange
from personagate.records.messages.parts import MessagePart

type _Row = tuple[str, Entry, dict[str, str]]  # (location, entry, metadata)

MAX_TRACE_BYTES = 10 * MAX_RECORD_LENGTH  # Every model call repeats the conversation so far.


@dataclass
class Conversation:
    """One conversation before scrubbing. `metadata` may have "conversation", "scenario", "goal" and "label"."""

    location: str
    parts: list[MessagePart] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)


class ConversationAssembler:
    """Buffers rows and spans in `database`, because the pieces of a conversation may be anywhere in the file."""

    def __init__(
        self,
        export: Export,
        database: sqlite3.Connection,
        omitted_counts: Counter[str],
        reject_record: Callable[[str, InvalidRecordError], None],
    ) -> None:
        self._export = export
        self._database = database
        self._omitted_counts = omitted_counts
        self._reject_record = reject_record
        self._has_spans = False
        self.reordered_count = 0
        database.execute("CREATE TABLE rows (group_id BLOB, row BLOB)")
        database.execute("CREATE TABLE sessions (group_id BLOB PRIMARY KEY, session_id BLOB)")

    def iter_conversations(self) -> Iterator[Conversation]:
        """Yield the conversations in order of first appearance, passing each invalid record to `reject_record`."""
        return chain(self._iter_complete_records(), self._iter_buffered_conversations())

    def _iter_complete_records(self) -> Iterator[Conversation]:
        fields = self._export.fields
        for location, record in self._export.records:
            try:
                entries = self._read_entries(record)
                metadata = fields.extract_metadata(record) if entries else {}
                self._export.has_valid_record = True
                for entry in entries:
                    if entry.sort_key is None and entry.span is None:
                        conversation_id = {"conversation": entry.group_id} if entry.group_id else {}
                        yield Conversation(location, entry.parts, metadata | conversation_id)
                    else:
                        self._buffer_entry(location, entry, metadata, record)
            except (InvalidRecordError, RecursionError) as error:
                error = error if isinstance(error, InvalidRecordError) else InvalidRecordError(DEPTH_MESSAGE)
                self._reject_record(location, error)
                # A conversation with an invalid row is excluded entirely.
                row = error.partial_record or record
                if not isinstance(row, dict):
                    continue
                if (group_id := "" if fields.grouping == "file" else get_conversation_id(row, fields)) is not None:
                    self._database.execute("INSERT INTO rows VALUES (?, NULL)", (_encode_id(group_id),))

    def _read_entries(self, record: Any) -> list[Entry]:
        export_format = self._export.format
        if isinstance(record, InvalidRecordError):
            raise record
        if not isinstance(record, dict):
            raise InvalidRecordError('the record is not an object. Write a conversation as {"messages": [..]}')
        if export_format is not MESSAGES and not export_format.is_record(record):
            if self._has_spans:  # Trace exports have envelopes without spans.
                self._omitted_counts["record without a span"] += 1
                return []
            raise InvalidRecordError(
                f'the record is not in the format "{export_format.name}". Remove it, or change --format'
            )
        return list(export_format.read_record(record, self._export.fields))

    def _buffer_entry(self, location: str, entry: Entry, metadata: dict[str, str], record: dict[str, Any]) -> None:
        if entry.group_id is None:
            self._omitted_counts.update(part.text for part in entry.parts if part.kind == "omitted")
            if any(part.kind != "omitted" for part in entry.parts):
                raise InvalidRecordError("the conversation ID is empty. Add it, or remove this record")
            return
        group_id, fields = _encode_id(entry.group_id), self._export.fields
        self._database.execute("INSERT INTO rows VALUES (?, ?)", (group_id, _serialize_row(location, entry, metadata)))
        if entry.span:
            self._has_spans = True
            has_override = "conversation" in fields.explicit_names and has_conversation_field(record, fields)
            if session_id := get_conversation_id(record, fields) if has_override else entry.session_id:
                self._database.execute(
                    "INSERT OR IGNORE INTO sessions VALUES (?, ?)", (group_id, _encode_id(session_id))
                )

    def _iter_buffered_conversations(self) -> Iterator[Conversation]:
        self._database.execute("CREATE INDEX rows_by_group ON rows (group_id)")
        self._validate_grouping()
        for rows, is_too_long in self._iter_row_groups():
            try:
                if is_too_long:
                    raise InvalidRecordError(TOO_MANY_MESSAGES)
                conversation = self._join_spans(rows) if self._has_spans else self._join_rows(rows)
            except InvalidRecordError as error:
                self._reject_record(rows[0][0], error)
                continue
            if any(part.kind != "omitted" for part in conversation.parts):
                yield conversation
            else:
                self._omitted_counts[f"{'trace' if self._has_spans else 'conversation'} without messages"] += 1

    def _validate_grouping(self) -> None:
        fields, keys = self._export.fields, self._export.first_record_keys
        if self._export.format is not MESSAGES or "conversation" in fields.explicit_names:
            return
        group_count, total = self._database.execute("SELECT count(DISTINCT group_id), count(*) FROM rows").fetchone()
        if group_count == total > 1:
            rows, _ = next(self._iter_row_groups(), ([], False))
            if rows and not rows[0][1].is_exchange:
                raise SetupError(
                    f'"{fields.resolve_name("conversation", keys)}" differs in every row, so it cannot group messages '
                    "into conversations. Specify --conversation-field."
                )

    def _join_rows(self, rows: list[_Row]) -> Conversation:
        sort_keys = [entry.sort_key or (None, None) for _, entry, _ in rows]
        fields = self._export.fields
        if fields.file_order or (fields.grouping == "file" and is_partly_timed(sort_keys)):
            sort_keys = [(None, None)] * len(rows)
        order = list(compute_row_order(sort_keys, lambda: self._is_file_descending))
        self.reordered_count += order != sorted(order)
        conversation = _create_conversation(rows, rows[0][1].group_id)
        for _, entry, _ in map(rows.__getitem__, order):
            if entry.is_exchange:
                merge_exchange(conversation.parts, entry.parts)
            else:
                conversation.parts += entry.parts
        return conversation

    def _join_spans(self, rows: list[_Row]) -> Conversation:
        entries = [entry for _, entry, _ in rows]
        groups = groupby(entries, lambda entry: entry.group_id)
        traces = [[entry.span for entry in group if entry.span] for _, group in groups]
        session_id = next((entry.session_id for entry in entries if entry.session_id), entries[0].group_id)
        conversation = _create_conversation(rows, session_id)
        for spans in sorted(traces, key=lambda spans: min(span.start_time for span in spans)):
            merge_exchange(conversation.parts, reconstruct_exchange(spans))
        return conversation

    @cached_property
    def _is_file_descending(self) -> bool:
        groups = self._iter_row_groups()
        return is_mostly_descending([entry.sort_key or (None, None) for _, entry, _ in rows] for rows, _ in groups)

    def _iter_row_groups(self) -> Iterator[tuple[list[_Row], bool]]:
        """Yield the rows of each conversation without an invalid row, and whether they exceed a size limit."""
        query = """
            WITH groups AS (SELECT group_id, min(rowid) AS first_row FROM rows GROUP BY group_id)
            SELECT min(first_row) OVER (PARTITION BY session_id IS NULL, coalesce(session_id, group_id)) AS position,
                group_id
            FROM groups LEFT JOIN sessions USING (group_id) ORDER BY position, first_row
        """
        max_bytes = MAX_TRACE_BYTES if self._has_spans else MAX_RECORD_LENGTH
        for _, groups in groupby(self._database.execute(query), lambda columns: columns[0]):
            row_query = "SELECT row FROM rows WHERE group_id = ? ORDER BY rowid"
            blobs, size = [], 0
            for (blob,) in chain.from_iterable(self._database.execute(row_query, group[1:]) for group in groups):
                blobs.append(blob)
                size += len(blob or b"")
                if is_too_long := size > max_bytes or (len(blobs) > MAX_MESSAGES and not self._has_spans):
                    break
            if None not in blobs:
                yield [_deserialize_row(blob) for blob in blobs], is_too_long


def _serialize_row(location: str, entry: Entry, metadata: dict[str, str]) -> bytes:
    """Convert to plain tuples for `marshal`, which is several times faster than pickling named tuples."""
    parts = [tuple(part) for part in entry.parts]
    span = entry.span and (*entry.span[:4], *([tuple(part) for part in side] for side in entry.span[4:]))
    try:
        return marshal.dumps((location, metadata, entry.group_id, parts, entry.sort_key, span, *entry[4:]))
    except ValueError:
        raise InvalidRecordError(DEPTH_MESSAGE) from None


def _deserialize_row(blob: bytes) -> _Row:
    location, metadata, group_id, parts, sort_key, span, session_id, is_exchange = marshal.loads(blob)
    if span:
        span = TraceSpan._make((*span[:4], *(list(map(MessagePart._make, side)) for side in span[4:])))
    entry = Entry(group_id, list(map(MessagePart._make, parts)), sort_key, span, session_id, is_exchange)
    return location, entry, metadata


def _encode_id(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _create_conversation(rows: list[_Row], conversation_id: str | None) -> Conversation:
    conversation = Conversation(rows[0][0], metadata={"conversation": conversation_id} if conversation_id else {})
    for location, _, metadata in rows:
        for purpose, value in metadata.items():
            if (previous := conversation.metadata.setdefault(purpose, value)) != value:
                raise InvalidRecordError(
                    f'this conversation has two {purpose}s: "{truncate_text(previous, 40)}", and '
                    f'"{truncate_text(value, 40)}" at {location}. Keep one'
                )
    return conversation
