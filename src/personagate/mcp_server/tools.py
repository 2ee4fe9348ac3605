"""The five MCP tools. None takes a path, writes a baseline or allows production."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, override

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from personagate import api
from personagate.common.errors import PersonagateError
from personagate.common.text import format_suggestion
from personagate.execution.modules import unload_project_modules
from personagate.execution.progress import Progress
from personagate.mcp_server import responses
from personagate.mcp_server.responses import ToolResponse
from personagate.records.base import ModelUsage
from personagate.storage.run_store import list_run_directories

INSTRUCTIONS = (
    "personagate tests an AI agent with simulated users and decides whether it may ship. Call "
    "check after editing scenarios, estimate before a run, and failures after one. Only a person "
    f"can accept a baseline or test production. {responses.NOTICE}"
)
Only = Annotated[list[str] | None, Field(description="Scenario IDs, globs or tags; default: all.")]
Repeats = Annotated[int | None, Field(ge=1, le=api.MAX_COUNT, description="Attempts per scenario.")]
NoModels = Annotated[bool, Field(description="Only the scripted checks, which cost nothing.")]
RunIds = Annotated[
    list[str] | None, Field(max_length=5, description="Run IDs or variants; default: the last two runs.")
]


class McpProgress(Progress):
    """Counts attempts, for MCP progress notifications."""

    def __init__(self) -> None:
        self.total_count = self.completed_count = 0

    @override
    def add(self, attempts: int) -> None:
        self.total_count += attempts

    @override
    def advance(self, usage: ModelUsage, /) -> None:
        self.completed_count += 1

    async def send_notifications(self, context: Context[Any, Any]) -> None:
        """Notify the client until cancelled. Notifications reset its timeout, and their counts must increase."""
        reported_count = -1
        while True:
            await asyncio.sleep(0.5)
            if self.completed_count > reported_count:
                reported_count = self.completed_count
                await context.report_progress(reported_count, self.total_count or None)


class ProjectTools:
    """The tools for one project. Clients receive the methods' docstrings as tool descriptions."""

    def __init__(self, config: Path | None) -> None:
        self._config = config
        self._run_lock = asyncio.Lock()

    def check_suite(self) -> ToolResponse:
        """Validate the settings and scenarios offline. An error lists each problem with its file and line."""
        with self._open_suite() as suite:
            check = suite.check()
        scenario_ids = responses.truncate_list(check.scenarios)
        return {
            "valid": True,
            "count": len(check.scenarios),
            "ids": scenario_ids,
            "needs": check.needs,
            "sensitivity": check.power.notes,
        }

    def estimate_cost(self, only: Only = None, repeats: Repeats = None, no_models: NoModels = False) -> ToolResponse:
        """Estimate a run's conversation count and its cost in USD. Nothing is sent."""
        with self._open_suite() as suite:
            estimate = suite.estimate(only=only or (), repeats=repeats, no_models=no_models)
        return {"summary": str(estimate), **estimate.to_json(), "budget_usd": estimate.budget}

    async def run_suite(
        self,
        context: Context[Any, Any],
        only: Only = None,
        repeats: Repeats = None,
        no_models: NoModels = False,
        variant: Annotated[str | None, Field(description="One of the variants in the settings.")] = None,
        resume: Annotated[bool, Field(description="Resume the latest run, if it stopped early.")] = False,
    ) -> ToolResponse:
        """Run scenarios against the agent, and decide: ship, block or inconclusive.

        Sends real messages to the test agent, and calls models within the budget.
        """
        if self._run_lock.locked():
            raise ToolError("A run is in progress. Wait for it to end.")
        progress = McpProgress()
        async with self._run_lock:
            notification_task = asyncio.create_task(progress.send_notifications(context))
            try:
                with self._open_suite(variant) as suite:
                    result = await suite.arun(
                        only=only or (), repeats=repeats, no_models=no_models, resume=resume, progress=progress
                    )
            finally:
                notification_task.cancel()
        return responses.describe_result(result)

    def read_failures(
        self,
        run: Annotated[str | None, Field(description="A run ID; default: the latest.")] = None,
        scenario: Annotated[str | None, Field(description="A scenario ID; default: the worst.")] = None,
    ) -> ToolResponse:
        """Read the failed conversations, with the checks and votes that explain them."""
        with self._open_suite() as suite:
            result = suite.result(run and _validate_run_name(suite, run))
            return responses.describe_failures(result, suite.failures(result.run, scenario=scenario))

    def compare_runs(self, runs: RunIds = None) -> ToolResponse:
        """Report whether each run is better than the first, worse, or inconclusive."""
        with self._open_suite() as suite:
            return responses.describe_comparison(suite.compare(*(_validate_run_name(suite, run) for run in runs or ())))

    @contextmanager
    def _open_suite(self, variant: str | None = None) -> Iterator[api.Suite]:
        """Reload the project, which the assistant edits between calls, and convert exceptions to ToolError."""
        try:
            suite = api.load(self._config, variant=variant)
            unload_project_modules(suite.project.root)
            yield suite
        except (PersonagateError, OSError) as error:
            raise ToolError(responses.format_error(error)) from None


def _validate_run_name(suite: api.Suite, name: str) -> str:
    """Return `name` if it is a run ID or variant. The API also accepts paths, which could name another project."""
    known_names = [*suite.project.variants, *(path.name for path in list_run_directories(suite.project.runs_directory))]
    if name not in known_names:
        raise ToolError(f"This project has no such run. {format_suggestion(name, known_names)}")
    return name


@asynccontextmanager
async def _protect_stdout(_: object) -> AsyncIterator[None]:
    # The SDK redirects the file descriptor, but output of a user's check would stay in Python's
    # buffer and reach the client once the descriptor is restored.
    with redirect_stdout(sys.stderr):
        yield


def create_server(config: Path | None) -> MCPServer[None]:
    """Create the MCP server for the settings file `config` (default: personagate.yaml)."""
    server = MCPServer(
        "personagate",
        instructions=INSTRUCTIONS,
        version=version("personagate"),
        log_level="WARNING",  # at lower levels, libraries log URLs, which may contain secrets
        lifespan=_protect_stdout,
    )
    tools = ProjectTools(config)
    read_only = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    server.add_tool(tools.check_suite, "check", annotations=read_only)
    server.add_tool(tools.estimate_cost, "estimate", annotations=read_only)
    server.add_tool(tools.read_failures, "failures", annotations=read_only)
    server.add_tool(tools.compare_runs, "compare", annotations=read_only)
    server.add_tool(tools.run_suite, "run", annotations=ToolAnnotations(read_only_hint=False))
    return server
