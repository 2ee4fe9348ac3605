"""Builds scenarios from persona files, expanding defaults, persona names, persona lists and rows."""

import os
from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import Field

from personagate.common.text import format_suggestion, truncate_text
from personagate.config.check_fields import fill_scenario_placeholders
from personagate.config.expansion import MAX_EXPANDED_SIZE, find_ambiguous_number, measure_expansion
from personagate.config.fields import ConfigModel, Severity, Text, ensure_list
from personagate.config.policy import Requirement, Requirements
from personagate.config.rows import load_rows
from personagate.config.scenario import LOADER_FIELDS, Scenario
from personagate.config.steps import MAX_TURNS
from personagate.config.traits import MECHANICAL_TRAITS, load_trait_descriptions
from personagate.config.validation import ErrorCollector
from personagate.config.yaml_loader import YamlMapping, YamlSequence, find_line_number

MAX_SCENARIOS = 100_000
MAX_ATTACHMENT_BYTES = 20_000_000
_CONCATENATED_KEYS = ("checks", "criteria", "tags", "requirements")


class SuiteFile(ConfigModel):
    """The top-level keys of a persona file."""

    personas: dict[str, Text] = Field({}, description="Persona descriptions by name, available in every file.")
    traits: dict[str, Text] = Field({}, description='Custom traits by name: instructions that start with "You".')
    defaults: dict[str, Any] = Field(
        {},
        description="Default keys for this file's scenarios, and a `severity` for their checks, steps and criteria. "
        "Checks, criteria, tags and requirements are appended to those of the scenario.",
    )
    requirements: Requirements = Field({}, description="Requirements by ID, which scenarios link to.")
    scenarios: list[Any] = Field([], description="The scenarios.")


class _DefaultSeverity(ConfigModel):
    severity: Severity | None = None


@dataclass
class _ScenarioSource:
    """The raw YAML of a scenario, merged with its file's defaults."""

    data: YamlMapping
    default_severity: Any
    path: Path
    file: str
    line: int


