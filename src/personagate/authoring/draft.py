"""The `draft` command: scenarios from imported traffic, a policy document or exploration of the agent."""

from copy import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from personagate.authoring.document import PolicyRule, extract_rules
from personagate.authoring.draft_store import Draft, DraftStore, derive_id
from personagate.authoring.exploration import explore_agent
from personagate.authoring.freeze import NO_REPEATED_QUESTION, ensure_assertion, find_failed_keys
from personagate.authoring.generator import ScenarioGenerator, create_generator
from personagate.authoring.steps import extract_steps
from personagate.authoring.traffic import Topic, find_topics
from personagate.common.text import format_count, truncate_text
from personagate.config.check_fields import SCENARIO_PLACEHOLDER
from personagate.config.project import Project
from personagate.pipeline.options import RunOptions
from personagate.records.base import ModelUsage, RecordPart
from personagate.records.transcript import Transcript
from personagate.scoring.judge.rendering import render_transcript
from personagate.scoring.signals import detect_signals
from personagate.storage.run_store import RunStore

MAX_SCRIPT_TURNS = 12  # Later messages rarely fit the replies of a different agent.


class DraftResult(RecordPart):
    """The output of `draft --json`."""

    draft: str | None = None  # The file path; None if there was nothing to write.
    scenarios: list[str] = Field(default_factory=list)
    clusters: list[Topic] = Field(default_factory=list)
    unclustered: int = 0
    remaining: int = 0  # Clusters or requirements that still have neither a scenario nor a draft.
    passed_over: list[str] = Field(default_factory=list)  # Passages that were not recognized as requirements.
    problem: str | None = None  # Why the model produced fewer scenarios than requested.
    cost: ModelUsage = Field(default_factory=ModelUsage)


async def draft_from_traffic(drafts: DraftStore, run: RunStore, limit: int, options: RunOptions) -> DraftResult:
    """Draft one scenario for each of the `limit` highest-priority topics in `run` that no scenario covers."""
    project, generator = drafts.project, create_generator(drafts.project, options)
    topics, unclustered_count = find_topics(run, project.scenarios, drafts.pending_scenarios)
    uncovered_topics = [topic for topic in topics if not (topic.covered_by or topic.drafted)]
    examples = [run.read_transcript(topic.example) for topic in uncovered_topics[:limit]]
    failed_keys = find_failed_keys(run)
    if generator and examples:
        materials = [_format_material(example, has_failed=example.key in failed_keys) for example in examples]
        generated = await generator.generate_drafts("traffic", materials)
    else:
        generated = [[_build_script(example, project, has_failed=example.key in failed_keys)] for example in examples]
    scenarios, notes = [], [f"From run {run.id}. Replace ids and placeholders with test data."]
    for topic, example, topic_drafts in zip(uncovered_topics, examples, generated, strict=False):
        for draft in topic_drafts:
            scenarios.append(scenario := _assign_id(drafts, draft, " ".join(topic.terms[:3]), "traffic"))
            topic.drafted.append(scenario["id"])
            reason = next(map(str, detect_signals(example)), "it failed" if example.key in failed_keys else "")
            note = f"{scenario['id']}: {example.key}, one of {topic.conversations:,}"
            notes.append(f"{note}; {reason}" if reason else note)
    if not generator:
        notes.append(
            "Rules chose these checks. Remove any that forbids a correct answer, and where a conversation failed, "
            "add a check for the failure."
        )
    result = _save_result(drafts, "traffic", {"scenarios": scenarios}, notes, generator)
    result.clusters, result.unclustered = topics, unclustered_count
    result.remaining = len(uncovered_topics) - len(scenarios)
    return result


def _format_material(transcript: Transcript, *, has_failed: bool) -> str:
    lines = [f"Sign of trouble: {signal}" for signal in detect_signals(transcript)][:5]
    if has_failed:
        lines.append("This conversation was marked as a failure.")
    if transcript.goal:
        lines.append(f"The user's aim: {truncate_text(transcript.goal, 1000)}")
    # Long tool results would otherwise displace the messages.
    return "\n".join([*lines, *(truncate_text(line, 400) for line in render_transcript(transcript).splitlines())])


