"""Generates scenario drafts from source material with a language model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from personagate.authoring.draft_store import Draft
from personagate.common.concurrency import run_worker_pool
from personagate.common.errors import IncompleteError
from personagate.common.text import format_count, format_usd, to_text
from personagate.config.check_fields import SCENARIO_PLACEHOLDER
from personagate.config.project import Project
from personagate.config.settings import ModelSettings
from personagate.llm.backends.decision import DECISION_MODEL_PREFIX
from personagate.llm.client import Messages
from personagate.llm.errors import ModelRequestError
from personagate.llm.parsing import build_strict_schema, extract_json_object
from personagate.pipeline.estimate import CostProjection
from personagate.pipeline.models import open_project_models
from personagate.pipeline.options import RunOptions
from personagate.records.base import ModelUsage

MAX_MATERIAL_LENGTH = 12_000  # characters
TOKENS_PER_SCENARIO = 200
SCENARIO_FIELDS = ("name", "persona", "context", "want", "opening", "goal")
_SCENARIO_SCHEMA = build_strict_schema(**{name: {"type": "string"} for name in SCENARIO_FIELDS})
RESPONSE_SCHEMA = build_strict_schema(scenarios={"type": "array", "items": _SCENARIO_SCHEMA})


@dataclass
class ScenarioGenerator:
    """Prompts one model. `error_message` explains why some material produced no scenario."""

    project: Project
    settings: ModelSettings
    options: RunOptions
    usage: ModelUsage = field(default_factory=ModelUsage)
    error_message: str | None = None

    async def generate_drafts(self, task: str, materials: Sequence[str], max_count: int = 1) -> list[list[Draft]]:
        """Return up to `max_count` drafts for each of `materials`, with a "name" key instead of an ID.

        `task` selects the prompt file `draft-{task}.md`.
        """
        prompts = [self.project.prompts.read_prompt(name) for name in ("draft.md", f"draft-{task}.md")]
        system_prompt = "\n\n".join([*prompts, f"Write at most {format_count(max_count, 'scenario')}."])
        requests = [
            [{"role": "system", "content": system_prompt}, {"role": "user", "content": self._wrap_material(material)}]
            for material in materials
        ]
        projection = CostProjection()
        for request in requests:
            projection.add_calls(self.settings, 1, len(to_text(request)) / 4, TOKENS_PER_SCENARIO * max_count)
        call_count = format_count(len(requests), "model call")
        self.options.progress.note(f"Estimate: {call_count}; expected cost {format_usd(projection.cost)}.")
        self.options.progress.add(len(requests))
        return [drafts[:max_count] for drafts in await self._send_requests(requests)]

    def _wrap_material(self, material: str) -> str:
        text = self.project.redactor.redact_text(material)[:MAX_MATERIAL_LENGTH]
        escaped = re.sub(r"<(?=\s*/?\s*material)", "‹", text, flags=re.IGNORECASE)
        return f"<material>\n{escaped}\n</material>"

    async def _send_requests(self, requests: Sequence[Messages]) -> list[list[Draft]]:
        results: list[list[Draft]] = [[] for _ in requests]
        is_stopped = False
        async with open_project_models(self.project) as models:
            client = models.get_client(self.settings)

            async def send_request(index: int) -> None:
                nonlocal is_stopped
                if is_stopped:
                    return
                try:
                    results[index], _ = await client.request_completion(requests[index], RESPONSE_SCHEMA, _parse_drafts)
                except (ModelRequestError, IncompleteError) as error:
                    # Pending requests are not cancelled, so results that were paid for are kept.
                    self.error_message = str(error)
                    is_stopped |= not isinstance(error, ModelRequestError)
                self.options.progress.advance(models.usage)

            await run_worker_pool(range(len(requests)), send_request, self.project.settings.max_concurrency)
        self.usage += models.usage
        return results


def create_generator(project: Project, options: RunOptions) -> ScenarioGenerator | None:
    """Return a generator for the first judge or simulator model that produces text, or None if there is none."""
    roles = project.settings.models
    models = [model for model in (*roles.judge, roles.simulator) if model and DECISION_MODEL_PREFIX not in model.name]
    return ScenarioGenerator(project, models[0], options) if models and not options.no_models else None


def _parse_drafts(response: str) -> list[Draft]:
    data = extract_json_object(response)
    items = data.get("scenarios", [data])
    drafts = []
    for item in items if isinstance(items, list) else []:
        if not isinstance(item, dict):
            continue
        draft = {name: to_text(item[name]).strip() for name in SCENARIO_FIELDS if item.get(name)}
        if len(draft.get("persona", "").split()) == 1:  # A single word would be read as a persona name.
            draft["persona"] = f"Comes across as: {draft['persona']}"
        if draft.get("goal") and draft.get("opening") and not SCENARIO_PLACEHOLDER.search(to_text(draft)):
            drafts.append({name: text for name, text in draft.items() if text})
    if not drafts:
        raise ValueError('it holds no scenario with a "goal" and an "opening"')
    return drafts
