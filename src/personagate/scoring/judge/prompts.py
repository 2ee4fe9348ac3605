"""Loads the judge's prompt files and the project's guide."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from personagate.common.errors import SetupError
from personagate.common.files import read_text_file
from personagate.config.prompts import PromptLibrary


@dataclass(frozen=True)
class JudgePrompts:
    """The text of the prompt files, with the project's overrides, and of `judge.guide`."""

    judge: str
    hashed_judge: str  # represents `judge` in fingerprints
    requirements: str
    has_custom_requirements: bool
    criteria: str
    criterion: str
    truncated: str
    no_tools: str
    ready_made: dict[str, str]
    guide: str

    def get_fingerprint_fields(self) -> dict[str, object]:
        """Return the prompts under the keys of the stored judge fingerprint, which must not change."""
        return {
            "judge": self.hashed_judge,
            "criteria": self.criteria,
            "criterion": self.criterion,
            "cut_short": self.truncated,
            "no_tools": self.no_tools,
            "ready_made": self.ready_made,
            "guide": self.guide,
        } | ({"requirements": self.requirements} if self.has_custom_requirements else {})


def load_judge_prompts(read_prompt: Callable[[str], str], guide: str, config_path: Path) -> JudgePrompts:
    """Read the prompt files and `guide`, which is text or a path relative to `config_path`.

    Raises:
        SetupError: A file is missing or unreadable.
    """
    entries = (line.partition(": ") for line in read_prompt("ready-made.md").splitlines())
    judge, requirements, built_in = read_prompt("judge.md"), read_prompt("requirements.md"), PromptLibrary()
    # The built-in prompt is hashed as the text of version 0.1, so that an upgrade keeps baselines and stored votes.
    is_built_in = judge == built_in.read_prompt("judge.md")
    return JudgePrompts(
        judge=judge,
        hashed_judge=built_in.read_prompt("judge-fingerprint.md") if is_built_in else judge,
        requirements=requirements,
        has_custom_requirements=requirements != built_in.read_prompt("requirements.md"),
        criteria=read_prompt("criteria.md"),
        criterion=read_prompt("criterion.md"),
        truncated=read_prompt("cut-short.md"),
        no_tools=read_prompt("no-tools.md"),
        ready_made={name: text for name, _, text in entries},
        guide=_resolve_guide(guide.strip(), config_path),
    )


def _resolve_guide(guide: str, config_path: Path) -> str:
    if "\n" in guide or len(guide) > 200 or not guide.lower().endswith((".md", ".txt")):
        return guide
    if (path := config_path.parent / guide).is_file():
        return read_text_file(path)
    if " " in guide:  # a sentence that ends in a file name
        return guide
    raise SetupError(f'{config_path.name}: judge.guide is "{guide}", but that file does not exist. Correct the path.')
