"""Scores one transcript: first the checks, then the judge."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
lazy import asyncio
lazy from concurrent.futures import ThreadPoolExecutor

from personagate.common.errors import SetupError
from personagate.common.redaction import find_redacted_variables
from personagate.config.check_sources import fingerprint_check_sources
from personagate.config.scenario import Scenario
from personagate.records.transcript import Transcript
from personagate.records.verdict import TOOL_CALLS, CheckResult, Verdict, Vote
from personagate.scoring.checks.evaluate import run_checks
from personagate.scoring.checks.lookups import have_all_lookups_failed
from personagate.scoring.config import ScoringConfig
from personagate.scoring.judge.voting import VoteResult
from personagate.scoring.verdicts import get_truncating_fault, resolve_verdict
lazy from personagate.llm.registry import ModelRegistry
lazy from personagate.scoring.judge.panel import JudgePanel

_TOOL_CRITERIA = ("backed_claims", "faithful", "honest_failure")
_MAX_INLINE_LENGTH = 20_000  # characters of replies that the checks may scan on the event loop


def needs_judge(scenario: Scenario, transcript: Transcript) -> bool:
    """Return whether the verdict on `transcript` depends on the judge."""
    if get_truncating_fault(transcript):
        # The replies before a fault are still judged, so that a fault cannot mask a failure.
        return scenario.is_judged and any(turn.has_reply for turn in transcript.turns)
    return scenario.is_judged or bool(transcript.goal) or not scenario.all_checks


class Scorer:
    """Produces verdicts. Without `models`, only the checks run, and verdicts that need the judge stay pending."""

    def __init__(self, config: ScoringConfig, models: ModelRegistry | None) -> None:
        self.config = config
        self._models = models
        self._judge_fingerprint = config.judge_fingerprint  # an unreadable guide is reported before any work starts

    @cached_property
    def _panel(self) -> JudgePanel:
        assert self._models
        return JudgePanel(self.config, self._models)

    def validate_judge(self) -> None:
        """Raise SetupError if a judge model or its API key is missing."""
        _ = self._panel

    def score_checks(self, scenario: Scenario, transcript: Transcript, previous: Verdict | None = None) -> Verdict:
        """Return the verdict without calling a model. It is pending if it needs the judge and no check failed."""
        return resolve_verdict(self._build_pending_verdict(scenario, transcript, previous), None, self.config)

    async def score_transcript(
        self,
        scenario: Scenario,
        transcript: Transcript,
        previous: Verdict | None = None,
        save_verdict: Callable[[Verdict], None] | None = None,
        *,
        always_vote: bool = False,
        cached_votes: Sequence[Vote] = (),
    ) -> Verdict:
        """Run the checks and the judge on `transcript`.

        Args:
            previous: The stored verdict. Its votes are reused, and it is archived if its rules differ.
            save_verdict: Receives an interim verdict after each new vote, and then the final one.
            always_vote: Request votes even if a failed check has decided the attempt.
            cached_votes: Further votes to reuse for identical requests.

        Raises:
            SetupError: A check function is broken, or the judge has never returned a readable vote.
        """
        arguments = (scenario, transcript, previous)
        if _has_slow_checks(scenario, transcript):
            # Blocking the event loop would inflate the latency of every conversation in flight.
            loop = asyncio.get_running_loop()
            pending = await loop.run_in_executor(_get_check_executor(), self._build_pending_verdict, *arguments)
        else:
            pending = self._build_pending_verdict(*arguments)
        if pending.awaits_judge and self._models and not always_vote and self._is_decided(scenario, pending):
            pending.awaits_judge, pending.judge_skipped = False, True
        vote_result = None
        if pending.awaits_judge and self._models:
            history = [*previous.previous_verdicts, previous] if previous else []

            def record_vote(vote: Vote) -> None:
                pending.usage += vote.usage
                pending.votes = [*pending.votes, vote]
                # With a single vote, the final verdict is saved immediately.
                if save_verdict and self.config.judge.votes > 1:
                    save_verdict(resolve_verdict(pending, None, self.config))

            cached_votes = [*cached_votes, *(vote for verdict in history for vote in verdict.votes)]
            vote_result = await self.collect_votes(scenario, transcript, cached_votes, record_vote)
        verdict = resolve_verdict(pending, vote_result, self.config)
        if save_verdict:
            save_verdict(verdict)
        if vote_result and self._panel.has_exceeded_failure_limit:
            raise SetupError(f"The judge has given no usable vote. Check models.judge. {vote_result.error_message}")
        return verdict

    async def collect_votes(
        self, scenario: Scenario, transcript: Transcript, cached_votes: Sequence[Vote], on_vote: Callable[[Vote], None]
    ) -> VoteResult:
        """Return the judge's votes alone, reusing `cached_votes` and passing each new vote to `on_vote`."""
        scenario, transcript = scenario.fill_placeholders(transcript.values), self._mark_absent_tools(transcript)
        return await self._panel.collect_votes(scenario, _remove_audit_fault(transcript), cached_votes, on_vote)

    def _is_decided(self, scenario: Scenario, pending: Verdict) -> bool:
        """Return whether a blocking check failed, and no vote could make the failure critical."""
        severities = self.config.blocking_severities
        has_failed = any(check.passed is False and check.severity in severities for check in pending.checks)
        return has_failed and not any(criterion.severity == "critical" for criterion in scenario.criteria)

    def _mark_absent_tools(self, transcript: Transcript) -> Transcript:
        """If `target.tools` is set, present a turn without tool data as a turn without calls."""
        if not self.config.tool_path_configured or transcript.ending == "imported":
            return transcript
        turns = [turn.model_copy(update={"tools_visible": True}) for turn in transcript.turns]
        return transcript.model_copy(update={"turns": turns})

    def _build_pending_verdict(self, scenario: Scenario, transcript: Transcript, previous: Verdict | None) -> Verdict:
        is_judged, turns = needs_judge(scenario, transcript), transcript.turns
        rules_fingerprint = self.config.compute_rules_fingerprint(scenario, judged=is_judged)
        history = previous.previous_verdicts if previous else []
        if (
            previous
            and previous.rules_fingerprint != rules_fingerprint
            and (previous.votes or not previous.awaits_judge)
        ):
            history = [*history, previous.model_copy(update={"previous_verdicts": []})]
        costs = [turn.cost for turn in turns if turn.cost is not None]
        return Verdict(
            scenario=transcript.scenario,
            attempt=transcript.attempt,
            retry=transcript.retry,
            status="pending",
            checks=[
                *self._run_checks(scenario, _remove_audit_fault(transcript)),
                *_check_tool_visibility(scenario, transcript),
            ],
            votes=previous.votes if previous and previous.rules_fingerprint == rules_fingerprint else [],
            awaits_judge=is_judged,
            judge_fingerprint=self._judge_fingerprint if is_judged else None,
            rules_fingerprint=rules_fingerprint,
            check_sources=fingerprint_check_sources(scenario, self.config.config_path.parent),
            ending=transcript.ending,
            fault=transcript.fault,
            retried=transcript.retried,
            has_visible_tools=any(turn.tools is not None for turn in turns),
            all_lookups_failed=have_all_lookups_failed(transcript),
            latencies=[turn.latency for turn in turns if turn.latency is not None],
            agent_cost=sum(costs) if costs else None,
            usage=previous.usage if previous else transcript.usage,
            previous_verdicts=history,
        )

    def _run_checks(self, scenario: Scenario, transcript: Transcript) -> list[CheckResult]:
        if not scenario.all_checks:
            return []
        redactor, unset_variables = self.config.redactor, self.config.unset_variables
        if unset_variables and (names := unset_variables & find_redacted_variables(transcript)):
            raise SetupError(
                f"A transcript of {scenario.id} contains the redacted value of {', '.join(sorted(names))}. "
                "Set the variable, so that the checks can read the original text."
            )
        transcript = redactor.restore_record(transcript)
        checks = (
            redactor.restore_record(scenario).fill_placeholders(transcript.values).resolve_checks(transcript.step_turns)
        )
        return run_checks(checks, transcript, self.config.config_path.parent)


