"""Terminal output: secrets are redacted, and suggested commands work as printed."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
lazy import json
lazy import shlex
lazy import shutil

lazy from personagate.common.text import sanitize_for_terminal
lazy from personagate.config import loader
lazy from personagate.config.project import Project

# Messages introduce a suggested command with a colon or "Next".
_SUGGESTION = (
    r"(: +|Next +|&& )personagate (init|doctor|check|run|accept|merge|simulate|judge|gate|report|show"
    r"|compare|history|review|calibrate|import|draft|record|shrink|replay|watch)\b(?=(.{0,300}))"
)


@dataclass
class _OutputState:
    redact_text: Callable[[str], str] = str
    config: Path | None = None
    is_standalone: bool = False  # whether this process is the personagate command, not a host of `app`


state = _OutputState()


def reset_output(config: Path | None) -> None:
    """Start a command that was given the settings file `config`."""
    state.redact_text, state.config = str, config


def open_project(config: Path | None, *, optional: bool = False, load_scenarios: bool = True) -> Project:
    """Load the project as `config.loader.load_project` does, and redact its secrets from all later output."""
    project = loader.load_project(config, optional=optional, load_scenarios=load_scenarios)
    state.redact_text = project.redactor.redact_text
    return project


def redact_output(text: str) -> str:
    """Redact the secrets of the current project from `text`."""
    return state.redact_text(text)


def print_result(text: str) -> None:
    """Print `text` on stdout."""
    print(_format_text(text), flush=True)


def print_verbatim(text: str) -> None:
    """Print a transcript on stdout, where text that resembles a suggested command must stay unchanged."""
    print(sanitize_for_terminal(redact_output(text)), flush=True)


def print_status(text: str) -> None:
    """Print a progress message or a warning on stderr."""
    with suppress(OSError):  # a terminal that has hung up must not abort teardown
        print(_format_text(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    """Print a dict or a pydantic model as ASCII JSON, which is valid in any console encoding."""
    data = value if isinstance(value, dict) else value.model_dump(mode="json")
    print(redact_output(json.dumps({"format": 1, **data})), flush=True)


def print_output(value: Any, text: str, *, as_json: bool) -> None:
    """Print `value` as JSON if `as_json` is set, otherwise `text`."""
    if as_json:
        print_json(value)
    else:
        print_result(text)


def _format_text(text: str) -> str:
    return sanitize_for_terminal(re.sub(_SUGGESTION, _complete_suggestion, redact_output(text)))


def _complete_suggestion(match: re.Match[str]) -> str:
    prefix, command, remainder = match.groups()
    words = [*_find_program(), command]
    if state.config and "--config" not in remainder.partition("personagate ")[0]:
        words += ["--config", str(state.config)]
    return prefix + shlex.join(words)


def _find_program() -> list[str]:
    """Return the words that start this installation of personagate from the user's shell."""
    if not state.is_standalone:
        return ["personagate"]
    script = (
        Path(sys.argv[0]) if Path(sys.argv[0]).stem == "personagate" else Path(sys.executable).with_name("personagate")
    )
    if not script.is_file():
        return [sys.executable, "-m", "personagate"]
    found = shutil.which("personagate")
    return ["personagate" if found and script.samefile(found) else str(script.absolute())]
