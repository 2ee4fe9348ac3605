"""Base classes of the stored schemas, and parsing with a format version check."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from personagate.common.errors import SetupError

FORMAT_VERSION = 1  # of every record type that declares no later one
_LEADING_FORMAT = re.compile(rb'\s*\{\s*"format":\s*(\d{1,9})\s*,')


class RecordPart(BaseModel):
    """A model nested in a record. A field's alias, if it has one, is its stored key."""

    model_config = ConfigDict(defer_build=True, validate_by_name=True, validate_by_alias=True, serialize_by_alias=True)


class Record(RecordPart):
    """A top-level stored document. The default of `format` is the current format version of its type."""

    format: int = FORMAT_VERSION

    @classmethod
    def migrate_data(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert `data` from the older format `version` to the current one."""
        return data


class ModelUsage(RecordPart):
    """Totals over model calls. `usd` is None if the price of any call is unknown."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0

    def __add__(self, other: ModelUsage) -> ModelUsage:
        return ModelUsage(
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )

    def __sub__(self, other: ModelUsage) -> ModelUsage:
        return self + ModelUsage(**{name: value and -value for name, value in other})


def get_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format, with milliseconds."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def parse_record[R: Record](record_type: type[R], content: bytes | str, source: object) -> R:
    """Parse the JSON `content` as `record_type`. `source` identifies the input in error messages.

    Raises:
        SetupError: `content` is invalid, or has a newer format version than `record_type`.
    """
    current_version = record_type.model_fields["format"].default
    try:
        version = _extract_format_version(content)
        if version > current_version:
            raise SetupError(
                f"{source}: this file has format {version}, but this personagate reads up to {current_version}. "
                "Upgrade personagate."
            )
        if version < current_version and isinstance(data := json.loads(content), dict):
            return record_type.model_validate(record_type.migrate_data(data, version) | {"format": current_version})
        return record_type.model_validate_json(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        detail = " ".join([".".join(map(str, first_error["loc"])), first_error["msg"]]).strip()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:  # malformed older data
        detail = str(error)
    raise SetupError(
        f"{source}: this is not a readable {record_type.__name__.lower()} file ({detail}). "
        "Restore it from version control or a backup, or remove it."
    )


def _extract_format_version(content: bytes | str) -> int:
    # The version is written first, so only an edited file needs to be parsed twice.
    prefix = content[:64]
    if match := _LEADING_FORMAT.match(prefix if isinstance(prefix, bytes) else prefix.encode(errors="replace")):
        return int(match[1])
    try:
        return int(json.loads(content)["format"])
    except ValueError, LookupError, TypeError, RecursionError, OverflowError:
        return FORMAT_VERSION
