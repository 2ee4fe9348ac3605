"""The labeling rules that the served page and the offline file share."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from personagate.calibration.cases import get_criteria_majority, get_majority_reasoning
from personagate.calibration.review import queues
from personagate.calibration.review.items import build_review_item, compute_item_id, format_preview
from personagate.common.errors import SetupError
from personagate.common.redaction import FREE_TEXT
from personagate.common.text import compute_fingerprint, make_slug, sanitize_for_terminal, truncate_text
from personagate.records.base import Record, get_timestamp
from personagate.records.label import Comment, Label, LabelAnswers, LabelStatus, list_disputed_keys
from personagate.records.result import can_label_pass
from personagate.report.transcript_data import JsonObject
from personagate.scoring.config import ScoringConfig
from personagate.storage.files import read_record, write_record
from personagate.storage.run_store import RunStore

MAX_NAME_LENGTH = 80

# The page's two lists: a reviewer's own labels, and the final decisions on disputes.
type QueueName = Literal["items", "disputes"]


class LabelRejectedError(SetupError):
    """A reviewer's request is invalid. The message is displayed to the reviewer."""


class LabelForm(Record):
    """The content of the page's answer form. Without a `status` it is a draft."""

    status: LabelStatus | None
    criteria: dict[str, bool] = Field(default_factory=dict)
    comments: Annotated[list[Comment], FREE_TEXT] = Field(default_factory=list, max_length=1000)

    @property
    def revision(self) -> str:
        """A fingerprint of the answers, by which a save from an outdated tab is detected. Empty for an empty form."""
        answers = self.model_dump(include={"status", "criteria", "comments"})
        return compute_fingerprint(answers) if any(answers.values()) else ""


