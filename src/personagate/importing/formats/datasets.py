"""Readers for evaluation results, dialogue data sets and chat memory, which are lists of messages with a few rules."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import replace

from personagate.common.text import map_strings
from personagate.importing.errors import InvalidRecordError
from personagate.importing.fields import FieldMapping, format_scalar
from personagate.importing.formats.base import Entry, ExportFormat, Record
from personagate.importing.formats.messages import get_conversation_id, parse_message, parse_messages
from personagate.records.messages.parts import MessagePart, decode_json, get_first, list_objects
from personagate.records.messages.tools import parse_tool_call

_TAU2_STOP_TOKEN = re.compile(r"###(?:STOP|TRANSFER|OUT-OF-SCOPE)###")
_N8N_STEP = re.compile(r"(?:\A\[Used tools:|;) Tool: ([^,]+), Input: ")
_N8N_TEXT_RESULT = re.compile(r"[^\[\]]*?(?=; Tool: |\])")


def _read_tau2_simulation(record: Record, fields: FieldMapping) -> Iterator[Entry]:
    if not isinstance(record.get("messages"), list):
        raise InvalidRecordError("this simulation has no messages. Voice simulations, which store ticks, are not read")
    parts = []
    for message in list_objects(record["messages"]):
        for item in list_objects(message.get("tool_messages")) or [message]:
            if item.get("requestor") == "user":  # In the telecom domain the simulated user has tools too.
                parts.append(MessagePart("omitted", "tool result of the user"))
            elif item.get("role") == "user" and _TAU2_STOP_TOKEN.search(text := str(item.get("content"))):
                parts += parse_message(item | {"content": _TAU2_STOP_TOKEN.sub("", text)}, fields)
            else:
                parts += parse_message(item, fields)
    yield Entry(format_scalar(record.get("id")), parts)


def _read_inspect_sample(record: Record, fields: FieldMapping) -> Iterator[Entry]:
    messages = list_objects(record["messages"])
    if isinstance(attachments := record.get("attachments"), dict) and attachments:
        # Inspect replaces long content with references to this table.
        contents = {f"attachment://{key}": value for key, value in attachments.items()}
        messages = map_strings(messages, lambda text: contents.get(text, text))
    yield Entry(f"{record['id']}/{record['epoch']}", parse_messages(messages, fields))


def _is_dialogue(record: Record) -> bool:
    turns = list_objects(get_first(record, "turns", "dialogue", "utterances"))
    return {str(turn.get("speaker")).lower() for turn in turns} == {"user", "system"}


def _read_dialogue(record: Record, fields: FieldMapping) -> Iterator[Entry]:
    turns = list_objects(get_first(record, "turns", "dialogue", "utterances"))
    parts = parse_messages(turns, replace(fields, agent_roles=[*fields.agent_roles, "system"]))
    yield Entry(get_conversation_id(record, fields), parts)


def _is_n8n_row(record: Record) -> bool:
    message = decode_json(record.get("message")) if "session_id" in record else None
    if not isinstance(message, dict) or not {"type", "content"} <= message.keys():
        return False
    return "response_metadata" in message or record.keys() <= {"id", "session_id", "message", "created_at"}


def _read_n8n_row(record: Record, fields: FieldMapping) -> Iterator[Entry]:
    message, steps = decode_json(record["message"]), list[MessagePart]()
    if message["type"] == "ai" and isinstance(text := message["content"], str):
        if message.get("tool_calls") and re.match(r"Calling (?:\S+ with input|tools): ", text):
            text = ""  # n8n generates this text, and the user never sees it.
        elif _N8N_STEP.match(text):
            steps, text = _split_n8n_steps(text)
        message = message | {"content": text}
    sort_key = (format_scalar(record.get("id")), None)
    yield Entry(format_scalar(record["session_id"]), steps + parse_message(message, fields), sort_key)


def _split_n8n_steps(text: str) -> tuple[list[MessagePart], str]:
    """Separate the prefix "[Used tools: Tool: NAME, Input: JSON, Result: TEXT; Tool: ...]" from the reply."""
    parts, position, decode = [], 0, json.JSONDecoder().raw_decode
    with suppress(ValueError):
        while step := _N8N_STEP.match(text, position):
            arguments, position = decode(text, step.end())
            position += len(", Result: ")
            if not text.startswith(("[", "{"), position) and (match := _N8N_TEXT_RESULT.match(text, position)):
                result, position = match[0], match.end()
            else:
                result, position = decode(text, position)
            parts += parse_tool_call({"name": step[1], "arguments": arguments, "result": result})
        if text.startswith("]", position):
            return [part._replace(role="agent") for part in parts], text[position + 1 :]
    raise InvalidRecordError('the end of the "[Used tools: ...]" prefix is ambiguous. Remove the prefix')


TAU2 = ExportFormat(
    "tau2",
    "tau2-bench",
    "A results file, or one simulation per line",
    lambda record: "task_id" in record and ("ticks" in record or {"reward_info", "messages"} <= record.keys()),
    _read_tau2_simulation,
    hint="--scenario-field task_id --label-field reward_info.reward",
)
INSPECT = ExportFormat(
    "inspect",
    "Inspect",
    "An `.eval` or `.json` log; each sample and epoch is a conversation",
    lambda record: {"id", "epoch", "target", "messages"} <= record.keys(),
    _read_inspect_sample,
    has_real_samples=True,
    hint="--scenario-field id --label-field scores.SCORER.value",
)
DIALOGUE = ExportFormat(
    "sgd",
    "Schema-Guided Dialogue",
    "Turns between the speakers `USER` and `SYSTEM`, as in MultiWOZ 2.2 too",
    _is_dialogue,
    _read_dialogue,
    has_real_samples=True,
)
N8N = ExportFormat(
    "n8n", "n8n chat memory", "The rows of the `n8n_chat_histories` table, as CSV or JSON", _is_n8n_row, _read_n8n_row
)
