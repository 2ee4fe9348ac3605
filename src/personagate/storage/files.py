"""Atomic file writes, record files and inter-process locks."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

lazy from filelock import FileLock, Timeout

from personagate.common.errors import IncompleteError, SetupError
from personagate.records.base import Record, parse_record


def read_record[R: Record](record_type: type[R], path: Path) -> R:
    """Parse the file at `path`, which may start with a byte order mark. Raises SetupError if it is invalid."""
    return parse_record(record_type, path.read_bytes().removeprefix(codecs.BOM_UTF8), path)


def write_record(path: Path, record: Record, indent: int | None = None, *, durable: bool = False) -> None:
    """Atomically write `record` to `path` as JSON."""
    write_text(path, record.model_dump_json(indent=indent) + "\n", durable=durable)


def write_text(path: Path, text: str, *, durable: bool = False) -> None:
    """Atomically write `text` to `path` as UTF-8, replacing lone surrogates."""
    with open_atomic(path, durable=durable) as file:
        file.write(text.encode(errors="replace"))


@contextmanager
def open_atomic(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block succeeds.

    With `durable`, the content and the rename are synced to disk, so they survive a power failure.

    Raises:
        IncompleteError: The file cannot be written. `path` is unchanged.
    """
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with temporary_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
        if durable:
            sync_directory(path.parent)
    except BaseException as error:
        temporary_path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise IncompleteError(
                f"Cannot write {path}: {error.strerror}. Previously saved files are intact. "
                "Free disk space or fix the permissions, then repeat the command (a run with --resume)."
            ) from None
        raise


def sync_directory(path: Path) -> None:
    """Sync the entries of the directory `path` to disk, where the platform and the file system support that."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def acquire_lock(path: Path, busy_message: str) -> Iterator[None]:
    """Hold an exclusive lock on `path`. The operating system releases it if the process dies.

    Raises:
        SetupError: Another process holds the lock. The message is `busy_message`.
    """
    try:
        lock = FileLock(path, timeout=0).acquire()
    except Timeout:
        raise SetupError(busy_message) from None
    with lock:
        yield
