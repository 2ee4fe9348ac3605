"""Finds settings with which an endpoint replies, by trying candidates in order of likelihood."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from personagate.common.errors import SetupError
from personagate.common.redaction import Redactor
from personagate.common.text import map_strings, to_text
from personagate.config.exchange import RequestSettings
from personagate.config.preset import apply_preset
from personagate.config.target import TargetSettings
from personagate.onboarding.frames import infer_end_rules, infer_frame_settings
from personagate.onboarding.memory import GREETING, Converse, probe_memory
from personagate.onboarding.request import MESSAGE_FIELDS, SESSION_FIELD, TargetData, TargetDraft
from personagate.records.transcript import Reply
from personagate.target.adapters.factory import open_adapter
from personagate.target.errors import TargetError
from personagate.target.responses.assembler import ReplyAssembler
from personagate.target.responses.classification import guess_reply_path
from personagate.target.responses.paths import find_first, find_values, iter_leaves
from personagate.target.responses.tool_calls import parse_tool_calls
from personagate.target.responses.validation import RECEIPT_HINT

SESSION_FIELDS = (
    "session_id",
    "sessionId",
    "session",
    "conversation_id",
    "conversationId",
    "chatId",
    "thread_id",
    "user_id",
)
# Most webhooks ignore unknown fields, so one request can try every common name.
CATCH_ALL_BODY = dict.fromkeys(MESSAGE_FIELDS, "{{ message }}") | dict.fromkeys(SESSION_FIELDS, "{{ session }}")
MAX_ADJUSTMENTS = 5
_PRESET_URL_PATTERNS = {
    "n8n-chat": r"/webhook(-test)?/[^/]+/chat$",
    "n8n-webhook": r"/webhook(-test)?/",
    "dify": r"/chat-messages$|^api\.dify\.ai",
    "flowise": r"/api/v1/prediction/",
    "langflow": r"/api/v1/run/",
    "voiceflow": r"voiceflow\.com|/v4/(project/|interact)",
    "rasa": r"/webhooks/rest/webhook",
    "openai": r"/chat/completions$|/v1$",
    "openai-responses": r"/responses$",
    "a2a": r"/\.well-known/agent",
    "langgraph": r"/runs/(wait|stream)$|langgraph\.app",
    "adk": r"/apps/|/run_sse$|/dev-ui",
    "twilio": r"sms|twilio|twiml",
}
_ANY_PATH_PRESETS = ("ai-sdk", "ag-ui", "a2a", "a2a-0.3", "openai", "twilio")
_ROOT_PATH_PRESETS = ("langgraph", "adk", "a2a", "rasa", "openai", "dify", "ai-sdk")
_STREAMING_PRESETS = ("n8n-webhook", "openai", "ai-sdk", "ag-ui", "flowise", "langflow", "dify")
_MISSING_FIELD = re.compile(r"(\w+)\W{1,3}is (?:required|missing)|[Mm]issing (?:required )?(?:field|parameter)\W+(\w+)")
_ACKNOWLEDGEMENT = re.compile(r"(ok|true|success|(\w+ )?(received|sent|queued))[.!]?", re.I)
_TOOLS_FIELD = re.compile(r"tool_?calls|tools(_?(used|called))?|used_?tools", re.I)
_SOCKET_PROBE_TIMEOUT = 30  # seconds; a socket often ignores a frame that it does not understand
_SOCKET_PROBE_QUIET = 0.3
# Accepts every frame. Having a text rule makes the target treat the frames as a stream, and keep all of them.
# The long `quiet` spans the pause between a typing indicator and the reply.
_CAPTURE_SETTINGS = frozendict(events=[{"shown": "$", "delta": "$.text"}], quiet=5)


@dataclass
class EndpointProber:
    """Sends probe messages to the endpoint in `draft`. `session_ids` collects the IDs that it generated."""

    draft: TargetDraft
    project_root: Path
    print_status: Callable[[str], None]
    session_ids: set[str] = field(default_factory=set)
    response_headers: Mapping[str, str] = frozendict()  # of the latest response
    probe_settings: TargetData = field(default_factory=dict)  # applied to probes, but not written

    @cached_property
    def redactor(self) -> Redactor:
        """Redacts the draft's secrets, the variables that it refers to, and credentials that the agent issues."""
        target_text = str(self.draft.target)
        referenced = {name: value for name, value in self.draft.variables.items() if f"${{{name}}}" in target_text}
        return Redactor(referenced | self.draft.secrets)

    def bind_target(self, target: TargetData) -> Converse:
        """Return a function that sends messages in a new session, with the settings `target`."""

        async def run_conversation(messages: Sequence[str]) -> list[Reply]:
            self.session_ids.add(session_id := str(uuid.uuid4()))
            async with (
                open_adapter(
                    self._validate_target(self.probe_settings | target), self.project_root, self.redactor
                ) as adapter,
                adapter.open_connection(session_id, {}) as connection,
            ):
                replies = [await connection.send_message(message, {}) for message in messages]
                self.response_headers = getattr(connection, "response_headers", {})
                return replies

        return run_conversation

    async def detect_target(self) -> tuple[TargetData, Reply]:
        """Return working settings and the first reply. If there are none, raise the first candidate's TargetError."""
        if self._validate_target(self.draft.target).is_websocket and "preset" not in self.draft.target:
            return await self._detect_socket_target(self.draft.target)
        errors, attempted = list[TargetError](), list[TargetData]()
        for target in self._iter_candidates(self.draft.target, errors):
            if target in attempted:
                continue
            if all(target.get("preset") != other.get("preset") for other in attempted):
                self.print_status(f"Trying {target.get('preset') or 'a plain webhook'} ...")
            attempted.append(target)
            try:
                return await self._try_candidate(await self._resolve_agent_card(target))
            except TargetError as error:
                errors.append(error)
                is_wrong_route = error.status in (404, 405, 415)
                if error.kind in ("outage", "unreachable", "rate_limit", "timeout") or (
                    error.kind == "setup" and not is_wrong_route
                ):
                    raise
        raise errors[0]

    async def _detect_socket_target(self, base: TargetData) -> tuple[TargetData, Reply]:
        """Find a frame that the WebSocket answers, and infer the reply settings from the raw answer."""
        self.print_status("Trying a WebSocket ...")
        text_body: TargetData = {"encoding": "text", "body": "{{ message }}"}
        bodies = [{"body": CATCH_ALL_BODY}, {"body": {"type": "message"} | CATCH_ALL_BODY}, text_body]
        errors = []
        for body in [{}] if "body" in base else bodies:
            capture = {"timeout": _SOCKET_PROBE_TIMEOUT, **base, **body, **_CAPTURE_SETTINGS}
            try:
                frames = (await self.bind_target(capture)([GREETING]))[0].data
                target = base | body | infer_frame_settings(frames)
                if len(frames) == 1:  # no second frame is expected, so the probes need not wait as long for one
                    self.probe_settings = {"quiet": _SOCKET_PROBE_QUIET}
                with suppress(TargetError):
                    # An agent that answers in plain text usually reads plain text, and took the JSON as the message.
                    if body and isinstance(frames[0], str):
                        recall = await probe_memory(self.bind_target(target | text_body))
                        target |= text_body if recall.remembers else {}
                return await self._try_candidate(target)
            except TargetError as error:
                if error.kind in ("setup", "unreachable", "rate_limit"):
                    raise
                errors.append(error)
        raise errors[0]

    def _validate_target(self, target: TargetData) -> TargetSettings:
        try:
            return TargetSettings.model_validate(map_strings(target, self.draft.expand_variables))
        except ValidationError as failure:
            error = failure.errors()[0]
            message = str(error.get("ctx", {}).get("error", error["msg"])).rstrip(".")
            location = ".".join(map(str, ("target", *error["loc"])))
            raise SetupError(f"{location}: {message}{'' if message.endswith('?') else '.'}") from None

    def _iter_candidates(self, base: TargetData, errors: list[TargetError]) -> Iterator[TargetData]:
        """Yield settings to try. The caller appends each failure to `errors`, which determines the next candidates."""
        url = urlsplit(self._validate_target(base).url or "")
        if "preset" in base:
            yield _select_preset(base, base["preset"])
            return
        location = url.netloc + url.path.rstrip("/")
        if preset := next((name for name, regex in _PRESET_URL_PATTERNS.items() if re.search(regex, location)), None):
            yield _select_preset(base, preset)
        yield base if "body" in base else base | {"body": CATCH_ALL_BODY}
        if errors[-1].status in (404, 405):
            if errors[-1].status == 405 or "GET request" in to_text(errors[-1].data):
                yield {"body": CATCH_ALL_BODY} | base | {"method": "GET"}
            if url.path.rstrip("/") in ("", "/run"):
                yield from (_select_preset(base, name) for name in _ROOT_PATH_PRESETS)
            return
        if "jsonrpc" in to_text(errors[-1].data):
            yield from (_select_preset(base, name) for name in ("a2a", "a2a-0.3"))
        if "body" not in base:
            yield base
            yield from (base | {"body": {name: "{{ message }}"}} for name in MESSAGE_FIELDS)
            yield base | {"body": CATCH_ALL_BODY, "encoding": "form"}
        yield from (_select_preset(base, name) for name in _ANY_PATH_PRESETS)

    async def _resolve_agent_card(self, target: TargetData) -> TargetData:
        """If the URL is an A2A agent card, replace it with the endpoint and protocol version that the card names."""
        settings = self._validate_target(target)
        if settings.preset != "a2a" or "/.well-known/" not in settings.address:
            return target
        async with open_adapter(settings, self.project_root, self.redactor) as adapter:
            card = (await adapter.http_client.send_request(RequestSettings(headers=settings.headers), {})).data
        interface = find_first("$.supportedInterfaces[?@.protocolBinding == 'JSONRPC']", card) or card
        # Only the path is used, so that credentials go only to the host that the user named.
        path = urlsplit(to_text(find_first("$.url", interface) or "/")).path or "/"
        is_legacy = to_text(find_first("$.protocolVersion", interface)).startswith("0.")
        origin = "/".join(target["url"].split("/")[:3])
        return target | {"url": origin + path, "preset": "a2a-0.3" if is_legacy else "a2a"}

    async def _try_candidate(self, target: TargetData) -> tuple[TargetData, Reply]:
        """Send the greeting, adjusting `target` after each error, at most MAX_ADJUSTMENTS times."""
        for _ in range(MAX_ADJUSTMENTS):
            try:
                (reply,) = await self.bind_target(target)([GREETING])
                if _ACKNOWLEDGEMENT.fullmatch(text := reply.text.strip()) and "reply" in target:
                    raise TargetError("setup", f'The agent sent "{text}", a receipt instead of a reply. {RECEIPT_HINT}')
                inferred = _infer_tools_path(reply) if reply.first_token is None else _infer_end_event(target, reply)
                return target | inferred, reply
            except TargetError as error:
                last_error, adjusted = error, target | self._infer_adjustments(target, error)
                if adjusted == target:
                    break
                target = adjusted
        raise last_error

    def _infer_adjustments(self, target: TargetData, error: TargetError) -> TargetData:
        """Return the changes to `target` that the response in `error` suggests."""
        if error.kind == "setup" and error.has_location:
            return {"poll": {"url": "{{ location }}"}}
        if error.status in (400, 422) and target.get("preset") in (None, "n8n-webhook"):
            return _infer_body_fields(target, error.data)
        if error.kind != "no_reply" or error.data is None:
            return {}
        if error.is_streamed and "preset" not in target:
            for preset in _STREAMING_PRESETS:
                assembler = ReplyAssembler(self._validate_target(self.draft.target | {"preset": preset}))
                for event in error.data:
                    assembler.add_event(event, is_streamed=True)
                if assembler.messages and assembler.state:
                    body = target["body"] if "body" in target else self._validate_target(target).body
                    return {"preset": preset, "routes": {}, "body": body}
        path = guess_reply_path(error.data, GREETING, is_streamed=error.is_streamed)
        return {"reply": path} if path else {}


