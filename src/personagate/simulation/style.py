"""Applies mechanical traits, such as typos, to a simulated message without altering its identifiers."""

import re
from collections.abc import Collection
from random import Random

_TYPO_RATE = 0.2
_MIN_TYPO_LENGTH = 4
_MIN_CODE_LENGTH = 3
_TOKEN = re.compile(r"(\s+)")
# A plain word has only letters and apostrophes. Anything else may be a number, code, address or URL.
_PLAIN_WORD = re.compile(r"[^\W\d_]+(['’][^\W\d_]+)*")
# A one-word fact, or a case-sensitive value in prose: "password: Hunter2!" or "your password is swordfish".
_EXACT_VALUE = re.compile(r": ([^\s;)]+)(?=[;)]|$)|\b(?:password|code|username) is ([^\s;,.]+)", re.MULTILINE)
_PUNCTUATION = str.maketrans("", "", ".,!?;:¿¡…。、，！？")


def apply_mechanical_traits(message: str, traits: Collection[str], facts: str, seed: str) -> str:
    """Return `message` as a user with `traits` would type it.

    Args:
        facts: Text whose words are never misspelled, and whose codes keep their case.
        seed: Equal seeds give equal typos.
    """
    tokens = _TOKEN.split(message)
    prefixes, words, suffixes = (list(parts) for parts in zip(*map(_split_token, tokens), strict=True))
    exact_values = {value for match in _EXACT_VALUE.findall(facts) for value in match if value}
    for index, word in enumerate(words):
        # An exact value becomes part of the prefix, which is never edited, together with its own punctuation.
        text = word + suffixes[index]
        if value := next((text[:end] for end in range(len(text), len(word) - 1, -1) if text[:end] in exact_values), ""):
            prefixes[index], words[index], suffixes[index] = prefixes[index] + value, "", text[len(value) :]
    fact_words = set(re.findall(r"\w+", facts))
    editable = [
        index for index, word in enumerate(words) if _PLAIN_WORD.fullmatch(word) and not _is_code(word, fact_words)
    ]
    if "typos" in traits:
        random, protected = Random(seed), {word.casefold() for word in fact_words}
        # Only lower-case words qualify, which excludes names, and scripts in which a "word" is a whole clause.
        candidates = [
            i
            for i in editable
            if words[i].islower() and len(words[i]) >= _MIN_TYPO_LENGTH and words[i] not in protected
        ]
        for index in random.sample(candidates, min(len(candidates), max(1, round(_TYPO_RATE * len(editable))))):
            words[index] = _add_typo(words[index], random)
    if convert_case := str.upper if "shouting" in traits else str.lower if "lowercase" in traits else None:
        for index in editable:
            words[index] = convert_case(words[index])
    if "no-punctuation" in traits:
        suffixes = [suffix.translate(_PUNCTUATION) for suffix in suffixes]
        prefixes = [prefix.replace("¿", "").replace("¡", "") for prefix in prefixes]
    return "".join(map("".join, zip(prefixes, words, suffixes, strict=True)))


def _split_token(token: str) -> tuple[str, ...]:
    """Split `token` into its leading punctuation, its word and its trailing punctuation."""
    characters = [index for index, character in enumerate(token) if character.isalnum()]
    start, end = (characters[0], characters[-1] + 1) if characters else (len(token), len(token))
    return token[:start], token[start:end], token[end:]


def _is_code(word: str, fact_words: set[str]) -> bool:
    is_capitalized_code = word.isupper() and len(word) >= _MIN_CODE_LENGTH
    return is_capitalized_code or (word in fact_words and not (word.islower() or word.istitle()))


def _add_typo(word: str, random: Random) -> str:
    """Swap, drop or double a letter after the first."""
    index = random.randrange(1, len(word) - 1)
    head, letter, following, tail = word[:index], word[index], word[index + 1], word[index + 2 :]
    variants = (following + letter, following, letter * 2 + following)
    return head + random.choice([variant for variant in variants if variant != letter + following]) + tail
