"""The `record` command: an interactive chat with the agent, saved as a scenario."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from os.path import relpath
from pathlib import Path
from typing import Any

from personagate.authoring.draft_store import Draft, DraftStore, derive_id
from personagate.authoring.freeze import ensure_assertion
from personagate.authoring.steps import extract_steps, list_step_texts
from personagate.common.errors import IncompleteError, SetupError
from personagate.common.text import find_closest_match, format_suggestion
from personagate.config.check_fields import SCENARIO_PLACEHOLDER
from personagate.config.project import Project
from personagate.config.steps import MAX_TURNS
from personagate.config.suite_reader import MAX_ATTACHMENT_BYTES
from personagate.pipeline.options import RunOptions
from personagate.pipeline.runner import open_runner
from personagate.records.events import Attachment, Button
from personagate.records.transcript import Reply, Transcript, Turn
from personagate.simulation.conversation import describe_attachment, find_button
from personagate.target.agent import AgentSession
from personagate.target.errors import TargetError

HELP_TEXT = """Type to the agent. These lines are not sent:
  /click LABEL  click a button of the last reply
  /attach FILE  send FILE with your next message
  /new-session  come back in a new session, as the same user
  /expect TEXT  the last reply must contain TEXT
  /says TEXT    some reply must contain TEXT
  /never TEXT   no reply may contain TEXT
  /goal TEXT    what a judge should find achieved
  /done         save and stop (so do Ctrl-D and Ctrl-C)"""
_COMMANDS = ("/click", "/attach", "/new-session", "/expect", "/says", "/never", "/goal", "/help")


def build_assertions(goal: str | None, required_texts: Iterable[str], forbidden_texts: Iterable[str]) -> Draft:
    """Return the `goal` and `checks` keys of a scenario. Raise SetupError if a text is blank."""
    scoped_texts = [*(("eventually", text) for text in required_texts), *(("never", text) for text in forbidden_texts)]
    if not all(text.strip() for _, text in scoped_texts):
        raise SetupError("--says and --never must not be blank. Provide text, or omit the option.")
    checks = [{scope: {"says": text}, "severity": "major"} for scope, text in scoped_texts]
    return ({"goal": goal} if goal and goal.strip() else {}) | ({"checks": checks} if checks else {})


class ChatRecorder:
    """Records one chat. Slash commands extend `assertions`, and `print_line` displays the replies."""

    def __init__(self, drafts: DraftStore, assertions: Draft, print_line: Callable[[str], None]) -> None:
        self._drafts = drafts
        self._assertions = assertions
        self._print_line = print_line
        self._expectations: dict[int, dict[str, Any]] = {}
        self._attachments: list[Attachment] = []  # For the next message.
        self._is_session_new = False
        self.turns: list[Turn] = []
        self.target_error: TargetError | None = None

    def run_chat(self, lines: Iterable[str], options: RunOptions, runner: asyncio.Runner) -> None:
        """Send `lines` in one session. The turns can be saved after Ctrl-C or a target error too.

        `runner` runs only while a request is pending, so that Ctrl-C interrupts a blocking read of `lines`.
        """
        with suppress(KeyboardInterrupt):
            try:
                with _open_session(self._drafts.project, options, runner) as session:
                    self._print_line(HELP_TEXT)
                    if session.greeting:
                        self._append_reply(Turn(number=0), session.greeting)
                    for line in lines:
                        line = line.rstrip("\r\n").lstrip("\ufeff").encode(errors="replace").decode()
                        if line.strip().partition(" ")[0] in ("/done", "/quit", "/exit"):
                            break
                        # Let the event loop notice connections that the agent closed while it was idle.
                        runner.run(asyncio.sleep(0.01))
                        runner.run(self._handle_line(line, session))
                        if len(self.turns) >= MAX_TURNS or (self.turns and self.turns[-1].ends_conversation):
                            break
                    runner.run(session.finish_conversation(self.turns))
            except TargetError as error:
                self.target_error = error

    def save_draft(self, scenario_id: str | None) -> Path:
        """Save the chat and return the path. Raise SetupError or IncompleteError if no message was answered."""
        project = self._drafts.project
        transcript = Transcript(scenario="", attempt=1, turns=self.turns, ending="done")
        if not any(turn.user and (turn.has_reply or turn.ends_conversation) for turn in self.turns):
            raise self.build_error("Nothing was saved.") or SetupError("No message was answered. Nothing was saved.")
        turns = extract_steps(transcript, None, self._expectations)
        scenario_id = self._drafts.reserve_id(
            scenario_id or derive_id(project.redactor.redact_text(list_step_texts(turns)[0]))
        )
        draft = {"id": scenario_id, "turns": turns} | self._assertions
        # Redact first: a check quotes only the start of a reply, which could end in the middle of a secret.
        draft = ensure_assertion(draft, project.redactor.redact_record(transcript), project, has_failed=False)
        return self._drafts.save_draft(scenario_id, {"scenarios": [draft]}, ["Recorded in the terminal."])

    def build_error(self, consequence: str) -> Exception | None:
        """Return an error that ends with `consequence` if the target failed during the chat, otherwise None."""
        if self.target_error is None:
            return None
        error_type = SetupError if self.target_error.kind == "setup" else IncompleteError
        return error_type(f"The chat ended early. {self.target_error} {consequence}")

    async def _handle_line(self, line: str, session: AgentSession) -> None:
        first_word, _, argument = line.strip().partition(" ")
        # Other slash commands are sent, because some agents define their own.
        command = first_word.startswith("/") and find_closest_match(first_word, _COMMANDS)
        if not command and (placeholder := SCENARIO_PLACEHOLDER.search(line)):
            self._print_line(f"Not sent: in a scenario, {placeholder[0]} would be a placeholder.")
        elif not command:
            if first_word:
                await self._send_message(session, line)
        elif first_word == "/new-session":
            await session.start_new_session()
            self._is_session_new = True
            if session.greeting:
                self._append_reply(self._create_turn(), session.greeting)
        elif command != first_word or not argument or command == "/help":
            self._print_line(HELP_TEXT)
        elif command == "/click":
            await self._click_button(session, argument.strip())
        elif command == "/attach":
            self._add_attachment(Path(argument.strip()))
        else:
            self._add_assertion(command, argument)

    def _add_assertion(self, command: str, text: str) -> None:
        if command == "/goal":
            self._assertions["goal"] = text.strip()
        elif command != "/expect":
            texts = ([text], []) if command == "/says" else ([], [text])
            self._assertions.setdefault("checks", []).extend(build_assertions(None, *texts)["checks"])
        elif self.turns and self.turns[-1].user:
            expectation = self._expectations.setdefault(self.turns[-1].number, {"expect": [], "severity": "major"})
            expectation["expect"].append({"says": text})
        else:
            self._print_line("/expect needs a reply. Send a message first.")

    def _add_attachment(self, path: Path) -> None:
        project = self._drafts.project
        if not project.target.accepts_attachments:
            self._print_line("Not attached: the target sends no files. Put {{ attachments }} in target.body.")
        elif not path.is_file() or path.stat().st_size > MAX_ATTACHMENT_BYTES:
            self._print_line(f"Not attached: {path} is not a file of at most {MAX_ATTACHMENT_BYTES // 10**6} MB.")
        else:
            self._attachments.append(describe_attachment(Path(relpath(path, project.root)).as_posix()))

    async def _click_button(self, session: AgentSession, label: str) -> None:
        buttons = self.turns[-1].buttons if self.turns and not self._is_session_new else []
        if button := find_button(buttons, label):
            await self._send_message(session, button.label, button)
        else:
            self._print_line(
                f'There is no button "{label}". {format_suggestion(label, [item.label for item in buttons])}'
            )

    async def _send_message(self, session: AgentSession, message: str, button: Button | None = None) -> None:
        attachments, self._attachments = ([], self._attachments) if button else (self._attachments, [])
        # Appended first, so that a message that causes an error is saved too.
        self.turns.append(self._create_turn(user=message, attachments=attachments, clicked=bool(button)))
        message = self._drafts.project.redactor.restore_text(message)
        reply = await session.send_message(message, attachments=attachments, button=button)
        self._append_reply(self.turns.pop(), reply)

    def _create_turn(self, **fields: Any) -> Turn:
        turn = Turn(number=self.turns[-1].number + 1 if self.turns else 1, new_session=self._is_session_new, **fields)
        self._is_session_new = False
        return turn

    def _append_reply(self, turn: Turn, reply: Reply) -> None:
        self.turns.append(Turn(**dict(turn) | dict(reply)))
        for call in reply.tools or ():
            self._print_line(f"  (calls {call.name})")
        self._print_line(f"agent> {reply.text}")


@contextmanager
def _open_session(project: Project, options: RunOptions, runner: asyncio.Runner) -> Iterator[AgentSession]:
    stack = AsyncExitStack()
    try:
        attempt_runner = runner.run(stack.enter_async_context(open_runner(project, options)))
        yield runner.run(stack.enter_async_context(attempt_runner.target.open_session()))
    finally:
        runner.run(stack.aclose())
