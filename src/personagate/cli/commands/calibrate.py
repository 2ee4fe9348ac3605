"""The command that measures the judge: calibrate."""

from typing import Annotated
lazy import asyncio

from typer import BadParameter, Option

from personagate.cli.options import Budget, Concurrency, Config, Json, RunName
from personagate.cli.output import open_project, print_output
lazy from personagate.calibration.alignment.result import format_alignment
lazy from personagate.calibration.measurement import calibrate_judge
lazy from personagate.calibration.summary import format_measurement
lazy from personagate.cli.progress import show_progress
lazy from personagate.pipeline.alignment import align_judge
lazy from personagate.pipeline.scoring_config import build_scoring_config
lazy from personagate.storage.run_store import RunStore


def measure_judge(
    run_name: RunName = None,
    show_test: Annotated[bool, Option("--show-test", help="Also list disagreements in the test split.")] = False,
    align: Annotated[
        bool, Option("--align", help="Improve the judge from the labels. Calls the judge's model.")
    ] = False,
    no_examples: Annotated[
        bool, Option("--no-examples", help="With --align, store no conversation as an example.")
    ] = False,
    concurrency: Concurrency = None,
    budget: Budget = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Measure the judge against people's labels, or improve it from them.

    Measuring calls no model. --align prints its estimated cost, learns from the dev split, and
    writes personagate.alignment.json only if the new judge is better on the test split.

    \b
    Examples:
      personagate calibrate
      personagate calibrate --align --budget 2
    """
    if no_examples and not align:
        raise BadParameter("--no-examples has no effect without --align.")
    project = open_project(config, optional=True).with_settings(concurrency=concurrency, budget=budget)
    store = RunStore.find_run(project.runs_directory, run_name)
    if align:
        with show_progress() as progress:
            result = asyncio.run(align_judge(project, store, progress, use_examples=not no_examples))
        print_output(result, format_alignment(result), as_json=as_json)
    else:
        measurement = calibrate_judge(build_scoring_config(project), store)
        print_output(measurement, format_measurement(measurement, show_test=show_test), as_json=as_json)


COMMANDS = {"calibrate": measure_judge}
