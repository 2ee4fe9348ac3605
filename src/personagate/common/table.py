"""Plain-text tables."""

from collections.abc import Iterable, Sequence
from io import StringIO

lazy from rich.console import Console
lazy from rich.table import Table


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]], right_aligned: Iterable[int] = ()) -> str:
    """Return `rows` in columns under `header`, unwrapped for searching. `right_aligned` holds column indexes."""
    table = Table(*header, box=None, pad_edge=False)
    for index in right_aligned:
        table.columns[index].justify = "right"
    for row in rows:
        table.add_row(*row)
    output = StringIO()
    Console(file=output, width=10_000, color_system=None, markup=False, emoji=False).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
