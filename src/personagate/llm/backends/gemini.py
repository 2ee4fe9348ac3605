"""The generateContent method of the Gemini API. It caches prompt prefixes without being asked."""

from typing import Any

from pydantic.alias_generators import to_camel

from personagate.llm.backends.http import HttpBackend
from personagate.llm.backends.protocol import Choice, ModelResponse, get_token_counts, split_system_prompt

NATIVE_OPTIONS = frozenset(["temperature", "top_p", "top_k", "seed", "thinking_config", "thinkingConfig"])
_FILTER_REASONS = frozenset(
    ["SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION", "MODEL_ARMOR"]
)


class GeminiBackend(HttpBackend):
    supports_choices = True

    def build_path(self, base_path: str) -> str:
        return f"{base_path or '/v1beta'}/models/{self.model_id}:generateContent"

    def build_headers(self, api_key: str) -> dict[str, str]:
        return {"x-goog-api-key": api_key}

    def build_body(self, request: dict[str, Any]) -> dict[str, Any]:
        system_prompt, messages = split_system_prompt(request["messages"])
        config = {"maxOutputTokens": request.get("max_tokens"), "candidateCount": request.get("n")}
        config = {key: value for key, value in config.items() if value}
        if response_format := request.get("response_format"):
            config["responseMimeType"] = "application/json"
            config["responseJsonSchema"] = response_format["json_schema"]["schema"]
        body: dict[str, Any] = {
            "contents": [
                {"role": "user" if message["role"] == "user" else "model", "parts": [{"text": message["content"]}]}
                for message in messages
            ],
            "generationConfig": config | {to_camel(name): value for name, value in self.options.items()},
        }
        if system_prompt:
            body["systemInstruction"] = {"parts": [{"text": system_prompt}]}
        return body

    def parse_response(self, data: Any) -> ModelResponse:
        keys = "promptTokenCount", "candidatesTokenCount", "thoughtsTokenCount", "cachedContentTokenCount"
        prompt, output, thoughts, cached = get_token_counts(data.get("usageMetadata"), *keys)
        choices = [_parse_candidate(candidate) for candidate in data.get("candidates") or []]
        # A blocked prompt has no candidates.
        choices = choices or [Choice("", refusal=f"a content filter ({data['promptFeedback']['blockReason']})")]
        return ModelResponse(choices, prompt, output + thoughts, cached)


def _parse_candidate(candidate: Any) -> Choice:
    finish_reason = candidate.get("finishReason")
    parts = (candidate.get("content") or {}).get("parts") or []
    return Choice(
        "".join(part.get("text") or "" for part in parts if not part.get("thought")),
        is_truncated=finish_reason == "MAX_TOKENS",
        refusal=f"a content filter ({finish_reason})" if finish_reason in _FILTER_REASONS else None,
    )
