"""Resolves what scenarios refer to (canaries, backend calls, placeholders) before any message is sent."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from personagate.common.redaction import Redactor
from personagate.common.templates import find_placeholders
from personagate.common.text import find_closest_match, format_suggestion
from personagate.config.instrumentation import BackendCallReference
from personagate.config.scenario import Scenario
from personagate.config.target import TargetSettings
from personagate.config.validation import ErrorCollector

_FIXTURE_KEYS = {"requires", "setup", "effects", "teardown"}
_CANARY_PLACEHOLDER = re.compile(r"\{\{\s*canary\.([\w.-]+)\s*\}\}")


def fill_canaries(
    scenarios: Sequence[Scenario], canaries: Mapping[str, str], redactor: Redactor, errors: ErrorCollector
) -> Iterator[Scenario]:
    """Yield `scenarios` with each `{{ canary.NAME }}` replaced by its marker in `canaries`.

    A check on an unset canary could never fail. A bundled scenario that uses one is omitted, and a user's scenario
    adds to `errors`, as does a canary that `redactor` treats as a secret.
    """
    values = {f"canary.{name}": value for name, value in canaries.items()}
    for scenario in scenarios:
        names = set(_CANARY_PLACEHOLDER.findall(scenario.model_dump_json(exclude_unset=True)))
        if scenario.file.startswith("bundled/") and not canaries.keys() >= names:
            continue
        for name in sorted(names):
            if name not in canaries:
                message = 'is not set. Add it under "canaries" in the settings'
            elif redactor.redact_text(canaries[name]) != canaries[name]:
                message = "comes from the environment, but reports show canaries. Write a made-up value in the settings"
            else:
                continue
            errors.add_error(scenario.file, scenario.line, f'the canary "{name}" {message}')
        yield scenario.fill_placeholders(values) if names else scenario


def list_effects(scenario: Scenario) -> list[BackendCallReference]:
    """Return the backend calls in the `effects` of `scenario` and those that its checks name."""
    names = (test.effect for check in scenario.all_checks for test in check.iter_tests() if test.effect)
    implicit = {name: BackendCallReference(use=name) for name in names}
    return list((implicit | {reference.use: reference for reference in scenario.effects}).values())


def find_reference_errors(target: TargetSettings, scenarios: Sequence[Scenario]) -> list[tuple[Scenario, str]]:
    """Return each of `scenarios` that uses a call or placeholder that `target` cannot supply, with a message.

    An unfilled placeholder would make a `never` check pass, so each one must have a source.
    """
    parameters = {name: find_placeholders(call.model_dump()) for name, call in target.backend.items()}
    return [
        (scenario, f'scenario "{scenario.family or scenario.id}" {message}')
        for scenario in scenarios
        for message in _iter_scenario_errors(target, parameters, scenario)
    ]


def find_target_errors(target: TargetSettings, scenarios: Sequence[Scenario]) -> Iterator[tuple[Scenario | None, str]]:
    """Yield each reason why `target` cannot run one of `scenarios`, or, with None, why it cannot run any."""
    steps = [step for step in [*target.start, target.greeting] if step]
    required = find_placeholders([target.url, target.body, *([step.url, step.body] for step in steps)])
    required -= target.defined_placeholders
    # A header whose placeholder has no value is omitted, so only one scenario needs to supply it.
    optional = find_placeholders([target.headers, *(step.headers for step in steps)]) - target.defined_placeholders
    supplied = {scenario.id: _list_supplied_placeholders(target, scenario) for scenario in scenarios}
    known = target.defined_placeholders.union(*supplied.values())
    known |= {f"setup.{name}" for call in target.backend.values() for name in call.keep}
    unknown = (required | optional) - known
    for name in sorted(unknown):
        fix = format_suggestion(name, sorted(known))
        if name.startswith("row."):
            key = name.removeprefix("row.")
            fix = f'Write {{{{ {key} }}}} here, and give the scenario: values: {{{key}: "{{{{ {name} }}}}"}}'
        yield None, f"there is no placeholder {{{{ {name} }}}}. {fix}"
    for scenario in scenarios:
        prefix = f'scenario "{scenario.family or scenario.id}"'
        for name in sorted(required - unknown - supplied[scenario.id]):
            fix = 'Add the call that keeps it to "setup"' if name.startswith("setup.") else 'Add it to "values"'
            yield scenario, f"{prefix} has no value for {{{{ {name} }}}}, which the target sends. {fix}"
        for name in sorted(scenario.values.keys() - target.placeholder_names):
            if match := find_closest_match(name, optional - supplied[scenario.id]):
                yield scenario, f'{prefix} sets values.{name}, which the target never sends. Did you mean "{match}"?'
        openings = [scenario.steps[0], *(step for previous, step in pairwise(scenario.steps) if previous.new_session)]
        if target.url and not (target.greeting or target.is_websocket) and any(step.click for step in openings):
            yield scenario, f"{prefix} starts a session with a click. Send a message first, or set target.greeting"
        if scenario.history and not target.accepts_history:
            yield scenario, f'{prefix} has a history, but the target sends no {{{{ history }}}}. Script it in "turns"'
        if scenario.attachment_paths and not target.accepts_attachments:
            yield (
                scenario,
                f"{prefix} attaches a file, but the target sends none. Put {{{{ attachments }}}} in target.body",
            )


def _list_supplied_placeholders(target: TargetSettings, scenario: Scenario) -> set[str]:
    calls = [target.backend[call.use] for call in (*scenario.requires, *scenario.setup) if call.use in target.backend]
    names = {name for name, value in scenario.values.items() if value not in (None, "")}
    return names | {f"setup.{name}" for call in calls for name in call.keep}


def _iter_scenario_errors(target: TargetSettings, parameters: dict[str, set[str]], scenario: Scenario) -> Iterator[str]:
    setup_calls = [*scenario.requires, *scenario.setup]
    defined = {"session", "user_id"}
    for index, reference in enumerate([*setup_calls, *list_effects(scenario), *scenario.teardown]):
        if (call := reference.use) not in target.backend:
            suggestion = format_suggestion(call, target.backend)
            yield f'uses "{call}", which is not declared under target.backend. {suggestion}'
            return
        arguments = {f"with.{name}" for name in reference.with_}
        for name in sorted(parameters[call] - defined - arguments):
            yield f'uses "{call}", which needs {_describe_undefined(name, defined | arguments)}'
        for name in sorted(arguments - parameters[call]):
            yield f'gives "{call}" a value that it never uses. Put {{{{ {name} }}}} in it'
        yield from _iter_undefined(reference.with_, defined)
        if index < len(setup_calls):
            defined |= {f"setup.{name}" for name in target.backend[call].keep}
    if len({reference.use for reference in scenario.effects}) < len(scenario.effects):
        yield "lists an effect twice. Declare a second call under another name"
    yield from _iter_undefined([precondition.expect for precondition in scenario.requires], defined)
    yield from _iter_undefined(scenario.model_dump(exclude_unset=True, exclude=_FIXTURE_KEYS), defined)


def _iter_undefined(data: Any, defined: set[str]) -> Iterator[str]:
    for name in sorted(find_placeholders(data) - defined):
        if name.startswith(("setup.", "row.")):
            yield f"has {_describe_undefined(name, defined)}"


def _describe_undefined(name: str, defined: set[str]) -> str:
    namespace, _, key = name.partition(".")
    fixes = {
        "setup": f'Add "{key}" to "keep" of a call that comes earlier in "setup"',
        "row": 'Check the columns in "rows"; a backend call gets a row\'s values through "with"',
        "with": f"Add with: {{{key}: ...}}",
    }
    return f"{{{{ {name} }}}}, which has no value. {fixes.get(namespace) or format_suggestion(name, defined)}"
