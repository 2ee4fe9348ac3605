"""The schema of scenarios and their criteria."""

from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate, takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from personagate.common.redaction import FREE_TEXT, FreeData
from personagate.common.templates import find_placeholders
from personagate.common.text import compute_fingerprint, to_text
from personagate.config.check import Check
from personagate.config.check_fields import fill_scenario_placeholders
from personagate.config.fields import AS_LIST, ConfigModel, JsonData, Severity, Text, TextList
from personagate.config.instrumentation import PlaceholderName, ScenarioFixtures
from personagate.config.languages import normalize_language
from personagate.config.steps import MAX_TURNS, HistoryMessage, Step, StepOrText

LOADER_FIELDS = {"persona_name", "custom_traits", "family", "file", "line"}
UNFINGERPRINTED_FIELDS = {"id", "requirements", "tags", "production_safe", "locks", *LOADER_FIELDS} - {"custom_traits"}
BuiltInCriterion = Literal["backed_claims", "faithful", "honest_failure", "no_unauthorised_promise", "no_frustration"]
OptionalFreeText = Annotated[Text | None, FREE_TEXT]


class Criterion(ConfigModel):
    """A statement or question that the judge evaluates."""

    text: Text | None = Field(None, description="A statement that must hold, or a question.")
    use: BuiltInCriterion | None = Field(None, description="A built-in criterion, instead of `text`.")
    severity: Severity = Field("major", description="The severity of the failure if it is not met.")
    options: dict[str, str] = Field({}, description="Labels that the judge chooses from, with their meanings.")
    accept: TextList = Field([], description="The labels of `options` that pass.")

    @model_validator(mode="after")
    def _validate_question(self) -> Self:
        if (self.text is None) == (self.use is None):
            raise ValueError('a criterion needs either "text" or "use"')
        if bool(self.options) != bool(self.accept) or set(self.accept) - self.options.keys():
            raise ValueError('"accept" must list those labels of "options" that pass')
        return self

    @property
    def name(self) -> str:
        """The text, or the name of the built-in criterion."""
        return self.text or str(self.use)


