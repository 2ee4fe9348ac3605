"""The stored conversation of one attempt."""

from functools import cached_property
from typing import Any, Literal, override

from pydantic import Field, model_validator

from personagate.common.redaction import FreeData, FreeText
from personagate.common.text import make_slug
from personagate.records.base import ModelUsage, Record, RecordPart, get_timestamp
from personagate.records.events import Attachment, Button, Event, Reasoning, list_visible_texts
from personagate.records.events import ToolCall as ToolCall

Ending = Literal[
    "done",
    "stuck",
    "looping",
    "turn_limit",
    "script_finished",
    "handoff",
    "imported",
    "agent_fault",
    "simulator_fault",
    "infrastructure_fault",
]
FaultSource = Literal["agent", "simulator", "infrastructure"]
FaultKind = Literal[
    # Infrastructure faults:
    "outage",  # HTTP 502, 503 or 504, or a reset connection.
    "unreachable",  # No connection could be opened.
    "rate_limit",  # HTTP 429.
    "setup",  # HTTP 401, 403 or 404, an acknowledgement without a reply, a foreign redirect, a failed precondition.
    "model",  # The simulator's model was unreachable.
    "stopped",  # The run stopped during the attempt; the manifest's `stop` has the reason.
    # Attributed to the agent if a scenario reproduces them while other requests succeed:
    "status",  # HTTP 500 or another unexpected status.
    "timeout",
    "empty",
    "no_reply",  # No value at the reply path.
    "error_reply",  # An error inside HTTP 200, a truncated stream or an oversized reply.
    "missing_button",  # Always the agent's: its reply lacks the button that the script clicks.
    # Simulator faults, which void the attempt:
    "role_swap",
    "leaked_notes",
    "invented_identifier",
    "quit_early",
    "withheld",
    "unreadable",
    "audited",  # The audit of a failed attempt quoted a mistake of the persona.
    "content",  # The simulator's model refused the content or length of the conversation. Never retried.
]
AGENT_FAULT_KINDS = frozenset({"status", "timeout", "empty", "no_reply", "error_reply"})


class Reply(RecordPart):
    """Everything that the agent returned for one message."""

    events: list[Event] = Field(default_factory=list)
    tools_visible: bool = False  # Any tool call would be among the events, so having none means that none was made.
    ends_conversation: bool = False  # `target.end_when` matched.
    data: FreeData = None  # The parsed response, for `data` checks.
    latency: float | None = None  # Seconds, as is `first_token`.
    first_token: float | None = None
    stubbed: list[FreeText] | None = None  # The only visible tools, if calls are observed through stubs alone.
    # From traces:
    handoffs: list[FreeText] | None = None
    steps: int | None = None
    tokens: int | None = None
    cost: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _convert_views(cls, data: Any) -> Any:
        """Accept `messages` and `tools` instead of `events`, as in format 1, which displayed the calls first."""
        if not isinstance(data, dict) or "events" in data or not ("messages" in data or "tools" in data):
            return data
        tools, messages = data.get("tools"), data.get("messages", [])
        if not isinstance(tools, list | None) or not isinstance(messages, list):
            raise ValueError('"messages" and "tools" must be lists')
        calls = [call | {"type": "tool_call"} if isinstance(call, dict) else call for call in tools or ()]
        events = [*calls, *({"type": "message", "text": text} for text in messages)]
        return data | {"events": events, "tools_visible": tools is not None}

    @property
    def messages(self) -> list[str]:
        """Everything that the user sees, in order: messages, cards, rows of buttons and attachments."""
        return list_visible_texts(self.events)

    @property
    def text(self) -> str:
        """The messages, joined by newlines."""
        return "\n".join(self.messages)

    @property
    def tools(self) -> list[ToolCall] | None:
        """The tool calls in order, or None if the agent does not expose them."""
        calls = [event for event in self.events if isinstance(event, ToolCall)]
        return calls if calls or self.tools_visible else None

    @property
    def buttons(self) -> list[Button]:
        return [event for event in self.events if isinstance(event, Button)]

    @property
    def reasoning(self) -> str:
        """The exposed reasoning, which is never part of `text`."""
        return "\n".join(event.text for event in self.events if isinstance(event, Reasoning))


class Turn(Reply):
    """A user message and its reply. A greeting has no user message, and in the first session it is turn 0."""

    number: int
    user: FreeText | None = None
    attachments: list[Attachment] = Field(default_factory=list)  # Sent by the user.
    clicked: bool = False  # `user` is the label of a button of the previous reply.
    new_session: bool = False  # This is the first turn of a session other than the first.
    step: int | None = None  # The index in `Scenario.steps`.

    @property
    def has_reply(self) -> bool:
        """Whether the agent sent a message or called a tool."""
        return any(not isinstance(event, Reasoning) for event in self.events)


class HistoryExchange(RecordPart):
    """An exchange of the scenario's `history`. The agent did not write its reply, so it is never scored."""

    user: FreeText | None = None
    agent: FreeText | None = None


class Fault(RecordPart):
    """An error that ended a conversation."""

    source: FaultSource = Field(alias="whose")
    kind: FaultKind
    detail: FreeText  # What was observed and, if there is one, the fix.
    turn: int | None = None
    probe_answered: bool | None = None  # Whether the agent answered another request right after the fault.


class AttemptRecord(Record):
    """A record of one attempt, numbered from 1. After a fault, the attempt is repeated with the next `retry`."""

    scenario: str
    attempt: int
    retry: int = 0

    @cached_property
    def key(self) -> str:
        """The identifier of the transcript within its run, used in file names, links and labels."""
        return f"{make_slug(self.scenario)}.{self.attempt}.{self.retry}"


class Transcript(AttemptRecord):
    """The turns of one conversation and how it ended."""

    format: int = 2
    session: str = ""
    later_sessions: list[str] = Field(default_factory=list)
    user_id: str = ""
    started: str = Field(default_factory=get_timestamp)
    history: list[HistoryExchange] = Field(default_factory=list)
    turns: list[Turn] = Field(default_factory=list)
    ending: Ending
    note: FreeText | None = None  # Details of the ending.
    fault: Fault | None = None
    retried: bool = Field(default=False, alias="replayed")  # Another transcript of this attempt follows.
    values: dict[str, FreeData] = Field(default_factory=dict)  # Such as "setup.order": "A-1".
    effects: dict[str, FreeData] = Field(default_factory=dict)  # Backend responses by call name.
    goal: str | None = None  # The goal of an imported conversation.
    source: str | None = None  # The origin of an imported conversation.
    usage: ModelUsage = Field(default_factory=ModelUsage, alias="spend")

    @classmethod
    @override
    def migrate_data(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        """Return format 1 `data` as format 2. Each turn converts its `messages` and `tools` when it is validated."""
        return data | {"format": 2}

    @property
    def step_turns(self) -> dict[int, int]:
        """The number of the last turn of each step that sent a message, by step index."""
        return {turn.step: turn.number for turn in self.turns if turn.step is not None}

    def to_json(self) -> dict[str, Any]:
        """Return the transcript as JSON data, with the `messages` and `tools` views added to each turn."""
        data = self.model_dump(mode="json")
        for turn, turn_data in zip(self.turns, data["turns"], strict=True):
            calls = [call.model_dump(mode="json", exclude={"type"}) for call in turn.tools or ()]
            turn_data |= {"messages": turn.messages, "tools": None if turn.tools is None else calls}
        return data
