"""Readers for Intercom, Zendesk and Chatwoot. Private notes are omitted, because the customer never saw them."""

from collections.abc import Iterator
from typing import Any

from personagate.importing.errors import InvalidRecordError
from personagate.importing.fields import FieldMapping, format_scalar, get_path_value
from personagate.importing.formats.base import Entry, ExportFormat, Record, assign_speaker, omit_event, parse_html
from personagate.importing.ordering import SortKey, is_newest_first
from personagate.records.messages.cards import parse_buttons, parse_card
from personagate.records.messages.content import normalize_content, parse_attachment
from personagate.records.messages.parts import MessagePart, Speaker, decode_json, get_first, list_objects

_PRIVATE_NOTE = MessagePart("omitted", "private note")
_CHATWOOT_SPEAKERS: frozendict[str, Speaker] = frozendict(
    {"0": "user", "incoming": "user", "1": "agent", "outgoing": "agent", "3": "agent", "template": "agent"}
)


def _parse_attachments(attachments: Any) -> list[MessagePart]:
    return [part for attachment in list_objects(attachments) for part in parse_attachment(attachment)]


def _is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "t", "1")  # A CSV file has booleans as text.


def _get_row_key(row: Record) -> SortKey:
    return format_scalar(row.get("created_at")), format_scalar(row.get("id"))


def _is_intercom_conversation(record: Record) -> bool:
    has_parts = "conversation_parts" in record or "ticket_parts" in record
    return (
        has_parts
        or (record.get("type") == "conversation" and "source" in record)
        or {"part_type", "conversation_id"} <= record.keys()
    )


def _read_intercom_conversation(record: Record, _fields: FieldMapping) -> Iterator[Entry]:
    if "part_type" in record:  # Data pipelines export one row for each part.
        yield Entry(format_scalar(record.get("conversation_id")), _parse_intercom_message(record), _get_row_key(record))
        return
    if (replies := decode_json(get_first(record, "conversation_parts", "ticket_parts"))) is None:
        raise InvalidRecordError(
            'this conversation has no "conversation_parts". Intercom omits them from lists: retrieve each conversation'
        )
    replies = get_first(replies, "conversation_parts", "ticket_parts") if isinstance(replies, dict) else replies
    messages = list_objects(decode_json(get_first(record, "source", "conversation_message"))) + list_objects(replies)
    yield Entry(format_scalar(record.get("id")), [part for item in messages for part in _parse_intercom_message(item)])


def _parse_intercom_message(message: Record) -> list[MessagePart]:
    part_type = str(message.get("part_type") or "message")
    if "note" in part_type or part_type == "conversation_summary":
        return [_PRIVATE_NOTE]
    options = get_first(message, "reply_options") or get_first(message.get("metadata"), "quick_reply_options")
    content = parse_html(message.get("body")) + _parse_attachments(message.get("attachments")) + parse_buttons(options)
    if not content:
        return omit_event(part_type)
    if not (author_type := get_path_value(message, "author.type")):  # This matches a column "author_type" too.
        raise InvalidRecordError('a message has no "author.type", so its speaker is unknown. Export that field too')
    return assign_speaker(content, "user" if author_type in ("user", "lead", "contact", "visitor") else "agent")


def _find_zendesk_items(record: Record) -> tuple[str, list[Record]] | None:
    """Return the kind and the items of a ticket, a conversation log, a messaging conversation or a live chat."""
    if record.get("type") == "offline_msg":
        return "chat", [{"type": "chat.msg", "sender_type": "Visitor", "msg": record.get("message")}]
    if {"author_id", "public", "ticket_id"} <= record.keys():
        return "comment row", [record]
    for key in ("comments", "events", "messages", "history"):
        items = list_objects(record.get(key))
        first_item = items[0] if items else {}
        if key == "comments" and "author_id" in first_item and "public" in first_item:
            return "comments", items
        if key == "history" and str(first_item.get("type")).startswith("chat."):
            return "chat", items
        is_logged = key == "events" and str(first_item.get("reference")).startswith("zen:")
        if is_logged or (key == "messages" and {"author", "received", "content"} <= first_item.keys()):
            return "messaging", items
    return None


def _read_zendesk_record(record: Record, fields: FieldMapping) -> Iterator[Entry]:
    kind, items = _find_zendesk_items(record) or ("", [])
    if kind == "comment row":
        parts = _parse_zendesk_comment(record, record, fields)
        yield Entry(format_scalar(record["ticket_id"]), parts, _get_row_key(record))
        return
    ticket = record.get("ticket") or record
    parts = []
    for item in reversed(items) if is_newest_first(items, fields) else items:
        if kind == "comments":
            parts += _parse_zendesk_comment(item, record, fields)
        else:
            parts += _parse_zendesk_chat_event(item) if kind == "chat" else _parse_zendesk_message(item)
    yield Entry(format_scalar(get_first(ticket, "id", "ticket_id")), parts)


