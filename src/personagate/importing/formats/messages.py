"""The general reader: a record is a conversation, one message, or one exchange of a request and a response."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

from personagate.common.text import truncate_text
from personagate.importing.errors import MAX_MESSAGES, TOO_MANY_MESSAGES, InvalidRecordError, UnknownRoleError
from personagate.importing.fields import (
    FieldMapping,
    PlainLayout,
    decode_value,
    format_scalar,
    get_path_value,
    list_default_names,
)
from personagate.importing.formats.base import Entry, ExportFormat, Record, omit_event
from personagate.importing.ordering import get_sort_key, is_newest_first
from personagate.importing.payloads import extract_parts, has_text, list_turn_starts, merge_exchange
from personagate.records.messages.content import is_unknown_part, normalize_content
from personagate.records.messages.message import Role, detect_role, may_have_markup, normalize_message, unwrap_message
from personagate.records.messages.parts import MessagePart, Speaker, get_first, list_objects, normalize_name
from personagate.records.messages.tools import parse_tool_call, parse_tool_result

# These fields may hold a person's name, in which case another field has the role.
_NAME_FIELDS = frozenset({"speaker", "sender", "author", "from", "who"})
# Beside a list of messages, these fields hold a participant or the expected answer.
_NON_REPLY_FIELDS = frozenset({"agent", "bot", "ai", "assistant", "reference", "answer"})
_USER_FLAGS = frozendict(isuser=True, fromuser=True, iscreatedbyuser=True, inbound=True, isbot=False, frombot=False)
_PROVIDER_KEYS = frozendict(toolcalls="tool_calls", toolcallid="tool_call_id", toolname="tool_name")
_EXCHANGE_CALL_PATHS = ("tool_calls", "expected_tool_use", "intermediate_data.tool_uses", "intermediateSteps")
_PARENT_KEYS = ("parentMessageId", "parent_message_uuid", "parentId")
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d{1,5})?E\+\d\d")
_PLAIN_ID = re.compile(r"[\w:@.-]+")
_DEFAULT_FIELDS = FieldMapping()


def read_record(record: Record, fields: FieldMapping) -> Iterator[Entry]:
    """Yield the conversation, message or exchange in `record`. Raise InvalidRecordError if it is none of these."""
    if fields.grouping == "field" and (layout := fields.get_plain_layout(tuple(record))):
        group_id = record.get(layout.conversation_key or "")
        is_plain_id = type(group_id) is int or (type(group_id) is str and _PLAIN_ID.fullmatch(group_id))
        is_row = is_plain_id and "messages" not in fields.explicit_names
        if is_row and (part := _parse_plain_message(record, layout, fields)):
            sort_key = get_sort_key(record, fields) if layout.has_order else (None, None)
            yield Entry(str(group_id), [part], sort_key)
            return
    if (messages := find_message_list(record, fields)) is not None:
        parts = parse_messages(messages, fields)
        if not has_text(parts[-1:], "agent") and (reply := fields.get_value("agent", record)) is not messages:
            parts += _parse_logged_reply(record, reply, fields)
        yield Entry(get_conversation_id(record, fields), parts)
        return
    if "messages" in fields.explicit_names:
        raise InvalidRecordError(fields.describe_missing("messages", record))
    has_exchange = is_exchange(record, fields)
    if not has_exchange and not _has_role_field(unwrap_message(record), fields):
        raise InvalidRecordError(
            "no messages were found. Specify the list of messages with --messages-field; for one message per record, "
            "--role-field and --text-field; for one exchange per record, --user-field and --agent-field. "
            f"Available fields: {truncate_text(', '.join(record), 300) or 'none'}"
        )
    parts = parse_message(record, fields)
    if fields.grouping == "record":
        yield Entry(get_conversation_id(record, fields), parts)
    elif all(part.kind == "omitted" and part.text != "system message" for part in parts):
        yield Entry(None, parts, (None, None))  # An event often lacks the conversation's ID.
    else:
        group_id = "" if fields.grouping == "file" else _require_conversation_id(record, fields)
        yield Entry(group_id, parts, get_sort_key(record, fields), is_exchange=has_exchange)


def is_record(record: Record, fields: FieldMapping = _DEFAULT_FIELDS) -> bool:
    """Return whether `record` is a conversation, a message or an exchange."""
    if (layout := fields.get_plain_layout(tuple(record))) and fields.resolve_role(str(record[layout.role_key])):
        return True
    return find_message_list(record, fields) is not None or is_message(record, fields)


def _parse_plain_message(message: Record, layout: PlainLayout, fields: FieldMapping) -> MessagePart | None:
    """Return the only part of `message`, or None if it needs the normalizer."""
    name, text = message[layout.role_key], message[layout.text_key]
    if type(name) is not str or type(text) is not str:
        return None
    if not (text := text.strip()) or text[0] in '{"' or may_have_markup(text):
        return None
    role = fields.resolve_role(name)
    return MessagePart("text", text, None, None, None, role) if role == "user" or role == "agent" else None


def find_message_list(record: Record, fields: FieldMapping) -> list[Any] | None:
    """Return the messages of `record` if it is one complete conversation, otherwise None."""
    if name := fields.resolve_name("messages", record):
        messages = decode_value(get_path_value(record, name))
        if isinstance(messages, list):
            first = messages[0] if messages and isinstance(messages[0], dict) else {}
            if (layout := fields.get_plain_layout(tuple(first))) and not layout.conversation_key:
                return messages
            is_wrapper = first and "role" not in first and find_message_list(first, _DEFAULT_FIELDS)
            return None if is_wrapper or _has_several_conversations(messages, fields) else messages
    if "messages" in fields.explicit_names or is_message(record, fields):
        return None
    candidates = [value for value in map(decode_value, record.values()) if is_message_list(value, fields)]
    # Under an unconventional key, messages with their own conversation ID are the rows of an API response.
    if len(candidates) != 1 or any(has_conversation_field(item, fields) for item in list_objects(candidates[0][:1])):
        return None
    return list(candidates[0])


def is_message_list(value: Any, fields: FieldMapping) -> bool:
    """Return whether `value` is a list that has a message near its start."""
    return isinstance(value, list) and any(is_message(item, fields) for item in list_objects(value[:50]))


def is_message(record: Record, fields: FieldMapping) -> bool:
    """Return whether `record` is a message or an exchange."""
    message = record if "role" in fields.explicit_names else unwrap_message(record)
    role_field, role_name, role = _find_role(message, fields)
    has_content = fields.resolve_name("text", message) or "tool_calls" in message
    is_role_field = role_field in ("role", "speaker") or "role" in fields.explicit_names
    return bool(has_content and (role or (role_name and is_role_field))) or is_exchange(record, fields)


def is_exchange(record: Record, fields: FieldMapping) -> bool:
    """Return whether `record` has one field for the user's message and one for the reply."""
    if "user" in fields.explicit_names or "agent" in fields.explicit_names:
        paths = [fields.resolve_name(side, record) for side in ("user", "agent")]
        return all(path and _has_path(record, path) for path in paths)
    if not (fields.resolve_name("user", record) and fields.resolve_name("agent", record)):
        return False
    # "user" and "agent" may instead name the participants of a record that has its text elsewhere.
    names = {normalize_name(fields.resolve_name(side, record) or "") for side in ("user", "agent")}
    has_other_text = fields.resolve_name("text", record) or any(is_message_list(record[key], fields) for key in record)
    return not (has_other_text and names & {"user", "customer", "agent", "bot"}) and not _find_role(record, fields)[2]


