"""The deadline of a turn, and the rate limiting whose delays do not count against it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from personagate.target.errors import TargetError
from personagate.transport.backoff import compute_backoff


class TurnTimer:
    """Measures the latency of the agent, and extends `timeout` by any time that is excluded from it."""

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self.rate_limited_seconds = 0.0  # total delay caused by HTTP 429 responses
        self._timeout = timeout
        self._started_at = monotonic()

    @property
    def elapsed(self) -> float:
        return monotonic() - self._started_at

    async def sleep_untimed(self, seconds: float) -> None:
        """Sleep for `seconds` without advancing `elapsed` or approaching the deadline."""
        deadline, paused_at = self._timeout.when() or 0.0, monotonic()
        self._timeout.reschedule(None)
        await asyncio.sleep(seconds)
        paused_seconds = monotonic() - paused_at
        self._started_at += paused_seconds
        self._timeout.reschedule(deadline + paused_seconds)

    def rewind_to(self, elapsed: float) -> None:
        """Reset the timer to the earlier reading `elapsed`, and extend the deadline by the difference."""
        excluded_seconds = self.elapsed - elapsed
        self._started_at += excluded_seconds
        self._timeout.reschedule((self._timeout.when() or 0.0) + excluded_seconds)


@asynccontextmanager
async def enforce_deadline(seconds: float) -> AsyncIterator[TurnTimer]:
    """Yield a timer, and raise a "timeout" TargetError if the block takes longer than `seconds` on it."""
    try:
        async with asyncio.timeout(seconds) as timeout:
            yield TurnTimer(timeout)
    except TimeoutError:
        raise TargetError("timeout", f"No complete reply within {seconds:g} s, the limit in target.timeout.") from None


class RateLimiter:
    """Spaces the requests of all conversations with one host. An HTTP 429 delays all of them."""

    def __init__(self, rate_limit_timeout: float) -> None:
        self._rate_limit_timeout = rate_limit_timeout
        self._blocked_until = 0.0
        self._next_slot_at = 0.0
        self._first_rejection_at: float | None = None
        self._rejection_count = 0  # consecutive delays

    async def wait_for_slot(self, timer: TurnTimer, rate: float | None = None) -> bool:
        """Wait until a request may be sent, at most `rate` a second. Return whether there was a delay."""
        was_delayed = False
        while True:
            now = monotonic()
            send_at = max(now, self._blocked_until, self._next_slot_at if rate else 0)
            if rate:
                self._next_slot_at = send_at + 1 / rate
            if send_at > now:
                was_delayed = True
                await timer.sleep_untimed(send_at - now)
            if self._blocked_until <= send_at:  # otherwise another 429 arrived during the sleep
                return was_delayed

    def record_acceptance(self) -> None:
        """Record any response other than HTTP 429."""
        self._first_rejection_at, self._rejection_count = None, 0

    def record_rejection(self, timer: TurnTimer, retry_after: float | None) -> bool:
        """Record an HTTP 429. Return False if the next delay would exceed `rate_limit_timeout` seconds."""
        now = monotonic()
        if now >= self._blocked_until:  # requests that were in flight together count once
            self._rejection_count += 1
        backoff = compute_backoff(min(self._rejection_count, 6))
        delay = backoff if retry_after is None else max(retry_after, backoff / 16)  # no busy loop on "Retry-After: 0"
        # If the host rejects every request, the timeout expires once, not once for each attempt.
        self._first_rejection_at = self._first_rejection_at or now
        if max(timer.rate_limited_seconds, now - self._first_rejection_at) + delay > self._rate_limit_timeout:
            return False
        timer.rate_limited_seconds += delay
        self._blocked_until = max(self._blocked_until, now + delay)
        return True
