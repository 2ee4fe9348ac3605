"""Data rows, each of which expands a scenario into a copy."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

from personagate.common.csv_format import create_csv_reader, detect_delimiter
from personagate.common.text import UnquotedScalar, format_count, truncate_text
from personagate.config.yaml_loader import MAX_FILE_BYTES

type _NumberedRow = tuple[int, list[str]]


def load_rows(value: Any, directory: Path) -> list[dict[str, Any]]:
    """Return the rows of a scenario's `rows` key.

    Args:
        value: A list of mappings, or the path of a CSV file relative to `directory`.

    Raises:
        ValueError: `value` or the file is invalid. The message states the fix.
    """
    if isinstance(value, str):
        try:
            return _build_records(_parse_csv(_read_csv_file(directory / value.replace("\\", "/"))))
        except ValueError as error:
            raise ValueError(f"rows: {truncate_text(value)}: {error}") from None
    if not (isinstance(value, list) and value and all(isinstance(row, dict) for row in value)):
        raise ValueError("rows must name a CSV file, or be a list such as [{order: A-1}, ...]")
    return [{key: "" if cell is None else cell for key, cell in row.items()} for row in value]


def _read_csv_file(path: Path) -> str:
    encoding_error = ValueError('this is not UTF-8 text. Save the file as "CSV UTF-8"')
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file is over {MAX_FILE_BYTES // 10**6} MB. Use fewer rows")
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise encoding_error from None
    except OSError as error:
        raise ValueError(f"{error.strerror}. The path is relative to this file's directory") from None
    if "\0" in text:
        raise encoding_error
    return text


def _parse_csv(text: str) -> list[_NumberedRow]:
    """Return the non-blank rows of `text` with their line numbers."""
    lines = list(io.StringIO(re.sub(r"\Asep=.\n", "\n", text)))  # Excel writes a "sep=" line.
    reader = None
    try:
        reader = create_csv_reader(lines, detect_delimiter(lines), strict=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [(line, cells) for line, cells in rows if any(cells)]
    except csv.Error as error:
        location = f"line {reader.line_num}: " if reader else ""
        raise ValueError(f"{location}{error}. Check the quotes") from None


def _build_records(rows: list[_NumberedRow]) -> list[dict[str, Any]]:
    # A title above the table fills one cell, whereas the header fills several.
    header_index = next((index for index, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    if len(rows) < header_index + 2:
        raise ValueError("there are no rows. Name the columns on one line, and put rows below it")
    (header_line, header), *body = rows[header_index:]
    names = [re.sub(r"[^\w.-]+", "_", name.lower()).strip("_") for name in header]
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f'line {header_line}: two columns are named "{duplicates[0]}". Rename one')
    column_count = max((number for number, name in enumerate(names, 1) if name), default=0)
    records = []
    for line, cells in body:
        if len(cells) < column_count or any(cells[column_count:]):
            raise ValueError(
                f"line {line} has {format_count(len(cells), 'cell')}, but line {header_line} names "
                f"{format_count(column_count, 'column')}. Put quotes around text that contains the delimiter, "
                "and remove lines that are not rows"
            )
        is_total = cells[0].lower() in ("total", "sum") and not all(cells[:column_count])
        if is_total or ("id" in names and not cells[names.index("id")]):
            raise ValueError(
                f"line {line} {'looks like a total' if is_total else 'has no id'}. Remove it, or fill it in"
            )
        if cells != header:
            # Each column is available under its name as written and in lower case with underscores.
            columns = [*zip(header, cells, strict=False), *zip(names, cells, strict=False)]
            records.append({name: UnquotedScalar(cell) for name, cell in columns if name})
    if not records:
        raise ValueError("there are no rows below the header. Add some")
    return records
