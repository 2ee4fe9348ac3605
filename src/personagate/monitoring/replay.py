"""The `replay` command: sends recorded user turns to the current agent, the proposed agent and the current again."""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import batched
from statistics import fmean
from typing import NamedTuple

from pydantic import Field
from rapidfuzz import fuzz

from personagate.authoring.freeze import NO_REPEATED_QUESTION, build_scripted_draft, has_assertion
from personagate.authoring.steps import collect_expectations, extract_steps
from personagate.common.concurrency import run_worker_pool
from personagate.common.errors import IncompleteError, SetupError
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.llm.registry import ModelRegistry
from personagate.monitoring.permutation import Finding, Quality, compute_rank_scores, run_permutation_test
from personagate.pipeline.estimate import CostEstimator
from personagate.pipeline.models import open_project_models
from personagate.pipeline.options import RunOptions, guard_production
from personagate.pipeline.runner import create_runner, open_project_target
from personagate.pipeline.scoring_config import redact_scenarios
from personagate.records.base import ModelUsage, RecordPart
from personagate.records.transcript import Transcript
from personagate.records.verdict import Verdict
from personagate.scoring.signals import detect_signals
from personagate.storage.run_store import RunStore

ARM_NAMES = ("current", "proposed", "current-again")
AUTO_BATCH_SIZE = 8  # With `concurrency: auto`. A batch is too short for the limit to adapt.
MAX_COMPARED_LENGTH = 5_000  # Characters of agent text that the similarity score compares.


class ReplayDifference(RecordPart):
    """A conversation in which the proposed agent was better or worse than both attempts of the current one."""

    conversation: str  # The key in the recorded run, which is the scenario ID in the three new runs.
    proposed: Finding
    why: str


class ReplayResult(RecordPart):
    """The output of `replay --json`."""

    finding: Finding
    p_value: float
    compared: int
    errors: int  # Conversations excluded by an outage or the budget.
    better: int
    worse: int
    self_disagreement: int  # Conversations in which the two attempts of the current agent differ in quality.
    self_similarity: float | None  # Of the text, from 0 to 1.
    similarity: float | None
    judged: bool
    differences: list[ReplayDifference] = Field(default_factory=list)
    runs: dict[str, str] = Field(default_factory=dict)
    stopped: str | None = None
    cost: ModelUsage


class _ScoredAttempt(NamedTuple):
    quality: Quality
    agent_text: str
    explanation: str


@dataclass
class _Arm:
    """One of the three runs of the comparison."""

    name: str
    project: Project
    store: RunStore
    attempts: dict[str, _ScoredAttempt] = field(default_factory=dict)
    required_inputs: set[str] = field(default_factory=set)
    observed_inputs: set[str] = field(default_factory=set)

    async def run_batch(self, scenarios: list[Scenario], models: ModelRegistry, options: RunOptions) -> None:
        async with open_project_target(self.project) as target:
            is_judged = any(scenario.is_judged for scenario in scenarios)
            runner = create_runner(self.project, target, models, scenarios, judge=is_judged)

            async def run_scenario(scenario: Scenario) -> None:
                results = await runner.run_scored_attempt(scenario)
                for transcript, verdict in results:
                    self.store.save_transcript(transcript)
                    self.store.save_verdict(verdict)
                self._record_attempt(*results[-1])
                options.progress.advance(models.usage)

            await run_worker_pool(scenarios, run_scenario, len(scenarios))

    def _record_attempt(self, transcript: Transcript, verdict: Verdict) -> None:
        if verdict.status == "error":
            return
        for check in verdict.checks:
            self.required_inputs |= set(check.required_inputs)
            self.observed_inputs |= set(check.required_inputs) - set(check.missing_inputs)
        # The other signals come from user messages, which are identical in every arm.
        claims = [str(signal) for signal in detect_signals(transcript) if signal.kind == "unbacked_claim"]
        defects = [check.failure_detail for check in verdict.checks if check.passed is False] + claims
        quality = (not verdict.fault, verdict.status != "fail", -len(defects), verdict.score or 0)
        agent_text = "\n".join(turn.text for turn in transcript.turns)[:MAX_COMPARED_LENGTH]
        explanation = verdict.reason or next(iter(defects), "The judge scored it lower.")
        self.attempts[transcript.scenario] = _ScoredAttempt(quality, agent_text, explanation)


