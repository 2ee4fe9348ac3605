"""Finds the messages in the request or response of a model call, an agent run or a logged exchange."""

from typing import Any

from personagate.importing.fields import decode_value
from personagate.records.messages.content import is_unknown_part, normalize_content
from personagate.records.messages.message import detect_role, normalize_message, unwrap_message
from personagate.records.messages.parts import MessagePart, Speaker, normalize_name

# The keys under which each side's content is nested, in descending priority.
_CONTENT_KEYS = frozendict(
    user="messages contents newmessage input inputs chatinput usermessage userinput question query prompt message "
    "content text task body args inputbodyjson",
    agent="messages choices candidates generations output outputs finaloutput message content parts answer response "
    "reply completion result text body outputbodyjson",
)


def extract_parts(payload: Any, speaker: Speaker) -> list[MessagePart]:
    """Return the messages in `payload`, or [] if its shape is unknown. Content without a role is `speaker`'s."""
    value = decode_value(payload)
    if isinstance(value, str):
        return normalize_message(value, role=speaker)
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and detect_role({"role": value[0]}):
            return normalize_message({"role": value[0], "content": value[1]})  # LangChain's tuple form.
        return [part for item in value for part in extract_parts(item, speaker)]
    if not isinstance(value, dict):
        return []
    if detect_role(unwrap_message(value)):
        return normalize_message(value)
    fields = {normalize_name(key): item for key, item in value.items()}
    if speaker == "agent" and fields.get("toolcalls"):
        return normalize_message(value)
    if "type" not in value or "message" in value:
        for key in _CONTENT_KEYS[speaker].split():
            item = fields.get(key)
            # Further choices are alternatives that the user did not see.
            if parts := extract_parts(
                item[:1] if key in ("choices", "candidates") and isinstance(item, list) else item, speaker
            ):
                return parts
    return [] if any(map(is_unknown_part, normalize_content(value))) else normalize_message([value], role=speaker)


def has_text(parts: list[MessagePart], speaker: Speaker) -> bool:
    """Return whether `speaker` has a text part in `parts`."""
    return any(part.kind == "text" and part.role == speaker for part in parts)


def list_turn_starts(parts: list[MessagePart]) -> list[int]:
    """Return the index of each user text in `parts`."""
    return [index for index, part in enumerate(parts) if part.kind == "text" and part.role == "user"]


def merge_exchange(conversation: list[MessagePart], exchange: list[MessagePart]) -> None:
    """Append the new part of `exchange` to `conversation`. A request often repeats earlier turns as its history."""
    known_starts, starts = list_turn_starts(conversation), list_turn_starts(exchange)
    if not known_starts or not starts:
        conversation += exchange
        return
    known_texts = [conversation[index].text for index in known_starts[-len(starts) :]]
    texts = [exchange[index].text for index in starts]
    is_answered = has_text(conversation[-1:], "agent")
    # The same request with a longer reply continues a tool loop. After an answer, one message is a repetition.
    if texts == known_texts and (len(texts) > 1 or not is_answered) and not _extends_history(conversation, exchange):
        conversation[known_starts[-1] :] = exchange[starts[-1] :]
        return
    overlap = next((size for size in range(len(texts) - 1, 0, -1) if texts[:size] == known_texts[-size:]), 0)
    if not overlap and not set(texts[:-1]).isdisjoint(known_texts):
        overlap = len(texts) - 1  # The history was edited or summarized.
    conversation += exchange[starts[overlap] :] if overlap else exchange


def _extends_history(conversation: list[MessagePart], exchange: list[MessagePart]) -> bool:
    """With a sliding window, equal user texts are a new turn if the history already has the latest answer."""
    history = exchange[: list_turn_starts(exchange)[-1]]
    return bool(history) and history[-1][:2] == conversation[-1][:2]
