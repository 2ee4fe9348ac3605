"""A reviewer's label of a transcript, and the record of the judge's agreement with labels."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from personagate.common.redaction import FREE_TEXT
from personagate.common.text import make_slug
from personagate.records.base import Record, RecordPart, get_timestamp

LabelStatus = Literal["pass", "fail", "skip"]
LabelConsensus = Literal["pass", "fail", "disputed"]
LabelQueue = Literal["sample", "triage", "imported"]
ConfusionCell = Literal["pass_pass", "pass_fail", "fail_pass", "fail_fail"]  # LABEL_JUDGE


class Comment(RecordPart):
    """A comment on a turn, on a criterion or, if neither is set, on the whole transcript."""

    text: str
    turn: int | None = None
    criterion: str | None = None

    def __str__(self) -> str:
        subject = self.criterion if self.turn is None else f"Turn {self.turn}"
        return f"{subject}: {self.text}" if subject else self.text


class LabelAnswers(RecordPart):
    """A reviewer's overall status, and whether each criterion is met."""

    status: LabelStatus
    criteria: dict[str, bool] = Field(default_factory=dict)


class Label(LabelAnswers, Record):
    """One reviewer's assessment of one transcript."""

    transcript: str  # the transcript key
    reviewer: str
    comments: Annotated[list[Comment], FREE_TEXT] = Field(default_factory=list)
    queue: LabelQueue = "sample"
    created_at: str = Field(default_factory=get_timestamp, alias="at")
    # The answers at the time the reviewer revealed the verdict. Calibration uses these, and the gate the final ones.
    blind_answers: LabelAnswers | None = Field(default=None, alias="blind")
    # The status before the reviewer knew of a disagreement, or changed it during one. "skip" if there was none.
    first_status: LabelStatus | None = None
    final: bool = False  # the final decision on a dispute, stored beside the reviewers' own labels

    @property
    def file_stem(self) -> str:
        """A transcript has one label file per reviewer, and one for the final decision."""
        return f"{self.transcript}.{'final' if self.final else make_slug(self.reviewer)}"

    @property
    def independent_status(self) -> LabelStatus:
        """The status that neither the judge nor another reviewer influenced."""
        return self.first_status or (self.blind_answers or self).status

    @property
    def note(self) -> str:
        return " ".join(comment.text for comment in self.comments)


class CalibrationRecord(Record):
    """The content of personagate.calibration.json, which users commit with the baseline."""

    judge_fingerprint: str = Field(alias="judge")
    created_at: str = Field(default_factory=get_timestamp, alias="at")
    kappa: float | None
    # The confusion matrix, as LABEL_JUDGE.
    pass_pass: int
    pass_fail: int
    fail_pass: int
    fail_fail: int
    # Keyed by a fingerprint of the conversation, so that later runs extend the record without duplicates.
    cases: dict[str, ConfusionCell] = Field(default_factory=dict)

    @property
    def pass_count(self) -> int:
        return self.pass_pass + self.pass_fail

    @property
    def fail_count(self) -> int:
        return self.fail_pass + self.fail_fail

    def correct_pass_rate(self, judged_pass_rate: float) -> float | None:
        """Return the Rogan-Gladen estimate of the true pass rate, or None if the judge is no better than chance."""
        true_pass_rate, false_pass_rate = self.pass_pass / self.pass_count, self.fail_pass / self.fail_count
        if true_pass_rate <= false_pass_rate:
            return None
        return min(1.0, max(0.0, (judged_pass_rate - false_pass_rate) / (true_pass_rate - false_pass_rate)))


def select_deciding_labels(labels: Iterable[Label]) -> dict[str, list[Label]]:
    """Return the labels that count, by transcript key: a final decision, else the reviewers', else imported ones."""
    tiers: defaultdict[str, defaultdict[int, list[Label]]] = defaultdict(lambda: defaultdict(list))
    for label in labels:
        if label.status != "skip":
            tiers[label.transcript][2 if label.final else int(label.queue != "imported")].append(label)
    return {key: labels_by_tier[max(labels_by_tier)] for key, labels_by_tier in tiers.items()}


def resolve_labels(labels: Iterable[Label]) -> dict[str, LabelConsensus]:
    """Return the majority of the deciding labels, by transcript key. A tie is "disputed"."""
    margins = {
        key: sum(1 if label.status == "pass" else -1 for label in group)
        for key, group in select_deciding_labels(labels).items()
    }
    return {key: "pass" if margin > 0 else "fail" if margin < 0 else "disputed" for key, margin in margins.items()}


def list_disputed_keys(labels: Iterable[Label]) -> list[str]:
    """Return the keys of the transcripts on which reviewers disagree, or did so in their independent answers."""
    statuses: defaultdict[tuple[str, str], set[LabelStatus]] = defaultdict(set)
    for label in labels:
        if not label.final and label.queue != "imported":
            statuses[label.transcript, "current"].add(label.status)
            statuses[label.transcript, "independent"].add(label.independent_status)
    return list({key: None for (key, _), values in statuses.items() if {"pass", "fail"} <= values})
