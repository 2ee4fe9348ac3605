"""Reads ChatGPT data exports, in which a conversation is a tree of edits and regenerated answers."""

from collections.abc import Iterator

from personagate.importing.errors import InvalidRecordError
from personagate.importing.fields import FieldMapping, format_scalar
from personagate.importing.formats.base import Entry, ExportFormat, Record
from personagate.records.messages.message import normalize_message, resolve_role
from personagate.records.messages.parts import MessagePart, decode_json, get_first
from personagate.records.messages.tools import build_tool_result


def _read_conversation(record: Record, _fields: FieldMapping) -> Iterator[Entry]:
    nodes, node_id, messages = dict(record["mapping"]), record.get("current_node"), []
    if not isinstance(node_id, str) or node_id not in nodes:
        leaf_ids = nodes.keys() - {str(get_first(node, "parent")) for node in nodes.values()}
        if len(leaf_ids) != 1:
            raise InvalidRecordError('"current_node" is not in "mapping", so the branch is unknown. Export it again')
        node_id = leaf_ids.pop()
    # Removing each visited node guards against cycles, and leaves the discarded branches.
    while isinstance(node_id, str) and (node := nodes.pop(node_id, None)):
        messages.append(get_first(node, "message"))
        node_id = get_first(node, "parent")
    parts = [part for message in reversed(messages) if isinstance(message, dict) for part in _parse_message(message)]
    parts += [MessagePart("omitted", "discarded message") for node in nodes.values() if get_first(node, "message")]
    yield Entry(format_scalar(get_first(record, "conversation_id", "id")), parts)


def _parse_message(message: Record) -> list[MessagePart]:
    author, content = message.get("author"), message.get("content")
    role = resolve_role(get_first(author, "role"))
    body = get_first(content, "parts", "text", "result")
    if isinstance(body, list) and len(body) == 1:
        body = body[0]
    if role == "tool_result":
        is_error = get_first(content, "content_type") == "system_error"
        return [build_tool_result({"is_error": is_error}, body, get_first(author, "name"))]
    if role is None or get_first(message.get("metadata"), "is_visually_hidden_from_conversation"):
        return [MessagePart("omitted", "hidden message")]
    if role == "agent" and isinstance(recipient := message.get("recipient"), str) and recipient != "all":
        return [MessagePart("tool_call", recipient, decode_json(body), role="agent")]
    if get_first(content, "content_type") == "code":
        content = body
    attachments = (
        get_first(message.get("metadata"), "attachments") if get_first(content, "content_type") == "text" else None
    )
    return normalize_message({"role": "user", "content": content, "attachments": attachments}, role=role)


CHATGPT = ExportFormat(
    "chatgpt",
    "ChatGPT",
    "`conversations.json`, or the export's zip archive; only the active branch is read",
    lambda record: (
        isinstance(record.get("mapping"), dict) and not record.keys().isdisjoint(("current_node", "create_time"))
    ),
    _read_conversation,
    has_real_samples=True,
)
