"""Converts exceptions to messages and exit codes. Exit code 1 is reserved for a decision."""

import errno
import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy import tempfile
lazy import traceback

import typer

from personagate.cli import output
from personagate.common.errors import PersonagateError

EXIT_CRASH = 4
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def handle_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that every exception produces a message and an exit code, not a traceback."""

    @functools.wraps(command)
    def run_command(**options: Any) -> None:
        output.reset_output(options.get("config"))
        try:
            return command(**options)
        except typer.Exit, typer.BadParameter:
            raise
        except BrokenPipeError:
            # Python flushes stdout at exit, which would fail again.
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(EXIT_BROKEN_PIPE) from None
        except BaseException as error:  # includes SystemExit: a user's check must not choose the exit code
            message, exit_code = describe_error(error)
            if exit_code == EXIT_INTERRUPTED and "resume" not in options:
                message = "Interrupted. To continue, repeat the command."
        output.print_status(message)
        if options.get("as_json"):
            with suppress(OSError):
                output.print_json({"error": message, "exit_code": exit_code})
        raise typer.Exit(exit_code)

    return run_command


def describe_error(error: BaseException) -> tuple[str, int]:
    """Return the message and the exit code for `error`. The traceback of an unexpected one is saved to a file."""
    match error:
        case PersonagateError():
            return str(error), error.exit_code
        case KeyboardInterrupt():
            return "Interrupted. Finished attempts are saved; continue with --resume.", EXIT_INTERRUPTED
        case OSError():
            exit_code = 3 if error.errno in (errno.ENOSPC, errno.EDQUOT) else 2
            return f"{error.filename or 'personagate'}: {error.strerror or error}.", exit_code
        case BaseExceptionGroup() if known := error.subgroup(
            (PersonagateError, KeyboardInterrupt, OSError, MemoryError)
        ):
            return describe_error(known.exceptions[0])
        case MemoryError():
            traceback.clear_frames(error.__traceback__)  # releases the frames' locals, so that printing can allocate
            return (
                "Out of memory; no decision was made. Lower concurrency, or split the suite with --shard.",
                EXIT_CRASH,
            )
    frames = traceback.extract_tb(error.__traceback__)
    location = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    message = f"Unexpected {type(error).__name__}{location}: {error}\nThis is a crash, not a decision about the agent."
    with (
        suppress(OSError),
        tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", errors="replace", prefix="personagate-crash-", delete=False
        ) as file,
    ):
        file.write(output.redact_output("".join(traceback.format_exception(error))))
        message += f" For a bug report, the details are in {file.name}"
    return message, EXIT_CRASH
