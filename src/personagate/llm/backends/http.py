"""The HTTP exchange that all direct backends share."""

from abc import ABC, abstractmethod
from typing import Any

import httpx
from pydantic_core import from_json, to_json

from personagate.config.settings import ModelSettings
from personagate.llm.backends.protocol import ModelResponse, get_request_options
from personagate.llm.errors import ProviderError
from personagate.llm.failures import parse_retry_delay
from personagate.llm.prices import get_model_info
from personagate.transport.client import NETWORK_ERRORS, HttpClient, ResponseTooLargeError


def _pop_mapping(options: dict[str, Any], key: str) -> dict[str, Any]:
    return dict(options.pop(key)) if isinstance(options.get(key), dict) else {}


class HttpBackend(ABC):
    """Calls the model `model_id` under `base_url`. A subclass builds the request and parses the response."""

    supports_choices = False

    def __init__(
        self, model: ModelSettings, model_id: str, base_url: httpx.URL, api_key: str, http_client: HttpClient
    ) -> None:
        self.model_id = model_id
        self.info = get_model_info(model.name)
        self.options = dict(get_request_options(model))
        # These are arguments of litellm and of the providers' SDKs, not fields of any API.
        extra_headers = _pop_mapping(self.options, "extra_headers")
        self.options |= _pop_mapping(self.options, "extra_body")
        self.url = base_url.copy_with(path=self.build_path(base_url.path.rstrip("/")))
        headers = {"Content-Type": "application/json", "User-Agent": "personagate"} | self.build_headers(api_key)
        self._headers = httpx.Headers({name: value for name, value in headers.items() if value})
        self._headers.update(httpx.Headers({name: str(value) for name, value in extra_headers.items()}, "utf-8"))
        self._http_client = http_client

    @abstractmethod
    def build_path(self, base_path: str) -> str:
        """Return the endpoint's path, given the path of the base URL."""

    def build_headers(self, api_key: str) -> dict[str, str]:
        """Return the API's own headers. Those with an empty value are not sent."""
        return {"Authorization": api_key and f"Bearer {api_key}"}

    @abstractmethod
    def build_body(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return the request body for `request`."""

    @abstractmethod
    def parse_response(self, data: Any) -> ModelResponse:
        """Return the response in the body `data`. Raise a built-in error if the body has another shape."""

    async def send_request(self, request: dict[str, Any]) -> ModelResponse:
        """Send `request` once and return the response, or raise ProviderError."""
        content = to_json(self.build_body(request))
        try:
            http_request = httpx.Request("POST", self.url, headers=self._headers, content=content)
            response, body = await self._http_client.fetch_response(http_request)
        except (*NETWORK_ERRORS, ResponseTooLargeError) as error:
            raise ProviderError(None, str(error) or type(error).__name__) from None
        if response.status_code == 200:
            try:
                return self.parse_response(from_json(body))
            except ValueError, LookupError, TypeError, AttributeError:
                pass  # An error inside a 200, or not a model API: the body in the error shows which.
        detail = body[:20_000].decode(errors="replace")
        raise ProviderError(response.status_code, detail, parse_retry_delay(response.headers, detail))
