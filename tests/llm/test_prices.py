import pytest

from personagate.config.settings import ModelSettings
from personagate.llm.prices import describe_deprecation, get_model_info, get_token_prices


def get_prices(name):
    return get_token_prices(ModelSettings(name=name))


def test_long_prompt_is_priced_at_the_long_context_rate():
    prices, info = get_prices("anthropic/claude-haiku-5-5"), get_model_info("claude-haiku-5-5")

    assert prices.compute_cost(100_000, 0) == pytest.approx(100_000 * info["input_cost_per_token"])
    assert prices.compute_cost(100_001, 10) == pytest.approx(
        100_001 * info["input_cost_per_token_above_100k_tokens"] + 10 * info["output_cost_per_token_above_100k_tokens"]
    )


@pytest.mark.parametrize(
    ("name", "direct_name"),
    [
        ("openai/claude-haiku-4-5", "anthropic/claude-haiku-4-5"),
        ("openai/gemini-3.5-flash-lite", "gemini/gemini-3.5-flash-lite"),
        ("openrouter/anthropic/claude-haiku-4.5", "anthropic/claude-haiku-4-5"),
    ],
)
def test_model_keeps_its_price_on_another_route(name, direct_name):
    assert get_prices(name).compute_cost(900, 90, 100, 50) == pytest.approx(
        get_prices(direct_name).compute_cost(900, 90, 100, 50)
    )


@pytest.mark.parametrize("name", ["openai/unlisted", "openrouter/vendor/unlisted", "hosted_vllm/unlisted"])
def test_unlisted_model_has_no_price(name):
    assert get_prices(name) is None


def test_retired_model_is_reported_with_its_successor():
    warning = describe_deprecation("openai/gpt-5-mini")

    assert "2026-12-11" in warning
    assert get_model_info("gpt-5-mini")["successor_model"] in warning
    assert describe_deprecation("openai/unlisted") is None
