"""Loads and validates a project."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from personagate.common.errors import SetupError
from personagate.common.redaction import Redactor
from personagate.common.text import to_text
from personagate.config.credentials import find_scenario_credentials, find_settings_credentials
from personagate.config.environment import EnvironmentVariables
from personagate.config.project import (
    DEFAULT_CONFIG_PATH,
    Project,
    get_bundled_directory,
    override_control,
    override_target,
)
from personagate.config.references import fill_canaries, find_reference_errors, find_target_errors
from personagate.config.scenario import Scenario
from personagate.config.settings import Settings
from personagate.config.suite_reader import SuiteReader
from personagate.config.target import TargetSettings
from personagate.config.validation import ErrorCollector
from personagate.config.yaml_loader import find_line_number


def load_project(config: Path | str | None = None, *, optional: bool = False, load_scenarios: bool = True) -> Project:
    """Load the project that a settings file describes.

    Args:
        config: The path of the settings file; by default personagate.yaml.
        optional: Use default settings if the default file does not exist. Imported runs need no more.
        load_scenarios: If False, skip the user's persona files, so that an error in one does not stop the command.

    Raises:
        SetupError: A file is missing or invalid. The message lists every error.
    """
    path = Path(config or DEFAULT_CONFIG_PATH).absolute()
    if not path.is_file() and (config or not optional):
        raise SetupError(
            f"{config or DEFAULT_CONFIG_PATH}: there is no such file. Run: personagate init URL, "
            "or name your settings with --config."
        )
    errors, variables = ErrorCollector(), EnvironmentVariables(path.parent, path.name)
    documents = errors.read_documents(path, path.name) if path.is_file() else []
    if len(documents) > 1:
        errors.add_error(path.name, 1, 'the file has several documents. Remove the "---" between them')
    data = documents[0] if documents else {}
    variables.expand_in_place(data)
    if settings := errors.validate_model(Settings, data, path.name):
        variants, control = _build_variants(data, errors, path.name), _build_control(data, errors, path.name)
    else:
        variables.report_missing(errors, ())
        settings, variants, control = _recover_suite_settings(data), {}, None
    reader = SuiteReader(errors, dict(settings.requirements), root=path.parent)
    for file in _list_suite_files(path, settings, errors) if load_scenarios else ():
        reader.read_file(file, Path(os.path.relpath(file, path.parent)).as_posix())
    for name in settings.include:
        for file in _list_yaml_files(get_bundled_directory() / name, errors):
            reader.read_file(file, f"bundled/{name}/{file.name}", bundled=True)
    scenarios = reader.build_scenarios()
    redactor = _create_redactor(variables, data, scenarios)
    scenarios = _resolve_scenarios(scenarios, settings, redactor, errors)
    targets = {"target": settings.target, "control": control} | {f"variants.{key}": variants[key] for key in variants}
    for section, target in targets.items() if load_scenarios and not errors else ():
        for scenario, message in find_target_errors(target, scenarios) if target else ():
            location = (
                (scenario.file, scenario.line) if scenario else (path.name, find_line_number(data, section.split(".")))
            )
            errors.add_error(*location, message if scenario else f"{section}: {message}")
    if settings.prompts and not (path.parent / settings.prompts).is_dir():
        errors.add_error(path.name, find_line_number(data, ["prompts"]), f'there is no directory "{settings.prompts}"')
    errors.raise_if_errors()
    project = Project(path, settings, variables, redactor, scenarios, reader.personas, reader.requirements, variants)
    return copy.replace(project, control_settings=control, raw_target=data.get("target") or {}, traits=reader.traits)


def load_scenario_files(project: Project, paths: Sequence[Path], errors: ErrorCollector) -> list[Scenario]:
    """Return the scenarios in `paths`, resolved against `project` but not added to it. Errors go to `errors`."""
    reader = SuiteReader(errors, dict(project.requirements), dict(project.personas), dict(project.traits), project.root)
    for path in paths:
        reader.read_file(path, path.name)
    return _resolve_scenarios(reader.build_scenarios(), project.settings, project.redactor, errors)


def _create_redactor(variables: EnvironmentVariables, settings_data: Any, scenarios: Sequence[Scenario]) -> Redactor:
    """Add the literal credentials of the project to `variables.secrets`, and return a redactor for all of them."""

    def is_known_to_persona(value: str) -> bool:
        facts = ((scenario.persona, scenario.context, scenario.want, *scenario.script) for scenario in scenarios)
        return "://" not in value and any(value in to_text(fact) for group in facts for fact in group if fact)

    variables.release_public_values(is_known_to_persona)
    literals = find_settings_credentials(settings_data) | find_scenario_credentials(scenarios, settings_data)
    variables.secrets |= literals
    return Redactor(variables.secrets)


def _resolve_scenarios(
    scenarios: Sequence[Scenario], settings: Settings, redactor: Redactor, errors: ErrorCollector
) -> list[Scenario]:
    resolved = list(fill_canaries(scenarios, settings.canaries, redactor, errors))
    if settings.target:
        for scenario, message in find_reference_errors(settings.target, resolved):
            errors.add_error(scenario.file, scenario.line, message)
    return resolved


def _recover_suite_settings(data: Any) -> Settings:
    """Return only the keys of invalid settings that locate the suite, so that its errors are reported too."""
    keys = ("personas", "include", "canaries")
    subset = {key: data[key] for key in keys if key in data} if isinstance(data, dict) else {}
    return ErrorCollector().validate_model(Settings, subset, "") or Settings()


def _build_variants(data: Any, errors: ErrorCollector, file: str) -> dict[str, TargetSettings]:
    variants = {}
    for name, overrides in (data.get("variants") or {}).items():
        merged = override_target(data.get("target") or {}, overrides)
        if target := errors.validate_model(TargetSettings, merged, file, data["variants"].lines[name], overrides):
            variants[name] = target
    return variants


def _build_control(data: Any, errors: ErrorCollector, file: str) -> TargetSettings | None:
    if not isinstance(overrides := data.get("control"), dict):
        return None
    merged = override_control(data.get("target") or {}, overrides)
    return errors.validate_model(TargetSettings, merged, file, data.lines["control"], overrides)


def _list_suite_files(config_path: Path, settings: Settings, errors: ErrorCollector) -> list[Path]:
    files: list[Path] = []
    for relative_path in settings.personas:
        path = config_path.parent / relative_path
        if not path.exists() and "personas" in settings.model_fields_set:
            errors.add_error(config_path.name, 1, f'personas: there is no directory or file "{relative_path}"')
        files += [path] if path.is_file() else _list_yaml_files(path, errors)
    return [file for file in dict.fromkeys(files) if file != config_path]


def _list_yaml_files(root: Path, errors: ErrorCollector) -> list[Path]:
    """Return the YAML files below `root`, sorted. Symbolic links are followed, and no directory is read twice."""

    def report_error(error: OSError) -> None:
        errors.add_error(
            os.path.relpath(error.filename), 1, f"cannot read this path: {error.strerror}. Repair or remove it"
        )

    files, visited = [], {root.resolve()}
    for directory, subdirectories, names in (
        root.walk(on_error=report_error, follow_symlinks=True) if os.path.lexists(root) else ()
    ):
        for name in sorted(subdirectories, key=lambda name: ((directory / name).is_symlink(), name)):
            if (real_path := (directory / name).resolve()) in visited:
                subdirectories.remove(name)
            visited.add(real_path)
        # Editors and macOS create hidden files such as ._refunds.yaml.
        for path in (directory / name for name in names if not name.startswith(".")):
            if path.suffix.lower() in (".yaml", ".yml"):
                files.append(path)
            elif not path.exists():  # A broken link may have been a directory of scenarios.
                report_error(OSError(0, "the symbolic link is broken", path))
    return sorted(files)