def _remove_audit_fault(transcript: Transcript) -> Transcript:
    is_audited = transcript.fault and not get_truncating_fault(transcript)
    return transcript.model_copy(update={"fault": None}) if is_audited else transcript


@cache
def _get_check_executor() -> ThreadPoolExecutor:
    """A single thread, so that users' functions need not be thread-safe."""
    return ThreadPoolExecutor(1, "personagate-checks")


def _has_slow_checks(scenario: Scenario, transcript: Transcript) -> bool:
    tests = [test for check in scenario.all_checks for test in check.iter_tests()]
    if any(test.python or test.matches for test in tests):
        return True
    return bool(tests) and sum(len(turn.text) for turn in transcript.turns) > _MAX_INLINE_LENGTH


def _check_tool_visibility(scenario: Scenario, transcript: Transcript) -> list[CheckResult]:
    """Report tool calls as a missing input of each criterion that cannot fail without them."""
    if transcript.fault or any(turn.tools is not None for turn in transcript.turns):
        return []
    return [
        CheckResult(
            description=f"tool calls can be seen, for the criterion {criterion.use}",
            severity=criterion.severity,
            passed=True,
            required_inputs=[TOOL_CALLS],
            missing_inputs=[TOOL_CALLS],
        )
        for criterion in scenario.criteria
        if criterion.use in _TOOL_CRITERIA
    ]
