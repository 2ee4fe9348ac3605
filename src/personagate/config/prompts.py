"""Lookup of prompt files."""

from dataclasses import dataclass
from pathlib import Path

from personagate.common.files import read_text_file

_BUILT_IN_DIRECTORY = Path(__file__).parent.parent / "prompts"


@dataclass(frozen=True)
class PromptLibrary:
    """The built-in prompt files, overridden by files of the same name in `override_directory`."""

    override_directory: Path | None = None

    def read_prompt(self, file_name: str) -> str:
        """Return the text of the prompt `file_name`. Raises SetupError if the file is unreadable."""
        if self.override_directory and (path := self.override_directory / file_name).is_file():
            return read_text_file(path)
        return read_text_file(_BUILT_IN_DIRECTORY / file_name)