class LabelingService:
    """Offers a random sample of `sample_size` transcripts, `extra_keys` and every dispute, and saves the answers."""

    def __init__(self, config: ScoringConfig, store: RunStore, sample_size: int, extra_keys: Sequence[str]) -> None:
        self.store, self.sample_size, self._config = store, sample_size, config
        self._sampled_keys = set(queues.select_sample(store, sample_size))
        self._previews: dict[str, str] = {}
        # Transcript keys by queue and item ID. Sorting by ID interleaves the sample and the triage queue.
        self.keys: dict[QueueName, dict[str, str]] = {"items": self._index_keys([*self._sampled_keys, *extra_keys])}
        self.reload_labels()
        for key in self._sampled_keys:
            for label in [label for label in self._labels[key] if label.queue == "triage"]:  # the sample has grown
                self._write_label(label.model_copy(update={"queue": "sample"}))

    def _index_keys(self, keys: Sequence[str]) -> dict[str, str]:
        return dict(sorted((compute_item_id(self.store, key), key) for key in keys))

    def reload_labels(self) -> None:
        """Read the labels from disk again, and find the disputes among them."""
        labels = [label for label in self.store.iter_labels() if label.queue != "imported"]
        self._labels: defaultdict[str, list[Label]] = defaultdict(list)
        for label in labels:
            self._labels[label.transcript].append(label)
        self.keys["disputes"] = self._index_keys(list_disputed_keys(labels))

    def resolve_reviewer(self, name: str) -> str:
        """Return `name` as it was first spelled, so that "ada" and "Ada" are one reviewer."""
        name = sanitize_for_terminal(" ".join(name.encode(errors="replace").decode().split()))
        if not 0 < len(name) <= MAX_NAME_LENGTH or name.casefold() == "imported":
            raise LabelRejectedError(f"Please give your own name, in at most {MAX_NAME_LENGTH} characters.")
        known_names = (label.reviewer for labels in self._labels.values() for label in labels)
        return next((known for known in known_names if known.casefold() == name.casefold()), name)

    def get_label(self, queue: QueueName, reviewer: str, key: str) -> Label | None:
        """Return the label of `reviewer` or, in the disputes queue, the final decision by anyone."""
        if queue == "disputes":
            return next((label for label in self._labels[key] if label.final), None)
        return next(
            (label for label in self.list_answers(key) if label.reviewer.casefold() == reviewer.casefold()), None
        )

    def list_answers(self, key: str) -> list[Label]:
        """Return the reviewers' own labels of the transcript `key`."""
        return [label for label in self._labels[key] if not label.final]

    def get_preview(self, key: str) -> str:
        """Return the redacted start of the transcript `key`."""
        if key not in self._previews:
            self._previews[key] = format_preview(self._config.redactor.redact_record(self.store.read_transcript(key)))
        return self._previews[key]

    def load_item(self, queue: QueueName, key: str) -> JsonObject:
        """Return what the page displays. A dispute includes the reviewers' answers, and fixes `first_status`."""
        item = build_review_item(self._config, self.store, key)
        if queue == "disputes":
            for label in self.list_answers(key):
                if label.first_status is None and label.status != "skip":
                    self._write_label(label.model_copy(update={"first_status": label.independent_status}))
            fields = {"reviewer", "status", "first_status", "criteria", "comments", "final", "created_at"}
            item["answers"] = [
                label.model_dump(include=fields, by_alias=False)
                for label in sorted(self._labels[key], key=lambda label: (label.final, label.reviewer))
                if {label.status, label.first_status} & {"pass", "fail"}
            ]
        return item

    def record_dispute_view(self, reviewer: str, key: str) -> None:
        """Record that `reviewer` read the others' labels of `key`, so that a later first label is not independent."""
        path = self._get_reviewer_path("viewed", reviewer, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def load_form(self, queue: QueueName, reviewer: str, key: str) -> LabelForm:
        """Return the saved draft, else the saved label, else an empty form."""
        label, path = self.get_label(queue, reviewer, key), self._get_reviewer_path(queue, reviewer, key)
        if (label is None or label.status == "skip") and path.is_file():
            return read_record(LabelForm, path)
        return LabelForm.model_validate(label, from_attributes=True) if label else LabelForm(status=None)

    def validate_form(self, key: str, form: LabelForm) -> None:
        """Raise LabelRejectedError if `form` cites a criterion or turn that the transcript `key` does not have."""
        item = build_review_item(self._config, self.store, key)
        criteria = {*form.criteria, *(comment.criterion for comment in form.comments if comment.criterion)}
        if unknown := criteria - item["criteria"].keys():
            raise LabelRejectedError(f'This conversation has no criterion "{truncate_text(min(unknown), 60)}".')
        if {comment.turn for comment in form.comments} - {None, *(turn["number"] for turn in item["turns"])}:
            raise LabelRejectedError("A comment is on a turn that this conversation does not have.")

    def save_form(self, queue: QueueName, reviewer: str, key: str, form: LabelForm, timestamp: str = "") -> str | None:
        """Save `form` as a label, or as a draft that withdraws the previous label.

        Returns:
            A notice for the reviewer if the gate will not follow this label.
        """
        previous, path = self.get_label(queue, reviewer, key), self._get_reviewer_path(queue, reviewer, key)
        label = self._build_label(queue, reviewer, key, form, previous)
        label.created_at = timestamp or get_timestamp()
        if form.status is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_record(path, self._config.redactor.redact_record(form))
            if previous and (previous.blind_answers or previous.first_status):
                self._write_label(label)  # a skip, which keeps the independent answers for calibration
            elif previous:
                self.store.delete_label(previous)
                self._labels[key].remove(previous)
            return None
        self._write_label(label)
        path.unlink(missing_ok=True)
        if form.status == "pass" and (verdict := self.store.read_verdict(key)) and not can_label_pass(verdict):
            self._freeze_answers(label)  # the notice discloses the verdict
            return (
                "The pass is saved, but the conversation still does not count as passed, because no label can "
                f"overrule a failed critical check or a fault. {verdict.reason}"
            )
        return None

    def _build_label(self, queue: QueueName, reviewer: str, key: str, form: LabelForm, previous: Label | None) -> Label:
        answers = self.list_answers(key)
        is_sampled = key in self._sampled_keys or any(answer.queue == "sample" for answer in answers)
        label = Label(
            transcript=key,
            reviewer=reviewer,
            status=form.status or "skip",
            criteria=form.criteria,
            comments=[comment for comment in form.comments if comment.text.strip()],
            queue="sample" if is_sampled else "triage",
            final=queue == "disputes",
        )
        if label.final:
            own_label = self.get_label("items", reviewer, key)
            if own_label and own_label.blind_answers:  # whoever has seen the judge's verdict cannot validate it
                label.blind_answers = LabelAnswers(status="skip")
            return label
        if previous:
            label.blind_answers, label.first_status = previous.blind_answers, previous.first_status
            if form.status and previous.status not in (form.status, "skip") and list_disputed_keys(answers):
                label.first_status = previous.independent_status
        if label.first_status is None and self._get_reviewer_path("viewed", reviewer, key).exists():
            label.first_status = previous.independent_status if previous else "skip"
        return label

    def reveal_verdict(self, reviewer: str, key: str) -> JsonObject:
        """Return the judge's verdict. Raise LabelRejectedError unless `reviewer` has saved a pass or a fail."""
        label = self.get_label("items", reviewer, key)
        if label is None or label.status == "skip":
            raise LabelRejectedError("Choose pass or fail first. The judge's verdict stays hidden until then.")
        verdict = self.store.read_verdict(key)
        if verdict is None or verdict.judge_passed is None:
            return {"passed": None}
        self._freeze_answers(label)
        reasoning, criteria = get_majority_reasoning(verdict), get_criteria_majority(verdict)
        return {"passed": verdict.judge_passed, "reasoning": reasoning, "criteria": criteria}

    def _freeze_answers(self, label: Label) -> None:
        if label.blind_answers is None:
            answers = LabelAnswers(status=label.status, criteria=label.criteria)
            self._write_label(label.model_copy(update={"blind_answers": answers}))

    def _write_label(self, label: Label) -> None:
        label = self._config.redactor.redact_record(label)
        self.store.save_label(label)
        others = [other for other in self._labels[label.transcript] if other.file_stem != label.file_stem]
        self._labels[label.transcript] = [*others, label]

    def _get_reviewer_path(self, kind: QueueName | Literal["viewed"], reviewer: str, key: str) -> Path:
        """Return the path of a draft in the queue `kind`, or of the marker that `record_dispute_view` writes."""
        return self.store.path / "review" / kind / f"{key}.{make_slug(reviewer.casefold())}.json"


def create_labeling_service(
    config: ScoringConfig, store: RunStore, *, sample_size: int, triage_size: int, patterns: Sequence[str] = ()
) -> LabelingService:
    """Offer the transcripts that match `patterns`, or else both queues. Raise SetupError if there are none."""
    if patterns:
        service = LabelingService(config, store, 0, queues.select_matching(store, patterns))
    else:
        triage_keys = queues.select_triage(store, triage_size, set(queues.select_sample(store, sample_size)))
        service = LabelingService(config, store, sample_size, triage_keys)
    if not service.keys["items"]:
        hint = "Name another run, or raise --sample or --triage."
        raise SetupError(f"Run {store.id} has no complete conversation to review. {hint}")
    return service


def create_dispute_service(config: ScoringConfig, store: RunStore) -> LabelingService:
    """Offer only the disputes. Raise SetupError if there are none."""
    service = LabelingService(config, store, 0, [])
    if not service.keys["disputes"]:
        raise SetupError(f"Reviewers do not disagree on any conversation of run {store.id}. Omit --disputes.")
    return service
