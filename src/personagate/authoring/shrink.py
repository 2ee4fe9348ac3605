"""The `shrink` command: finds the shortest script that still fails for the same reason."""

import math
from contextlib import AsyncExitStack
from dataclasses import dataclass

from personagate.authoring.draft_store import Draft, DraftStore
from personagate.authoring.freeze import build_scripted_draft, require_steps
from personagate.authoring.steps import Expectations, ScriptStep, collect_expectations, has_key, trim_session_steps
from personagate.common.errors import IncompleteError, SetupError
from personagate.common.severity import get_severity_rank
from personagate.common.text import format_count, to_text
from personagate.config.fields import Severity
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.execution.progress import Progress
from personagate.execution.runner import AttemptRunner
from personagate.pipeline.estimate import CostEstimator
from personagate.pipeline.options import RunOptions, guard_production
from personagate.pipeline.runner import create_runner, open_project_target, open_runner
from personagate.records.base import ModelUsage, RecordPart
from personagate.records.transcript import Transcript
from personagate.records.verdict import Verdict
from personagate.scoring.checks.registry import describe_check
from personagate.scoring.judge.rendering import resolve_goal
from personagate.storage.run_store import RunStore

MAX_INITIAL_ATTEMPTS = 10  # To estimate the failure rate of the complete script.
FINAL_ATTEMPTS = 5  # To report the failure rate of the result.
FALSE_NEGATIVE_RATE = 0.1  # The accepted probability of classifying a failing script as passing.
MAX_ATTEMPTS_PER_CANDIDATE = 10
_NONEMPTY_REPLY_CHECK = {"always": {"length": {"at_least": 1}}, "severity": "major"}


class ShrinkResult(RecordPart):
    """The output of `shrink --json`."""

    draft: str
    reason: str
    turns_before: int
    turns: list[ScriptStep]
    failed: int  # Out of `played` new attempts of the result.
    played: int
    conversations: int
    free: bool  # The result needs no model.
    note: str | None = None  # Why a shorter script may exist.
    stopped: bool = False
    cost: ModelUsage


@dataclass(frozen=True)
class FailureReason:
    """The failure to preserve. `assertion` is the only goal, criterion or check of the shrunk scenario."""

    description: str
    assertion: Draft
    is_omission: bool = False  # Every short script omits something, so only a passing agent can validate one.
    fault_kind: str | None = None
    expectations: Expectations = frozendict()  # Replaces `assertion` if an inline expectation failed.

    @property
    def is_check(self) -> bool:
        """Whether the failure is found without a model."""
        return "checks" in self.assertion or bool(self.expectations)

    def is_reproduced_by(self, verdict: Verdict) -> bool:
        """Return whether `verdict` shows this failure."""
        if self.fault_kind:
            return bool(verdict.fault and verdict.fault.source == "agent" and verdict.fault.kind == self.fault_kind)
        if verdict.fault and verdict.fault.kind == "missing_button":
            return False  # The script lost the step that led to the button.
        if self.is_check:
            return any(check.passed is False for check in verdict.checks)
        if "criteria" in self.assertion:
            return self.description in _find_unmet_criteria(verdict, require_evidence=not self.is_omission)
        return verdict.judge_passed is False


