"""The interface between the model client and a backend.

The client describes a request in the form of the OpenAI chat API: `messages`, and optionally `response_format`, `n`
and `max_tokens`. Each backend translates that form and adds the model's configured options.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from personagate.config.settings import ModelSettings


@dataclass
class Choice:
    """One generated answer. `has_reasoning` is True if the server returned reasoning in a field of its own."""

    text: str
    is_truncated: bool = False
    refusal: str | None = None
    has_reasoning: bool = False


@dataclass
class ModelResponse:
    """At least one choice. `input_tokens` includes cache reads and writes; a count that was not reported is 0."""

    choices: list[Choice]
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class ModelBackend(Protocol):
    """Sends requests to one model. `supports_choices` is True if its API can return several choices."""

    supports_choices: bool

    async def send_request(self, request: dict[str, Any]) -> ModelResponse:
        """Send `request` once and return the response, or raise ProviderError."""


def get_request_options(model: ModelSettings) -> dict[str, Any]:
    """Return the request fields that the settings of `model` add."""
    return model.options if model.temperature is None else model.options | {"temperature": model.temperature}


def get_token_counts(usage: Any, *keys: str) -> list[int]:
    """Return the counts at `keys` of a `usage` object, which may be null, with 0 for each absent one."""
    return [int((usage or {}).get(key) or 0) for key in keys]


def split_system_prompt(messages: list[dict[str, str]]) -> tuple[str, list[dict[str, Any]]]:
    """Return the text of the system `messages` and the other messages, for APIs that take them separately."""
    system_prompt = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
    return system_prompt, [message for message in messages if message["role"] != "system"]
