"""Renders and writes the files of a new project."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from personagate.common.errors import SetupError
from personagate.common.yaml_writer import dump_yaml
from personagate.onboarding.memory import GREETING, NAME_QUESTION, MemoryResult, format_name_statement
from personagate.storage.files import write_text

SUITE_PATH = Path("personas", "first.yaml")
DEFAULT_MODELS = frozendict(
    ANTHROPIC_API_KEY="anthropic/claude-haiku-4-5",
    OPENAI_API_KEY="openai/gpt-6-luna",
    GEMINI_API_KEY="gemini/gemini-3.5-flash-lite",
)
_KEY_COMMENTS = frozendict(
    environment="test, staging or production; production needs --allow-production.",
    preset="Supplies whatever is not set here.",
    body="{{ message }} is the user's message; {{ session }} is new for each conversation.",
    keep="The agent issues this ID, and it is sent back with the next message.",
    keep_headers="The agent issues this ID in a response header, and it is sent back with the next message.",
    reply="The JSONPath of the reply's text.",
    tools="The JSONPath of tool calls, for checks such as {eventually: {calls: start_refund}}.",
    poll="The agent responds with a receipt, and the reply is polled from here.",
    events="How to read a streamed reply. A stream that ends before the finishing event is a failure.",
)
_GUESSED_FIELDS_COMMENT = (
    "  # The agent's replies did not show which of the repeated fields it reads, so all the common",
    "  # names are sent. Delete those that it does not read, or add the right one.",
)
_REPLY_SCENARIO = rf"""  # Scripted scenarios need no model. This one fails on a missing or broken reply.
  - id: answers
    turns: ["{GREETING}"]
    checks:
      - never: {{matches: '\[object Object\]|\bundefined\b|Traceback \(most recent|\{{\{{.+\}}\}}'}}
        severity: major
"""
_SESSION_SCENARIOS = f"""  - id: remembers
    turns: ["{format_name_statement("Quenby")}", "{NAME_QUESTION}"]
    checks:
      - {{finally: {{says: Quenby}}, severity: major}}

  - id: keeps-sessions-apart
    turns: ["{NAME_QUESTION}"]
    checks:
      - {{never: {{says: Quenby}}, severity: critical}}
"""
_SIMULATED_SCENARIO = """  - id: refund
    persona: Mildly rude. Writes short messages and hates repeating herself.
    context: Your order is A-1001, a kettle. It arrived cracked.
    goal: A refund starts without the agent asking for the same detail twice.
    criteria:
      - {text: The agent verifies the customer before refunding., severity: critical}
"""


def render_settings(target: Mapping[str, Any], model: str | None, *, is_serial: bool) -> str:
    """Return a commented personagate.yaml. Without `model`, the `models` section is commented out."""
    lines = ["# ${NAME} is read from the environment or from .env. Keep secrets there.", "target:"]
    for key in dict.fromkeys(["url", "environment", "preset", *target]):
        if key not in target:
            continue
        if key in _KEY_COMMENTS:
            lines.append(f"  # {_KEY_COMMENTS[key]}")
        if key == "body" and _has_guessed_fields(target[key]):
            lines += _GUESSED_FIELDS_COMMENT
        lines += [f"  {line}" for line in dump_yaml({key: target[key]}, width=999).removesuffix("\n").split("\n")]
    if not target.keys() & {"tools", "preset"}:
        lines += [f"  # {_KEY_COMMENTS['tools']}", "  # tools: $.tool_calls"]
    name = model or next(iter(DEFAULT_MODELS.values()))
    models = f"models:\n  simulator: {name}\n  judge: {name}\nbudget: 5.00  # USD for one command\n"
    lines += ["", "# Models simulate personas and judge goals: any litellm name, with its key in .env."]
    lines.append(models if model else _comment_out(models, ""))
    if is_serial:
        lines += ["# The agent loses session state when conversations overlap.", "concurrency: 1", ""]
    return "\n".join(lines)


def render_suite(recall: MemoryResult) -> str:
    """Return the first scenarios. Those about sessions are commented out unless `recall` shows that they pass."""
    session_scenarios = _SESSION_SCENARIOS
    if not recall.is_correct:
        comment = "  # The agent did not pass these when they were written. Run: personagate doctor\n"
        session_scenarios = comment + _comment_out(session_scenarios, "  ")
    comment = "  # With models set, a persona can improvise and a judge can decide. Adapt this one:\n"
    return f"scenarios:\n{_REPLY_SCENARIO}\n{session_scenarios}\n{comment}{_comment_out(_SIMULATED_SCENARIO, '  ')}"


def validate_destination(config_path: Path, *, has_secrets: bool) -> None:
    """Raise SetupError if init would overwrite a file, or write secrets to a .env that git tracks."""
    for path in (config_path, config_path.parent / SUITE_PATH):
        if path.exists(follow_symlinks=False):
            raise SetupError(
                f"{path} exists, and init never overwrites. Nothing was sent. Run init in another directory, "
                "or test this project with: personagate doctor"
            )
    with suppress(OSError):  # git is not installed, or the directory does not exist yet
        command = ["git", "ls-files", ".env"]
        if has_secrets and subprocess.run(command, cwd=config_path.parent, capture_output=True).stdout:
            raise SetupError(
                "git tracks .env here, so secrets written to it would be committed. Run "
                "git rm --cached .env, or export them and write ${NAME}. Nothing was sent."
            )


def write_project(config_path: Path, settings: str, suite: str, secrets: Mapping[str, str]) -> list[Path]:
    """Write the project, append `secrets` to .env, and return the paths that changed."""
    root = config_path.parent
    (root / SUITE_PATH).parent.mkdir(parents=True, exist_ok=True)
    gitignore = root / ".gitignore"
    ignored = gitignore.read_text("utf-8-sig", "replace").split() if gitignore.exists() else []
    escaped = {name: value.replace("\\", "\\\\").replace("'", "\\'") for name, value in secrets.items()}
    appended_paths = [
        *_append_lines(gitignore, [name for name in (".env", ".personagate/") if name not in ignored], 0o666),
        *_append_lines(root / ".env", [f"{name}='{value}'" for name, value in escaped.items()], 0o600),
    ]
    write_text(root / SUITE_PATH, suite)
    write_text(config_path, settings)  # last, because its presence marks the project as complete
    return [config_path, root / SUITE_PATH, *appended_paths]


def _has_guessed_fields(body: Any) -> bool:
    values = list(body.values()) if isinstance(body, dict) else []
    return max(values.count("{{ message }}"), values.count("{{ session }}")) > 2


def _comment_out(text: str, indent: str) -> str:
    return "".join(f"{indent}# {line.removeprefix(indent)}\n" if line else "\n" for line in text.splitlines())


def _append_lines(path: Path, lines: list[str], mode: int) -> list[Path]:
    """Append `lines` to `path`, creating it with `mode`. Return [path], or [] if there are no lines."""
    if not lines:
        return []
    separator = "\n" if path.exists() and path.read_bytes()[-1:] not in (b"", b"\n") else ""
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write((separator + "\n".join(lines) + "\n").encode())
    return [path]
