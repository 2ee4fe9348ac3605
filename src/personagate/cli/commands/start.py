"""Commands that set up a project: demo, init, doctor, check and schema."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal
lazy import asyncio
lazy import json
lazy from dataclasses import asdict

from typer import Argument, Exit, Option

from personagate.cli.options import AllowProduction, BaselineRef, Config, ControlUrl, Json, NoModels, Only, Repeats
from personagate.cli.output import open_project, print_json, print_output, print_result, print_status, reset_output
from personagate.common.errors import SetupError
lazy from personagate.cli.decision import print_summary
lazy from personagate.cli.progress import show_progress
lazy from personagate.cli.prompts import read_request_text, resolve_environment
lazy from personagate.common.text import format_count, format_list, format_usd
lazy from personagate.config.environment import EnvironmentVariables
lazy from personagate.config.project import DEFAULT_CONFIG_PATH
lazy from personagate.config.schema import build_personas_schema, build_settings_schema
lazy from personagate.execution.progress import Progress
lazy from personagate.onboarding.demo.releases import Demo
lazy from personagate.onboarding.demo.server import open_agent_server
lazy from personagate.onboarding.doctor import Finding, diagnose_project
lazy from personagate.onboarding.initialization import initialize_project
lazy from personagate.onboarding.project_files import validate_destination
lazy from personagate.onboarding.request import parse_request
lazy from personagate.pipeline.baseline import load_baseline
lazy from personagate.pipeline.check import check_suite, filter_runnable, list_model_warnings
lazy from personagate.pipeline.options import RunOptions
lazy from personagate.pipeline.power import analyze_power
lazy from personagate.pipeline.self_test import SelfTestResult, run_self_test

DEMO_PORT = 8765


def run_demo(
    model: Annotated[str | None, Option(metavar="NAME", help="The simulator and judge model.")] = None,
    api_base: Annotated[str | None, Option(metavar="URL", help="The model's OpenAI-compatible server.")] = None,
    small: Annotated[bool, Option("--small", help="Two scenarios, once each: for a slow model.")] = False,
    directory: Annotated[Path, Option("--dir", metavar="DIRECTORY", help="The demo's project.")] = Path(
        "personagate-demo"
    ),
    serve: Annotated[bool, Option("--serve", help="Only serve the agent.")] = False,
    agent_version: Annotated[int, Option(min=1, max=2, metavar="N", help="For --serve: 1 works, 2 has bugs.")] = 1,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="For --serve; 0 is any free port.")] = DEMO_PORT,
    as_json: Json = False,
) -> None:
    """See the gate block a bad release, with no key and no setup.

    \b
    Examples:
      personagate demo
      personagate demo --model anthropic/claude-haiku-4-5
      personagate demo --serve --agent-version 2
    """
    if serve:
        with suppress(KeyboardInterrupt):
            asyncio.run(_serve_demo_agent(agent_version, port, as_json=as_json))
        return
    if api_base and not model:
        raise SetupError("--api-base requires a model name: add --model openai/NAME.")
    model_settings = {"name": model} | ({"api_base": api_base} if api_base else {}) if model else None
    demo = Demo(directory.absolute(), port or DEMO_PORT, model_settings, is_small=small)
    with show_progress() as progress:
        print_line = print_status if as_json else print_result
        accepted, candidate = asyncio.run(demo.run_releases(print_line, progress if model else Progress()))
    if as_json:
        paths = {"project": str(demo.directory), "report": str(Path(candidate.path, "report.html"))}
        print_json(candidate.model_dump(mode="json") | {"scripted": not model, **paths, "accepted": accepted.run})
    else:
        reset_output(directory / DEFAULT_CONFIG_PATH)  # suggested commands refer to the demo's project
        print_summary(candidate)
        reset_output(None)
        print_result("\nFor your own agent: personagate init URL")
    # A block is the expected result. Setup errors and an exhausted budget keep their exit codes.
    raise Exit(0 if candidate.exit_code == 1 else candidate.exit_code)


async def _serve_demo_agent(version: int, port: int, *, as_json: bool) -> None:
    async with open_agent_server(version, port) as url:
        text = f"Version {version} of the demo agent is at {url} (Ctrl-C stops it)."
        print_output({"url": url, "agent_version": version}, text, as_json=as_json)
        await asyncio.Event().wait()


def init_project(
    request: Annotated[
        list[str] | None, Argument(metavar="[URL]", help="A URL, a quoted curl command, or - for stdin.")
    ] = None,
    environment: Annotated[
        str | None, Option("--environment", "--env", metavar="NAME", help="test, staging or production.")
    ] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="The platform, such as n8n-chat or langgraph.")] = None,
    header: Annotated[
        list[str] | None, Option("--header", "-H", metavar="TEXT", help='"Name: value". Repeatable.')
    ] = None,
    api_key: Annotated[str | None, Option(metavar="KEY", help="The agent's key. It is saved in .env.")] = None,
    value: Annotated[
        list[str] | None, Option(metavar="NAME=TEXT", help="A preset's model, app or assistant. Repeatable.")
    ] = None,
    ca: Annotated[str | None, Option(metavar="FILE", help="Trusted certificate authorities, as PEM.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="Per turn; default: 60.")] = None,
    allow_production: AllowProduction = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Probe an agent's URL and write a project that runs.

    \b
    Examples:
      personagate init https://staging.example.com/chat --environment staging
      personagate init "curl https://example.com/chat -d '{\\"text\\": \\"Hi\\"}'"
    """
    config_path = config or DEFAULT_CONFIG_PATH
    validate_destination(config_path, has_secrets=False)
    variables = EnvironmentVariables(config_path.parent).values
    draft = parse_request(read_request_text(request or []), header or [], variables)
    overrides = {
        "preset": preset and preset.lower(),
        "api_key": api_key and draft.store_secret("api_key", api_key),
        "values": dict(pair.partition("=")[::2] for pair in value or []),
        "ca": ca,
        "timeout": timeout,
    }
    draft.target |= {key: setting for key, setting in overrides.items() if setting}
    validate_destination(config_path, has_secrets=bool(draft.secrets))
    draft.target["environment"] = resolve_environment(environment, allow_production=allow_production)
    result = asyncio.run(initialize_project(draft, config_path, print_status))
    next_command = "personagate run --allow-production" if allow_production else "personagate run"
    lines = [f'The agent said: "{result.reply}"', *result.notes, f"Wrote {', '.join(result.files)}."]
    print_output(asdict(result), "\n".join([*lines, f"Next: {next_command}"]), as_json=as_json)


