"""The retry policy for the transient failures of one model request."""

import asyncio
import time
from collections.abc import Awaitable, Callable

lazy from tenacity import AsyncRetrying, stop_after_attempt
lazy from tenacity.asyncio import retry_if_exception

from personagate.config.settings import ModelSettings
from personagate.llm.errors import ProviderError
from personagate.llm.failures import FailureKind, classify_failure
from personagate.transport.backoff import compute_backoff
from personagate.transport.concurrency import ConcurrencyLimiter
from personagate.transport.health import HealthMonitor

MAX_SERVER_ERRORS = 3
MAX_IDLE_WAITS = 8  # Consecutive rate-limit waits during which no other request succeeded.
MAX_TRIES = 60


class RetryPolicy:
    """The retry state of one request. `started_at` is the monotonic start time of its latest try."""

    def __init__(self, settings: ModelSettings, limiter: ConcurrencyLimiter, health: HealthMonitor) -> None:
        self.started_at = time.monotonic()
        self._settings = settings
        self._limiter = limiter
        self._health = health
        self._server_error_count = self._idle_wait_count = 0
        self._idle_seconds = self._delay = 0.0

    async def call_with_retries[T](self, send_request: Callable[[], Awaitable[T]]) -> T:
        """Return the result of `send_request`, or raise the ProviderError of its last try."""
        # The first try bypasses tenacity, whose setup would add a tenth to the CPU time of a conversation.
        try:
            return await send_request()
        except ProviderError as error:
            if not await self._should_retry(error):
                raise
        await asyncio.sleep(self._delay)
        retrying = AsyncRetrying(
            retry=retry_if_exception(self._should_retry),
            wait=lambda _: self._delay,
            stop=stop_after_attempt(MAX_TRIES),
            before=self._start_try,
            reraise=True,
        )
        return await retrying(send_request)

    def _start_try(self, _: object) -> None:
        if self._health.last_response_at > self.started_at:
            self._idle_wait_count, self._idle_seconds = 0, 0.0
        self.started_at = time.monotonic()

    async def _should_retry(self, error: BaseException) -> bool:
        if not isinstance(error, ProviderError) or not (kind := classify_failure(error)).is_transient:
            return False
        self._limiter.record_overload(self.started_at)
        if kind is FailureKind.RATE_LIMIT:
            self._idle_wait_count += 1
            delay = compute_backoff(self._idle_wait_count) if error.retry_after is None else error.retry_after
            self._idle_seconds += delay
            self._delay = delay + compute_backoff(0)
            return self._idle_wait_count <= MAX_IDLE_WAITS and self._idle_seconds <= self._settings.rate_limit_timeout
        self._delay = min(error.retry_after or compute_backoff(self._server_error_count), 16)
        self._server_error_count += 1
        await self._health.check_available_since(self.started_at)
        has_timed_out = time.monotonic() - self.started_at > self._settings.timeout
        return not (self._health.is_down or has_timed_out or self._server_error_count == MAX_SERVER_ERRORS)
