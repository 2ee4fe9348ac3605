"""The `gate` operation: decides a stored run without calling the agent or a model."""

from contextlib import suppress

from personagate.calibration.themes import extract_themes
from personagate.common.errors import SetupError
from personagate.config.project import Project
from personagate.gate.evaluation import evaluate_gate
from personagate.pipeline.checks import score_missing_verdicts
from personagate.pipeline.gate_input import iter_counted_verdicts, load_gate_input
from personagate.pipeline.regression_analysis import analyze_regressions
from personagate.records.baseline import Baseline
from personagate.records.result import Result
from personagate.report.writer import write_reports
from personagate.storage.examples import read_examples
from personagate.storage.run_store import RunStore


async def gate_run(
    project: Project, store: RunStore, baseline: Baseline | None, *, allow_baseline_changes: bool = False
) -> Result:
    """Run the checks on any unscored transcript in `store`, then decide the run against `baseline` under its lock.

    With `allow_baseline_changes`, the run remembers that a reviewer approved what the branch weakens.
    """
    score_missing_verdicts(project, store)
    with store.acquire_lock():
        if allow_baseline_changes:
            store.update_manifest(allow_baseline_changes=True)
        return finalize_run(project, store, baseline)


def finalize_run(project: Project, store: RunStore, baseline: Baseline | None) -> Result:
    """Decide the run in `store` against `baseline`, and write result.json and the reports."""
    gate_input = load_gate_input(project, store, baseline)
    result = evaluate_gate(gate_input)
    result.themes = extract_themes(iter_counted_verdicts(store), store.iter_labels())
    examples = read_examples(project.root)
    examples_by_id = {scenario_id: example for (scenario_id, _), example in examples.items()}
    for scenario in result.scenarios:
        if scenario.before and scenario.failed:
            # An edited scenario is still compared with its entry, so it takes that entry's example.
            example = examples.get((scenario.id, gate_input.view.entries[scenario.id].scenario_fingerprint))
            if closest := example or examples.get((scenario.id, store.scenarios[scenario.id].fingerprint)):
                examples_by_id[scenario.id] = closest
            scenario.before.example = example.turns if example else []
    with suppress(OSError, SetupError):  # A missing or corrupt transcript must not prevent a decision.
        result.regression_analysis = analyze_regressions(store, result, examples_by_id)
    # The run's records are already redacted, but the result also quotes the baseline and the suite.
    result = project.redactor.redact_record(result)
    store.save_result(result)
    write_reports(store, result)
    return result
