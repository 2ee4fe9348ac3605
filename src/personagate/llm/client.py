"""The client for one model: response schemas, parsing, retries and usage."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import to_json

from personagate.common.errors import ModelUnavailableError, PersonagateError, SetupError
from personagate.common.text import truncate_text
from personagate.config.settings import ModelSettings, Settings
from personagate.llm.backends.decision import DECISION_MODEL_PREFIX
from personagate.llm.backends.factory import create_backend
from personagate.llm.backends.openai_chat import OpenAIChatBackend
from personagate.llm.backends.protocol import ModelResponse, get_request_options
from personagate.llm.budget import Budget
from personagate.llm.errors import (
    InvalidResponseError,
    ModelRequestError,
    ProviderError,
    RequestRefusedError,
    TransientModelError,
)
from personagate.llm.failures import FailureKind, classify_failure, mentions_schema
from personagate.llm.metering import CostMeter
from personagate.llm.prices import describe_missing_price, get_token_prices
from personagate.llm.retry import RetryPolicy
from personagate.llm.truncation import TruncationDetector
from personagate.records.base import ModelUsage
from personagate.transport.client import HttpClient
from personagate.transport.concurrency import ConcurrencyLimiter
from personagate.transport.health import HealthMonitor

type Messages = list[dict[str, str]]

MAX_PARSE_ATTEMPTS = 3


@dataclass
class ModelContext:
    """What the model clients of one command share."""

    settings: Settings
    settings_file: str
    variables: Mapping[str, str]
    redact: Callable[[str], str]
    http_client: HttpClient
    budget: Budget | None
    usage: ModelUsage = field(default_factory=ModelUsage)
    notes: list[str] = field(default_factory=list)  # Degraded behaviour that the result should mention.


class ModelClient:
    """Calls the model that `settings` describes. `section` is its path in the settings file, for error messages.

    Every request method raises:
        ModelRequestError: This request produced no usable response.
        ModelUnavailableError: The model has stopped responding to all requests.
        BudgetExhaustedError: The call does not fit in the budget.
        SetupError: The provider rejects the settings.
    """

    def __init__(self, settings: ModelSettings, section: str, context: ModelContext) -> None:
        self._prices = get_token_prices(settings)
        if context.budget and not self._prices:
            raise SetupError(f"{section}: {describe_missing_price(settings)}")
        self._meter = CostMeter(settings, self._prices) if self._prices else None
        self._backend = create_backend(settings, section, context.http_client, context.variables)
        self.settings = settings
        self.is_decision_model = settings.name.startswith(DECISION_MODEL_PREFIX)
        self.supports_schema = True
        self.supports_choices = self._backend.supports_choices
        self._section = section
        self._context = context
        self._truncation = TruncationDetector()
        # A fixed limit allows one call for each conversation, and two votes for each of as many transcripts.
        is_adaptive, max_concurrency = context.settings.concurrency == "auto", context.settings.max_concurrency
        self._limiter = ConcurrencyLimiter(max_concurrency * (1 if is_adaptive else 3), is_adaptive=is_adaptive)
        self._health = HealthMonitor(self._probe_model, context.settings.outage_wait)

    async def request_completion[T](
        self, messages: Messages, schema: dict[str, Any] | None, parse: Callable[[str], T]
    ) -> tuple[T, ModelUsage]:
        """Return one parsed answer to `messages` and the billed usage. See `request_choices`."""
        results, usage = await self.request_choices(messages, schema, parse, 1)
        return results[0], usage

    async def request_choices[T](
        self, messages: Messages, schema: dict[str, Any] | None, parse: Callable[[str], T], count: int
    ) -> tuple[list[T], ModelUsage]:
        """Request several answers in one call, which bills the prompt once.

        Args:
            messages: The chat messages.
            schema: The JSON Schema of an answer, which is sent if the model supports one.
            parse: Converts an answer's text. If it raises ValueError for every answer, the request is repeated.
            count: The number of answers to request.

        Returns:
            Between 1 and `count` parsed answers, and the billed usage.
        """
        request: dict[str, Any] = {"messages": messages}
        if schema and self.supports_schema:
            strict = {"strict": True} if "additionalProperties" in schema else {}
            json_schema = {"name": "answer", "schema": schema, **strict}
            request["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        if count > 1 and self.supports_choices:
            request["n"] = count
        results, usage = await self._request_until_parsed(request, parse)
        return results[:count], usage

    async def send_request[T](self, request: dict[str, Any], parse: Callable[[str], T]) -> tuple[T, ModelUsage]:
        """Return the parsed answer to a decision model's `request` and the billed usage."""
        results, usage = await self._request_until_parsed(request, parse)
        return results[0], usage

    async def _request_until_parsed[T](
        self, request: dict[str, Any], parse: Callable[[str], T]
    ) -> tuple[list[T], ModelUsage]:
        name, total_usage = self.settings.name, ModelUsage()
        for _ in range(MAX_PARSE_ATTEMPTS):
            try:
                response, usage = await self._send_with_retries(request)
            except ModelRequestError as error:
                error.usage = total_usage
                raise
            total_usage = total_usage + usage if total_usage.calls else usage
            self._raise_if_prompt_truncated(request, response, total_usage)
            results, parse_error = [], None
            for choice in response.choices:
                try:
                    results += [] if choice.refusal else [parse(choice.text)]
                except ValueError as error:
                    parse_error = error
            if results:
                return results, total_usage
            if refusal := next(filter(None, (choice.refusal for choice in response.choices)), None):
                raise RequestRefusedError(f"{name} refused to answer: {self._format_excerpt(refusal)}", total_usage)
            if choice.is_truncated:
                raise InvalidResponseError(self._describe_truncation(response), total_usage)
            detail = f'{parse_error}. It said: "{self._format_excerpt(choice.text)}"'
            if choice.has_reasoning and not choice.text.strip():
                # Some servers apply the schema before the reasoning ends. Reasoning is never read as the answer.
                detail = "`content` was empty, and all of the output was in `reasoning_content`"
                request.pop("response_format", None)
        raise InvalidResponseError(f"{name} gave no usable answer: {detail}", total_usage) from parse_error

    async def _send_with_retries(self, request: dict[str, Any]) -> tuple[ModelResponse, ModelUsage]:
        policy = RetryPolicy(self.settings, self._limiter, self._health)
        try:
            return await policy.call_with_retries(partial(self._send_with_fallbacks, request))
        except ProviderError as error:
            if not classify_failure(error).is_transient:
                raise self._convert_rejection(error) from None
            await self._health.check_available_since(policy.started_at)
            message = f"{self.settings.name} ({self._section}) is not answering: {self._format_excerpt(error)}"
            raise (ModelUnavailableError if self._health.is_down else TransientModelError)(message) from None

    async def _send_with_fallbacks(self, request: dict[str, Any]) -> tuple[ModelResponse, ModelUsage]:
        """Send `request`, and repeat it without `n` or the schema if the server may have rejected that field.

        A field is disabled for later requests only once this request has succeeded without it.
        """
        try:
            return await self._send_metered(request)
        except ProviderError as error:
            kind = classify_failure(error)
            is_rejected = kind is FailureKind.INVALID_REQUEST and not self._find_option(error)
            names_schema = "response_format" in request and mentions_schema(error)
            if "n" in request and not names_schema and (is_rejected or kind is FailureKind.SERVER):
                field_name = "n"
            elif "response_format" in request and (is_rejected or (names_schema and kind is FailureKind.SERVER)):
                field_name = "response_format"
            else:
                raise
            reason = self._format_excerpt(error)
        result = await self._send_with_fallbacks({key: value for key, value in request.items() if key != field_name})
        if is_rejected and field_name == "n":
            self.supports_choices = False
        elif is_rejected and self.supports_schema:
            self.supports_schema = False
            self._context.notes.append(f"{self.settings.name} was called without a response schema after {reason}")
        return result

    async def _send_metered(self, request: dict[str, Any]) -> tuple[ModelResponse, ModelUsage]:
        if self._context.budget is None or self._meter is None:
            return await self._send_once(request, self.settings.max_tokens)
        return await self._meter.send_within_budget(
            self._context.budget, len(to_json(request)), request.get("n", 1), partial(self._send_once, request)
        )

    async def _send_once(self, request: dict[str, Any], max_tokens: int | None) -> tuple[ModelResponse, ModelUsage]:
        if max_tokens:
            request = request | {"max_tokens": max_tokens}
        try:
            async with self._limiter, asyncio.timeout(self.settings.timeout):
                started_at = time.monotonic()
                response = await self._backend.send_request(request)
                self._limiter.record_success(time.monotonic() - started_at)
        except TimeoutError:
            raise ProviderError(None, f"no answer in {self.settings.timeout:g} s ({self._section}.timeout)") from None
        self._health.record_response()
        if len(response.choices) < request.get("n", 1):
            self.supports_choices = False
        # A server that reports no usage still counts against the budget.
        input_tokens = response.input_tokens or len(to_json(request)) // 4
        output_tokens = response.output_tokens or sum(len(choice.text) for choice in response.choices) // 4
        cache_tokens = response.cache_read_tokens, response.cache_write_tokens
        usd = self._prices.compute_cost(input_tokens, output_tokens, *cache_tokens) if self._prices else None
        usage = ModelUsage(calls=1, input_tokens=input_tokens, output_tokens=output_tokens, usd=usd)
        self._context.usage += usage
        return response, usage

    def _raise_if_prompt_truncated(self, request: dict[str, Any], response: ModelResponse, usage: ModelUsage) -> None:
        prompt = "\n".join(message["content"] for message in request.get("messages", ()))
        if self._truncation.is_truncated(prompt, response.input_tokens):
            raise RequestRefusedError(
                f"{self.settings.name} read only {response.input_tokens:,} tokens of a prompt of {len(prompt):,} "
                "characters, so its answer was discarded. Raise the server's context length (for Ollama, "
                "OLLAMA_CONTEXT_LENGTH).",
                usage,
            )

    async def _probe_model(self) -> bool:
        request: dict[str, Any] = {"messages": [{"role": "user", "content": "Say OK."}]}
        if self.is_decision_model:
            request = {"state": "OK", "questions": {"q": {"type": "noul", "instructions": "OK?"}}}
        try:
            async with asyncio.timeout(60):
                await self._send_metered(request)
        except ProviderError as error:
            return not classify_failure(error).is_transient
        except TimeoutError:
            return False
        return True

    def _find_option(self, error: ProviderError) -> str | None:
        """Return the first configured request field that `error` names."""
        options = [*get_request_options(self.settings), *(["max_tokens"] if self.settings.max_tokens else [])]
        return next((option for option in options if option in str(error)), None)

    def _convert_rejection(self, error: ProviderError) -> PersonagateError:
        name, section, detail = self.settings.name, self._section, self._format_excerpt(error)
        match classify_failure(error):
            case FailureKind.QUOTA:
                fix = "The account is out of quota: add credit, or use another key"
            case FailureKind.AUTHENTICATION:
                fix = f"Check the key: {section}.api_key, or the provider's variable"
            case FailureKind.LOCAL_SETUP:
                fix = f"Check {section}.api_base, its TLS certificate, and the packages that the provider needs"
            case FailureKind.ADDRESS if error.status != 404 and self._health.last_response_at:
                # The address has answered before, so the cause is this request: some filters return no choices.
                return RequestRefusedError(f"{name} refused this request: {detail}")
            case FailureKind.ADDRESS:
                hint = " (which usually ends in /v1)" if isinstance(self._backend, OpenAIChatBackend) else ""
                fix = f"Check {section}.name and {section}.api_base{hint}"
            case FailureKind.CONTENT:
                return RequestRefusedError(f"{name} refused this conversation: {detail}")
            case _ if option := self._find_option(error):
                fix = f"Remove {option} from {section} in {self._context.settings_file}"
            case _ if self._health.last_response_at:
                return RequestRefusedError(f"{name} refused this request: {detail}")
            case _:
                fix = f"Check the settings under {section}"
        return SetupError(f"{section}: {name} answered {detail}\n{fix}.")

    def _describe_truncation(self, response: ModelResponse) -> str:
        max_tokens = self.settings.max_tokens or response.output_tokens
        return (
            f"{self.settings.name} was cut off at its cap of {max_tokens:,} tokens, which hidden "
            f"reasoning counts toward. Raise {self._section}.max_tokens"
        )

    def _format_excerpt(self, value: object) -> str:
        return truncate_text(self._context.redact(str(value)), 300)
