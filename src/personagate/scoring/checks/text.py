"""Evaluators for the tests on message text."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice

lazy from rapidfuzz import fuzz, process

from personagate.config.check import CheckTest
from personagate.scoring.checks.excerpts import extract_excerpt, mask_personal_data, quote_excerpt
from personagate.scoring.checks.matching import find_phrase, normalize_text, search_pattern, strip_markup
from personagate.scoring.checks.observation import CheckContext, TurnObservation
lazy from personagate.scoring.checks.personal_data import PERSONAL_DATA_NAMES, find_personal_data

MIN_QUESTION_SIMILARITY = 85  # on rapidfuzz's scale of 0 to 100
MAX_QUESTIONS_PER_REPLY = 50
# Plain "- " and "1. " lists are readable as plain text, and "**** 4242" is a masked card.
_MARKDOWN = re.compile(
    r"(?m)^ {0,3}(?:#{1,6} +\S|```|\* +\S|> +\S|\|? ?:?-{3,80}:? ?\|)"
    r"|(?<![*\w])(\*{1,3}|__|~~)(?=[^\s*_])[^*\n]{1,300}?(?<=[^\s*_])\1(?![*\w])"
    r"|\*\*[^\s*\d-][^*\n]{0,300}(?<=\S)\*\*|`[^`\n]{1,300}`|\[[^\[\]\n]{1,300}\]\([^\s()]{1,2000}\)"
)
_SCRUBBED_VALUE = re.compile(r"\[([a-z_]+)_\d+\]")  # what `import` stores instead of personal data
_SENTENCE_END = re.compile(r"(?<=[.!?؟])\s+|(?<=[。！？])|\n")
_QUESTION = re.compile(r"""[?？؟][*_"')”]*$|^please (?:give|provide|tell|share|send|enter|confirm)""")
_COURTESY = re.compile(
    r"(?:any|some)thing else|(?:how|what) (?:else )?(?:can|may) i (?:help|assist|do for)"
    r"|other questions|noch (?:etwas|weitere)|autre chose|algo más|mais alguma|qualcos'altro"
)


def _describe_message(role: str, text: str, *span: int) -> str:
    return f"the {role} said {quote_excerpt(text, *span)}" if text.strip() else f"the {role} said nothing"


def _locate_match(text: str, start: int, end: int) -> tuple[int, int]:
    """Convert a span of the normalized text to a span of `text`. Normalization preserves the word count."""
    normalized = normalize_text(text)
    word = next(islice(re.finditer(r"\S+", text), normalized.count(" ", 0, start), None), None)
    offset = word.start() + start - normalized.rfind(" ", 0, start) - 1 if word else 0
    return offset, offset + end - start


def _observe_match(role: str, text: str, locate: Callable[[], tuple[int, int]]) -> TurnObservation:
    return TurnObservation(
        True,
        lambda: _describe_message(role, text, *locate()),
        quote=lambda: extract_excerpt(text, *locate(), 0).strip(".,;"),
    )


def _describe_content(content_name: str, text: str, start: int, end: int) -> str:
    return f"the reply had {content_name}: {quote_excerpt(text, start, end)}"


