"""Messages between the coordinator and the workers, sent through queues on the Dask scheduler."""

import pickle
from typing import Any, Literal

from distributed.protocol import to_serialize

HEARTBEAT_INTERVAL = 1.0  # seconds

type WorkerMessageKind = Literal[
    "register", "transcript", "verdict", "advance", "reserve", "settle", "notes", "heartbeat", "done"
]
type CoordinatorMessageKind = int | Literal["heartbeat", "quit"]  # an integer is the ID of the request being answered


def serialize_message(*fields: Any) -> Any:
    """Pickle `fields`. Messages contain secrets, and the scheduler logs plain ones at debug level."""
    return to_serialize(pickle.dumps(fields))


def deserialize_message(content: bytes) -> Any:
    """Return the fields of a message. Dask already unpickles data from its workers, so this extends no trust."""
    return pickle.loads(content)