def _select_preset(base: TargetData, preset: str) -> TargetData:
    """Apply `preset` to `base`. The preset defines the body, so only the sample's parameters are kept."""
    target, sample = base | {"preset": preset}, base.get("body")
    if preset == "n8n-webhook":
        return {"body": CATCH_ALL_BODY} | target
    preset_body = apply_preset({"preset": preset}).get("body", {})
    sample = sample if isinstance(sample, dict) else {}
    value_names = {"model": "model", "assistant_id": "assistant", "appName": "app"}
    values = {name: sample[key] for key, name in value_names.items() if key in sample and key in preset_body}
    extra_fields = {key: value for key, value in sample.items() if key not in preset_body or key == "inputs"}
    if preset == "openai" and "messages" in sample:
        extra_fields["messages"] = sample["messages"]
        extra_fields |= {"model": values.pop("model")} if "model" in values else {}
    target |= {"values": values | base.get("values", {}), "body": extra_fields}
    return {key: value for key, value in target.items() if value and key != "encoding"}


def _infer_body_fields(target: TargetData, response: Any) -> TargetData:
    """Add the body fields that a validation error reports as missing, and remove those that it rejects."""
    body = target.get("body")
    if not isinstance(body, dict):
        return {}
    missing = find_values("$.detail[?@.type == 'missing' && length(@.loc) == 2].loc[1]", response)
    missing += ["".join(names) for names in _MISSING_FIELD.findall(to_text(response)[:2000])]
    rejected = find_values("$.detail[?@.type != 'missing'].loc[1]", response)
    fields = {name: value for name, value in body.items() if name not in rejected}
    for name in missing:
        if isinstance(name, str) and name != "messages":
            is_id = SESSION_FIELD.fullmatch(name) or name.lower().endswith("id")
            fields.setdefault(name, "{{ session }}" if is_id else "{{ message }}")
    return {"body": fields} if "{{ message }}" in to_text(fields) else {}


def _is_tool_call_list(path: str, value: Any) -> bool:
    name = path.rpartition(".")[2]
    # A non-empty list named "tools" may be the available tools, not the calls.
    if not (_TOOLS_FIELD.fullmatch(name) and isinstance(value, list)) or (name == "tools" and value):
        return False
    try:
        return len(list(parse_tool_calls(value))) == len(value)
    except ValueError:
        return False


def _infer_tools_path(reply: Reply) -> TargetData:
    paths = [re.sub(r"\[\*\][^\[]*$", "", path) for path, _ in iter_leaves(reply.data)]
    tool_paths = [path for path in paths if _is_tool_call_list(path, find_first(path, reply.data))]
    return {"tools": tool_paths[0]} if tool_paths and reply.tools is None else {}


def _infer_end_event(target: TargetData, reply: Reply) -> TargetData:
    rules = infer_end_rules(reply.data[-1]) if reply.data and not target.keys() & {"preset", "events"} else []
    return {"events": rules} if rules else {}
