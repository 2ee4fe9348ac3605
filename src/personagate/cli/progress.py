"""Progress on stderr: a bar in a terminal, otherwise log lines."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import override

lazy import rich.progress
lazy from rich.console import Console

from personagate.cli.output import print_status
from personagate.common.text import format_usd
from personagate.execution.progress import Progress
from personagate.records.base import ModelUsage

LOG_INTERVAL = 10  # seconds


def _format_cost(usage: ModelUsage) -> str:
    return f"cost so far {format_usd(usage.usd)}" if usage.calls else "no model cost"


class LogProgress(Progress):
    """Prints a line every LOG_INTERVAL seconds, and when all planned work is complete."""

    def __init__(self) -> None:
        self.total_count = self.completed_count = 0
        self._printed_at = time.monotonic()

    @override
    def note(self, text: str) -> None:
        print_status(text)

    @override
    def add(self, attempts: int) -> None:
        self.total_count += attempts

    @override
    def advance(self, usage: ModelUsage, /) -> None:
        self.completed_count += 1
        if self.completed_count == self.total_count or time.monotonic() - self._printed_at > LOG_INTERVAL:
            self._printed_at = time.monotonic()
            print_status(f"{self.completed_count:,} of {self.total_count:,} done, {_format_cost(usage)}")


class BarProgress(LogProgress):
    """Draws a transient progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self.bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.description}"),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task_id = self.bar.add_task("", total=None)

    @override
    def add(self, attempts: int) -> None:
        super().add(attempts)
        self.bar.update(self._task_id, total=self.total_count)
        self.bar.start()

    @override
    def advance(self, usage: ModelUsage, /) -> None:
        self.bar.update(self._task_id, advance=1, description=_format_cost(usage))


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield the progress display that suits stderr, and remove it on exit."""
    if not sys.stderr.isatty() or os.getenv("CI"):
        yield LogProgress()
        return
    progress = BarProgress()
    try:
        yield progress
    finally:
        progress.bar.stop()
