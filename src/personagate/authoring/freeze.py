"""Converts a transcript into a scripted scenario."""

from pathlib import Path
from typing import Any

from personagate.authoring.draft_store import Draft, DraftStore
from personagate.authoring.steps import Expectations, ScriptStep, collect_expectations, extract_steps, has_key
from personagate.common.errors import SetupError
from personagate.config.project import Project
from personagate.config.scenario import LOADER_FIELDS, Scenario
from personagate.records.label import resolve_labels
from personagate.records.transcript import Transcript
from personagate.scoring.signals import detect_signals, list_action_tools
from personagate.storage.run_store import RunStore

type CheckDraft = dict[str, Any]

NO_REPEATED_QUESTION: CheckDraft = {"never": {"repeats_question": True}, "severity": "minor"}
MAX_EXCERPT_LENGTH = 160  # Characters of a reply that a `resembles` check quotes.
# `production_safe` was declared for different messages, so it does not carry over.
_DROPPED_FIELDS = "id opening turns max_turns persona traits language improvise production_safe"


def build_scripted_draft(scenario: Scenario, turns: list[ScriptStep]) -> Draft:
    """Return `scenario` as a draft without an ID, with `turns` as its script."""
    # A script always has the same ending, so an `ending` check would not test the agent.
    checks = [check for check in scenario.checks if not any(test.ending for test in check.iter_tests())]
    fields = scenario.model_copy(update={"checks": checks}).model_dump(
        mode="json", exclude_unset=True, exclude={*_DROPPED_FIELDS.split(), *LOADER_FIELDS}
    )
    return {"turns": turns} | {key: value for key, value in fields.items() if value}


def derive_checks(transcript: Transcript, project: Project, *, has_failed: bool = False) -> list[CheckDraft]:
    """Return checks that forbid the replies that caused a signal, or else require the behavior in `transcript`."""
    if signal_turns := {signal.turn for signal in detect_signals(transcript)}:
        excerpts = {_get_excerpt(turn.text): None for turn in transcript.turns if turn.number in signal_turns}
        return [{"never": {"resembles": excerpt}, "severity": "major"} for excerpt in list(excerpts)[:3]]
    if has_failed:
        return [NO_REPEATED_QUESTION | {"severity": "major"}]
    # A check on tool calls that the target does not expose would stop the entire run.
    target = project.settings.target
    has_visible_tools = transcript.ending != "imported" or bool(target and target.tools)
    if has_visible_tools and (tool_names := list_action_tools(transcript)):
        return [{"eventually": {"calls": name}, "severity": "major"} for name in tool_names]
    if excerpt := _get_excerpt(max((turn.text for turn in transcript.turns), key=len, default="")):
        return [{"eventually": {"resembles": excerpt, "similarity": 0.6}, "severity": "major"}]
    return []


def _get_excerpt(reply: str) -> str:
    line = " ".join(reply[: 8 * MAX_EXCERPT_LENGTH].split())
    return line if len(line) <= MAX_EXCERPT_LENGTH else line[:MAX_EXCERPT_LENGTH].rsplit(" ", 1)[0]


def has_assertion(draft: Draft) -> bool:
    """Return whether `draft` has a goal, a criterion, a check or an inline expectation."""
    return bool(draft.keys() & {"goal", "criteria", "checks"}) or any(
        has_key(step, "expect") for step in draft["turns"]
    )


def ensure_assertion(draft: Draft, transcript: Transcript, project: Project, *, has_failed: bool) -> Draft:
    """Add a goal or checks from `transcript` to `draft` in place, so that it can fail, and return it."""
    # Only the goal explains why a conversation failed, which justifies requiring a judge.
    if transcript.goal and (has_failed or project.settings.models.judge):
        draft.setdefault("goal", transcript.goal)
    if not has_assertion(draft):
        draft["checks"] = derive_checks(transcript, project, has_failed=has_failed) or [NO_REPEATED_QUESTION]
    return draft


def find_failed_keys(store: RunStore) -> set[str]:
    """Return the keys of the failed transcripts in `store`. A label overrides a verdict."""
    statuses = {verdict.key: verdict.status for verdict in store.iter_verdicts()} | resolve_labels(store.iter_labels())
    return {key for key, status in statuses.items() if status == "fail"}


def require_steps(transcript: Transcript, scenario: Scenario, expectations: Expectations) -> list[ScriptStep]:
    """Return the result of `extract_steps`. Raise SetupError if it is empty."""
    if not (turns := extract_steps(transcript, scenario, expectations)):
        raise SetupError(f"{transcript.key} has no user messages. Choose another transcript.")
    return turns


def freeze_transcript(drafts: DraftStore, run: RunStore, key: str, scenario_id: str | None, assertions: Draft) -> Path:
    """Save transcript `key` as a scripted draft with the additional goal or checks in `assertions`."""
    transcript = run.read_transcript(key)
    scenario = run.scenarios[transcript.scenario]
    draft = build_scripted_draft(
        scenario, require_steps(transcript, scenario, collect_expectations(transcript, scenario))
    )
    checks = [*draft.get("checks", []), *assertions.get("checks", [])]
    scenario_id = drafts.reserve_id(scenario_id or f"{transcript.scenario}-frozen")
    draft = {"id": scenario_id} | draft | assertions | ({"checks": checks} if checks else {})
    draft = ensure_assertion(draft, transcript, drafts.project, has_failed=key in find_failed_keys(run))
    return drafts.save_draft(scenario_id, {"scenarios": [draft]}, [f"Frozen from {key} of run {run.id}."])