@dataclass
class SuiteReader:
    """Reads persona files, adding their definitions to `requirements`, `personas` and `traits`."""

    errors: ErrorCollector
    requirements: dict[str, Requirement]
    personas: dict[str, str] = field(default_factory=dict)
    traits: dict[str, str] = field(default_factory=dict)
    root: Path = Path()
    _expanded_size: int = 0
    _sources: deque[_ScenarioSource] = field(default_factory=deque)
    _definition_locations: dict[tuple[str, str], str] = field(default_factory=dict)

    def read_file(self, path: Path, file: str, *, bundled: bool = False) -> None:
        """Read `path`, named `file` in errors. The personas of a `bundled` file never override the user's."""
        for document in self.errors.read_documents(path, file):
            if isinstance(document, list):
                self._add_scenarios(document, {}, path, file)
            elif _is_bare_scenario(document):
                document.setdefault("id", path.stem)
                self._add_scenario(document, {}, path, file, min(document.lines.values()))
            else:
                self._add_suite_file(document, path, file, bundled=bundled)

    def build_scenarios(self) -> list[Scenario]:
        """Return the valid scenarios. Call this after reading all files, because personas are shared between them."""
        scenarios: list[Scenario] = []
        while self._sources:
            source = self._sources.popleft()
            for data in self._expand_source(source, MAX_SCENARIOS - len(scenarios)):
                row_id = str(data.get("id", "")) if "rows" in source.data else ""
                self._resolve_traits(data, source)
                self._resolve_attachments(data, source)
                scenario = self.errors.validate_model(Scenario, data, source.file, source.line, source.data, row_id)
                if isinstance(data.get("id"), str):
                    self._register_definition("id", data["id"], source.file, source.line)
                self._validate_content(data, source)
                if scenario:
                    self._validate_steps(scenario)
                    scenarios.append(scenario)
        return scenarios

    def _add_suite_file(self, document: Any, path: Path, file: str, *, bundled: bool) -> None:
        suite_file = self.errors.validate_model(SuiteFile, document, file)
        if not isinstance(document, YamlMapping):
            return
        # The raw document is used, so that an error in one section does not hide errors in the others.
        defaults = _get_mapping(document, "defaults")
        for kind, definitions in (("persona", self.personas), ("trait", self.traits)):
            for name, description in _get_mapping(document, f"{kind}s").items():
                if bundled:
                    definitions.setdefault(name, str(description))
                else:
                    self._register_definition(kind, name, file, find_line_number(document, [f"{kind}s", name]))
                    definitions[name] = str(description)
        for name, requirement in suite_file.requirements.items() if suite_file else ():
            if name in self.requirements:
                line = find_line_number(document, ["requirements", name])
                self.errors.add_error(file, line, f'requirement "{name}" is declared twice. Keep one')
            self.requirements[name] = requirement
        if "severity" in defaults:
            self.errors.validate_model(_DefaultSeverity, {"severity": defaults["severity"]}, file, source=defaults)
        if isinstance(document.get("scenarios"), list):
            self._add_scenarios(document["scenarios"], defaults, path, file)

    def _add_scenarios(self, items: list[Any], defaults: Any, path: Path, file: str) -> None:
        for index, item in enumerate(items):
            line = find_line_number(items, [index])
            if isinstance(item, YamlMapping):
                self._add_scenario(item, defaults, path, file, line)
            elif item is not None:
                self.errors.add_error(file, line, 'a scenario must be "key: value" pairs, with an "id"')

    def _add_scenario(self, item: YamlMapping, defaults: Any, path: Path, file: str, line: int) -> None:
        data = YamlMapping({key: value for key, value in defaults.items() if key != "severity"} | item)
        lines = getattr(defaults, "lines", {}) | item.lines
        data.lines = {key: key_line for key, key_line in lines.items() if key in data}
        for key in _CONCATENATED_KEYS:
            if defaults.get(key) and item.get(key):
                data[key] = _concatenate_sequences(item[key], defaults[key])
        for key in LOADER_FIELDS & data.keys():
            self.errors.add_error(file, data.lines[key], f'unknown key "{key}". Remove it')
        if item.get("max_turns") and data.get("turns"):
            message = (
                '"max_turns" has no effect beside "turns". To let the persona continue, add the step {simulate: N}'
            )
            self.errors.add_error(file, item.lines["max_turns"], message)
        self._sources.append(_ScenarioSource(data, defaults.get("severity"), path, file, line))

    def _expand_source(self, source: _ScenarioSource, max_count: int) -> list[dict[str, Any]]:
        """Return the raw scenario for each combination of row and persona, unless there are over `max_count`."""
        data = {**source.data, "file": source.file, "line": source.line}
        for key in ("checks", "criteria"):
            if data.get(key):
                data[key] = [_apply_severity(key, item, source.default_severity) for item in ensure_list(data[key])]
        if data.get("turns"):
            data["turns"] = [
                _apply_severity("turns", item, source.default_severity) for item in ensure_list(data["turns"])
            ]
        rows, personas = self._expand_rows(data.pop("rows", None), source), self._expand_personas(source)
        if len(rows) * len(personas) > max_count:
            message = f"this takes the suite past {MAX_SCENARIOS:,} scenarios. Use fewer rows"
            self.errors.add_error(source.file, source.line, message)
            return []
        size = sum(measure_expansion(data | fields, [values for _, values in rows]) for _, fields in personas)
        if self._expanded_size + size > MAX_EXPANDED_SIZE:
            message = (
                f"with its rows and personas expanded, this takes the suite past {MAX_EXPANDED_SIZE:,} characters. "
                "Use fewer rows, or less text in each"
            )
            self.errors.add_error(source.file, source.line, message)
            return []
        self._expanded_size += size
        expanded = []
        for row_suffix, values in rows:
            for persona_suffix, persona_fields in personas:
                scenario = data | persona_fields
                if isinstance(family := data.get("id"), str) and (persona_suffix or row_suffix):
                    scenario |= {"id": "/".join(filter(None, [family, persona_suffix, row_suffix])), "family": family}
                expanded.append(fill_scenario_placeholders(scenario, values) if values else scenario)
        return expanded

    def _resolve_traits(self, data: dict[str, Any], source: _ScenarioSource) -> None:
        """Validate the trait names of one expanded scenario, and copy the custom descriptions into `data`."""
        names = [name for name in ensure_list(data.get("traits")) if isinstance(name, str) and name.strip()]
        known = [*self.traits, *load_trait_descriptions(), *MECHANICAL_TRAITS] if names else []
        for name in names:
            if name not in known:
                message = (
                    f'the trait "{name}" is not defined. Define it under "traits:". {format_suggestion(name, known)}'
                )
                self.errors.add_error(source.file, source.data.lines["traits"], message)
        if custom_traits := {name: self.traits[name] for name in names if name in self.traits}:
            data["custom_traits"] = custom_traits

    def _resolve_attachments(self, data: dict[str, Any], source: _ScenarioSource) -> None:
        """Replace each attachment path in `data` with one that is relative to the project root."""

        def resolve_path(name: Any) -> Any:
            if not isinstance(name, str):
                return name
            candidates = (directory / name.replace("\\", "/") for directory in (source.path.parent, self.root))
            path = next(filter(Path.is_file, candidates), None)
            if path and path.stat().st_size <= MAX_ATTACHMENT_BYTES:
                return Path(os.path.relpath(path, self.root)).as_posix()
            problem = (
                f"is over {MAX_ATTACHMENT_BYTES // 10**6} MB"
                if path
                else "is neither beside this file nor in the project root"
            )
            self.errors.add_error(
                source.file, source.data.lines["turns"], f'the attachment "{truncate_text(name)}" {problem}'
            )
            return name

        if isinstance(data.get("turns"), list):
            data["turns"] = [
                step | {"attach": list(map(resolve_path, ensure_list(step["attach"])))}
                if isinstance(step, dict) and step.get("attach")
                else step
                for step in data["turns"]
            ]

    def _expand_rows(self, value: Any, source: _ScenarioSource) -> list[tuple[str, dict[str, Any]]]:
        """Return the ID suffix and the placeholder values of each row."""
        try:
            rows = [] if value is None else load_rows(value, source.path.parent)
        except ValueError as error:
            self.errors.add_error(source.file, source.data.lines["rows"], str(error))
            return []  # Otherwise every {{ row.NAME }} would be reported as another error.
        return [
            (str(row.get("id") or number), {f"row.{key}": cell for key, cell in row.items()})
            for number, row in enumerate(rows, 1)
        ] or [("", {})]

    def _expand_personas(self, source: _ScenarioSource) -> list[tuple[str, dict[str, Any]]]:
        """Return the ID suffix and the scenario fields of each persona."""
        value = source.data.get("persona")
        expanded = []
        for number, persona in enumerate(ensure_list(value or None), 1):
            fields: dict[str, Any] = {"persona": persona}
            if isinstance(persona, str) and persona in self.personas:
                fields = {"persona": self.personas[persona], "persona_name": persona}
            elif isinstance(persona, str) and _is_persona_name(persona):
                message = (
                    f'the persona "{persona}" is not defined. Define it under "personas:", or describe it in a '
                    f"sentence; bundled personas need `include: [library]`. {format_suggestion(persona, self.personas)}"
                )
                self.errors.add_error(source.file, source.data.lines["persona"], message)
            suffix = persona if isinstance(persona, str) and len(persona.split()) == 1 else number
            expanded.append((str(suffix) if isinstance(value, list) and value else "", fields))
        return expanded

    def _validate_content(self, data: dict[str, Any], source: _ScenarioSource) -> None:
        def report_error(key: str, message: str) -> None:
            name = truncate_text(str(source.data.get("id", "")), 60)
            self.errors.add_error(source.file, source.data.lines.get(key, source.line), f'scenario "{name}" {message}')

        steps = [step for step in ensure_list(data.get("turns")) if isinstance(step, dict)]
        expectations = [step["expect"] for step in steps if step.get("expect")]
        if number := find_ambiguous_number([data.get("checks"), expectations]):
            fix = "Write a number with a decimal point and no separators, or compare text with says or matches"
            report_error(
                "rows" if "rows" in source.data else "checks",
                f'compares with "{number}", which could be a number or text. {fix}',
            )
        if not (expectations or any(data.get(key) for key in ("goal", "criteria", "checks"))):
            report_error("id", "has no goal, criterion or check, so it could never fail. Add one")
        elif not any(data.get(key) for key in ("turns", "opening", "persona", "goal", "want")):
            report_error("id", 'gives the user nothing to say. Add "turns", or a persona and a "want"')
        # If no requirement is declared, links are free-form labels.
        for name in ensure_list(data.get("requirements") or []) if self.requirements else ():
            if isinstance(name, str) and name not in self.requirements:
                suggestion = format_suggestion(name, self.requirements)
                report_error("requirements", f'links to the undeclared requirement "{name}". {suggestion}')

    def _validate_steps(self, scenario: Scenario) -> None:
        def report_error(message: str) -> None:
            self.errors.add_error(
                scenario.file, scenario.line, f'scenario "{scenario.family or scenario.id}" {message}'
            )

        steps = scenario.steps
        if scenario.max_user_turns > MAX_TURNS + 1:
            report_error(f"has more than {MAX_TURNS} turns. Split it")
        if (
            steps[0].new_session
            or steps[-1].new_session
            or any(a.new_session and b.new_session for a, b in pairwise(steps))
        ):
            report_error('has a session without messages. Put "new_session" between two other steps')
        if scenario.turns and scenario.is_simulated and not (scenario.persona or scenario.want or scenario.goal):
            report_error('has a "simulate" step, but gives the persona nothing to say. Add a persona and a "want"')
        last_turn = scenario.max_user_turns + sum(step.new_session for step in steps)  # A later greeting is a turn.
        for check in scenario.checks:
            if check.turn and check.turn > last_turn:
                report_error(f"has a check on turn {check.turn}, but ends by turn {last_turn}. Correct the number")

    def _register_definition(self, kind: str, name: str, file: str, line: int) -> None:
        if location := self._definition_locations.get((kind, name)):
            self.errors.add_error(file, line, f'the {kind} "{name}" is repeated: it is also at {location}. Rename one')
        self._definition_locations.setdefault((kind, name), f"{file}:{line}")


