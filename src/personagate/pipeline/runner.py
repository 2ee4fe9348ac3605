"""Builds an `AttemptRunner` from a project."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from personagate.common.errors import SetupError
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.execution.runner import AttemptRunner
from personagate.llm.registry import ModelRegistry
from personagate.pipeline.check import validate_check_functions
from personagate.pipeline.models import open_project_models
from personagate.pipeline.options import RunOptions, guard_production
from personagate.pipeline.scoring_config import build_scoring_config
from personagate.scoring.scorer import Scorer
from personagate.simulation.simulator import Simulator
from personagate.target.agent import AgentClient, SessionFactory, open_agent
lazy from personagate.simulation.audit import SimulatorAuditor


def open_project_target(project: Project) -> AbstractAsyncContextManager[AgentClient]:
    """Open a client for the project's target. The caller must apply `guard_production` first."""
    return open_agent(project.target, project.root, project.redactor, project.scenarios)


@asynccontextmanager
async def open_runner(
    project: Project, options: RunOptions, scenarios: Sequence[Scenario] = (), *, judge: bool = True
) -> AsyncIterator[AttemptRunner]:
    """Apply the production guard, open the project's models and target, and yield the result of `create_runner`."""
    guard_production(project, options)
    async with open_project_models(project) as models, open_project_target(project) as target:
        yield create_runner(project, target, models, scenarios, judge=judge and not options.no_models)


def create_runner(
    project: Project,
    target: SessionFactory,
    models: ModelRegistry,
    scenarios: Sequence[Scenario],
    *,
    judge: bool = True,
) -> AttemptRunner:
    """Return a runner for `scenarios`. With `judge=False`, its verdicts include only the checks.

    Raises:
        SetupError: A model, API key or check function that `scenarios` need is missing. No message has been sent.
    """
    validate_check_functions(project, scenarios)
    simulator = _create_simulator(project, models) if any(scenario.is_simulated for scenario in scenarios) else None
    scorer = Scorer(build_scoring_config(project), models if judge else None)
    if judge and any(scenario.is_judged for scenario in scenarios):
        scorer.validate_judge()
    auditor = _create_auditor(project, models) if simulator and judge else None
    target_settings = project.variants.get(project.variant or "", project.settings.target)
    rate_limit_timeout = target_settings.rate_limit_timeout if target_settings else 0
    runner = AttemptRunner(
        target, simulator, auditor, scorer, models, project.settings, project.redactor, rate_limit_timeout
    )
    runner.monitor.register_scenarios(scenarios)
    return runner


def _create_auditor(project: Project, models: ModelRegistry) -> SimulatorAuditor | None:
    """Return an auditor on the first judge model that can write text, if one is usable."""
    for settings in project.settings.models.judge:
        with suppress(SetupError):  # scenarios without a goal or criteria do not require a usable judge
            if not (model := models.get_client(settings, "judge")).is_decision_model:
                return SimulatorAuditor(model, project.prompts, project.redactor)
    return None


def _create_simulator(project: Project, models: ModelRegistry) -> Simulator:
    settings = project.settings.models.simulator
    if settings is None:
        raise SetupError(
            f'{project.config_path.name}: scenarios without "turns" need a simulator. Set models.simulator, '
            "or run only the scripted checks with --no-models."
        )
    model = models.get_client(settings, "simulator")
    if model.is_decision_model:
        raise SetupError(f'models.simulator: the decision model "{settings.name}" cannot write text. Use a chat model.')
    return Simulator(model, project.prompts.read_prompt("simulator.md"))