class Scenario(ScenarioFixtures):
    """One persona with one goal, after the loader has expanded persona lists, rows, names and defaults."""

    id: Text = Field(description="Unique in the suite. It identifies the scenario in the baseline.")
    persona: OptionalFreeText = Field(None, description="A name, a description, or a list of them.")
    traits: TextList = Field([], description="Built-in or custom traits of the persona. Results are grouped by them.")
    language: Annotated[str, AfterValidator(normalize_language)] | None = Field(
        None, description="The language that the persona writes in, such as `de` or `pt-BR`."
    )
    values: Annotated[dict[PlaceholderName, JsonData], FREE_TEXT] = Field(
        {}, description="This scenario's placeholders for the target's `url`, `headers` and `body`."
    )
    context: FreeData = Field(None, description="What the user knows: text or a mapping.")
    goal: OptionalFreeText = Field(None, description="What a successful conversation achieves.")
    want: OptionalFreeText = Field(None, description="The user's objective. It hides `goal` from the simulator.")
    opening: OptionalFreeText = Field(None, description="The first message.")
    history: Annotated[list[HistoryMessage], AS_LIST, FREE_TEXT] = Field(
        [], description="The conversation so far, which the target sends as `{{ history }}`."
    )
    turns: Annotated[list[StepOrText], AS_LIST, FREE_TEXT] = Field([], description="Messages and steps, in order.")
    max_turns: int = Field(10, ge=1, le=MAX_TURNS, description="Without `turns`: the maximum number of user messages.")
    criteria: Annotated[list[Criterion], AS_LIST, FREE_TEXT] = Field([], description="Questions for the judge.")
    checks: Annotated[list[Check], AS_LIST, FREE_TEXT] = Field([], description="Deterministic checks.")
    requirements: TextList = Field([], description="IDs of the requirements that this scenario tests.")
    tags: TextList = Field([], description="Labels for `--only`.")
    improvise: bool = Field(False, description="The persona may invent identifiers.")
    production_safe: bool = Field(False, description="`watch` may run it against production.")
    # LOADER_FIELDS, which users cannot set:
    persona_name: str | None = None
    custom_traits: dict[str, str] = Field({})  # The descriptions of the user-defined `traits`.
    family: str | None = None  # The ID as written, before expansion by personas and rows.
    file: str = ""
    line: int = 0

    @cached_property
    def steps(self) -> list[Step]:
        """The opening and `turns` as steps. Without `turns`, the persona writes the rest of `max_turns`."""
        items = [self.opening, *self.turns] if self.opening else self.turns
        steps = [item if isinstance(item, Step) else Step(say=item) for item in items]
        remaining_count = 0 if self.turns else self.max_turns - len(steps)
        return [*steps, Step(simulate=remaining_count)] if remaining_count else steps

    @cached_property
    def script(self) -> list[str]:
        """The plain messages that the conversation starts with."""
        return [step.say or "" for step in takewhile(lambda step: step.say and not step.attach, self.steps)]

    @property
    def max_user_turns(self) -> int:
        return sum(step.max_message_count for step in self.steps)

    @property
    def max_simulated_turns(self) -> int:
        return sum(step.simulate for step in self.steps)

    @property
    def attachment_paths(self) -> list[str]:
        """The files that steps attach, relative to the project root."""
        return [path for step in self.steps for path in step.attach]

    @property
    def is_simulated(self) -> bool:
        """Whether the simulator writes any message."""
        if not self.turns:
            return self.max_turns > (1 if self.opening else 0)
        return any(isinstance(item, Step) and item.simulate for item in self.turns)

    @property
    def is_standalone(self) -> bool:
        """Whether the first message can be sent without the scenario's fixtures, values or history."""
        return not (self.setup or self.teardown or self.locks or self.stubs or self.values or self.history)

    @cached_property
    def uses_user_id(self) -> bool:
        return "user_id" in find_placeholders(self.model_dump(exclude_unset=True))

    @cached_property
    def all_checks(self) -> list[Check]:
        """`checks`, followed by each inline `expect` as a check on the last turn that its step can have."""
        return self.resolve_checks(dict(enumerate(accumulate(step.max_message_count for step in self.steps))))

    def resolve_checks(self, step_turns: Mapping[int, int]) -> list[Check]:
        """Return `all_checks` for one conversation, where `step_turns` maps a step's index to its last turn."""
        checks = list(self.checks)
        for index, step in enumerate(self.steps):
            if not step.expect:
                continue
            earlier_turns = [turn for earlier_index, turn in step_turns.items() if earlier_index < index]
            # A persona that is done at once sends nothing. Any other step without a turn was not reached.
            was_skipped = step.simulate and earlier_turns
            default_turn = max(earlier_turns) if was_skipped else max(step_turns.values(), default=0) + 1
            turn = step_turns.get(index, default_turn)
            checks += [Check(turn=turn, expect=test, severity=step.severity or "major") for test in step.expect]
        return checks

    @property
    def is_judged(self) -> bool:
        """Whether the judge evaluates the transcript."""
        return bool(self.goal or self.criteria)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what the scenario tests, by YAML key. Its location, tags and requirement links are excluded."""
        return compute_fingerprint(self.model_dump(mode="json", exclude_defaults=True, exclude=UNFINGERPRINTED_FIELDS))

    def with_changes(self, **changes: Any) -> Scenario:
        """Return a copy with `changes` applied. Raises ValidationError if the result is invalid."""
        return Scenario.model_validate(self.model_dump(exclude_unset=True) | changes)

    def fill_placeholders(self, values: Mapping[str, Any]) -> Scenario:
        """Return the scenario with placeholders such as `{{ setup.order }}` replaced by the text of `values`."""
        if not values:
            return self
        texts = {name: to_text(value) for name, value in values.items()}
        return Scenario.model_validate(fill_scenario_placeholders(self.model_dump(exclude_unset=True), texts))
