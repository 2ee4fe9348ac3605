"""The settings that scoring depends on, and their fingerprints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from personagate.common.redaction import Redactor
from personagate.common.text import compute_fingerprint
from personagate.config.scenario import Scenario
from personagate.config.settings import JudgeSettings, ModelRoles, ModelSettings
from personagate.records.alignment import ALIGNMENT_FILENAME, Alignment
from personagate.scoring.judge.prompts import JudgePrompts, load_judge_prompts
from personagate.storage.alignment import read_alignment


@dataclass(frozen=True)
class ScoringConfig:
    """The part of a project that the checks, the judge and calibration use."""

    config_path: Path
    calibration_path: Path
    judge: JudgeSettings
    models: ModelRoles
    blocking_severities: list[str]
    redactor: Redactor
    unset_variables: frozenset[str]
    tool_path_configured: bool  # the user set `target.tools`, so a response without calls made none
    read_prompt: Callable[[str], str]
    candidate_alignment: Alignment | None = None  # replaces the stored alignment

    @property
    def alignment_path(self) -> Path:
        return self.config_path.with_name(ALIGNMENT_FILENAME)

    @cached_property
    def alignment(self) -> Alignment:
        return self.candidate_alignment or read_alignment(self.alignment_path) or Alignment()

    @property
    def threshold(self) -> float:
        return self.judge.threshold if self.alignment.threshold is None else self.alignment.threshold

    @cached_property
    def prompts(self) -> JudgePrompts:
        return load_judge_prompts(self.read_prompt, self.judge.guide, self.config_path)

    @property
    def judge_model_names(self) -> list[str]:
        return [model.name for model in self._judge_models]

    @property
    def _judge_models(self) -> list[ModelSettings]:
        return [model for model in (*self.models.judge, self.models.criteria) if model]

    @cached_property
    def judge_fingerprint(self) -> str | None:
        """A hash of the models, prompts, guide, alignment and threshold, without keys or URLs. None without a judge."""
        if not self.models.judge:
            return None
        models = [(model.name, model.temperature, model.options) for model in self._judge_models]
        pass_rule = (float(self.judge.threshold), self.blocking_severities)
        parts = [models, self.prompts.get_fingerprint_fields(), pass_rule, self.judge.separate]
        if (alignment := self.alignment.get_fingerprint_fields()) != Alignment().get_fingerprint_fields():
            parts.append(alignment)
        return compute_fingerprint(*parts)

    def compute_rules_fingerprint(self, scenario: Scenario, *, judged: bool) -> str:
        """Hash everything that determines a verdict on `scenario`, including the judge if `judged` is set."""
        judge = (self.judge_fingerprint, self.judge.votes) if judged else None
        return compute_fingerprint(scenario.fingerprint, judge, self.blocking_severities)