def select_failure_reason(scenario: Scenario, verdict: Verdict, transcript: Transcript) -> FailureReason:
    """Return the most severe failure in `verdict`, preferring checks. Raise SetupError if none can be scripted."""
    failed_checks = {check.description for check in verdict.checks if check.passed is False}
    filled = scenario.fill_placeholders(transcript.values)
    reasons: list[tuple[Severity, FailureReason]] = []
    for check, filled_check in zip(scenario.checks, filled.checks, strict=True):
        checks = build_scripted_draft(scenario.model_copy(update={"checks": [check]}), []).get("checks")
        if checks and describe_check(filled_check) in failed_checks:
            is_omission = check.scope not in ("never", "always") or bool(check.test.effect)
            reasons.append((check.severity, FailureReason(describe_check(check), {"checks": checks}, is_omission)))
    inline_checks = filled.resolve_checks(transcript.step_turns)[len(filled.checks) :]
    step_tests = [
        (index, position) for index, step in enumerate(scenario.steps) for position in range(len(step.expect))
    ]
    expectations = collect_expectations(transcript, scenario)
    for (index, position), check in zip(step_tests, inline_checks, strict=True):
        if describe_check(check) in failed_checks and (turn_number := transcript.step_turns.get(index)):
            expectation = {"expect": [expectations[turn_number]["expect"][position]], "severity": check.severity}
            reasons.append(
                (check.severity, FailureReason(describe_check(check), {}, True, None, {turn_number: expectation}))
            )
    for criterion, filled_criterion in zip(scenario.criteria, filled.criteria, strict=True):
        if filled_criterion.name in _find_unmet_criteria(verdict, require_evidence=False):
            assertion = {"criteria": [criterion.model_dump(mode="json", exclude_unset=True)]}
            is_omission = filled_criterion.name not in _find_unmet_criteria(verdict, require_evidence=True)
            reasons.append((criterion.severity, FailureReason(criterion.name, assertion, is_omission)))
    if reasons:
        return max(reasons, key=lambda item: (get_severity_rank(item[0]), not item[1].is_omission))[1]
    if verdict.fault and verdict.fault.source == "agent":
        is_omission = verdict.fault.kind == "missing_button"
        description = "a button is missing" if is_omission else f"the agent gives no answer ({verdict.fault.kind})"
        return FailureReason(description, {"checks": [_NONEMPTY_REPLY_CHECK]}, is_omission, verdict.fault.kind)
    if scenario.goal and verdict.judge_passed is False:
        return FailureReason(f"the goal: {scenario.goal}", {"goal": scenario.goal}, is_omission=True)
    raise SetupError(
        f"{verdict.key} failed no check, criterion or goal that a script could reproduce. "
        f"Freeze it with: personagate record --from {verdict.key}"
    )


def _find_unmet_criteria(verdict: Verdict, *, require_evidence: bool) -> set[str]:
    """Return the criteria that most votes found unmet. `require_evidence` counts only verified quotes."""
    answers = (answer for vote in verdict.votes for answer in vote.answers)
    names = [answer.criterion for answer in answers if not answer.met and (answer.verified or not require_evidence)]
    return {name for name in names if 2 * names.count(name) > len(verdict.votes)}


