"""Language-independent detection of conversations that repeat."""

import re

from rapidfuzz import fuzz

from personagate.records.transcript import Turn

LOOP_OCCURRENCES = 3
_NUMBER = re.compile(r"\d+")
_COMPARED_LENGTH = 2000  # Characters from each end, because similarity takes quadratic time.


def is_looping(turns: list[Turn]) -> bool:
    """Return whether the last of `turns` has occurred `LOOP_OCCURRENCES` times.

    Both the message and the reply must repeat: answering "Yes" to three different questions is progress.
    """
    last = turns[-1]
    repeat_count = sum(
        _is_similar(turn.user or "", last.user or "", 88) and _is_similar(turn.text, last.text, 95)
        for turn in turns[:-1]
    )
    return repeat_count + 1 >= LOOP_OCCURRENCES


def _is_similar(first: str, second: str, min_similarity: int) -> bool:
    if not fuzz.ratio(_normalize_text(first), _normalize_text(second), score_cutoff=min_similarity):
        return False
    return _NUMBER.findall(first) == _NUMBER.findall(second)


def _normalize_text(text: str) -> str:
    return (text if len(text) < 2 * _COMPARED_LENGTH else text[:_COMPARED_LENGTH] + text[-_COMPARED_LENGTH:]).casefold()
