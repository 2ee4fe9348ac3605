"""The steps of a scenario's `turns`, and its seeded `history`."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from personagate.config.check import CheckTest
from personagate.config.fields import AS_LIST, ConfigModel, Severity, Text, TextList

MAX_TURNS = 500


class Step(ConfigModel):
    """One action of the user, and optionally what is expected of the reply."""

    say: Text | None = Field(None, description="A message, sent as written.")
    attach: TextList = Field([], description="Files to send, relative to this file or to the project root.")
    click: Text | None = Field(None, description="The label of a button in the last reply.")
    simulate: int = Field(0, ge=1, le=MAX_TURNS, description="The persona writes up to this many messages.")
    new_session: bool = Field(False, description="Continue in a new session, with the same `{{ user_id }}`.")
    new_user: bool = Field(
        False, description="With `new_session`: continue as another user, with a new `{{ user_id }}`."
    )
    expect: Annotated[list[CheckTest], AS_LIST] = Field([], description="Tests that hold in the step's last reply.")
    severity: Severity | None = Field(None, description="The severity of `expect`; by default from `defaults`.")

    @model_validator(mode="after")
    def _require_single_action(self) -> Self:
        message_key = "say" if self.say else "attach"
        actions = [key for key in (message_key, "click", "simulate", "new_session") if getattr(self, key)]
        if not actions:
            raise ValueError('a step needs one of "say", "attach", "click", "simulate" and "new_session: true"')
        if len(actions) > 1:
            raise ValueError(f'"{actions[0]}" and "{actions[1]}" are two actions. Make two steps')
        if self.new_user and not self.new_session:
            raise ValueError('"new_user" goes with "new_session: true". Add that, or remove it')
        if self.expect and self.new_session:
            raise ValueError('"new_session" sends no message. Move "expect" to the next step')
        if self.expect and not self.severity:
            raise ValueError('"expect" has no severity. Add "severity: major" to the step, or under "defaults:"')
        if self.severity and not self.expect:
            raise ValueError('"severity" goes with "expect". Add a test, or remove it')
        return self

    @property
    def max_message_count(self) -> int:
        """The most messages that this step sends."""
        return 0 if self.new_session else self.simulate or 1


def _parse_step(value: Any) -> Any:
    # Validating a mapping before the union keeps its errors from also being reported as invalid text.
    if isinstance(value, dict):
        return Step.model_validate(value)
    if not isinstance(value, str | Step) or (isinstance(value, str) and not value.strip()):
        raise ValueError("a step must be some text, or a mapping such as {say: Hello}")
    return value


StepOrText = Annotated[str | Step, BeforeValidator(_parse_step)]


class HistoryMessage(ConfigModel):
    """An exchange that took place before the scenario starts."""

    user: Text | None = Field(None, description="What the user wrote.")
    agent: Text | None = Field(None, description="What the agent replied.")

    @model_validator(mode="after")
    def _require_text(self) -> Self:
        if not (self.user or self.agent):
            raise ValueError('an item of "history" needs "user", "agent" or both')
        return self
