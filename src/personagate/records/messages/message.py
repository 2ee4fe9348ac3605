"""Normalizes a complete message: its wrapper, role, content, tool calls and attachments."""

import re
from typing import Any, Literal

from personagate.common.reasoning import split_reasoning
from personagate.records.messages.cards import parse_buttons
from personagate.records.messages.content import is_unknown_part, normalize_content, parse_attachment
from personagate.records.messages.parts import (
    MessagePart,
    Speaker,
    decode_json,
    get_first,
    list_objects,
    normalize_name,
)
from personagate.records.messages.tools import build_tool_result, parse_tool_call

type Role = Literal["user", "agent", "system", "tool_call", "tool_result", "reasoning"]

_ROLE_NAMES: dict[Role, str] = {
    "user": "user human customer client visitor contact caller enduser guest inbound incoming prompter usr roleuser",
    "agent": "assistant agent bot ai gpt model chatbot operator support admin outbound outgoing apimessage roleagent",
    "system": "system sys developer",
    "tool_call": "functioncall toolcall tooluse",
    "tool_result": "tool function observation ipython toolresult toolresponse functionresponse functionresult",
    "reasoning": "reasoning thinking",
}
ROLES = frozendict({name: role for role, names in _ROLE_NAMES.items() for name in names.split()})
_CONTENT_KEYS = ("content", "refusal", "text", "value", "blocks", "contents")
_CALL_KEYS = ("tool_calls", "toolCalls", "function_call", "toolInvocations", "usedTools", "invalid_tool_calls")
_ATTACHMENT_KEYS = ("attachments", "experimental_attachments", "audio")
_BUTTON_KEYS = ("buttons", "quick_replies")
_REASONING_KEYS = ("reasoning_content", "reasoning")
# A message without any of these keys consists of its content alone.
SUPPLEMENTARY_KEYS = frozenset((*_CALL_KEYS, *_ATTACHMENT_KEYS, *_BUTTON_KEYS, *_REASONING_KEYS, "additional_kwargs"))
_CLASS_SUFFIX = re.compile(r"message(chunk)?$")  # As in LangChain's HumanMessage and AIMessageChunk.
# Hermes-style chat templates put tool calls and results in the text.
_INLINE_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_GLAIVE_CALL = re.compile(r"<functioncall>(.*?)(?:</functioncall>|<\|endoftext\|>)?\Z", re.DOTALL)
_INLINE_RESULT = re.compile(r"<tool_response>(.*?)</tool_response>", re.DOTALL)


def resolve_role(name: Any) -> Role | None:
    """Return the role that `name` denotes, or None if it is not a known role name."""
    if not isinstance(name, str):
        return None
    name = normalize_name(name)
    return ROLES.get(name) or ROLES.get(_CLASS_SUFFIX.sub("", name))


def unwrap_message(message: dict[str, Any]) -> dict[str, Any]:
    """Return `message` with the fields of a nested message at its top level. Other fields are kept."""
    if "role" in message and "content" in message:
        return message
    if isinstance(fields := message.get("kwargs"), dict) and isinstance(path := message.get("id"), list) and path:
        return {"role": path[-1]} | fields  # LangChain's constructor form.
    if isinstance(fields := message.get("data"), dict) and "content" in fields and "type" in message:
        return message | {"role": message["type"]} | {key: value for key, value in fields.items() if value is not None}
    for key in ("message", "content", "payload"):
        inner = decode_json(message.get(key))
        if isinstance(inner, dict) and (role := detect_role(inner := unwrap_message(inner))):
            if isinstance(message[key], str) and get_first(inner, "content", "parts", "tool_calls") is None:
                continue  # Text that happens to be JSON with a role-like value.
            outer = {name: value for name, value in message.items() if name != key}
            return outer | inner | {"role": role if role != "tool_result" else "tool"}
    return message


def detect_role(message: dict[str, Any]) -> Role | None:
    """Return the role of an unwrapped provider `message`, or None if it has no known role."""
    if (name := message.get("role")) is not None:
        return resolve_role(name)
    if message.get("kind") in ("request", "response") and "parts" in message:  # pydantic-ai
        return "user" if message["kind"] == "request" else "agent"
    if not isinstance(item_type := message.get("type"), str):
        return None
    if item_type.endswith("_call"):
        return "tool_call"
    return "tool_result" if item_type.endswith("_call_output") else resolve_role(item_type)


