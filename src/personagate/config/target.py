"""The `target` section: how to call the agent."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from personagate.common.redaction import is_credential_name, list_url_credentials
from personagate.common.templates import find_placeholders
from personagate.common.text import find_closest_match, format_suggestion
from personagate.config.exchange import (
    AttachmentSettings,
    BodyEncoding,
    CapturePaths,
    Condition,
    EventRule,
    Headers,
    HttpMethod,
    JsonPaths,
    ListenerSettings,
    OAuth2Settings,
    PollSettings,
    SessionStep,
    SignatureSettings,
    SocketSettings,
)
from personagate.config.fields import AS_KEYWORD, AS_LIST, JsonData, JsonPath, Text
from personagate.config.instrumentation import InstrumentationSettings
from personagate.config.preset import apply_preset, has_message_placeholder, list_preset_names

_REQUEST_PLACEHOLDERS = {"message", "session", "user_id", "history", "request_id", "timestamp", "phone"}
BUILT_IN_PLACEHOLDERS = frozenset(
    _REQUEST_PLACEHOLDERS
    | {"api_key", "model", "base", "stubs_url", "traces_url", "callback_url", "attachments"}
    | {f"attachment.{name}" for name in ("name", "media_type", "base64", "data_url")}
    | {f"button.{name}" for name in ("label", "payload", "url")}
)


def _validate_preset_name(name: str) -> str:
    if name not in list_preset_names():
        raise ValueError(f'there is no preset "{name}". {format_suggestion(name, list_preset_names())}')
    return name


def _validate_http_url(url: str) -> str:
    # An unset variable is reported by name, and only when a command needs the target.
    if "${" not in url and not re.match(r"(http|ws)s?://[^\s/?#]+([/?#]|$)", url.strip(), re.I):
        raise ValueError("this is not an HTTP or WebSocket URL. Write it like https://example.com/chat")
    return url.strip()


def _validate_route_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f'"{pattern}" is not a regular expression ({error})') from None
    return pattern


Environment = Annotated[Literal["test", "staging", "production"], AS_KEYWORD]
PresetName = Annotated[str, AS_KEYWORD, AfterValidator(_validate_preset_name)]
HttpUrl = Annotated[str, AfterValidator(_validate_http_url)]


class TargetSettings(InstrumentationSettings):
    """The agent's address, request format and response format."""

    url: HttpUrl | None = Field(None, description="The agent's HTTP or WebSocket endpoint.")
    command: Text | list[Text] | None = Field(
        None, description="Instead of `url`: a program that reads and writes JSON lines."
    )
    python: Text | None = Field(None, description="Instead of `url`: `agent.py:function`.")
    environment: Environment = Field(description="`production` requires `--allow-production`.")
    preset: PresetName | None = Field(None, description="Supplies the settings of a known platform.")
    values: dict[str, JsonData] = Field({}, description="Values for custom placeholders and those of a preset.")
    routes: dict[Annotated[str, AfterValidator(_validate_route_pattern)], str] = Field(
        {}, description="Patterns for the path of `url`, each with the path that messages are sent to."
    )
    method: HttpMethod = Field("POST", description="With GET, the fields of `body` are sent in the query string.")
    headers: Headers = Field({}, description="Headers for every request.")
    body: JsonData = Field(
        {"message": "{{ message }}", "session_id": "{{ session }}", "attachments": "{{ attachments }}"},
        description="The request body, with placeholders.",
    )
    encoding: BodyEncoding = Field("json", description="The encoding of the body.")
    click_body: JsonData = Field(None, description="Merged into `body` for a click, with `{{ button.payload }}`.")
    attach: AttachmentSettings = Field(default_factory=AttachmentSettings, description="How to send files.")
    history_item: JsonData = Field(
        {"role": "{{ role }}", "content": "{{ text }}"},
        description="The template of one message in `{{ history }}`, from `role`, `text` and `id`.",
    )
    reply: JsonPaths = Field(["$.reply"], description="The location of the reply text. The first match is used.")
    cards: JsonPaths = Field(["$.card", "$.cards", "$.attachments"], description="The locations of cards and files.")
    buttons: JsonPaths = Field(
        ["$.buttons", "$.quick_replies", "$.quickReplies"], description="The locations of buttons."
    )
    end_when: Condition | None = Field(None, description="A JSONPath filter for a reply that ends the conversation.")
    tools: JsonPath | None = Field(None, description="The location of tool calls, if the agent returns them.")
    error: JsonPaths = Field(["$.error"], description="A value at this path marks the response as a failure.")
    events: list[EventRule] = Field([], description="Rules that parse streams and event lists.")
    keep: CapturePaths = Field({}, description="Placeholders to fill from replies, such as the server's session ID.")
    keep_headers: dict[str, Text] = Field({}, description="Placeholders to fill from response headers, by name.")
    start: Annotated[list[SessionStep], AS_LIST] = Field([], description="Requests that open a session.")
    greeting: SessionStep | None = Field(None, description="The request that makes the agent speak first.")
    poll: PollSettings | None = Field(None, description="The request that fetches the reply after an acknowledgement.")
    socket: SocketSettings | None = Field(None, description="A WebSocket that continues after an acknowledgement.")
    quiet: float = Field(1, ge=0, description="Seconds without a callback or frame after which a turn ends.")
    listen: ListenerSettings = Field(default_factory=ListenerSettings, description="For callbacks, stubs and traces.")
    api_key: Text | None = Field(None, description="Sent as the preset specifies, or as a bearer token.")
    oauth2: OAuth2Settings | None = Field(None, description="Obtain a bearer token with client credentials.")
    signature: SignatureSettings | None = Field(None, description="Sign each request with an HMAC.")
    ca: Text | None = Field(None, description="A PEM file of additional certificate authorities.")
    proxy: HttpUrl | None = Field(None, description="By default, HTTPS_PROXY or HTTP_PROXY.")
    timeout: float = Field(60, gt=0, description="The timeout for one complete turn, in seconds.")
    rate: float | None = Field(None, gt=0, description="The maximum number of messages per second.")
    rate_limit_timeout: float = Field(60, alias="patience", ge=0, description="Seconds to keep retrying on HTTP 429.")
    resend_on_429: bool = Field(False, description="Resend a message in its session after HTTP 429, not in a new one.")
    outage: Annotated[list[Annotated[int, Field(ge=300, le=599)]], AS_LIST] = Field(
        [429, 502, 503, 504], description="The HTTP statuses that indicate an outage."
    )
    max_bytes: int = Field(10_000_000, ge=1, description="The maximum response size. A larger response is a failure.")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        return apply_preset(data) if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _validate_message_delivery(self) -> Self:
        adapter_keys = [name for name in ("url", "command", "python") if getattr(self, name)]
        if not adapter_keys:
            raise ValueError('"url" is missing. Add it, or "command" or "python" for a local agent')
        if len(adapter_keys) > 1:
            raise ValueError(f'"{adapter_keys[0]}" and "{adapter_keys[1]}" are both set. Keep one')
        if not has_message_placeholder([self.url, self.body]):
            for name in sorted(find_placeholders(self.body) - self.defined_placeholders):
                if find_closest_match(name, ["message"]):
                    raise ValueError(f'there is no placeholder {{{{ {name} }}}}. Did you mean "message"?')
            raise ValueError('"body" does not send the message. Put "{{ message }}" in it')
        if self.encoding in ("form", "multipart") and not isinstance(self.body, dict):
            raise ValueError(f'"encoding: {self.encoding}" requires "key: value" pairs as "body"')
        if self.is_websocket and self.poll:
            raise ValueError('"poll" does not apply to a WebSocket URL, where replies arrive as frames. Remove it')
        if not self.reply and not self.events:
            raise ValueError('"reply" is empty. Set the JSONPath of the reply text, such as $.reply')
        return self

    @property
    def address(self) -> str:
        """The URL, function reference or command line of the agent."""
        command_line = " ".join(self.command) if isinstance(self.command, list) else self.command
        return str(self.url or self.python or command_line)

    @cached_property
    def is_websocket(self) -> bool:
        return (self.url or "").lower().startswith(("ws://", "wss://"))

    @cached_property
    def captured_placeholders(self) -> set[str]:
        """The placeholders that get their values from the agent's responses."""
        sources: list[TargetSettings | SessionStep] = [self, *self.start, *filter(None, [self.greeting])]
        names = {name for source in sources for name in (*source.keep, *source.keep_headers)}
        return names | {name for rule in self.events for name in (*rule.keep, *rule.keep_once)}

    @property
    def defined_placeholders(self) -> set[str]:
        """The placeholders that a scenario does not need to supply."""
        route_groups = (name for pattern in self.routes for name in re.compile(pattern).groupindex)
        return {*BUILT_IN_PLACEHOLDERS, *self.values, *self.captured_placeholders, *route_groups}

    @property
    def accepts_history(self) -> bool:
        return "history" in self.placeholder_names or bool(self.python)

    @property
    def accepts_attachments(self) -> bool:
        history_items = [self.history_item, self.attach.history_item] if self.accepts_history else []
        names = find_placeholders([self.body, self.attach.body, history_items])
        return bool(self.python) or any(name.startswith("attachment") for name in names)

    @cached_property
    def placeholder_names(self) -> set[str]:
        """The placeholders in any request of this target."""
        return find_placeholders(self.model_dump())

    @cached_property
    def credential_placeholders(self) -> set[str]:
        """The placeholders that are sent in a header, field or query parameter with the name of a credential."""
        return _find_credential_placeholders(self.model_dump()) - _REQUEST_PLACEHOLDERS


def _find_credential_placeholders(template: Any, key: str = "") -> set[str]:
    if isinstance(template, str):
        is_credential = is_credential_name(key) or template.lower().startswith(("bearer {{", "basic {{", "token {{"))
        return find_placeholders(template if is_credential else list_url_credentials(template))
    if isinstance(template, list):
        return {name for item in template for name in _find_credential_placeholders(item, key)}
    entries = template.items() if isinstance(template, dict) else ()
    return {name for item_key, item in entries for name in _find_credential_placeholders(item, item_key)}