def has_conversation_field(record: Record, fields: FieldMapping) -> bool:
    """Return whether `record` names its conversation. A plain "id" may be that of the message."""
    if not (name := fields.resolve_name("conversation", record)) or not _has_path(record, name):
        return False
    return "conversation" in fields.explicit_names or normalize_name(name) != "id"


def get_conversation_id(record: Record, fields: FieldMapping) -> str | None:
    """Return the conversation ID of `record`, or None."""
    value = fields.get_value("conversation", record)
    value = value.get("id") if isinstance(value, dict) else value
    return format_scalar(value) if isinstance(decode_value(value), str | int | float) else None


def parse_messages(messages: list[Any], fields: FieldMapping) -> list[MessagePart]:
    """Return the parts of a conversation's `messages`, oldest first."""
    if len(messages) > MAX_MESSAGES:
        raise InvalidRecordError(TOO_MANY_MESSAGES)
    parts: list[MessagePart] = []
    active_messages = _select_active_branch(messages[::-1] if is_newest_first(messages, fields) else messages)
    for message in active_messages:
        layout = type(message) is dict and fields.get_plain_layout(tuple(message))
        if layout and (part := _parse_plain_message(message, layout, fields)):
            parts.append(part)
            continue
        message_parts = parse_message(message, fields)
        if len(message_parts) > 2 and len(list_turn_starts(message_parts)) > 1 and is_exchange(message, fields):
            merge_exchange(parts, message_parts)
        else:
            parts += message_parts
    return parts + [MessagePart("omitted", "discarded message")] * (len(messages) - len(active_messages))


