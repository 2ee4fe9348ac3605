"""Audits a failed attempt for a mistake of the persona that the agent must not be blamed for."""

import re
from dataclasses import dataclass

from personagate.common.redaction import Redactor
from personagate.common.text import truncate_text
from personagate.config.prompts import PromptLibrary
from personagate.config.scenario import Scenario
from personagate.llm.client import ModelClient
from personagate.llm.errors import ModelRequestError
from personagate.llm.parsing import build_strict_schema, extract_json_object
from personagate.records.transcript import Fault, Transcript, Turn
from personagate.simulation.simulator import build_persona_notes, list_history_turns
lazy from personagate.simulation.faults import is_mistake_plausible

_MISTAKES = frozendict(
    wrong_fact="contradicted its facts",
    role_swap="spoke as the agent",
    changed_goal="abandoned its goal",
    quit_early="left without answering",
)
_RESPONSE_SCHEMA = build_strict_schema(
    mistake={"type": "string", "enum": ["none", *_MISTAKES]}, quote={"type": "string"}
)
_MIN_PARTIAL_QUOTE_LENGTH = 8


@dataclass
class SimulatorAuditor:
    """Asks `model`, a judge model, whether the persona followed its notes."""

    model: ModelClient
    prompts: PromptLibrary
    redactor: Redactor

    async def audit_failure(
        self, scenario: Scenario, transcript: Transcript, failure_turn: int | None = None
    ) -> Transcript | None:
        """Audit a failed `transcript`. The caller excludes critical failures, and voids an attempt at most once.

        Args:
            failure_turn: The turn in which the agent went wrong, if known. A later mistake cannot have caused that.

        Returns:
            None if there is nothing to audit. Otherwise a copy that includes the audit's usage, and an "audited" fault
            if the model quoted a mistake. If the model gives no usable answer, the failure stands.
        """
        steps = scenario.steps
        simulated = [turn for turn in transcript.turns if turn.step is not None and steps[turn.step].simulate]
        candidates = [turn for turn in simulated if failure_turn is None or turn.number <= failure_turn]
        if transcript.fault or not candidates:
            return None
        scenario = scenario.fill_placeholders(transcript.values)
        notes = self.redactor.redact_text(build_persona_notes(scenario))
        messages = [
            {"role": "system", "content": self.prompts.read_prompt("simulator-audit.md")},
            {"role": "user", "content": f"The customer's notes:\n{notes}\n\nThe chat:\n{_render_chat(transcript)}"},
        ]
        try:
            (mistake, quote), usage = await self.model.request_completion(messages, _RESPONSE_SCHEMA, _parse_audit)
        except ModelRequestError as error:
            return transcript.model_copy(update={"usage": transcript.usage + error.usage})
        audited = transcript.model_copy(update={"usage": transcript.usage + usage})
        for turn in reversed(candidates) if mistake in _MISTAKES else ():
            index = transcript.turns.index(turn)
            if _contains_quote(turn, quote) and is_mistake_plausible(mistake, index, transcript.turns, notes):
                detail = f'The simulator {_MISTAKES[mistake]} on turn {turn.number}: "{truncate_text(turn.user or "")}"'
                audited.fault = Fault(source="simulator", kind="audited", detail=detail, turn=turn.number)
                audited.retried = True
                break
        return audited


def _render_chat(transcript: Transcript) -> str:
    lines = []
    for turn in [*list_history_turns(transcript.history), *transcript.turns]:
        lines += ["(A new chat begins.)"] if turn.new_session else []
        # One line for each message, so that the agent's text cannot pose as the customer's.
        texts = (("Customer", turn.user or ""), ("Agent", turn.text))
        lines += [f"{speaker}: {truncate_text(text, 4000)}" for speaker, text in texts if text]
    return "\n".join(lines)


def _parse_audit(completion: str) -> tuple[str, str]:
    data = extract_json_object(completion)
    return str(data.get("mistake") or "none").lower(), str(data.get("quote") or "")


def _contains_quote(turn: Turn, quote: str) -> bool:
    """Return whether `quote` is the whole message of `turn` or a substantial part, ignoring case and punctuation."""
    message, quote = (
        re.sub(r"\W+", "", text).casefold() for text in (turn.user or "", quote.removeprefix("Customer:"))
    )
    return bool(quote) and (quote == message or (len(quote) >= _MIN_PARTIAL_QUOTE_LENGTH and quote in message))
