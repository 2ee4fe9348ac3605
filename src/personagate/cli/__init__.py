"""The command line. Commands parse arguments, call one operation and print its result."""

import atexit
import gc
import signal
import sys
from contextlib import suppress
lazy import resource

lazy from personagate.cli.app import app as application
lazy from personagate.cli.output import state as output_state

MAX_OPEN_FILES = 65_536


def main() -> None:
    """Configure the process and run the command in `sys.argv`."""
    for stream in (sys.stdout, sys.stderr):
        # A character that the console cannot encode must not change the exit code.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _install_signal_handlers()
    if sys.platform != "win32":
        # A conversation holds up to four sockets, and the default limit is 1,024 or 256 descriptors.
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, min(hard_limit, MAX_OPEN_FILES)), hard_limit))
    # httpx imports its own command line (rich, click and pygments) unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # With the defaults, the garbage collector traverses every imported module repeatedly, and again at exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    output_state.is_standalone = True
    application(prog_name="personagate")


def _install_signal_handlers() -> None:
    """Give a cancelled CI job (SIGTERM) and a closed terminal (SIGHUP) the same teardown as Ctrl-C."""
    is_interrupted = False

    def interrupt_once(*_: object) -> None:
        # A signal often arrives twice, from the process group and from a parent. A second interrupt aborts teardown.
        nonlocal is_interrupted
        if not is_interrupted:
            is_interrupted = True
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, interrupt_once)
    for name in ("SIGHUP", "SIGQUIT", "SIGBREAK"):
        # nohup ignores SIGHUP so that the run continues.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt_once)
