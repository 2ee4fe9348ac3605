"""`doctor`: tests the agent, its sessions and the models' credentials."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from personagate.common.errors import PersonagateError
from personagate.common.text import truncate_text
from personagate.config.project import Project
from personagate.config.settings import ModelSettings
from personagate.llm.prices import describe_deprecation
from personagate.llm.registry import ModelRegistry
from personagate.onboarding import memory
from personagate.pipeline.models import open_project_models
from personagate.pipeline.options import RunOptions, guard_production
from personagate.pipeline.runner import open_project_target
from personagate.records.transcript import Reply
from personagate.target.errors import TargetError

type FindingStatus = Literal["ok", "warning", "problem"]


@dataclass
class Finding:
    """The result of one check. `fix` is empty if the status is "ok"."""

    check: str
    status: FindingStatus
    detail: str
    fix: str = ""


async def diagnose_project(
    project: Project, options: RunOptions, on_finding: Callable[[Finding], None]
) -> list[Finding]:
    """Return all findings, and pass each to `on_finding` as soon as it is known.

    Raises:
        SetupError: The target is in production and `options.allow_production` is not set.
    """
    guard_production(project, options)
    findings = []
    if project.control:
        guard_production(project.as_control(), options)
    for checks in (_check_agent(project), _check_control(project), _check_models(project)):
        async for finding in checks:
            on_finding(finding)
            findings.append(finding)
    return findings


async def _check_agent(project: Project) -> AsyncIterator[Finding]:
    check = "agent"
    try:
        async with open_project_target(project) as agent:

            async def run_conversation(messages: Sequence[str]) -> list[Reply]:
                async with agent.open_session() as session:
                    return [await session.send_message(message) for message in messages]

            (reply,) = await run_conversation([memory.GREETING])
            excerpt = truncate_text(project.redactor.redact_text(reply.text), 60)
            yield Finding(check, "ok", f'It answered in {reply.latency:.2f} s: "{excerpt}"')
            if project.target.tools:
                yield _check_tools(project.target.tools, reply)
            check = "memory"
            async for finding in _check_sessions(run_conversation, project.settings.max_concurrency):
                yield finding
    except (TargetError, PersonagateError) as error:
        yield Finding(check, "problem", str(error), "Fix the agent or the target settings, then run doctor again.")


async def _check_control(project: Project) -> AsyncIterator[Finding]:
    if not project.control:
        return
    try:
        async with open_project_target(project.as_control()) as agent, agent.open_session() as session:
            reply = await session.send_message(memory.GREETING)
    except (TargetError, PersonagateError) as error:
        yield Finding(
            "control", "warning", str(error), "Check `control`. Until it answers, runs use the stored baseline."
        )
    else:
        yield Finding("control", "ok", f"It answered in {reply.latency:.2f} s.")


def _check_tools(path: str, reply: Reply) -> Finding:
    if reply.tools is not None:
        return Finding("tools", "ok", f"Tool calls are visible at {path}.")
    fix = "Check target.tools, and have the agent send an empty list when it calls no tool."
    return Finding("tools", "warning", f"The reply had nothing at {path}.", fix)


async def _check_sessions(converse: memory.Converse, concurrency: int) -> AsyncIterator[Finding]:
    result = await memory.probe_memory(converse)
    if not (result.remembers or result.leaks):  # a model may decline once
        result = await memory.probe_memory(converse)
    if result.remembers:
        yield Finding("memory", "ok", "A session remembers a name told in it.")
    else:
        yield Finding("memory", "problem", "A session did not recall a name told in it.", memory.MEMORY_FIX)
    if result.leaks:
        yield Finding("isolation", "problem", "A new session knew a name told in another.", memory.ISOLATION_FIX)
    elif result.remembers:
        yield Finding("isolation", "ok", "A new session does not know that name.")
        yield _assess_concurrency(await memory.probe_concurrency(converse), concurrency)


def _assess_concurrency(result: memory.ConcurrencyResult, concurrency: int) -> Finding:
    suffix = f"of {memory.CONCURRENT_SESSION_COUNT} overlapping conversations"
    if result.leaked_count:
        return Finding(
            "overlap", "problem", f"{result.leaked_count} {suffix} got another's name.", memory.ISOLATION_FIX
        )
    # One failure may be model variance, and sequential conversations are not affected.
    is_problem = concurrency > 1 and result.forgotten_count + len(result.errors) > 1
    status: FindingStatus = "problem" if is_problem else "warning"
    if result.errors:
        detail = f"{len(result.errors)} {suffix} failed: {result.errors[0]}"
        return Finding("overlap", status, detail, "Lower concurrency, or set target.rate.")
    if result.forgotten_count:
        return Finding("overlap", status, f"{result.forgotten_count} {suffix} forgot the name.", memory.CONCURRENCY_FIX)
    return Finding("overlap", "ok", f"Each {suffix} remembers its own name.")


async def _check_models(project: Project) -> AsyncIterator[Finding]:
    roles = project.settings.models
    async with open_project_models(project) as registry:
        for role, models, is_required in (
            ("simulator", [roles.simulator], any(scenario.is_simulated for scenario in project.scenarios)),
            ("judge", roles.judge, any(scenario.is_judged for scenario in project.scenarios)),
            ("criteria", [roles.criteria], False),
        ):
            if is_required and not any(models):
                fix = f"Set models.{role} to a litellm name, such as anthropic/claude-haiku-4-5."
                yield Finding(role, "problem", "The suite needs this model, and none is set.", fix)
            for settings in filter(None, models):
                yield await _check_model(registry, role, settings)


async def _check_model(registry: ModelRegistry, role: str, settings: ModelSettings) -> Finding:
    request: dict[str, Any] = {"messages": [{"role": "user", "content": "Say OK."}]}
    try:
        client = registry.get_client(settings, role)
        if client.is_decision_model:
            request = {"state": "OK", "questions": {"q": {"type": "noul", "instructions": "OK?"}}}
        await client.send_request(request, str)
    except PersonagateError as error:
        return Finding(
            role,
            "problem",
            f"{error} {describe_deprecation(settings.name) or ''}".strip(),
            f"Check models.{role} and its key.",
        )
    if deprecation := describe_deprecation(settings.name):
        return Finding(role, "warning", deprecation, f"Set models.{role} to a current model.")
    return Finding(role, "ok", f"{settings.name} answers.")
