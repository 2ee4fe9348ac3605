"""Errors of a single model request. Other requests to the same model may still succeed."""

from personagate.common.errors import PersonagateError
from personagate.records.base import ModelUsage


class ModelRequestError(PersonagateError):
    """A request produced no usable response. `usage` is what its tries were billed."""

    exit_code = 3

    def __init__(self, message: str, usage: ModelUsage | None = None) -> None:
        super().__init__(message)
        self.usage = usage or ModelUsage()


class TransientModelError(ModelRequestError):
    """The model was unreachable for this request, on every try."""


class InvalidResponseError(ModelRequestError):
    """The model responded, but the response could not be parsed."""


class RequestRefusedError(ModelRequestError):
    """The provider rejects this request because of its content: it is too long, or filtered."""


class ProviderError(Exception):
    """One try of a request failed. `status` is None without an HTTP response; `retry_after` is in seconds."""

    def __init__(self, status: int | None, detail: str, retry_after: float | None = None) -> None:
        super().__init__(f"HTTP {status}: {detail}" if status else detail)
        self.status = status
        self.retry_after = retry_after
