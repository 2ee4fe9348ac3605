"""Parses a CSV export into one dictionary for each row."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from personagate.common.csv_format import create_csv_reader, detect_delimiter
from personagate.common.errors import SetupError
from personagate.importing.errors import MAX_RECORD_LENGTH, InvalidRecordError
from personagate.importing.fields import DEFAULT_NAMES, FieldMapping, get_path_value
from personagate.records.messages.parts import normalize_name

MAX_PREAMBLE_LINES = 30
_ROW_PURPOSES = ("conversation", "role", "text")


class CsvRow(dict[str, str]):
    """The cells of one row, by column name."""


def iter_csv_rows(lines: Iterator[str], file_name: str, fields: FieldMapping) -> Iterator[tuple[str, Any]]:
    """Yield the location and cells of each row. Raise SetupError for an unusable header or invalid quoting."""
    csv.field_size_limit(max(MAX_RECORD_LENGTH, csv.field_size_limit()))
    first_lines = list(islice(lines, MAX_PREAMBLE_LINES))
    if not any(line.strip() for line in first_lines):
        return
    header_line, delimiter, header = _find_header(first_lines, fields)
    _validate_header(header, f"{file_name}:{header_line}", fields)
    reader = create_csv_reader(chain(first_lines[header_line:], lines), delimiter, strict=True)
    line_number = header_line + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                yield f"{file_name}:{line_number}", _build_extra_cells_error(cells, header, fields)
            elif any(cells) and cells != header:
                yield f"{file_name}:{line_number}", CsvRow(zip(header, chain(cells, [""] * len(header)), strict=False))
            line_number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise SetupError(
            f'{file_name}:{line_number}: a quoted cell is not terminated ({error}). End it with ", '
            'and escape a " inside it as "".'
        ) from None


def _build_extra_cells_error(cells: list[str], header: list[str], fields: FieldMapping) -> InvalidRecordError:
    # The extra cells are fragments of the text column, so later columns are aligned from the end of the row.
    names = list(map(normalize_name, header))
    text_name = normalize_name(fields.resolve_name("text", header) or "")
    text_index = names.index(text_name) if text_name in names else len(header)
    aligned_cells = cells[:text_index] + cells[text_index + len(cells) - len(header) :]
    message = f"this row has {len(cells)} cells, and the header has {len(header)}. Quote text that has the delimiter"
    return InvalidRecordError(message, dict(zip(header, aligned_cells, strict=True)))


def _find_header(lines: list[str], fields: FieldMapping) -> tuple[int, str, list[str]]:
    """Return the line number, delimiter and cells of the line that names the most required fields."""

    def score_header(cells: list[str]) -> tuple[int, int]:
        row = dict.fromkeys(map(str.strip, cells), True)
        purposes = {
            purpose for purpose in (*DEFAULT_NAMES, *fields.explicit_names) if _has_column(purpose, row, fields)
        }
        # A data row may contain "user" or "agent" as a role, but not both.
        return len(purposes if {"user", "agent"} <= purposes else purposes - {"user", "agent"}), len(cells) >= 3

    candidates = []
    for line_number, line in enumerate(lines, 1):
        delimiter = detect_delimiter([line], lambda rows: score_header(rows[0] if rows else []))
        candidates += [
            (line_number, delimiter, list(map(str.strip, row))) for row in create_csv_reader([line], delimiter)
        ]
    return max(candidates, key=lambda candidate: score_header(candidate[2]))


def _validate_header(header: list[str], location: str, fields: FieldMapping) -> None:
    columns = list(filter(None, header))
    name_counts = Counter(map(normalize_name, columns))
    for purpose in (*_ROW_PURPOSES, *fields.explicit_names):
        if name_counts[normalize_name(name := fields.resolve_name(purpose, header) or "")] > 1:
            raise SetupError(f'{location}: two columns are named "{name}". Rename one.')
    text_name = fields.resolve_name("text", header)
    alternative = fields.resolve_name("text", (column for column in columns if column != text_name))
    if alternative not in (None, text_name) and fields.resolve_name("role", header):
        raise SetupError(
            f'{location}: both "{text_name}" and "{alternative}" could be the text column. Specify --text-field.'
        )


def _has_column(purpose: str, row: dict[str, bool], fields: FieldMapping) -> bool:
    name = fields.resolve_name(purpose, row)
    return bool(name and (get_path_value(row, name) or get_path_value(row, name.partition(".")[0])))
