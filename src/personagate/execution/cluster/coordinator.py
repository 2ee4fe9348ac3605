"""One round on the cluster: submits a task for each shard, and handles their messages until all have ended."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from distributed import KilledWorker, Queue

from personagate.common.errors import BudgetExhaustedError, IncompleteError, PersonagateError, SetupError
from personagate.common.text import truncate_text
from personagate.execution.cluster import messages
from personagate.execution.cluster.tracker import ShardPayload, ShardTracker
from personagate.execution.cluster.worker import execute_shard
from personagate.execution.plan import RunPlan
from personagate.execution.runner import AttemptRunner

WORKER_TIMEOUT = 60  # seconds without a message from a shard
SHUTDOWN_TIMEOUT = 5  # seconds for workers to run teardown after an interrupt
VERSION_HINT = "Install the same version of personagate on the scheduler and every worker."


@dataclass
class WorkerHandle:
    """One execution of a shard's task. Dask starts another if its worker dies."""

    inbox: Any
    # By request ID: the task that holds a budget reservation, and the future that receives the actual cost.
    reservations: dict[int, tuple[asyncio.Task[None], asyncio.Future[float]]] = field(default_factory=dict)

    async def send_message(self, kind: messages.CoordinatorMessageKind, content: Any = None) -> None:
        with suppress(OSError, KeyError):  # a lost worker or scheduler is detected by its missing heartbeats
            await self.inbox.put(messages.serialize_message(kind, content))

    def release_resources(self) -> None:
        for task, _ in self.reservations.values():
            task.cancel()
        self.inbox.close()


