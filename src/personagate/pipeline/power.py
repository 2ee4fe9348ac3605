"""What the gate can detect in a project, and how many conversations a run is expected to take."""

from collections.abc import Sequence

from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.gate.evidence import ScenarioEvidence
from personagate.gate.policy import GatePolicy
from personagate.gate.power import compute_power, estimate_conversations
from personagate.gate.requirements import count_rate_requirements
from personagate.pipeline.gate_input import load_baseline_view
from personagate.pipeline.scoring_config import build_scoring_config, redact_scenarios
from personagate.records.baseline import Baseline
from personagate.records.power import PowerAnalysis


def estimate_attempts(
    project: Project, scenarios: Sequence[Scenario], baseline: Baseline | None, repeats: int | None = None
) -> dict[str, float]:
    """Return the expected conversations of each of `scenarios`, including confirmation and the control."""
    return estimate_conversations(*_load_evidence(project, scenarios, baseline, repeats))


def analyze_power(
    project: Project, scenarios: Sequence[Scenario], baseline: Baseline | None, repeats: int | None = None
) -> PowerAnalysis:
    """Return the false-block bound, and the drop that the gate can detect in each of `scenarios`."""
    return compute_power(*_load_evidence(project, scenarios, baseline, repeats), project.settings.gate.depth)


def _load_evidence(
    project: Project, scenarios: Sequence[Scenario], baseline: Baseline | None, repeats: int | None
) -> tuple[dict[str, ScenarioEvidence], GatePolicy]:
    gate, config = project.settings.gate, build_scoring_config(project)
    stored = {scenario.id: scenario for scenario in redact_scenarios(project, list(scenarios))}
    view = load_baseline_view(project, baseline, stored, config, config.judge_fingerprint)
    policy = GatePolicy(
        floor=gate.floor,
        repeats=repeats or gate.repeats,
        max_attempts=gate.confirm,
        false_block_rate=gate.false_block_rate,
        scenario_count=len(scenarios),
        rate_requirement_count=count_rate_requirements(project.requirements),
        has_control=project.settings.control is not None and gate.confirm > (repeats or gate.repeats),
    )
    return {scenario_id: view.get_evidence(scenario_id) for scenario_id in stored}, policy
