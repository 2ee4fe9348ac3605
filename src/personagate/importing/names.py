"""Finds personal names and street addresses, using spaCy from the `names` extra."""

import re
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from typing import Any

from personagate.common.errors import SetupError
from personagate.importing.scrubber import Span, SpanFinder

CHUNK_LENGTH = 50_000  # The model needs 1 GB of memory for 100,000 characters.
MAX_RECENT_NAMES = 200
_NAME = re.compile(r"[^\W\d_]+(?:[ .'’-]{1,2}[^\W\d_]+)*")
_WORD = re.compile(r"\b[^\W\d_]+\b")
# The model omits house numbers, and misses most lower-case streets.
_STREET = re.compile(
    r"(?i)(?<![\w-])\d{1,5}[a-z]?,? (?:(?!(?:the|a|an|to|on|of|in|my|your) )[\w.'-]{1,20} ){1,3}"
    r"(?:street|st|avenue|ave|road|rd|lane|ln|drive|boulevard|blvd|court|terrace|crescent)\b"
    r"(?:,? (?:apt|apartment|suite|unit|flat)\.? ?\w{1,5})?"
    r"(?:[a-z ,.]{1,40}? (?:\d{5}(?:-\d{4})?|[a-z]{1,2}\d[a-z\d]? \d[a-z]{2})\b)?"
)
_LABELLED_FIELD = re.compile(
    r"(?i)(?:(?P<name>(?:first|last|full|given|family|customer|sur) ?name)"
    r"|(?:street|(?:(?:street|home|billing|shipping|full) )?address)(?: ?line)? ?\d?): (?P<value>[^\n\[\]]{1,100})"
)


def create_name_finder(model_name: str) -> SpanFinder:
    """Return a finder of "name" and "address" spans. Raise SetupError if spaCy or `model_name` is not installed."""
    language_model = _load_model(model_name)
    recent_names: dict[str, None] = {}

    @lru_cache(maxsize=4096)  # The keys of tool results repeat very often.
    def find_people(text: str) -> list[tuple[int, int]]:
        with language_model.memory_zone():  # Otherwise the vocabulary grows with every new word.
            entities = [(entity.text, entity.label_, entity.start_char) for entity in language_model(text).ents]
        return [
            (start, start + len(name))
            for name, label, start in entities
            # A single lower-case word is more often a tool or field name than a person.
            if label == "PERSON" and _NAME.fullmatch(name) and (" " in name or name[0].isupper())
        ]

    def find_spans(text: str) -> Iterator[Span]:
        name_spans = [
            (offset + start, offset + end)
            for offset in range(0, len(text), CHUNK_LENGTH)
            for start, end in find_people(text[offset : offset + CHUNK_LENGTH])
        ]
        if (field := _LABELLED_FIELD.fullmatch(text)) and field["name"]:
            name_spans.append(field.span("value"))
        elif field:
            yield "address", *field.span("value")
        yield from (("address", *street.span()) for street in _STREET.finditer(text))
        # One span for each word, so that a first name gets the same placeholder alone and in a full name.
        for word in (word for span in name_spans for word in _WORD.finditer(text, *span)):
            recent_names[word[0].title()] = None
            yield "name", *word.span()
        # The model misses "Thanks, Maria" even directly after finding "Maria Lopez".
        for word in _WORD.finditer(text):
            if len(word[0]) > 2 and word[0] in recent_names:
                yield "name", *word.span()
        for name in list(recent_names)[:-MAX_RECENT_NAMES]:
            del recent_names[name]

    return find_spans


def _load_model(model_name: str) -> Any:
    try:
        return import_module("spacy").load(model_name, enable=["ner"])
    except ImportError, OSError:
        raise SetupError(
            f'--scrub-names needs spaCy and its model "{model_name}". Install them with: '
            f'pip install ".[names]" in a clone, then: python -m spacy download {model_name}'
        ) from None