class RoundCoordinator:
    """Executes `plan` once, with one Dask task for each entry of `payloads` (keyed by shard index)."""

    def __init__(
        self,
        client: Any,
        runner: AttemptRunner,
        tracker: ShardTracker,
        plan: RunPlan,
        payloads: dict[int, ShardPayload],
    ) -> None:
        self._client = client
        self._stop = runner.stop
        self._budget = runner.models.budget
        self._model_notes = runner.models.notes
        self._tracker = tracker
        self._plan = plan
        self._payloads = payloads
        self._queue_name = f"personagate-{uuid.uuid4().hex}"
        self._last_message_times = dict.fromkeys(payloads, time.monotonic())  # only shards that have not ended
        self._handles: dict[int, WorkerHandle] = {}
        self._dask_tasks: dict[int, Any] = {}
        self._has_registered_worker = self._is_shutting_down = False

    async def run_round(self, workers: Sequence[str]) -> None:
        """Run all shards, preferably one on each address in `workers`. Failures are recorded as a stop."""
        dispatcher = asyncio.create_task(self._dispatch_messages(workers))
        try:
            while self._last_message_times and not dispatcher.done():
                await asyncio.wait([dispatcher], timeout=messages.HEARTBEAT_INTERVAL)
                if not dispatcher.done():
                    await self._detect_failed_shards()
            if dispatcher.done():
                dispatcher.result()
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(SHUTDOWN_TIMEOUT):
                    await self._shut_down(dispatcher)
            dispatcher.cancel()
            for handle in self._handles.values():
                handle.release_resources()

    async def _shut_down(self, dispatcher: asyncio.Task[None]) -> None:
        """Stop the active workers, and save the records that are in transit."""
        self._is_shutting_down = True
        for handle in list(self._handles.values()):
            await handle.send_message("quit")
        if self._last_message_times:
            await asyncio.wait([dispatcher])

    async def _dispatch_messages(self, workers: Sequence[str]) -> None:
        try:
            queue = await Queue(self._queue_name, self._client)
            for shard in self._payloads:
                placement = {"workers": workers[shard - 1 : shard] or None, "allow_other_workers": bool(workers)}
                key = f"{self._queue_name}-{shard}"
                self._dask_tasks[shard] = self._client.submit(
                    execute_shard, self._queue_name, shard, key=key, **placement
                )
            while self._last_message_times:
                for message in await queue.get(batch=True) or [await queue.get()]:
                    await self._handle_message(*messages.deserialize_message(message))
            queue.close()
        except OSError as error:
            self._stop.request_stop(IncompleteError(f"The Dask scheduler was lost: {truncate_text(str(error), 200)}."))

    async def _detect_failed_shards(self) -> None:
        for shard, last_message_at in list(self._last_message_times.items()):
            task = self._dask_tasks.get(shard)
            if task and task.status == "error":
                self._end_shard(shard, _convert_task_error(shard, await task.exception()))
            elif time.monotonic() - last_message_at > WORKER_TIMEOUT:
                # A worker that cannot import the task exits without sending a message.
                hint = "" if self._has_registered_worker else f" See the workers' logs. {VERSION_HINT}"
                message = f"No worker has reported on shard {shard} for {WORKER_TIMEOUT} seconds.{hint}"
                self._end_shard(shard, IncompleteError(message))

    async def _handle_message(self, sender: str, shard: int, kind: messages.WorkerMessageKind, arguments: Any) -> None:
        if kind == "register":
            await self._register_worker(WorkerHandle(Queue(sender, self._client)), shard, *arguments)
        handle = self._handles.get(shard)
        if handle is None or handle.inbox.name != sender:
            return  # the sender was presumed dead, and its shard has been reassigned
        self._last_message_times[shard] = time.monotonic()
        match kind, arguments:
            case "transcript", [transcript]:
                self._tracker.save_transcript(transcript)
            case "verdict", [verdict]:
                self._tracker.save_verdict(verdict)
            case "advance", [usage]:
                self._tracker.advance_progress(sender, usage)
            case "reserve", [request_id, min_usd, max_usd]:
                actual_cost: asyncio.Future[float] = asyncio.get_running_loop().create_future()
                task = asyncio.create_task(self._reserve_budget(handle, request_id, min_usd, max_usd, actual_cost))
                handle.reservations[request_id] = task, actual_cost
            case "settle", [request_id, usd]:
                handle.reservations.pop(request_id)[1].set_result(usd)
            case "notes", [notes]:
                self._model_notes += notes
            case "heartbeat", _:
                await handle.send_message("heartbeat", self._stop.error)
            case "done", [error]:
                self._end_shard(shard, error)
                for other_handle in list(self._handles.values()) if error else ():
                    await other_handle.send_message("heartbeat", error)

    async def _register_worker(self, handle: WorkerHandle, shard: int, request_id: int, worker_version: str) -> None:
        self._has_registered_worker = True
        if previous_handle := self._handles.pop(shard, None):
            self._tracker.progress.note(f"A worker was lost. Another worker resumes shard {shard}.")
            await previous_handle.send_message("quit")
            previous_handle.release_resources()
        if worker_version != (local_version := version("personagate")):
            message = f"A worker has personagate {worker_version}, not {local_version}. {VERSION_HINT}"
            self._stop.request_stop(SetupError(message))
        if shard in self._last_message_times and not (self._stop.is_halted or self._is_shutting_down):
            self._handles[shard] = handle
            await handle.send_message(request_id, self._tracker.build_assignment(self._payloads[shard], self._plan))
        else:
            self._last_message_times.pop(shard, None)
            await handle.send_message("quit")
            handle.release_resources()

    async def _reserve_budget(
        self, handle: WorkerHandle, request_id: int, min_usd: float, max_usd: float, actual_cost: asyncio.Future[float]
    ) -> None:
        assert self._budget  # workers request reservations only if the settings have a budget
        try:
            async with self._budget.reserve(min_usd, max_usd) as reservation:
                reservation.spent = reservation.usd  # if the worker dies, its call may still be billed
                await handle.send_message(request_id, (reservation.usd, self._budget.spent))
                reservation.spent = await actual_cost
        except BudgetExhaustedError:
            await handle.send_message(request_id, (None, self._budget.spent))

    def _end_shard(self, shard: int, error: PersonagateError | None) -> None:
        self._last_message_times.pop(shard, None)
        if handle := self._handles.pop(shard, None):
            handle.release_resources()
        self._stop.request_stop(error)


def _convert_task_error(shard: int, error: BaseException) -> PersonagateError:
    if isinstance(error, KilledWorker):
        return IncompleteError(f"Dask abandoned shard {shard} after repeated worker deaths.")
    return SetupError(f"The cluster cannot run personagate: {truncate_text(repr(error))}. {VERSION_HINT}")
