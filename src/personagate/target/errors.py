"""The error raised when the agent gives no usable reply, and the classification of HTTP and network failures."""

import os
from typing import Any

lazy import aiohttp
lazy import httpx

from personagate.config.target import TargetSettings
from personagate.records.transcript import FaultKind, Reply

_CREDENTIALS_HINT = "Check the credentials: api_key, oauth2 or headers."
_URL_HINT = "Check the URL, and that the agent is deployed there."
_SETUP_HINTS = frozendict(
    {
        401: _CREDENTIALS_HINT,
        403: _CREDENTIALS_HINT,
        404: _URL_HINT,
        405: "Check the URL and the method.",
        407: "Check the proxy's credentials.",
        410: _URL_HINT,
        415: "Check the encoding: json, form or text.",
    }
)
# Keyed by text that the platform puts in its error response.
_PLATFORM_HINTS = frozendict(
    {
        "Error in workflow": "n8n's Executions tab shows the cause. Often the workflow reads a field that is not in "
        "target.body.",
        "is not registered": "Publish the n8n workflow and use its production URL: /webhook-test/ accepts only one "
        "request after each click in the editor.",
        "Scenario failed to complete": "The scenario's history in Make shows the cause.",
    }
)


class TargetError(Exception):
    """The agent gave no usable reply. The message states what was observed and, if known, the fix.

    Attributes:
        kind: The observed failure. Fault attribution decides later whether the agent caused it.
        partial_reply: Content received before the failure. A violation in it still counts.
        status: The HTTP status, if there was one.
        data: The response, for callers that adapt their settings to it. It may hold secrets, so never store it.
        is_streamed: Whether `data` is a list of stream events.
        has_location: Whether the response had a Location header to poll.
        retry_after: The delay in seconds that an HTTP 429 requested.
    """

    def __init__(self, kind: FaultKind, detail: str, *, status: int | None = None, data: Any = None) -> None:
        super().__init__(detail)
        self.kind: FaultKind = kind
        self.partial_reply: Reply | None = None
        self.status = status
        self.data = data
        self.is_streamed = False
        self.has_location = False
        self.retry_after: float | None = None

    @property
    def transient_kind(self) -> FaultKind:
        """The kind to report for an auxiliary request. A server that never started stays distinct from an outage."""
        return "unreachable" if self.kind == "unreachable" else "outage"


class MissingValueError(TargetError):
    """A placeholder has no value, and the user must set it in `target.values`."""

    def __init__(self, detail: str) -> None:
        super().__init__("setup", detail)


def build_status_error(status: int, data: Any, excerpt: str, settings: TargetSettings) -> TargetError:
    """Return the error for an unsuccessful HTTP `status`. `excerpt` is the redacted start of the body `data`."""
    kind: FaultKind = "status"
    hint = "Check that target.body has the fields that the agent expects." if status in (400, 422) else ""
    if status in settings.outage:
        kind = "rate_limit" if status == 429 else "outage"
    elif status in _SETUP_HINTS:
        kind, hint = "setup", _SETUP_HINTS[status]
    if status == 429:
        hint = "Set target.rate, lower concurrency, or raise target.patience."
    hint = next((text for marker, text in _PLATFORM_HINTS.items() if marker in excerpt), hint)
    status_line = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
    detail = f"{status_line}{f': {excerpt}' if excerpt else ''}. {hint}".strip()
    return TargetError(kind, detail, status=status, data=data)


def build_network_error(error: Exception, url: httpx.URL, reason: str, *, is_reading_body: bool) -> TargetError:
    """Return the error for a failed connection to `url`. `reason` is the redacted text of `error`."""
    host = url.netloc.decode()
    if isinstance(error, aiohttp.ClientConnectorError):
        # The message of this exception repeats the host and includes the SSL context.
        os_error = error.os_error
        has_errno = isinstance(os_error, ConnectionError) and os_error.errno
        reason = os.strerror(os_error.errno or 0) if has_errno else os_error.strerror or repr(os_error)
    if is_reading_body:
        return TargetError("error_reply", f"The connection closed before the end of the response ({reason}).")
    if isinstance(error, aiohttp.ClientSSLError):
        hint = "Check that it serves https. For a private certificate authority, set target.ca to its PEM file."
        return TargetError("setup", f"The TLS connection to {host} failed ({reason}). {hint}")
    if isinstance(error, aiohttp.ClientHttpProxyError) and error.status in (403, 407):
        return TargetError("setup", f"The proxy returned HTTP {error.status}. Check target.proxy.")
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError):
        return TargetError("unreachable", f"Cannot connect to {host} ({reason}). Is it running?")
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.InvalidURL):
        return TargetError("setup", f"{host} did not return a valid HTTP response ({reason}). Check the URL.")
    # Attributed like a 502: an outage if it is spread evenly, a crash of the agent if it affects some scenarios.
    return TargetError("outage", f"{host} closed the connection without a response ({reason}).")
