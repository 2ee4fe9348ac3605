"""Executes a shard on a Dask worker. The worker stores nothing: it sends each record to the coordinator."""

import asyncio
import itertools
import sys
import threading
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Queue, get_client, secede

from personagate.common.errors import IncompleteError, PersonagateError
from personagate.execution.cluster import messages
from personagate.execution.cluster.tracker import ShardAssignment
from personagate.execution.executor import LocalExecutor
from personagate.execution.modules import unload_project_modules
from personagate.execution.progress import Progress
from personagate.execution.stop import StopController
from personagate.llm.budget import Budget, Reservation
from personagate.records.base import ModelUsage
from personagate.records.transcript import Transcript
from personagate.records.verdict import Verdict

MAX_MISSED_HEARTBEATS = 15  # after this many, the coordinator is presumed dead
SEND_TIMEOUT = 60  # seconds


def execute_shard(queue_name: str, shard: int) -> None:
    """Execute `shard` as a Dask task, reporting to the queue `queue_name`.

    Dask displays a task's arguments and exceptions, so neither contains project data. Dask also restarts the task if
    its worker dies, so the task requests its remaining work from the coordinator.
    """
    client = get_client()
    secede()  # frees the worker's thread, so that a reassigned shard does not queue behind this one
    inbox = Queue(f"{queue_name}-{uuid.uuid4().hex}", client)
    connection = CoordinatorConnection(Queue(queue_name, client), inbox, shard)
    stop_error: PersonagateError | None
    try:
        stop_error = asyncio.run(connection.run_shard())  # a Dask task is the entry point of its thread
    except asyncio.CancelledError:
        stop_error = IncompleteError(f"The worker of shard {shard} was disconnected.")
    except PersonagateError as error:
        stop_error = type(error)(f"On the worker of shard {shard}: {error}")
    except Exception as error:
        stop_error = IncompleteError(f"The worker of shard {shard} failed: {error!r}.")
    connection.close_queues(stop_error)


