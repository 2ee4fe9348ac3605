"""Parses a JSON file of any size in bounded memory, with the standard library's C decoder."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from personagate.importing.errors import DEPTH_MESSAGE, MAX_RECORD_LENGTH, InvalidRecordError

CHUNK_LENGTH = 1 << 20
MAX_SPLIT_DEPTH = 8
LENGTH_MESSAGE = f"a record is longer than {MAX_RECORD_LENGTH:,} characters. Split or remove it"
_WHITESPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)
_OVERSIZED = object()


class Fragment(dict[str, Any]):
    """Some members of an object that exceeds MAX_RECORD_LENGTH. It may wrap conversations, but cannot be one."""


class JsonStream:
    """Reads concatenated JSON documents from `stream`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._buffer, self._position, self._is_exhausted = "", 0, False
        self._last_value_length = 0

    def iter_items(self) -> Iterator[Any]:
        """Yield each item of a top-level array, and each other top-level value. Large objects are split.

        Raises:
            InvalidRecordError: The text is not JSON, or exceeds a limit.
        """
        while character := self._peek_character():
            if character == "[":
                for _ in self._iter_members("]"):
                    yield from self._iter_pieces(0)
            else:
                yield from self._iter_pieces(0)

    def _iter_pieces(self, depth: int) -> Iterator[Any]:
        value = self._decode_value()
        yield from self._split_value(depth) if value is _OVERSIZED else [value]

    def _split_value(self, depth: int) -> Iterator[Any]:
        """Yield small values that have the same nesting as the oversized value at the current position."""
        character = self._peek_character()
        if depth > MAX_SPLIT_DEPTH or character not in "[{":
            raise InvalidRecordError(LENGTH_MESSAGE)
        if character == "[":
            for _ in self._iter_members("]"):
                yield from ([piece] for piece in self._iter_pieces(depth + 1))
            return
        members, length = Fragment(), 0
        for _ in self._iter_members("}"):
            if not isinstance(key := self._decode_value(), str):
                raise InvalidRecordError("invalid JSON (a key is not a string). Export it again")
            self._consume_delimiter(":")
            if (value := self._decode_value()) is _OVERSIZED:
                yield from (Fragment({key: piece}) for piece in self._split_value(depth + 1))
                continue
            members[key] = value
            if (length := length + self._last_value_length) > MAX_RECORD_LENGTH:
                yield members
                members, length = Fragment(), 0
        yield members

    def _iter_members(self, closing: str) -> Iterator[None]:
        """Yield once before each member of the array or object at the current position."""
        self._position += 1
        if self._peek_character() == closing:
            self._position += 1
            return
        yield
        while self._consume_delimiter("," + closing) == ",":
            yield

    def _consume_delimiter(self, expected: str) -> str:
        character = self._peek_character()
        if not character or character not in expected:
            raise InvalidRecordError(f"invalid JSON (expected {' or '.join(map(repr, expected))}). Export it again")
        self._position += 1
        return character

    def _peek_character(self) -> str:
        while True:
            if match := _WHITESPACE.match(self._buffer, self._position):
                self._position = match.end()
            if self._position < len(self._buffer) or self._is_exhausted:
                return self._buffer[self._position : self._position + 1]
            self._fill_buffer()

    def _decode_value(self) -> Any:
        self._peek_character()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
                # A number at the end of the buffer may continue in the next chunk.
                if self._is_exhausted or end + 2 < len(self._buffer):
                    self._last_value_length, self._position = end - self._position, end
                    return value
            except RecursionError:
                raise InvalidRecordError(DEPTH_MESSAGE) from None
            except ValueError as error:
                if self._is_exhausted:
                    detail = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
                    raise InvalidRecordError(f"invalid JSON ({detail}). Export it again") from None
            if len(self._buffer) - self._position > MAX_RECORD_LENGTH:
                return _OVERSIZED
            self._fill_buffer()

    def _fill_buffer(self) -> None:
        remaining = self._buffer[self._position :]
        # Doubling keeps the total cost of repeated decoding linear.
        chunk = self._stream.read(max(CHUNK_LENGTH, min(len(remaining), MAX_RECORD_LENGTH - len(remaining))))
        self._buffer, self._position, self._is_exhausted = remaining + chunk, 0, not chunk
