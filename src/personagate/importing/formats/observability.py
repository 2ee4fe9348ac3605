"""Readers for Langfuse and LangSmith. The traces of one session or thread form one conversation."""

from collections.abc import Iterator

from personagate.importing.fields import FieldMapping, format_scalar
from personagate.importing.formats.base import Entry, ExportFormat, Record
from personagate.importing.ordering import parse_timestamp
from personagate.importing.traces import SpanKind, TraceSpan, parse_span_content
from personagate.records.messages.parts import decode_json, get_first, list_objects
from personagate.records.messages.span_attributes import TOOL_ATTRIBUTES
from personagate.records.messages.tools import find_tool_error

_LANGFUSE_KINDS: frozendict[str, SpanKind] = frozendict(
    GENERATION="model", TOOL="tool", SPAN="agent", AGENT="agent", CHAIN="agent"
)
_LANGSMITH_KINDS: frozendict[str, SpanKind] = frozendict(llm="model", tool="tool", chain="agent")
_LANGFUSE_TRACE_KEYS = ("projectId", "project_id", "htmlPath", "bookmarked", "release", "observations")


def _is_langfuse_observation(record: Record) -> bool:
    has_parent_field = "parentObservationId" in record or "parent_observation_id" in record
    return has_parent_field or ("traceId" in record and "startTime" in record and str(record.get("type")).isupper())


def _is_langfuse_record(record: Record) -> bool:
    if isinstance(record.get("trace"), dict) and "observations" in record:
        return True
    is_trace = {"id", "timestamp", "input", "output"} <= record.keys() and bool(record.keys() & _LANGFUSE_TRACE_KEYS)
    return is_trace or _is_langfuse_observation(record)


def _read_langfuse_record(record: Record, _fields: FieldMapping) -> Iterator[Entry]:
    if _is_langfuse_observation(record):
        yield _read_observation(record, format_scalar(get_first(record, "traceId", "trace_id", "id")))
        return
    trace = record["trace"] if isinstance(record.get("trace"), dict) else record
    trace_id, start_time = format_scalar(trace.get("id")) or "", parse_timestamp(trace.get("timestamp"))
    root = TraceSpan(
        trace_id, None, start_time, "agent", *parse_span_content("agent", None, trace.get("input"), trace.get("output"))
    )
    yield Entry(trace_id, [], span=root, session_id=format_scalar(get_first(trace, "sessionId", "session_id")))
    for observation in list_objects(record.get("observations")) or list_objects(trace.get("observations")):
        yield _read_observation(observation, trace_id)


def _read_observation(observation: Record, trace_id: str | None) -> Entry:
    kind = _LANGFUSE_KINDS.get(str(observation.get("type")), "other")
    attributes = get_first(decode_json(observation.get("metadata")), "attributes")
    name = get_first(decode_json(attributes), *TOOL_ATTRIBUTES["tool"]) or observation.get("name")
    error = observation.get("level") == "ERROR" and (get_first(observation, "statusMessage", "status_message") or True)
    span = TraceSpan(
        format_scalar(observation.get("id")),
        format_scalar(get_first(observation, "parentObservationId", "parent_observation_id")) or trace_id,
        parse_timestamp(get_first(observation, "startTime", "start_time")),
        kind,
        *parse_span_content(kind, name, observation.get("input"), observation.get("output"), error),
    )
    session_id = format_scalar(get_first(observation, "sessionId", "session_id"))
    return Entry(trace_id or "", [], span=span, session_id=session_id)


def _read_langsmith_run(run: Record, fields: FieldMapping, parent: Entry | None = None) -> Iterator[Entry]:
    kind = _LANGSMITH_KINDS.get(str(run.get("run_type")), "other")
    inputs, outputs = decode_json(run.get("inputs")), decode_json(run.get("outputs"))
    error = run.get("error")
    if kind == "tool":
        inputs = inputs["input"] if isinstance(inputs, dict) and inputs.keys() == {"input"} else inputs
        outputs = outputs["output"] if isinstance(outputs, dict) and outputs.keys() == {"output"} else outputs
        if get_first(message := get_first(outputs, "kwargs") or outputs, "tool_call_id"):  # A ToolMessage.
            outputs = message.get("content")
            error = error or find_tool_error(message, outputs)
    span = TraceSpan(
        format_scalar(get_first(run, "id", "run_id")),
        parent.span.id if parent and parent.span else format_scalar(run.get("parent_run_id")),
        parse_timestamp(run.get("start_time")),
        kind,
        *parse_span_content(kind, run.get("name"), inputs, outputs, error),
    )
    # A run's own "session_id" is its project. Threads are in the metadata.
    metadata = get_first(decode_json(run.get("extra")), "metadata") or decode_json(run.get("metadata"))
    thread_id = get_first(metadata, "thread_id", "session_id", "conversation_id") or run.get("thread_id")
    trace_id = parent.group_id if parent else format_scalar(run.get("trace_id")) or span.parent_id or span.id
    yield (entry := Entry(trace_id or "", [], span=span, session_id=format_scalar(thread_id)))
    for child in list_objects(run.get("child_runs")):
        yield from _read_langsmith_run(child, fields, entry)


LANGFUSE = ExportFormat(
    "langfuse",
    "Langfuse",
    "A downloaded trace, or an export of traces or observations as JSON, JSON Lines or CSV",
    _is_langfuse_record,
    _read_langfuse_record,
    has_real_samples=True,
)
LANGSMITH = ExportFormat(
    "langsmith",
    "LangSmith",
    "Runs, as a flat list or with nested `child_runs`",
    lambda record: "run_type" in record and "inputs" in record,
    _read_langsmith_run,
)
