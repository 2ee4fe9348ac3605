"""Classifies a response as text, a receipt, an echo or a failure, and guesses the path of its text.

A receipt acknowledges a message without answering it. `messages` is always the text found at `target.reply`.
"""

import re
from typing import Any
lazy from xml.etree import ElementTree

from personagate.target.responses.paths import list_response_leaves

_RECEIPT_TEXT = re.compile(r"(accepted|queued|workflow (was|got) started)[.!]?", re.IGNORECASE)
_HTML_PAGE = re.compile(r"\s*(<!doctype|<html)", re.IGNORECASE)
_TWIML = re.compile(r"\s*(<\?xml[^>]*>\s*)?<Response[\s/>]")  # admits no DOCTYPE, so no entity can be defined
_PROGRESS_TYPE = re.compile(r"typing|thinking|status|progress|connect|session|tool|start|ready|^ack|received")
_IN_PROGRESS_STATUSES = {"queued", "accepted", "pending", "running", "processing", "in_progress", "submitted"}
_COMPLETED_STATUSES = {"done", "completed", "complete", "succeeded", "success", "finished"}
_FAILED_STATUSES = {"failed", "failure", "cancelled", "canceled"}
_TEXT_KEYS = ("reply", "answer", "output", "response", "text", "content", "message", "result", "delta", "token")
_METADATA_KEY = re.compile(
    r"(id|type|role|status|state|model|object|event|time|timestamp|_at|url|_token|session|error)\W*$", re.IGNORECASE
)


def is_html_page(text: str) -> bool:
    """Return whether `text` is a web page, such as a login form, and not a message."""
    return bool(_HTML_PAGE.match(text))


def is_heartbeat(event: Any) -> bool:
    """Return whether `event` only keeps a connection alive."""
    return _get_event_type(event) in ("ping", "pong", "heartbeat", "keepalive")


def is_progress_notice(event: Any) -> bool:
    """Return whether `event` has a type that precedes a reply, such as a typing indicator."""
    return bool(_PROGRESS_TYPE.search(_get_event_type(event)))


def _get_event_type(event: Any) -> str:
    event_type = event.get("type", event.get("event")) if isinstance(event, dict) else None
    return event_type.lower() if isinstance(event_type, str) else ""


def convert_twiml(document: Any) -> Any:
    """Convert a TwiML `document` to {"messages": [...]}, and return any other document unchanged."""
    if not (isinstance(document, str) and _TWIML.match(document)):
        return document
    try:
        elements = ElementTree.fromstring(document.strip()).findall("Message")
    except ElementTree.ParseError, ValueError:
        return {"error": "The TwiML is not well-formed XML", "body": document}
    messages: list[Any] = []
    for element in elements:
        messages.append(element.findtext("Body") or element.text or "")
        messages += [{"type": "media", "url": (media.text or "").strip()} for media in element.findall("Media")]
    return {"messages": messages}


def _get_status(data: Any) -> str:
    status = data.get("status", data.get("state")) if isinstance(data, dict) else None
    return status.lower() if isinstance(status, str) else ""


def _is_status_notice(data: dict[str, Any], messages: list[str]) -> bool:
    # Next to a real reply, a status describes the business object: a refund can be "pending".
    return not messages or messages == [data.get("message")]


def is_receipt(data: Any, messages: list[str]) -> bool:
    """Return whether `data` only acknowledges the message."""
    if isinstance(data, str):
        return bool(_RECEIPT_TEXT.fullmatch(data.strip()))
    if not isinstance(data, dict) or not _is_status_notice(data, messages):
        return False
    if is_in_progress(data):
        return True
    if isinstance(data.get("message"), str):
        return is_receipt(data["message"], [])
    return data.get("executionStarted") is True or data.keys() >= {"attempt", "request_id", "status"}  # n8n, Zapier


def is_completed(data: Any) -> bool:
    """Return whether `data` has the status of a completed job."""
    return _get_status(data) in _COMPLETED_STATUSES


def is_in_progress(data: Any) -> bool:
    """Return whether `data` has the status of an unfinished job."""
    return _get_status(data) in _IN_PROGRESS_STATUSES


def is_failure(data: Any, messages: list[str]) -> bool:
    """Return whether `data` reports that the agent failed to process the message."""
    if not isinstance(data, dict):
        return False
    is_unsuccessful = _get_status(data) in _FAILED_STATUSES or data.get("success") is False or data.get("ok") is False
    return _get_status(data) == "error" or (is_unsuccessful and _is_status_notice(data, messages))


def is_echo(data: Any, request_body: Any, messages: list[str]) -> bool:
    """Return whether `data` is `request_body`, either alone or wrapped as n8n's Webhook node wraps it."""
    data = data[0] if isinstance(data, list) and len(data) == 1 else data
    if not (isinstance(data, dict) and isinstance(request_body, dict) and request_body):
        return request_body is not None and data == request_body
    if data == request_body or not messages:
        return request_body.items() <= data.items() or data.get("body") == request_body
    return data.get("body") == request_body and all(text in request_body.values() for text in messages)


def guess_reply_path(data: Any, user_message: str = "", *, is_streamed: bool = False) -> str | None:
    """Return the JSONPath in `data` that most likely holds the agent's text, or None if there is no candidate."""
    leaves = [leaf for leaf in list_response_leaves(data, is_streamed=is_streamed) if isinstance(leaf[1], str)]
    candidates = [
        (path, text)
        for path, text in leaves
        if text.strip() and not is_html_page(text) and not _METADATA_KEY.search(path)
    ]
    if not candidates:
        return None
    path, _ = max([leaf for leaf in candidates if leaf[1] != user_message] or candidates, key=_score_leaf)
    # A list that also holds the user's message is the whole thread, and its last item is the reply.
    return path.replace("[*]", "[-1]") if user_message and (path, user_message) in leaves else path


def _score_leaf(leaf: tuple[str, str]) -> tuple[int, int]:
    path, text = leaf
    key = re.split(r"[.\[]", path.replace("[*]", "").lower())[-1]
    return max((-rank for rank, name in enumerate(_TEXT_KEYS) if name in key), default=-99), len(text.split())
