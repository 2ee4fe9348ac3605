"""The Anthropic Messages API."""

from typing import Any

from personagate.llm.backends.http import HttpBackend
from personagate.llm.backends.protocol import Choice, ModelResponse, get_token_counts, split_system_prompt

NATIVE_OPTIONS = frozenset(
    ["temperature", "top_p", "top_k", "thinking", "output_config", "stop_sequences", "metadata", "service_tier"]
)
_DEFAULT_MAX_TOKENS = 16_384  # The API requires a limit.
_CACHE_BREAKPOINT = frozendict(cache_control={"type": "ephemeral"})
# Structured outputs reject these keywords. The caller's parser enforces the limits.
_UNSUPPORTED_KEYWORDS = frozenset(["minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"])
_REFUSALS = frozendict(refusal="a content filter", model_context_window_exceeded="the context window is full")


class AnthropicBackend(HttpBackend):
    def build_path(self, base_path: str) -> str:
        return base_path.removesuffix("/v1/messages").removesuffix("/v1") + "/v1/messages"

    def build_headers(self, api_key: str) -> dict[str, str]:
        return {"x-api-key": api_key, "anthropic-version": "2023-06-01"}

    def build_body(self, request: dict[str, Any]) -> dict[str, Any]:
        system_prompt, messages = split_system_prompt(request["messages"])
        # A breakpoint on a prefix under the minimum is ignored without charge, so this estimate errs on the long side.
        min_cached_length = 3 * self.info.get("prompt_cache_min_tokens", 1024)
        # A cache write costs more than plain input, so only a conversation, whose next request extends it, gets one.
        if len(messages) > 1 and sum(len(message["content"]) for message in request["messages"]) >= min_cached_length:
            messages[-1] = messages[-1] | {"content": _mark_cached(messages[-1]["content"])}
        default_max_tokens = min(_DEFAULT_MAX_TOKENS, self.info.get("max_output_tokens") or _DEFAULT_MAX_TOKENS)
        default_max_tokens += self.options.get("thinking", {}).get("budget_tokens", 0)
        body = {"model": self.model_id, "max_tokens": request.get("max_tokens", default_max_tokens)}
        body |= {"messages": messages, **self.options}
        if system_prompt:
            body["system"] = _mark_cached(system_prompt) if len(system_prompt) >= min_cached_length else system_prompt
        if response_format := request.get("response_format"):
            output_format = {"type": "json_schema", "schema": _adapt_schema(response_format["json_schema"]["schema"])}
            body["output_config"] = body.get("output_config", {}) | {"format": output_format}
        return body

    def parse_response(self, data: Any) -> ModelResponse:
        stop_reason = data.get("stop_reason")
        text = "".join(block["text"] for block in data["content"] if block["type"] == "text")
        choice = Choice(
            "" if stop_reason == "schema_enforcement_failed" else text,  # The API says to discard that response.
            is_truncated=stop_reason == "max_tokens",
            refusal=_REFUSALS.get(stop_reason),
        )
        keys = "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
        uncached, output, cache_read, cache_write = get_token_counts(data.get("usage"), *keys)
        return ModelResponse([choice], uncached + cache_read + cache_write, output, cache_read, cache_write)


def _mark_cached(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text, **_CACHE_BREAKPOINT}]


def _adapt_schema(schema: dict[str, Any]) -> dict[str, Any]:
    adapted = {key: value for key, value in schema.items() if key not in _UNSUPPORTED_KEYWORDS}
    if "enum" in schema:
        adapted.pop("type", None)  # As the official SDK does.
    if "properties" in schema:
        adapted["properties"] = {name: _adapt_schema(value) for name, value in schema["properties"].items()}
        adapted["additionalProperties"] = False
    if "items" in schema:
        adapted["items"] = _adapt_schema(schema["items"])
    return adapted
