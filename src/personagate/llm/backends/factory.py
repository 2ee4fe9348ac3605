"""Selects the backend for a model name: a direct one where it exists, else litellm."""

from collections.abc import Mapping
from dataclasses import dataclass

import httpx

from personagate.common.errors import SetupError
from personagate.config.settings import ModelSettings
from personagate.llm.backends import anthropic_messages, gemini
from personagate.llm.backends.credentials import build_missing_key_error, find_variable, validate_api_key
from personagate.llm.backends.decision import DecisionBackend
from personagate.llm.backends.http import HttpBackend
from personagate.llm.backends.openai_chat import OllamaBackend, OpenAIChatBackend
from personagate.llm.backends.protocol import ModelBackend
from personagate.llm.prices import get_model_info
from personagate.transport.client import HttpClient
lazy from personagate.llm.backends.litellm_adapter import LitellmBackend


@dataclass(frozen=True)
class Provider:
    """A provider with a direct backend. The variable names are litellm's."""

    backend: type[HttpBackend]
    default_url: str
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    # The options that the API takes as they are; None for all. litellm translates any others.
    native_options: frozenset[str] | None = None


_OLLAMA = Provider(
    OllamaBackend,
    "http://localhost:11434",
    ("OLLAMA_API_KEY",),
    ("OLLAMA_API_BASE",),
    frozenset(["temperature", "top_p", "seed", "stop", "reasoning_effort"]),
)
PROVIDERS = frozendict(
    openai=Provider(
        OpenAIChatBackend, "https://api.openai.com/v1", ("OPENAI_API_KEY",), ("OPENAI_BASE_URL", "OPENAI_API_BASE")
    ),
    anthropic=Provider(
        anthropic_messages.AnthropicBackend,
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        anthropic_messages.NATIVE_OPTIONS,
    ),
    gemini=Provider(
        gemini.GeminiBackend,
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("GEMINI_API_BASE",),
        gemini.NATIVE_OPTIONS,
    ),
    openrouter=Provider(
        OpenAIChatBackend,
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY", "OR_API_KEY"),
        ("OPENROUTER_API_BASE",),
    ),
    hosted_vllm=Provider(
        OpenAIChatBackend, "http://localhost:8000/v1", ("HOSTED_VLLM_API_KEY",), ("HOSTED_VLLM_API_BASE",)
    ),
    ollama=_OLLAMA,
    ollama_chat=_OLLAMA,
    typesafe=Provider(DecisionBackend, "https://api.typesafe.ai/v1", ("TYPESAFE_API_KEY",)),
)
_LITELLM_OPTIONS = frozenset(["extra_body", "extra_headers", "drop_params"])


def create_backend(
    model: ModelSettings, section: str, http_client: HttpClient, variables: Mapping[str, str]
) -> ModelBackend:
    """Return the backend for `model`, or raise a SetupError that names the settings `section`."""
    provider, model_id = _find_provider(model)
    if provider is None or _requires_litellm(provider, model, variables):
        return LitellmBackend(model, section, variables)
    api_base = model.api_base or find_variable(variables, provider.url_variables)
    api_key = validate_api_key(model.api_key or find_variable(variables, provider.key_variables), section)
    if not api_key and not api_base and provider.default_url.startswith("https:"):
        raise build_missing_key_error(model, section, provider.key_variables[0])
    try:
        base_url = httpx.URL(api_base or provider.default_url)
    except httpx.InvalidURL:
        base_url = httpx.URL()
    if base_url.scheme not in ("http", "https") or not base_url.host:
        raise SetupError(f'The api_base of {model.name} must be a URL, like "http://127.0.0.1:8080/v1".')
    return provider.backend(model, model_id, base_url, api_key, http_client)


def _find_provider(model: ModelSettings) -> tuple[Provider | None, str]:
    prefix, separator, model_id = model.name.partition("/")
    if separator:
        return PROVIDERS.get(prefix), model_id
    if info := get_model_info(model.name):
        return PROVIDERS.get(info.get("litellm_provider", "")), model.name
    # An unknown name at a given address is an OpenAI-compatible server, which must not receive OpenAI's key.
    return Provider(OpenAIChatBackend, "") if model.api_base else None, model.name


def _requires_litellm(provider: Provider, model: ModelSettings, variables: Mapping[str, str]) -> bool:
    if provider is PROVIDERS["openai"]:
        return get_model_info(model.name).get("mode") == "responses"
    has_api_key = model.api_key or find_variable(variables, provider.key_variables)
    if provider is PROVIDERS["anthropic"] and variables.get("ANTHROPIC_AUTH_TOKEN") and not has_api_key:
        return True
    if provider.native_options is None:
        return bool(provider.url_variables and _LITELLM_OPTIONS & model.options.keys())
    return not provider.native_options.issuperset(model.options)
