"""Reads OpenTelemetry spans with GenAI, OpenInference, OpenLLMetry, AI SDK or ADK attributes."""

from collections.abc import Iterator
from typing import Any

from personagate.importing.fields import FieldMapping, format_scalar
from personagate.importing.formats.base import Entry, ExportFormat, Record
from personagate.importing.ordering import parse_timestamp
from personagate.importing.traces import SpanKind, TraceSpan, parse_span_content
from personagate.records.messages.parts import decode_json, get_first, list_objects
from personagate.records.messages.span_attributes import MODEL_OPERATIONS, TOOL_ATTRIBUTES

_SPAN_ID_KEYS = ("spanId", "span_id", "spanID", "context.span_id")
_INPUT_KEYS = (
    *("gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages", "llm.input_messages"),
    *("gen_ai.prompt", "ai.prompt", "traceloop.entity.input", "input.value"),
)
_OUTPUT_KEYS = (
    *("gen_ai.output.messages", "gcp.vertex.agent.llm_response", "llm.output_messages", "gen_ai.completion"),
    *("pydantic_ai.all_messages", "traceloop.entity.output", "output.value"),
)
_SESSION_KEYS = ("gen_ai.conversation.id", "session.id", "gcp.vertex.agent.session_id", "langfuse.session.id")
# OpenInference and OpenLLMetry flatten these lists into one attribute for each field of each message.
_FLATTENED_LISTS = ("llm.input_messages", "llm.output_messages", "gen_ai.prompt", "gen_ai.completion")
_WRAPPER_NAMES = ("message", "message_content", "tool_call")


def _is_span(record: Record) -> bool:
    has_id = get_first(record, *_SPAN_ID_KEYS) or get_first(record.get("context"), "span_id")
    has_times = get_first(record, "startTimeUnixNano", "start_time", "startTime")
    return bool(has_id and (has_times or "attributes" in record)) and "messages" not in record and "role" not in record


def _read_span(record: Record, _fields: FieldMapping) -> Iterator[Entry]:
    attributes = _flatten_attributes(get_first(record, "attributes", "tags"))
    columns = {key.removeprefix("attributes."): record[key] for key in record if key.startswith("attributes.")}
    attributes |= _flatten_attributes(columns)
    attributes.setdefault("openinference.span.kind", record.get("span_kind"))
    for name in _FLATTENED_LISTS:
        attributes[name] = _expand_list(attributes, name) or _unwrap_fields(decode_json(attributes.get(name))) or None
    span_name = str(get_first(record, "name", "operationName")).removeprefix("execute_tool ")
    name = get_first(attributes, *TOOL_ATTRIBUTES["tool"]) or span_name
    request, response = _find_messages(attributes, record)
    kind = _classify_span(attributes, str(name))
    if kind == "tool":
        request, response = (get_first(attributes, *TOOL_ATTRIBUTES[key]) for key in ("args", "result"))
    context, reference = record.get("context"), next(iter(list_objects(record.get("references"))), None)
    parent_id = get_first(record, "parentSpanId", "parent_span_id", "parent_id") or get_first(reference, "spanID")
    span = TraceSpan(
        format_scalar(get_first(record, *_SPAN_ID_KEYS) or get_first(context, "span_id")),
        format_scalar(parent_id),
        parse_timestamp(get_first(record, "startTimeUnixNano", "start_time", "startTime", "timestamp")),
        kind,
        *parse_span_content(kind, name, request, response, _find_error(record, attributes)),
    )
    trace_id = get_first(record, "traceId", "trace_id", "traceID", "context.trace_id") or get_first(context, "trace_id")
    session_id = format_scalar(get_first(attributes, *_SESSION_KEYS))
    yield Entry(format_scalar(trace_id) or "", [], span=span, session_id=session_id)


def _classify_span(attributes: Record, name: str) -> SpanKind:
    operation = get_first(attributes, "gen_ai.operation.name", "openinference.span.kind")
    if operation in ("execute_tool", "TOOL") or (not operation and get_first(attributes, *TOOL_ATTRIBUTES["tool"])):
        return "other" if name.startswith("(merged") else "tool"  # ADK adds a summary span for parallel calls.
    if operation in ("RETRIEVER", "EMBEDDING", "RERANKER", "GUARDRAIL", "EVALUATOR", "embeddings"):
        return "other"
    has_prompt = get_first(attributes, *_INPUT_KEYS[:5]) and operation not in ("invoke_agent", "AGENT", "CHAIN")
    return "model" if has_prompt or operation in MODEL_OPERATIONS else "agent"


