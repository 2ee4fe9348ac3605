"""A concurrency limit that adapts to overload and, optionally, to latency."""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Collection

INITIAL_ADAPTIVE_LIMIT = 2
# A saturated service takes twice as long when the concurrency doubles, and an idle one takes as long as before.
_MAX_LOG_GROWTH = math.log(1.3)
_LATENCY_OFFSET = 0.02  # seconds; below this, differences are caused by our own event loop
_MAX_SAMPLES = 48  # for each limit


class ConcurrencyLimiter:
    """An async context manager that admits at most `limit` holders, in order of arrival.

    A fixed limiter starts at `max_concurrency`, halves on overload and regains one slot with each success. With
    `is_adaptive`, it starts low, doubles while latency stays flat, and falls back when latency rises.
    """

    def __init__(self, max_concurrency: int, *, is_adaptive: bool = False) -> None:
        self.limit = min(INITIAL_ADAPTIVE_LIMIT, max_concurrency) if is_adaptive else max_concurrency
        self.active_count = 0
        self._max_concurrency = max_concurrency
        self._is_adaptive = is_adaptive
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._decreased_at = 0.0
        self._limit_changes = deque([(0.0, self.limit)], maxlen=32)  # (monotonic time, limit)
        self._log_latencies: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_MAX_SAMPLES))
        self._sample_count = 0  # since the last change of the limit
        self._hold_windows = 0  # windows of samples to wait before the next increase
        self._saturation_count = 0

    async def __aenter__(self) -> None:
        if self.active_count < self.limit and not self._waiters:
            self.active_count += 1
            return
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self._admit_waiters()
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # the slot was granted just before the cancellation
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.active_count -= 1
        self._admit_waiters()

    def record_success(self, latency: float | None = None) -> None:
        """Record a request that has just been answered after `latency` seconds. Adaptation requires `latency`."""
        if not self._is_adaptive:
            self._set_limit(self.limit + 1)
        elif latency is not None:
            started_at = time.monotonic() - latency
            limit_at_start = next((limit for since, limit in reversed(self._limit_changes) if since <= started_at), 0)
            # Late samples still count for their own limit. Without them, its mean would hold only the fast requests.
            if limit_at_start:
                self._log_latencies[limit_at_start].append(math.log(latency + _LATENCY_OFFSET))
            if limit_at_start == self.limit:
                self._sample_count += 1
                self._adapt_limit()

    def record_overload(self, started_at: float) -> None:
        """Halve the limit, because the request that began at the monotonic time `started_at` met overload."""
        # A request that began before the last decrease is no evidence against the current limit.
        if started_at > self._decreased_at:
            self._decrease_limit(min(self.limit, self.active_count + 1) // 2, hold_windows=2)

    def _adapt_limit(self) -> None:
        window_count, remainder = divmod(self._sample_count, min(max(self.limit // 2, 2), 16))
        if remainder:
            return
        lower_limits = [limit for limit, samples in self._log_latencies.items() if limit < self.limit and samples]
        growth, margin = 0.0, 0.0
        if lower_limits:
            growth, margin = _compare_means(self._log_latencies[self.limit], self._log_latencies[max(lower_limits)])
        if growth - margin > _MAX_LOG_GROWTH:
            # Each probe of a saturated service delays its requests, so probes become rarer.
            self._saturation_count += 1
            lower_limit = max(lower_limits) if len(lower_limits) > 1 else max(lower_limits) // 2
            self._decrease_limit(lower_limit, hold_windows=2 ** min(self._saturation_count, 8))
            return
        can_grow = self.limit < self._max_concurrency and (self._waiters or self.active_count >= self.limit)
        # If noise leaves the comparison open, the next doubling makes a real effect large enough to detect.
        if can_grow and window_count > self._hold_windows and (growth <= _MAX_LOG_GROWTH or window_count >= 4):
            self._hold_windows = 0
            self._log_latencies.pop(min(self.limit * 2, self._max_concurrency), None)
            self._set_limit(self.limit * 2)

    def _decrease_limit(self, limit: int, hold_windows: int) -> None:
        self._decreased_at, self._hold_windows = time.monotonic(), hold_windows
        # Powers of two keep the samples on few limits, each twice the previous one.
        self._set_limit(2 ** (max(1, limit).bit_length() - 1) if self._is_adaptive else limit)

    def _set_limit(self, limit: int) -> None:
        self.limit, self._sample_count = max(1, min(limit, self._max_concurrency)), 0
        self._limit_changes.append((time.monotonic(), self.limit))
        self._admit_waiters()

    def _admit_waiters(self) -> None:
        while self._waiters and self.active_count < self.limit:
            if not (waiter := self._waiters.popleft()).done():
                self.active_count += 1
                waiter.set_result(None)


def _compare_means(samples: Collection[float], reference: Collection[float]) -> tuple[float, float]:
    """Return the mean of `samples` minus that of `reference`, and twice the standard error of that difference."""
    means = [sum(group) / len(group) for group in (samples, reference)]
    squares = sum(
        (value - mean) ** 2 for group, mean in zip((samples, reference), means, strict=True) for value in group
    )
    variance = squares / max(len(samples) + len(reference) - 2, 1)
    return means[0] - means[1], 2 * math.sqrt(variance * (1 / len(samples) + 1 / len(reference)))
