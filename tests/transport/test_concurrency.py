"""The limiter against simulated services, on a virtual clock."""

import asyncio
import random
import selectors
import statistics
from types import SimpleNamespace
from typing import override

import pytest

from personagate.transport.concurrency import ConcurrencyLimiter


class VirtualClockSelector(selectors.SelectSelector):
    now = 1.0

    @override
    def select(self, timeout=None):
        self.now += timeout
        return []


@pytest.fixture
def simulate_service(monkeypatch):
    """Return the limit and the latency of each request to a service whose workers take about one second."""

    def run_simulation(worker_count, noise=0.0, seed=0):
        selector, generator, observations = VirtualClockSelector(), random.Random(seed), []
        loop = asyncio.SelectorEventLoop(selector)
        loop.time = lambda: selector.now
        monkeypatch.setattr("personagate.transport.concurrency.time", SimpleNamespace(monotonic=loop.time))
        limiter, workers = ConcurrencyLimiter(64, is_adaptive=True), asyncio.Semaphore(worker_count)

        async def send_request():
            async with limiter:
                await asyncio.sleep(0.001)
                started_at = loop.time()
                async with workers:
                    await asyncio.sleep(generator.lognormvariate(0, noise))
                observations.append((limiter.limit, loop.time() - started_at))
                limiter.record_success(observations[-1][1])

        async def send_requests():
            await asyncio.gather(*(send_request() for _ in range(400)))

        loop.run_until_complete(send_requests())
        loop.close()
        return zip(*observations, strict=True)

    return run_simulation


@pytest.mark.parametrize("noise", [0, 0.2, 0.5])
def test_limit_grows_to_maximum_while_latency_is_flat(simulate_service, noise):
    limits, _ = simulate_service(1000, noise)

    assert limits[0] == 2
    assert max(limits) == statistics.median(limits) == 64


def test_limit_falls_to_one_for_single_worker(simulate_service):
    limits, latencies = simulate_service(1)

    assert statistics.median(limits) == 1
    assert max(latencies) < 5


def test_limit_settles_near_worker_count(simulate_service):
    limits, _ = simulate_service(4, noise=0.2)

    assert 4 <= statistics.median(limits) <= 8


def test_cancelled_waiter_passes_its_slot_on():
    async def hold_slot(limiter):
        async with limiter:
            return limiter.active_count

    async def cancel_admitted_waiter():
        async with (limiter := ConcurrencyLimiter(1)):
            cancelled, remaining = (asyncio.create_task(hold_slot(limiter)) for _ in range(2))
            await asyncio.sleep(0)
        cancelled.cancel()
        return await asyncio.wait_for(remaining, 5)

    assert asyncio.run(cancel_admitted_waiter()) == 1
