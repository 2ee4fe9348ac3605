"""Verifies that the judge's quotes occur in the transcript."""

import re
import unicodedata

from personagate.records.transcript import Transcript
from personagate.records.verdict import Evidence
from personagate.scoring.judge.rendering import render_tool_call

_NON_WORD = re.compile(r"[\W_]+")
_ELLIPSIS = re.compile(r"\.{3}|…")
_MIN_QUOTE_LENGTH = 3  # characters; a shorter quote matches almost any turn


def verify_quote(quote: str, cited_turn: int | None, transcript: Transcript) -> Evidence:
    """Search `transcript` for `quote`. Models miscount turns, so a match in another turn replaces `cited_turn`."""
    fragments = list(filter(None, map(_normalize_words, _ELLIPSIS.split(quote))))
    if sum(map(len, fragments)) >= _MIN_QUOTE_LENGTH:
        for turn in sorted(transcript.turns, key=lambda turn: turn.number != cited_turn):
            text = _normalize_words(
                " ".join([turn.user or "", *map(render_tool_call, turn.tools or ()), *turn.messages])
            )
            if all(fragment in text for fragment in fragments):
                return Evidence(turn=turn.number, quote=quote, verified=True)
    turn_exists = any(turn.number == cited_turn for turn in transcript.turns)
    return Evidence(turn=cited_turn if turn_exists else None, quote=quote)


def _normalize_words(text: str) -> str:
    return _NON_WORD.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()
