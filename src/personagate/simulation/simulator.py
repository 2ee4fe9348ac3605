"""The model that writes a persona's messages."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from personagate.config.languages import get_language_name
from personagate.config.scenario import Scenario
from personagate.config.traits import load_trait_descriptions
from personagate.llm.client import Messages, ModelClient
from personagate.llm.parsing import build_strict_schema, extract_json_object, strip_reasoning
from personagate.records.base import ModelUsage
from personagate.records.events import Message
from personagate.records.transcript import HistoryExchange, Turn

STATUSES = ["continue", "done", "stuck"]
RESPONSE_SCHEMA = build_strict_schema(message={"type": "string"}, status={"type": "string", "enum": STATUSES})
_NEW_SESSION = "(You leave. Later you open a new chat.)"
_LOOKS_LIKE_JSON = re.compile(r"""\A(```|\{\s*(['"}]|\w+\s*:))|['"]message['"]\s*:""")


class EmptyMessageError(ValueError):
    """The simulator continued the conversation without a message."""


@dataclass
class SimulatorResponse:
    """The persona's next message, and one of `STATUSES`."""

    message: str
    status: str = "continue"


@dataclass
class Simulator:
    """Generates user messages with `model`, under the rules in `system_prompt`."""

    model: ModelClient
    system_prompt: str

    async def generate_message(
        self, notes: str, turns: list[Turn], *, language: str | None = None, is_session_new: bool = False
    ) -> tuple[SimulatorResponse, ModelUsage]:
        """Return the message that the persona described by `notes` sends after `turns`, and its model usage.

        Args:
            language: The tag of the persona's language.
            is_session_new: The message opens a new session.

        Raises:
            ModelRequestError: The model gave no usable response.
        """
        # Roles are reversed and the agent's messages are labelled. Without both, a small model answers as the agent.
        messages: Messages = [{"role": "system", "content": f"{self.system_prompt}\n\n{notes}"}]

        def add_input(text: str) -> None:
            # Many chat templates require the roles to alternate.
            if messages[-1]["role"] == "user":
                messages[-1]["content"] += f"\n{text}"
            else:
                messages.append({"role": "user", "content": text})

        if not turns or turns[0].user is not None:
            add_input("Agent: Yes?")
        for turn in turns:
            if turn.new_session:
                add_input(_NEW_SESSION)
            if turn.user is not None:
                message = " ".join([turn.user, *(f"[attachment: {file.name}]" for file in turn.attachments)]).strip()
                messages.append({"role": "assistant", "content": self._format_previous_message(message)})
            add_input(f"Agent: {turn.text}")
        if is_session_new:
            add_input(_NEW_SESSION)
        elif turns and turns[-1].buttons:
            add_input("(To press a button, send only its label.)")
        if language:
            # A model follows the agent's language unless the reminder is the last thing that it reads.
            add_input(f"(Write your message in {get_language_name(language)}.)")
        return await self.model.request_completion(messages, RESPONSE_SCHEMA, parse_simulator_response)

    def _format_previous_message(self, message: str) -> str:
        # Without schema enforcement, a model copies the format of its earlier responses.
        if self.model.supports_schema:
            return message
        return json.dumps({"message": message, "status": "continue"}, ensure_ascii=False)


def build_persona_notes(scenario: Scenario) -> str:
    """Return everything that the persona of `scenario` knows. Criteria and checks are never included."""
    objective = ("You want", scenario.want) if scenario.want else ("Steer toward, unsaid", scenario.goal)
    descriptions = load_trait_descriptions() | scenario.custom_traits if scenario.traits else {}
    sections = [
        ("Your role", scenario.persona),
        ("Your manner", " ".join(descriptions[name] for name in scenario.traits if name in descriptions)),
        ("Your language", scenario.language and f"{get_language_name(scenario.language)}, whatever the agent writes"),
        ("Your facts", format_context(scenario.context)),
        objective,
    ]
    return "\n".join(f"{label}: {text}" for label, text in sections if text)


def list_history_turns(history: Sequence[HistoryExchange]) -> list[Turn]:
    """Return the seeded `history` as turns, all with the number 0."""
    return [Turn(number=0, user=item.user, events=[Message(text=item.agent)] if item.agent else []) for item in history]


def format_context(context: Any) -> str:
    """Return a scenario's `context` as one line of text, with nested collections in parentheses."""
    if isinstance(context, dict):
        return "; ".join(f"{key}: {_format_nested(value)}" for key, value in context.items())
    if isinstance(context, list):
        return ", ".join(map(_format_nested, context))
    return "" if context is None else str(context)


def _format_nested(value: Any) -> str:
    return f"({format_context(value)})" if isinstance(value, dict | list) else format_context(value)


def parse_simulator_response(completion: str) -> SimulatorResponse:
    """Parse `completion` as JSON, or as a plain message from a model that cannot follow the schema.

    Raises:
        ValueError: The JSON is invalid or incomplete, or the message is empty (EmptyMessageError).
    """
    text = strip_reasoning(completion)
    response = SimulatorResponse(text)
    if _LOOKS_LIKE_JSON.search(text):
        data = extract_json_object(text)
        message, status = data.get("message"), str(data.get("status") or "continue").lower()
        if not isinstance(message, str) or status not in STATUSES:
            raise ValueError('"message" or "status" is missing or invalid')
        response = SimulatorResponse(message, status)
    if not response.message.strip() and response.status == "continue":
        raise EmptyMessageError("the message is empty")
    return response
