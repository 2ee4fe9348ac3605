"""Finds known values in text, in any of the encodings that servers use when they echo a request."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote
lazy from html.entities import html5

_UNRESERVED_RUN = re.compile(r"[A-Za-z0-9_.-]+")
_GRAM_LENGTH = 8
_INDEXED_LENGTH = 2 * _GRAM_LENGTH - 1  # Any occurrence of this length contains a gram that is aligned in the text.
_ALIGNED_GRAM = re.compile(f".{{{_GRAM_LENGTH}}}", re.DOTALL)
_SHORT_ESCAPES = frozendict({" ": "+", "\n": r"\n", "\r": r"\r", "\t": r"\t"})


def _iter_binary_encodings(value: str) -> Iterator[str]:
    """Yield `value` in hexadecimal, and the part of its base64 that is independent of the adjacent bytes."""
    data = value.encode(errors="replace")
    yield from (data.hex(), data.hex().upper())
    for offset in range(3):
        text = base64.b64encode(bytes(offset) + data).decode()
        core = text[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
        yield from (core, core.replace("+", "-").replace("/", "_"))


@lru_cache(maxsize=1024)
def _build_character_pattern(character: str) -> str:
    """Return a pattern for `character` that includes its URL, HTML and backslash escapes, applied once or twice."""
    if _UNRESERVED_RUN.fullmatch(character):
        return re.escape(character)
    code, utf16 = ord(character), character.encode("utf-16-be", "surrogatepass").hex()
    entities = "".join(f"|{name[:-1]}" for name, text in html5.items() if text == character and name.endswith(";"))
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace")),
        f"&(?:amp;)?(?:#0*{code}|#x0*{code:x}{entities});",
        "".join(rf"\\{{1,2}}u{utf16[index : index + 4]}" for index in range(0, len(utf16), 4)),
        rf"\\{{1,2}}x{code:02x}",
        rf"\\{{0,3}}{re.escape(_SHORT_ESCAPES.get(character, character))}",
    ]
    return f"(?:(?i:{'|'.join(escapes)})|{re.escape(character)})"


@lru_cache(maxsize=4096)
def _compile_pattern(form: str) -> re.Pattern[str]:
    return re.compile("".join(map(_build_character_pattern, form)))


class EncodedValueFinder:
    """A growing set of named values. The time to search a text does not depend on the number of long values.

    Each form of a value has an anchor: its longest run of characters that no escaping changes. Only the forms whose
    anchor occurs in a text are searched for with a regular expression.
    """

    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # By form.
        self._forms: dict[str, list[str]] = defaultdict(list)  # By anchor.
        self._short_anchors: set[str] = set()
        self._long_anchors: dict[str, list[str]] = defaultdict(list)  # By gram.

    def add_value(self, name: str, value: str) -> None:
        """Make `value` findable under `name`. A value that was added before keeps its first name."""
        # The binary encodings of a short value are too short to be told from other text.
        sources = {value, quote(value, safe="", errors="replace")} if len(value) >= 8 else ()
        for form in [value, *(form for source in sources for form in _iter_binary_encodings(source))]:
            if form in self._names:
                continue
            self._names[form] = name
            anchor = max(_UNRESERVED_RUN.findall(form), key=len, default="")
            self._forms[anchor].append(form)
            if len(anchor) < _INDEXED_LENGTH:
                self._short_anchors.add(anchor)
                continue
            suffix = anchor[-_INDEXED_LENGTH:]  # Tokens of one issuer tend to share a prefix.
            for start in range(_GRAM_LENGTH):
                self._long_anchors[suffix[start : start + _GRAM_LENGTH]].append(anchor)

    def find_candidates(self, text: str) -> list[str]:
        """Return the forms that may occur in `text`. If there are none, `text` contains no value."""
        anchors = set(self._short_anchors)
        if self._long_anchors:
            for gram in self._long_anchors.keys() & _ALIGNED_GRAM.findall(text):
                anchors.update(self._long_anchors[gram])
        return [form for anchor in anchors if anchor in text for form in self._forms[anchor]]

    def find_matches(self, text: str) -> list[tuple[int, int, str]]:
        """Return the start, end and name of each occurrence in `text`, leftmost and then longest first."""
        matches = [
            (match.start(), match.end(), self._names[form])
            for form in self.find_candidates(text)
            for match in _compile_pattern(form).finditer(text)
        ]
        return sorted(matches, key=lambda match: (match[0], -match[1], match[2]))
