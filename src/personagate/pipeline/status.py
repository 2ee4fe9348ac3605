"""The status of a run after `simulate` or `judge`, before the gate has decided it."""

from collections import Counter

from personagate.calibration.validation import assess_judge
from personagate.common.errors import IncompleteError, SetupError
from personagate.config.project import Project
from personagate.pipeline.scoring_config import build_scoring_config
from personagate.records.base import ModelUsage, Record
from personagate.records.result import JudgeStatus
from personagate.storage.run_store import RunStore


class RunStatus(Record):
    """The JSON output of `simulate` and `judge`."""

    run: str
    path: str
    transcripts: int
    passed: int
    failed: int
    errors: int
    pending: int
    judge: JudgeStatus
    cost: ModelUsage
    stopped: str | None
    exit_code: int


def get_run_status(project: Project, store: RunStore, usage: ModelUsage | None = None) -> RunStatus:
    """Count the run's verdicts. The reported cost is `usage`, by default the total of the run."""
    counts: Counter[str] = Counter()
    total_usage, unusable_vote_reason, has_usable_vote = ModelUsage(), None, False
    for verdict in store.iter_verdicts():
        total_usage += verdict.usage
        counts[verdict.status] += not verdict.retried or verdict.status == "fail"
        has_usable_vote |= any(vote.passed is not None for vote in verdict.votes)
        if verdict.judge_error == "unusable":
            unusable_vote_reason = verdict.reason
    stop_message, exit_code = None, 0
    if stop := store.manifest.stop:
        stop_message = stop.message
        on_error = project.settings.gate.on_error
        # Under `auto`, only the gate can tell whether an outage of the agent may exit 0.
        is_tolerated = stop.kind == "outage" and (
            on_error == "allow" or (on_error == "auto" and stop.source == "model")
        )
        if stop.kind == "setup":
            exit_code = SetupError.exit_code
        elif not is_tolerated:
            exit_code = IncompleteError.exit_code
    if unusable_vote_reason and not has_usable_vote and exit_code != SetupError.exit_code:
        stop_message, exit_code = f"The judge has given no usable vote. {unusable_vote_reason}", SetupError.exit_code
    return RunStatus(
        run=store.id,
        path=str(store.path),
        transcripts=len(store.list_keys()),
        passed=counts["pass"],
        failed=counts["fail"],
        errors=counts["error"],
        pending=counts["pending"],
        judge=assess_judge(build_scoring_config(project), store.manifest),
        cost=usage or total_usage,
        stopped=stop_message,
        exit_code=exit_code,
    )