def run_doctor(config: Config = None, allow_production: AllowProduction = False, as_json: Json = False) -> None:
    """Test the agent, its sessions and the models, and suggest fixes.

    \b
    Sends about 20 short messages to the agent, and one to each model. Example:
      personagate doctor
    """

    def print_finding(finding: Finding) -> None:
        lines = finding.detail.splitlines() + ([f"Fix: {finding.fix}"] if finding.fix else [])
        text = f"{finding.status:8} {finding.check:10} " + f"\n{'':20}".join(lines)
        (print_status if as_json else print_result)(text)

    options = RunOptions(allow_production=allow_production)
    findings = asyncio.run(diagnose_project(open_project(config), options, print_finding))
    is_healthy = all(finding.status != "problem" for finding in findings)
    if as_json:
        print_json({"ok": is_healthy, "findings": [asdict(finding) for finding in findings]})
    raise Exit(0 if is_healthy else 2)


def check_project(
    only: Only = None,
    repeats: Repeats = None,
    no_models: NoModels = False,
    baseline_ref: BaselineRef = None,
    control_url: ControlUrl = None,
    self_test: Annotated[
        bool, Option("--self-test", help="List scenarios that a useless agent passes. Calls your models.")
    ] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Validate the suite offline; estimate its cost and sensitivity.

    With --self-test, exits 1 if a scenario that requires something passes with every useless agent.

    \b
    Examples:
      personagate check
      personagate check --self-test
    """
    project = open_project(config).with_control_url(control_url)
    scenarios = filter_runnable(project.select_scenarios(only or ()), no_models=no_models)
    estimate, missing_settings = check_suite(project, scenarios, repeats, baseline_ref)
    power = analyze_power(project, scenarios, load_baseline(project, baseline_ref), repeats)
    warnings = list_model_warnings(project)
    data = {
        "valid": True,
        "scenarios": [scenario.id for scenario in scenarios],
        "estimate": estimate.to_json(),
        "needs": missing_settings,
        "warnings": warnings,
        "power": power.model_dump(mode="json"),
    }
    lines = [f"The suite is valid: {format_count(len(scenarios), 'scenario')}.", str(estimate), *missing_settings]
    lines += [*(f"Warning: {warning}" for warning in warnings), "", *power.notes]
    exit_code = 0
    if self_test:
        with show_progress() as progress:
            result = asyncio.run(run_self_test(project, scenarios, progress))
        data["self_test"] = result.model_dump()
        lines += ["", *_format_self_test(result)]
        exit_code = 1 if result.ineffective else 0
    print_output(data, "\n".join(lines), as_json=as_json)
    raise Exit(exit_code)


def _format_self_test(result: SelfTestResult) -> list[str]:
    lines = [
        f"  {scenario_id} still passes with an agent that {', or '.join(behaviors)}"
        for scenario_id, behaviors in result.false_passes.items()
    ]
    lines += [f"  {scenario_id} could not be scored, so its result is unknown" for scenario_id in result.unscored]
    if result.ineffective:
        lines.append(
            f"Failed: every useless agent passes {format_list(result.ineffective)}. "
            "Add a check or a goal that requires a real answer."
        )
    elif result.false_passes:
        lines.append("That is expected of a scenario that only forbids something. Otherwise, tighten its checks.")
    heading = f"Self-test (model cost {format_usd(result.cost.usd)}):"
    return [heading, *(lines or ["  Every scenario fails every useless agent."])]


def print_schema(
    kind: Annotated[Literal["settings", "personas"], Argument(help="The kind of file.")] = "settings",
) -> None:
    """Print a JSON Schema for your editor.

    \b
    Example:
      personagate schema personas > personas.schema.json
    """
    print(json.dumps(build_settings_schema() if kind == "settings" else build_personas_schema(), indent=1))


COMMANDS = {
    "demo": run_demo,
    "init": init_project,
    "doctor": run_doctor,
    "check": check_project,
    "schema": print_schema,
}
