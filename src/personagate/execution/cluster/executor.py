"""The Dask executor, which splits each plan into one shard per worker."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

lazy from distributed import Client

from personagate.common.errors import SetupError
from personagate.common.text import format_count, truncate_text
from personagate.execution.cluster.tracker import ShardPayload, ShardTracker
from personagate.execution.executor import ScenarioCallback
from personagate.execution.plan import RunPlan, assign_shards
from personagate.execution.runner import AttemptRunner
lazy from personagate.execution.cluster.coordinator import WORKER_TIMEOUT, RoundCoordinator

ADDRESS_HINT = "Pass the address that `dask scheduler` prints, such as tcp://HOST:8786."


@dataclass
class ClusterExecutor:
    """Executes attempts on the workers of `client`. `runner` supplies the shared budget and stop state."""

    client: Any
    payload: ShardPayload
    runner: AttemptRunner
    tracker: ShardTracker
    round_lock: asyncio.Lock  # the limits on concurrency and rate are divided within one round

    async def execute_plan(self, plan: RunPlan, on_scenario_finished: ScenarioCallback | None = None) -> None:
        async with self.round_lock:
            await self._execute_round(plan)

    async def _execute_round(self, plan: RunPlan) -> None:
        remaining_ids = self.tracker.begin_round(plan)
        if not remaining_ids:
            return
        workers, concurrency = await self._list_workers(), self.runner.settings.max_concurrency
        ids_by_shard: dict[int, set[str]] = {}
        for scenario_id, shard in assign_shards(
            plan.scenarios.values(), max(1, min(len(workers), concurrency))
        ).items():
            if scenario_id in remaining_ids:
                ids_by_shard.setdefault(shard, set()).add(scenario_id)
        shard_concurrency, remainder = divmod(concurrency, len(ids_by_shard))
        payloads = {
            shard: self.payload.select_shard(scenario_ids, shard_concurrency + (index < remainder), len(ids_by_shard))
            for index, (shard, scenario_ids) in enumerate(ids_by_shard.items())
        }
        self.tracker.progress.note(f"Running {format_count(len(payloads), 'shard')} on the cluster.")
        await RoundCoordinator(self.client, self.runner, self.tracker, plan, payloads).run_round(workers)

    async def _list_workers(self) -> list[str]:
        try:
            return sorted(await self.client.nthreads())
        except OSError:
            return []  # the round reports the lost scheduler


@asynccontextmanager
async def connect_cluster(address: str) -> AsyncIterator[Any]:
    """Yield an asynchronous Dask client once the scheduler at `address` has a worker.

    Raises:
        SetupError: Dask is not installed, no scheduler responds, or no worker joins within `WORKER_TIMEOUT` seconds.
    """
    if find_spec("distributed") is None:
        raise SetupError("--cluster needs an extra. In a clone: pip install '.[cluster]'")
    if not address.strip():
        raise SetupError(f"--cluster is empty. {ADDRESS_HINT}")
    # Dask logs tracebacks for errors that are reported here as messages.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)
    try:
        client = await Client(address, asynchronous=True, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        detail = truncate_text(str(error), 200)
        raise SetupError(f'--cluster "{address}": no Dask scheduler responds ({detail}). {ADDRESS_HINT}') from None
    try:
        try:
            await client.wait_for_workers(1, timeout=WORKER_TIMEOUT)
        except TimeoutError:
            raise SetupError(f'--cluster "{address}" has no worker. Start one with: dask worker {address}') from None
        yield client
    finally:
        await client.close()
