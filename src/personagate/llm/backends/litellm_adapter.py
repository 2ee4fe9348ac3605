"""Every provider that has no direct backend."""

import os
from collections.abc import Mapping
from typing import Any, cast

import httpx
lazy import litellm

from personagate.common.errors import SetupError
from personagate.config.settings import ModelSettings
from personagate.llm.backends.credentials import build_missing_key_error
from personagate.llm.backends.openai_chat import parse_chat_response
from personagate.llm.backends.protocol import ModelResponse, get_request_options
from personagate.llm.errors import ProviderError
from personagate.llm.failures import parse_retry_delay

# Without these, importing litellm downloads tables and loads an unrelated .env file.
_OFFLINE_VARIABLES = frozendict(
    LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True", LITELLM_MODE="PRODUCTION"
)


class LitellmBackend:
    """Calls `model` through litellm. The constructor raises SetupError for an unknown model or a missing key."""

    supports_choices = False  # Few of its providers accept `n`, and litellm raises an error for the others.

    def __init__(self, model: ModelSettings, section: str, variables: Mapping[str, str]) -> None:
        for name, value in {**_OFFLINE_VARIABLES, **variables}.items():  # Providers read their keys from here.
            os.environ.setdefault(name, value)
        self._model = model
        self._litellm = cast(Any, litellm)
        self._litellm.suppress_debug_info = True
        try:
            provider = self._litellm.get_llm_provider(model.name, api_base=model.api_base)[1]
        except Exception:
            raise SetupError(
                f'{section}: litellm knows no model "{model.name}". Put its provider first, as in '
                "mistral/mistral-small-latest; for an OpenAI-compatible server, openai/NAME and api_base."
            ) from None
        environment = self._litellm.validate_environment(model.name, model.api_key, model.api_base)
        self._missing_variables = environment["missing_keys"]
        # Cloud platforms and local servers have authentication methods other than one variable.
        if self._missing_variables == [f"{provider.upper()}_API_KEY"] and not model.api_base:
            raise build_missing_key_error(model, section, self._missing_variables[0])

    async def send_request(self, request: dict[str, Any]) -> ModelResponse:
        """Send `request` once and return the response, or raise ProviderError."""
        request = request | get_request_options(self._model)
        connection = self._model.model_dump(include={"api_base", "api_key", "timeout"})
        try:
            response = await self._litellm.acompletion(model=self._model.name, max_retries=0, **connection, **request)
            return parse_chat_response(response.model_dump())
        except Exception as error:  # The providers' exception classes have no other common base.
            status = getattr(error, "status_code", None)
            if self._missing_variables and "credential" in str(error).lower():
                status = 401
            headers = httpx.Headers(getattr(error, "litellm_response_headers", None))
            raise ProviderError(status, str(error), parse_retry_delay(headers, str(error))) from None
