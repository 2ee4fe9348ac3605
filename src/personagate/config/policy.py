"""The `gate` and `requirements` sections: what blocks a release."""

from typing import Annotated, Literal

from pydantic import Field

from personagate.config.fields import AS_KEYWORD, AS_LIST, ConfigModel, Rate, Severity, Text, expand_shorthand

MAX_ATTEMPTS = 10_000


class GateSettings(ConfigModel):
    """The release policy."""

    blocking: Annotated[list[Severity], AS_LIST] = Field(
        ["critical", "major"], description="The severities that fail a transcript."
    )
    repeats: int = Field(5, ge=1, le=MAX_ATTEMPTS, description="The number of attempts for every scenario.")
    floor: Rate = Field(0.8, description="The minimum pass rate of a new scenario.")
    confirm: int = Field(
        80, ge=0, le=MAX_ATTEMPTS, description="The maximum attempts for a suspected regression; 0 disables them."
    )
    depth: int = Field(20, ge=0, le=MAX_ATTEMPTS, description="The attempts that a scenario needs in the baseline.")
    on_error: Annotated[Literal["auto", "allow", "block"], AS_KEYWORD] = Field(
        "auto", description="Which outages exit 0: only known ones (`auto`), all (`allow`) or none (`block`)."
    )
    false_block_rate: float = Field(
        0.05, gt=0, le=0.5, description="The upper bound on the probability of blocking an unchanged agent."
    )
    require_validated: bool = Field(False, description="Refuse to decide with an unvalidated judge.")


class Requirement(ConfigModel):
    """A product requirement that scenarios link to."""

    text: Text = Field(description="What the agent must do.")
    kind: Annotated[Literal["guardrail", "target"], AS_KEYWORD] = Field(
        "target", description="A guardrail must hold in every attempt, a target on average."
    )
    rate: Rate | None = Field(None, description="The minimum average pass rate of a target.")


Requirements = dict[str, Annotated[Requirement, expand_shorthand("text")]]
