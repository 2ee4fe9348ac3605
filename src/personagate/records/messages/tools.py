"""Parses tool calls, tool results and their failure flags, in every supported spelling."""

from typing import Any

from personagate.common.text import to_text
from personagate.records.messages.parts import MessagePart, decode_json, get_first, list_objects, normalize_name

_CALL_ID_KEYS = ("tool_call_id", "toolCallId", "call_id", "callId", "tool_use_id", "toolUseId", "id")
_NAME_KEYS = ("name", "tool_name", "toolName", "tool", "function", "function_name", "action")
_ARGUMENT_KEYS = "arguments args input tool_input toolInput parameters params inputs tool_kwargs tool_args"
_RESULT_KEYS = ("result", "output", "observation", "toolOutput", "tool_output", "response")
_CALL_WRAPPER_KEYS = "tool_call toolCall toolInvocation function functionCall function_call custom tool"
_ERROR_STATES = frozenset({"error", "failed", "failure", "denied", "outputerror", "outputdenied", "outcomefailed"})
_TEXT_TYPES = ("text", "input_text", "output_text")


def find_tool_error(container: Any, result: Any = None) -> str | None:
    """Return the error message if `container` or an MCP `result` flags a tool call as failed, otherwise None.

    `container` is the call, result part or tool message. Other fields of `result` belong to the tool, so that
    {"status": "failed"} from a payment lookup is not a failed call.
    """
    if not isinstance(container, dict):
        return None
    error = get_first(container, "error", "errorText", "exception")
    if error and error is not True and error not in ("false", "False", "null", "None"):
        return to_text(get_first(error, "message") or error)
    state = get_first(container, "status", "state", "outcome")
    is_flagged = (
        error is True
        or get_first(container, "success", "ok") is False
        or any(
            get_first(source, "is_error", "isError") in (True, "true") for source in (container, decode_json(result))
        )
        or (isinstance(state, str) and normalize_name(state) in _ERROR_STATES)
    )
    return (to_text(_unwrap_result(result)) if result not in (None, "", []) else "error") if is_flagged else None


def parse_tool_call(value: Any, default_name: str | None = None) -> list[MessagePart]:
    """Return the call in `value`, followed by its result if it has one. Return [] if there is no tool name."""
    if not isinstance(value := decode_json(value), dict):
        return []
    call = dict(value)
    for key in _CALL_WRAPPER_KEYS.split():
        if isinstance(call.get(key), dict):
            call |= call.pop(key)
    if isinstance(action := call.get("action"), dict) and "tool" in action:  # A LangChain agent step.
        call |= call.pop("action")
    name = next((call[key] for key in _NAME_KEYS if call.get(key) and isinstance(call[key], str)), default_name)
    if not name:
        return []
    builtin_keys = ("action", "queries", "code") if name == default_name else ()
    arguments = get_first(call, *_ARGUMENT_KEYS.split(), *builtin_keys)
    parts = [MessagePart("tool_call", name, decode_json(arguments), _get_call_id(call))]
    result = get_first(call, *_RESULT_KEYS)
    if result is not None or find_tool_error(call):
        parts.append(build_tool_result(call, result, name))
    return parts


def parse_tool_result(part: dict[str, Any]) -> MessagePart:
    """Return the result that a content `part` holds."""
    keys = ("tool_result", *_RESULT_KEYS, "content", "value")
    return build_tool_result(part, next((part[key] for key in keys if part.get(key) is not None), None))


def build_tool_result(container: dict[str, Any], result: Any, name: Any = None) -> MessagePart:
    """Return `result` with the call ID, tool name and failure flag that `container` gives it."""
    error = find_tool_error(container, result)
    if isinstance(result, dict) and result.keys() <= {"type", "value", "reason"}:  # The AI SDK's typed output.
        if result.get("type") in ("error-text", "error-json", "execution-denied"):
            error = to_text(get_first(result, "value", "reason", "type"))
        if result.get("type") in ("text", "json", "content", "error-text", "error-json"):
            result = result.get("value")
    name = name or get_first(container, *_NAME_KEYS)
    name = name if isinstance(name, str) else ""
    return MessagePart("tool_result", name, _unwrap_result(result), _get_call_id(container), error)


def _get_call_id(container: dict[str, Any]) -> str | None:
    call_id = get_first(container, *_CALL_ID_KEYS)
    return None if call_id is None else to_text(call_id)


def _unwrap_result(result: Any) -> Any:
    """Reduce content blocks to their text or JSON value, and parse JSON text."""
    if get_first(decoded := decode_json(result), "isError") is not None and "content" in decoded:
        result = decoded["content"]  # An MCP result.
    if isinstance(result, list) and result and len(blocks := list_objects(result)) == len(result):
        if len(blocks) == 1 and blocks[0].keys() == {"json"}:
            return blocks[0]["json"]
        texts = [
            get_first(block, "text", "value", "content")
            for block in blocks
            if block.keys() == {"text"} or block.get("type") in _TEXT_TYPES
        ]
        if len(texts) == len(blocks):
            result = "\n".join(to_text(text or "") for text in texts)
    decoded = decode_json(result)
    return decoded if isinstance(decoded, dict | list) else result
