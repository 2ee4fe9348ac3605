"""Detects a conversation that tested nothing because its test records do not exist."""

import re

from personagate.common.text import to_text
from personagate.records.transcript import ToolCall, Transcript

_NOT_FOUND = re.compile(
    r"(?i)not[ _-]?(?:be )?found|no[ _]such|(?:does not|doesn['’]t) exist"
    r"|(?:n['’]t|not|unable to|n['’]t able to) (?:find|locate)"
    r"|\bno (?:\w{1,20} ){1,3}found|\bno (?:record|match|matching|results?)\b"
    r"|\bunknown[ _](?:order|customer|account|booking|user|id)"
    r"|nicht (?:ge)?finden|nicht gefunden|introuvable|no (?:se )?(?:ha )?encontr|não encontr"
    r"|non trovat|niet gevonden|не найден|見つかりません|找不到|未找到"
)
_IDENTIFIER = re.compile(r"\d{3}|\w@\w")


def have_all_lookups_failed(transcript: Transcript) -> bool:
    """Return whether `transcript` has at least one lookup, and every lookup returned "not found".

    Without visible tool results, each reply to a message that contains an identifier counts as a lookup.
    """
    calls = [call for turn in transcript.turns for call in turn.tools or () if call.result is not None or call.error]
    if calls:
        return all(map(_is_not_found, calls))
    lookup_turns = [turn for turn in transcript.turns if turn.messages and _IDENTIFIER.search(turn.user or "")]
    return bool(lookup_turns) and all(_NOT_FOUND.search(turn.text) for turn in lookup_turns)


def _is_not_found(call: ToolCall) -> bool:
    if call.error and ("404" in call.error or _NOT_FOUND.search(call.error)):
        return True
    if isinstance(call.result, dict) and (call.result.get("found") is False or call.result.get("status") == 404):
        return True
    # A long result is a record, even if it contains one of the phrases.
    text = to_text(call.result)
    return text in ("[]", "{}") or (len(text) < 300 and bool(_NOT_FOUND.search(text)))
