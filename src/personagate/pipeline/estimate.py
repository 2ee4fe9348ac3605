"""Estimates the model cost of a run before any call is made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from personagate.common.text import format_count, format_usd, to_text
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.config.settings import ModelSettings
from personagate.llm.prices import get_token_prices
from personagate.pipeline.scoring_config import build_scoring_config

CHARACTERS_PER_TOKEN = 4
MESSAGE_TOKENS, REPLY_TOKENS, VOTE_TOKENS, CRITERION_TOKENS, SCHEMA_TOKENS = 30, 70, 150, 40, 100
WORST_REPLY_FACTOR, WORST_VOTE_FACTOR = 4, 3
TYPICAL_TURN_COUNT = 5
_MULTIPLE_CHOICE_PREFIXES = ("openai/", "gpt-", "gemini/")
SPLIT_VOTE_RATE = 0.1  # fraction of transcripts on which the first votes disagree


@dataclass
class CostProjection:
    """Projected totals. `usd` excludes the models in `unpriced`."""

    conversations: float = 0
    calls: float = 0
    usd: float = 0
    unpriced: set[str] = field(default_factory=set)

    @property
    def cost(self) -> float | None:
        """The cost in USD, or None if a model has no known price."""
        return None if self.unpriced else self.usd

    def add_calls(
        self, model: ModelSettings | None, call_count: float, input_tokens: float, output_tokens: float
    ) -> None:
        """Add `call_count` calls to `model`. The token counts are per call."""
        self.calls += call_count
        if model and (prices := get_token_prices(model)):
            self.usd += call_count * prices.compute_cost(input_tokens, output_tokens)
        elif call_count:
            self.unpriced.add(model.name if model else "a model that is not set")


@dataclass
class Estimate:
    """The number of `planned` conversations, with their `expected` and `worst` cost."""

    planned: int
    expected: CostProjection
    worst: CostProjection
    budget: float | None

    def to_json(self) -> dict[str, object]:
        """Return the `estimate` object of `check --json`."""
        return {
            "conversations": self.planned,
            "expected_conversations": round(self.expected.conversations),
            "most_conversations": round(self.worst.conversations),
            "model_calls": round(self.expected.calls),
            "expected_usd": self.expected.cost,
            "worst_usd": self.worst.cost,
        }

    def __str__(self) -> str:
        size = format_count(round(max(self.expected.conversations, self.planned)), "conversation")
        if self.worst.conversations > self.planned:
            size = f"about {size} ({self.planned:,} planned, at most {self.worst.conversations:,.0f} with confirmation)"
        if not self.worst.calls:
            return f"Estimate: {size}, no model calls, so no model cost."
        text = f"Estimate: {size}, about {format_count(round(self.expected.calls), 'model call')}. "
        if self.worst.unpriced:
            text += f"Cost unknown: there is no price for {', '.join(sorted(self.worst.unpriced))}."
            return text
        text += f"Expected cost {format_usd(self.expected.usd)}, worst case {format_usd(self.worst.usd)}."
        return text if self.budget is None else f"{text} The budget stops it at {format_usd(self.budget)}."


class CostEstimator:
    """Estimates costs from the project's prompt sizes, model prices and vote settings."""

    def __init__(self, project: Project) -> None:
        self._settings = project.settings
        self._has_control = project.control_settings is not None
        judge_prompts = build_scoring_config(project).prompts
        self._simulator_prompt_tokens = _count_tokens(project.prompts.read_prompt("simulator.md")) + SCHEMA_TOKENS
        self._judge_prompt_tokens = _count_tokens(judge_prompts.judge + judge_prompts.guide) + 2 * SCHEMA_TOKENS

    def estimate_attempts(
        self,
        scenarios: Iterable[Scenario],
        attempt_counts: Mapping[str, int],
        *,
        confirmation_counts: Mapping[str, float] | None = None,
        judge: bool = True,
    ) -> Estimate:
        """Estimate `attempt_counts`, by scenario ID.

        `confirmation_counts` are the expected additional conversations, the control's included, or None without
        confirmation. `judge` includes the cost of votes.
        """
        expected, worst = CostProjection(), CostProjection()
        confirmation_limit = 0 if confirmation_counts is None else self._settings.gate.confirm
        for scenario in scenarios:
            count = attempt_counts.get(scenario.id, 0)
            expected_count = count + (confirmation_counts or {}).get(scenario.id, 0)
            worst_count = count + max(confirmation_limit - count, 0) * (2 if self._has_control else 1)
            self._add_attempts(expected, scenario, expected_count, judge=judge, is_worst=False)
            self._add_attempts(worst, scenario, worst_count, judge=judge, is_worst=True)
        return Estimate(sum(attempt_counts.values()), expected, worst, self._settings.budget)

    def estimate_judging(self, transcripts: Iterable[tuple[Scenario, int]]) -> Estimate:
        """Estimate the judging of existing transcripts, each given as its scenario and its length in characters."""
        estimate = Estimate(0, CostProjection(), CostProjection(), self._settings.budget)
        for scenario, character_count in transcripts:
            estimate.planned += 1
            self._add_votes(estimate.expected, scenario, 1, character_count / CHARACTERS_PER_TOKEN, is_worst=False)
            self._add_votes(estimate.worst, scenario, 1, character_count / CHARACTERS_PER_TOKEN, is_worst=True)
        return estimate

    def _add_attempts(
        self, projection: CostProjection, scenario: Scenario, count: float, *, judge: bool, is_worst: bool
    ) -> None:
        projection.conversations += count
        turn_tokens = MESSAGE_TOKENS + REPLY_TOKENS * (WORST_REPLY_FACTOR if is_worst else 1)
        turn_count = scripted_count = scenario.max_user_turns - scenario.max_simulated_turns
        if scenario.is_simulated:
            typical_count = max(TYPICAL_TURN_COUNT, scripted_count + 2)
            turn_count = scenario.max_user_turns if is_worst else min(scenario.max_user_turns, typical_count)
            persona_tokens = _count_tokens([scenario.persona, scenario.context, scenario.want or scenario.goal])
            mean_history_tokens = turn_tokens * (scripted_count + turn_count - 1) / 2
            input_tokens = self._simulator_prompt_tokens + persona_tokens + mean_history_tokens
            call_count = count * (turn_count - scripted_count)
            projection.add_calls(self._settings.models.simulator, call_count, input_tokens, MESSAGE_TOKENS)
        if scenario.is_judged and judge:
            self._add_votes(projection, scenario, count, turn_count * turn_tokens, is_worst=is_worst)

    def _add_votes(
        self, projection: CostProjection, scenario: Scenario, count: float, transcript_tokens: float, *, is_worst: bool
    ) -> None:
        judge, models, criteria = self._settings.judge, self._settings.models, scenario.criteria
        majority = judge.votes // 2 + 1
        vote_count = count * (judge.votes if is_worst else majority + SPLIT_VOTE_RATE * (judge.votes - majority))
        scenario_tokens = _count_tokens([scenario.goal, scenario.context, [criterion.name for criterion in criteria]])
        input_tokens = self._judge_prompt_tokens + scenario_tokens + transcript_tokens
        output_tokens = (VOTE_TOKENS + CRITERION_TOKENS * len(criteria)) * (WORST_VOTE_FACTOR if is_worst else 1)
        criteria_calls_per_vote = len(criteria) if judge.separate else bool(criteria and models.criteria)
        panel: Sequence[ModelSettings | None] = models.judge
        call_count = vote_count / max(1, len(panel))
        request_count = call_count
        if not is_worst and len(models.judge) == 1 and models.judge[0].name.startswith(_MULTIPLE_CHOICE_PREFIXES):
            request_count -= count * (majority - 1)  # the first votes share one request
        for model in panel or [None]:
            tokens_per_request = output_tokens * call_count / request_count if request_count else 0
            projection.add_calls(model, request_count, input_tokens, tokens_per_request)
            projection.add_calls(
                models.criteria or model, call_count * criteria_calls_per_vote, input_tokens, VOTE_TOKENS / 3
            )


def _count_tokens(value: object) -> float:
    return len(to_text(value)) / CHARACTERS_PER_TOKEN
