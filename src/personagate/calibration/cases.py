"""Joins the labels of a run with the judge's votes on the same transcripts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from personagate.common.text import truncate_text
from personagate.records.label import resolve_labels
from personagate.records.verdict import Verdict
from personagate.scoring.judge.examples import hash_conversation
from personagate.storage.run_store import RunStore


@dataclass(slots=True)
class LabeledCase:
    """One labeled transcript and the judge's result for it."""

    id: str  # the same for the same conversation in any run or file
    transcript_key: str
    is_test_split: bool
    is_triage: bool  # selected as an outlier, not at random
    passed_by_reviewer: dict[str, bool]
    label_passed: bool | None  # None if the reviewers skipped it or are tied
    judge_passed: bool | None
    criteria: dict[str, tuple[bool, bool]]  # whether it is met, according to the label and to the judge
    reviewer_comments: str
    judge_reasoning: str

    @property
    def conversation_hash(self) -> str:
        return self.id.partition(".")[0]

    @property
    def pair(self) -> tuple[bool, bool]:
        return bool(self.label_passed), bool(self.judge_passed)

    @property
    def exclusion_reason(self) -> str | None:
        if self.label_passed is None:
            return "disputed" if self.passed_by_reviewer else "skipped"
        return "not judged" if self.judge_passed is None else None


def iter_labeled_cases(store: RunStore) -> Iterator[LabeledCase]:
    """Yield a case for each labeled transcript of `store`, using the answers given before a verdict was revealed."""
    occurrences: Counter[str] = Counter()
    # Label files are named after their transcript, so the labels of one transcript are adjacent.
    for key, group in groupby(store.iter_labels(), key=lambda label: label.transcript):
        labels = [label.model_copy(update=dict(label.blind_answers or ())) for label in group]
        content_hash = hash_conversation(store.read_transcript(key))
        occurrences[content_hash] += 1
        verdict = store.read_verdict(key)
        if verdict and verdict.judge_fingerprint != store.manifest.judge_fingerprint:
            verdict = None
        label_criteria = _compute_majorities(item for label in labels for item in label.criteria.items())
        judge_criteria = get_criteria_majority(verdict) if verdict else {}
        label_passed = {"pass": True, "fail": False}.get(resolve_labels(labels).get(key, ""))
        judge_passed = verdict.judge_passed if verdict else None
        comments = " ".join(comment.text for label in labels for comment in label.comments)
        yield LabeledCase(
            id=f"{content_hash}.{occurrences[content_hash]}",
            transcript_key=key,
            is_test_split=int(content_hash, 16) % 2 == 1,
            is_triage=all(label.queue == "triage" for label in labels),
            passed_by_reviewer={
                label.reviewer: label.independent_status == "pass"
                for label in labels
                if label.independent_status != "skip" and not label.final
            },
            label_passed=label_passed,
            judge_passed=judge_passed,
            criteria={
                name: (met, judge_criteria[name]) for name, met in label_criteria.items() if name in judge_criteria
            },
            reviewer_comments=truncate_text(comments, 400),
            judge_reasoning=truncate_text(get_majority_reasoning(verdict), 200) if verdict else "",
        )


def get_criteria_majority(verdict: Verdict) -> dict[str, bool]:
    """Return whether most votes found each criterion met. Ties are omitted."""
    return _compute_majorities((answer.criterion, answer.met) for vote in verdict.votes for answer in vote.answers)


def get_majority_reasoning(verdict: Verdict) -> str:
    """Return the issues and reasoning of the first majority vote that has any."""
    for vote in verdict.votes:
        text = " ".join([*(issue.text for issue in vote.issues), vote.reasoning]).strip()
        if text and vote.passed is verdict.judge_passed:
            return text
    return ""


def _compute_majorities(answers: Iterable[tuple[str, bool]]) -> dict[str, bool]:
    margins: Counter[str] = Counter()
    for name, met in answers:
        margins[name] += 1 if met else -1
    return {name: margin > 0 for name, margin in margins.items() if margin}
