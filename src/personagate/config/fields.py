"""The base model and field types of all YAML that users write."""

import json
import re
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin, override

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
lazy import jsonpath_rfc9535

from personagate.common.text import UnquotedScalar, map_strings

_JSON_LITERAL = re.compile(r"true|false|null|-?(0|[1-9]\d{0,17})(\.\d+)?", re.IGNORECASE | re.ASCII)


def _parse_scalar(text: str) -> Any:
    if isinstance(text, UnquotedScalar) and _JSON_LITERAL.fullmatch(text):
        return json.loads(text.lower())
    return str(text)


def normalize_keyword(value: Any) -> Any:
    """Return a string `value` stripped and in lower case, and any other value unchanged."""
    return value.strip().lower() if isinstance(value, str) else value


def ensure_list(value: Any) -> Any:
    """Return `value` if it is a list, otherwise a list that contains it."""
    return value if isinstance(value, list) else [value]


def expand_shorthand(key: str) -> BeforeValidator:
    """Return a validator that reads a bare string as the mapping `{key: string}`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def _reject_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("the value is empty. Write some text, or remove the key")
    return text


@lru_cache(maxsize=1024)
def compile_json_path(path: str) -> jsonpath_rfc9535.JSONPathQuery:
    """Compile `path` as an RFC 9535 query. Raise ValueError if it is invalid."""
    try:
        return jsonpath_rfc9535.compile(path)
    except (jsonpath_rfc9535.JSONPathError, RecursionError) as error:
        raise ValueError(f'"{path}" is not a JSONPath ({error}). Write it like $.reply') from None


def _validate_json_path(path: str) -> str:
    compile_json_path(path)
    return path


AS_LIST = BeforeValidator(ensure_list)
AS_KEYWORD = BeforeValidator(normalize_keyword)
Text = Annotated[str, AfterValidator(_reject_blank)]
TextList = Annotated[list[Text], AS_LIST]
# Unquoted true, false, null and plain numbers take their JSON types; no, 007 and 12:30 stay strings.
JsonData = Annotated[Any, BeforeValidator(lambda value: map_strings(value, _parse_scalar))]
JsonPath = Annotated[str, AfterValidator(_validate_json_path)]
Rate = Annotated[float, Field(ge=0, le=1)]
Severity = Annotated[Literal["minor", "major", "critical"], AS_KEYWORD]


def _accepts_text(annotation: Any) -> bool:
    if get_origin(annotation) in (Annotated, Union):
        return any(map(_accepts_text, get_args(annotation)))
    return annotation in (str, Any)


@cache
def _get_non_text_keys(model: type[BaseModel]) -> frozenset[str]:
    fields = model.model_fields.items()
    return frozenset(field.alias or name for name, field in fields if not _accepts_text(field.annotation))


class ConfigModel(BaseModel):
    """A mapping in a user's file. Field descriptions become the JSON Schema and the settings reference.

    An aliased field is validated by its alias only, so that each YAML key has one spelling.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False, serialize_by_alias=True
    )

    @override
    def __copy__(self) -> Self:
        """Copy only the fields, so that `model_copy(update=...)` cannot keep a stale cached property."""
        copied = super().__copy__()
        for name in copied.__dict__.keys() - type(self).model_fields.keys():
            del copied.__dict__[name]
        return copied

    @model_validator(mode="before")
    @classmethod
    def _drop_null_values(cls, data: Any) -> Any:
        """Let a null value select the default, except in text fields, where "null" is ordinary text."""
        if not isinstance(data, dict):
            return data
        keys = _get_non_text_keys(cls)
        return {key: value for key, value in data.items() if not (key in keys and value in (None, "null", "~"))}
