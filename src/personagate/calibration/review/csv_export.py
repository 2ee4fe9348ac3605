"""Labels as CSV that a spreadsheet reads as text."""

import csv
import re
from io import StringIO
from pathlib import Path

from personagate.calibration.review.items import format_preview
from personagate.common.errors import SetupError
from personagate.records.label import resolve_labels
from personagate.storage.files import write_text
from personagate.storage.run_store import RunStore

COLUMNS = (
    *("transcript", "scenario", "first_message", "reviewer", "label", "criteria", "comments", "labelled_at"),
    *("first_label", "final_decision", "queue", "consensus", "judge"),
)
# A spreadsheet runs a cell that starts like a formula, and rewrites one that looks like a number or a date.
# The review page's export uses this pattern too, so it must also be valid JavaScript.
NON_TEXT_CELL = re.compile(r"^(?:\s*[=+\-@＝＋－＠]|[\t\r\n]|\s*\d[\d\s.,:/eE%+-]*$)")


def export_labels_csv(store: RunStore, path: Path) -> int:
    """Write every label of `store` and return their number. Raise SetupError if `path` is some other CSV file."""
    output = StringIO()
    output.write("\ufeff")  # Excel reads UTF-8 only after a byte order mark
    writer = csv.writer(output, quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    if path.exists() and not path.read_bytes().startswith(output.getvalue().rstrip().encode()):
        raise SetupError(f"{path} exists and is not an export of labels. Choose another name for --csv.")
    labels = list(store.iter_labels())
    consensus = resolve_labels(labels)
    for label in labels:
        transcript, verdict = store.read_transcript(label.transcript), store.read_verdict(label.transcript)
        criteria = "\n".join(f"{'met' if met else 'not met'}: {name}" for name, met in label.criteria.items())
        judge = "" if not verdict or verdict.judge_passed is None else "pass" if verdict.judge_passed else "fail"
        cells = [label.transcript, transcript.scenario, format_preview(transcript), label.reviewer, label.status]
        cells += [criteria, "\n".join(map(str, label.comments)), label.created_at, label.independent_status]
        cells += ["yes" if label.final else "no", label.queue, consensus.get(label.transcript, ""), judge]
        writer.writerow(f"'{cell}" if NON_TEXT_CELL.match(cell) else cell for cell in cells)
    write_text(path, output.getvalue())
    return len(labels)
