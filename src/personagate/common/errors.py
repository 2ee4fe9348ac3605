"""Exceptions that reach the user as a message and an exit code, never as a traceback."""


class PersonagateError(Exception):
    """Base class of expected errors. The message states the location, the cause and the fix."""

    exit_code = 2


class SetupError(PersonagateError):
    """The configuration, environment or input is invalid, so no decision is possible."""


class IncompleteError(PersonagateError):
    """The operation stopped early. Completed work is saved."""

    exit_code = 3


class BudgetExhaustedError(IncompleteError):
    """The next model call would exceed the budget."""


class ServiceUnavailableError(IncompleteError):
    """The agent or a model provider fails every request."""


class ModelUnavailableError(ServiceUnavailableError):
    """A model provider fails every request. Work that needs no model can continue."""
