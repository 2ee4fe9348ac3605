"""The session state and turn handling that all adapters share."""

import secrets
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from personagate.common.text import to_text
from personagate.config.preset import merge_recursively
from personagate.records.transcript import Reply
from personagate.target.adapters.protocols import MessageInputs
from personagate.target.errors import TargetError
from personagate.target.http_client import TargetHttpClient
from personagate.target.responses.assembler import ReplyAssembler
from personagate.target.responses.validation import validate_reply
from personagate.target.templates import PlaceholderValues, render_body
from personagate.target.timing import TurnTimer, enforce_deadline

type Exchange = Callable[[ReplyAssembler, TurnTimer], Awaitable[None]]  # sends a request and feeds the assembler


class BaseConnection:
    """The state of one session: its placeholders, its history and the values that the server issued."""

    def __init__(self, http_client: TargetHttpClient, session_id: str, values: Mapping[str, Any]) -> None:
        self.greeting: Reply | None = None
        self.response_headers: Mapping[str, str] = {}  # of the last HTTP response
        self.settings = http_client.settings
        self.http_client = http_client
        self.format_excerpt = http_client.format_excerpt
        self.has_replied = False
        http_client.register_credentials(values)
        self.values = PlaceholderValues({**self.settings.values, **values}, session=session_id, history=[])
        if "user_id" not in self.settings.captured_placeholders:
            self.values.setdefault("user_id", session_id)
        self._next_body: Any = None
        self._next_values: dict[str, Any] = {}
        self._message_ids: set[str] = set()
        for role, text in values.get("history", ()):
            self._append_history(role, text)

    def prepare_message(self, message: str, inputs: MessageInputs) -> Any:
        """Add `message` to the placeholders and the history, and return the request body that carries it."""
        settings, template = self.settings, self._next_body or self.settings.body
        message_values = dict(self._next_values)
        if button := inputs.button:
            fields = {"label": button.label, "payload": button.payload, "url": button.url}
            message_values |= {f"button.{name}": value for name, value in fields.items() if value is not None}
            if settings.click_body is not None:
                template = merge_recursively(template, settings.click_body)
            elif button.payload is not None and "button.payload" not in settings.placeholder_names:
                message = to_text(button.payload)
        if inputs.files:
            message_values |= {**inputs.files[0], "attachments": [self.render_file(file) for file in inputs.files]}
            if settings.attach.body is not None:
                template = merge_recursively(template, settings.attach.body)
        self.values["message"] = message
        self.refresh_request_values()
        self._append_history("user", message, message_values)
        return render_body(template, PlaceholderValues(self.values | message_values) if message_values else self.values)

    def refresh_request_values(self) -> None:
        """Regenerate the placeholders that are unique to each request."""
        self.values["timestamp"] = int(time.time())
        if "request_id" in self.settings.placeholder_names:
            self.values["request_id"] = secrets.token_hex(16)

    async def run_turn(self, exchange: Exchange, request_body: Any) -> Reply:
        """Run `exchange` under the turn deadline and return the reply, which the caller redacts before storing it.

        Raises:
            TargetError: There is no usable reply. Its `partial_reply` holds any content that was received.
        """
        assembler = ReplyAssembler(self.settings, self.format_excerpt, self._message_ids)
        try:
            async with enforce_deadline(self.settings.timeout) as timer:
                await exchange(assembler, timer)
                latency = timer.elapsed
            self.store_values(assembler.captured_values)
            reply = assembler.build_reply(latency)
            # After one real reply, an agent that repeats the user's "Thanks" is not an echo server.
            validate_reply(assembler, reply, None if self.has_replied else request_body, self.values["message"])
        except TargetError as error:
            self.store_values(assembler.captured_values)
            partial_reply = assembler.build_reply()
            error.partial_reply = partial_reply if partial_reply.events else None
            error.has_location = bool(self.values["location"])
            raise
        self.has_replied = True
        self._message_ids |= assembler.message_ids
        self._next_body, self._next_values = assembler.next_body, assembler.next_message_values
        if self.settings.accepts_history:
            # A server that keeps state merges messages by ID, so a new ID would duplicate its own reply.
            for message_id, text in assembler.content.list_messages(assembler.captured_values.get("reply_id")):
                self._append_history("assistant", text, {"id": message_id} if message_id else {})
        return reply

    async def receive_greeting(self, exchange: Exchange) -> None:
        """Set `greeting` from `exchange`. An empty reply is accepted, because a greeting is optional."""
        try:
            self.greeting = await self.run_turn(exchange, None)
        except TargetError as error:
            if error.kind != "empty":
                raise

    def store_values(self, captured_values: Mapping[str, Any]) -> None:
        """Make values from a response available as placeholders, and register the credentials among them."""
        self.values.update(captured_values)
        self.http_client.register_credentials(captured_values)

    def render_file(self, file: Mapping[str, str]) -> Any:
        """Return the item of `{{ attachments }}` for the placeholders of one `file`."""
        attach, is_image = self.settings.attach, file["attachment.media_type"].startswith("image/")
        return render_body((is_image and attach.image_item) or attach.item, PlaceholderValues({**self.values, **file}))

    def _append_history(self, role: str, text: str, item_values: Mapping[str, Any] = frozendict()) -> None:
        if self.settings.accepts_history:
            template = self.settings.history_item
            if "attachments" in item_values and self.settings.attach.history_item:
                template = merge_recursively(template, self.settings.attach.history_item)
            values = PlaceholderValues({"id": str(uuid.uuid4()), **item_values}, role=role, text=text)
            self.values["history"] = [*self.values["history"], render_body(template, values)]
