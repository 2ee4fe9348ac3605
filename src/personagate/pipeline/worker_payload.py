"""The part of a project that is sent to Dask workers, which share no file system or environment with the caller."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from os.path import normpath
from pathlib import Path
from typing import Self

from personagate.common.commands import split_command
from personagate.common.errors import SetupError
from personagate.common.redaction import Redactor
from personagate.config.environment import EnvironmentVariables
from personagate.config.instrumentation import VersionProbe
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.config.settings import ModelRoles, ModelSettings, Settings
from personagate.execution.runner import AttemptRunner
from personagate.llm.prices import get_model_info
from personagate.pipeline.options import RunOptions
from personagate.pipeline.runner import open_runner
from personagate.records.alignment import ALIGNMENT_FILENAME

MAX_FILE_BYTES = 20_000_000  # for all files together
_FORWARDED_SETTINGS = ("concurrency", "judge", "gate", "retries", "outage_wait", "budget", "prompts")


@dataclass(frozen=True, repr=False)
class WorkerPayload:
    """Implements `ShardPayload`. It contains only the settings, secrets and files that `scenarios` use."""

    config_name: str
    settings: Settings
    max_concurrency: int
    scenarios: list[Scenario]
    secrets: dict[str, str]  # by variable name, so that the worker can redact them
    files: dict[str, tuple[bytes, int]]  # content and mode, by relative path

    @classmethod
    def from_project(cls, project: Project, scenarios: Sequence[Scenario]) -> Self:
        """Build the payload. Raises SetupError for a fixed listener address, or files that cannot be sent."""
        if project.target.listen.port or project.target.listen.public_url:
            raise SetupError(
                "--cluster cannot be used with target.listen.port or public_url: one address cannot route to "
                "several workers. Use --shard, with an address for each machine."
            )
        forwarded = {name: getattr(project.settings, name) for name in _FORWARDED_SETTINGS}
        forwarded |= {"target": project.target, "models": _resolve_models(project, scenarios)}
        settings = Settings().model_copy(update=forwarded)
        serialized = "\n".join(model.model_dump_json(warnings=False) for model in (settings, *scenarios))
        redacted = project.redactor.redact_text(serialized)
        secrets = {name: value for name, value in project.variables.secrets.items() if f"[secret:{name}]" in redacted}
        return cls(
            project.config_path.name,
            settings,
            project.settings.max_concurrency,
            list(scenarios),
            secrets,
            _read_files(project, scenarios),
        )

    def select_shard(self, scenario_ids: Collection[str], concurrency: int, shard_count: int) -> WorkerPayload:
        target = self.settings.target
        if target and target.rate:
            target = target.model_copy(update={"rate": target.rate / shard_count})
        setting = "auto" if self.settings.concurrency == "auto" else concurrency
        settings = self.settings.model_copy(update={"concurrency": setting, "target": target})
        scenarios = [scenario for scenario in self.scenarios if scenario.id in scenario_ids]
        return copy.replace(self, settings=settings, max_concurrency=concurrency, scenarios=scenarios)

    def open_runner(self, root: Path) -> AbstractAsyncContextManager[AttemptRunner]:
        for name, (content, mode) in self.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
            (root / name).chmod(mode & 0o700)
        variables = EnvironmentVariables(root)
        # If the worker has a variable with the same name, both values are secret.
        worker_secrets = {f"WORKER_{name}": value for name, value in variables.secrets.items()}
        redactor = Redactor(worker_secrets | self.secrets)
        project = Project(root / self.config_name, self.settings, variables, redactor, self.scenarios)
        # The coordinator has already applied the production guard.
        return open_runner(project, RunOptions(allow_production=True), self.scenarios)


def _resolve_models(project: Project, scenarios: Sequence[Scenario]) -> ModelRoles:
    """Return the model roles that `scenarios` use, with API keys and base URLs resolved from the environment."""
    models, variables = project.settings.models, project.variables.values

    def resolve_model(model: ModelSettings) -> ModelSettings:
        provider, separator, _ = model.name.partition("/")
        prefix = (provider if separator else get_model_info(model.name).get("litellm_provider", "")).upper()
        api_base = model.api_base or variables.get(f"{prefix}_BASE_URL") or variables.get(f"{prefix}_API_BASE")
        api_key = model.api_key or variables.get(f"{prefix}_API_KEY", "").strip() or None
        return model.model_copy(update={"api_key": api_key, "api_base": api_base})

    is_simulated, is_judged = any(s.is_simulated for s in scenarios), any(s.is_judged for s in scenarios)
    return ModelRoles(
        simulator=resolve_model(models.simulator) if is_simulated and models.simulator else None,
        judge=[resolve_model(model) for model in models.judge if is_judged or is_simulated],
        criteria=resolve_model(models.criteria) if is_judged and models.criteria else None,
    )


def _read_files(project: Project, scenarios: Sequence[Scenario]) -> dict[str, tuple[bytes, int]]:
    paths: dict[str, Path] = {}
    for name in dict.fromkeys(_iter_candidate_paths(project, scenarios)):
        relative_path = Path(normpath(name))
        path = project.root / relative_path
        if relative_path.is_absolute() or not path.is_file():
            continue
        if ".." in relative_path.parts:
            raise SetupError(
                f'--cluster sends only files below {project.root}, and "{name}" is outside it. '
                "Move it, or use an absolute path that also exists on the workers."
            )
        for file in [path, *(path.parent.glob("*.py") if path.suffix == ".py" else ())]:  # it may import its siblings
            paths[file.relative_to(project.root).as_posix()] = file
    if sum(path.stat().st_size for path in paths.values()) > MAX_FILE_BYTES:
        raise SetupError(
            f"--cluster sends at most {MAX_FILE_BYTES // 10**6} MB of the files that the suite references. "
            "Install the larger files on the workers, and use absolute paths for them."
        )
    return {name: (path.read_bytes(), path.stat().st_mode) for name, path in paths.items()}


def _iter_candidate_paths(project: Project, scenarios: Sequence[Scenario]) -> Iterator[str]:
    """Yield every value in the settings and checks that may be a file path."""
    settings, target = project.settings, project.target
    references = [test.python for scenario in scenarios for check in scenario.all_checks for test in check.iter_tests()]
    for reference in filter(None, [target.python, *references]):
        yield reference.rpartition(":")[0].removesuffix(".py") + ".py"
    yield from (settings.judge.guide.strip(), target.ca or "", ALIGNMENT_FILENAME)
    yield from (path for scenario in scenarios for path in scenario.attachment_paths)
    with suppress(ValueError):  # an unclosed quote, which is reported when the command starts
        yield from split_command(target.command) if isinstance(target.command, str) else target.command or ()
    for call in (*target.backend.values(), *([target.version] if isinstance(target.version, VersionProbe) else [])):
        yield from call.command
    if settings.prompts:
        yield from (f"{settings.prompts}/{file.name}" for file in (project.root / settings.prompts).glob("*.md"))