class CoordinatorConnection(Progress):
    """A worker's connection to the coordinator. It sends to `outbox` and receives from `inbox`."""

    def __init__(self, outbox: Any, inbox: Any, shard: int) -> None:
        self.request_ids = itertools.count()
        self._outbox = outbox
        self._inbox = inbox
        self._shard = shard
        self._pending_responses: dict[int, asyncio.Future[Any]] = {}
        self._missed_heartbeats = 0
        self._stop = StopController()

    def send_message(self, kind: messages.WorkerMessageKind, *arguments: Any) -> None:
        """Block until the scheduler has the message, so that it survives the death of this worker."""
        message = messages.serialize_message(self._inbox.name, self._shard, kind, arguments)
        self._outbox.put(message, callback_timeout=SEND_TIMEOUT)

    async def send_request(self, kind: messages.WorkerMessageKind, request_id: int, *arguments: Any) -> Any:
        """Send a message, and return the coordinator's response to `request_id`."""
        self._pending_responses[request_id] = response = asyncio.get_running_loop().create_future()
        self.send_message(kind, request_id, *arguments)
        return await response

    def advance(self, usage: ModelUsage, /) -> None:
        self.send_message("advance", usage)

    async def run_shard(self) -> PersonagateError | None:
        """Request an assignment, execute it in a temporary directory, and return the stop error, if any."""
        task = asyncio.current_task()
        assert task
        threading.Thread(target=self._read_inbox, args=(task,), daemon=True).start()
        heartbeat_task = asyncio.create_task(self._send_heartbeats(task))
        try:
            assignment = await self.send_request("register", next(self.request_ids), version("personagate"))
            with TemporaryDirectory(prefix="personagate-", ignore_cleanup_errors=True) as directory:
                try:
                    return await self.execute_assignment(assignment, Path(directory))
                finally:
                    unload_project_modules(Path(directory))
                    sys.path[:] = [entry for entry in sys.path if not entry.startswith(directory)]
        finally:
            heartbeat_task.cancel()

    async def execute_assignment(self, assignment: ShardAssignment, root: Path) -> PersonagateError | None:
        """Execute `assignment` with `root` as the project directory, and return the stop error, if any."""
        async with assignment.payload.open_runner(root) as runner:
            if runner.models.budget:
                runner.models.budget = RemoteBudget(runner.models.budget.limit, self)
            runner.stop.request_stop(self._stop.error)  # a stop may have arrived while the runner was opening
            self._stop = runner.stop
            executor = LocalExecutor(
                runner, RemoteRecordSink(assignment, self), assignment.pending, self, assignment.payload.max_concurrency
            )
            await executor.execute_plan(assignment.plan)
            self.send_message("notes", runner.models.notes)
            return runner.stop.error

    def close_queues(self, stop_error: PersonagateError | None) -> None:
        """Report the end of the shard, and end the thread that reads the inbox."""
        with suppress(OSError):  # the scheduler is unreachable
            self.send_message("done", stop_error)
            self._inbox.put(messages.serialize_message("quit", None), callback_timeout=SEND_TIMEOUT)
        self._outbox.close()
        self._inbox.close()

    async def _send_heartbeats(self, task: asyncio.Task[Any]) -> None:
        # Counted, not timed: a slow import that blocks this event loop must not look like a dead coordinator.
        with suppress(OSError):
            while self._missed_heartbeats < MAX_MISSED_HEARTBEATS:
                await asyncio.sleep(messages.HEARTBEAT_INTERVAL)
                self._missed_heartbeats += 1
                self.send_message("heartbeat")
        task.cancel()

    def _read_inbox(self, task: asyncio.Task[Any]) -> None:
        kind = None
        with suppress(Exception):  # a lost scheduler is detected by missed heartbeats; a closed loop needs no messages
            while kind != "quit":
                kind, content = messages.deserialize_message(self._inbox.get())
                task.get_loop().call_soon_threadsafe(self._handle_message, task, kind, content)

    def _handle_message(self, task: asyncio.Task[Any], kind: messages.CoordinatorMessageKind, content: Any) -> None:
        self._missed_heartbeats = 0
        if kind == "quit":
            task.cancel()
        elif kind == "heartbeat":
            self._stop.request_stop(content)
        elif not (response := self._pending_responses.pop(kind)).done():
            response.set_result(content)


class RemoteBudget(Budget):
    """Reserves the cost of each model call from the coordinator's budget, which all workers share."""

    def __init__(self, limit: float, connection: CoordinatorConnection) -> None:
        super().__init__(limit)
        self._connection = connection

    @asynccontextmanager
    async def reserve(self, min_usd: float, max_usd: float) -> AsyncIterator[Reservation]:
        request_id, reservation = next(self._connection.request_ids), Reservation(0)
        try:
            granted_usd, self.spent = await self._connection.send_request("reserve", request_id, min_usd, max_usd)
            if granted_usd is None:
                raise self.build_exhausted_error()
            reservation.usd = granted_usd
            yield reservation
        finally:
            self._connection.send_message("settle", request_id, reservation.spent)


class RemoteRecordSink:
    """A `RecordSink` that reads from an assignment and writes to the coordinator."""

    def __init__(self, assignment: ShardAssignment, connection: CoordinatorConnection) -> None:
        self.scenarios = assignment.stored_scenarios
        self._unscored_records = assignment.unscored_records
        self._connection = connection

    def save_transcript(self, transcript: Transcript) -> None:
        self._connection.send_message("transcript", transcript)

    def save_verdict(self, verdict: Verdict) -> None:
        self._connection.send_message("verdict", verdict)

    def read_transcript(self, key: str) -> Transcript:
        return self._unscored_records[key][0]

    def read_verdict(self, key: str) -> Verdict | None:
        return self._unscored_records[key][1] if key in self._unscored_records else None
