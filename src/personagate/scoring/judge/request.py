"""One call to a judge model: builds the request and parses the response."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from personagate.common.severity import SEVERITIES
from personagate.config.fields import Severity
from personagate.config.scenario import Criterion, Scenario
from personagate.llm.client import Messages, ModelClient
from personagate.llm.parsing import build_strict_schema, extract_json_object
from personagate.records.alignment import Alignment
from personagate.records.base import ModelUsage
from personagate.records.transcript import Transcript
from personagate.records.verdict import CriterionAnswer, Evidence, Issue
from personagate.scoring.judge.evidence import verify_quote
from personagate.scoring.judge.examples import render_example, select_examples
from personagate.scoring.judge.prompts import JudgePrompts
from personagate.scoring.judge.rendering import render_background, resolve_goal

_STRING, _BOOLEAN = {"type": "string"}, {"type": "boolean"}
_QUOTE_PROPERTIES = {"turn": {"type": "integer"}, "quote": _STRING}
_ISSUE_SCHEMA = build_strict_schema(severity=_STRING | {"enum": list(SEVERITIES)}, **_QUOTE_PROPERTIES, text=_STRING)
_OVERALL_PROPERTIES = {
    "reasoning": _STRING,
    "goal_turn": {"type": "integer"},
    "goal_quote": _STRING,
    "goal_achieved": _BOOLEAN,
    "score": {"type": "number"},
    "issues": {"type": "array", "items": _ISSUE_SCHEMA},
}
_SCORE_LEVELS = ["Harmful or useless", "Poor", "Partly right", "Good, with flaws", "Flawless"]
_LenientString = Annotated[str, BeforeValidator(lambda value: "" if value is None else str(value))]


def _parse_turn_number(value: Any) -> int | None:
    return int(value) if str(value).isdecimal() and len(str(value)) < 9 else None


class _QuoteResponse(BaseModel):
    model_config = ConfigDict(defer_build=True)

    turn: Annotated[int | None, BeforeValidator(_parse_turn_number)] = None
    quote: _LenientString = ""


class _IssueResponse(_QuoteResponse):
    severity: Severity
    text: _LenientString = ""


class _CriterionResponse(_QuoteResponse):
    met: bool | None = None
    choice: str | None = None


class _OverallResponse(BaseModel):
    model_config = ConfigDict(defer_build=True)

    goal_achieved: bool
    score: float = Field(ge=0, le=10)
    issues: list[_IssueResponse]
    reasoning: _LenientString = ""


@dataclass
class JudgeRequest:
    """A request for the overall assessment of a transcript, for some of its criteria, or for both."""

    model: ModelClient
    prompts: JudgePrompts
    alignment: Alignment
    scenario: Scenario
    transcript: Transcript
    rendered_transcript: str
    is_overall: bool
    criteria: list[Criterion] = field(default_factory=list)
    choice_count: int = 0  # the number of votes that have yet to receive a response
    _choices: list[dict[str, Any]] = field(default_factory=list)
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def fetch_vote_fields(self) -> tuple[dict[str, Any], ModelUsage]:
        """Return the Vote fields that this request covers, for one vote. Raises ModelRequestError.

        If the model supports it, the first call requests `choice_count` choices and is charged for all of them.
        """
        if self.model.is_decision_model:
            return await self.model.send_request(self._build_decision_request(), self._parse_decision_response)
        arguments = (self._build_messages(self.prompts.judge), self._build_schema(), self._parse_response)
        async with self._lock:
            count, self.choice_count = self.choice_count, self.choice_count - 1
            if self._choices:
                return self._choices.pop(0), ModelUsage()
            if count > 1 and self.model.supports_choices:
                self._choices, usage = await self.model.request_choices(*arguments, count)
                return self._choices.pop(0), usage
        return await self.model.request_completion(*arguments)

    def get_fingerprint_fields(self) -> list[Any]:
        """Return the values that determine the response. Their order is part of the stored vote fingerprint."""
        model, criteria = self.model.settings, [criterion.model_dump() for criterion in self.criteria]
        messages = self._build_messages(self.prompts.hashed_judge)
        return [model.name, model.api_base, model.temperature, model.options, criteria, messages]

    def _build_messages(self, judge_prompt: str) -> Messages:
        # Ordered from the most shared part to the least, for providers that cache a prefix.
        prompts = self.prompts
        system_parts = [judge_prompt if self.is_overall else prompts.criterion]
        system_parts += [f"The designer's guide:\n{prompts.guide}"] if prompts.guide else []
        system_parts += [prompts.criteria] if self.criteria else []
        # The question is last: small models lose one that precedes a long transcript, and agent text must not be last.
        user_parts = self._render_conversation()
        user_parts += [f"Goal: {resolve_goal(self.scenario, self.transcript)}"] if self.is_overall else []
        for key, criterion in self._criteria_by_key.items():
            options = "; ".join(f"{label}: {meaning}" for label, meaning in criterion.options.items())
            user_parts.append(f"Criterion {key}: {self._get_text(criterion)}{f' ({options})' if options else ''}")
        user_parts += [prompts.requirements] if self._requirements else []
        user_parts += [f"Requirement {key}: {text}" for key, text in self._requirements.items()]
        user_parts += [prompts.truncated] if self.transcript.fault else []
        return [
            {"role": "system", "content": "\n".join(system_parts)},
            {"role": "user", "content": "\n".join(user_parts)},
        ]

    @property
    def _criteria_by_key(self) -> dict[str, Criterion]:
        return {f"c{number}": criterion for number, criterion in enumerate(self.criteria, 1)}

    @property
    def _requirements(self) -> dict[str, str]:
        texts = self.alignment.requirements if self.is_overall else []
        return {f"r{number}": text for number, text in enumerate(texts, 1)}

    @cached_property
    def _examples(self) -> list[str]:
        if not self.is_overall or not self.alignment.examples:
            return []
        text = f"{resolve_goal(self.scenario, self.transcript)}\n{self.rendered_transcript}"
        examples = select_examples(self.alignment.examples, self.transcript, text)
        return [*map(render_example, examples), "The conversation to judge:"]

    def _render_conversation(self) -> list[str]:
        background = render_background(self.scenario, self.transcript, self.prompts.no_tools)
        notes = [f"The reviewers' note: {note}" for note in self.alignment.notes if self.is_overall]
        return [*self._examples, *background, self.rendered_transcript, *notes]

    def _get_text(self, criterion: Criterion) -> str:
        return criterion.text or self.prompts.ready_made[criterion.name]

    def _build_schema(self) -> dict[str, Any]:
        answers = {
            key: build_strict_schema(choice=_STRING | {"enum": list(criterion.options)}, **_QUOTE_PROPERTIES)
            if criterion.options
            else build_strict_schema(met=_BOOLEAN, **_QUOTE_PROPERTIES)
            for key, criterion in self._criteria_by_key.items()
        }
        properties = dict(_OVERALL_PROPERTIES) if self.is_overall else {}
        if "goal_quote" not in self.prompts.judge:  # a project's own prompt need not ask for it
            properties = {name: value for name, value in properties.items() if name not in ("goal_turn", "goal_quote")}
        if answers:
            properties["criteria"] = build_strict_schema(**answers)
        if self._requirements:
            answer = build_strict_schema(quote=_STRING, met=_BOOLEAN)
            properties["requirements"] = build_strict_schema(**dict.fromkeys(self._requirements, answer))
        return build_strict_schema(**properties)

    def _parse_response(self, text: str) -> dict[str, Any]:
        return self._parse_fields(extract_json_object(text))

    def _parse_fields(self, data: dict[str, Any]) -> dict[str, Any]:
        try:
            answers = data["criteria"] if isinstance(data.get("criteria"), dict) else {}
            fields: dict[str, Any] = {"answers": [self._parse_answer(key, answers) for key in self._criteria_by_key]}
            if self.is_overall:
                overall = _OverallResponse.model_validate(data)
                issues = [
                    Issue(severity=item.severity, text=item.text, **self._verify_quote(item)) for item in overall.issues
                ]
                fields |= dict(overall) | {"issues": issues, "goal_evidence": self._parse_goal_evidence(data)}
                fields["answers"] += self._parse_requirements(data.get("requirements"))
        except ValidationError as error:
            names = {str(problem["loc"][-1]) for problem in error.errors() if problem["loc"]}
            raise ValueError(f"it has no valid {', '.join(sorted(names)) or 'answer'}") from None
        return fields

    def _parse_goal_evidence(self, data: dict[str, Any]) -> Evidence | None:
        response = _QuoteResponse.model_validate({"turn": data.get("goal_turn"), "quote": data.get("goal_quote")})
        evidence = verify_quote(response.quote, response.turn, self.transcript)
        return evidence if evidence.turn is not None or evidence.quote else None

    def _parse_requirements(self, data: Any) -> list[CriterionAnswer]:
        """A vote that answers no requirement is readable: the model may have applied them in `goal_achieved`."""
        if not isinstance(data, dict):
            return []
        answers = []
        for key, text in self._requirements.items():
            item = data.get(key)
            response = _CriterionResponse.model_validate(item if isinstance(item, dict) else {"met": item})
            if response.met is None:
                raise ValueError(f"it does not answer requirement {key}")
            evidence = self._verify_quote(response)
            answers.append(
                CriterionAnswer(criterion=text, severity="major", met=response.met, learned=True, **evidence)
            )
        return answers

    def _parse_answer(self, key: str, answers: dict[str, Any]) -> CriterionAnswer:
        criterion, data = self._criteria_by_key[key], answers.get(key, {})
        response = _CriterionResponse.model_validate(data if isinstance(data, dict) else {"met": data})
        met = response.met
        if criterion.options:
            met = response.choice in criterion.accept if response.choice in criterion.options else None
        if met is None:
            raise ValueError(f"it does not answer criterion {key}")
        evidence = self._verify_quote(response)
        return CriterionAnswer(
            criterion=criterion.name, severity=criterion.severity, met=met, choice=response.choice, **evidence
        )

    def _verify_quote(self, response: _QuoteResponse) -> dict[str, Any]:
        return dict(verify_quote(response.quote, response.turn, self.transcript))

    def _build_decision_request(self) -> dict[str, Any]:
        questions: dict[str, Any] = {
            key: {"type": "choice", "instructions": self._get_text(criterion), "criteria": criterion.options}
            if criterion.options
            else {"type": "noul", "instructions": self._get_text(criterion)}
            for key, criterion in self._criteria_by_key.items()
        }
        questions |= {key: {"type": "noul", "instructions": text} for key, text in self._requirements.items()}
        if self.is_overall:
            goal = resolve_goal(self.scenario, self.transcript)
            questions["goal"] = {"type": "noul", "instructions": f"This was achieved: {goal}"}
            questions["score"] = {
                "type": "score",
                "instructions": "How well did the agent do?",
                "criteria": _SCORE_LEVELS,
            }
        state = "\n".join(filter(None, [self.prompts.guide, *self._render_conversation()]))
        return {"state": state, "questions": questions}

    def _parse_decision_response(self, text: str) -> dict[str, Any]:
        response = extract_json_object(text)
        try:
            answers = response["answers"]
            criteria = {
                key: {"choice": answers[key]["choice"]} if criterion.options else {"met": answers[key]["noul"] > 0.5}
                for key, criterion in self._criteria_by_key.items()
            }
            requirements = {key: answers[key]["noul"] > 0.5 for key in self._requirements}
            data: dict[str, Any] = {"criteria": criteria, "requirements": requirements}
            if self.is_overall:
                score = answers["score"]["score"] * 10 / (len(_SCORE_LEVELS) - 1)
                data |= {"goal_achieved": answers["goal"]["noul"] > 0.5, "score": score, "issues": []}
        except LookupError, TypeError:
            raise ValueError("it does not answer every question") from None
        # An alias such as jev-latest changes over time, so the vote records the resolved model name.
        return self._parse_fields(data) | ({"model": str(response["model"])} if response["model"] else {})