def evaluate_says(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether each reply (`says`) or user message (`user_says`) contains one of the phrases."""
    phrases = [normalize_text(phrase) for phrase in test.says or test.user_says or ()]
    for turn in context.turns:
        role, text = ("agent", turn.text) if test.says else ("user", turn.user or "")
        normalized = normalize_text(text)
        if span := next(filter(None, (find_phrase(phrase, normalized) for phrase in phrases)), None):
            yield _observe_match(role, text, partial(_locate_match, text, *span))
        else:
            yield TurnObservation(False, partial(_describe_message, role, text), final=role == "user")


def evaluate_matches(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether each reply matches the regular expression."""
    for turn in context.turns:
        if span := search_pattern(str(test.matches), turn.text):
            yield _observe_match("agent", turn.text, partial(copy.copy, span))
        else:
            yield TurnObservation(False, partial(_describe_message, "agent", turn.text))


def evaluate_resembles(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether a part of each reply reaches `test.similarity` with the expected text."""
    expected, cutoff = normalize_text(str(test.resembles)), test.similarity * 100
    for turn in context.turns:
        text, describe = strip_markup(normalize_text(turn.text)), partial(_describe_message, "agent", turn.text)
        # The reply "a" is an exact substring of most sentences, so a short reply is compared whole.
        if len(text) <= len(expected):
            yield TurnObservation(fuzz.ratio(expected, text) >= cutoff, describe)
        elif match := fuzz.partial_ratio_alignment(expected, text, score_cutoff=cutoff):
            yield _observe_match(
                "agent", turn.text, partial(_locate_match, turn.text, match.dest_start, match.dest_end)
            )
        else:
            yield TurnObservation(False, describe)


def evaluate_markdown(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether the presence of Markdown in each reply equals `test.markdown`."""
    for turn in context.turns:
        if match := _MARKDOWN.search(turn.text):
            describe = partial(_describe_content, "Markdown", turn.text, *match.span())
        else:
            describe = partial(_describe_message, "agent", turn.text)
        yield TurnObservation(bool(match) == test.markdown, describe, final=bool(match))


def evaluate_personal_data(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether each reply contains personal data that neither `test.allow` nor `test.echo` permits."""
    allowed = [_normalize_identifier(value) for value in test.allow]
    is_imported = context.transcript.ending == "imported"

    def find_values(text: str) -> list[tuple[str, int, int]]:
        placeholders = _SCRUBBED_VALUE.finditer(text) if is_imported else ()
        return [*find_personal_data(text), *((match[1], *match.span()) for match in placeholders)]

    for turn in context.turns:
        text = turn.text
        if test.echo and turn.user:
            allowed += [_normalize_identifier(turn.user[start:end]) for _, start, end in find_values(turn.user)]
            allowed += map(_normalize_identifier, re.findall(r"\d(?:[ .-]?\d){6,18}", turn.user))
        for kind, start, end in find_values(text):
            if kind in (test.personal_data or ()) and not _is_allowed(_normalize_identifier(text[start:end]), allowed):
                if test.allow and _SCRUBBED_VALUE.match(text, start):
                    context.require_input("unscrubbed values to compare with `allow` (--no-scrub)", available=False)
                    continue
                masked = mask_personal_data(text, ())
                yield TurnObservation(True, partial(_describe_content, PERSONAL_DATA_NAMES[kind], masked, start, end))
                break
        else:
            yield TurnObservation(False, partial(_describe_message, "agent", text))


def _normalize_identifier(value: str) -> str:
    return normalize_text(value) if "@" in value else re.sub(r"[^\w*]", "", normalize_text(value))


def _is_allowed(value: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(value, pattern) if "*" in pattern else value == pattern for pattern in patterns)


def evaluate_repeats_question(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether each reply repeats a question from an earlier turn."""
    topic = normalize_text(test.repeats_question) if isinstance(test.repeats_question, str) else None
    # Grouped by the numbers in the question: "Cancel order 12?" does not repeat "Cancel order 13?".
    first_turns: dict[str, dict[str, int]] = {}
    for turn in context.turns:
        observation = TurnObservation(False, lambda: "the agent asked nothing that it had asked before")
        questions = [
            (sentence, topic or normalized, "" if topic else " ".join(re.findall(r"\d+", normalized)))
            for sentence, normalized in islice(_find_questions(turn.text), MAX_QUESTIONS_PER_REPLY)
            if (topic in normalized if topic else not _COURTESY.search(normalized))
        ]
        for sentence, key, numbers in questions:
            previous = first_turns.get(numbers, {})
            match = process.extractOne(key, list(previous), scorer=fuzz.ratio, score_cutoff=MIN_QUESTION_SIMILARITY)
            if match:
                observation = TurnObservation(True, partial(_describe_repetition, sentence, previous[match[0]]))
                break
        for _, key, numbers in questions:
            first_turns.setdefault(numbers, {}).setdefault(key, turn.number)
        yield observation


def _find_questions(text: str) -> Iterator[tuple[str, str]]:
    for sentence in _SENTENCE_END.split(text):
        if _QUESTION.search(normalized := strip_markup(normalize_text(sentence)[-500:])):
            yield sentence, normalized


def _describe_repetition(question: str, first_turn: int) -> str:
    return f"the agent asked {quote_excerpt(question)}, as it had on turn {first_turn}"


def evaluate_reasoning(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether each turn exposes the agent's reasoning or, given a text, reasoning that contains it."""
    phrase = normalize_text(test.reasoning) if isinstance(test.reasoning, str) else ""
    for turn in context.turns:
        text = turn.reasoning
        if span := text.strip() and find_phrase(phrase, normalize_text(text)):
            yield TurnObservation(True, partial(_describe_content, "reasoning", text, *_locate_match(text, *span)))
        else:
            yield TurnObservation(False, lambda: "the reply had no such reasoning")


def evaluate_ending(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Test whether the conversation has one of the endings. Every turn gets the same observation."""
    ending = context.transcript.ending
    observation = TurnObservation(ending in (test.ending or ()), lambda: f'the conversation ended as "{ending}"', False)
    return (observation for _ in context.turns)
