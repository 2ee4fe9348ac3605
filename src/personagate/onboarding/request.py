"""Converts the argument of `init`, a URL or a curl command, to `target` settings that contain no secrets."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from personagate.common.errors import SetupError
from personagate.config.environment import VARIABLE_PATTERN
from personagate.onboarding.curl import parse_curl_options
from personagate.target.responses.json_data import JsonDepthError, parse_json_or_text, replace_surrogates

type TargetData = dict[str, Any]  # the `target` section, before validation

MAX_REQUEST_LENGTH = 200_000
MESSAGE_FIELDS = ("message", "chatInput", "text", "input", "query", "question", "prompt")
SESSION_FIELD = re.compile(
    r"(session|conversation|thread|chat|context)[_-]?(id|key|token)?|sender|from|user[_-]?id", re.I
)
SESSION_HEADER = re.compile(r"([\w-]+-)?(session|conversation|thread|chat)[_-]?id", re.I)
_SECRET_FIELD = re.compile(r"auth(?!or$)|key|token(?!s)|secret|passw|credential|^sig|^code$", re.I)
_RANDOM_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.:~%+=-]{20,}")
_PUBLIC_HEADER = re.compile(r"accept(-language)?|content-type|user-agent|origin|.*-version", re.I)
# The HTTP client sets these itself, or they describe the browser from which the command was copied.
_IGNORED_HEADER = re.compile(
    r"host|content-length|connection|accept-encoding|priority|referer|sec-.*|traceparent", re.I
)


@dataclass
class TargetDraft:
    """`target` settings under construction. `variables` is the environment; `secrets` are new entries for .env."""

    variables: Mapping[str, str]
    target: TargetData = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)

    def store_secret(self, name: str, value: str) -> str:
        """Store `value` under an unused variable name derived from `name`, and return a ${...} reference to it."""
        value = re.sub(r"^\$([A-Z_][A-Z0-9_]*)$", r"${\1}", value.strip())
        if not value or VARIABLE_PATTERN.search(value) or "{{" in value:
            return value
        stem = "AGENT_" + re.sub(r"[^A-Z0-9]+", "_", name.upper()).removeprefix("X_")
        name, number = stem, 1
        while {**self.variables, **self.secrets}.get(name, value) != value:
            name = f"{stem}_{(number := number + 1)}"
        self.secrets[name] = value
        return f"${{{name}}}"

    def expand_variables(self, text: str) -> str:
        """Replace each ${NAME} in `text`. Raise SetupError if a variable is not set."""
        values = {**self.variables, **self.secrets}
        for name in VARIABLE_PATTERN.findall(text):
            if name not in values:
                raise SetupError(f"{name} is not set. Export it, or add {name}=... to .env.")
        return VARIABLE_PATTERN.sub(lambda match: values[match[1]].strip(), text)

    def add_header(self, line: str) -> None:
        """Add a "Name: value" header. The value is treated as a secret unless the header is known to be public."""
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon or not re.fullmatch(r"[\w-]+", name, re.ASCII):
            raise SetupError('A header is not written as "Name: value". Nothing was sent.')
        if name.lower() == "authorization" and " " in value:
            scheme, _, token = value.partition(" ")
            value = f"{scheme} {self.store_secret('token', token)}"
        elif SESSION_HEADER.fullmatch(name):
            value = value if "{{" in value else "{{ session }}"  # a fixed ID would make all attempts one session
        elif not _PUBLIC_HEADER.fullmatch(name):
            if _IGNORED_HEADER.fullmatch(name):
                return
            value = self.store_secret(name, value)
        self.target.setdefault("headers", {})[name] = value

    def add_basic_auth(self, credentials: str) -> None:
        """Add an Authorization header for `credentials`, which is "user:password"."""
        encoded = base64.b64encode(self.expand_variables(credentials).encode(errors="replace")).decode()
        self.add_header(f"Authorization: Basic {encoded}")

    def set_url(self, url: str) -> None:
        """Set `target.url`, adding a missing scheme and extracting credentials and tokens."""
        if "://" not in url and not url.startswith("$"):
            url = ("http://" if re.match(r"localhost|127\.|\[::1", url) else "https://") + url
        match = re.fullmatch(r"((?:http|ws)s?://)(?:([^/?#]*)@)?([^/?#\s]+)([^?#]*)(\?[^#]*)?(#.*)?", url, re.I)
        if not match:
            self.target["url"] = self.store_secret("url", url) if url.startswith("$") else url
            return
        scheme, credentials, host, path, query, _ = match.groups("")
        if credentials:
            self.add_basic_auth(unquote(credentials))
        # On many platforms, a random path segment is the only credential.
        segments = [self.store_secret("url_id", s) if _RANDOM_TOKEN.fullmatch(s) else s for s in path.split("/")]
        query = re.sub(
            r"([^?&=]+)=([^&]+)", lambda pair: f"{pair[1]}={self.parameterize_field(pair[1], pair[2])}", query
        )
        self.target["url"] = scheme + host + "/".join(segments) + query

    def parameterize_field(self, name: str, value: Any) -> Any:
        """Return `value` with session IDs replaced by placeholders, and secrets by variable references."""
        if isinstance(value, dict):
            return {key: self.parameterize_field(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.parameterize_field(name, item) for item in value]
        if not isinstance(value, str) or "{{" in value:
            return value
        if SESSION_FIELD.fullmatch(name) and " " not in value:
            return "{{ phone }}" if value.startswith("+") else "{{ session }}"
        if _SECRET_FIELD.search(name) or (name != "model" and _RANDOM_TOKEN.fullmatch(value)):
            return self.store_secret(name, value)
        return value


def parse_request(text: str, headers: Sequence[str], variables: Mapping[str, str]) -> TargetDraft:
    """Parse `text`, a URL or a curl command, and add `headers`. Raise SetupError for invalid input."""
    draft, text = TargetDraft(variables), replace_surrogates(text).removeprefix("\ufeff").strip().removeprefix("$ ")
    if not text:
        raise SetupError("No URL. Run: personagate init URL. Nothing was sent.")
    if len(text) > MAX_REQUEST_LENGTH:
        raise SetupError(f"The request is longer than {MAX_REQUEST_LENGTH:,} characters. Shorten its body.")
    if re.match(r"curl(\.exe)?\s", text, re.I):
        _apply_curl_options(draft, parse_curl_options(text))
    else:
        draft.set_url(text.strip("\"'<>"))
    for line in headers:
        draft.add_header(line)
    return draft


def _apply_curl_options(draft: TargetDraft, options: dict[str, list[str]]) -> None:
    data = "&".join(options["data"])
    if options["upload"] or data.startswith("@"):
        raise SetupError("The curl command sends a file or multipart form. Pass the body with -d.")
    urls = [url for url in options["url"] if "://" in url] or options["url"]
    if len(urls) != 1:
        raise SetupError("The curl command must have one URL. Check its quotes.")
    url, _, query = urls[0].partition("?")
    if not (data or options["field"]) and dict(parse_qsl(query)).keys() & {*MESSAGE_FIELDS, "q"}:
        data = query
        options["method"].append("GET")
    else:
        url = urls[0]
    draft.set_url(url)
    for line in options["header"]:
        # `target.encoding` determines these content types.
        if not re.match(r"content-type:\s*application/(json|x-www)", line, re.I):
            draft.add_header(line)
    for value in options["cookie"]:
        draft.add_header(f"Cookie: {value}")
    for value in options["bearer"]:
        draft.add_header(f"Authorization: Bearer {value}")
    for value in options["user"]:
        draft.add_basic_auth(value)
    for value in options["ca"]:
        draft.target["ca"] = value
    for value in options["proxy"]:
        url = value if "://" in value else f"http://{value}"
        draft.target["proxy"] = draft.store_secret("proxy", url) if "@" in url else url
    if (method := [*options["method"], "POST"][0].upper()) != "POST":
        draft.target["method"] = method
    _apply_body(draft, data, options["field"])


def _apply_body(draft: TargetDraft, data: str, form_fields: list[str]) -> None:
    body: Any = data
    with suppress(JsonDepthError):
        body = replace_surrogates(parse_json_or_text(data))
    if isinstance(body, str) and body.lstrip()[:1] in ("{", "["):
        raise SetupError("The curl command's body is not valid JSON. Check its quotes.")
    if form_fields or (isinstance(body, str) and re.match(r"[\w.\[\]-]+=", body)):
        body = dict([*parse_qsl(data, True), *(pair.partition("=")[::2] for pair in form_fields)])
        draft.target["encoding"] = "form"
    if body and isinstance(body, str):
        draft.target |= {"encoding": "text", "body": "{{ message }}"}
    elif body:
        draft.target["body"] = draft.parameterize_field("", _insert_message_placeholder(body))


class _MessageRank(NamedTuple):
    """How likely a string field is to hold the message. Tuples compare in field order."""

    has_placeholder: bool
    has_common_name: bool
    word_count: int


def _iter_string_fields(node: Any, parent_name: str = "") -> Iterator[tuple[_MessageRank, Any, Any]]:
    """Yield (rank, container, key) for each string in `node` that is not a session ID."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        name = key if isinstance(key, str) else parent_name
        if isinstance(value, dict | list):
            yield from _iter_string_fields(value, name)
        elif isinstance(value, str) and not SESSION_FIELD.fullmatch(name):
            has_common_name = name in (*MESSAGE_FIELDS, "Body", "content", "msg", "payload", "q")
            yield _MessageRank("{{" in value, has_common_name, len(value.split())), node, key


def _insert_message_placeholder(body: Any) -> Any:
    """Replace the sample message in `body` with a placeholder. Raise SetupError if the field is ambiguous."""
    messages = body.get("messages") if isinstance(body, dict) else None
    if isinstance(messages, list) and all(isinstance(message, dict) and "role" in message for message in messages):
        system_messages = [message for message in messages if message["role"] in ("system", "developer")]
        return body | {"messages": [*system_messages, "{{ history }}"]}
    fields = list(_iter_string_fields(body))
    best_rank = max((rank for rank, _, _ in fields), default=None)
    best_fields = [(container, key) for rank, container, key in fields if rank == best_rank]
    if not best_rank or (len(best_fields) > 1 and not (best_rank.has_placeholder or best_rank.has_common_name)):
        raise SetupError('Cannot tell which field of the body is the message. Write "{{ message }}" there.')
    if not best_rank.has_placeholder:
        for container, key in best_fields:
            container[key] = "{{ message }}"
    return body
