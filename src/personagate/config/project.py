"""A user's project: its settings, scenarios and file paths."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from personagate.common.errors import SetupError
from personagate.common.redaction import Redactor, list_url_credentials
from personagate.common.text import format_suggestion
from personagate.config.environment import EnvironmentVariables
from personagate.config.policy import Requirement
from personagate.config.preset import merge_recursively
from personagate.config.prompts import PromptLibrary
from personagate.config.scenario import Scenario
from personagate.config.settings import Settings
from personagate.config.target import TargetSettings
from personagate.config.validation import ErrorCollector

DEFAULT_CONFIG_PATH = Path("personagate.yaml")
PACKAGE_DIRECTORY = Path(__file__).parent.parent


def get_bundled_directory() -> Path:
    """Return the directory of bundled personas: inside the package in a wheel, `personas/` in a checkout."""
    packaged = PACKAGE_DIRECTORY / "bundled"
    return packaged if packaged.is_dir() else PACKAGE_DIRECTORY.parent.parent / "personas"


def override_target(target: dict[str, Any], overrides: dict[str, Any]) -> Any:
    """Return the raw `target` settings with `overrides` applied. An overriding address replaces one of any kind."""
    address_keys = {"url", "command", "python"}
    if any(overrides.get(key) for key in address_keys):
        target = {key: value for key, value in target.items() if key not in address_keys}
    return merge_recursively(target, overrides)


def override_control(target: dict[str, Any], overrides: dict[str, Any]) -> Any:
    """Like `override_target`, but without the target's `version`, which describes the candidate."""
    return override_target({key: value for key, value in target.items() if key != "version"}, overrides)


@dataclass(frozen=True)
class Project:
    """A validated project. Only `pipeline` and the packages above it accept one."""

    config_path: Path
    settings: Settings
    variables: EnvironmentVariables
    redactor: Redactor
    scenarios: list[Scenario] = field(default_factory=list)
    personas: dict[str, str] = field(default_factory=dict)
    requirements: dict[str, Requirement] = field(default_factory=dict)
    variants: dict[str, TargetSettings] = field(default_factory=dict)
    variant: str | None = None
    custom_runs_directory: Path | None = None
    traits: dict[str, str] = field(default_factory=dict)
    control_settings: TargetSettings | None = None
    raw_target: dict[str, Any] = field(default_factory=dict, repr=False)  # The YAML that overrides apply to.

    @property
    def root(self) -> Path:
        return self.config_path.parent

    @property
    def config_option(self) -> str | None:
        """The `--config` value that selects this project from the working directory, or None for the default."""
        cwd = Path.cwd()
        path = self.config_path.relative_to(cwd) if self.config_path.is_relative_to(cwd) else self.config_path
        return None if path == DEFAULT_CONFIG_PATH else path.as_posix()

    @property
    def runs_directory(self) -> Path:
        return self.custom_runs_directory or self.root / ".personagate" / "runs"

    @property
    def baseline_path(self) -> Path:
        return self.root / "personagate.baseline.json"

    @property
    def calibration_path(self) -> Path:
        return self.root / "personagate.calibration.json"

    @property
    def prompts(self) -> PromptLibrary:
        return PromptLibrary(self.root / self.settings.prompts if self.settings.prompts else None)

    @property
    def target(self) -> TargetSettings:
        """The settings of the selected agent. Raises SetupError if there are none, or they use an unset variable."""
        if self.settings.target is None:
            raise SetupError(
                f"{self.config_path.name}:1: there is no target. Add target.url and target.environment, "
                "or run: personagate init URL"
            )
        self.variables.require_sections(("target",), ("variants", self.variant or ""))
        return self.variants[self.variant] if self.variant else self.settings.target

    @property
    def control(self) -> TargetSettings | None:
        """The settings of the deployed version, if any. Raises SetupError if they use an unset variable."""
        if self.control_settings:
            self.variables.require_sections(("control",))
        return self.control_settings

    def with_control_url(self, url: str | None) -> Project:
        """Return a copy whose control is at `url`, unless that is empty. Raises SetupError if it is invalid."""
        if not url:
            return self
        for credential in list_url_credentials(url):
            self.redactor.register("control.url", credential)
        overrides = (self.settings.control or {}) | {"url": url}
        errors = ErrorCollector()
        control = errors.validate_model(
            TargetSettings, override_control(self.raw_target, overrides), "--control-url", 0
        )
        errors.raise_if_errors()
        variables = copy.copy(self.variables)
        variables.missing = [variable for variable in variables.missing if variable.path != ("control", "url")]
        return copy.replace(self, control_settings=control, variables=variables)

    def as_control(self) -> Project:
        """Return a copy whose `target` is the control."""
        settings = self.settings.model_copy(update={"target": self.control})
        return copy.replace(self, settings=settings, variant=None, control_settings=None)

    def with_variant(self, name: str | None) -> Project:
        """Return a copy whose target is the variant `name`. Raises SetupError if there is no such variant."""
        if name is not None and name not in self.variants:
            raise SetupError(f'There is no variant "{name}". {format_suggestion(name, self.variants)}')
        return copy.replace(self, variant=name)

    def with_settings(self, **overrides: Any) -> Project:
        """Return a copy with top-level settings replaced by those `overrides` that are not None."""
        update = {name: value for name, value in overrides.items() if value is not None}
        return copy.replace(self, settings=self.settings.model_copy(update=update))

    def select_scenarios(self, patterns: Sequence[str] = ()) -> list[Scenario]:
        """Return the scenarios whose ID or tag matches any glob in `patterns`, or all if it is empty.

        Raises:
            SetupError: The suite is empty, or a pattern matches nothing.
        """
        if not self.scenarios:
            raise SetupError(
                f"There are no scenarios in {', '.join(self.settings.personas)}. "
                'Add a .yaml file there with a "scenarios:" list.'
            )
        selected_ids: set[str] = set()
        for pattern in patterns:
            if not (matches := {scenario.id for scenario in self.scenarios if _matches_pattern(scenario, pattern)}):
                names = sorted({name for scenario in self.scenarios for name in (scenario.id, *scenario.tags)})
                raise SetupError(f'--only "{pattern}" matches no id or tag. {format_suggestion(pattern, names)}')
            selected_ids |= matches
        return [scenario for scenario in self.scenarios if scenario.id in selected_ids or not patterns]


def _matches_pattern(scenario: Scenario, pattern: str) -> bool:
    names = (scenario.id, scenario.family or scenario.id, *scenario.tags)
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
