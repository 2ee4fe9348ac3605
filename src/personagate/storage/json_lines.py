"""Committed files with one record per line, which git can merge line by line."""

import codecs
from collections.abc import Iterable
from pathlib import Path

from personagate.records.base import Record, parse_record
from personagate.storage.transaction import read_optional_file

# Git leaves these without `merge=union`. Both sides of such a conflict are valid, so both are read.
_CONFLICT_MARKERS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")


def read_json_lines[R: Record](record_type: type[R], path: Path) -> list[R]:
    """Return the records in `path`, or none if it does not exist. Raise SetupError for an invalid line."""
    return [
        parse_record(record_type, line, f"{path.name}:{line_number}")
        for line_number, line in enumerate(read_optional_file(path).removeprefix(codecs.BOM_UTF8).splitlines(), 1)
        if line.strip() and not line.startswith(_CONFLICT_MARKERS)
    ]


def format_json_lines(records: Iterable[Record]) -> bytes:
    """Return `records` with one on each line."""
    return "".join(f"{record.model_dump_json()}\n" for record in records).encode()


def build_appended_content(path: Path, content: bytes) -> bytes:
    """Return the existing bytes of `path`, followed by `content` on a new line."""
    existing = read_optional_file(path)
    return existing + (b"\n" if existing and content and not existing.endswith(b"\n") else b"") + content


def build_git_attributes(path: Path, filenames: Iterable[str]) -> bytes:
    """Return the .gitattributes at `path`, with `merge=union` for each of `filenames` that it does not mention."""
    attributes = read_optional_file(path)
    lines = [f"{name} merge=union\n" for name in filenames if name.encode() not in attributes]
    return build_appended_content(path, "".join(lines).encode())
