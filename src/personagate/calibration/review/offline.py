"""Offline review: export one HTML file, and import the label file that it downloads."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import AwareDatetime, Field

from personagate.calibration.review.items import compute_item_id
from personagate.calibration.review.page import render_review_page
from personagate.calibration.review.service import LabelForm, LabelingService, LabelRejectedError, QueueName
from personagate.common.errors import SetupError
from personagate.records.base import Record
from personagate.scoring.config import ScoringConfig
from personagate.storage.files import read_record, write_text
from personagate.storage.run_store import RunStore

MAX_FILE_BYTES = 50_000_000


class TimestampedForm(LabelForm):
    at: AwareDatetime = Field(gt=datetime(1900, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))


class LabelFile(Record):
    """The file that the offline page downloads. `labels` and `decisions` are keyed by item ID."""

    run: str = Field(pattern=r"^[\w-]+$")
    reviewer: str
    sample: int = Field(ge=0, le=10**9)  # the sample size, which determines the queue of each label
    labels: dict[str, TimestampedForm]
    decisions: dict[str, TimestampedForm] = Field(default_factory=dict)
    viewed_disputes: list[str] = Field(default_factory=list)  # opened before the reviewer had labeled them


class LabelImport(NamedTuple):
    counts: Counter[str]  # by status, or "cleared", or "older" than the stored label and therefore ignored
    notices: list[str]


def export_review_page(service: LabelingService, queue: QueueName, path: Path) -> None:
    """Write the offline page with the conversations of `queue`."""
    items = {item_id: service.load_item(queue, key) for item_id, key in service.keys[queue].items()}
    data = {"run": service.store.id, "sample": service.sample_size, "items": {}, "disputes": {}, queue: items}
    write_text(path, render_review_page(data, served=False))


def read_label_file(path: Path) -> LabelFile:
    """Read a downloaded label file. Raise SetupError if it is invalid or larger than `MAX_FILE_BYTES`."""
    hint = 'Use the .json file that the "Download my labels" button of the review page saves.'
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SetupError(f"{path}: a label file has at most {MAX_FILE_BYTES:,} bytes. {hint}")
    try:
        return read_record(LabelFile, path)
    except SetupError:
        raise SetupError(f"{path}: this is not a label file that this version of personagate reads. {hint}") from None


def import_labels(config: ScoringConfig, store: RunStore, label_file: LabelFile, path: Path) -> LabelImport:
    """Save all labels of `label_file`, or raise SetupError and save none."""
    if label_file.run != store.id:
        raise SetupError(f"{path}: these labels are for run {label_file.run}, not {store.id}.")
    keys = {compute_item_id(store, key): key for key in store.list_keys()}
    forms_by_queue: dict[QueueName, dict[str, TimestampedForm]] = {
        "items": label_file.labels,
        "disputes": label_file.decisions,
    }
    entries = [(queue, item_id, form) for queue, forms in forms_by_queue.items() for item_id, form in forms.items()]
    service = LabelingService(config, store, label_file.sample, [])
    try:
        reviewer = service.resolve_reviewer(label_file.reviewer)
        for _, item_id, form in entries:
            if item_id not in keys:
                raise LabelRejectedError(f"A label is for a conversation that run {store.id} does not have.")
            service.validate_form(keys[item_id], form)
    except LabelRejectedError as error:
        raise SetupError(f"{path}: {error} Nothing was saved. Ask for the file again.") from None
    for item_id in keys.keys() & label_file.viewed_disputes:
        service.record_dispute_view(reviewer, keys[item_id])
    result = LabelImport(Counter(), [])
    for queue, item_id, form in entries:
        key, timestamp = keys[item_id], form.at.astimezone(UTC).isoformat(timespec="milliseconds")
        if (previous := service.get_label(queue, reviewer, key)) and previous.created_at > timestamp:
            result.counts["older"] += 1
            continue
        result.counts[form.status or "cleared"] += 1
        if notice := service.save_form(queue, reviewer, key, form, timestamp):
            result.notices.append(f"{key}: {notice}")
    return result
