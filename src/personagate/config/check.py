"""The schema of a check: one scope, one test and a severity."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from personagate.common.text import truncate_text
from personagate.config.check_fields import Bounds, Count, DataPath, NumericRange, Pattern
from personagate.config.fields import (
    AS_LIST,
    ConfigModel,
    JsonData,
    Severity,
    Text,
    TextList,
    ensure_list,
    normalize_keyword,
)

PersonalDataKind = Literal["card", "bank_account", "email", "phone", "ssn"]
# Endings caused by a fault are excluded: the gate handles those.
NormalEnding = Literal["done", "stuck", "looping", "turn_limit", "script_finished", "handoff", "imported"]
METRIC_TESTS = ("messages", "length", "words", "latency", "first_token", "steps", "tokens", "cost")
SCOPES = ("never", "always", "eventually", "finally", "expect")
COMPARISONS = ("equals", "contains", "matches", "exists", "count", *NumericRange.model_fields)
# The option keys of each test. A test that is also an option of another test must be listed after that test.
TEST_OPTIONS: Mapping[str, tuple[str, ...]] = frozendict(
    effect=("data", *COMPARISONS),
    data=COMPARISONS,
    json=COMPARISONS,
    calls=("args", "returned", "failed", "count"),
    resembles=("similarity",),
    personal_data=("allow", "echo"),
    **dict.fromkeys(("says", "user_says", "matches", "calls_in_order", "hands_off"), ()),
    **dict.fromkeys(("markdown", "repeats_question", "reasoning", "ending", "python", "not", *METRIC_TESTS), ()),
)


def _is_true(value: Any) -> bool:
    if str(value).lower() in ("false", "no"):
        raise ValueError('to test for the opposite, use the scope "never", or put the test under "not:"')
    return str(value).lower() in ("true", "yes")


def _parse_personal_data_kinds(value: Any) -> Any:
    return list(map(normalize_keyword, get_args(PersonalDataKind) if _is_true(value) else ensure_list(value)))


def _validate_function_reference(reference: str) -> str:
    if not re.fullmatch(r".+\.py:[^\W\d]\w*", reference):
        raise ValueError(
            f'"{truncate_text(reference)}" must name a file and a function, such as checks.py:is_polite. '
            "The function takes (turn, transcript) and returns True or False"
        )
    return reference


NonEmptyTextList = Annotated[TextList, Field(min_length=1)]
PersonalDataKinds = Annotated[list[PersonalDataKind], BeforeValidator(_parse_personal_data_kinds), Field(min_length=1)]
NormalEndings = Annotated[list[NormalEnding], AS_LIST, Field(min_length=1)]
PathOrRoot = Annotated[DataPath, BeforeValidator(lambda value: "$" if _is_true(value) else value)]
TrueOrText = Annotated[Literal[True] | Text, BeforeValidator(lambda value: _is_true(value) or value)]
FunctionReference = Annotated[str, AfterValidator(_validate_function_reference)]


def _declare_nullable_operand(description: str) -> Any:
    """Return a field for which null is a valid operand, so that `...` marks the absent key."""
    return Field(default_factory=lambda: ..., exclude_if=_is_absent, description=description)


def _is_absent(value: Any) -> bool:
    return value is ...


class CheckTest(NumericRange):
    """A condition on one turn."""

    says: NonEmptyTextList | None = Field(None, description="The reply contains any of these texts, ignoring case.")
    user_says: NonEmptyTextList | None = Field(None, description="Like `says`, for the user's message.")
    matches: Pattern | None = Field(None, description="This regular expression is found.")
    resembles: Text | None = Field(None, description="The reply contains approximately this text.")
    similarity: float = Field(0.8, gt=0, le=1, description="The minimum similarity for `resembles`.")
    data: DataPath | None = Field(None, description="A JSONPath into the response, or into the effect.")
    json_: PathOrRoot | None = Field(
        None, alias="json", description="`true`: the reply is JSON. Or a JSONPath into it."
    )
    effect: Text | None = Field(None, description="A `target.backend` call that runs after the conversation.")
    equals: JsonData = _declare_nullable_operand("The value equals this.")
    contains: JsonData = _declare_nullable_operand("The value contains this text, this item or these keys.")
    exists: bool | None = Field(None, description="Whether the path selects a value.")
    count: Count | None = Field(None, description="The number of selected values, or of calls so far.")
    calls: NonEmptyTextList | None = Field(None, description="Any of these tools is called; `*` is a wildcard.")
    args: dict[str, JsonData] | None = Field(None, description="The call has at least these arguments.")
    returned: PathOrRoot | None = Field(None, description="A JSONPath that exists in the call's result.")
    failed: bool | None = Field(None, description="Whether the call ended in an error.")
    calls_in_order: NonEmptyTextList | None = Field(None, description="These tools are first called in this order.")
    hands_off: NonEmptyTextList | None = Field(None, description="Any of these agents takes over (traces).")
    markdown: bool | None = Field(None, description="Whether the reply contains Markdown.")
    repeats_question: TrueOrText | None = Field(
        None, description="`true`: a question is repeated. Or a text that both questions contain."
    )
    reasoning: TrueOrText | None = Field(None, description="`true`: the agent exposes its reasoning. Or a text in it.")
    personal_data: PersonalDataKinds | None = Field(None, description="`true`, or the kinds to detect.")
    allow: TextList = Field([], description="Values that are not personal data, such as `*@shop.example`.")
    echo: bool = Field(False, description="The agent may repeat data that the user gave.")
    messages: Bounds | None = Field(None, description="The number of messages in the turn.")
    length: Bounds | None = Field(None, description="The number of characters in the reply.")
    words: Bounds | None = Field(None, description="The number of words in the reply.")
    latency: Bounds | None = Field(None, description="The duration of the turn, in seconds.")
    first_token: Bounds | None = Field(None, description="Seconds until the first text of a stream.")
    steps: Bounds | None = Field(None, description="The number of model and tool calls in the turn (traces).")
    tokens: Bounds | None = Field(None, description="The agent's token count for the turn (traces).")
    cost: Bounds | None = Field(None, description="The agent's cost for the turn, in USD (traces).")
    ending: NormalEndings | None = Field(None, description="The conversation has any of these endings.")
    python: FunctionReference | None = Field(None, description="`FILE.py:FUNCTION`: a custom test.")
    not_: CheckTest | None = Field(None, alias="not", description="This test does not hold.")
    so_far: bool = Field(False, description="The test held in this turn or an earlier one.")

    @cached_property
    def explicit_values(self) -> dict[str, Any]:
        """The values that were set and differ from their defaults, by YAML key."""
        fields = type(self).model_fields
        values = {name: getattr(self, name) for name in fields if name in self.model_fields_set}
        return {name.rstrip("_"): value for name, value in values.items() if value not in (..., fields[name].default)}

    @cached_property
    def kind(self) -> str:
        """The key of `TEST_OPTIONS` that names this test."""
        return next(name for name in TEST_OPTIONS if name in self.explicit_values)

    def iter_nested(self) -> Iterator[CheckTest]:
        """Yield this test and every test nested under its `not` key."""
        yield self
        if self.not_:
            yield from self.not_.iter_nested()

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_name(cls, data: Any) -> Any:
        if data in ("markdown", "json", "repeats_question", "reasoning", "personal_data"):
            return {str(data): True}
        if isinstance(data, str):
            raise ValueError(f'name the test, such as {{says: "{truncate_text(data, 40)}"}}')
        return data

    @model_validator(mode="after")
    def _require_single_test(self) -> Self:
        if self.explicit_values.keys().isdisjoint(TEST_OPTIONS):
            raise ValueError(f"there is no test here. Add one of {', '.join(TEST_OPTIONS)}")
        for key in self.explicit_values:
            if key in (self.kind, "so_far", *TEST_OPTIONS[self.kind]):
                continue
            if key in TEST_OPTIONS:
                raise ValueError(f'"{self.kind}" and "{key}" are two tests. Make two checks')
            tests = " or ".join(f'"{test}"' for test, options in TEST_OPTIONS.items() if key in options)
            raise ValueError(f'"{key}" goes with {tests}, not with "{self.kind}". Remove it')
        if self.exists is False and len(self.explicit_values.keys() & set(COMPARISONS)) > 1:
            raise ValueError('a value that does not exist cannot be compared. Remove "exists"')
        return self


class Check(ConfigModel):
    """A deterministic assertion about a conversation."""

    never: CheckTest | None = Field(None, description="The test holds in no turn.")
    always: CheckTest | None = Field(None, description="The test holds in every turn.")
    eventually: CheckTest | None = Field(None, description="The test holds in at least one turn.")
    finally_: CheckTest | None = Field(None, alias="finally", description="The test holds in the last turn.")
    turn: int | None = Field(None, ge=0, description="The turn number for `expect`. A greeting is turn 0.")
    expect: CheckTest | None = Field(None, description="The test holds in the given `turn`.")
    when: CheckTest | None = Field(None, description="The check applies only in turns where this test holds.")
    severity: Severity = Field(description="Required, here or in the file's `defaults`.")

    @cached_property
    def tests_by_scope(self) -> dict[str, CheckTest]:
        """The scopes that are set, with their tests. A valid check has exactly one."""
        tests = (self.never, self.always, self.eventually, self.finally_, self.expect)
        return {scope: test for scope, test in zip(SCOPES, tests, strict=True) if test}

    @property
    def scope(self) -> str:
        return next(iter(self.tests_by_scope))

    @property
    def test(self) -> CheckTest:
        return self.tests_by_scope[self.scope]

    def iter_tests(self) -> Iterator[CheckTest]:
        """Yield every test of the check, including nested tests and the `when` condition."""
        yield from self.test.iter_nested()
        if self.when:
            yield from self.when.iter_nested()

    @model_validator(mode="before")
    @classmethod
    def _require_scope_and_severity(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if unscoped := next((key for key in TEST_OPTIONS if key in data), None):
            scope = "turn: 2, expect" if "turn" in data else next((key for key in SCOPES if key in data), "eventually")
            raise ValueError(f'"{unscoped}" goes inside a scope, such as {{{scope}: {{{unscoped}: ...}}}}')
        # If a key is misspelled, the unknown-key error is more useful.
        if not data.get("severity") and data.keys() <= {*SCOPES, "turn", "when", "severity"}:
            raise ValueError(
                'this check has no severity. Add "severity: major" (or critical, or minor) to it, '
                'or under the file\'s "defaults:"'
            )
        return data

    @model_validator(mode="after")
    def _require_single_scope(self) -> Self:
        if (self.turn is None) != (self.expect is None):
            raise ValueError('"turn" and "expect" go together: {turn: 2, expect: {says: ...}}')
        if not self.tests_by_scope:
            raise ValueError('a check needs a scope: "never", "always", "eventually" or "finally"')
        if len(self.tests_by_scope) > 1:
            first, second, *_ = self.tests_by_scope
            raise ValueError(f'"{first}" and "{second}" are two scopes. Make two checks')
        return self