def _find_messages(attributes: Record, record: Record) -> tuple[Any, Any]:
    """Return the request and response of a span, from its attributes or else from its events."""
    request_messages, response_messages = [], []
    for event in list_objects(record.get("events")):
        fields, name = _flatten_attributes(event.get("attributes")), str(event.get("name"))
        attributes = fields | {key: value for key, value in attributes.items() if value is not None}
        if name.startswith("gen_ai.") and name.endswith(".message"):
            request_messages.append(
                fields | {"role": name.split(".")[1], "content": decode_json(fields.get("content"))}
            )
        elif name == "gen_ai.choice":
            response_messages.append(decode_json(fields.get("message")))
    response = get_first(attributes, *_OUTPUT_KEYS)
    if get_first(attributes, "ai.response.text", "ai.response.toolCalls"):
        calls = attributes.get("ai.response.toolCalls")
        response = {"role": "assistant", "content": attributes.get("ai.response.text"), "tool_calls": calls}
    return get_first(attributes, *_INPUT_KEYS) or request_messages, response or response_messages


def _find_error(record: Record, attributes: Record) -> Any:
    status = record.get("status")
    code = get_first(status, "code", "status_code") or record.get("status_code") or attributes.get("otel.status_code")
    if code in (2, "STATUS_CODE_ERROR", "ERROR", "Error"):
        return get_first(status, "message", "description") or record.get("status_message") or True
    return attributes.get("error.type")


def _flatten_attributes(attributes: Any, prefix: str = "") -> Record:
    """Return OTLP's list of key-value pairs, or a nested object, as a mapping from dotted names."""
    if isinstance(attributes := decode_json(attributes), list):
        return {str(pair.get("key")): _decode_any_value(pair.get("value")) for pair in list_objects(attributes)}
    flattened = {}
    for key, value in attributes.items() if isinstance(attributes, dict) else ():
        flattened[prefix + key] = value
        if isinstance(value, dict):
            flattened |= _flatten_attributes(value, f"{prefix}{key}.")
    return flattened


def _decode_any_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if (array := value.get("arrayValue")) is not None:
        return [_decode_any_value(item) for item in list_objects(get_first(array, "values"))]
    if (pairs := value.get("kvlistValue")) is not None:
        return _flatten_attributes(get_first(pairs, "values"))
    return next(iter(value.values()), None)


def _expand_list(attributes: Record, name: str) -> Any:
    """Rebuild the list `name` from attributes such as "llm.input_messages.0.message.role"."""
    prefix = f"{name}."
    fields = {key.removeprefix(prefix): value for key, value in attributes.items() if key.startswith(prefix)}
    return _unwrap_fields({key: value for key, value in fields.items() if key[:1].isdecimal()})


def _unwrap_fields(value: Any) -> Any:
    """Nest dotted keys, turn numeric keys into lists, and drop OpenInference's wrapper names."""
    if isinstance(value, list):
        return [_unwrap_fields(item) for item in value]
    if not isinstance(value, dict):
        return value
    nested: Record = {}
    for key, item in value.items():
        head, separator, tail = key.partition(".")
        if not separator:
            nested[head] = item
        elif isinstance(child := nested.setdefault(head, {}), dict):
            child[tail] = item
    if nested and all(map(str.isdecimal, nested)):
        return [_unwrap_fields(nested[key]) for key in sorted(nested, key=int)]
    if len(nested) == 1 and next(iter(nested)) in _WRAPPER_NAMES:
        return _unwrap_fields(next(iter(nested.values())))
    return {key: item if key in ("arguments", "content") else _unwrap_fields(item) for key, item in nested.items()}


OPENTELEMETRY = ExportFormat(
    "otel",
    "OpenTelemetry",
    "Spans as OTLP JSON, or from Jaeger, Tempo or Phoenix, with GenAI, OpenInference or OpenLLMetry attributes",
    _is_span,
    _read_span,
    has_real_samples=True,
)
