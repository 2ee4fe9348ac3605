"""The `compare` operation."""

from collections.abc import Sequence

from personagate.common.errors import SetupError
from personagate.config.project import Project
from personagate.gate.comparison import build_comparison
from personagate.pipeline.checks import score_missing_verdicts
from personagate.pipeline.gate_input import load_gate_input
from personagate.records.comparison import Comparison
from personagate.storage.run_store import RunStore, find_latest_executed, list_run_directories


async def compare_runs(project: Project, names: Sequence[str]) -> Comparison:
    """Compare the runs with these ids, directories or variant `names`; by default the last two.

    Raises:
        SetupError: A name matches no run, or there are fewer than two runs.
    """
    names = names or [directory.name for directory in find_latest_executed(project.runs_directory, 2)]
    if len(names) < 2:
        raise SetupError("There must be two runs or more to compare. See: personagate history")
    stores = [_find_run_or_variant(project, name) for name in names]
    for store in stores:
        score_missing_verdicts(project, store)
    return build_comparison(names, [load_gate_input(project, store, None) for store in stores])


def _find_run_or_variant(project: Project, name: str) -> RunStore:
    """A variant name selects its latest run that is not a shard."""
    if name not in project.variants:
        return RunStore.find_run(project.runs_directory, name)
    for store in map(RunStore, reversed(list_run_directories(project.runs_directory))):
        if store.manifest.variant == name and not store.manifest.shard:
            return store
    raise SetupError(f'The variant "{name}" has no run yet. Run: personagate run --variant {name}')
