"""Parses OTLP, and derives the tool calls, handoffs, tokens and cost of a turn from its GenAI spans."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from personagate.config.instrumentation import TokenPrice
from personagate.records.messages.span_attributes import MODEL_OPERATIONS, TOOL_ATTRIBUTES
from personagate.records.transcript import ToolCall, Turn
from personagate.target.responses.json_data import parse_embedded_json, parse_json, replace_surrogates

# The GenAI semantic convention comes first, then the names from ADK, the AI SDK, OpenInference and OpenLLMetry.
_ATTRIBUTE_ALIASES = TOOL_ATTRIBUTES | frozendict(
    operation=("gen_ai.operation.name", "openinference.span.kind"),
    error=("error.type",),
    agent=("gen_ai.agent.name", "agent.name"),
    model=("gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
    input=("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    output=("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    cost=("gen_ai.usage.cost", "llm.cost.total"),
)
_SPAN_KIND_SERVER, _STATUS_CODE_ERROR, _REMOTE_PARENT_FLAG = 2, 2, 0x200


@dataclass(frozen=True, slots=True)
class Span:
    """A span whose `attributes` use the keys of `_ATTRIBUTE_ALIASES`."""

    id: str
    parent_id: str
    name: str
    start_time: int  # Unix nanoseconds
    is_service_entry: bool
    attributes: dict[str, Any]

    @property
    def is_tool(self) -> bool:
        operation = self.attributes.get("operation")
        return operation in ("execute_tool", "TOOL") or (not operation and "tool" in self.attributes)

    @property
    def is_agent(self) -> bool:
        return self.attributes.get("operation") in ("invoke_agent", "AGENT")

    @property
    def has_usage(self) -> bool:
        return not self.attributes.keys().isdisjoint(("input", "output", "cost"))

    @property
    def is_model(self) -> bool:
        operation = self.attributes.get("operation")
        return operation in MODEL_OPERATIONS or (not operation and self.has_usage)

    @property
    def tool_name(self) -> str:
        return str(self.attributes.get("tool") or self.name.removeprefix("execute_tool "))

    def get_amount(self, attribute: str) -> float:
        """Return the numeric `attribute`, or 0 if it is absent, negative or implausibly large."""
        try:
            number = float(self.attributes.get(attribute, 0))
        except TypeError, ValueError:
            return 0
        return number if 0 <= number < 1e15 else 0


def parse_spans(body: bytes, *, is_json: bool) -> list[tuple[str, Span]]:
    """Return (trace ID, span) for each span in the export `body`. Raise ValueError if it is not OTLP."""
    export = ExportTraceServiceRequest()
    try:
        if is_json:
            document = _convert_ids_to_base64(parse_json(body.decode()))
            json_format.ParseDict(replace_surrogates(document), export, ignore_unknown_fields=True)
        else:
            export.ParseFromString(body)
    except (DecodeError, json_format.Error, TypeError, AttributeError) as error:
        raise ValueError(str(error)) from None
    scopes = (scope for resource in export.resource_spans for scope in resource.scope_spans)
    return [(span.trace_id.hex(), _convert_span(span)) for scope in scopes for span in scope.spans]


def _convert_ids_to_base64(value: Any, key: str = "") -> Any:
    """OTLP/JSON encodes IDs in hex, whereas the protobuf JSON parser expects base64."""
    if key in ("traceId", "spanId", "parentSpanId"):
        return b64encode(bytes.fromhex(value or "")).decode()
    if isinstance(value, dict):
        return {name: _convert_ids_to_base64(item, name) for name, item in value.items()}
    return [_convert_ids_to_base64(item) for item in value] if isinstance(value, list) else value


def _convert_span(span: Any) -> Span:
    raw_attributes = {
        attribute.key: attribute.value
        for attribute in span.attributes
        # ADK writes "{}" instead of content that it omits.
        if not (attribute.key.startswith("gcp.vertex.") and attribute.value.string_value == "{}")
    }
    attributes = {}
    for key, aliases in _ATTRIBUTE_ALIASES.items():
        if alias := next((alias for alias in aliases if alias in raw_attributes), None):
            attributes[key] = _convert_attribute_value(raw_attributes[alias])
    if span.status.code == _STATUS_CODE_ERROR:
        attributes["error"] = span.status.message or attributes.get("error") or "error"
    is_entry = span.kind == _SPAN_KIND_SERVER or bool(span.flags & _REMOTE_PARENT_FLAG)
    return Span(
        span.span_id.hex(), span.parent_span_id.hex(), span.name, span.start_time_unix_nano, is_entry, attributes
    )


def _convert_attribute_value(value: Any) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [_convert_attribute_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return {entry.key: _convert_attribute_value(entry.value) for entry in value.kvlist_value.values}
        case "string_value" | "bool_value" | "int_value" | "double_value":
            return getattr(value, kind)
    return None


def extract_tool_calls(spans: Sequence[Span]) -> list[ToolCall]:
    """Return one call for each distinct tool execution in `spans`."""
    spans_by_id, calls = {span.id: span for span in spans}, []
    for span in spans:
        # Two libraries may each trace the same call, and ADK adds a summary span for parallel calls.
        parent = spans_by_id.get(span.parent_id)
        is_duplicate = parent and parent.is_tool and parent.tool_name == span.tool_name
        if span.is_tool and not is_duplicate and not span.tool_name.startswith("(merged"):
            data = {
                key: replace_surrogates(parse_embedded_json(span.attributes.get(key))) for key in ("args", "result")
            }
            calls.append(
                ToolCall(
                    name=span.tool_name,
                    error=str(span.attributes.get("error") or "") or None,
                    **replace_surrogates(data),
                )
            )
    return calls


def set_turn_metrics(turn: Turn, spans: Sequence[Span], prices: Mapping[str, TokenPrice]) -> None:
    """Set the handoffs, steps, tokens and cost of `turn` from its complete trace, sorted by start time."""
    agent_names = (span.attributes.get("agent") or span.name for span in spans if span.is_agent)
    agents = [str(name) for name, _ in groupby(agent_names)]
    turn.handoffs = agents[1:] if agents else None
    model_spans = _select_innermost([span for span in spans if span.is_model], spans)
    turn.steps = len(model_spans) + len(extract_tool_calls(spans))
    if usage_spans := _select_innermost([span for span in spans if span.has_usage], spans):
        turn.tokens = int(sum(span.get_amount("input") + span.get_amount("output") for span in usage_spans))
        costs = [_compute_cost(span, prices) for span in usage_spans]
        turn.cost = None if None in costs else sum(cost or 0.0 for cost in costs)


def _select_innermost(candidates: Sequence[Span], spans: Sequence[Span]) -> list[Span]:
    """Drop candidates that enclose another one: frameworks repeat the usage of a model call on enclosing spans."""
    parent_ids = {span.id: span.parent_id for span in spans}
    ancestor_ids: set[str] = set()
    for span in candidates:
        ancestor_id = span.parent_id
        while ancestor_id in parent_ids and ancestor_id not in ancestor_ids:
            ancestor_ids.add(ancestor_id)
            ancestor_id = parent_ids[ancestor_id]
    return [span for span in candidates if span.id not in ancestor_ids]


def _compute_cost(span: Span, prices: Mapping[str, TokenPrice]) -> float | None:
    if "cost" in span.attributes:
        return span.get_amount("cost")
    model = str(span.attributes.get("model", ""))
    price = prices.get(model) or next((price for glob, price in prices.items() if fnmatchcase(model, glob)), None)
    return (span.get_amount("input") * price.input + span.get_amount("output") * price.output) / 1e6 if price else None