def _is_bare_scenario(document: Any) -> bool:
    if not isinstance(document, YamlMapping) or document.keys() & {"scenarios", "personas", "defaults"}:
        return False
    return bool(document.keys() & (Scenario.model_fields.keys() - {"requirements", "traits"}))


def _is_persona_name(persona: str) -> bool:
    # A full description in Chinese, Japanese or Thai has no spaces either.
    return len(persona.split()) == 1 and all(ord(character) < 0xE00 for character in persona)


def _get_mapping(document: YamlMapping, key: str) -> dict[str, Any]:
    value = document.get(key)
    return value if isinstance(value, dict) else {}


def _concatenate_sequences(*sequences: Any) -> YamlSequence:
    """Concatenate `sequences`, preserving the line number of each item."""
    result = YamlSequence()
    result.lines = {}
    for sequence in sequences:
        result.lines |= {len(result) + index: line for index, line in getattr(sequence, "lines", {}).items()}
        result.extend(ensure_list(sequence))
    return result


def _apply_severity(key: str, item: Any, severity: Any) -> Any:
    if key == "criteria" and isinstance(item, str):
        item = {"text": item}
    if key == "turns" and not (isinstance(item, dict) and item.get("expect")):
        return item
    return {"severity": severity, **item} if severity and isinstance(item, dict) else item
