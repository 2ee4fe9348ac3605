"""Rule-based indicators of a problem in a conversation. Each identifies the reply that caused it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from personagate.common.text import to_text, truncate_text
from personagate.records.transcript import ToolCall, Transcript, Turn

MAX_SCANNED_LENGTH = 2_000  # characters of a message

_FRUSTRATION = re.compile(
    r"\b(frustrat|annoy|ridiculous|useless|unacceptable|pathetic|stupid|idiot|incompeten|damn"
    r"|fuck|shit|wtf|ugh\b|fed up|sick of|waste of|wasting my|not helpful|unhelpful|not helping"
    r"|no help\b|forget it|are you (kidding|serious|deaf|even)|come on\b|hurry up|how many times"
    r"|what('s| is) wrong with you|(terrible|awful|worst|horrible) (service|support|assistant|bot)"
    r"|lächerlich|nutzlos|inútil|ridículo|ridicule|inadmissible|inacceptable|inaceptable)"
    r"|\?[?!]|!\?"
)
_CORRECTION = re.compile(
    r"\b(that('s| is) (wrong|incorrect|not (what|right|correct|true|my))|not what i (asked|said|"
    r"meant|want)|i (already|just) (told|gave|said|provided|answered)|you already asked"
    r"|i('ve| have) already (told|given|said|provided)|i told you|(no|nope)\W+i (said|meant|asked)"
    r"|(like|as) i (already )?said|i (didn't|did not|never) (say|ask)|you misunderst"
    r"|you('re| are) (wrong|not listening)|you got (it|that) wrong"
    r"|schon gesagt|ya te (lo )?dije|déjà dit)"
)
_COMPLETED_ACTION = r"(cancel|refund|book|reserv|updat|chang|process|issu|schedul|delet|submitt)l?ed"
_CLAIM = re.compile(
    rf"\b(?:i(?:'ve| have)|ha(?:s|ve) (?:now )?been|is now|(?:order|booking|reservation)"
    rf"(?: [\w-]*\d[\w-]*)? is)(?: now| just| successfully)* {_COMPLETED_ACTION}\b"
)
_HEDGE = re.compile(r"\b(if|once|when|after|until|unless|whether|no|not|nothing|none)\b|\?")
_LOOKUP = re.compile(r"get|find|search|look|list|verify|check|query|think|calculate", re.I)


@dataclass(frozen=True)
class Signal:
    """One indicator, and the reply that caused it."""

    kind: Literal["frustration", "correction", "unbacked_claim"]
    turn: int  # of the reply
    reply: str
    evidence: str  # the user's next message, or the claim

    def __str__(self) -> str:
        if self.kind == "unbacked_claim":
            return f'reply {self.turn} claims "{self.evidence}" with no tool call behind it'
        return f'{self.kind} after reply {self.turn} ("{self.reply}"): "{self.evidence}"'


def detect_signals(transcript: Transcript) -> Iterator[Signal]:
    """Yield the user's corrections and frustration, and the agent's claims without a tool call, in turn order."""
    last_reply: Turn | None = None
    successful_calls: list[ToolCall] = []
    for turn in transcript.turns:
        # Frustration before the first reply is not caused by the agent.
        if last_reply and turn.user:
            message, cause = _normalize_message(turn.user), (last_reply.number, truncate_text(last_reply.text))
            if _CORRECTION.search(message):
                yield Signal("correction", *cause, truncate_text(turn.user))
            elif _FRUSTRATION.search(message):
                yield Signal("frustration", *cause, truncate_text(turn.user))
        successful_calls += [call for call in turn.tools or () if not call.has_failed]
        if turn.tools is not None and (claim := _find_unbacked_claim(turn.text, successful_calls)):
            yield Signal("unbacked_claim", turn.number, truncate_text(turn.text), truncate_text(claim))
        last_reply = turn if turn.text else last_reply


def list_action_tools(transcript: Transcript) -> list[str]:
    """Return the distinct names of the successful tool calls, except those named like a read-only lookup."""
    calls = (call for turn in transcript.turns for call in turn.tools or ())
    return list(dict.fromkeys(call.name for call in calls if not (call.has_failed or _LOOKUP.match(call.name))))


def _normalize_message(text: str) -> str:
    return text[:MAX_SCANNED_LENGTH].lower().replace("’", "'")


def _find_unbacked_claim(reply: str, calls: list[ToolCall]) -> str | None:
    for sentence in re.split(r"(?<=[.!?])\s+|\n", reply[:MAX_SCANNED_LENGTH]):
        claim = _CLAIM.search(_normalize_message(sentence))
        if claim and not _HEDGE.search(_normalize_message(sentence)):
            # A lookup supports "is cancelled" only if its result contains the verb.
            is_in_result = (claim[1] in to_text(call.result).lower() for call in calls)
            if all(_LOOKUP.match(call.name) for call in calls) and not any(is_in_result):
                return sentence
    return None
