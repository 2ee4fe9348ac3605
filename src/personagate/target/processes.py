"""Subprocess conventions shared by command targets and backend commands."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

OUTAGE_EXIT_CODE = 75  # EX_TEMPFAIL in sysexits.h


def kill_process_group(process: asyncio.SubprocessTransport, *, has_exited: bool) -> None:
    """Kill `process`, which was started in a new session, together with its children, and close its pipes."""
    if not has_exited:
        with suppress(OSError, subprocess.TimeoutExpired):
            if sys.platform == "win32":
                subprocess.run(
                    ["taskkill", "/F", "/T", "/PID", str(process.get_pid())], capture_output=True, timeout=10
                )
            else:
                os.killpg(process.get_pid(), signal.SIGKILL)
    process.close()
