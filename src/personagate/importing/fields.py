"""Resolves which field of an export serves which purpose, from options or from conventional names."""

import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple
lazy import ast

from personagate.common.text import format_suggestion, to_text, truncate_text
from personagate.importing.errors import InvalidRecordError
from personagate.records.messages.message import ROLES, SUPPLEMENTARY_KEYS, Role, resolve_role
from personagate.records.messages.parts import decode_json, normalize_name

type Grouping = Literal["field", "file", "record"]

_TIME_NAMES = "timestamp created_at sent_at datetime time date create_time created ts"
# Field names by purpose, in descending priority.
DEFAULT_NAMES = frozendict(
    messages="messages conversation conversations transcript dialogue dialog history turns traj "
    "chat_history utterances",
    conversation="conversation_id conversation conv_id chat_id thread_id dialogue_id dialog_id session_id ticket_id "
    "chat thread session ticket id",
    role="role speaker author_type sender_type sender author from direction who type event event_type actor_type",
    text="content text message body utterance message_text message_body value msg parts",
    order=f"sequence seq position message_index turn turn_number index {_TIME_NAMES}",
    time=_TIME_NAMES,
    date="date day",
    tool="tool_name tool name",
    # The two sides of a record that holds a complete exchange.
    user="user_message user_input user_query user_content user_text user_prompt query question prompt instruction "
    "input inputs request human user customer",
    agent="agent_response assistant_response bot_response ai_response agent_message assistant_message bot_message "
    "agent_reply bot_reply final_response response answer reply completion output outputs assistant bot ai agent "
    "reference chosen",
)
STRUCTURE_PURPOSES = ("messages", "role", "text", "user", "agent")
_WRAPPER_KEYS = ("parts", "message", "content", "kwargs", "data", "payload", "partial")
_STRUCTURED_KEYS = frozenset(map(normalize_name, (*SUPPLEMENTARY_KEYS, *_WRAPPER_KEYS)))
_PASS_LABELS = {"pass", "passed", "true", "yes", "y", "good", "ok", "success", "c", "correct"}
_FAIL_LABELS = {"fail", "failed", "false", "no", "n", "bad", "failure", "i", "incorrect"}
_EMPTY_LABELS = {"", "null", "none", "nan", "na", "n/a", "skip", "-"}
_BINARY_LABEL = re.compile(r"([01])([.,]0+)?(e\+?0+)?")


def decode_value(value: Any) -> Any:
    """Parse JSON text, or the Python literal that pandas and some tracers write in its place."""
    value = decode_json(value)
    if isinstance(value, str) and value.startswith(("{'", "[{'")):
        with (
            suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError),
            warnings.catch_warnings(action="ignore"),
        ):
            return json.loads(json.dumps(ast.literal_eval(value)))
    return value


def get_path_value(record: Any, path: str) -> Any:
    """Return the value at `path` in `record`, or None.

    Dots in `path` select nested keys and list indexes, inside JSON text too. A key may itself contain dots.
    """
    if type(record) is dict and path in record:
        return record[path]
    if isinstance(record := decode_value(record), list):
        record = {str(index): item for index, item in enumerate(record)}
    if not isinstance(record, dict):
        return None
    if path in record:
        return record[path]
    name = normalize_name(path)
    for key, value in record.items():
        if normalize_name(key) == name:
            return value
    for separator in re.finditer(r"\.", path):
        if (parent := get_path_value(record, path[: separator.start()])) is not None:
            return get_path_value(parent, path[separator.end() :])
    return None


