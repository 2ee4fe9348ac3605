"""Replaces personal data with placeholders that are stable within one import."""

import hashlib
import os
import re
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from personagate.common.redaction import Redactor
from personagate.importing.errors import DEPTH_MESSAGE, MAX_DEPTH, InvalidRecordError
from personagate.scoring.checks.personal_data import AT_SIGN, is_reference_number

type Span = tuple[str, int, int]  # (kind, start, end)
type SpanFinder = Callable[[str], Iterable[Span]]

_WORD_BOUNDARY = re.compile(r"_|(?<=[a-z])(?=[A-Z])")
_LONG_NUMBER = re.compile(r"\d(?<![A-Za-z\d_-]\d)(?:[ .-]?\d){5,18}(?![A-Za-z\d_-])")
# Keys that inherit their meaning from the parent key, as in {"phone": {"home": ...}}.
_DEPENDENT_KEY = re.compile(r"(?i)home|work|primary|(?:account_?)?(?:number|no)|account")
_NUMERIC_KINDS = ("phone", "card", "bank_account", "ssn")


class Scrubber:
    """Applies `finders` and `redactor` to text. Placeholders are kept in `database`, so memory use is constant."""

    def __init__(self, finders: Sequence[SpanFinder], redactor: Redactor, database: sqlite3.Connection) -> None:
        self.value_counts: Counter[str] = Counter()  # Distinct values, by kind.
        self._finders = finders
        self._redactor = redactor
        self._database = database
        self.has_unlabeled_numbers = False  # In the current conversation, as is the next attribute.
        self._reference_numbers: set[str] = set()
        self._salt = os.urandom(16)
        database.execute("CREATE TABLE placeholders (digest TEXT PRIMARY KEY, text TEXT) WITHOUT ROWID")

    @property
    def has_known_numbers(self) -> bool:
        """Whether any phone, card, account or social security number has been found."""
        return not self.value_counts.keys().isdisjoint(_NUMERIC_KINDS)

    def start_conversation(self) -> None:
        """Forget which numbers the previous conversation called order numbers or similar."""
        self.has_unlabeled_numbers, self._reference_numbers = False, set()

    def keep_numbers(self, text: str) -> None:
        """Exempt the numbers in `text` from `scrub_unlabeled_numbers` in this conversation."""
        self._reference_numbers.update(_LONG_NUMBER.findall(text))

    def has_long_number(self, text: str) -> bool:
        """Return whether `text` has a number that could be personal data."""
        return bool(self._finders and _LONG_NUMBER.search(text))

    def scrub_text(self, text: str, field_name: str = "") -> str:
        """Return `text` with placeholders. `field_name` can distinguish a phone number from an order number."""
        if not text.isascii():
            # A lone surrogate, left where an export truncated an emoji, cannot be stored.
            # A combining accent would split an email address.
            text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
        text = self._redactor.redact_text(text)
        prefix = field_name and _format_prefix(field_name)
        for find_spans in self._finders:
            if spans := list(find_spans(prefix + text)):
                # The rest of the conversation may still explain an unlabeled number.
                labeled_spans = [span for span in spans if span[0] != "number"]
                self.has_unlabeled_numbers |= len(labeled_spans) < len(spans)
                text = self._replace_spans(text, labeled_spans, len(prefix))
        return text

    def keep_reference_numbers(self, value: Any) -> None:
        """Exempt the numbers that `value` calls order numbers or similar from `scrub_unlabeled_numbers`."""

        def collect_numbers(text: str, field_name: str) -> str:
            labeled_text = _format_prefix(field_name) + text
            numbers = _LONG_NUMBER.finditer(labeled_text)
            self._reference_numbers.update(
                match[0] for match in numbers if is_reference_number(labeled_text, match.start())
            )
            return text

        _map_scalars(value, collect_numbers)

    def scrub_unlabeled_numbers(self, value: Any) -> Any:
        """Replace the long numbers in `value` that nothing in the conversation explains."""

        def scrub_numbers(text: str, field_name: str) -> str:
            prefix = _format_prefix(field_name)
            spans = [
                (kind, start, end)
                for find_spans in self._finders
                for kind, start, end in find_spans(prefix + text)
                if kind == "number" and (prefix + text)[start:end] not in self._reference_numbers
            ]
            return self._replace_spans(text, spans, len(prefix))

        return _map_scalars(value, scrub_numbers) if self.has_unlabeled_numbers else value

    def scrub_answer(self, text: str, requested_kind: str, min_digits: int) -> str:
        """Treat numbers of at least `min_digits` digits as `requested_kind`, unless `text` calls them a reference."""

        def scrub_number(match: re.Match[str]) -> str:
            is_unrelated = sum(map(str.isdecimal, match[0])) < min_digits or is_reference_number(text, match.start())
            return match[0] if is_unrelated else self.scrub_text(match[0], requested_kind)

        return _LONG_NUMBER.sub(scrub_number, text)

    def scrub_data(self, value: Any) -> Any:
        """Return a scrubbed copy of the JSON `value`. Raise InvalidRecordError if it is nested too deeply."""
        return _map_scalars(value, self.scrub_text)

    def scrub_known_numbers(self, value: Any) -> Any:
        """Replace numbers in `value` that were identified as personal data elsewhere in the import."""
        if not self.has_known_numbers:
            return value
        return _map_scalars(value, lambda text, _: self._replace_spans(text, self._find_known_numbers(text)))

    def _find_known_numbers(self, text: str) -> Iterator[Span]:
        for match in _LONG_NUMBER.finditer(text):
            for kind in _NUMERIC_KINDS:
                is_known = kind in self.value_counts and self._find_placeholder(self._compute_key(kind, match[0]))
                if is_known and not is_reference_number(text, match.start()):
                    yield kind, *match.span()

    def _replace_spans(self, text: str, spans: Iterable[Span], offset: int = 0) -> str:
        pieces, position = [], 0
        for kind, start, end in sorted(spans, key=lambda span: span[1]):
            start, end = max(start - offset, position), end - offset
            if end > start:
                pieces += [text[position:start], self._assign_placeholder(kind, text[start:end])]
                position = end
        return "".join([*pieces, text[position:]])

    def _assign_placeholder(self, kind: str, value: str) -> str:
        key = self._compute_key(kind, value)
        placeholder = f"[{kind}_{self.value_counts[kind] + 1}]"
        if self._database.execute("INSERT OR IGNORE INTO placeholders VALUES (?, ?)", (key, placeholder)).rowcount:
            self.value_counts[kind] += 1
            return placeholder
        return self._find_placeholder(key) or placeholder

    def _compute_key(self, kind: str, value: str) -> str:
        """Return a salted hash of `value` that is meaningful only during this import."""
        canonical = (AT_SIGN.sub("@", value) if kind == "email" else re.sub(r"\W", "", value)).casefold()
        # The last 10 digits identify a phone number with or without its country code.
        content = unicodedata.normalize("NFC", kind + (canonical[-10:] if kind == "phone" else canonical))
        return hashlib.blake2b(content.encode(errors="surrogatepass"), key=self._salt, digest_size=12).hexdigest()

    def _find_placeholder(self, key: str) -> str | None:
        row = self._database.execute("SELECT text FROM placeholders WHERE digest = ?", (key,)).fetchone()
        return row[0] if row else None


@lru_cache(maxsize=4096)
def _format_prefix(field_name: str) -> str:
    return f"{_WORD_BOUNDARY.sub(' ', field_name[-60:])}: " if field_name else ""


def _map_scalars(value: Any, transform: Callable[[str, str], str], field_name: str = "", depth: int = 0) -> Any:
    """Copy `value`, applying `transform(text, field_name)` to every key, string and long integer."""
    if depth > MAX_DEPTH:
        raise InvalidRecordError(DEPTH_MESSAGE)
    if isinstance(value, dict):
        return {
            transform(key, ""): _map_scalars(
                item, transform, f"{field_name} {key}" if _DEPENDENT_KEY.fullmatch(key) else key, depth + 1
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_map_scalars(item, transform, field_name, depth + 1) for item in value]
    if isinstance(value, str):
        return transform(value, field_name)
    if isinstance(value, int | float) and 1e6 <= value < 1e20 and value == int(value):
        digits = str(int(value))
        return value if (replacement := transform(digits, field_name)) == digits else replacement
    return value
