"""Prices and other facts about models, read from litellm's table without importing litellm, which takes seconds."""

import json
import mmap
import re
from dataclasses import dataclass
from datetime import date
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

lazy import genai_prices

from personagate.config.settings import ModelSettings

_TABLE_FILENAME = "model_prices_and_context_window_backup.json"
_PRICE_KEYS = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)
_TIER_KEY = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")


@dataclass(frozen=True)
class TokenPrices:
    """USD per token. Each of `tiers` replaces all four prices for a prompt of more than its token count."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    tiers: tuple[tuple[int, Self], ...] = ()

    def select_tier(self, input_tokens: float) -> Self:
        """Return the prices for a prompt of `input_tokens`."""
        return next((prices for minimum, prices in reversed(self.tiers) if input_tokens > minimum), self)

    def compute_cost(
        self, input_tokens: float, output_tokens: float, cache_read_tokens: float = 0, cache_write_tokens: float = 0
    ) -> float:
        """Return the cost of one call in USD. `input_tokens` includes the cache reads and writes."""
        prices = self.select_tier(input_tokens)
        cache_usd = cache_read_tokens * prices.cache_read + cache_write_tokens * prices.cache_write
        uncached_tokens = input_tokens - cache_read_tokens - cache_write_tokens
        return uncached_tokens * prices.input + cache_usd + output_tokens * prices.output


def get_token_prices(model: ModelSettings) -> TokenPrices | None:
    """Return the configured prices of `model`, else its published ones, else None."""
    if model.price:
        return _build_prices(model.price.input / 1e6, model.price.output / 1e6)
    return _find_published_prices(model.name)


def describe_missing_price(model: ModelSettings) -> str:
    """Return the error message for a budget that cannot count `model`."""
    return (
        f"`budget` is set, but {model.name} has no known price, so its cost cannot be limited. Add `price: "
        "{input: 1, output: 5}` (USD per million tokens; 0 for a local model) to its settings, or remove `budget`."
    )


def describe_deprecation(name: str) -> str | None:
    """Return a warning if the provider has retired the model `name` or has announced the date, else None."""
    info = get_model_info(name)
    if not (retirement_date := info.get("deprecation_date")):
        return None
    verb = "was" if retirement_date <= date.today().isoformat() else "will be"
    advice = f"Its successor is {info['successor_model']}." if "successor_model" in info else "Choose another model."
    return f"{name} {verb} retired by its provider on {retirement_date}. {advice}"


@cache
def get_model_info(name: str) -> dict[str, Any]:
    """Return the table's entry for the model `name`, with or without its provider prefix; empty if there is none."""
    provider, _, model_id = name.partition("/")
    if entry := _find_entry(name):
        return entry
    if str((entry := _find_entry(model_id)).get("litellm_provider")).startswith(provider):
        return entry
    # Anthropic and Google also serve their models at OpenAI-compatible addresses.
    if provider == "openai" and model_id.startswith(("claude-", "gemini-")):
        return _find_entry(f"gemini/{model_id}") or entry
    return {}


def _build_prices(
    input_price: float,
    output_price: float | None,
    cache_read_price: float | None = None,
    cache_write_price: float | None = None,
    *,
    tiers: tuple[tuple[int, TokenPrices], ...] = (),
) -> TokenPrices:
    cache_prices = cache_read_price or input_price, cache_write_price or input_price
    return TokenPrices(input_price, output_price or 0, *cache_prices, tiers)


@cache
def _find_published_prices(name: str) -> TokenPrices | None:
    provider, _, model_id = name.partition("/")
    info = get_model_info(name)
    if info.get(_PRICE_KEYS[0]) is not None:
        thousands = sorted(int(match[1]) for key in info if (match := _TIER_KEY.fullmatch(key)))
        tiers = tuple(
            (
                count * 1000,
                _build_prices(*(info.get(f"{key}_above_{count}k_tokens", info.get(key, 0)) for key in _PRICE_KEYS)),
            )
            for count in thousands
        )
        return _build_prices(*(info.get(key, 0) for key in _PRICE_KEYS), tiers=tiers)
    if provider in ("ollama", "ollama_chat"):
        return _build_prices(0, 0)
    return _find_openrouter_prices(model_id) if provider == "openrouter" else None


def _find_openrouter_prices(model_id: str) -> TokenPrices | None:
    """litellm's table has few of OpenRouter's models. genai-prices has the rest, but is slow to import."""
    try:
        published = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model_id, provider_id="openrouter")
    except LookupError:
        return None
    prices = [
        getattr(published.model_price, f"{kind}_mtok") for kind in ("input", "output", "cache_read", "cache_write")
    ]
    tier_starts = sorted({tier.start for price in prices for tier in getattr(price, "tiers", [])})

    def get_prices_above(token_count: int) -> list[float]:
        return [_get_tier_price(price, token_count) / 1e6 for price in prices]

    tiers = tuple((start, _build_prices(*get_prices_above(start))) for start in tier_starts)
    return _build_prices(*get_prices_above(0), tiers=tiers)


def _get_tier_price(price: Any, token_count: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", []) if tier.start <= token_count]
    return float(reached[-1] if reached else getattr(price, "base", price) or 0)


def _find_entry(name: str) -> dict[str, Any]:
    # A byte search takes 1 ms. A streaming parser takes 38 ms of every start-up, and a full parse doubles the memory.
    spec = find_spec("litellm")
    if not (name and spec and spec.origin):
        return {}
    key = f"\n    {json.dumps(name)}: ".encode()
    with (
        Path(spec.origin).with_name(_TABLE_FILENAME).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as table,
    ):
        if (start := table.find(key)) < 0:
            return {}
        entry: dict[str, Any] = json.loads(table[start + len(key) : table.find(b"\n    }", start)] + b"}")
    return _find_entry(entry["alias_of"]) | entry if "alias_of" in entry else entry
