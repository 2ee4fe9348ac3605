"""Renders a transcript and its scenario as text for a model."""

from collections.abc import Iterator
from itertools import groupby

from personagate.common.text import to_text
from personagate.config.scenario import Scenario
from personagate.records.events import Reasoning, ToolCall, list_visible_texts
from personagate.records.transcript import Transcript, Turn

DEFAULT_GOAL = "The user is properly helped, or rightly told why not."
_ENDING_DESCRIPTIONS = frozendict(
    done="the user had finished",
    stuck="the user gave up",
    looping="it went round in circles",
    turn_limit="the turn limit was reached",
    script_finished="the user's script ran out",
    handoff="the agent handed the conversation over",
)


def render_transcript(transcript: Transcript) -> str:
    """Render `transcript`. Continuation lines are indented, so no message can forge a `[label]` line."""
    lines = [
        _render_line(f"before the test, not to be judged: {role}", text)
        for exchange in transcript.history
        for role, text in (("user", exchange.user), ("agent", exchange.agent))
        if text
    ]
    lines += [line for turn in transcript.turns for line in _render_turn(turn)]
    lines += [_render_line(f"backend check {name}", data) for name, data in transcript.effects.items()]
    ending = _ENDING_DESCRIPTIONS.get(transcript.ending)
    return "\n".join([*lines, f"[end: {ending}]" if ending else "[end]"])


def _render_turn(turn: Turn) -> Iterator[str]:
    if turn.new_session:
        yield "[the same user starts a new session]"
    if turn.user is not None:
        message = f"(clicks) {turn.user}" if turn.clicked else turn.user
        yield _render_line(f"{turn.number} user", " ".join([message, *list_visible_texts(turn.attachments)]))
    # The user never sees reasoning, so it is no evidence of what the agent said or did.
    events = (event for event in turn.events if not isinstance(event, Reasoning))
    for is_call, group in groupby(events, lambda event: isinstance(event, ToolCall)):
        if is_call:
            texts = [render_tool_call(event) for event in group if isinstance(event, ToolCall)]
        else:
            texts = list_visible_texts(list(group))
        yield from (_render_line(f"{turn.number} {'tool' if is_call else 'agent'}", text) for text in texts)


def render_tool_call(call: ToolCall) -> str:
    """Render `call` as `name(arguments)`, followed by its result or error."""
    text = f"{call.name}({'' if call.args is None else to_text(call.args)})"
    if call.error:
        return f"{text} failed: {call.error}"
    return text if call.result is None else f"{text} -> {to_text(call.result)}"


def _render_line(label: str, content: object) -> str:
    return f"[{label}] " + "\n  | ".join(to_text(content).splitlines())


def resolve_goal(scenario: Scenario, transcript: Transcript) -> str:
    """Return the transcript's own goal, else the scenario's, else a default."""
    return transcript.goal or scenario.goal or ("The agent meets the criteria." if scenario.criteria else DEFAULT_GOAL)


def render_background(scenario: Scenario, transcript: Transcript, no_tools_prompt: str) -> list[str]:
    """Return the lines that precede the transcript: the user's intent and knowledge, and tool visibility."""
    parts = {"user wants": scenario.want, "user knows": scenario.context}
    lines = [_render_line(label, text) for label, text in parts.items() if text]
    if all(turn.tools is None for turn in transcript.turns):
        lines.append(no_tools_prompt)
    return lines
