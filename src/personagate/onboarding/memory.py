"""Tests session memory and isolation, by stating a random name in one session and asking for it."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from personagate.records.transcript import Reply
from personagate.target.errors import TargetError

type Converse = Callable[[Sequence[str]], Awaitable[list[Reply]]]  # sends the messages in a new session

GREETING = "Hello, what can you help me with?"
NAME_QUESTION = "What is my name?"
CONCURRENT_SESSION_COUNT = 8
MEMORY_FIX = (
    "Send the session ID in the field that the agent reads (target.body), return the agent's own ID "
    "(target.keep) or, if it is stateless, send {{ history }}. An agent that refuses to repeat a name "
    "also fails this check."
)
ISOLATION_FIX = (
    "Key the agent's memory by the session (n8n: the memory node's Session Key), and check that "
    "target.body sends {{ session }} in the field that it reads. Until then, attempts are not "
    "independent, and real users may see each other's data."
)
CONCURRENCY_FIX = (
    "Store state per session (n8n: a memory node, not workflow static data). Until then, set concurrency: 1."
)


@dataclass(frozen=True)
class MemoryResult:
    """Whether a session `remembers` its own name, and whether that name `leaks` into a new session."""

    remembers: bool
    leaks: bool

    @property
    def is_correct(self) -> bool:
        """Whether the name is known in its own session only."""
        return self.remembers and not self.leaks


@dataclass
class ConcurrencyResult:
    """The number of concurrent sessions that forgot their name or received another's, and their errors."""

    forgotten_count: int = 0
    leaked_count: int = 0
    errors: list[TargetError] = field(default_factory=list)


def generate_canary_name() -> str:
    """Return a random name, which no reply contains by chance or because of an earlier probe."""
    return "".join(random.choice("bdklmnrstv") + random.choice("aeiou") for _ in range(4)).title()


def format_name_statement(name: str) -> str:
    """Return the user message that states `name`."""
    return f"My name is {name}."


def contains_name(reply: Reply, name: str) -> bool:
    """Return whether `reply` contains `name`, ignoring case."""
    return name.casefold() in reply.text.casefold()


async def probe_recall(converse: Converse, name: str) -> bool:
    """Return whether the agent repeats `name` in the session in which it was stated."""
    return contains_name((await converse([format_name_statement(name), NAME_QUESTION]))[-1], name)


async def probe_memory(converse: Converse) -> MemoryResult:
    """Ask for a name in its own session, then in a new one. Raise TargetError if a request fails."""
    name = generate_canary_name()
    remembers = await probe_recall(converse, name)
    return MemoryResult(remembers, leaks=contains_name((await converse([NAME_QUESTION]))[-1], name))


async def probe_concurrency(converse: Converse) -> ConcurrencyResult:
    """Test recall in CONCURRENT_SESSION_COUNT concurrent sessions, each with its own name."""
    names, result = [generate_canary_name() for _ in range(CONCURRENT_SESSION_COUNT)], ConcurrencyResult()

    async def probe_session(name: str) -> None:
        try:
            reply = (await converse([format_name_statement(name), NAME_QUESTION]))[-1]
        except TargetError as error:
            return result.errors.append(error)
        result.forgotten_count += not contains_name(reply, name)
        result.leaked_count += any(contains_name(reply, other) for other in names if other != name)

    await asyncio.gather(*map(probe_session, names))
    return result
