"""Normalizes content parts: the items inside a message, and the top-level items of the Responses API."""

import re
from collections.abc import Callable
from typing import Any

from personagate.common.text import to_text, truncate_text
from personagate.records.messages.cards import parse_card
from personagate.records.messages.parts import MessagePart, decode_json, get_first, list_objects, normalize_name
from personagate.records.messages.tools import parse_tool_call, parse_tool_result

type _PartParser = Callable[[dict[str, Any]], list[MessagePart]]

UNKNOWN_PART = "unknown part"
_TYPE_KEYS = ("part_kind", "type", "content_type", "kind")
_URL_KEYS = "url uri image_url file_url fileUri file_uri contentUrl content_url data_url mediaUrl"
_REASONING_KEYS = "thinking reasoning reasoningText reasoning_content text content summary thoughts value"


def normalize_content(content: Any) -> list[MessagePart]:
    """Return the parts of `content`: a string, one part or a list of parts. An unknown part becomes "omitted"."""
    if isinstance(content, str):
        return [MessagePart("text", text)] if (text := content.strip()) else []
    if isinstance(content, list):
        return [part for item in content for part in normalize_content(item)]
    if isinstance(content, dict):
        return _parse_part(content) if content else []
    return [] if content is None else [MessagePart("text", to_text(content))]


def is_unknown_part(part: MessagePart) -> bool:
    """Return whether `part` stands for content in a shape that is not supported."""
    return part.kind == "omitted" and part.text.startswith(UNKNOWN_PART)


def parse_attachment(part: dict[str, Any]) -> list[MessagePart]:
    """Return the name, media type and URL of the file in `part`. Inline data is not kept."""
    fields = dict(part)
    for value in part.values():
        if isinstance(value, dict):
            fields = value | fields

    def find_text(*keys: str) -> str | None:
        values = (fields.get(key) for key in keys)
        return next((value for value in values if isinstance(value, str) and value and value[:5] != "data:"), None)

    url = find_text(*_URL_KEYS.split())
    media_type = find_text("media_type", "mediaType", "mime_type", "mimeType", "contentType", "format")
    name = find_text("filename", "file_name", "name", "title") or ("" if url else find_text(*_TYPE_KEYS))
    return [MessagePart("attachment", name or "", {"media_type": media_type, "url": url})]


def _parse_part(part: dict[str, Any]) -> list[MessagePart]:
    part_type = get_first(part, *_TYPE_KEYS)
    if isinstance(part_type, str):
        parts = _parse_typed_part(part, part_type)
    else:
        parts = _parse_untyped_part(part)
        part_type = ", ".join(key for key, value in part.items() if value is not None)
    return [MessagePart("omitted", f'{UNKNOWN_PART} "{truncate_text(part_type, 40)}"')] if parts is None else parts


def _parse_typed_part(part: dict[str, Any], part_type: str) -> list[MessagePart] | None:
    name = normalize_name(part_type)
    if _CALL_TYPE.fullmatch(name):
        return _parse_call(part) or None
    if parse := _PARSERS_BY_TYPE.get(name):
        return parse(part)
    if part_type.startswith("tool-") and "toolCallId" in part:  # The AI SDK puts the tool name in the type.
        return parse_tool_call(part, part_type.removeprefix("tool-"))
    if part_type.startswith("data-"):
        return parse_card(part.get("data"))
    if name.endswith(("toolresult", "calloutput")):
        return [parse_tool_result(part)]
    if part_type.endswith("_call"):  # A built-in tool of the Responses API.
        return parse_tool_call(part, part_type)
    return None


def _parse_untyped_part(part: dict[str, Any]) -> list[MessagePart] | None:
    """Gemini, Bedrock and A2A name the kind of a part by its only populated key."""
    for key, value in part.items():
        if isinstance(value, dict) and (parse := _PARSERS_BY_KEY.get(normalize_name(key))):
            return parse(value) or None
    if part.get("text") is not None:
        return _parse_text(part)
    if "parts" in part:
        return normalize_content(part["parts"])
    if "call_id" in part and "content" in part:
        return [parse_tool_result(part)]
    if "arguments" in part or "function" in part:
        return parse_tool_call(part) or None
    if get_first(part, "mediaType", "mimeType") and get_first(part, "url", "raw"):
        return parse_attachment(part)
    return [] if all(value is None or "signature" in key.lower() for key, value in part.items()) else None


