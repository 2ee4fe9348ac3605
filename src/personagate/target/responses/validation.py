"""Decides whether the events of a turn form a usable reply."""

from typing import Any

from personagate.records.transcript import Reply
from personagate.target.errors import TargetError
from personagate.target.responses.assembler import ReplyAssembler
from personagate.target.responses.classification import guess_reply_path, is_echo, is_failure, is_receipt
from personagate.target.responses.decoder import is_truncated_json
from personagate.target.responses.json_data import replace_surrogates
from personagate.target.responses.paths import list_response_leaves

RECEIPT_HINT = (
    "Make it respond when it has finished (n8n: Respond to Webhook or When Last Node Finishes; "
    "Make: a Webhook response module), or set target.poll, or send it {{ callback_url }}."
)


def validate_reply(assembler: ReplyAssembler, reply: Reply, request_body: Any, user_message: str) -> None:
    """Raise TargetError unless `reply`, built by `assembler`, is complete. Echo detection needs `request_body`."""
    document, messages, format_excerpt = assembler.document, reply.messages, assembler.format_excerpt
    if assembler.failure or is_failure(document, messages):
        failure = assembler.failure or document
        raise TargetError("error_reply", f"The agent reported a failure: {format_excerpt(failure)}.", data=failure)
    if reply.ends_conversation:
        return
    if assembler.is_deferred or is_receipt(document, messages):
        assembler.discard_content()
        receipt = document or "HTTP 202"
        detail = f"The agent sent a receipt instead of a reply: {format_excerpt(receipt)}. {RECEIPT_HINT}"
        raise TargetError("setup", detail, data=receipt)
    if is_echo(document, request_body, messages):
        assembler.discard_content()
        detail = f"The request was echoed instead of a reply: {format_excerpt(document)}."
        raise TargetError("setup", f"{detail} Make the flow respond with the agent's text.", data=document)
    is_truncated = assembler.is_truncated or (not messages and is_truncated_json(document))
    lacks_end_marker = assembler.is_streamed and assembler.has_state_rules and not assembler.state
    if is_truncated or lacks_end_marker or assembler.state == "working":
        raise TargetError("error_reply", f"The reply stopped before its end. {_get_protocol_hint(assembler)}".strip())
    if _has_unread_text(assembler, reply):
        raise _build_reply_path_error(assembler, user_message)
    # A model without an agent loop may respond with only a tool call for its caller to execute.
    calls = [] if assembler.settings.reply else reply.tools or []
    if messages or (calls and all(call.result is None and not call.error for call in calls)):
        return
    is_read_by_rules = assembler.has_text_rules and (assembler.is_streamed or assembler.state)
    has_data = document or assembler.stream_events
    if assembler.has_reply_path or is_read_by_rules or not assembler.settings.reply or not has_data:
        raise TargetError("empty", f"The agent's reply was empty. {_get_empty_reply_hint(assembler, reply)}".strip())
    raise _build_reply_path_error(assembler, user_message)


def _has_unread_text(assembler: ReplyAssembler, reply: Reply) -> bool:
    """Cards and buttons must not hide that `target.reply` misses the text beside them."""
    settings, document = assembler.settings, reply.data
    if (
        assembler.has_reply_path
        or assembler.has_rule_match
        or not (reply.events and settings.reply and isinstance(document, dict))
    ):
        return False
    widget_paths = (*settings.cards, *settings.buttons)
    other_fields = {
        key: value for key, value in document.items() if not any(f"$.{key}" in path for path in widget_paths)
    }
    return bool(reply.messages and guess_reply_path(other_fields))


def _get_empty_reply_hint(assembler: ReplyAssembler, reply: Reply) -> str:
    if reply.data == {"messages": []}:
        return "If it replies through Twilio's API, use a command target."
    if reply.data is None and not reply.events:
        return "The response had no body. Check that the flow reaches its response node."
    return "It contained only reasoning." if reply.reasoning else _get_protocol_hint(assembler)


def _get_protocol_hint(assembler: ReplyAssembler) -> str:
    data = assembler.stream_events or assembler.document
    if not (data and assembler.has_text_rules) or assembler.has_rule_match or assembler.has_reply_path:
        return ""
    return f"The response is not in the protocol of target.preset or target.events: {assembler.format_excerpt(data)}"


def _build_reply_path_error(assembler: ReplyAssembler, user_message: str) -> TargetError:
    data, format_excerpt = replace_surrogates(assembler.stream_events or assembler.document), assembler.format_excerpt
    is_streamed = bool(assembler.stream_events)
    paths = list(dict(list_response_leaves(data, is_streamed=is_streamed)))
    received = f"The text {format_excerpt(data)}" if paths == ["$"] else ", ".join(paths[:20])
    likely_path = guess_reply_path(data, user_message, is_streamed=is_streamed)
    hint = f"Set target.reply to {likely_path}" if likely_path else "Check target.url and target.reply"
    detail = f"No reply at {' or '.join(assembler.settings.reply)}. Received: {format_excerpt(received)}."
    error = TargetError("no_reply", f"{detail} {format_excerpt(hint)}", data=data)
    error.is_streamed = is_streamed
    return error