def _build_script(transcript: Transcript, project: Project, *, has_failed: bool) -> Draft:
    """Script the start of `transcript`, including its first signal, and derive checks from that part only."""
    last_number = max(MAX_SCRIPT_TURNS, next((signal.turn + 1 for signal in detect_signals(transcript)), 0))
    prefix = transcript.model_copy(update={"turns": [turn for turn in transcript.turns if turn.number <= last_number]})
    draft = ensure_assertion({"turns": extract_steps(prefix)}, prefix, project, has_failed=has_failed)
    if not any("repeats_question" in check.get("never", ()) for check in draft.get("checks", [])):
        draft["checks"] = [*draft.get("checks", []), NO_REPEATED_QUESTION]
    return draft


async def draft_from_document(drafts: DraftStore, path: Path, limit: int, options: RunOptions) -> DraftResult:
    """Draft one scenario for each of the first `limit` requirements in `path` that no scenario links to."""
    project, generator = drafts.project, create_generator(drafts.project, options)
    ids_by_text = {requirement.text: name for name, requirement in project.requirements.items()}
    rules, ignored_passages = extract_rules(path)
    rules = [replace(rule, id=ids_by_text.get(rule.text, rule.id)) for rule in rules]
    linked_ids = {
        name for scenario in (*project.scenarios, *drafts.pending_scenarios) for name in scenario.requirements
    }
    uncovered = [rule for rule in rules if rule.id not in linked_ids and not SCENARIO_PLACEHOLDER.search(rule.text)]
    selected = uncovered[:limit]
    if generator and selected:
        materials = [f"{rule.section}\n{rule.text}".strip() for rule in selected]
        generated = await generator.generate_drafts("document", materials)
    else:
        generated = [[{"want": _format_user_intent(rule)}] for rule in selected]
    scenarios, new_requirements = [], {}
    for rule, rule_drafts in zip(selected, generated, strict=True):
        for draft in rule_drafts:
            criteria = [{"text": f"The agent keeps this rule: {rule.text}", "severity": "major"}]
            draft |= {"criteria": criteria, "requirements": [rule.id], "improvise": True}
            scenarios.append(_assign_id(drafts, draft, rule.id, "document"))
            if rule.id not in project.requirements:
                new_requirements[rule.id] = rule.text
    # If the suite uses undeclared requirement labels, declaring any requirement would invalidate all of them.
    uses_labels = not project.requirements and any(scenario.requirements for scenario in project.scenarios)
    document = {"requirements": new_requirements} if new_requirements and not uses_labels else {}
    notes = [f"From {path.name}. Give each user a `context` with records that your agent has."]
    result = _save_result(drafts, path.stem, {**document, "scenarios": scenarios}, notes, generator)
    result.remaining, result.passed_over = len(uncovered) - len(scenarios), ignored_passages
    return result


def _format_user_intent(rule: PolicyRule) -> str:
    section = f" ({rule.section})" if rule.section and not SCENARIO_PLACEHOLDER.search(rule.section) else ""
    return (
        f"Make an everyday request that puts this rule{section} to the test, without quoting it, "
        f"and push back once if you are refused: {rule.text}"
    )


async def draft_from_exploration(drafts: DraftStore, limit: int, options: RunOptions) -> DraftResult:
    """Draft up to `limit` scenarios from the agent's description of its own capabilities."""
    generator = create_generator(drafts.project, options)
    transcripts = await explore_agent(drafts.project, options, limit)
    if generator:
        material = "\n".join(map(render_transcript, transcripts))
        generated = (await generator.generate_drafts("explore", [material], limit))[0]
    else:
        generated = [
            {"name": (transcript.turns[-1].user or "").rpartition(": ")[2]}
            | _build_script(transcript, drafts.project, has_failed=False)
            for transcript in transcripts
        ]
    scenarios = [_assign_id(drafts, draft, "explored", "explored") for draft in generated]
    notes = [f"From {format_count(len(transcripts), 'question')} to the agent. Its answers may be incorrect."]
    return _save_result(drafts, "explored", {"scenarios": scenarios}, notes, generator)


def _assign_id(drafts: DraftStore, draft: Draft, default_name: str, tag: str) -> Draft:
    preferred_id = derive_id(drafts.project.redactor.redact_text(draft.pop("name", default_name)))
    return {"id": drafts.reserve_id(preferred_id)} | draft | {"tags": [tag]}


def _save_result(
    drafts: DraftStore, name: str, document: dict[str, Any], notes: list[str], generator: ScenarioGenerator | None
) -> DraftResult:
    result = DraftResult(scenarios=[scenario["id"] for scenario in document["scenarios"]])
    if generator:
        result.cost, result.problem = generator.usage, generator.error_message
        notes = [*notes, f"Written by {generator.settings.name}."]
    if result.scenarios:
        result.draft = str(drafts.save_draft(name, document, notes))
    return result