def format_scalar(value: Any) -> str | None:
    """Return `value` as stripped text, or None if it is absent or blank."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas writes an integer column with missing values as 7.0.
    return None if value is None else to_text(value).strip() or None


class PlainLayout(NamedTuple):
    """The keys of a record that has only a role and a text to read. Most records do, and they take a fast path."""

    role_key: str
    text_key: str
    conversation_key: str | None
    has_order: bool


@dataclass(frozen=True)
class FieldMapping:
    """The field and role options of one import.

    Attributes:
        explicit_names: Field paths by purpose: "scenario", "goal", "label" or a key of `DEFAULT_NAMES`.
        user_roles: Additional role values that identify the user.
        agent_roles: Additional role values that identify the agent.
        file_order: Keep rows in file order, ignoring their timestamps and sequence numbers.
        ignored_roles: Role values whose messages are omitted.
        grouping: What makes a conversation out of rows: an ID field, the entire file, or each record.
    """

    explicit_names: Mapping[str, str] = frozendict()
    user_roles: Iterable[str] = ()
    agent_roles: Iterable[str] = ()
    file_order: bool = False
    ignored_roles: Iterable[str] = ()
    grouping: Grouping = "field"

    @cached_property
    def _roles(self) -> dict[str, Role | Literal["ignored"]]:
        groups: dict[Role | Literal["ignored"], Iterable[str]]
        groups = {"user": self.user_roles, "agent": self.agent_roles, "ignored": self.ignored_roles}
        return dict(ROLES) | {normalize_name(name): role for role, names in groups.items() for name in names}

    @cached_property
    def get_plain_layout(self) -> Callable[[tuple[str, ...]], PlainLayout | None]:
        """A cached function from a record's keys to its layout, or to None if it may be more than a plain message."""
        return lru_cache(maxsize=256)(self._compute_plain_layout)

    def _compute_plain_layout(self, keys: tuple[str, ...]) -> PlainLayout | None:
        role_key, text_key = self.resolve_name("role", keys) or "", self.resolve_name("text", keys) or ""
        if not (role_key and text_key and role_key in keys and text_key in keys):
            return None
        other_keys = {normalize_name(key) for key in keys if key not in (role_key, text_key)}
        if other_keys & _STRUCTURED_KEYS or self.explicit_names.keys() & {"user", "agent"}:
            return None
        conversation_key = self.resolve_name("conversation", keys)
        has_messages = any(key != conversation_key for key in list_default_names("messages", keys))
        has_order = bool(self.resolve_name("order", keys))
        return None if has_messages else PlainLayout(role_key, text_key, conversation_key, has_order)

    def resolve_role(self, name: str) -> Role | Literal["ignored"] | None:
        """Return the role that the options or the conventional names give to `name`, or None."""
        return self._roles.get(normalize_name(name)) or resolve_role(name)

    def resolve_name(self, purpose: str, keys: Iterable[str]) -> str | None:
        """Return the explicit field name for `purpose`, or else the best conventional name among `keys`."""
        if name := self.explicit_names.get(purpose):
            return name
        names = list_default_names(purpose, tuple(keys))
        return names[0] if names else None

    def get_value(self, purpose: str, record: Mapping[str, Any]) -> Any:
        """Return the value of the field that serves `purpose` in `record`, or None."""
        name = self.resolve_name(purpose, record)
        return get_path_value(record, name) if name else None

    def get_text(self, purpose: str, record: Mapping[str, Any]) -> str | None:
        """Return `get_value` as stripped text, or None if the field is absent or blank."""
        return format_scalar(self.get_value(purpose, record))

    def extract_metadata(self, record: Mapping[str, Any]) -> dict[str, str]:
        """Return the "scenario", "goal" and "label" of `record`. Raise InvalidRecordError for an unknown label."""
        if not self.explicit_names:
            return {}
        values = {purpose: self.get_text(purpose, record) for purpose in ("scenario", "goal")}
        values["label"] = _parse_label((self.get_text("label", record) or "").casefold())
        return {purpose: value for purpose, value in values.items() if value}

    def describe_missing(self, purpose: str, keys: Iterable[str]) -> str:
        """Return the error message for a record with `keys` that has no value for `purpose`."""
        if name := self.explicit_names.get(purpose):
            return f'--{purpose}-field "{name}" is missing or empty. {format_suggestion(name, keys)}'
        if name := self.resolve_name(purpose, keys):
            return f'the field "{name}" is empty. Add a value, or remove this record'
        available = truncate_text(", ".join(keys), 300) or "none"
        return f"no {purpose} field was found. Specify it with --{purpose}-field. Available fields: {available}."


@lru_cache(maxsize=1024)
def list_default_names(purpose: str, keys: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `keys` that are conventional names for `purpose`, in descending priority."""
    keys_by_name = {normalize_name(key): key for key in keys}
    candidates = map(normalize_name, DEFAULT_NAMES.get(purpose, "").split())
    return tuple(keys_by_name[name] for name in candidates if name in keys_by_name)


def _parse_label(label: str) -> str | None:
    if number := _BINARY_LABEL.fullmatch(label):
        return "pass" if number[1] == "1" else "fail"
    if label in _PASS_LABELS or label in _FAIL_LABELS:
        return "pass" if label in _PASS_LABELS else "fail"
    if label in _EMPTY_LABELS:
        return None
    raise InvalidRecordError(
        f'the label "{truncate_text(label, 40)}" is neither a pass nor a fail. '
        "Use pass or fail, yes or no, true or false, 1 or 0, or leave it empty"
    )
