"""Finds the records inside an export's wrappers, and detects their format and how rows form conversations."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from personagate.common.errors import SetupError
from personagate.common.text import format_list
from personagate.importing.csv_rows import CsvRow
from personagate.importing.errors import DEPTH_MESSAGE, InvalidRecordError
from personagate.importing.fields import STRUCTURE_PURPOSES, FieldMapping, format_scalar, list_default_names
from personagate.importing.files import LocatedRecords
from personagate.importing.formats import messages
from personagate.importing.formats.base import ExportFormat, Record
from personagate.importing.formats.messages import MESSAGES
from personagate.importing.formats.registry import FORMATS
from personagate.importing.json_stream import LENGTH_MESSAGE, Fragment
from personagate.records.messages.message import unwrap_message
from personagate.records.messages.parts import decode_json, list_objects, normalize_name

type _Match = tuple[str, ExportFormat | None, Any]  # (path, format or None if unrecognized, record)

SAMPLE_SIZE = 200
MAX_WRAPPER_DEPTH = 8
# Fields that repeat in runs of rows without identifying a conversation.
_ATTRIBUTE_NAME = re.compile(
    r"(?:name|model(?:id)?|type|kind|status|language|label|reason|state|tokens|event|operation)$"
)


@dataclass
class Export:
    """An opened export. `fields` includes what was inferred, and `notes` tells the user about it."""

    format: ExportFormat
    fields: FieldMapping
    records: LocatedRecords
    first_record_keys: list[str]
    notes: list[str] = field(default_factory=list)
    has_valid_record: bool = False


def open_export(values: LocatedRecords, fields: FieldMapping, export_format: ExportFormat | None) -> Export:
    """Detect the format of `values` from the first recognizable one, unless `export_format` is given.

    Raises:
        SetupError: The rows have no conventional conversation ID, and another field may be one.
    """
    skipped = []
    for location, value in islice(values, SAMPLE_SIZE) if export_format is None else ():
        skipped.append((location, value))
        if export_format := next((match for _, match, _ in _find_safely(value, FORMATS, fields) if match), None):
            break
    export_format, notes = export_format or MESSAGES, []
    ignored = [name for name in STRUCTURE_PURPOSES if name in fields.explicit_names]
    if ignored and export_format is not MESSAGES:
        options = format_list([f"--{purpose}-field" for purpose in ignored])
        notes.append(f"This format needs no field options, so {options} had no effect. --format messages applies them.")
        names = {purpose: name for purpose, name in fields.explicit_names.items() if purpose not in ignored}
        fields = replace(fields, explicit_names=names)
    records = _iter_records(chain(skipped, values), export_format, fields)
    sample = list(islice(records, SAMPLE_SIZE if export_format is MESSAGES else 1))
    sample_records = [record for _, record in sample if isinstance(record, dict)]
    if export_format is MESSAGES and fields.grouping == "field" and sample_records:
        fields = _infer_grouping(sample_records, fields, sample[0][0])
        if fields.grouping == "file":
            notes.append(
                "The file has no conversation ID, so it was read as one conversation. "
                "To split it, add --conversation-field or --conversation-per-record."
            )
    return Export(export_format, fields, chain(sample, records), list(next(iter(sample_records), ())), notes)


def _iter_records(values: LocatedRecords, export_format: ExportFormat, fields: FieldMapping) -> LocatedRecords:
    """Yield every record. A value without any is yielded itself, so that its reader rejects or counts it."""
    for location, value in values:
        if export_format is MESSAGES and type(value) in (dict, CsvRow) and messages.is_record(value, fields):
            yield location, value
            continue
        matches = _find_safely(value, (export_format,), fields)
        if not matches and not isinstance(value, Fragment):
            yield location, value
        for path, _, record in matches:
            yield (f"{location}, {path.lstrip('.')}" if path else location), record


def _find_safely(value: Any, formats: Sequence[ExportFormat], fields: FieldMapping) -> list[_Match]:
    try:
        return _find_records(value, formats, fields, "")
    except RecursionError:
        return [("", None, InvalidRecordError(DEPTH_MESSAGE))]


def _find_records(value: Any, formats: Sequence[ExportFormat], fields: FieldMapping, path: str) -> list[_Match]:
    if isinstance(value := decode_json(value), dict):
        for export_format in formats:
            is_general = export_format is MESSAGES
            if _is_message_record(value, formats, fields) if is_general else export_format.is_record(value):
                if not isinstance(value, Fragment):
                    return [(path, export_format, value)]
                if not _is_row_wrapper(value, fields):
                    return [(path, export_format, InvalidRecordError(LENGTH_MESSAGE))]
    if not isinstance(value, dict | list) or path.count(".") + path.count("[") > MAX_WRAPPER_DEPTH:
        return []
    if isinstance(value, list):
        matches = list(_search_list(value, formats, fields, path))
    else:
        matches = list(_search_object(value, formats, fields, path))
    # The task definitions beside a benchmark's results may contain messages too.
    specific_format = next((match for _, match, _ in matches if match and match is not MESSAGES), None)
    return [match for match in matches if match[1] is not MESSAGES] if specific_format else matches


def _is_message_record(value: Record, formats: Sequence[ExportFormat], fields: FieldMapping) -> bool:
    """A list of traces or samples looks like a list of exchanges, so the specific formats take priority."""
    if len(formats) > 1 and not fields.resolve_name("messages", value):
        first_items = (item for items in value.values() if isinstance(items, list) for item in list_objects(items[:1]))
        if any(other.is_record(item) for item in first_items for other in formats if other is not MESSAGES):
            return False
    return messages.is_record(value, fields)


def _search_list(
    items: list[Any], formats: Sequence[ExportFormat], fields: FieldMapping, path: str
) -> Iterator[_Match]:
    item_matches = [_find_records(item, formats, fields, f"{path}[{index}]") for index, item in enumerate(items)]
    if not any(item_matches):
        return
    first_format, first_record = next(matches[0][1:] for matches in item_matches if matches)
    if first_format is MESSAGES and _is_bare_conversation(items, first_record, fields):
        yield path, MESSAGES, {fields.explicit_names.get("messages", "messages"): items}
        return
    for index, (item, matches) in enumerate(zip(items, item_matches, strict=True)):
        yield from matches or ([] if isinstance(item, Fragment) else [(f"{path}[{index}]", None, item)])


def _is_bare_conversation(items: list[Any], first_record: Any, fields: FieldMapping) -> bool:
    is_item = isinstance(first_record, dict) and any(item is first_record for item in items)
    if not is_item or messages.find_message_list(first_record, fields) is not None:
        return False
    return not messages.has_conversation_field(first_record, fields) and not messages.is_exchange(first_record, fields)


def _search_object(value: Record, formats: Sequence[ExportFormat], fields: FieldMapping, path: str) -> Iterator[_Match]:
    results = {key: _find_records(item, formats, fields, f"{path}.{key}") for key, item in value.items()}
    results = {key: matches for key, matches in results.items() if matches}
    # An object that holds nothing but conversations is a table of them, keyed by ID.
    is_table = len(results) == len(value) > 1
    list_keys = [key for key in results if messages.is_message_list(decode_json(value[key]), fields)]
    is_ambiguous = len(list_keys) > 1 and not is_table and not isinstance(value, Fragment)
    if is_ambiguous and results[list_keys[0]][0][1] is MESSAGES:
        message = f"several fields have messages: {format_list(list_keys)}. Select one with --messages-field"
        yield path, MESSAGES, InvalidRecordError(message)
        return
    # A single message beside a list, such as "latest_message", repeats one of its items.
    has_lists = any(isinstance(value[key], list) for key in results)
    for key, matches in results.items():
        for record_path, export_format, record in matches:
            is_child = record_path == f"{path}.{key}" and isinstance(record, dict) and export_format is MESSAGES
            if is_child and has_lists and isinstance(value[key], dict) and messages.is_message(record, fields):
                continue
            if is_child and is_table:
                record = {"conversation_id": key} | record
            elif is_child and len(results) == 1:
                record = value | record  # The wrapper may have the ID and the label.
            yield record_path, export_format, record


def _is_row_wrapper(fragment: Fragment, fields: FieldMapping) -> bool:
    rows = [item for value in fragment.values() if isinstance(value, list) for item in list_objects(value[:1])]
    return bool(rows) and all(messages.has_conversation_field(row, fields) for row in rows)


def _infer_grouping(sample: list[Record], fields: FieldMapping, location: str) -> FieldMapping:
    if "conversation" in fields.explicit_names:
        return fields
    rows = [row for row in sample if messages.is_message(row, fields)]
    rows = [row for row in rows if messages.find_message_list(row, fields) is None]
    if not rows or any(messages.has_conversation_field(row, fields) for row in rows):
        return fields
    ids = [row_id for row in rows if (row_id := messages.get_conversation_id(row, fields))]
    if len(set(ids)) < len(ids):
        return fields
    if candidate := _find_id_candidate(rows, fields):
        raise SetupError(
            f'{location}: no conversation field was found, but "{candidate}" repeats across rows. '
            f'If it identifies the conversation, add --conversation-field "{candidate}".'
        )
    if messages.is_exchange(rows[0], fields):
        # Numbered questions, instructions and requests that carry their own history are independent.
        has_history = not isinstance(decode_json(fields.get_value("user", rows[0])), str)
        is_independent = ids or "instruction" in rows[0] or has_history
        return replace(fields, grouping="record" if is_independent and "invocation_id" not in rows[0] else "file")
    # A table with IDs is a database dump of unknown scope, whereas JSON messages usually have their own IDs.
    return fields if ids and isinstance(rows[0], CsvRow) else replace(fields, grouping="file")


def _find_id_candidate(rows: list[Record], fields: FieldMapping) -> str | None:
    """Return a field that splits `rows` into several groups, most of which have both speakers."""
    keys = tuple(rows[0])
    known_keys = {name for purpose in (*STRUCTURE_PURPOSES, "order") for name in list_default_names(purpose, keys)}
    for key in keys:
        if key in known_keys or key in fields.explicit_names.values() or _ATTRIBUTE_NAME.search(normalize_name(key)):
            continue
        roles_by_value = defaultdict(list)
        for row in rows:
            if isinstance(value := row.get(key), str | int) and not isinstance(value, bool):
                roles_by_value[format_scalar(value)].append(fields.get_text("role", unwrap_message(row)))
        # Exchanges have no role, so any repetition counts.
        complete_count = sum(
            len(set(roles)) > 1 or (len(roles) > 1 and not roles[0]) for roles in roles_by_value.values()
        )
        if len(roles_by_value) > 1 and 2 * complete_count >= len(roles_by_value) and "invocation" not in key.lower():
            return key
    return None
