"""Input that commands read from a terminal or a pipe."""

import shlex
import sys
from collections.abc import Iterator

from personagate.common.errors import SetupError

ENVIRONMENTS = ("test", "staging", "production")


def read_request_text(arguments: list[str]) -> str:
    """Return the URL or curl command in `arguments`. Read all of stdin for "-", and prompt if there are none."""
    if arguments == ["-"]:
        return sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    if arguments:
        return arguments[0] if len(arguments) == 1 else shlex.join(arguments)
    text = _read_answer("The agent's URL, or a curl command:", "No URL. Run: personagate init URL.")
    while _needs_continuation(text) and (line := sys.stdin.readline()):
        text += "\n" + line.rstrip("\r\n")
    return text


def resolve_environment(name: str | None, *, allow_production: bool) -> str:
    """Return `name` in lower case, prompting if it is None. Raise SetupError if it is unknown or not allowed."""
    name = name or _read_answer(
        "Messages have real effects. Is this test, staging or production?",
        "The environment is required: --environment test, staging or production.",
    )
    if name.lower() not in ENVIRONMENTS:
        raise SetupError("--environment must be test, staging or production. Nothing was sent.")
    if name.lower() == "production" and not allow_production:
        raise SetupError(
            "In production every message has real effects. Nothing was sent. Use a test deployment of the agent, "
            "or add --allow-production."
        )
    return name.lower()


def iter_user_messages() -> Iterator[str]:
    """Yield lines of stdin until end of file, with a prompt before each in a terminal."""
    while line := _read_line("you>"):
        yield line


def _read_line(prompt: str) -> str:
    if sys.stdin.isatty():
        print(prompt, end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline()


def _read_answer(prompt: str, error_message: str) -> str:
    if not (answer := _read_line(prompt).strip()):
        raise SetupError(f"{error_message} Nothing was sent.")
    return answer


def _needs_continuation(text: str) -> bool:
    """Return whether `text` is a curl command that ends in a backslash or inside quotes."""
    try:
        shlex.split(text)
    except ValueError:
        return text.startswith("curl")
    return False
