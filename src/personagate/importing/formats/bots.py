"""Readers for the event logs of Rasa and the Bot Framework."""

from collections.abc import Iterator

from personagate.importing.errors import InvalidRecordError, UnknownRoleError
from personagate.importing.fields import FieldMapping, format_scalar
from personagate.importing.formats.base import Entry, ExportFormat, Record, assign_speaker, omit_event, parse_html
from personagate.records.messages.cards import parse_buttons, parse_card
from personagate.records.messages.content import normalize_content, parse_attachment
from personagate.records.messages.parts import MessagePart, decode_json, get_first, list_objects


def _is_rasa_record(record: Record) -> bool:
    if "sender_id" not in record:
        return False
    return isinstance(record.get("events"), list) or "event" in record or {"type_name", "data"} <= record.keys()


def _read_rasa_record(record: Record, _fields: FieldMapping) -> Iterator[Entry]:
    sender_id = format_scalar(record["sender_id"])
    if "events" in record:
        yield Entry(sender_id, [part for event in list_objects(record["events"]) for part in _parse_rasa_event(event)])
        return
    # An event broker sends single events, and the SQL tracker store has each as JSON text.
    for event in list_objects(decode_json(record["data"]) if "type_name" in record else record):
        yield Entry(sender_id, _parse_rasa_event(event), (format_scalar(event.get("timestamp")), None))


def _parse_rasa_event(event: Record) -> list[MessagePart]:
    if event.get("event") not in ("user", "bot", "agent"):
        return omit_event(event.get("event"))
    if get_first(event.get("metadata"), "is_external"):  # A reminder or an API trigger, logged as a user message.
        return omit_event("external intent")
    parts, data = normalize_content(event.get("text")), event.get("data")
    if event["event"] == "user":
        return assign_speaker(parts, "user")
    if image_url := get_first(data, "image"):
        parts += parse_attachment({"url": image_url})
    for key in ("attachment", "elements", "custom"):
        parts += parse_card(get_first(data, key))
    return assign_speaker(parts + parse_buttons(get_first(data, "buttons", "quick_replies")), "agent")


def _is_activity(record: Record) -> bool:
    has_accounts = isinstance(record.get("from"), dict) and isinstance(record.get("conversation"), dict)
    return "type" in record and ("channelId" in record or has_accounts)


def _is_transcript(record: Record) -> bool:
    activities = list_objects(get_first(record, "activities", "transcript"))
    return _is_activity(record) or any(
        "type" in item and isinstance(item.get("from"), dict) for item in activities[:50]
    )


def _read_transcript(record: Record, fields: FieldMapping) -> Iterator[Entry]:
    if _is_activity(record):
        conversation_id = format_scalar(get_first(record.get("conversation"), "id"))
        yield Entry(conversation_id or "", _parse_activity(record, fields), (None, None))
        return
    activities = list_objects(get_first(record, "activities", "transcript"))
    yield Entry(
        format_scalar(record.get("id")), [part for item in activities for part in _parse_activity(item, fields)]
    )


def _parse_activity(activity: Record, fields: FieldMapping) -> list[MessagePart]:
    if activity.get("type") != "message":
        return omit_event(activity.get("type"))
    sender = activity.get("from")
    # Copilot Studio writes roles as numbers. Some channels give only the recipient's role.
    roles = {"user": "user", "1": "user", "bot": "agent", "skill": "agent", "0": "agent"}
    role = roles.get(str(get_first(sender, "role")).lower())
    role = role or {"bot": "user", "user": "agent"}.get(str(get_first(activity.get("recipient"), "role")).lower())
    sender_names = [str(name) for key in ("name", "id") if (name := get_first(sender, key))]
    role = role or next(filter(None, map(fields.resolve_role, sender_names)), None)
    if role != "user" and role != "agent":
        if not sender_names:
            raise InvalidRecordError('a message has no sender. Add "from": {"role": "user"} or {"role": "bot"}')
        name = sender_names[0]
        raise UnknownRoleError(f'the sender "{name}" has no role. Add --user-role "{name}" or --agent-role "{name}"')
    parts = normalize_content(activity.get("text"))
    if role == "user" and not parts and activity.get("value") is not None:
        parts = parse_card(activity["value"])  # A submitted form.
    for attachment in list_objects(activity.get("attachments")):
        if attachment.get("contentType") == "text/html":
            parts = parts or parse_html(attachment.get("content"))  # Teams repeats the text as HTML.
        else:
            parts += parse_card(attachment["content"]) if attachment.get("content") else parse_attachment(attachment)
    parts += parse_buttons(get_first(activity.get("suggestedActions"), "actions"))
    return assign_speaker(parts, "user" if role == "user" else "agent")


RASA = ExportFormat(
    "rasa",
    "Rasa",
    "Trackers, exported events, or the rows of the SQL tracker store",
    _is_rasa_record,
    _read_rasa_record,
)
BOT_FRAMEWORK = ExportFormat(
    "bot-framework",
    "Bot Framework",
    "A `.transcript` file or another list of activities, with cards and suggested actions",
    _is_transcript,
    _read_transcript,
)
