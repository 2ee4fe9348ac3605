"""Formats a measurement of the judge for the terminal."""

from collections.abc import Iterable, Iterator

from personagate.calibration.agreement import Agreement
from personagate.calibration.measurement import JudgeMeasurement
from personagate.common.table import format_table
from personagate.common.text import format_count, truncate_text

MAX_LISTED_DISAGREEMENTS = 15


def format_measurement(measurement: JudgeMeasurement, *, show_test: bool) -> str:
    """Return the text of `calibrate`. Disagreements in the test split are listed only if `show_test` is set."""
    cells, status = measurement.confusion, "validated" if measurement.validated else "unvalidated"
    models = f" ({', '.join(measurement.models)})" if measurement.models else ""
    confusion_rows = [
        ["people: pass", f"{cells.pass_pass:,}", f"{cells.pass_fail:,}"],
        ["people: fail", f"{cells.fail_pass:,}", f"{cells.fail_fail:,}"],
    ]
    sections = [
        f"The judge{models} is {status}. {measurement.explanation}",
        format_agreement_table("Judge against people", _iter_agreements(measurement))
        + "\nPrecision: of the judge's fails, the share that people fail too."
        + "\nRecall: of people's fails, the share that the judge finds.",
        _format_numbers(["", "judge: pass", "judge: fail"], confusion_rows),
        _format_consistency(measurement),
        "\n".join(_format_disagreements(measurement, show_test=show_test)),
        "\n".join(_format_notes(measurement)),
    ]
    return "\n\n".join(filter(None, sections))


def format_agreement_table(title: str, agreements: Iterable[tuple[str, Agreement]]) -> str:
    """Return a table with one row for each named agreement."""
    rows = [
        [name, *_format_kappa_columns(row), _format_statistic(row.precision), _format_statistic(row.recall)]
        for name, row in agreements
    ]
    return _format_numbers([title, "labels", "kappa", "95% interval", "precision", "recall"], rows)


def _iter_agreements(measurement: JudgeMeasurement) -> Iterator[tuple[str, Agreement]]:
    yield "All labels", measurement
    titles = {"dev": "dev split", "test": "test split"}
    if measurement.splits["triage"].label_count:
        titles |= {"random": "random or imported", "triage": "triage"}
    yield from ((f"  {title}", measurement.splits[name]) for name, title in titles.items())
    yield from ((truncate_text(name, 40), agreement) for name, agreement in measurement.criteria.items())


def _format_consistency(measurement: JudgeMeasurement) -> str:
    agreements = {
        "The judge's first two votes": measurement.between_votes,
        **{truncate_text(" and ".join(pair.reviewers), 60): pair for pair in measurement.between_reviewers},
    }
    rows = [
        [name, *_format_kappa_columns(row), _format_statistic(row.agreement)]
        for name, row in agreements.items()
        if row.label_count
    ]
    return _format_numbers(["Between", "pairs", "kappa", "95% interval", "agreement"], rows) if rows else ""


def _format_disagreements(measurement: JudgeMeasurement, *, show_test: bool) -> Iterator[str]:
    visible = [item for item in measurement.disagreements if show_test or item.split == "dev"]
    if visible:
        yield f"Disagreements. Read one with: personagate show TRANSCRIPT --run {measurement.run}"
    # False passes come first, because those defects reach users.
    for item in sorted(visible, key=lambda item: item.label)[:MAX_LISTED_DISAGREEMENTS]:
        yield f"  {item.transcript}  people: {item.label}, judge: {'fail' if item.label == 'pass' else 'pass'}"
        for source, text in (("people", item.reviewer_comments), ("judge", item.judge_reasoning)):
            if text:
                yield f"      {source}: {text}"
    if len(visible) > MAX_LISTED_DISAGREEMENTS:
        yield f"  ... and {len(visible) - MAX_LISTED_DISAGREEMENTS:,} more, in --json."
    if hidden_count := len(measurement.disagreements) - len(visible):
        yield (
            f"Not shown: {format_count(hidden_count, 'disagreement')} in the test split, "
            "so that the guide is not tuned on it. Add --show-test to list them."
        )


def _format_notes(measurement: JudgeMeasurement) -> Iterator[str]:
    if measurement.corrected_pass_rate is not None:
        yield f"Corrected for the judge's errors, the pass rate is {measurement.corrected_pass_rate:.2f}."
    if measurement.excluded_counts:
        yield f"Excluded: {', '.join(f'{count:,} {reason}' for reason, count in measurement.excluded_counts.items())}."
    yield from measurement.notes


def _format_kappa_columns(agreement: Agreement) -> list[str]:
    interval = " to ".join(map(_format_statistic, agreement.interval or ()))
    return [f"{agreement.label_count:,}", _format_statistic(agreement.kappa), interval]


def _format_statistic(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.2f}"


def _format_numbers(header: list[str], rows: list[list[str]]) -> str:
    return format_table(header, rows, right_aligned=range(1, len(header)))
