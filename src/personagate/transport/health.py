"""Distinguishes a fault in one request from an outage of the whole service."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from personagate.transport.backoff import compute_backoff


class HealthMonitor:
    """Tracks the availability of one service.

    Args:
        probe: Sends a test request and returns whether the service responded.
        outage_timeout: Seconds of failed probes after which `is_down` is set permanently.
    """

    def __init__(self, probe: Callable[[], Awaitable[bool]], outage_timeout: float) -> None:
        self.last_response_at = 0.0
        self.is_down = False
        self._probe = probe
        self._outage_timeout = outage_timeout
        self._lock = asyncio.Lock()
        self._response_received = asyncio.Event()
        self._last_failure_at = 0.0

    def record_response(self) -> None:
        """Record a successful response, which also ends a wait between probes."""
        self.last_response_at = time.monotonic()
        self._response_received.set()

    async def check_available_since(self, since: float) -> bool:
        """Return whether the service kept responding to other requests after the monotonic time `since`.

        If it has not responded since then, all callers block until it recovers or `outage_timeout` expires.
        """
        async with self._lock:
            deadline, failure_count = time.monotonic() + self._outage_timeout, 0
            while self.last_response_at <= since and not self.is_down:
                if await self._probe():
                    self.record_response()
                elif self.last_response_at <= since:
                    self._last_failure_at = time.monotonic()
                    self.is_down = self._last_failure_at >= deadline
                    failure_count += 1
                    await self._wait_for_response(min(compute_backoff(failure_count), deadline - self._last_failure_at))
            return self._last_failure_at < since and not self.is_down

    async def _wait_for_response(self, timeout: float) -> None:
        self._response_received.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._response_received.wait(), timeout)
