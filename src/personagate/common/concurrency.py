"""Task groups and worker pools that raise plain exceptions."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from itertools import chain, islice
lazy import asyncio


@asynccontextmanager
async def open_task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Yield a TaskGroup that raises its first exception instead of an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def run_worker_pool[T](
    items: Iterable[T], process_item: Callable[[T], Awaitable[object]], worker_count: int
) -> None:
    """Await `process_item` for each of `items`, at most `worker_count` at a time.

    `items` is consumed lazily and in order. The first exception cancels the other workers and is raised.
    """
    queue = iter(items)

    async def run_worker(first_item: T) -> None:
        for item in chain([first_item], queue):
            await process_item(item)

    async with open_task_group() as group:
        for first_item in islice(queue, worker_count):
            group.create_task(run_worker(first_item))
            await asyncio.sleep(0)  # The first requests are sent while later workers are being created.
