"""The OpenAI chat completions API, which OpenRouter, vLLM, Ollama and llama.cpp also serve."""

from typing import Any

from personagate.common.text import to_text
from personagate.llm.backends.http import HttpBackend
from personagate.llm.backends.protocol import Choice, ModelResponse, get_token_counts
from personagate.llm.errors import ProviderError


class OpenAIChatBackend(HttpBackend):
    supports_choices = True

    def build_path(self, base_path: str) -> str:
        return base_path.removesuffix("/chat/completions") + "/chat/completions"

    def build_body(self, request: dict[str, Any]) -> dict[str, Any]:
        body = {"model": self.model_id, **request}
        # OpenAI's reasoning models reject `max_tokens`, which is the only name that some other servers accept.
        if "max_tokens" in body and (
            self.info.get("litellm_provider") == "openai" or self.url.host == "api.openai.com"
        ):
            body["max_completion_tokens"] = body.pop("max_tokens")
        return body | self.options

    def parse_response(self, data: Any) -> ModelResponse:
        return parse_chat_response(data)


class OllamaBackend(OpenAIChatBackend):
    """Ollama's base URL is conventionally written without the /v1 of its chat API."""

    def build_path(self, base_path: str) -> str:
        return base_path.removesuffix("/api/chat").removesuffix("/v1") + "/v1/chat/completions"


def parse_chat_response(data: Any) -> ModelResponse:
    """Return the response in the chat completion `data`, or raise ProviderError if a choice reports an error."""
    if not data["choices"]:
        raise ValueError("no choices")
    usage = data.get("usage") or {}
    return ModelResponse(
        [_parse_choice(choice) for choice in data["choices"]],
        *get_token_counts(usage, "prompt_tokens", "completion_tokens"),
        *get_token_counts(usage.get("prompt_tokens_details"), "cached_tokens", "cache_write_tokens"),
    )


def _parse_choice(choice: Any) -> Choice:
    finish_reason = choice.get("finish_reason")
    if finish_reason == "error" or choice.get("error"):
        raise ProviderError(200, to_text({"error": choice.get("error") or "finish_reason is error"}))
    message = choice["message"]
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text") or "" for part in content if part.get("type", "text").endswith("text"))
    return Choice(
        str(content),
        is_truncated=finish_reason == "length",
        refusal=message.get("refusal") or ("a content filter" if finish_reason == "content_filter" else None),
        has_reasoning=bool(message.get("reasoning_content") or message.get("reasoning")),
    )
