"""Streams the top-level values of a JSON Lines, JSON or CSV file, which may be gzipped or in a zip archive."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TextIO
lazy import zipfile
lazy from compression.zstd import ZstdError

from personagate.common.errors import SetupError
from personagate.importing.csv_rows import iter_csv_rows
from personagate.importing.errors import DEPTH_MESSAGE, MAX_RECORD_LENGTH, InvalidRecordError
from personagate.importing.fields import FieldMapping
from personagate.importing.json_stream import LENGTH_MESSAGE, JsonStream

type FileType = Literal["jsonl", "json", "csv"]
type LocatedRecords = Iterator[tuple[str, Any]]  # (location, record or InvalidRecordError)

MAX_COMPRESSION_RATIO = 200  # Natural text stays under 30.
RATIO_EXEMPT_BYTES = 100_000_000
# The samples of an Inspect .eval log, and the conversations of a ChatGPT data export.
_ARCHIVE_MEMBER = re.compile(r"samples/[^/]+\.json|(?:[^/]+/)?conversations(?:-\d+)?\.json")
_JSON_START = re.compile(r'\{\s*["}]|\[\s*(?:[\[\]{"]|\d+\s*[,\]]|$)')


def iter_file_values(path: Path, fields: FieldMapping, encoding: str) -> LocatedRecords:
    """Yield the location and content of each line, row or array item. Raise SetupError if `path` cannot be parsed."""
    if not path.is_file():
        raise SetupError(f"{path}: no such file. Specify a JSON Lines, JSON or CSV file.")
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise SetupError(f'--encoding "{encoding}" is not a known text encoding. Try cp1252 or utf-16.') from None
    with path.open("rb") as file:
        signature = file.read(4)
    try:
        if signature == b"PK\x03\x04":
            yield from _iter_archive(path, encoding)
            return
        is_gzipped = signature.startswith(b"\x1f\x8b")
        if is_gzipped:
            _validate_gzip(path)
        with gzip.open(path, "rt", encoding=encoding) if is_gzipped else path.open(encoding=encoding) as stream:
            match _detect_file_type(path, stream):
                case "csv":
                    yield from iter_csv_rows(_iter_lines(stream, path.name), path.name, fields)
                case "jsonl":
                    yield from _iter_json_lines(stream, path.name)
                case "json":
                    yield from _iter_json_items(stream, path.name)
    except UnicodeError:
        raise SetupError(
            f'{path.name}: cannot decode the file as {encoding}. Save it as UTF-8 (from a spreadsheet, "CSV UTF-8"), '
            "or specify its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None


def _iter_archive(path: Path, encoding: str) -> LocatedRecords:
    try:
        with zipfile.ZipFile(path) as archive:
            # Inspect appends a retried sample under the same name, and the last entry is the valid one.
            members = {info.filename: info for info in archive.infolist() if _ARCHIVE_MEMBER.fullmatch(info.filename)}
            if not members:
                raise SetupError(
                    f"{path.name}: this zip archive is neither an Inspect log nor a ChatGPT export. "
                    "Extract the file to import, or save a spreadsheet as CSV."
                )
            _validate_size(path, sum(info.file_size for info in members.values()))
            for name, info in members.items():
                with io.TextIOWrapper(archive.open(info), encoding) as stream:
                    yield from _iter_json_items(stream, f"{path.name}/{name}")
    except (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, RuntimeError) as error:
        raise SetupError(f"{path.name}: cannot read the zip archive ({error}). Export it again.") from None


def _validate_gzip(path: Path) -> None:
    """Reject a truncated file or a decompression bomb first: decompressing is much faster than importing."""
    size = 0
    try:
        with gzip.open(path) as file:
            while chunk := file.read(1 << 20):
                _validate_size(path, size := size + len(chunk))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SetupError(f"{path.name}: the gzip data is corrupt or truncated ({error}). Export it again.") from None


def _validate_size(path: Path, decompressed_bytes: int) -> None:
    if decompressed_bytes > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size):
        raise SetupError(
            f"{path.name}: the file decompresses to over {MAX_COMPRESSION_RATIO} times its size. "
            "If you trust it, decompress it first and import the result."
        )


def _detect_file_type(path: Path, stream: TextIO) -> FileType:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    prefix = stream.read(4096).lstrip("\ufeff \t\n")
    stream.seek(0)
    if suffix in (".csv", ".tsv"):
        return "csv"
    if suffix in (".jsonl", ".ndjson"):
        # A pretty-printed document is read as one, whatever its extension.
        is_document = prefix.partition("\n")[0].strip() in ("{", "[")
        return "json" if is_document else "jsonl"
    return "json" if suffix == ".json" or _JSON_START.match(prefix) else "csv"


def _iter_lines(stream: TextIO, file_name: str) -> Iterator[str]:
    for line_number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_LENGTH + 1), ""), 1):
        if len(line) > MAX_RECORD_LENGTH:
            raise SetupError(
                f"{file_name}:{line_number}: {LENGTH_MESSAGE}, or use the .json extension if it has many conversations."
            )
        yield line.removeprefix("\ufeff")  # Concatenated files have one byte order mark each.


def _iter_json_lines(stream: TextIO, file_name: str) -> LocatedRecords:
    for line_number, line in enumerate(_iter_lines(stream, file_name), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except RecursionError:
            record = InvalidRecordError(DEPTH_MESSAGE)
        except ValueError as error:
            record = InvalidRecordError(
                f"invalid JSON ({str(error).replace('line 1 ', '')}). Put one complete object on each line, "
                "or use the .json extension if the file is a single document"
            )
        yield f"{file_name}:{line_number}", record


def _iter_json_items(stream: TextIO, file_name: str) -> LocatedRecords:
    item_count = 0
    try:
        for item_count, item in enumerate(JsonStream(stream).iter_items(), 1):
            yield f"{file_name}, item {item_count}", item
    except InvalidRecordError as error:
        raise SetupError(f"{file_name}, item {item_count + 1}: {error}.") from None
