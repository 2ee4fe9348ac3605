"""Classifies providers' errors. Providers have no common error codes, so this module alone reads their text."""

import re
from enum import Enum, auto

import httpx

from personagate.llm.errors import ProviderError
from personagate.transport.client import parse_retry_after

_QUOTA = re.compile(
    r"insufficient_quota|credit balance|billing_hard_limit|budget has been|reached your .{0,30}usage limit", re.I
)
_OVERLOAD = re.compile(r"overloaded|experiencing high demand", re.I)
_INVALID_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)", re.I)
_SCHEMA = re.compile(r"response_format|output_config|json.?schema|grammar", re.I)
_FILTER = re.compile(
    r"content(?!-security).{0,12}(filter|policy)|invalid_prompt|requires moderation|(input|prompt) was flagged"
    r"|flagged_input|content violates",
    re.I,
)
_LENGTH = re.compile(
    r"context.{0,12}(length|size|window)|(?<!took )(?<!taking )too long|max_tokens_exceeded|token count.{0,30}exceeds",
    re.I,
)
# Faults of this machine that no retry repairs. litellm reports them as HTTP 500.
_LOCAL_SETUP = re.compile(r"CERTIFICATE_VERIFY_FAILED|WRONG_VERSION_NUMBER|No module named|Missing boto3")
_EMBEDDED_STATUS = re.compile(r'"(?:code|status)":\s*"?([45]\d\d)\b')
_RETRY_DELAY = re.compile(r'retryDelay\\?":\s*\\?"(\d+(?:\.\d+)?)s')  # Google's RetryInfo; litellm may escape it.


class FailureKind(Enum):
    RATE_LIMIT = auto()  # Or overload: the provider is up and asks for less traffic.
    SERVER = auto()
    QUOTA = auto()
    AUTHENTICATION = auto()
    ADDRESS = auto()
    LOCAL_SETUP = auto()
    CONTENT = auto()
    INVALID_REQUEST = auto()

    @property
    def is_transient(self) -> bool:
        return self in (FailureKind.RATE_LIMIT, FailureKind.SERVER)


def classify_failure(error: ProviderError) -> FailureKind:
    """Return the cause of `error`."""
    status, text = error.status, str(error)
    if (status is None or (status == 500 and "litellm." in text)) and _LOCAL_SETUP.search(text):
        return FailureKind.LOCAL_SETUP
    if status is None:
        return FailureKind.SERVER
    # A gateway that has already sent its headers puts the real status in the body.
    if status == 200 and '"error"' in text and (embedded := _EMBEDDED_STATUS.search(text)):
        status = int(embedded[1])
    # A moderation error quotes the conversation, which could match any other pattern.
    if status in (200, 400, 403, 422) and _FILTER.search(text):
        return FailureKind.CONTENT
    if status == 402 or _QUOTA.search(text):
        return FailureKind.QUOTA
    is_server_error = status >= 500 or status in (408, 409, 424, 498, 499) or (status == 200 and '"error"' in text)
    if status in (429, 529) or (is_server_error and _OVERLOAD.search(text)):
        return FailureKind.RATE_LIMIT
    if status == 413 or (status in (200, 400, 422, 500) and _LENGTH.search(text)):
        return FailureKind.CONTENT
    if is_server_error:
        return FailureKind.SERVER
    if status in (401, 403) or _INVALID_KEY.search(text):
        return FailureKind.AUTHENTICATION
    return FailureKind.INVALID_REQUEST if status in (400, 415, 422) else FailureKind.ADDRESS


def mentions_schema(error: ProviderError) -> bool:
    """Return whether `error` names the response schema. Some servers report an uncompilable one as HTTP 500."""
    return bool(_SCHEMA.search(str(error)))


def parse_retry_delay(headers: httpx.Headers, body: str) -> float | None:
    """Return the delay in seconds that the `headers` or the `body` of an error response request, if any."""
    if re.fullmatch(r"\d+(\.\d+)?", milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    match = _RETRY_DELAY.search(body)
    return float(match[1]) if match else parse_retry_after(headers)
