"""The evaluator for a user's own test function."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from personagate.common.errors import SetupError
from personagate.common.text import format_suggestion
from personagate.config.check import CheckTest
from personagate.config.user_modules import load_user_module
from personagate.scoring.checks.excerpts import extract_excerpt
from personagate.scoring.checks.observation import CheckContext, TurnObservation

_SIGNATURE_HINT = 'Write "def NAME(turn, transcript)", and return True, False or (False, "failure detail").'


def evaluate_python(test: CheckTest, context: CheckContext) -> Iterator[TurnObservation]:
    """Call the function `test.python` for each turn. Raise SetupError if it raises or returns an invalid value."""
    reference = str(test.python)
    function = load_check_function(reference, context.root)
    # The function gets a copy, so it cannot modify the input of other checks and of the judge.
    transcript = context.transcript.model_copy(deep=True)
    turn_copies = dict(zip(map(id, context.transcript.turns), transcript.turns, strict=True))
    for turn in context.turns:
        try:
            result = function(turn_copies.get(id(turn), turn), transcript)
        except (Exception, SystemExit) as error:
            raise SetupError(
                f"The check {reference} raised {extract_excerpt(repr(error))} on turn {turn.number} of "
                f'"{transcript.scenario}". Fix the function.'
            ) from None
        holds, detail = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
        if not isinstance(holds, bool):
            raise SetupError(f"The check {reference} returned {extract_excerpt(repr(result))}. {_SIGNATURE_HINT}")
        yield TurnObservation(holds, partial(extract_excerpt, str(detail) or f"{reference} returned {holds}"), False)


def load_check_function(reference: str, root: Path) -> Callable[..., Any]:
    """Return the function that `reference` (FILE.py:NAME, relative to `root`) names.

    Raises:
        SetupError: The file cannot be imported, or the function is missing, async or has the wrong signature.
    """
    file_name, _, function_name = reference.rpartition(":")
    path = root / file_name
    if not path.is_file():
        raise SetupError(
            f'The file "{file_name}" of the check {reference} does not exist. Paths are relative to {root}.'
        )
    try:
        module = load_user_module(path)
    except (Exception, SystemExit) as error:
        raise SetupError(f"{path}: importing the file raised {extract_excerpt(repr(error))}. Fix the file.") from None
    function: Callable[..., Any] | None = getattr(module, function_name, None)
    if not callable(function):
        names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        raise SetupError(f'{file_name} has no function "{function_name}". {format_suggestion(function_name, names)}')
    try:
        inspect.signature(function).bind("turn", "transcript")
    except TypeError, ValueError:
        raise SetupError(f"The check {reference} takes the wrong arguments. {_SIGNATURE_HINT}") from None
    if inspect.iscoroutinefunction(function):
        raise SetupError(f"The check {reference} cannot be async. {_SIGNATURE_HINT}")
    return function
