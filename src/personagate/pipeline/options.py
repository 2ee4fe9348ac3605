"""Options shared by the pipeline operations."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from personagate.common.errors import SetupError
from personagate.config.project import Project
from personagate.execution.progress import Progress


@dataclass(frozen=True)
class RunOptions:
    """The values of the command-line options of `run`. Other operations use a subset."""

    only: Sequence[str] = ()  # IDs, globs or tags
    scenario_ids: frozenset[str] | None = None  # exact IDs, which never match tags
    repeats: int | None = None
    shard: tuple[int, int] | None = None  # one-based index, shard count
    cluster: str | None = None  # the address of a Dask scheduler
    allow_production: bool = False
    no_models: bool = False
    baseline_ref: str | None = None
    allow_baseline_changes: bool = False
    started_by: str | None = None
    resume: bool = False
    rerun_errors: bool = False
    run_name: str | None = None  # the ID or directory of the run to resume; by default the latest run
    progress: Progress = field(default_factory=Progress)


def guard_production(project: Project, options: RunOptions, *, section: str = "target") -> None:
    """Raise SetupError if the target's environment is production and `options.allow_production` is not set."""
    if project.target.environment == "production" and not options.allow_production:
        raise SetupError(
            f"{project.config_path.name}: {section}.environment is production, where every message has real effects. "
            "Nothing was sent. To proceed, add --allow-production."
        )