def normalize_message(message: Any, *, role: Role | None = None, content: Any = None) -> list[MessagePart]:
    """Return the parts of `message` in order, each with its speaker.

    Args:
        message: A message of any supported provider or framework.
        role: Overrides the role in `message`. If neither is known, the message is the agent's.
        content: Overrides the content in `message`.
    """
    if not isinstance(message, dict):
        message, content = {}, message
    message = unwrap_message(message)
    role = role or detect_role(message) or "agent"
    if content is None:
        content = message.get("parts") or get_first(message, *_CONTENT_KEYS)
    if role == "system":
        return [MessagePart("omitted", "system message")]
    if role == "user" or role == "agent":
        return _normalize_speech(message, content, role)
    if role == "tool_call":
        parts = parse_tool_call(message, message.get("type") if "role" not in message else None)
        if not parts or (parts[0].data is None and content):
            embedded = [part for call in list_objects(decode_json(content)) for part in parse_tool_call(call)]
            parts = embedded or [part._replace(data=decode_json(content)) for part in parts]
        parts = parts or [MessagePart("omitted", "tool call without a name")]
    elif role == "tool_result":
        parts = _normalize_tool_message(message, content)
    else:
        parts = normalize_content(message | {"type": "reasoning", "content": content})
    return [part._replace(role="agent") for part in parts]


def _normalize_speech(message: dict[str, Any], content: Any, speaker: Speaker) -> list[MessagePart]:
    parts = normalize_content(content)
    if speaker == "agent":
        parts = [piece for part in parts for piece in _split_markup(part)]
    if not SUPPLEMENTARY_KEYS.isdisjoint(message):
        extras = message.get("additional_kwargs") or {}
        reasoning = get_first(message, *_REASONING_KEYS) or get_first(extras, "reasoning_content")
        if isinstance(reasoning, str) and not any(part.kind == "reasoning" for part in parts):
            parts.insert(0, MessagePart("reasoning", reasoning))
        calls = _parse_listed_calls(message, {part.call_id for part in parts if part.kind == "tool_call"})
        # Calls that already have their results were made before the text was written.
        parts = calls + parts if any(call.kind == "tool_result" for call in calls) else parts + calls
        for attachment in list_objects(get_first(message, *_ATTACHMENT_KEYS)):
            parts += normalize_content(attachment.get("transcript")) or parse_attachment(attachment)
        parts += parse_buttons(get_first(message, *_BUTTON_KEYS))
    return [MessagePart(kind, text, data, call_id, error, speaker) for kind, text, data, call_id, error, _ in parts]


def may_have_markup(text: str) -> bool:
    """Return whether `text` has a character that starts a reasoning block or an inline tool call."""
    return "<" in text or "[" in text or "◁" in text


def _split_markup(part: MessagePart) -> list[MessagePart]:
    """Separate the reasoning and tool calls that a model wrote into its text."""
    if part.kind != "text" or not may_have_markup(part.text):
        return [part]
    reasoning, answer = split_reasoning(part.text)
    if match := _GLAIVE_CALL.search(answer):
        answer = f"{answer[: match.start()]}<tool_call>{match[1].replace("'{", '{').replace("}'", '}')}</tool_call>"
    parts = [MessagePart("reasoning", reasoning)] if reasoning else []
    for index, piece in enumerate(_INLINE_CALL.split(answer) if "</tool_call>" in answer else [answer]):
        if index % 2:
            parts += parse_tool_call(piece) or [MessagePart("omitted", "unreadable tool call")]
        else:
            parts += normalize_content(piece)
    return parts


def _parse_listed_calls(message: dict[str, Any], known_ids: set[str | None]) -> list[MessagePart]:
    """LangChain and the AI SDK repeat calls from the content in these fields, so `known_ids` are skipped."""
    for source in (message, message.get("additional_kwargs")):
        parts = []
        for key in _CALL_KEYS:
            calls = decode_json(get_first(source, key)) or []
            for call in calls if isinstance(calls, list) else [calls]:
                call_parts = parse_tool_call(call) or [MessagePart("omitted", "tool call without a name")]
                parts += [part for part in call_parts if not (part.call_id and part.call_id in known_ids)]
        if parts:
            return parts
    return []


def _normalize_tool_message(message: dict[str, Any], content: Any) -> list[MessagePart]:
    if get_first(content, "type") == "function" and get_first(content.get("function"), "parameters"):
        return [MessagePart("omitted", "tool definition")]  # Langfuse logs these as tool messages.
    if isinstance(content, str) and "</tool_response>" in content:
        results = map(decode_json, _INLINE_RESULT.findall(content))
        return [
            build_tool_result(item, item["content"]) if get_first(item, "content") else build_tool_result({}, item)
            for item in results
        ]
    result = get_first(message, "output", "result", "response") if content is None else content
    outer = build_tool_result(message, result)
    # Koog logs calls as tool messages, in JSON text.
    if isinstance(content, str) and content.startswith('[{"function"'):
        content = decode_json(content)
    if isinstance(content, list):
        parts = normalize_content(content)
        if any(part.kind in ("tool_call", "tool_result") for part in parts) and not any(map(is_unknown_part, parts)):
            # Azure puts the call ID on the message and the result in a part.
            return [
                part._replace(call_id=part.call_id or outer.call_id, error=part.error or outer.error)
                for part in parts
                if part.kind != "text"
            ]
    return [outer]
