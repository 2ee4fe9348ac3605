"""`init`: probes an endpoint and writes a project that runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from personagate.common.errors import SetupError
from personagate.common.text import truncate_text
from personagate.onboarding import memory
from personagate.onboarding.probe import EndpointProber
from personagate.onboarding.project_files import DEFAULT_MODELS, render_settings, render_suite, write_project
from personagate.onboarding.request import TargetData, TargetDraft
from personagate.onboarding.sessions import detect_session_settings
from personagate.records.transcript import Reply
from personagate.target.errors import MissingValueError, TargetError


@dataclass
class InitResult:
    """The output of `init --json`: the written files, the target settings, and the agent's first reply."""

    files: list[str]
    target: TargetData
    reply: str
    remembers: bool
    notes: list[str]


async def initialize_project(draft: TargetDraft, config_path: Path, print_status: Callable[[str], None]) -> InitResult:
    """Find working settings for `draft`, then write `config_path` and the first scenarios.

    Raises:
        SetupError: No settings produced a reply. Nothing is written.
    """
    prober = EndpointProber(draft, config_path.parent, print_status)
    try:
        target, first_reply = await prober.detect_target()
        print_status("It answers. Testing its sessions ...")
        target, recall, is_serial = await _probe_sessions(prober, target, first_reply)
    except TargetError as error:
        raise SetupError(
            f"{prober.redactor.redact_text(str(error))}\nNothing was written.{_suggest_fix(error)}"
        ) from None
    except SetupError as error:
        raise SetupError(prober.redactor.redact_text(str(error))) from None
    key_name = next((name for name in DEFAULT_MODELS if name in draft.variables), None)
    notes = [f"{key_name} is set, so the models are {DEFAULT_MODELS[key_name]}."] if key_name else []
    notes.append("The first scenarios are scripted: they use no model and cost nothing.")
    if not recall.remembers:
        notes.append(f"Warning: a session did not recall a name told in it. {memory.MEMORY_FIX}")
    if recall.leaks:
        notes.append(f"Warning: a new session knew a name told in another. {memory.ISOLATION_FIX}")
    if is_serial:
        notes.append(f"Warning: overlapping conversations fail, so concurrency is 1. {memory.CONCURRENCY_FIX}")
    used_secrets = {name: value for name, value in draft.secrets.items() if f"${{{name}}}" in str(target)}
    settings = render_settings(target, DEFAULT_MODELS[key_name] if key_name else None, is_serial=is_serial)
    paths = write_project(config_path, settings, render_suite(recall), used_secrets)
    excerpt = truncate_text(prober.redactor.redact_text(first_reply.text), 80)
    return InitResult([str(path) for path in paths], target, excerpt, recall.remembers, notes)


def _suggest_fix(error: TargetError) -> str:
    if error.kind not in ("outage", "unreachable", "rate_limit", "setup"):
        return " Give init a curl command that works, or name the platform with --preset."
    if isinstance(error, MissingValueError):
        return " Give it to init with --value NAME=TEXT."
    return ' Give them to init with --api-key or --header "Name: value".' if error.status in (401, 403) else ""


async def _probe_sessions(
    prober: EndpointProber, target: TargetData, first_reply: Reply
) -> tuple[TargetData, memory.MemoryResult, bool]:
    """Return the refined settings, their memory result, and whether conversations must run one at a time."""
    try:
        target, recall = await detect_session_settings(prober, target, first_reply)
    except TargetError as error:
        prober.print_status(f"Warning: a later message failed. {prober.redactor.redact_text(str(error))}")
        return target, memory.MemoryResult(remembers=False, leaks=False), False
    if not recall.is_correct:
        return target, recall, False
    result = await memory.probe_concurrency(prober.bind_target(target))
    return target, recall, bool(result.forgotten_count or result.leaked_count or result.errors)
