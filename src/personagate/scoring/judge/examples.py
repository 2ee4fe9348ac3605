"""Retrieves the labeled examples that are most similar to a transcript."""

import re
from collections.abc import Sequence
from functools import lru_cache

from personagate.common.text import compute_fingerprint
from personagate.records.alignment import LabeledExample
from personagate.records.transcript import Transcript

_PLACEHOLDER_NUMBER = re.compile(r"(?<=[a-z])_\d+\]")


def hash_conversation(transcript: Transcript) -> str:
    """Return a hash of the messages and tool names of `transcript`, which is the same in any run or export."""
    # Scrubbing placeholders are numbered per file, so their numbers differ between exports.
    turns = [
        [_PLACEHOLDER_NUMBER.sub("]", text) for text in (turn.user or "", turn.text)]
        + [call.name for call in turn.tools or []]
        for turn in transcript.turns
    ]
    return compute_fingerprint(turns)[:12]


def select_examples(examples: Sequence[LabeledExample], transcript: Transcript, text: str) -> list[LabeledExample]:
    """Return the failing and the passing example most similar to `text`, excluding `transcript` itself."""
    own_hash, trigrams = hash_conversation(transcript), _extract_trigrams(text)

    def compute_similarity(example: LabeledExample) -> float:
        other = _extract_trigrams(f"{example.goal}\n{example.transcript}")
        return len(trigrams & other) / (len(trigrams | other) or 1)

    # One example of each label, so that the selection does not suggest a verdict.
    groups = ([item for item in examples if item.label == label and item.id != own_hash] for label in ("fail", "pass"))
    return [max(group, key=compute_similarity) for group in groups if group]


def render_example(example: LabeledExample) -> str:
    """Render `example` with every line quoted, so that no line resembles the transcript under test."""
    comment = f" Their comment: {example.comment}" if example.comment else ""
    lines = f"Goal: {example.goal}\n{example.transcript}\nReviewers' verdict: {example.label}.{comment}".splitlines()
    return "\n  > ".join(["Another conversation, as an example:", *lines])


@lru_cache(maxsize=256)
def _extract_trigrams(text: str) -> frozenset[str]:
    """Character trigrams also work for scripts without spaces."""
    normalized = " ".join(text[:20_000].casefold().split())
    return frozenset(normalized[index : index + 3] for index in range(len(normalized) - 2))