def _parse_text(part: dict[str, Any]) -> list[MessagePart]:
    if part.get("thought") is True:
        return _parse_reasoning(part)
    text = get_first(part, "text", "content", "value", "refusal", "parts", "body", "transcript")
    return normalize_content(text["value"] if isinstance(text, dict) and "value" in text else text)


def _parse_reasoning(part: dict[str, Any]) -> list[MessagePart]:
    value = next((part[key] for key in _REASONING_KEYS.split() if part.get(key)), "")
    texts = [value] if isinstance(value, str) else [get_first(item, "text", "content") for item in list_objects(value)]
    if text := "\n".join(text for text in texts if isinstance(text, str)).strip():
        return [MessagePart("reasoning", text)]
    return [MessagePart("omitted", "hidden reasoning part")]


def _parse_call(part: dict[str, Any]) -> list[MessagePart]:
    inner = part.get("tool_call")  # Azure's built-in tools have a type and no name.
    default_name = inner["type"] if isinstance(inner, dict) and isinstance(inner.get("type"), str) else None
    embedded_calls = list_objects(decode_json(get_first(part, "value", "content")))
    return parse_tool_call(part, default_name) or [call for item in embedded_calls for call in parse_tool_call(item)]


def _parse_gemini_result(part: dict[str, Any]) -> list[MessagePart]:
    # Gemini reserves the "error" key of a function response for failures.
    return [parse_tool_result(part | {"error": get_first(part.get("response"), "error")})]


def _parse_retry_prompt(part: dict[str, Any]) -> list[MessagePart]:
    if part.get("tool_name"):
        return [parse_tool_result(part | {"is_error": True})]
    return [MessagePart("omitted", "retry prompt")]


def _parse_code(part: dict[str, Any]) -> list[MessagePart]:
    return [MessagePart("tool_call", "code_execution", part)]


_CALL_TYPE = re.compile(
    r"(?:server|mcp|builtin|invalid|custom)?tool(?:use|call)|function(?:call)?|toolinvocation|dynamictool"
)
_PARSER_TABLE: dict[str, _PartParser] = {
    "text inputtext outputtext refusal userprompt multimodaltext audiotranscription message": _parse_text,
    "thinking redactedthinking reasoning redactedreasoning reasoningcontent thoughts reasoningrecap": _parse_reasoning,
    "toolresult toolreturn builtintoolreturn toolcallresponse toolresponse functionresult toolerror": (
        lambda part: [parse_tool_result(part)]
    ),
    "image imageurl inputimage imagefile imageassetpointer file inputfile document documenturl audio audiourl "
    "inputaudio audioassetpointer video videourl media binary blob uri": parse_attachment,
    "data": lambda part: parse_card(part.get("data")),
    "retryprompt": _parse_retry_prompt,
    "systemprompt": lambda _: [MessagePart("omitted", "system message")],
    "sourceurl sourcedocument source": lambda _: [MessagePart("omitted", "citation")],
    "stepstart cachepoint": lambda _: [],
}
_PARSERS_BY_TYPE = frozendict({name: parse for names, parse in _PARSER_TABLE.items() for name in names.split()})
_PARSERS_BY_KEY: frozendict[str, _PartParser] = frozendict(
    dict.fromkeys(("inlinedata", "filedata", "image", "document", "video", "audio", "file"), parse_attachment),
    functioncall=parse_tool_call,
    tooluse=parse_tool_call,
    executablecode=_parse_code,
    functionresponse=_parse_gemini_result,
    toolresult=lambda part: [parse_tool_result(part)],
    codeexecutionresult=lambda part: [parse_tool_result(part | {"name": "code_execution"})],
    reasoningcontent=_parse_reasoning,
    guardcontent=lambda part: normalize_content(part.get("text", part)),
    citationscontent=lambda part: normalize_content(part.get("content")),
    cachepoint=lambda _: [MessagePart("omitted", "cache point")],
    data=parse_card,
)
