"""Replaces several files in one directory so that either all of them change or none does."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from personagate.common.errors import IncompleteError
from personagate.storage.files import open_atomic, sync_directory

# Exists from the moment that every new file is on disk until all of them are in place.
_COMMIT_MARKER = ".personagate.commit"
_STAGED_SUFFIX = ".personagate-staged"


def read_optional_file(path: Path) -> bytes:
    """Return the bytes of `path`, or none if it does not exist. Raise IncompleteError if it cannot be read."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise IncompleteError(
            f"Cannot read {path}: {error.strerror}. Restore the file, or fix its permissions."
        ) from None


def commit_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Durably write `contents`, by filename. If the process dies, `recover_transaction` completes the change.

    Raises:
        IncompleteError: A file cannot be written. No file has changed.
    """
    previous = {name: read_optional_file(directory / name) for name in contents if (directory / name).exists()}
    replaced_names = []
    try:
        _discard_staged_files(directory)
        for name, content in contents.items():
            _write_durably(directory / f".{name}{_STAGED_SUFFIX}", content)
        _write_durably(directory / _COMMIT_MARKER, b"")
        for name in contents:
            replaced_names.append(name)
            with suppress(FileNotFoundError):  # Another command's recovery has moved it already.
                (directory / f".{name}{_STAGED_SUFFIX}").replace(directory / name)
    except BaseException as error:
        _discard_staged_files(directory)
        for name in replaced_names:
            if name not in previous:
                (directory / name).unlink(missing_ok=True)
            elif read_optional_file(directory / name) != previous[name]:
                _write_durably(directory / name, previous[name])
        if isinstance(error, OSError):
            message = f"Cannot write {error.filename2 or error.filename or directory}: {error.strerror}."
            raise IncompleteError(f"{message} No file was changed. Fix the cause, then repeat the command.") from None
        raise
    recover_transaction(directory)


def recover_transaction(directory: Path) -> None:
    """Complete a change in `directory` that was committed, but not fully applied."""
    if (directory / _COMMIT_MARKER).exists():
        for path in directory.glob(f".*{_STAGED_SUFFIX}"):
            with suppress(FileNotFoundError):
                path.replace(directory / path.name[1:].removesuffix(_STAGED_SUFFIX))
        sync_directory(directory)
        (directory / _COMMIT_MARKER).unlink(missing_ok=True)


def _discard_staged_files(directory: Path) -> None:
    for path in (directory / _COMMIT_MARKER, *directory.glob(f".*{_STAGED_SUFFIX}")):
        path.unlink(missing_ok=True)


def _write_durably(path: Path, content: bytes) -> None:
    with open_atomic(path, durable=True) as file:
        file.write(content)