def _select_active_branch(messages: list[Any]) -> list[Any]:
    """Return the ancestors of the last message, if edits or regenerated answers made `messages` a tree."""
    if not messages or not get_first(messages[-1], *_PARENT_KEYS):
        return messages
    by_id = {str(get_first(message, "messageId", "uuid", "id")): message for message in messages[:-1]}
    branch = [messages[-1]]
    while (parent_id := get_first(branch[-1], *_PARENT_KEYS)) and (parent := by_id.pop(str(parent_id), None)):
        branch.append(parent)
    return branch[::-1] if len(branch) > 1 else messages


def parse_message(message: Any, fields: FieldMapping) -> list[MessagePart]:
    """Return the parts of one message or exchange. Raise InvalidRecordError if it has speech of an unknown role."""
    if not isinstance(message, dict):
        message = decode_value(message)
        match message:
            case [str(name), text] if fields.resolve_role(name):
                message = {"role": name, "content": text}
        if not isinstance(message, dict):
            raise InvalidRecordError('a message is not an object. Write it as {"role": .., "content": ..}')
    if ("role" not in message or fields.explicit_names) and is_exchange(message, fields):
        return _parse_exchange(message, fields)
    if message.get("partial") is True:  # ADK repeats these chunks in a final event.
        return [MessagePart("omitted", "streamed chunk")]
    unwrapped = unwrap_message(message)
    _, role_name, role = _find_role(message if "role" in fields.explicit_names else unwrapped, fields)
    content = _get_content(message, unwrapped, fields)
    if role == "ignored":
        return [MessagePart("omitted", f'message of role "{truncate_text(role_name or "", 40)}"')]
    if role is None:
        return _parse_unknown_role(unwrapped, role_name, content, fields)
    if renamed_keys := _list_provider_keys(tuple(unwrapped)):
        unwrapped = unwrapped | {provider_key: unwrapped[key] for key, provider_key in renamed_keys}
    if "text" in fields.explicit_names and content is None:
        unwrapped = {key: value for key, value in unwrapped.items() if not list_default_names("text", (key,))}
    parts = normalize_message(unwrapped, role=role, content=content)
    if not parts and not fields.resolve_name("text", unwrapped):
        raise InvalidRecordError(fields.describe_missing("text", unwrapped))
    if role == "system":
        return [parts[0]._replace(data=role_name)]  # For the suggestion, if the export has no agent message.
    return parts or [MessagePart("omitted", "empty message")]


def _get_content(message: Record, unwrapped: Record, fields: FieldMapping) -> Any:
    if "text" in fields.explicit_names:
        content = fields.get_value("text", message)
    else:
        content = unwrapped.get("parts") or fields.get_value("text", unwrapped)
    # A database column holds a list of parts as JSON text. Other JSON is what the speaker really wrote.
    if isinstance(content, str) and content.startswith("[{") and isinstance(decoded := decode_value(content), list):
        has_types = all(isinstance(item, dict) and ("type" in item or item.keys() == {"text"}) for item in decoded)
        if has_types and not any(map(is_unknown_part, normalize_content(decoded))):
            return decoded
    return content


def _find_role(
    message: Record, fields: FieldMapping
) -> tuple[str | None, str | None, Role | Literal["ignored"] | None]:
    """Return the name of the role field, its value, and the role that it denotes."""
    explicit_name = fields.explicit_names.get("role")
    first_field = first_value = None
    for name in (explicit_name,) if explicit_name else list_default_names("role", tuple(message)):
        value = get_path_value(message, name)
        if value := format_scalar(get_first(value, "role", "type") if isinstance(value, dict) else value):
            if role := fields.resolve_role(value):
                return name, value, role
            first_field, first_value = first_field or name, first_value or value
            if normalize_name(name) not in _NAME_FIELDS:
                break
    for key, value in message.items():
        if (is_user := _USER_FLAGS.get(normalize_name(key))) is not None and str(value).lower() in ("true", "false"):
            return key, str(value), "user" if (str(value).lower() == "true") == is_user else "agent"
    return first_field, first_value, None if explicit_name else detect_role(message)


