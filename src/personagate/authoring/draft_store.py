"""The drafts directory, which holds suite files that await approval."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import wrap
from typing import Any

from personagate.common.errors import SetupError
from personagate.common.text import map_strings, truncate_text
from personagate.common.yaml_writer import dump_yaml
from personagate.config.loader import load_scenario_files
from personagate.config.project import Project
from personagate.config.validation import ErrorCollector
from personagate.storage.files import write_text

type Draft = dict[str, Any]  # A scenario in its YAML form.


def render_draft(document: dict[str, Any], notes: Sequence[str]) -> str:
    """Return `document` as YAML, preceded by a comment for each of `notes`."""
    printable_notes = ("".join(char if char.isprintable() else " " for char in note) for note in notes)
    lines = [line for note in printable_notes for line in wrap(note, 98, break_on_hyphens=False)]
    return "".join(f"# {line}\n" for line in lines) + dump_yaml(document)


def derive_id(text: str) -> str:
    """Return an ID made of the first five words of `text`."""
    return "-".join(re.findall(r"[^\W_]+", truncate_text(text).lower())[:5])[:40].strip("-") or "draft"


class DraftStore:
    """Reads and writes the drafts of `project`. Raises SetupError if the suite includes the drafts directory."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.directory = project.root / "drafts"
        for suite_path in project.settings.personas:
            if self.directory.resolve().is_relative_to((project.root / suite_path).resolve()):
                raise SetupError(
                    f'{project.config_path.name}: personas: "{suite_path}" includes the drafts directory, so drafts '
                    "would run without approval. Specify a narrower directory."
                )
        # Errors are ignored: a draft that is being edited must not prevent a new one.
        self.pending_scenarios = load_scenario_files(project, sorted(self.directory.glob("*.y*ml")), ErrorCollector())
        scenarios = [*project.scenarios, *self.pending_scenarios]
        self._used_ids = {name for scenario in scenarios for name in (scenario.id, scenario.family)}

    def reserve_id(self, preferred_id: str) -> str:
        """Return `preferred_id`, with a numeric suffix if the suite or another draft already uses it."""
        scenario_id = next(name for name in _iter_numbered_names(preferred_id) if name not in self._used_ids)
        self._used_ids.add(scenario_id)
        return scenario_id

    def save_draft(self, name: str, document: dict[str, Any], notes: Sequence[str]) -> Path:
        """Redact `document` and write it to a new file. Raise SetupError if it is not a valid suite file."""
        redact_text = self.project.redactor.redact_text
        instruction = f"Read this draft, then move it into {self.project.settings.personas[0]}."
        text = render_draft(map_strings(document, redact_text), [redact_text(note) for note in (*notes, instruction)])
        with TemporaryDirectory() as temporary_directory:
            write_text(temporary_path := Path(temporary_directory, "draft.yaml"), text)
            load_scenario_files(self.project, [temporary_path], errors := ErrorCollector())
        errors.raise_if_errors()
        path = self._reserve_path(derive_id(name))
        try:
            write_text(path, text)
        except BaseException:
            path.unlink()
            raise
        return path

    def _reserve_path(self, name: str) -> Path:
        """Create a file with a name that is unused in the suite too, so that moving it overwrites nothing."""
        self.directory.mkdir(exist_ok=True)
        suite_directories = [self.project.root / suite_path for suite_path in self.project.settings.personas]
        names = _iter_numbered_names(name)
        while True:
            path = self.directory / f"{next(names)}.yaml"
            if not any((directory / path.name).exists() for directory in suite_directories):
                try:
                    path.touch(exist_ok=False)
                except FileExistsError:
                    continue
                return path


def _iter_numbered_names(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in count(2))
