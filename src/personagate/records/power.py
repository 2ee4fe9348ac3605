"""`power` in the output of `personagate check`: what the gate can detect with this suite and baseline."""

from personagate.records.base import RecordPart


class ScenarioPower(RecordPart):
    id: str
    baseline_attempts: int  # 0 if the scenario has no comparable baseline
    baseline_rate: float | None
    # The smallest drop in the true pass rate that blocks with `detection_probability`. None if no drop does.
    detectable_drop: float | None
    expected_conversations: float


class PowerAnalysis(RecordPart):
    false_block_rate: float | None  # None if `gate.confirm` is 0, which gives no bound
    assumes_floor: bool  # the bound assumes that unwaived scenarios with a thin baseline meet `gate.floor`
    has_control: bool
    detection_probability: float
    expected_conversations: float
    scenarios: list[ScenarioPower]
    # The median detectable drop now, with twice the baseline depth, and with a control.
    detectable_drop: float | None
    detectable_drop_with_deeper_baseline: float | None
    detectable_drop_with_control: float | None
    notes: list[str]
