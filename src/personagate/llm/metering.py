"""Keeps the calls to one model within the budget."""

import asyncio
from collections.abc import Awaitable, Callable

from personagate.config.settings import ModelSettings
from personagate.llm.backends.protocol import ModelResponse
from personagate.llm.budget import Budget
from personagate.llm.prices import TokenPrices, get_model_info
from personagate.records.base import ModelUsage

# Under a budget every response is limited, because an unlimited one has no maximum cost.
DEFAULT_MAX_TOKENS, MIN_MAX_TOKENS = 4096, 200

type SendRequest = Callable[[int], Awaitable[tuple[ModelResponse, ModelUsage]]]


class CostMeter:
    """Reserves the maximum cost of each call to one model before the call is sent."""

    def __init__(self, settings: ModelSettings, prices: TokenPrices) -> None:
        info = get_model_info(settings.name)
        default = DEFAULT_MAX_TOKENS * (4 if info.get("supports_reasoning") else 1)
        self._max_tokens: int = settings.max_tokens or min(default, info.get("max_output_tokens") or default)
        self._prices = prices
        self._max_overhead_usd: float | None = None  # The largest amount billed beyond a call's estimate.
        self._first_call_lock = asyncio.Lock()

    async def send_within_budget(
        self, budget: Budget, request_bytes: int, choice_count: int, send_request: SendRequest
    ) -> tuple[ModelResponse, ModelUsage]:
        """Return the result of `send_request(max_tokens)`, or raise BudgetExhaustedError if it does not fit."""
        input_tokens = request_bytes // 2  # No tokenizer averages under 2 bytes a token.
        # A server may bill more tokens than it was sent, so the first call runs alone to measure that.
        if self._max_overhead_usd is None:
            async with self._first_call_lock:
                if self._max_overhead_usd is None:
                    return await self._send_reserved(budget, input_tokens, choice_count, send_request)
        return await self._send_reserved(budget, input_tokens, choice_count, send_request)

    async def _send_reserved(
        self, budget: Budget, input_tokens: int, choice_count: int, send_request: SendRequest
    ) -> tuple[ModelResponse, ModelUsage]:
        prices, max_tokens = self._prices.select_tier(input_tokens), self._max_tokens
        prompt_usd = input_tokens * max(prices.input, prices.cache_write)
        token_usd = prices.output * choice_count
        fixed_usd = prompt_usd + (self._max_overhead_usd or 0)
        min_usd = fixed_usd + token_usd * min(max_tokens, MIN_MAX_TOKENS)
        max_usd = fixed_usd + token_usd * max_tokens
        async with budget.reserve(min_usd, max_usd) as reservation:
            if reservation.usd < max_usd:
                max_tokens = min(max_tokens, int((reservation.usd - fixed_usd) / token_usd))
            response, usage = await send_request(max_tokens)
            reservation.spent = usage.usd or 0
        estimated_usd = prompt_usd + prices.output * min(max_tokens * choice_count, usage.output_tokens)
        self._max_overhead_usd = max(self._max_overhead_usd or 0, reservation.spent - estimated_usd)
        if any(choice.is_truncated for choice in response.choices) and max_tokens < self._max_tokens:
            raise budget.build_exhausted_error()
        return response, usage
