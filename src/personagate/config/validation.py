"""Collects all errors in settings and scenario files, each with its file, line and likely fix."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from personagate.common.errors import SetupError
from personagate.common.text import format_count, format_suggestion, to_text, truncate_text
from personagate.config.scenario import LOADER_FIELDS, Scenario
from personagate.config.yaml_loader import YamlError, find_line_number, read_yaml

MAX_LISTED_ERRORS = 200
_EXPECTED_TYPES = frozendict(
    string_type="text. Put quotes around it",
    list_type='a list: [one, two], or one "- item" per line',
    dict_type='"key: value" pairs',
    model_type='"key: value" pairs',
    int_parsing="a whole number, such as 5",
    float_parsing="a plain number with a point for decimals, such as 0.8",
    bool_parsing="true or false",
)


class ErrorCollector:
    """Accumulates errors, so that one command reports all of them."""

    def __init__(self) -> None:
        # One line of YAML can expand into many rows, so each error names only the first scenario that has it.
        self._errors: dict[tuple[str, int, str], str] = {}

    def __len__(self) -> int:
        return len(self._errors)

    def add_error(self, file: str, line: int, message: str, scenario_id: str = "") -> None:
        """Record `message` at `file` and `line`, once. `scenario_id` names the expanded row that caused it."""
        sentence = message if message.endswith((".", "?")) else f"{message}."
        suffix = f' First seen in "{truncate_text(scenario_id)}".' if scenario_id else ""
        self._errors.setdefault((file, line, sentence), suffix)

    def read_documents(self, path: Path, file: str) -> list[Any]:
        """Return the YAML documents in `path`, and record its errors under the display name `file`."""
        errors: list[YamlError] = []
        documents = read_yaml(path, errors)
        for error in errors:
            self.add_error(file, error.line, str(error))
        return documents

    def validate_model[M: BaseModel](
        self, model: type[M], data: Any, file: str, line: int = 1, source: Any = None, scenario_id: str = ""
    ) -> M | None:
        """Return `data` validated as `model`, or record the errors and return None.

        Args:
            file: The file name in error messages.
            line: The line of an error whose key has no line number, or 0 if `file` is a command-line option.
            source: The parsed YAML that provides line numbers; by default `data`.
            scenario_id: As in `add_error`.
        """
        try:
            return model.model_validate(data)
        except ValidationError as failure:
            for error in failure.errors():
                error_line = find_line_number(data if source is None else source, error["loc"], line)
                self.add_error(file, error_line, _explain_error(model, error), scenario_id)
            return None

    def raise_if_errors(self) -> None:
        """Raise one SetupError that lists the recorded errors by file and line, if there are any."""
        if not self._errors:
            return
        errors = sorted(self._errors.items(), key=lambda error: error[0][:2])
        lines = [
            f"{file}:{line}: {message}{suffix}" if line else f"{file}: {message}{suffix}"
            for (file, line, message), suffix in errors[:MAX_LISTED_ERRORS]
        ]
        if len(errors) > MAX_LISTED_ERRORS:
            lines.append(f"... and {len(errors) - MAX_LISTED_ERRORS:,} more.")
        raise SetupError("\n".join([*lines, f"{format_count(len(errors), 'error')}. Nothing was run."]))


def _explain_error(model: type[BaseModel], error: ErrorDetails) -> str:
    # The location also lists union members and validators, whose names contain brackets.
    path = [key for key in error["loc"] if isinstance(key, str) and "[" not in key]
    name, actual = ".".join(path), truncate_text(to_text(error["input"]), 60)
    parent = f" in {'.'.join(path[:-1])}" if path[:-1] else ""
    match error["type"]:
        case "extra_forbidden":
            key = str(error["loc"][-1])
            return f'unknown key "{truncate_text(key)}"{parent}. {format_suggestion(key, _list_keys(model, path[:-1]))}'
        case "missing":
            return f'"{path[-1]}" is missing{parent}. Add it'
        case "value_error":
            return f"{name}: {error['ctx']['error']}" if name else str(error["ctx"]["error"])
        case "literal_error":
            return f'{name} cannot be "{actual}". Use {error["ctx"]["expected"]}'
    actual = "empty" if error["input"] is None else f'"{actual}"'
    if expected := _EXPECTED_TYPES.get(error["type"]):
        return f"{name or 'this'} is {actual}, but must be {expected}"
    return f"{name or 'this'} is {actual}: {error['msg'].replace('Input should', 'it must')}"


def _list_keys(model: type[BaseModel], path: Sequence[str]) -> list[str]:
    """Return the YAML keys of the model that is nested at `path` in `model`."""
    for key in path:
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        if key in fields:
            model = next(_iter_models(fields[key].annotation), model)
    keys = [field.alias or name for name, field in model.model_fields.items()]
    return sorted({*keys, "rows"} - LOADER_FIELDS) if model is Scenario else keys


def _iter_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _iter_models(argument)
