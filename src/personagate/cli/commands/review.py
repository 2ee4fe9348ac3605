"""The `review` command."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated
lazy import asyncio
lazy import threading
lazy import webbrowser

from typer import Argument, BadParameter, Option

from personagate.cli.options import RUN_HELP, Config, Json, Only
from personagate.cli.output import open_project, print_output, print_result, print_status
lazy from personagate.calibration.review.csv_export import export_labels_csv
lazy from personagate.calibration.review.offline import export_review_page, import_labels, read_label_file
lazy from personagate.calibration.review.server import serve_until_cancelled
lazy from personagate.calibration.review.service import (
    LabelingService,
    QueueName,
    create_dispute_service,
    create_labeling_service,
)
lazy from personagate.common.errors import SetupError
lazy from personagate.common.text import format_count
lazy from personagate.config.project import Project
lazy from personagate.pipeline.scoring_config import build_scoring_config
lazy from personagate.report.wording import format_command
lazy from personagate.storage.run_store import RunStore


def review_conversations(
    arguments: Annotated[list[str] | None, Argument(metavar="[RUN]", help=RUN_HELP)] = None,
    sample: Annotated[int, Option(min=0, metavar="N", help="Random conversations, to measure the judge.")] = 50,
    triage: Annotated[int, Option(min=0, metavar="N", help="Additional uncertain or unusual conversations.")] = 10,
    only: Only = None,
    disputes: Annotated[bool, Option("--disputes", help="List and decide the reviewers' disagreements.")] = False,
    export: Annotated[Path | None, Option(metavar="FILE", help="Write one HTML file to label offline.")] = None,
    label_paths: Annotated[
        list[Path] | None, Option("--import", metavar="FILE...", help="Save labels made offline.")
    ] = None,
    csv_path: Annotated[Path | None, Option("--csv", metavar="FILE", help="Write every label as CSV.")] = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 is the run's last port, or a free one.")] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Do not open a browser.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Label conversations in a browser, blind to the judge's verdict.

    \b
    Examples:
      personagate review
      personagate review --export review.html
      personagate review --import labels-ada.json labels-bob.json
      personagate review --disputes
    """
    if sum(map(bool, (export, label_paths, csv_path))) > 1:
        raise BadParameter("Give only one of --export, --import and --csv.")
    if disputes and (only or label_paths or csv_path):
        raise BadParameter("--disputes cannot be combined with --only, --import or --csv.")
    # An option takes one value, so the later files of `--import a.json b.json` arrive as arguments.
    extra_paths = [name for name in arguments or () if label_paths and (name.endswith(".json") or Path(name).is_file())]
    run_name, *surplus = [name for name in arguments or () if name not in extra_paths] or [""]
    if surplus:
        raise BadParameter(f'Give one RUN, not both "{run_name}" and "{surplus[0]}".')
    project = open_project(config, optional=True)
    if label_paths:
        return _import_label_files(project, run_name, [*label_paths, *map(Path, extra_paths)], as_json=as_json)
    store, scoring_config = RunStore.find_run(project.runs_directory, run_name), build_scoring_config(project)
    if csv_path:
        _check_output_path(csv_path, "--csv", ".csv")
        label_count = export_labels_csv(store, csv_path)
        text = f"Wrote {format_count(label_count, 'label')} of run {store.id} to {csv_path}."
        return print_output(
            {"run": store.id, "labels": label_count, "path": str(csv_path.absolute())}, text, as_json=as_json
        )
    if disputes:
        service = create_dispute_service(scoring_config, store)
        print_status(_format_disputes(service))
    else:
        service = create_labeling_service(
            scoring_config, store, sample_size=sample, triage_size=triage, patterns=only or ()
        )
    queue: QueueName = "disputes" if disputes else "items"
    data = {
        "run": store.id,
        "conversations": len(service.keys[queue]),
        "disputes": sorted(service.keys["disputes"].values()),
    }
    description = f"{format_count(len(service.keys[queue]), 'conversation')} of run {store.id}"
    if export:
        _check_output_path(export, "--export", ".html", ".htm")
        export_review_page(service, queue, export)
        text = (
            f"Wrote {description} to {export}, without verdicts. Send it to your reviewers, and save "
            f"what they send back with: {format_command('review', '--import', 'FILE', config=project.config_option)}"
        )
        return print_output(data | {"path": str(export.absolute())}, text, as_json=as_json)

    def announce_url(url: str) -> None:
        print_status(f"Reviewing {description}. Each label is saved immediately. Ctrl-C stops the server.")
        print_output(data | {"url": url}, url, as_json=as_json)
        if sys.stdout.isatty() and not no_open:
            # A text-mode browser blocks until it exits, which would stall the server.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    with suppress(KeyboardInterrupt):
        asyncio.run(serve_until_cancelled(service, port, announce_url))
    print_status(f"Stopped. Next: {format_command('calibrate', store.id, config=project.config_option)}")


def _check_output_path(path: Path, option: str, *suffixes: str) -> None:
    """Raise SetupError unless `path` has one of `suffixes` and its directory exists."""
    if path.suffix.lower() not in suffixes:  # a mistyped option must not overwrite a reviewer's labels
        raise SetupError(f"{path}: give {option} a file name that ends in {suffixes[0]}.")
    if not path.parent.is_dir():
        raise SetupError(f"{path}: the directory {path.parent} does not exist. Create it, or choose another path.")


def _format_disputes(service: LabelingService) -> str:
    lines = ["Reviewers disagree on:"]
    for key in sorted(service.keys["disputes"].values()):
        statuses = {label.reviewer: label.independent_status for label in service.list_answers(key)}
        answers = ", ".join(f"{reviewer}: {status}" for reviewer, status in statuses.items() if status != "skip")
        decision = service.get_label("disputes", "", key)
        lines.append(f"  {key}  {answers}" + (f"; final decision: {decision.status}" if decision else ""))
    return "\n".join(lines)


def _import_label_files(project: Project, run_name: str, paths: list[Path], *, as_json: bool) -> None:
    label_files = [read_label_file(path) for path in paths]  # all are parsed before any is saved
    saved = []
    for path, label_file in zip(paths, label_files, strict=True):
        store = RunStore.find_run(project.runs_directory, run_name or label_file.run)
        counts, notices = import_labels(build_scoring_config(project), store, label_file, path)
        saved.append({"run": store.id, "reviewer": label_file.reviewer, **counts})
        if not as_json:
            cleared = f" Cleared {counts['cleared']:,}." if counts["cleared"] else ""
            kept = f" Kept {counts['older']:,} that were newer." if counts["older"] else ""
            print_result(
                f"Saved {label_file.reviewer}'s labels in run {store.id}: {counts['pass']:,} pass, "
                f"{counts['fail']:,} fail, {counts['skip']:,} skipped.{cleared}{kept}"
            )
        for notice in notices:
            print_status(notice)
    command = format_command("calibrate", store.id, config=project.config_option)
    print_output({"saved": saved}, f"Next: {command}", as_json=as_json)


COMMANDS = {"review": review_conversations}