def _parse_zendesk_comment(comment: Record, record: Record, fields: FieldMapping) -> list[MessagePart]:
    if not _is_true(comment.get("public")):
        return [_PRIVATE_NOTE]
    author_id, ticket = str(comment.get("author_id")), record.get("ticket") or record
    requester_id = get_first(ticket, "requester_id") or get_first(get_first(ticket, "requester"), "id")
    user_ids = {str(user.get("id")) for user in list_objects(record.get("users")) if user.get("role") == "end-user"}
    if requester_id is None and not user_ids and not fields.user_roles:
        raise InvalidRecordError(
            'the comments have no "requester_id" to identify the customer. Export them inside their tickets or with '
            f"include=users, or add --user-role for every customer's author_id (this comment's is {author_id})"
        )
    is_customer = author_id in (str(requester_id), *user_ids) or fields.resolve_role(author_id) == "user"
    content = normalize_content(get_first(comment, "body", "plain_body")) or parse_html(comment.get("html_body"))
    return assign_speaker(content + _parse_attachments(comment.get("attachments")), "user" if is_customer else "agent")


def _parse_zendesk_chat_event(event: Record) -> list[MessagePart]:
    if event.get("type") not in ("chat.msg", "chat.file"):
        return omit_event(event.get("type"))
    content = normalize_content(event.get("msg")) + _parse_attachments(event.get("attachment"))
    is_customer = str(get_first(event, "sender_type", "nick")).lower().startswith("visitor")
    return assign_speaker(content + parse_buttons(event.get("options")), "user" if is_customer else "agent")


def _parse_zendesk_message(message: Record) -> list[MessagePart]:
    if message.get("type") not in (None, "Comment", "Messaging::ConversationMessage"):
        return omit_event(message["type"])
    if False in (message.get("public"), get_first(message.get("metadata"), "public")):
        return [_PRIVATE_NOTE]
    content = message.get("content")
    parts = normalize_content(get_first(content, "text", "textFallback")) or parse_html(get_first(content, "body"))
    # A conversation log nests each action under its type, as in {"reply": {"text": ...}}.
    actions = [
        item if "text" in item else next(iter(item.values()), None)
        for item in list_objects(get_first(content, "actions"))
    ]
    parts += parse_card(get_first(content, "items", "fields")) + parse_buttons(actions)
    parts += _parse_attachments(content if get_first(content, "mediaUrl") else message.get("attachments"))
    return assign_speaker(parts, "user" if get_first(message.get("author"), "type") == "user" else "agent")


def _is_chatwoot_message(record: Record) -> bool:
    return "message_type" in record and "private" in record and "content" in record


def _is_chatwoot_record(record: Record) -> bool:
    messages = list_objects(get_first(record, "messages", "payload"))
    return _is_chatwoot_message(messages[0] if messages else record)


def _read_chatwoot_record(record: Record, _fields: FieldMapping) -> Iterator[Entry]:
    messages = list_objects(get_first(record, "messages", "payload")) or [record]
    if record.get("event", "message_created") != "message_created":  # Other webhooks repeat a message.
        yield Entry(None, omit_event(record["event"]), (None, None))
        return
    if "can_reply" in record and len(messages) == 1:
        raise InvalidRecordError(
            "Chatwoot includes only the last message in a conversation object. Export /conversations/ID/messages"
        )
    for message in messages:
        conversation_id = message.get("conversation_id") or get_first(message.get("conversation") or record, "id")
        yield Entry(format_scalar(conversation_id) or "", _parse_chatwoot_message(message), _get_row_key(message))


def _parse_chatwoot_message(message: Record) -> list[MessagePart]:
    if _is_true(message.get("private")):
        return [_PRIVATE_NOTE]
    if (speaker := _CHATWOOT_SPEAKERS.get(str(message.get("message_type")))) is None:
        return omit_event("activity")
    attributes = decode_json(message.get("content_attributes"))
    if get_first(attributes, "deleted"):
        return [MessagePart("omitted", "deleted message")]
    parts = normalize_content(message.get("content")) + _parse_attachments(message.get("attachments"))
    parse_items = parse_buttons if str(message.get("content_type")) in ("input_select", "4") else parse_card
    # The customer's choice or form entries are stored on the message that asked for them.
    answers = [get_first(item, "title", "value") for item in list_objects(get_first(attributes, "submitted_values"))]
    answer_parts = [part._replace(role="user") for part in normalize_content(answers)]
    return assign_speaker(parts + parse_items(get_first(attributes, "items")), speaker) + answer_parts


INTERCOM = ExportFormat(
    "intercom",
    "Intercom",
    "Conversations or tickets with their parts",
    _is_intercom_conversation,
    _read_intercom_conversation,
)
ZENDESK = ExportFormat(
    "zendesk",
    "Zendesk",
    "Tickets with their comments, conversation logs, messaging conversations and chat histories",
    lambda record: _find_zendesk_items(record) is not None,
    _read_zendesk_record,
)
CHATWOOT = ExportFormat(
    "chatwoot",
    "Chatwoot",
    "Messages from the API, webhooks or the database",
    _is_chatwoot_record,
    _read_chatwoot_record,
)