async def replay_traffic(
    current: Project, proposed: Project, recorded_run: RunStore, limit: int, options: RunOptions
) -> ReplayResult:
    """Compare `proposed` with `current` on up to `limit` conversations sampled from `recorded_run`.

    Raises:
        SetupError: A target is misconfigured or does not expose what the checks need, or there is nothing to replay.
    """
    for project in (current, proposed):
        guard_production(project, options)
    scenarios = _build_scripts(current, recorded_run, limit, options)
    attempt_counts = {scenario.id: len(ARM_NAMES) for scenario in scenarios}
    options.progress.note(str(CostEstimator(current).estimate_attempts(scenarios, attempt_counts)))
    options.progress.add(sum(attempt_counts.values()))
    # Replay runs are stored separately, so that `gate` and `accept` never select one.
    directory, stored_scenarios = current.runs_directory.parent / "replay", redact_scenarios(current, scenarios)
    arms = [
        _Arm(name, project, RunStore.create(directory, stored_scenarios, variant=name))
        for name, project in zip(ARM_NAMES, (current, proposed, current), strict=True)
    ]
    usage, stop_message = await _run_arms(arms, scenarios, options)
    for arm in arms:
        if missing_inputs := arm.required_inputs - arm.observed_inputs:
            raise SetupError(
                f"The checks need {min(missing_inputs)}, which the {arm.name} agent never exposed. "
                "Configure its target to expose them, then replay again."
            )
    return _compare_arms(arms, scenarios, usage, stop_message)


def _build_scripts(project: Project, recorded_run: RunStore, limit: int, options: RunOptions) -> list[Scenario]:
    has_judge = bool(project.settings.models.judge) and not options.no_models
    keys, scenarios = recorded_run.list_keys(), list[Scenario]()
    random.Random(0).shuffle(keys)
    for transcript in map(recorded_run.read_transcript, keys):
        scenario = recorded_run.scenarios[transcript.scenario]
        turns = extract_steps(transcript, scenario, collect_expectations(transcript, scenario))
        if transcript.retried or not turns:
            continue
        draft = build_scripted_draft(scenario, turns)
        if not has_judge:
            draft = {key: value for key, value in draft.items() if key not in ("goal", "criteria")}
        elif transcript.goal or not has_assertion(draft):
            draft["goal"] = transcript.goal or project.prompts.read_prompt("replay.md")
        draft["checks"] = [*draft.get("checks", []), NO_REPEATED_QUESTION]
        scenarios.append(Scenario.model_validate({"id": transcript.key} | draft))
        if len(scenarios) == limit:
            break
    if not scenarios:
        raise SetupError(f"Run {recorded_run.id} has no user messages. Specify another run.")
    return scenarios


async def _run_arms(arms: list[_Arm], scenarios: list[Scenario], options: RunOptions) -> tuple[ModelUsage, str | None]:
    """Interleave small batches, so that a transient fault affects every arm and an early stop leaves full triples."""
    project = arms[0].project
    batch_size = AUTO_BATCH_SIZE if project.settings.concurrency == "auto" else project.settings.max_concurrency
    async with open_project_models(project) as models:
        for batch in batched(scenarios, batch_size, strict=False):
            for arm in arms:
                try:
                    await arm.run_batch(list(batch), models, options)
                except IncompleteError as error:
                    return models.usage, f"While running the {arm.name} agent: {error}"
                except SetupError as error:
                    raise SetupError(f"While running the {arm.name} agent: {error}") from None
        return models.usage, None


def _compare_arms(arms: list[_Arm], scenarios: list[Scenario], usage: ModelUsage, stopped: str | None) -> ReplayResult:
    scored_ids = [scenario.id for scenario in scenarios if all(scenario.id in arm.attempts for arm in arms)]
    groups = [[arm.attempts[scenario_id] for arm in arms] for scenario_id in scored_ids]
    triples = [(current.quality, proposed.quality, repeated.quality) for current, proposed, repeated in groups]
    finding, p_value = run_permutation_test(triples)
    differences = []
    for scenario_id, (current, proposed, _), triple in zip(scored_ids, groups, triples, strict=True):
        if (score := compute_rank_scores(triple)[1]) == 2:
            differences.append(ReplayDifference(conversation=scenario_id, proposed="better", why=current.explanation))
        elif score == -2:
            differences.append(ReplayDifference(conversation=scenario_id, proposed="worse", why=proposed.explanation))
    finding_counts = Counter(difference.proposed for difference in differences)

    def compute_similarity(arm_index: int) -> float | None:
        ratios = [fuzz.ratio(group[0].agent_text, group[arm_index].agent_text) / 100 for group in groups]
        return round(fmean(ratios), 3) if ratios else None

    return ReplayResult(
        finding=finding,
        p_value=p_value,
        compared=len(groups),
        errors=len(scenarios) - len(groups),
        better=finding_counts["better"],
        worse=finding_counts["worse"],
        self_disagreement=sum(first != repeated for first, _, repeated in triples),
        self_similarity=compute_similarity(2),
        similarity=compute_similarity(1),
        judged=any(scenario.is_judged for scenario in scenarios),
        differences=sorted(differences, key=lambda difference: difference.proposed != "worse"),
        runs={arm.name: str(arm.store.path) for arm in arms},
        stopped=stopped or (None if groups else "No conversation could be scored for all agents."),
        cost=usage,
    )
