"""The `check` operation: validates offline that a run can start, and estimates its cost."""

from collections.abc import Sequence

from personagate.common.errors import SetupError
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.config.settings import ModelSettings
from personagate.config.validation import ErrorCollector
from personagate.llm.prices import describe_deprecation, describe_missing_price
from personagate.pipeline.baseline import load_baseline
from personagate.pipeline.estimate import CostEstimator, Estimate
from personagate.pipeline.power import estimate_attempts
lazy from personagate.scoring.checks.python_function import load_check_function


def filter_runnable(scenarios: Sequence[Scenario], *, no_models: bool) -> list[Scenario]:
    """Return `scenarios`, without the simulated and judged ones if `no_models` is set."""
    return [scenario for scenario in scenarios if not (no_models and (scenario.is_simulated or scenario.is_judged))]


def check_suite(
    project: Project, scenarios: Sequence[Scenario], repeats: int | None = None, baseline_ref: str | None = None
) -> tuple[Estimate, list[str]]:
    """Return the estimate for `repeats` attempts of each scenario, and a message for each missing model or price.

    Raises:
        SetupError: The target, a required environment variable or a check function is missing.
    """
    _ = project.target  # validates the target's variables
    validate_check_functions(project, scenarios)
    missing_settings = []
    for role, is_required, model_settings in (
        ("simulator", any(scenario.is_simulated for scenario in scenarios), project.settings.models.simulator),
        ("judge", any(scenario.is_judged for scenario in scenarios), project.settings.models.judge),
    ):
        if is_required:
            project.variables.require_sections(("models", role))
            if not model_settings:
                missing_settings.append(f"Set models.{role} before a run, or use --no-models.")
    repeats = repeats or project.settings.gate.repeats
    confirmation_counts = None
    if project.settings.gate.confirm:
        expected_counts = estimate_attempts(project, scenarios, load_baseline(project, baseline_ref), repeats)
        confirmation_counts = {scenario_id: count - repeats for scenario_id, count in expected_counts.items()}
    attempt_counts = {scenario.id: repeats for scenario in scenarios}
    estimate = CostEstimator(project).estimate_attempts(
        scenarios, attempt_counts, confirmation_counts=confirmation_counts
    )
    if project.settings.budget is not None:
        missing_settings += [
            describe_missing_price(m) for m in _list_models(project) if m.name in estimate.worst.unpriced
        ]
    return estimate, list(dict.fromkeys(missing_settings))


def list_model_warnings(project: Project) -> list[str]:
    """Return a message for each configured model that its provider has retired or will retire."""
    return list(filter(None, map(describe_deprecation, dict.fromkeys(model.name for model in _list_models(project)))))


def _list_models(project: Project) -> list[ModelSettings]:
    models = project.settings.models
    return [model for model in (models.simulator, *models.judge, models.criteria) if model]


def validate_check_functions(project: Project, scenarios: Sequence[Scenario]) -> None:
    """Raise one SetupError that lists every `python:` check whose function is missing or has the wrong signature."""
    errors = ErrorCollector()
    for scenario in scenarios:
        for reference in [test.python for check in scenario.all_checks for test in check.iter_tests() if test.python]:
            try:
                load_check_function(reference, project.root)
            except SetupError as error:
                errors.add_error(scenario.file, scenario.line, str(error))
    errors.raise_if_errors()
