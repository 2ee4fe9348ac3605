"""A YAML loader that keeps scalars as written, rejects duplicate keys and records line numbers."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from personagate.common.text import UnquotedScalar, truncate_text

MAX_FILE_BYTES = 20_000_000
MAX_DEPTH = 50
# Both limits apply after aliases are expanded.
MAX_VALUE_COUNT = 2_000_000
MAX_CHARACTER_COUNT = 100_000_000
_HASH_NUMBER = re.compile(rb" #[A-Za-z-]{0,5}\d")


class YamlError(Exception):
    """An error at the 1-based `line` of a YAML file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class YamlMapping(dict[str, Any]):
    """A mapping with the line number of each key."""

    __slots__ = ("lines",)
    lines: dict[str, int]


class YamlSequence(list[Any]):
    """A list with the line number of each index."""

    __slots__ = ("lines",)
    lines: dict[int, int]


def find_line_number(data: Any, path: Sequence[str | int], default: int = 1) -> int:
    """Return the line of the deepest element of `path` that exists in `data`, or `default`."""
    line = default
    for key in path:
        if key in getattr(data, "lines", ()):
            line, data = data.lines[key], data[key]
    return line


def read_yaml(path: Path, errors: list[YamlError]) -> list[Any]:
    """Return the non-empty documents in `path`. Errors are appended to `errors`, so that all can be reported."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise YamlError(1, f"the file is over {MAX_FILE_BYTES // 10**6} MB. Split it into several files")
        content = path.read_bytes()
        # libyaml is required: PyYAML's Python parser rejects [When do you open?, Thanks].
        return _DocumentBuilder(yaml.parse(content, yaml.CSafeLoader), content, errors).build_documents()
    except yaml.MarkedYAMLError as error:
        errors.append(_explain_syntax_error(error, content))
    except yaml.YAMLError:
        errors.append(YamlError(1, "this is not plain UTF-8 text. Save the file as UTF-8"))
    except OSError as error:
        errors.append(YamlError(1, f"cannot read the file: {error.strerror}"))
    except YamlError as error:
        errors.append(error)
    return []


def _explain_syntax_error(error: yaml.MarkedYAMLError, content: bytes) -> YamlError:
    problem = error.problem or ""  # libyaml has no error codes, only this text.
    fix = 'Check the indentation, and put quotes around text that contains ": ", "#" or a bracket'
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    # Code fences and no-break spaces come from text pasted out of a chat or a web page.
    nearby_lines = content.splitlines()[max(line - 2, 0) : line]
    if any(text.startswith(b"```") for text in nearby_lines):
        fix = "Remove the lines of ``` around it"
    elif any("\N{NO-BREAK SPACE}".encode() in text for text in nearby_lines):
        fix = "This line or the previous one has a no-break space: retype its spaces"
    elif "tab" in problem or "cannot start any token" in problem:
        fix = "Indent with spaces, not tabs, and put quotes around text that starts with @, % or `"
    elif "nesting" in problem:
        fix = f"It is nested more than {MAX_DEPTH} levels deep: flatten it"
    elif "escape" in problem:
        fix = "Put text that contains a backslash in single quotes"
    return YamlError(line, f"this is not valid YAML ({problem}). {fix}")


class _DocumentBuilder:
    """Builds values from parser events, so that limits apply before a large or deep value is allocated."""

    def __init__(self, events: Iterator[Any], content: bytes, errors: list[YamlError]) -> None:
        self._events = events
        self._errors = errors
        self._source_lines = content.splitlines() if _HASH_NUMBER.search(content) else []
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}  # value, value count, character count, height
        self._value_count = self._character_count = self._max_depth = 0

    def build_documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        documents = [self._build_value(next(self._events), 0) for _ in starts]
        return [document for document in documents if document is not None]

    def _build_value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event, depth)
        value_count, character_count, max_depth = self._value_count, self._character_count, self._max_depth
        self._max_depth = 0
        self._enforce_limits(event, 1, len(getattr(event, "value", "")), depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else UnquotedScalar(event.value) or None
            if self._source_lines and isinstance(value, UnquotedScalar):
                self._report_accidental_comment(event.end_mark)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._build_sequence(depth + 1)
        else:
            value = self._build_mapping(depth + 1)
        if event.anchor:
            size = (self._value_count - value_count, self._character_count - character_count, self._max_depth - depth)
            self._anchors[event.anchor] = (value, *size)
        self._max_depth = max(max_depth, self._max_depth)
        return value

    def _report_accidental_comment(self, end_mark: Any) -> None:
        """Report text such as `Where is order #12?`, whose end YAML parses as a comment."""
        line = b"".join(self._source_lines[end_mark.line : end_mark.line + 1]).decode("utf-8-sig", "replace")
        if _HASH_NUMBER.match((comment := line[end_mark.column :]).encode()):
            message = (
                f'"{truncate_text(comment)}" would be dropped as a comment. Quote the text, or put a space after #'
            )
            self._errors.append(YamlError(end_mark.line + 1, message))

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            message = f'no anchor "&{event.anchor}" precedes this alias. Quote text that starts with *'
            raise YamlError(event.start_mark.line + 1, message)
        value, value_count, character_count, height = self._anchors[event.anchor]
        self._enforce_limits(event, value_count, character_count, depth + height)
        return value

    def _enforce_limits(self, event: Any, value_count: int, character_count: int, depth: int) -> None:
        """Add the counts to the file's totals, and raise YamlError if a total or `depth` exceeds its limit."""
        self._value_count += value_count
        self._character_count += character_count
        self._max_depth = max(self._max_depth, depth)
        if depth > MAX_DEPTH:
            raise YamlError(event.start_mark.line + 1, f"this is nested more than {MAX_DEPTH} levels deep. Flatten it")
        if self._value_count > MAX_VALUE_COUNT or self._character_count > MAX_CHARACTER_COUNT:
            raise YamlError(
                event.start_mark.line + 1,
                f"with its aliases expanded, the file exceeds the limit of {MAX_VALUE_COUNT:,} values "
                f"or {MAX_CHARACTER_COUNT:,} characters. Use fewer aliases, or split the file",
            )

    def _build_sequence(self, depth: int) -> YamlSequence:
        sequence = YamlSequence()
        sequence.lines = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            sequence.lines[len(sequence)] = event.start_mark.line + 1
            sequence.append(self._build_value(event, depth))
        return sequence

    def _build_mapping(self, depth: int) -> YamlMapping:
        mapping, merge_sources = YamlMapping(), []
        mapping.lines = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            key, value = self._build_value(event, depth), self._build_value(next(self._events), depth)
            if not isinstance(key, str):
                message = 'a key must be text. Put quotes around a placeholder: "{{ message }}"'
                self._errors.append(YamlError(line, message))
            elif key in mapping:
                message = f'"{key}" is repeated: it is also on line {mapping.lines[key]}. Merge the two'
                self._errors.append(YamlError(line, message))
            elif key == "<<" and isinstance(value, YamlMapping | YamlSequence):
                sources = value if isinstance(value, YamlSequence) else [value]
                merge_sources += [source for source in sources if isinstance(source, YamlMapping)]
            else:
                mapping[str(key)], mapping.lines[str(key)] = value, line
        for source in merge_sources:
            for key in source.keys() - mapping.keys():
                mapping[key], mapping.lines[key] = source[key], source.lines[key]
        return mapping
