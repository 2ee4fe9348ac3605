"""The `report` operation: write a run's reports again without calling the agent or a model."""

from personagate.config.project import Project
from personagate.gate.evaluation import evaluate_gate
from personagate.pipeline.baseline import load_baseline
from personagate.pipeline.checks import score_missing_verdicts
from personagate.pipeline.gate import finalize_run
from personagate.pipeline.gate_input import load_gate_input
from personagate.pipeline.options import RunOptions
from personagate.records.result import Result
from personagate.report.writer import write_reports
from personagate.storage.run_store import RunStore


async def refresh_reports(project: Project, store: RunStore, options: RunOptions) -> Result:
    """Write the reports of `store` and return its result.

    The stored decision is kept unless the run has changed since, or `options.baseline_ref` is set.
    """
    score_missing_verdicts(project, store)
    with store.acquire_lock():
        result = store.read_result()
        if result and not options.baseline_ref and _is_result_current(project, store, result):
            result.path = str(store.path)  # the run may have been copied from another machine
            write_reports(store, result)
            return result
        return finalize_run(project, store, load_baseline(project, options.baseline_ref, store))


def _is_result_current(project: Project, store: RunStore, stored: Result) -> bool:
    """Compare by content, because CI artifacts do not preserve modification times."""
    current = evaluate_gate(load_gate_input(project, store, None))
    # Only the project that owns the run can tell whether its judge has been validated since.
    is_own_run = store.path.parent == project.runs_directory and project.config_path.is_file()
    return (
        stored.conversations == current.conversations
        and [item.attempts for item in stored.scenarios] == [item.attempts for item in current.scenarios]
        and (stored.judge == current.judge or not is_own_run)
    )
