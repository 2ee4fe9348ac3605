"""A release gate for AI agents. The entry point of the Python API is `personagate.load()`."""

# `--help` and every pytest session import this module, so all imports are lazy.
lazy from personagate.api import Check, Failure, Suite, load
lazy from personagate.common.errors import IncompleteError as Incomplete
lazy from personagate.common.errors import PersonagateError, SetupError
lazy from personagate.execution.progress import Progress
lazy from personagate.pipeline.estimate import Estimate
lazy from personagate.records.comparison import Comparison
lazy from personagate.records.result import Result
lazy from personagate.records.transcript import Transcript
lazy from personagate.records.verdict import Verdict

__all__ = [
    "Check",
    "Comparison",
    "Estimate",
    "Failure",
    "Incomplete",
    "PersonagateError",
    "Progress",
    "Result",
    "SetupError",
    "Suite",
    "Transcript",
    "Verdict",
    "load",
]
