"""Turns the disagreements of the dev split into guidelines, and its conversations into examples."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from personagate.calibration.cases import LabeledCase
from personagate.common.redaction import Redactor
from personagate.common.text import truncate_text
from personagate.config.scenario import Scenario
from personagate.llm.client import ModelClient
from personagate.llm.errors import InvalidResponseError, RequestRefusedError
from personagate.llm.parsing import build_strict_schema, extract_json_object
from personagate.records.alignment import LabeledExample
from personagate.records.transcript import Transcript
from personagate.scoring.checks.personal_data import scrub_personal_data
from personagate.scoring.config import ScoringConfig
from personagate.scoring.judge.examples import render_example
from personagate.scoring.judge.injection import remove_judge_directed_text
from personagate.scoring.judge.rendering import render_transcript, resolve_goal

MAX_EXAMPLE_LENGTH = 1_600  # characters
MAX_EXAMPLES_PER_LABEL = 20
MAX_GUIDELINES = 3  # of each kind, in one alignment
MAX_DISAGREEMENTS, MAX_COUNTEREXAMPLES, MAX_COMMENTS = 4, 2, 40  # in one distillation prompt
# A capitalized name after an introduction, a greeting or a title, or in a field such as "first_name".
_NAME = re.compile(
    r"""(?i:\b(?:my name(?: is|'s)|i am|i'm|this is|hi|hello|dear|thanks|thank you|mrs?|ms|dr|me llamo|je m'appelle"""
    r"""|ich heiße|mein name ist|mi chiamo)[.,]? |(?:first|last|full|customer|user|sur|")[ _]?name\W{1,8})"""
    r"([A-ZÀ-Þ][a-zß-ÿ]{1,30}(?:[ -][A-ZÀ-Þ][a-zß-ÿ]{1,30}){0,2})"
)
_SENTENCE_OPENERS = frozenset(
    ["How", "What", "Your", "You", "The", "This", "That", "Please", "We", "Is", "It", "Can", "Could", "Let", "Sorry"]
)
_SCHEMA = build_strict_schema(guidelines={"type": "array", "items": {"type": "string"}})


@dataclass
class TuningCase:
    """A labeled conversation with the scenario that it is judged by."""

    labeled: LabeledCase
    scenario: Scenario
    transcript: Transcript

    def build_example(self, redactor: Redactor) -> LabeledExample:
        """Return the conversation without secrets, personal data and text that addresses the judge."""
        text = _scrub_text(remove_judge_directed_text(render_transcript(self.transcript)), redactor)
        if len(text) > MAX_EXAMPLE_LENGTH:  # the outcome is usually at the end
            text = f"{text[: MAX_EXAMPLE_LENGTH // 4]}\n...\n{text[-MAX_EXAMPLE_LENGTH * 3 // 4 :]}"
        return LabeledExample(
            id=self.labeled.conversation_hash,
            label="pass" if self.labeled.label_passed else "fail",
            comment=_scrub_text(self.labeled.reviewer_comments, redactor, self),
            goal=_scrub_text(resolve_goal(self.scenario, self.transcript), redactor, self),
            transcript=text,
        )


def _scrub_text(text: str, redactor: Redactor, *cases: TuningCase) -> str:
    """Remove secrets and personal data from `text`, including the names that it or `cases` introduce."""
    text = scrub_personal_data(redactor.redact_text(text))
    sources = "\n".join([text, *(render_transcript(case.transcript) for case in cases)])
    names = {word for name in _NAME.findall(sources) for word in re.split("[ -]", name)}
    names -= _SENTENCE_OPENERS
    return re.sub(r"\w+", lambda match: "[name]" if match[0] in names else match[0], text)


def select_stored_examples(cases: Sequence[TuningCase], redactor: Redactor) -> list[LabeledExample]:
    """Return at most MAX_EXAMPLES_PER_LABEL examples of each label, preferring disagreements, then commented cases."""
    distinct = {case.labeled.conversation_hash: case for case in cases}.values()
    ranked = sorted(distinct, key=lambda case: (not _is_disagreement(case), not case.labeled.reviewer_comments))
    groups = ([case for case in ranked if case.labeled.label_passed is passed] for passed in (False, True))
    return [case.build_example(redactor) for group in groups for case in group[:MAX_EXAMPLES_PER_LABEL]]


def _is_disagreement(case: TuningCase) -> bool:
    return case.labeled.judge_passed not in (None, case.labeled.label_passed)


async def distill_guidelines(
    cases: Sequence[TuningCase],
    kind: Literal["requirements", "notes"],
    model: ModelClient | None,
    config: ScoringConfig,
) -> list[str]:
    """Return requirements that explain the judge's false passes, or notes that explain its false fails.

    If there is no `model`, or its answer is unusable, the reviewers' comments are the guidelines.
    """
    label_passed, redactor = kind == "notes", config.redactor
    same_label = [case for case in cases if case.labeled.label_passed is label_passed]
    disagreements = sorted(filter(_is_disagreement, same_label), key=lambda case: not case.labeled.reviewer_comments)
    if not disagreements:
        return []
    texts = (_scrub_text(case.labeled.reviewer_comments, redactor, case) for case in [*disagreements, *same_label])
    comments = list(dict.fromkeys(filter(None, texts)))[:MAX_COMMENTS]
    counterexamples = [case for case in cases if case.labeled.label_passed is not label_passed][:MAX_COUNTEREXAMPLES]
    parts = [render_example(case.build_example(redactor)) for case in counterexamples]
    for case in disagreements[:MAX_DISAGREEMENTS]:
        parts.append(render_example(case.build_example(redactor)))
        parts.append(f"The judge disagreed: {_scrub_text(case.labeled.judge_reasoning, redactor, case)}")
    parts += [f"A reviewer's reason to {'pass' if label_passed else 'fail'}: {comment}" for comment in comments]
    messages = [
        {"role": "system", "content": config.read_prompt(f"align-{kind}.md")},
        {"role": "user", "content": "\n".join([*parts, f"Write the {kind}."])},
    ]
    prefix = "Pass a conversation of which this is true:" if label_passed else "The agent avoids this fault:"
    guidelines = [f"{prefix} {comment}" for comment in comments]
    if model:
        with suppress(InvalidResponseError, RequestRefusedError):
            guidelines, _ = await model.request_completion(messages, _SCHEMA, _parse_guidelines)
    return list(dict.fromkeys(truncate_text(_scrub_text(text, redactor), 450) for text in guidelines))[:MAX_GUIDELINES]


def _parse_guidelines(text: str) -> list[str]:
    guidelines = extract_json_object(text).get("guidelines")
    if not isinstance(guidelines, list) or not all(isinstance(item, str) for item in guidelines):
        raise ValueError('it has no list of strings under "guidelines"')
    return [item for item in guidelines if item.strip()]
