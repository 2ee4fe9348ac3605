"""Subsections of `target`: requests, rules that parse responses, credentials and the listener."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from personagate.config.fields import AS_KEYWORD, AS_LIST, ConfigModel, JsonData, JsonPath, Text, compile_json_path


def _validate_condition(condition: str) -> str:
    try:
        compile_json_path(f"$[?{condition}]")
    except ValueError:
        raise ValueError(f"{condition} is not a JSONPath filter. Write it like \"@.status == 'done'\"") from None
    return condition


def _validate_header_names(headers: dict[str, str]) -> dict[str, str]:
    for name in headers:
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError(f'"{name}" is not a header name. Write it like X-Api-Key')
    return headers


Condition = Annotated[str, AfterValidator(_validate_condition)]
Headers = Annotated[dict[str, str], AfterValidator(_validate_header_names)]
HttpMethod = Annotated[
    Literal["GET", "POST", "PUT", "PATCH", "DELETE"],
    BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value),
]
BodyEncoding = Annotated[Literal["json", "form", "text", "multipart"], AS_KEYWORD]
CapturePaths = dict[str, JsonPath]
JsonPaths = Annotated[list[JsonPath], AS_LIST]


class RequestSettings(ConfigModel):
    """An HTTP request template."""

    url: Text | None = Field(None, description="Absolute, or relative to `target.url`.")
    method: HttpMethod | None = Field(None, description="By default GET, or POST if there is a body.")
    headers: Headers = Field({}, description="Headers for this request.")
    body: JsonData = Field(None, description="The request body, with placeholders.")
    encoding: BodyEncoding = Field("json", description="The encoding of the body.")

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_url(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {} if data.lower() == "true" else {"url": data}
        return {} if data is True else data


class SessionStep(RequestSettings):
    """A request that opens a session or fetches the greeting."""

    keep: CapturePaths = Field({}, description="Placeholders to fill from the response, by name.")
    keep_headers: dict[str, Text] = Field({}, description="Placeholders to fill from response headers, by name.")
    then_headers: Headers = Field({}, description="Headers for the rest of the conversation.")


class PollSettings(RequestSettings):
    """A request that is repeated until the reply is ready."""

    until: Condition | None = Field(None, description="A JSONPath filter that holds when the job is done.")
    every: float = Field(0.5, gt=0, description="Seconds between requests, unless the server sets a delay.")


class ToolCallPaths(ConfigModel):
    """The locations of a tool call's parts in an event."""

    id: JsonPath | None = Field(None, description="The ID that links the parts of one call.")
    index: JsonPath | None = Field(None, description="The position that links the parts that have no ID.")
    name: JsonPath | None = Field(None, description="The tool's name.")
    args: JsonPath | None = Field(None, description="The complete arguments.")
    more_args: JsonPath | None = Field(None, description="A fragment of the arguments' JSON text.")
    result: JsonPath | None = Field(None, description="The result.")
    error: JsonPath | None = Field(None, description="The error of a failed call.")
    several: bool = Field(False, description="Names are joined by `;`, and the other parts are keyed by name.")


