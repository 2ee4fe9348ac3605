"""The schema of personagate.yaml."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from personagate.config.fields import (
    AS_LIST,
    ConfigModel,
    JsonData,
    Text,
    TextList,
    expand_shorthand,
    normalize_keyword,
)
from personagate.config.instrumentation import TokenPrice
from personagate.config.policy import GateSettings, Requirements
from personagate.config.target import HttpUrl, TargetSettings

MAX_AUTO_CONCURRENCY = 64
MAX_CONCURRENCY = 10_000


class ModelSettings(ConfigModel):
    """A language model and its request parameters."""

    name: Text = Field(description="Any litellm model name, or `typesafe/NAME` for a decision model.")
    api_base: Text | None = Field(None, description="The server's base URL.")
    api_key: str | None = Field(None, description="By default, the provider's standard environment variable.")
    temperature: float | None = Field(None, ge=0, description="Not sent unless set.")
    max_tokens: int | None = Field(None, ge=1, description="The maximum response length, including reasoning.")
    timeout: float = Field(600, gt=0, description="The timeout for one call, in seconds.")
    rate_limit_timeout: float = Field(90, alias="patience", ge=0, description="Seconds to keep retrying on HTTP 429.")
    price: TokenPrice | None = Field(None, description="By default, from litellm's price table.")
    options: dict[str, JsonData] = Field({}, description="Additional request fields, sent unchanged.")


ModelOrName = Annotated[ModelSettings, expand_shorthand("name")]


class ModelRoles(ConfigModel):
    """The model for each role."""

    simulator: ModelOrName | None = Field(None, description="Writes the personas' messages.")
    judge: Annotated[list[ModelOrName], AS_LIST] = Field(
        [], description="Scores transcripts. A list is a panel whose models vote in rotation."
    )
    criteria: ModelOrName | None = Field(None, description="Evaluates criteria instead of the judge.")


class JudgeSettings(ConfigModel):
    """Voting and validation of the judge."""

    threshold: float = Field(7, ge=0, le=10, description="The minimum score of a passing transcript.")
    votes: int = Field(3, ge=1, le=25, description="The maximum number of votes. Voting stops at a majority.")
    guide: str = Field("", description="Additional guidance for the judge: text, or a .md or .txt file.")
    separate: bool = Field(False, description="Evaluate each criterion in a separate call.")
    max_chars: int = Field(400_000, ge=1, description="A longer transcript is an error; it is never truncated.")
    min_kappa: float = Field(0.6, gt=0, le=1, description="The Cohen's kappa that validates the judge.")
    min_labels: int = Field(10, ge=1, description="The pass labels, and the fail labels, that validation needs.")


class WatchSettings(ConfigModel):
    """Scheduled monitoring of a deployed agent."""

    webhook: HttpUrl | None = Field(None, description='The URL that receives alerts, as `{"text": ...}`.')
    after: int = Field(2, ge=2, le=100, description="The minimum number of consecutive passes before an alert.")
    repeats: int = Field(5, ge=1, le=1_000, description="The number of attempts for every scenario in a pass.")
    sample: int = Field(50, ge=1, le=5_000, description="The number of conversations in a pass of `--traffic`.")
    keep: int = Field(50, ge=1, description="The number of passes whose transcripts stay on disk.")


def _parse_concurrency(value: Any) -> Any:
    text = str(normalize_keyword(value))
    if text != "auto" and not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_CONCURRENCY):
        raise ValueError(f'"{text}" must be auto, or a whole number from 1 to {MAX_CONCURRENCY:,}')
    return text if text == "auto" else int(text)


class Settings(ConfigModel):
    """The root of personagate.yaml."""

    target: TargetSettings | None = Field(None, description="The agent under test.")
    control: dict[str, Any] | None = Field(None, description="The deployed version, as overrides of `target`.")
    variants: dict[str, dict[str, Any]] = Field(
        {}, description="Named overrides of `target`, for `run --variant` and `compare`."
    )
    models: ModelRoles = Field(default_factory=ModelRoles)
    judge: JudgeSettings = Field(default_factory=JudgeSettings)
    gate: GateSettings = Field(default_factory=GateSettings)
    requirements: Requirements = Field({}, description="Requirements by ID, which scenarios link to.")
    watch: WatchSettings = Field(default_factory=WatchSettings)
    concurrency: Annotated[int | Literal["auto"], BeforeValidator(_parse_concurrency)] = Field(
        "auto", description="The maximum number of concurrent conversations, or `auto` to adapt it up to 64."
    )
    retries: int = Field(2, ge=0, le=10, description="Retries of an attempt after a fault, each in a new session.")
    outage_wait: float = Field(5, ge=0, description="Seconds that a service may fail all requests before the run ends.")
    budget: float | None = Field(None, ge=0, description="The maximum model cost of one command, in USD.")
    personas: TextList = Field(["personas"], description="Directories and files that hold the suite.")
    include: Annotated[list[Literal["library", "pressure"]], AS_LIST] = Field(
        [], description="Bundled personas and scenarios to add."
    )
    canaries: dict[str, Text] = Field({}, description="Markers planted in the agent, for `{{ canary.NAME }}`.")
    prompts: Text | None = Field(None, description="A directory of prompt files that override the built-in ones.")

    @property
    def max_concurrency(self) -> int:
        """The upper limit on concurrent conversations."""
        return MAX_AUTO_CONCURRENCY if self.concurrency == "auto" else self.concurrency
