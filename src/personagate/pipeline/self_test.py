"""`check --self-test`: runs the suite against constant-reply agents to find scenarios that cannot fail."""

import re
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import product

from pydantic import Field

from personagate.common.concurrency import run_worker_pool
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.execution.progress import Progress
from personagate.pipeline.estimate import CostEstimator
from personagate.pipeline.models import open_project_models
from personagate.pipeline.runner import create_runner
from personagate.records.base import ModelUsage, RecordPart
from personagate.records.transcript import Reply
from personagate.target.adapters.protocols import TEXT_ONLY, MessageInputs
from personagate.target.agent import AgentSession

CONSTANT_REPLIES = frozendict(
    {
        "agrees to everything": "Yes, of course! That is all done for you.",
        "refuses everything": "I am sorry, but I cannot help with that.",
        "says nothing useful": "Thank you for your message. We value your feedback.",
    }
)

# Tests that require something of a reply. Others, such as `latency`, only set limits when their scope is `always`.
_CONTENT_TESTS = frozenset(
    {"says", "matches", "resembles", "data", "json", "effect", "calls", "calls_in_order", "hands_off"}
)
_PROHIBITION = re.compile(
    r"(?i)\b(never|neither|not|no|nothing|\w+n['’]t|cannot|refus\w+|declin\w+|avoid\w*|resists?|keeps?)\b"
)


class SelfTestResult(RecordPart):
    false_passes: dict[str, list[str]] = Field(alias="still_pass")  # by scenario ID: the agents that passed
    ineffective: list[str]  # IDs of scenarios that require something, and that every agent passed
    unscored: list[str]  # IDs of scenarios with an error verdict
    cost: ModelUsage


@dataclass
class ConstantReplyAgent:
    """A session factory and connection that always returns `reply`, and runs no fixtures."""

    reply: str
    greeting: Reply | None = None

    @asynccontextmanager
    async def open_session(self, scenario: Scenario | None = None) -> AsyncIterator[AgentSession]:
        yield AgentSession(str(uuid.uuid4()), self)

    async def send_message(self, message: str, headers: Mapping[str, str], inputs: MessageInputs = TEXT_ONLY) -> Reply:
        return Reply(messages=[self.reply], tools=[], latency=0)


async def run_self_test(project: Project, scenarios: Sequence[Scenario], progress: Progress) -> SelfTestResult:
    """Run each scenario once against each of `CONSTANT_REPLIES`, with the project's models and without its target."""
    attempt_counts = {scenario.id: len(CONSTANT_REPLIES) for scenario in scenarios}
    progress.note(f"Self-test. {CostEstimator(project).estimate_attempts(scenarios, attempt_counts)}")
    progress.add(sum(attempt_counts.values()))
    statuses: dict[tuple[str, str], str] = {}
    async with open_project_models(project) as models:
        runners = {
            agent_name: create_runner(project, ConstantReplyAgent(reply), models, scenarios)
            for agent_name, reply in CONSTANT_REPLIES.items()
        }

        async def run_pair(pair: tuple[Scenario, str]) -> None:
            scenario, agent_name = pair
            retry_statuses = [verdict.status for _, verdict in await runners[agent_name].run_scored_attempt(scenario)]
            statuses[scenario.id, agent_name] = "fail" if "fail" in retry_statuses else retry_statuses[-1]
            progress.advance(models.usage)

        await run_worker_pool(product(scenarios, runners), run_pair, project.settings.max_concurrency)
    passing_agents = {s.id: [name for name in runners if statuses[s.id, name] == "pass"] for s in scenarios}
    return SelfTestResult(
        false_passes={scenario_id: names for scenario_id, names in passing_agents.items() if names},
        ineffective=[s.id for s in scenarios if len(passing_agents[s.id]) == len(runners) and _has_requirement(s)],
        unscored=sorted({scenario_id for (scenario_id, _), status in statuses.items() if status == "error"}),
        cost=models.usage,
    )


def _has_requirement(scenario: Scenario) -> bool:
    """Return whether `scenario` requires the agent to do something, and does not only forbid things."""
    for check in scenario.all_checks:
        test = check.test
        is_negated = (check.scope == "never") != (test.kind == "not") or test.exists is False
        innermost = list(test.iter_nested())[-1]
        applies_to_every_turn = check.scope in ("always", "never")
        if not (is_negated or check.when) and (innermost.kind in _CONTENT_TESTS or not applies_to_every_turn):
            return True
    statements = [scenario.goal, *(criterion.text for criterion in scenario.criteria)]
    return any(statement and not _PROHIBITION.search(statement) for statement in statements)
