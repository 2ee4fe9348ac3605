import asyncio

import pytest

from personagate.common.concurrency import run_worker_pool


def test_pool_processes_every_item_within_worker_count():
    active, active_counts, processed = set(), [], []

    async def process_item(item):
        active.add(item)
        active_counts.append(len(active))
        for _ in range(10):
            await asyncio.sleep(0)
        active.remove(item)
        processed.append(item)

    asyncio.run(run_worker_pool(range(20), process_item, 3))

    assert sorted(processed) == list(range(20))
    assert max(active_counts) == 3


def test_pool_raises_first_error_unwrapped_and_cancels_other_workers():
    async def process_item(item):
        if item == 1:
            raise KeyError(item)
        await asyncio.Event().wait()

    with pytest.raises(KeyError):
        asyncio.run(run_worker_pool(range(20), process_item, 3))
