"""The input and the per-turn output of a test evaluator."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from personagate.config.check_fields import NumericRange
from personagate.records.transcript import Transcript, Turn


@dataclass(frozen=True, slots=True)
class TurnObservation:
    """The result of one test in one turn."""

    holds: bool | None  # None if the turn does not expose the test's input
    describe: Callable[[], str]  # returns a clause such as 'the agent said "no"'; deferred, since few are needed
    final: bool | None = None  # whether the rest of a truncated reply is irrelevant; defaults to `holds`
    quote: Callable[[], str] = str  # returns the matched words

    @classmethod
    def from_monotonic(cls, value: float, limits: NumericRange, describe: Callable[[], str]) -> TurnObservation:
        """Compare `limits` with a count or size, which could only have increased had the conversation continued."""
        holds = limits.is_in_range(value)
        return cls(holds, describe, limits.is_above_maximum(value) or (holds and limits.is_in_range(inf)))

    @property
    def is_final(self) -> bool:
        return bool(self.holds) if self.final is None else self.final


@dataclass
class CheckContext:
    """The transcript under one check, and the inputs that the check has requested from it."""

    transcript: Transcript
    turns: list[Turn]  # the turns that have a reply
    root: Path
    require_all_values: bool = False  # if a path selects several values, all must match
    available_inputs: dict[str, bool] = field(default_factory=dict)

    def require_input(self, name: str, *, available: bool) -> bool:
        """Record that the check reads the input `name`, and return `available`."""
        self.available_inputs[name] = available or self.available_inputs.get(name, False)
        return available