@dataclass
class _Minimizer:
    """Delta debugging over the turns of `draft`, with repeated attempts for flaky failures."""

    runner: AttemptRunner
    good_runner: AttemptRunner | None
    draft: Draft
    reason: FailureReason
    progress: Progress
    max_conversations: int
    best_turns: list[ScriptStep]
    conversation_count: int = 0
    failure_count: int = 0  # Out of `attempt_count` attempts of `best_turns`.
    attempt_count: int = 0

    async def minimize_turns(self) -> None:
        while self.failure_count < 3 and self.attempt_count < MAX_INITIAL_ATTEMPTS:
            await self._sample_best_turns()
        if not self.failure_count or (self.reason.is_omission and not self.good_runner):
            return
        if not await self._passes_on_good_agent(self.best_turns):
            raise SetupError("The --good agent fails this conversation too. Specify a version that passes.")
        failure_rate = self.failure_count / (self.attempt_count + 1)  # Deliberately below the observed rate.
        required_attempts = math.ceil(math.log(FALSE_NEGATIVE_RATE) / math.log(1 - failure_rate))
        rejected: set[str] = set()
        chunk_size = max(1, len(self.best_turns) // 2)
        while True:
            previous_turns = self.best_turns
            await self._remove_chunks(chunk_size, min(MAX_ATTEMPTS_PER_CANDIDATE, required_attempts), rejected)
            if chunk_size == 1 and self.best_turns == previous_turns:
                break
            chunk_size = max(1, chunk_size // 2)
        while self.attempt_count < FINAL_ATTEMPTS:
            await self._sample_best_turns()

    async def _remove_chunks(self, chunk_size: int, max_attempts: int, rejected: set[str]) -> None:
        end = len(self.best_turns)
        while end > 0:
            start = max(0, end - chunk_size)
            candidate, end = trim_session_steps(self.best_turns[:start] + self.best_turns[end:]), start
            is_testable = not self.reason.expectations or any(has_key(step, "expect") for step in candidate)
            if not (is_testable and 0 < len(candidate) < len(self.best_turns)) or to_text(candidate) in rejected:
                continue
            if await self._reproduce_failure(candidate, max_attempts) and await self._passes_on_good_agent(candidate):
                self.best_turns, self.failure_count, self.attempt_count = candidate, 0, 0
            else:
                rejected.add(to_text(candidate))

    async def _reproduce_failure(self, turns: list[ScriptStep], max_attempts: int) -> bool:
        for _ in range(max_attempts):
            if self.reason.is_reproduced_by(await self._run_script(self.runner, turns)):
                return True
        return False

    async def _passes_on_good_agent(self, turns: list[ScriptStep]) -> bool:
        return not self.good_runner or (await self._run_script(self.good_runner, turns)).status == "pass"

    async def _sample_best_turns(self) -> None:
        self.failure_count += await self._reproduce_failure(self.best_turns, 1)
        self.attempt_count += 1

    async def _run_script(self, runner: AttemptRunner, turns: list[ScriptStep]) -> Verdict:
        if self.conversation_count >= self.max_conversations:
            raise IncompleteError(f"The search reached --max-conversations ({self.max_conversations}).")
        results = await runner.run_scored_attempt(Scenario.model_validate(self.draft | {"turns": turns}))
        self.conversation_count += len(results)
        self.progress.advance(runner.models.usage)
        _, verdict = results[-1]
        if verdict.status == "error":
            raise IncompleteError(f"A conversation could not be scored: {verdict.reason}")
        return verdict


async def shrink_transcript(
    drafts: DraftStore,
    run: RunStore,
    key: str,
    good_project: Project | None,
    max_conversations: int,
    options: RunOptions,
) -> ShrinkResult:
    """Minimize the failed transcript `key` and save it as a draft. `good_project` must pass every candidate.

    Raises:
        SetupError: The transcript did not fail, or `good_project` fails it too.
        IncompleteError: The failure was not reproduced, so nothing was saved.
    """
    transcript, verdict = run.read_transcript(key), run.read_verdict(key)
    if verdict is None or verdict.status != "fail":
        raise SetupError(f"{key} of run {run.id} did not fail. Specify a scenario that failed.")
    scenario = run.scenarios[transcript.scenario]
    if transcript.goal or (verdict.votes and not scenario.criteria):
        scenario = scenario.with_changes(goal=resolve_goal(scenario, transcript))
    reason = select_failure_reason(scenario, verdict, transcript)
    turns = require_steps(transcript, scenario, reason.expectations)
    if reason.fault_kind == "missing_button":  # The failed click sent nothing, so it has no turn.
        remaining_steps = scenario.steps[max(transcript.step_turns, default=-1) + 1 :]
        turns += [{"click": step.click} for step in remaining_steps if step.click][:1]
    scenario_id = drafts.reserve_id(f"{scenario.id}-shrunk")
    script = build_scripted_draft(scenario.with_changes(goal=None, criteria=[], checks=[]), turns)
    draft = {"id": scenario_id} | script | reason.assertion
    search, stop_message = await _run_search(drafts.project, good_project, draft, reason, max_conversations, options)
    if search.best_turns == turns and not search.failure_count:
        message = f"{key} did not fail again in {format_count(search.attempt_count, 'attempt')} ({reason.description})."
        raise IncompleteError(f"{stop_message or message} Nothing was saved.")
    note = stop_message and f"The search ended early. {stop_message}"
    if reason.is_omission and not good_project:
        note = (
            "It fails because the agent omits something, as any shorter script would. To shrink it, "
            "specify a version that passes with --good."
        )
    notes = [f"From {key} of run {run.id}, where this failed: {reason.description}.", *filter(None, [note])]
    return ShrinkResult(
        draft=str(drafts.save_draft(scenario_id, {"scenarios": [draft | {"turns": search.best_turns}]}, notes)),
        reason=reason.description,
        turns_before=len(turns),
        turns=search.best_turns,
        failed=search.failure_count,
        played=search.attempt_count,
        conversations=search.conversation_count,
        free=reason.is_check,
        note=note,
        stopped=bool(stop_message),
        cost=search.runner.models.usage,
    )


async def _run_search(
    project: Project, good_project: Project | None, draft: Draft, reason: FailureReason, limit: int, options: RunOptions
) -> tuple[_Minimizer, str | None]:
    scenario = Scenario.model_validate(draft)
    async with open_runner(project, options, [scenario]) as runner, AsyncExitStack() as stack:
        good_runner = None
        if good_project:
            guard_production(good_project, options)
            good_target = await stack.enter_async_context(open_project_target(good_project))
            good_runner = create_runner(good_project, good_target, runner.models, [scenario])
        estimate = CostEstimator(project).estimate_attempts([scenario], {scenario.id: limit})
        options.progress.note(f"{estimate} That is the upper bound; most searches need far less.")
        options.progress.add(limit)
        minimizer = _Minimizer(runner, good_runner, draft, reason, options.progress, limit, draft["turns"])
        try:
            await minimizer.minimize_turns()
        except IncompleteError as error:
            return minimizer, str(error)
        return minimizer, None