def _parse_unknown_role(message: Record, name: str | None, content: Any, fields: FieldMapping) -> list[MessagePart]:
    if "type" in message and "role" not in message and message["type"] not in ("text", "message"):
        parts = normalize_content(message)  # Tool items need no role.
        if parts and all(part.kind in ("tool_call", "tool_result", "reasoning") for part in parts):
            return [part._replace(role="agent") for part in parts]
    if name is None:
        raise InvalidRecordError(fields.describe_missing("role", message))
    text_field = fields.resolve_name("text", message)
    is_event_value = text_field == "value" and not message.keys() & {"role", "from", "speaker"}
    if is_event_value or (text_field is None and message.keys().isdisjoint(("role", "speaker"))):
        return omit_event(name)
    if text_field is None:
        raise InvalidRecordError(fields.describe_missing("text", message))
    has_content = any(part.kind != "omitted" for part in normalize_content(decode_value(content)))
    if not has_content and not message.get("tool_calls"):
        return omit_event(name)
    if "role" not in message and name == message.get("type") and name.lower().endswith(("message", "text", "comment")):
        raise UnknownRoleError(fields.describe_missing("role", [key for key in message if key != "type"]))
    name = truncate_text(name, 40)
    raise UnknownRoleError(
        f'the role "{name}" is unknown. If it is a speaker, add --user-role "{name}" or --agent-role "{name}"; '
        f'otherwise add --ignore-role "{name}", or select another field with --role-field'
    )


def _parse_exchange(record: Record, fields: FieldMapping) -> list[MessagePart]:
    request = _parse_side(fields.get_value("user", record), "user")
    if fields.resolve_name("user", record) == "instruction":  # Alpaca splits the user's message in two.
        request += _parse_side(record.get("input"), "user")
    reply = _parse_side(fields.get_value("agent", record), "agent")
    if has_text(reply, "user"):
        return reply
    tool_parts: list[MessagePart] = []
    if not any(part.kind == "tool_call" for part in reply):
        for path in _EXCHANGE_CALL_PATHS:
            for call in list_objects(decode_value(get_path_value(record, path))):
                tool_parts += parse_tool_call(call)
        tool_parts += map(parse_tool_result, list_objects(get_path_value(record, "intermediate_data.tool_responses")))
    for event in list_objects(get_path_value(record, "intermediate_data.invocation_events")):
        tool_parts += normalize_message(event)
    parts = request + [part._replace(role="agent") for part in tool_parts] + reply
    return parts or [MessagePart("omitted", "empty message")]


def _parse_side(value: Any, speaker: Speaker) -> list[MessagePart]:
    parts = extract_parts(value, speaker) or normalize_message(value, role=speaker)
    # An object in an unsupported shape is counted as an unknown part.
    return parts or (normalize_content(value) if isinstance(value, dict) else [])


def _parse_logged_reply(record: Record, reply: Any, fields: FieldMapping) -> list[MessagePart]:
    """Return the reply that a request log keeps beside its list of messages."""
    name = normalize_name(fields.resolve_name("agent", record) or "")
    is_reply_field = "agent" in fields.explicit_names or name not in _NON_REPLY_FIELDS
    return extract_parts(reply, "agent") if reply and is_reply_field else []


def _require_conversation_id(record: Record, fields: FieldMapping) -> str:
    if (conversation_id := get_conversation_id(record, fields)) is None:
        raise InvalidRecordError(fields.describe_missing("conversation", record))
    if "E+" in conversation_id and _ROUNDED_ID.fullmatch(conversation_id):
        raise InvalidRecordError(
            f'a spreadsheet has rounded the id to "{conversation_id}", which other conversations may share. '
            "Import the original export, or format that column as text"
        )
    return conversation_id


def _has_several_conversations(messages: list[Any], fields: FieldMapping) -> bool:
    if not messages or not isinstance(messages[0], dict) or not has_conversation_field(messages[0], fields):
        return False
    return len({get_conversation_id(message, fields) for message in list_objects(messages)} - {None}) > 1


def _has_role_field(message: Record, fields: FieldMapping) -> bool:
    return bool(fields.resolve_name("role", message) or _find_role(message, fields)[2])


def _has_path(record: Record, path: str) -> bool:
    return path in record or get_path_value(record, path) is not None


@lru_cache(maxsize=256)
def _list_provider_keys(keys: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Map column titles such as "Tool Calls" to the keys that providers use."""
    pairs = ((key, _PROVIDER_KEYS.get(normalize_name(key))) for key in keys)
    return tuple((key, provider_key) for key, provider_key in pairs if provider_key and provider_key != key)


MESSAGES = ExportFormat(
    "messages",
    "Chat messages",
    "A list of messages, one message per row, or one exchange per row, in any of the message shapes below",
    is_record,
    read_record,
    has_real_samples=True,
)
