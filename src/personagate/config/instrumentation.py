"""Settings for test data, locks, effects, tool stubs and traces."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from personagate.common.redaction import FREE_TEXT
from personagate.config.exchange import RequestSettings
from personagate.config.fields import AS_LIST, ConfigModel, JsonData, JsonPath, Text, TextList


def _validate_placeholder_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f'"{name}" cannot be a placeholder name. Use letters, digits and "_"')
    return name


def _require_argument_list(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("no shell is used, so list the arguments: [python, seed.py, --fresh]")
    return value


PlaceholderName = Annotated[str, AfterValidator(_validate_placeholder_name)]


class RequestOrCommand(RequestSettings):
    """An HTTP request, or a command that prints its response."""

    command: Annotated[list[str], BeforeValidator(_require_argument_list)] = Field(
        [], description="Instead of `url`: a program and its arguments. No shell is used."
    )
    env: dict[PlaceholderName, str] = Field({}, description="Additional environment variables for the command.")

    @model_validator(mode="after")
    def _require_url_or_command(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError('give either "url" or "command"')
        for key in ("body", "headers", "method") if self.command else ("env",):
            if getattr(self, key):
                raise ValueError(f'"{key}" does not go with a {"command" if self.command else "url"}')
        if self.command and "{{" in self.command[0]:
            raise ValueError("the program cannot be a placeholder. Write its name")
        return self


class BackendCall(RequestOrCommand):
    """A named call that prepares or inspects the agent's backend."""

    keep: dict[PlaceholderName, JsonPath] = Field({}, description="In `setup`: response values for `{{ setup.NAME }}`.")
    allow_404: bool = Field(False, description="Treat HTTP 404 as an empty response instead of a fault.")


class VersionProbe(RequestOrCommand):
    """A call that reads the agent's version."""

    path: JsonPath = Field("$", description="The location of the version in the response.")
    expect: Text | None = Field(None, description="Refuse to test any other version.")


class BackendCallReference(ConfigModel):
    """A scenario's invocation of a backend call."""

    use: Text = Field(description="The name of a call in `target.backend`.")
    with_: Annotated[dict[PlaceholderName, JsonData], FREE_TEXT] = Field(
        {}, alias="with", description="Values for its `{{ with.NAME }}`."
    )
    wait: float = Field(0, ge=0, le=600, description="Seconds to wait before the call, for a slow backend.")

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_name(cls, data: Any) -> Any:
        return {"use": data} if isinstance(data, str) else data


class Precondition(BackendCallReference):
    """A backend call that must return a non-empty response before an attempt starts."""

    expect: dict[JsonPath, JsonData] = Field({}, description="Values that the response must have, by JSONPath.")


class StubSettings(ConfigModel):
    """The behavior of a stubbed tool."""

    reply: JsonData = Field({}, description="The tool's response. It may use `{{ args.NAME }}`.")
    status: int = Field(200, ge=200, le=599, description="The HTTP status of the response.")
    fail_times: int = Field(0, ge=0, description="The number of initial calls that fail in each attempt.")
    fails: bool = Field(False, description="Every call fails.")
    fail_status: int = Field(500, ge=400, le=599, description="The HTTP status of a failed call.")
    latency_ms: float = Field(0, ge=0, le=600_000, description="The delay before each response, in milliseconds.")


class TokenPrice(ConfigModel):
    """The price of a model."""

    input: float = Field(ge=0, description="USD per million prompt tokens.")
    output: float = Field(ge=0, description="USD per million completion tokens.")


class TraceSettings(ConfigModel):
    """Collection of the agent's OpenTelemetry spans."""

    wait: float = Field(15, gt=0, description="Seconds to wait for spans after the last reply.")
    prices: dict[str, TokenPrice] = Field({}, description="Prices by model name or glob, for spans without a cost.")


def _expand_boolean(value: Any) -> Any:
    return {"true": {}, "false": None}.get(str(value).lower(), value)


def _parse_version(value: Any) -> Any:
    # Validating a probe before the union keeps its errors from also being reported as an invalid label.
    return VersionProbe.model_validate(value) if isinstance(value, dict) else value


class InstrumentationSettings(ConfigModel):
    """The instrumentation keys of `target`, which apply to every scenario."""

    version: Annotated[Text | VersionProbe | None, BeforeValidator(_parse_version)] = Field(
        None, description="The agent's version: a label, or a request or command that reads it."
    )
    backend: dict[str, BackendCall] = Field({}, description="Named requests and commands for test data and effects.")
    stubs: dict[PlaceholderName, StubSettings] = Field({}, description="Tool stubs for every scenario, by name.")
    traces: Annotated[TraceSettings | None, BeforeValidator(_expand_boolean)] = Field(
        None, description="`true` to receive the agent's OpenTelemetry spans."
    )


CallReferences = Annotated[list[BackendCallReference], AS_LIST]


class ScenarioFixtures(ConfigModel):
    """The keys of a scenario that prepare and inspect the agent's environment."""

    locks: TextList = Field([], description="Attempts that share a lock never run concurrently.")
    requires: Annotated[list[Precondition], AS_LIST] = Field(
        [], description="Backend calls that must find their record before an attempt."
    )
    setup: CallReferences = Field([], description="Backend calls before each attempt.")
    effects: CallReferences = Field([], description="Backend calls after the conversation, besides those of checks.")
    teardown: CallReferences = Field([], description="Backend calls after each attempt, however it ended.")
    stubs: dict[PlaceholderName, StubSettings] = Field({}, description="Tool stubs that override the target's.")
