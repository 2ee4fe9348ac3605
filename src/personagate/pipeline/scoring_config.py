"""Extracts the inputs of the scoring package from a project."""

from collections.abc import Iterable

from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.scoring.config import ScoringConfig


def build_scoring_config(project: Project) -> ScoringConfig:
    """Return the scoring settings of `project`. Prompt files are read on first use."""
    settings, target = project.settings, project.settings.target
    return ScoringConfig(
        config_path=project.config_path,
        calibration_path=project.calibration_path,
        judge=settings.judge,
        models=settings.models,
        blocking_severities=sorted({*settings.gate.blocking, "critical"}),  # a critical failure always blocks
        redactor=project.redactor,
        unset_variables=frozenset(variable.name for variable in project.variables.missing),
        tool_path_configured=bool(target and target.tools and not target.preset),
        read_prompt=project.prompts.read_prompt,
    )


def redact_scenarios(project: Project, scenarios: Iterable[Scenario]) -> list[Scenario]:
    """Return `scenarios` as a run stores them, with the project's secrets redacted."""
    return [project.redactor.redact_record(scenario) for scenario in scenarios]