class EventRule(ConfigModel):
    """How to parse one kind of event. A response that is not a stream is one event."""

    each: JsonPaths = Field([], description="Apply the rule to each of these parts of the event.")
    after: Condition | None = Field(None, description="Apply it only to parts after the last that matches this filter.")
    when: Condition | None = Field(None, description="Apply it only if this JSONPath filter holds.")
    id: JsonPath | None = Field(None, description="The ID of the message that the text belongs to.")
    message: JsonPath | None = Field(None, description="A complete message, or its parts.")
    delta: JsonPath | None = Field(None, description="Text to append to the current message.")
    draft: JsonPath | None = Field(None, description="Text that the next `message` repeats.")
    replace: JsonPath | None = Field(None, description="Text that replaces all earlier text.")
    document: JsonPath | None = Field(None, description="Like `delta`, but JSON text is read through `reply`.")
    content: JsonPath | None = Field(None, description="Content parts in the format of a model provider or framework.")
    reasoning: JsonPath | None = Field(None, description="Text to append to the reasoning, which users do not see.")
    card: JsonPath | None = Field(None, description="A card or another structured payload, with its buttons.")
    attachment: JsonPath | None = Field(None, description="A file or an image: its URL, or an object that has one.")
    shown: JsonPath | None = Field(None, description="Data to show as a separate message.")
    buttons: JsonPath | None = Field(None, description="Buttons: labels, or objects with a label and a payload.")
    payload: JsonData = Field(None, description="A fixed payload for these buttons.")
    split: bool = Field(False, description="Text after this event starts a new message.")
    tools: JsonPath | None = Field(None, description="Complete tool calls, in a common format.")
    replace_tools: bool = Field(False, description="`tools` lists all calls so far, and they precede the text.")
    tool: ToolCallPaths | None = Field(None, description="The parts of one tool call.")
    shows_tools: bool = Field(False, description="Any tool call of this turn would be visible.")
    error: JsonPath | None = Field(None, description="The error that fails the turn.")
    state: Literal["working", "resting", "finished"] | None = Field(
        None, description="A turn cannot end while `working`, and can continue after `resting`."
    )
    keep: CapturePaths = Field({}, description="Placeholders to fill from the event, by name.")
    keep_once: CapturePaths = Field({}, description="Placeholders for the next message only.")
    next_body: JsonData = Field(None, description="Replaces `body` for the next message only.")


class AttachmentSettings(ConfigModel):
    """How to send the files of an `attach` step."""

    item: JsonData = Field(
        {"name": "{{ attachment.name }}", "type": "{{ attachment.media_type }}", "data": "{{ attachment.data_url }}"},
        description="The template of one file in `{{ attachments }}`.",
    )
    image_item: JsonData = Field(None, description="Replaces `item` for images.")
    body: JsonData = Field(None, description="Merged into `body` for a message with files.")
    history_item: JsonData = Field(None, description="Merged into `history_item` for a message with files.")
    encoding: BodyEncoding | None = Field(None, description="Replaces `encoding` for a message with files.")
    upload: SessionStep | None = Field(None, description="A request that uploads each file. `item` can use its `keep`.")


class SocketSettings(ConfigModel):
    """A WebSocket on which an HTTP agent continues the conversation, until it closes the socket."""

    when: Condition = Field(description="A JSONPath filter for the response that announces the socket.")
    url: Text = Field(description="Absolute, or relative to `target.url`.")
    events: list[EventRule] = Field([], description="Replaces `target.events` for the frames.")
    heartbeats: dict[str, str] = Field({}, description="Frames that are not replies, each with the frame to send back.")
    click: RequestSettings | None = Field(None, description="The request for a click on a button that has a URL.")


class OAuth2Settings(ConfigModel):
    """The OAuth 2.0 client credentials grant."""

    url: Text = Field(description="The token endpoint.")
    client_id: Text = Field(description="The client ID.")
    client_secret: Text = Field(description="The client secret.")
    scope: Text | None = Field(None, description="Scopes, separated by spaces.")
    audience: Text | None = Field(None, description="The audience, for providers that require one.")
    basic: bool = Field(False, description="Send the ID and secret by HTTP Basic instead of form fields.")


class SignatureSettings(ConfigModel):
    """The HMAC signature of each request."""

    secret: Text | None = Field(None, description="The HMAC key; by default `api_key`.")
    header: Text = Field("X-Signature", description="The header that carries the signature.")
    algorithm: Literal["sha1", "sha256", "sha512"] = Field("sha256", description="The hash algorithm.")
    signs: Text = Field("{{ body }}", description="The signed text, from `body`, `url`, `fields` and `timestamp`.")
    digest: Literal["hex", "base64"] = Field("hex", description="The encoding of the signature.")
    value: Text = Field("{{ signature }}", description="The header's value.")


class ListenerSettings(ConfigModel):
    """The local server that receives callbacks, stub calls and traces."""

    host: Text = Field("127.0.0.1", description="The address to bind.")
    port: int = Field(0, ge=0, le=65535, description="By default, any free port.")
    token: str | None = Field(None, pattern=r"^([\w.~-]{16,}|\$\{\w+\})$", description="By default, a random token.")
    public_url: Text | None = Field(None, description="The URL at which the agent reaches it, such as a tunnel.")
