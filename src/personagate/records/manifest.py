"""Schemas of a run's metadata: run.json, scenarios.json and merge.json."""

from typing import Literal

from pydantic import Field

from personagate.common.redaction import FreeText
from personagate.config.scenario import Scenario
from personagate.records.base import Record, RecordPart, get_timestamp


class StopReason(RecordPart):
    """The cause of the early termination of the last command on a run."""

    kind: Literal["setup", "outage", "budget", "interrupted"]
    message: FreeText = Field(alias="why")
    source: Literal["agent", "model"] | None = None  # the service that was down, for an outage


class Manifest(Record):
    """A run's parameters, planned attempts and stop reason."""

    id: str
    created: str = Field(default_factory=get_timestamp)
    kind: Literal["played", "imported"] = "played"
    started_by: str | None = Field(default=None, alias="by")
    config: str | None = None  # the value of --config, unless the default applies
    # IDs of the merged shards or the imported file. Another run can contain the same attempts,
    # and the baseline must count them once.
    sources: list[str] = Field(default_factory=list)
    baseline_ref: str | None = None  # later commands compare the run with the same baseline
    environment: str | None = None
    address_fingerprint: str | None = Field(default=None, alias="address")  # the URL may be a secret
    is_loopback: bool = False  # whether the target's host is this machine
    agent_version: str | None = None
    variant: str | None = None
    simulator: str | None = None
    judge_fingerprint: str | None = Field(default=None, alias="judge")  # of the judge that last scored the run
    judge_models: list[str] = Field(default_factory=list)
    repeats: int = 1
    planned_attempts: dict[str, int] = Field(default_factory=dict, alias="planned")  # includes confirmation
    confirmation_enabled: bool = Field(default=False, alias="confirmed")
    only: list[str] = Field(default_factory=list)
    shard: tuple[int, int] | None = None  # one-based index, shard count
    # Every ID in the suite, which distinguishes an unselected scenario from a removed one.
    suite_ids: list[str] = Field(default_factory=list, alias="suite")
    selected_count: int = Field(default=0, alias="selected")  # over all shards; gate thresholds scale with it
    selection_fingerprint: str = Field(default="", alias="selection")  # equal in all shards of a run
    skipped_ids: list[str] = Field(default_factory=list, alias="skipped")
    allow_baseline_changes: bool = False  # a reviewer has approved what the branch weakens
    control_status: Literal["available", "unavailable"] | None = None  # None until a control has been contacted
    notes: list[FreeText] = Field(default_factory=list)  # observations about the models, for the result
    stop: StopReason | None = None


class StoredScenarios(Record):
    """A run's scenarios as they were executed and scored, with secrets redacted."""

    scenarios: list[Scenario]


class MergeRecord(Record):
    """Messages about missing, duplicate or mismatched shards of a merged run."""

    problems: list[str]
