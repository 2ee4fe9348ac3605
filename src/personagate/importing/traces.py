"""Reconstructs what the user and the agent said from the spans of a trace."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from personagate.importing.errors import InvalidRecordError
from personagate.importing.fields import decode_value
from personagate.importing.payloads import extract_parts, has_text, list_turn_starts
from personagate.records.messages.parts import MessagePart, decode_json
from personagate.records.messages.tools import build_tool_result

type SpanKind = Literal["model", "tool", "agent", "other"]


class TraceSpan(NamedTuple):
    """A span with normalized content. "agent" is any span that may enclose an exchange with the user."""

    id: str | None
    parent_id: str | None
    start_time: float
    kind: SpanKind
    input: list[MessagePart]
    output: list[MessagePart]


def parse_span_content(
    kind: SpanKind, name: Any, request: Any, response: Any, error: Any = None
) -> tuple[list[MessagePart], list[MessagePart]]:
    """Return the `input` and `output` of a TraceSpan from its raw `request` and `response`."""
    if kind == "other":
        return [], []
    if kind != "tool":
        return extract_parts(request, "user"), extract_parts(response, "agent")
    call = MessagePart("tool_call", str(name or "tool"), decode_value(request), role="agent")
    result = build_tool_result({"error": error}, decode_json(response), call.text)
    return [call], [result._replace(role="agent")]


def reconstruct_exchange(spans: Sequence[TraceSpan]) -> list[MessagePart]:
    """Return the conversation in one trace.

    The outermost span shows what the user sent and received. Model spans supply the history and the order of tool
    calls, but their prompts may be templates, guardrails or sub-agents, so they never override that span.

    Raises:
        InvalidRecordError: The model calls have unrelated prompts, and no outer span identifies the conversation.
    """
    spans = sorted(spans, key=lambda span: span.start_time)
    model_spans = [span for span in spans if span.kind == "model" and (span.input or span.output)]
    # A framework and a client library may both trace the same call, so only the innermost span is read.
    outer_ids = _collect_ancestor_ids(model_spans, spans)
    model_spans = [span for span in model_spans if span.id not in outer_ids]
    root = _find_root(spans, model_spans)
    question = root.input[list_turn_starts(root.input)[-1]].text if root else None
    thread, other_parts = _follow_thread(model_spans, question)
    is_identified = root and (root.output or any(_get_last_user_text(span.input) == question for span in model_spans))
    if other_parts and not is_identified:
        raise InvalidRecordError(
            "this trace has model calls with unrelated prompts, and no outer span shows what the user sent and "
            "received. Record both as the input and output of the root span, or export only the user-facing model calls"
        )
    if root and has_text(root.output, "user"):  # A graph's final state is the complete conversation.
        parts, other_parts = root.output, []
    elif root:
        request = (
            thread if _get_last_user_text(thread) == question and len(list_turn_starts(root.input)) == 1 else root.input
        )
        parts = request[: list_turn_starts(request)[-1] + 1]
        parts += _select_reply(_get_reply(thread), root.output)
    else:
        parts = thread
    return _apply_tool_spans(parts, spans) + other_parts


def _collect_ancestor_ids(descendants: Sequence[TraceSpan], spans: Sequence[TraceSpan]) -> set[str]:
    parent_ids, ancestor_ids = {span.id: span.parent_id for span in spans}, set[str]()
    for span in descendants:
        parent_id = span.parent_id
        while parent_id and parent_id not in ancestor_ids:
            ancestor_ids.add(parent_id)
            parent_id = parent_ids.get(parent_id)
    return ancestor_ids


def _find_root(spans: Sequence[TraceSpan], model_spans: Sequence[TraceSpan]) -> TraceSpan | None:
    """Return the outermost span that has a user message, if it encloses every other such span and model call."""
    candidates = [span for span in spans if span.kind == "agent" and has_text(span.input, "user")]
    if not candidates or (top_level := [span for span in candidates if span.parent_id is None]):
        return max(top_level, key=lambda span: bool(span.output)) if candidates else None
    enclosing_ids = [_collect_ancestor_ids([span], spans) for span in (*model_spans[:1], *model_spans[-1:])]
    return next((span for span in candidates if all(span.id in ids for ids in enclosing_ids)), None)


def _follow_thread(spans: Sequence[TraceSpan], question: str | None) -> tuple[list[MessagePart], list[MessagePart]]:
    """Return the messages of the model calls that address `question`, and an omitted part for each other call."""
    prompts = [_get_last_user_text(span.input) for span in spans]
    anchor = question if question and question in prompts else next(filter(None, prompts), None)
    thread: list[MessagePart] = []
    other_parts = []
    for span, prompt in zip(spans, prompts, strict=True):
        if any(part.text == anchor and part.role == "user" for part in span.input):
            thread = span.input + span.output
        elif prompt is None:  # A stateful API receives only the new tool results.
            thread += [part for part in span.input + span.output if part.kind != "omitted" and part not in thread]
        else:
            other_parts.append(MessagePart("omitted", "internal model call"))
    return thread, other_parts


def _get_last_user_text(parts: list[MessagePart]) -> str | None:
    starts = list_turn_starts(parts)
    return parts[starts[-1]].text if starts else None


def _get_reply(parts: list[MessagePart]) -> list[MessagePart]:
    starts = list_turn_starts(parts)
    return parts[starts[-1] + 1 if starts else 0 :]


def _select_reply(model_reply: list[MessagePart], root_reply: list[MessagePart]) -> list[MessagePart]:
    if any(part.kind == "tool_call" for part in root_reply) and has_text(root_reply, "agent"):
        return root_reply
    model_texts = [part.text for part in model_reply if part.kind == "text"]
    root_texts = [part.text for part in root_reply if part.kind == "text"]
    if not root_texts or root_texts == model_texts[-len(root_texts) :]:
        return model_reply or root_reply
    return [part for part in model_reply if part.kind != "text"] + root_reply


def _apply_tool_spans(parts: list[MessagePart], spans: Sequence[TraceSpan]) -> list[MessagePart]:
    """Add the results and failures that only tool spans record, and the calls that no message mentions."""
    reply = _get_reply(parts)
    history = parts[: len(parts) - len(reply)]
    tool_spans = [span for span in spans if span.kind == "tool"]
    names = {span.id: span.input[0].text for span in tool_spans if span.id}
    tool_spans = [span for span in tool_spans if names.get(span.parent_id or "") != span.input[0].text]
    # One trace may span several turns, whose calls are already in the history.
    earlier_calls = [part[:3] for part in history if part.kind == "tool_call"]
    reply_names = {part.text for part in reply if part.kind == "tool_call"}
    tool_spans = [
        span for span in tool_spans if span.input[0].text in reply_names or span.input[0][:3] not in earlier_calls
    ]
    answered_ids = {part.call_id for part in reply if part.kind == "tool_result"}
    errors, merged = {}, []
    for part in reply:
        merged.append(part)
        if part.kind == "tool_call" and (span := _match_tool_span(part, tool_spans)):
            tool_spans.remove(span)
            if part.call_id not in answered_ids and None not in answered_ids:
                merged.append(span.output[0]._replace(call_id=part.call_id))
            errors[part.call_id or part.text] = span.output[0].error
        elif part.kind == "tool_result" and (error := errors.pop(part.call_id or part.text, None)):
            merged[-1] = part._replace(error=part.error or error)
    answer_index = len(merged) - has_text(merged[-1:], "agent")
    merged[answer_index:answer_index] = [part for span in tool_spans for part in span.input + span.output]
    return history + merged


def _match_tool_span(call: MessagePart, tool_spans: list[TraceSpan]) -> TraceSpan | None:
    # Some frameworks add a prefix or suffix to the tool's name.
    matches = [span for span in tool_spans if call.text in span.input[0].text]
    return min(
        matches, key=lambda span: (span.input[0].text != call.text, span.input[0].data != call.data), default=None
    )
