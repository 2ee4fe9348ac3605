"""Orderly early termination of a run."""

from personagate.common.errors import (
    BudgetExhaustedError,
    IncompleteError,
    ModelUnavailableError,
    PersonagateError,
    ServiceUnavailableError,
    SetupError,
)
from personagate.config.scenario import Scenario
from personagate.records.manifest import StopReason

# These errors become a stop reason in the manifest. Others, such as a full disk, abort the command.
STOP_ERRORS = (SetupError, ServiceUnavailableError, BudgetExhaustedError)


def create_stop_reason(error: PersonagateError) -> StopReason:
    """Convert `error` to the form that the manifest stores. The message is not redacted."""
    match error:
        case BudgetExhaustedError():
            return StopReason(kind="budget", message=str(error))
        case ModelUnavailableError():
            return StopReason(kind="outage", message=str(error), source="model")
        case ServiceUnavailableError():
            return StopReason(kind="outage", message=str(error), source="agent")
        case IncompleteError():
            return StopReason(kind="interrupted", message=str(error))
    return StopReason(kind="setup", message=str(error))


class StopController:
    """Stop state shared by the tasks of one command.

    Attributes:
        error: The reason that the run will be incomplete, if any.
        is_halted: Whether scenarios that need no model must stop too.
    """

    def __init__(self) -> None:
        self.error: PersonagateError | None = None
        self.is_halted = False

    @property
    def reason(self) -> StopReason | None:
        return create_stop_reason(self.error) if self.error else None

    def request_stop(self, error: PersonagateError | None) -> None:
        """Stop the run because of `error`. None has no effect."""
        if error is None or self.is_halted:
            return
        # A model outage or an exhausted budget must not hide failures that model-free scenarios would find.
        self.is_halted = not isinstance(error, ModelUnavailableError | BudgetExhaustedError)
        # An outage can exit 0, so it never replaces another cause.
        if self.error is None or (self.is_halted and not isinstance(error, ServiceUnavailableError)):
            self.error = error

    def should_skip(self, scenario: Scenario) -> bool:
        """Return whether the stop applies to attempts of `scenario`."""
        return self.is_halted or (self.error is not None and (scenario.is_simulated or scenario.is_judged))

    def raise_if_stopped(self, scenario: Scenario) -> None:
        """Raise the stop error if it applies to attempts of `scenario`."""
        if self.error and self.should_skip(scenario):
            raise self.error
