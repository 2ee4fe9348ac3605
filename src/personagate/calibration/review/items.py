"""What a reviewer sees of a transcript: the same evidence as the judge, and nothing of its verdict."""

from personagate.common.text import compute_fingerprint, to_text, truncate_text
from personagate.config.scenario import Criterion
from personagate.records.transcript import Transcript
from personagate.report.rich_text import serialize_text
from personagate.report.transcript_data import JsonObject, serialize_transcript
from personagate.scoring.config import ScoringConfig
from personagate.scoring.judge.rendering import resolve_goal
from personagate.storage.run_store import RunStore


def compute_item_id(store: RunStore, key: str) -> str:
    """Return the page's opaque ID for the transcript `key`, whose attempt number could reveal a regression."""
    return compute_fingerprint(store.id, "item", key)


def format_preview(transcript: Transcript) -> str:
    """Return the start of the first user message, which identifies `transcript` in a list."""
    return truncate_text(next((turn.user for turn in transcript.turns if turn.user), "(no user message)"), 160)


def build_review_item(config: ScoringConfig, store: RunStore, key: str) -> JsonObject:
    """Return the redacted transcript `key` with its goal, background, criteria and the judge's guide."""
    # Redacted first, because rendering Markdown could split a secret across elements.
    transcript = config.redactor.redact_record(store.read_transcript(key))
    scenario = store.scenarios[transcript.scenario].fill_placeholders(transcript.values)
    background = {
        "goal": resolve_goal(scenario, transcript),
        "want": scenario.want,
        "persona": scenario.persona,
        "context": None if scenario.context is None else to_text(scenario.context),
        "criteria": {criterion.name: _describe_criterion(config, criterion) for criterion in scenario.criteria},
    }
    learned = "\n".join(f"- {text}" for text in [*config.alignment.requirements, *config.alignment.notes])
    guide = config.redactor.redact_text(f"{config.prompts.guide}\n\n{learned}".strip())
    return {
        **config.redactor.redact_data(background),
        **serialize_transcript(transcript, include_diagnostics=False),
        "guide": serialize_text(guide) if guide else None,
        "preview": format_preview(transcript),
        "tools_visible": any(turn.tools is not None for turn in transcript.turns),
    }


def _describe_criterion(config: ScoringConfig, criterion: Criterion) -> str:
    text = criterion.text or config.prompts.ready_made.get(criterion.name, criterion.name)
    accepted = " or ".join(f"{option} ({criterion.options[option]})" for option in criterion.accept)
    return f"{text} Choose Yes if the answer is {accepted}." if accepted else text
