"""What the judge has learned from labels, and the result of `calibrate --align`."""

from typing import Literal

from pydantic import ConfigDict, Field

from personagate.records.base import Record, RecordPart
from personagate.records.verdict import Vote

ALIGNMENT_FILENAME = "personagate.alignment.json"


class LabeledExample(RecordPart):
    """A scrubbed conversation of the dev split, which the judge sees beside similar conversations."""

    id: str  # the conversation hash
    label: Literal["pass", "fail"]
    comment: str = ""
    goal: str
    transcript: str


class Alignment(Record):
    """The content of personagate.alignment.json, which users edit and commit."""

    model_config = ConfigDict(extra="forbid")

    requirements: list[str] = Field(default_factory=list)  # each is answered in every vote, and fails it if unmet
    notes: list[str] = Field(default_factory=list)  # further guidance, without an answer of its own
    threshold: float | None = Field(default=None, ge=0, le=10)  # replaces judge.threshold
    examples: list[LabeledExample] = Field(default_factory=list)
    tuning_cases: list[str] = Field(default_factory=list)  # hashes of the conversations that cannot validate it
    test_case_uses: dict[str, int] = Field(default_factory=dict)  # see AlignmentHistory

    def get_fingerprint_fields(self) -> dict[str, object]:
        """Return the fields that affect a vote."""
        return self.model_dump(include={"requirements", "notes", "threshold", "examples"})


class AlignmentHistory(Record):
    """The number of candidates evaluated on each conversation of the test split, including rejected candidates."""

    test_case_uses: dict[str, int] = Field(default_factory=dict)


class CachedVotes(Record):
    """The votes of candidate judges on one transcript, which later commands reuse."""

    votes: list[Vote] = Field(default_factory=list)
