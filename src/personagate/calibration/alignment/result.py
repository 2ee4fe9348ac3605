"""The result of `calibrate --align`, and its terminal text."""

from personagate.calibration.agreement import Agreement
from personagate.calibration.summary import format_agreement_table
from personagate.common.text import format_count, format_usd
from personagate.records.base import ModelUsage, RecordPart


class AlignmentResult(RecordPart):
    """The current judge (`before`) and the candidate (`after`) on the test split."""

    run: str
    adopted: bool
    why: str
    before: Agreement
    after: Agreement  # equals `before` if no candidate was better on the dev split
    dev_labels: int
    test_evaluations: int  # candidates evaluated on these test labels so far
    requirements: list[str]
    notes: list[str]
    threshold: float
    examples: int
    cost: ModelUsage


def format_alignment(result: AlignmentResult) -> str:
    """Return the decision, the figures on the test split, and the learned guidelines."""
    subject = "The adopted judge" if result.adopted else "The candidate"
    lines = [f"{subject}, from {format_count(result.dev_labels, 'dev label')}:"]
    lines += [f"  Requirement: {text}" for text in result.requirements]
    lines += [f"  Note: {text}" for text in result.notes]
    lines += [f"  Score threshold: {result.threshold:g}", f"  Stored examples: {result.examples:,}"]
    table = format_agreement_table("Test split", [("before", result.before), ("after", result.after)])
    cost = f"Cost: {format_usd(result.cost.usd)}, in {format_count(result.cost.calls, 'model call')}."
    return "\n\n".join([result.why, table, "\n".join(lines), cost])
