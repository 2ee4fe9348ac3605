"""The turn loop: the steps of one scenario produce one transcript."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Never
lazy import mimetypes

from personagate.common.errors import PersonagateError
from personagate.common.redaction import REDACTION_MARKER, Redactor
from personagate.common.text import format_list, to_text, truncate_text
from personagate.config.scenario import Scenario
from personagate.config.steps import Step
from personagate.config.traits import PERSISTENT_TRAITS
from personagate.llm.errors import ModelRequestError, RequestRefusedError, TransientModelError
from personagate.records.events import Attachment, Button
from personagate.records.transcript import Ending, Fault, FaultKind, HistoryExchange, Reply, Transcript, Turn
from personagate.simulation.simulator import (
    EmptyMessageError,
    Simulator,
    SimulatorResponse,
    build_persona_notes,
    format_context,
    list_history_turns,
)
from personagate.target.agent import AgentSession, SessionFactory
from personagate.target.errors import TargetError
lazy from personagate.simulation.faults import detect_early_exit, detect_simulator_fault, has_open_question
lazy from personagate.simulation.loops import is_looping
lazy from personagate.simulation.style import apply_mechanical_traits

MAX_IGNORED_STOPS = 3  # How often a persona that is done or stuck is asked to answer one more question.
_FAULT_ENDINGS: Mapping[str, Ending] = frozendict(
    agent="agent_fault", simulator="simulator_fault", infrastructure="infrastructure_fault"
)


class _ConversationFaultError(Exception):
    """Ends the conversation with `fault`."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass
class ConversationRunner:
    """Runs `scenario` once and records it in `transcript`.

    Attributes:
        simulator: Required if the scenario is simulated.
        on_reply: Called after each successful turn.
        raise_if_stopped: Called before each message; raises the reason if the run is stopping.
        sent_at: The monotonic time at which the last message was sent.
        stop_error: An error from this conversation that must stop the whole run.
        target_error: The error of the agent's request that ended the conversation.
    """

    scenario: Scenario
    transcript: Transcript
    simulator: Simulator | None
    redactor: Redactor
    on_reply: Callable[[], None]
    raise_if_stopped: Callable[[], None]
    sent_at: float = field(default_factory=time.monotonic)
    stop_error: PersonagateError | None = None
    target_error: TargetError | None = None
    _step_index: int = 0
    _is_session_new: bool = False
    _buttons: Sequence[Button] = ()  # Of the last reply, unredacted.

    async def run_conversation(self, agent: SessionFactory) -> Transcript:
        """Talk to `agent` and return the redacted transcript. A fault is recorded there, not raised or attributed."""
        transcript = self.transcript
        try:
            self._restore_secrets()
            async with agent.open_session(self.scenario) as session:
                self._record_session(session)
                await self._run_steps(session)
                after_fault = transcript.fault is not None
                transcript.effects = await session.finish_conversation(transcript.turns, after_fault=after_fault)
        except TargetError as error:
            if transcript.fault is None or error.kind == "setup":
                self._record_target_error(error, None)
        except PersonagateError as error:
            self._record_stop(error)
        return self.redactor.redact_record(transcript)

    def _restore_secrets(self) -> None:
        """Replace the markers in a scenario that was drafted from a transcript. Raise TargetError if one is unknown."""
        if "[secret:" not in self.scenario.model_dump_json(exclude_unset=True):
            return
        self.scenario = scenario = self.redactor.restore_record(self.scenario)
        sent = [[step.say for step in scenario.steps], scenario.model_dump(include={"history", "values", "setup"})]
        if marker := REDACTION_MARKER.search(to_text(sent)):
            raise TargetError("setup", f'Scenario "{scenario.id}" would send {marker[0]}. Replace it with test data.')

    def _record_session(self, session: AgentSession) -> None:
        transcript = self.transcript
        transcript.session, transcript.user_id, transcript.values = (session.id, session.user_id, session.values)
        if self.scenario.uses_user_id:
            transcript.values = session.values | {"user_id": session.user_id}
        self.scenario = self.scenario.fill_placeholders(transcript.values)
        transcript.history = [
            self.redactor.redact_record(HistoryExchange(**dict(item))) for item in self.scenario.history
        ]
        if session.greeting:
            self._record_turn(session.greeting, number=0)

    async def _run_steps(self, session: AgentSession) -> None:
        transcript, turns = self.transcript, self.transcript.turns
        try:
            for index, step in enumerate(self.scenario.steps):
                self._step_index = index
                transcript.ending = await self._run_step(session, step)
                if self._is_handed_off():
                    transcript.ending = "handoff"
                    return
            if not any(turn.step is not None for turn in turns):
                detail = f"The simulator quit before it sent any message. {transcript.note or ''}".strip()
                self._record_fault(Fault(source="simulator", kind="quit_early", detail=detail, turn=1))
            elif transcript.ending == "done" and (fault := detect_early_exit(self.scenario, self._list_known_turns())):
                self._record_fault(fault)
        except _ConversationFaultError as error:
            self._record_fault(error.fault)
        except TargetError as error:
            self._record_target_error(error, turns[-1].number if turns else None)
        except PersonagateError as error:
            self._record_stop(error)

    async def _run_step(self, session: AgentSession, step: Step) -> Ending:
        """Execute `step`, and return the ending that the conversation has if no step follows."""
        if step.simulate:
            return await self._run_simulated_turns(session, step.simulate)
        if step.new_session:
            self.raise_if_stopped()
            await session.start_new_session(new_user=step.new_user)
            self.transcript.later_sessions.append(session.id)
            self._is_session_new, self._buttons = True, ()
            if session.greeting:
                self._record_turn(session.greeting)
        elif step.click:
            button = find_button(self._buttons, step.click) or self._raise_missing_button(step.click)
            await self._send_message(session, button.label, button=button)
        else:
            await self._send_message(session, step.say or "", attachments=list(map(describe_attachment, step.attach)))
        return "script_finished" if self.scenario.turns else "turn_limit"

    async def _run_simulated_turns(self, session: AgentSession, max_count: int) -> Ending:
        transcript, notes = self.transcript, self.redactor.redact_text(build_persona_notes(self.scenario))
        ignored_stop_count = 0
        for remaining_count in reversed(range(max_count)):
            turns = self._list_known_turns()
            response = await self._generate_response(notes, turns)
            if not response.message.strip():
                return "done" if response.status == "done" else "stuck"
            await self._send_simulated_message(session, response.message, notes, turns)
            if self._is_handed_off():
                return "handoff"
            if response.status != "continue":
                # The status was chosen before the reply arrived, and weak models choose it too early.
                may_continue = remaining_count and ignored_stop_count < MAX_IGNORED_STOPS
                must_persist = response.status == "stuck" and not PERSISTENT_TRAITS.isdisjoint(self.scenario.traits)
                if not (may_continue and (must_persist or has_open_question(transcript.turns))):
                    return "done" if response.status == "done" else "stuck"
                ignored_stop_count += 1
            if is_looping(self._list_session_turns()):
                return "looping"
        return "turn_limit"

    async def _send_simulated_message(self, session: AgentSession, message: str, notes: str, turns: list[Turn]) -> None:
        if button := find_button(self._buttons, message):
            return await self._send_message(session, button.label, button=button)
        if fault := detect_simulator_fault(message, self.scenario, notes, turns):
            raise _ConversationFaultError(fault)
        if REDACTION_MARKER.search(self.redactor.restore_text(message)):
            detail = f'The simulator invented a redaction marker: "{truncate_text(message)}"'
            raise _ConversationFaultError(Fault(source="simulator", kind="invented_identifier", detail=detail))
        if self.scenario.traits:
            seed = f"{self.transcript.key}.{len(turns)}"
            facts = "\n".join(map(format_context, (self.scenario.context, self.scenario.want)))
            message = apply_mechanical_traits(message, self.scenario.traits, facts, seed)
        await self._send_message(session, message)

    async def _generate_response(self, notes: str, turns: list[Turn]) -> SimulatorResponse:
        assert self.simulator
        try:
            response, usage = await self.simulator.generate_message(
                notes, turns, language=self.scenario.language, is_session_new=self._is_session_new
            )
        except ModelRequestError as error:
            self.transcript.usage += error.usage
            if isinstance(error.__cause__, EmptyMessageError):
                self.transcript.note = "The persona had nothing more to say."
                return SimulatorResponse("", "stuck")
            if isinstance(error, TransientModelError):
                raise _ConversationFaultError(Fault(source="infrastructure", kind="model", detail=str(error))) from None
            kind: FaultKind = "content" if isinstance(error, RequestRefusedError) else "unreadable"
            raise _ConversationFaultError(Fault(source="simulator", kind=kind, detail=str(error))) from None
        self.transcript.usage += usage
        return response

    async def _send_message(
        self,
        session: AgentSession,
        message: str,
        *,
        attachments: Sequence[Attachment] = (),
        button: Button | None = None,
    ) -> None:
        fields = {"user": message, "attachments": list(attachments), "clicked": bool(button), "step": self._step_index}
        self.raise_if_stopped()
        self.sent_at = time.monotonic()
        try:
            # The simulator reads and writes markers, but the agent must receive the values.
            reply = await session.send_message(
                self.redactor.restore_text(message), attachments=attachments, button=button
            )
        except TargetError as error:
            self._record_turn(error.partial_reply or Reply(), **fields)
            raise
        self._record_turn(reply, **fields)
        self.on_reply()

    def _raise_missing_button(self, label: str) -> Never:
        labels = format_list([f'"{truncate_text(button.label, 40)}"' for button in self._buttons]) or "no buttons"
        detail = f'The reply had no button "{label}" to click. It had {labels}.'
        turn = self.transcript.turns[-1].number if self.transcript.turns else None
        raise _ConversationFaultError(Fault(source="agent", kind="missing_button", detail=detail, turn=turn))

    def _is_handed_off(self) -> bool:
        return bool(self.transcript.turns) and self.transcript.turns[-1].ends_conversation

    def _list_known_turns(self) -> list[Turn]:
        """Return everything that the persona remembers: the seeded history, and the turns of all sessions."""
        return [*list_history_turns(self.transcript.history), *self.transcript.turns]

    def _list_session_turns(self) -> list[Turn]:
        turns = self.transcript.turns
        return turns[max((index for index, turn in enumerate(turns) if turn.new_session), default=0) :]

    def _record_turn(self, reply: Reply, **fields: Any) -> None:
        turns = self.transcript.turns
        fields.setdefault("number", turns[-1].number + 1 if turns else 1)
        # Redacted immediately, so that no secret reaches the simulator's provider.
        turns.append(self.redactor.redact_record(Turn(**reply.__dict__, new_session=self._is_session_new, **fields)))
        self._is_session_new, self._buttons = False, reply.buttons

    def _record_target_error(self, error: TargetError, turn: int | None) -> None:
        self.target_error = error
        self._record_fault(Fault(source="infrastructure", kind=error.kind, detail=str(error), turn=turn))

    def _record_stop(self, error: PersonagateError) -> None:
        self.stop_error = error
        if self.transcript.fault is None:
            self._record_fault(Fault(source="infrastructure", kind="stopped", detail=str(error)))

    def _record_fault(self, fault: Fault) -> None:
        self.transcript.fault, self.transcript.ending = fault, _FAULT_ENDINGS[fault.source]


def find_button(buttons: Sequence[Button], label: str) -> Button | None:
    """Return the one of `buttons` that has this `label`, ignoring case, spacing and enclosing brackets."""
    expected = label.strip().removeprefix("[").removesuffix("]").casefold().split()
    matches = [button for button in buttons if button.label.casefold().split() == expected]
    return next((button for button in buttons if button.label == label), matches[0] if matches else None)


def describe_attachment(path: str) -> Attachment:
    """Return the attachment for the file at `path`, which is relative to the project root."""
    media_type = mimetypes.guess_file_type(path)[0] or "application/octet-stream"
    return Attachment(name=PurePosixPath(path).name, media_type=media_type, url=path)
