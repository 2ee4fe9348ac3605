"""Requests votes on a transcript from the judge models until the majority is determined."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from personagate.common.errors import SetupError
from personagate.common.text import compute_fingerprint
from personagate.config.scenario import Scenario
from personagate.llm.client import ModelClient
from personagate.llm.errors import InvalidResponseError, ModelRequestError, RequestRefusedError, TransientModelError
from personagate.llm.registry import ModelRegistry
from personagate.records.transcript import Transcript
from personagate.records.verdict import CriterionAnswer, JudgeErrorKind, Vote
from personagate.scoring.config import ScoringConfig
from personagate.scoring.judge.injection import remove_judge_directed_text
from personagate.scoring.judge.rendering import render_transcript
from personagate.scoring.judge.request import JudgeRequest
from personagate.scoring.judge.voting import VoteResult, compute_majority, count_required_votes, evaluate_vote

MAX_UNREADABLE_TRANSCRIPTS = 6  # with only unreadable votes, before the first readable vote
# A refusal comes first, because an outage may be excused and a refusal may not.
_ERROR_KINDS: dict[JudgeErrorKind, type] = {"refused": RequestRefusedError, "outage": TransientModelError}


class JudgePanel:
    """The models of `models.judge`, which vote in rotation. Raises SetupError if there is none."""

    def __init__(self, config: ScoringConfig, models: ModelRegistry) -> None:
        roles = config.models
        if not roles.judge:
            raise SetupError(
                f"{config.config_path.name}: goals and criteria need a judge. Set models.judge, "
                "or run only the scripted checks with --no-models."
            )
        self._config = config
        self._prompts = config.prompts
        self._clients = [models.get_client(model, "judge") for model in roles.judge]
        self._criteria_client = models.get_client(roles.criteria, "criteria") if roles.criteria else None
        self._has_readable_vote = False
        self._unreadable_count = 0

    @property
    def has_exceeded_failure_limit(self) -> bool:
        return self._unreadable_count >= MAX_UNREADABLE_TRANSCRIPTS and not self._has_readable_vote

    async def collect_votes(
        self, scenario: Scenario, transcript: Transcript, cached_votes: Sequence[Vote], on_vote: Callable[[Vote], None]
    ) -> VoteResult:
        """Vote on `transcript`. Reuse `cached_votes` for identical requests, and pass each new vote to `on_vote`."""
        rendered, settings = render_transcript(transcript), self._config.judge
        if len(rendered) > settings.max_chars:
            message = (
                f"The transcript has {len(rendered):,} characters, and is never truncated. "
                f"Raise judge.max_chars ({settings.max_chars:,}) if the judge's context window allows it."
            )
            return VoteResult([], error="refused", error_message=message)
        scenario = self._config.redactor.redact_record(scenario)
        errors: list[ModelRequestError] = []

        variants = list(dict.fromkeys([rendered, remove_judge_directed_text(rendered)]))
        requests_by_model = [
            [request for text in variants for request in self._build_requests(client, scenario, transcript, text)]
            for client in self._clients[: settings.votes]
        ]
        fingerprints = [
            compute_fingerprint([request.get_fingerprint_fields() for request in requests])
            for requests in requests_by_model
        ]
        cache = {(vote.index, vote.request_fingerprint): vote for vote in cached_votes if vote.error is None}

        async def get_vote(index: int) -> Vote:
            model_index = index % len(fingerprints)
            if not (vote := cache.get((index, fingerprints[model_index]))):
                on_vote(
                    vote := await _request_vote(
                        index, fingerprints[model_index], requests_by_model[model_index], errors
                    )
                )
            passed = evaluate_vote(vote, self._config.threshold, self._config.blocking_severities, transcript.fault)
            return vote.model_copy(update={"passed": passed})

        votes: list[Vote] = []
        while count := count_required_votes([vote.passed for vote in votes], settings.votes):
            indexes = range(len(votes), len(votes) + count)
            for model_index, requests in enumerate(requests_by_model):
                own_indexes = [index for index in indexes if index % len(fingerprints) == model_index]
                for request in requests:
                    request.choice_count = sum((index, fingerprints[model_index]) not in cache for index in own_indexes)
            votes += await _gather_votes([get_vote(index) for index in indexes])
        return self._tally_votes(votes, errors)

    def _build_requests(
        self, client: ModelClient, scenario: Scenario, transcript: Transcript, rendered: str
    ) -> list[JudgeRequest]:
        criteria, is_separate = scenario.criteria, self._config.judge.separate
        subject = (self._prompts, self._config.alignment, scenario, transcript, rendered)
        if not criteria or not (self._criteria_client or is_separate):
            return [JudgeRequest(client, *subject, is_overall=True, criteria=criteria)]
        groups = [[criterion] for criterion in criteria] if is_separate else [criteria]
        criteria_client = self._criteria_client or client
        return [
            JudgeRequest(client, *subject, is_overall=True),
            *(JudgeRequest(criteria_client, *subject, is_overall=False, criteria=group) for group in groups),
        ]

    def _tally_votes(self, votes: list[Vote], errors: list[ModelRequestError]) -> VoteResult:
        results, vote_count = [vote.passed for vote in votes], self._config.judge.votes
        self._has_readable_vote |= any(result is not None for result in results)
        if (passed := compute_majority(results, vote_count)) is not None:
            return VoteResult(votes, passed)
        message = (
            f"The judge reached no majority of {vote_count}: {results.count(True)} pass, "
            f"{results.count(False)} fail, {results.count(None)} unreadable."
        )
        if not errors:
            return VoteResult(votes, error="split", error_message=message)
        self._unreadable_count += all(isinstance(error, InvalidResponseError) for error in errors)
        for kind, error_type in _ERROR_KINDS.items():
            if error := next((error for error in errors if isinstance(error, error_type)), None):
                return VoteResult(votes, None, kind, f"{message} {error}")
        return VoteResult(votes, None, "unusable", f"{message} {errors[0]}")


async def _request_vote(
    index: int, fingerprint: str, requests: list[JudgeRequest], errors: list[ModelRequestError]
) -> Vote:
    """Merge the responses to `requests`. If a question is answered twice, the stricter answer counts."""
    model_name = requests[0].model.settings.name
    vote = Vote(index=index, request_fingerprint=fingerprint, model=model_name)
    overall: list[dict[str, Any]] = []
    answers: dict[tuple[str, str], CriterionAnswer] = {}
    for request in requests:
        try:
            fields, usage = await request.fetch_vote_fields()
        except ModelRequestError as error:
            errors.append(error)
            return vote.model_copy(update={"error": str(error), "usage": vote.usage + error.usage})
        vote.usage += usage
        for answer in fields.pop("answers"):
            if (key := (answer.criterion, answer.severity)) not in answers or answers[key].met:
                answers[key] = answer
        if resolved_name := fields.pop("model", None):
            vote.model = resolved_name if request.is_overall else f"{model_name} + {resolved_name}"
        overall += [fields] if request.is_overall else []
    strictest = min(overall, key=lambda fields: (fields["goal_achieved"], fields["score"]))
    issues = {(issue.severity, issue.text): issue for fields in overall for issue in fields["issues"]}
    return vote.model_copy(update=strictest | {"issues": list(issues.values()), "answers": list(answers.values())})


async def _gather_votes(calls: Sequence[Awaitable[Vote]]) -> list[Vote]:
    """Run every call to completion before raising, so that an in-flight vote is saved if another one fails."""
    if len(calls) == 1:
        return [await calls[0]]
    votes = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        votes.append(result)
    return votes
