"""The CSV dialect and delimiter detection shared by data rows and imports."""

import csv
from _csv import Reader
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

CSV_DELIMITERS = ",;\t|"


def create_csv_reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Reader:
    """Return a reader of `lines` that ignores spaces after `delimiter`. With `strict`, bad quotes raise csv.Error."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _score_uniformity(rows: list[list[str]]) -> tuple[int, ...]:
    row_counts = Counter(len(row) for row in rows if len(row) > 1 and any(cell.strip() for cell in row))
    return max(((row_count, width) for width, row_count in row_counts.items()), default=(0, 0))


def detect_delimiter(
    lines: Sequence[str], score_rows: Callable[[list[list[str]]], tuple[int, ...]] = _score_uniformity
) -> str:
    """Return the delimiter that splits `lines` into the rows with the highest `score_rows`.

    The default score is the number of rows of equal width. Raises csv.Error if a cell exceeds the field size limit.
    """
    return max(CSV_DELIMITERS, key=lambda delimiter: score_rows(list(create_csv_reader(lines, delimiter))))
