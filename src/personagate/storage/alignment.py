"""Reads and writes the judge's alignment, and the votes that were requested to test it."""

from pathlib import Path

from personagate.records.alignment import Alignment, CachedVotes
from personagate.records.verdict import Vote
from personagate.storage.files import read_record, write_record

_VOTE_DIRECTORY = "alignment-votes"


def read_alignment(path: Path) -> Alignment | None:
    """Return the alignment at `path`, or None if there is none. Raises SetupError if the file is invalid."""
    return read_record(Alignment, path) if path.is_file() else None


def read_cached_votes(run_directory: Path, key: str) -> list[Vote]:
    """Return the votes that `calibrate --align` requested on the transcript `key`."""
    path = run_directory / _VOTE_DIRECTORY / f"{key}.json"
    return read_record(CachedVotes, path).votes if path.is_file() else []


def append_cached_vote(run_directory: Path, key: str, vote: Vote) -> None:
    """Add `vote` to the cached votes on the transcript `key`."""
    (run_directory / _VOTE_DIRECTORY).mkdir(exist_ok=True)
    votes = CachedVotes(votes=[*read_cached_votes(run_directory, key), vote])
    write_record(run_directory / _VOTE_DIRECTORY / f"{key}.json", votes)
