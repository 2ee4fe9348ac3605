"""Converts the user's side of a transcript into the steps of a scripted scenario."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from personagate.common.text import to_text
from personagate.config.scenario import Scenario
from personagate.config.steps import MAX_TURNS
from personagate.records.transcript import Transcript, Turn

type ScriptStep = str | dict[str, Any]  # An item of `turns` in its YAML form.
type Expectations = Mapping[int, dict[str, Any]]  # The `expect` and `severity` keys of a step, by turn number.


def extract_steps(
    transcript: Transcript, scenario: Scenario | None = None, expectations: Expectations = frozendict()
) -> list[ScriptStep]:
    """Return the messages, clicks, attachments and session changes of `transcript` as steps.

    Set-up values become their placeholders again. `scenario` tells which new sessions had a new user.
    """
    original_steps = scenario.steps if scenario else []
    new_user_flags = (step.new_user for step in original_steps if step.new_session)
    # A shorter value, such as a quantity of 2, may occur in a message by coincidence.
    names = {to_text(value): name for name, value in transcript.values.items() if len(to_text(value)) > 2}
    steps: list[ScriptStep] = []
    for turn in transcript.turns:
        if turn.new_session:
            steps.append({"new_session": True} | ({"new_user": True} if next(new_user_flags, False) else {}))
        if action := _build_action(turn, names, has_files=transcript.ending != "imported"):
            step = action | expectations.get(turn.number, {})
            steps.append(step["say"] if step.keys() == {"say"} else step)
    return trim_session_steps(steps[:MAX_TURNS])


def collect_expectations(transcript: Transcript, scenario: Scenario) -> Expectations:
    """Return the inline expectations of `scenario`, for the turns of `transcript` to which they applied."""
    steps = scenario.steps
    return {
        turn_number: steps[index].model_dump(mode="json", exclude_unset=True, include={"expect", "severity"})
        for index, turn_number in transcript.step_turns.items()
        if index < len(steps) and steps[index].expect
    }


def trim_session_steps(steps: Sequence[ScriptStep]) -> list[ScriptStep]:
    """Return `steps` without the session changes that are not between two messages."""
    trimmed: list[ScriptStep] = []
    for step in steps:
        if not has_key(step, "new_session") or (trimmed and not has_key(trimmed[-1], "new_session")):
            trimmed.append(step)
        elif trimmed and has_key(step, "new_user"):
            trimmed[-1] = step
    return trimmed[:-1] if trimmed and has_key(trimmed[-1], "new_session") else trimmed


def has_key(step: ScriptStep, key: str) -> bool:
    """Return whether `step` is a mapping with `key`."""
    return isinstance(step, dict) and key in step


def list_step_texts(steps: Sequence[ScriptStep]) -> list[str]:
    """Return the text of each message and the label of each click in `steps`."""
    texts = (step if isinstance(step, str) else step.get("say") or step.get("click") for step in steps)
    return list(filter(None, texts))


def _build_action(turn: Turn, names: Mapping[str, str], *, has_files: bool) -> dict[str, Any]:
    action: dict[str, Any] = {}
    if turn.user and turn.user.strip():
        action["click" if turn.clicked else "say"] = _restore_placeholders(turn.user, names)
    if has_files and (paths := [attachment.url for attachment in turn.attachments if attachment.url]):
        action["attach"] = paths
    return action


def _restore_placeholders(text: str, names: Mapping[str, str]) -> str:
    if not names:
        return text
    alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{alternatives})(?!\w)", lambda match: f"{{{{ {names[match[0]]} }}}}", text)
