"""The HTTP and WebSocket adapter. Every preset is a configuration of it."""

import asyncio
import itertools
import random
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import httpx

from personagate.common.templates import find_placeholders
from personagate.common.text import to_text
from personagate.config.exchange import PollSettings, RequestSettings, SessionStep
from personagate.config.target import TargetSettings
from personagate.records.events import Event
from personagate.records.transcript import Reply
from personagate.target.adapters.connection import BaseConnection
from personagate.target.adapters.protocols import TEXT_ONLY, MessageInputs
from personagate.target.errors import MissingValueError, TargetError
from personagate.target.http_client import TargetHttpClient, build_request, is_same_origin
from personagate.target.listener import Listener
from personagate.target.responses.assembler import ReplyAssembler
from personagate.target.responses.classification import guess_reply_path, is_completed, is_failure, is_in_progress
from personagate.target.responses.decoder import ResponseDecoder
from personagate.target.responses.paths import find_values, iter_leaves, matches_condition
from personagate.target.templates import PlaceholderValues, render_body, render_headers
from personagate.target.timing import TurnTimer, enforce_deadline
from personagate.transport.client import is_loopback_host, iter_body, parse_retry_after, to_http_url
lazy from personagate.target.adapters.auth import OAuth2TokenProvider, sign_request
lazy from personagate.target.adapters.callback import CallbackQueue, open_callback_queue
lazy from personagate.target.adapters.push import collect_pushed_reply
lazy from personagate.target.adapters.websocket import AgentSocket, SocketClosedError

# Seconds that a finished stream may stay open. Disconnecting at once can cancel the agent's write of its state.
STREAM_CLOSE_TIMEOUT = 1.0
UNSOLICITED_FRAME_TIMEOUT = 0.2  # seconds to wait for frames after connecting, and before disconnecting


class _PendingRequest(NamedTuple):
    template: RequestSettings | None  # None for a message
    body: Any
    headers: Mapping[str, str] = frozendict()
    inputs: MessageInputs = TEXT_ONLY


class HttpAdapter:
    """Holds what all HTTP conversations share: the endpoint, the headers and the OAuth2 token."""

    def __init__(self, http_client: TargetHttpClient, listener: Listener) -> None:
        settings = http_client.settings
        self.http_client = http_client
        self.listener = listener
        self.token_provider = OAuth2TokenProvider(settings.oauth2, http_client) if settings.oauth2 else None
        self.endpoint, self._values = _resolve_route(settings)
        self.headers = dict(settings.headers)
        if settings.api_key:
            self._values["api_key"] = settings.api_key
            is_signing_key = settings.signature and not settings.signature.secret
            if "api_key" not in settings.placeholder_names and not is_signing_key:
                self.headers = {"authorization": "Bearer {{ api_key }}"} | self.headers
        # The area code 555 is unassigned.
        phones = (f"+1555{number % 10**7:07}" for number in itertools.count(random.randrange(10**7)))
        self._phones_by_user: dict[str, str] = defaultdict(phones.__next__)

    @asynccontextmanager
    async def open_connection(self, session_id: str, values: Mapping[str, Any]) -> AsyncIterator[HttpConnection]:
        """Run the `start` requests and the greeting, and yield the connection."""
        if "phone" in self.http_client.settings.placeholder_names and "phone" not in self._values:
            values = {"phone": self._phones_by_user[values.get("user_id", session_id)], **values}
        connection = HttpConnection(self, session_id, {**self._values, **values})
        try:
            await connection.start_session()
            yield connection
        finally:
            if connection.socket:
                await connection.socket.close_socket()


def _resolve_route(settings: TargetSettings) -> tuple[str, dict[str, Any]]:
    """Return the URL template for messages, and the placeholders captured from the path of `settings.url`."""
    url = settings.url or ""
    origin, path, query = re.split(r"^([^/]*//[^/?#]*)([^?#]*)", url, maxsplit=1)[1:]
    for pattern, endpoint in settings.routes.items():
        if match := re.fullmatch(pattern, path.rstrip("/")):
            groups = {name: value for name, value in match.groupdict().items() if value}
            return endpoint + query, {**settings.values, **groups, "base": origin + groups.get("base", "")}
    return url, {"base": origin, **settings.values}


class HttpConnection(BaseConnection):
    """One conversation over HTTP or a WebSocket, with its own cookies and session headers."""

    def __init__(self, adapter: HttpAdapter, session_id: str, values: Mapping[str, Any]) -> None:
        super().__init__(adapter.http_client, session_id, values)
        self.socket: AgentSocket | None = None
        self._adapter = adapter
        self._headers = adapter.headers
        self._cookies: httpx.Cookies | None = None
        self._retry_after: float | None = None

    async def start_session(self) -> None:
        """Send the `start` requests, open the WebSocket if the URL is one, and receive the greeting."""
        for step in self.settings.start:
            # A lookup is skipped if target.values already defines everything that it would capture.
            if not (step.keep and step.keep.keys() <= self.values.keys()):
                self.store_values(await self._run_step(step, "target.start"))
        if self.settings.greeting or self.settings.is_websocket:
            self.refresh_request_values()
            await self._refresh_authorization()
        if self.settings.is_websocket:
            await self._start_socket_session()
        elif greeting := self.settings.greeting:
            body_template = self.settings.body if greeting.body is None and not greeting.url else greeting.body
            request = _PendingRequest(greeting, render_body(body_template, self.values))
            await self.receive_greeting(partial(self._fetch_reply, request))

    async def send_message(self, message: str, headers: Mapping[str, str], inputs: MessageInputs = TEXT_ONLY) -> Reply:
        """Send `message`, and return the reply from the response, polls, callbacks or frames."""
        await self._refresh_authorization()
        if upload := self.settings.attach.upload:
            files = [{**file, **await self._run_step(upload, "target.attach.upload", file)} for file in inputs.files]
            inputs = inputs._replace(files=files)
        if "callback_url" in self.settings.placeholder_names:
            async with open_callback_queue(self._adapter.listener, self.settings) as queue:
                self.values["callback_url"] = queue.url
                request = _PendingRequest(None, self.prepare_message(message, inputs), headers, inputs)
                return await self.run_turn(partial(self._fetch_callbacks, request, queue), request.body)
        request = _PendingRequest(None, self.prepare_message(message, inputs), headers, inputs)
        exchange = self._exchange_frames if self.socket else self._fetch_reply
        return await self.run_turn(partial(exchange, request), request.body)

    async def collect_late_events(self) -> list[Event]:
        """Return the content of the WebSocket frames that arrived after the last turn had ended."""
        return (await self._read_unsolicited_frames(self.socket)).events if self.socket else []

    def store_values(self, captured_values: Mapping[str, Any]) -> None:
        """Store the values, and also treat a long one that goes back in any header as a credential."""
        super().store_values(captured_values)
        for name in captured_values.keys() & find_placeholders(self._headers) if captured_values else ():
            self._register_secret(name, captured_values[name], min_length=8)

    def _register_secret(self, name: str, value: Any, min_length: int) -> None:
        is_own_id = value in (self.values["session"], self.values["user_id"])
        if isinstance(value, str) and len(value) >= min_length and not is_own_id:
            self.http_client.redactor.register(name, value)

    async def _refresh_authorization(self) -> None:
        if provider := self._adapter.token_provider:
            self._headers = self._headers | {"authorization": f"Bearer {await provider.get_token()}"}

    async def _run_step(self, step: SessionStep, key: str, values: Mapping[str, str] = frozendict()) -> dict[str, Any]:
        """Send `step`, the setting `key`, with the additional `values`. Return the values that it captures."""
        self.refresh_request_values()
        await self._refresh_authorization()
        request = _PendingRequest(step, render_body(step.body, PlaceholderValues({**self.values, **values})))
        async with enforce_deadline(self.settings.timeout) as timer, self._open_response(request, timer) as response:
            data = await self.http_client.read_data(response)
        captured_values = {}
        for name, path in step.keep.items():
            candidates = {to_text(value): value for value in find_values(path, data) if value is not None}
            if len(candidates) > 1:
                choices = self.format_excerpt(", ".join(candidates))
                raise MissingValueError(f"Set target.values.{name} to one of: {choices}.")
            if not candidates:
                # The values may be credentials, so the message lists only their paths.
                paths = self.format_excerpt(", ".join(dict(iter_leaves(data))))
                raise TargetError("no_reply", f'The {key} response has no "{name}" at {path}. It has: {paths}.')
            captured_values[name] = candidates.popitem()[1]
        for name, header in step.keep_headers.items():
            if not (value := response.headers.get(header)):
                names = self.format_excerpt(", ".join(response.headers))
                raise TargetError("no_reply", f"The {key} response has no {header} header. It has: {names}.")
            captured_values[name] = value
        self._headers = self._headers | step.then_headers
        return captured_values

    def _build_request(self, pending: _PendingRequest) -> httpx.Request:
        """Add the session's URL, credentials and cookies to `pending`."""
        settings, template = self.settings, pending.template
        self.refresh_request_values()
        url = self._resolve_url(template.url if template else None)
        headers = render_headers(self._headers | (template.headers if template else {}), self.values)
        if self._cookies and (cookie := _format_cookie_header(self._cookies, url)):
            headers["cookie"] = "; ".join(filter(None, [headers.get("cookie"), cookie]))
        source = template if template and (template.url or template.method) else settings
        encoding = settings.attach.encoding if pending.inputs.files else None
        request = build_request(
            source.method, url, {**headers, **pending.headers}, pending.body, encoding or source.encoding
        )
        if settings.signature and (secret := settings.signature.secret or settings.api_key):
            sign_request(request, settings.signature, secret, self.values["timestamp"])
        return request

    def _open_response(self, pending: _PendingRequest, timer: TurnTimer) -> AbstractAsyncContextManager[httpx.Response]:
        create_request, is_message = partial(self._build_request, pending), pending.template is None
        return self.http_client.open_response(
            create_request, timer, is_message=is_message, on_response=self._read_headers
        )

    def _resolve_url(self, template: str | None) -> httpx.URL:
        url = self.http_client.resolve_url(template or self._adapter.endpoint, self.values)
        is_configured = not template or template.startswith(("http", "ws"))
        if not (is_configured or is_same_origin(self.http_client.base_url, url)):
            detail = f"The agent returned a URL on another host, {self.format_excerpt(url.netloc.decode())}."
            raise TargetError("setup", f"{detail} If you trust that host, write it in the url of the request.")
        return url

    def _read_headers(self, response: httpx.Response) -> None:
        self.response_headers = headers = response.headers
        if "set-cookie" in headers:
            self._cookies = self._cookies or httpx.Cookies()
            self._cookies.extract_cookies(response)
            for cookie in self._cookies.jar:
                self._register_secret("cookie", cookie.value, min_length=16)
        if kept := self.settings.keep_headers:
            self.store_values({name: headers[header] for name, header in kept.items() if headers.get(header)})
        if self.settings.poll or response.status_code == 202:
            self._retry_after = parse_retry_after(headers)
            if location := headers.get("location"):
                self.values["location"] = location

    async def _fetch_reply(self, request: _PendingRequest, assembler: ReplyAssembler, timer: TurnTimer) -> None:
        self.values.pop("location", None)
        await self._read_response(request, assembler, timer)
        if isinstance(step := request.template, SessionStep):
            assembler.capture_values(step.keep, assembler.document)
            headers = self.response_headers
            assembler.captured_values |= {
                name: headers[key] for name, key in step.keep_headers.items() if key in headers
            }
        if (socket := self.settings.socket) and matches_condition(socket.when, assembler.document):
            self.store_values(assembler.captured_values)
            assembler.discard_content()
            handshake = self._build_request(_PendingRequest(RequestSettings(url=socket.url), None))
            connection = await self.http_client.connect_websocket(handshake, timer)
            self.socket = AgentSocket(connection, self.http_client, socket.heartbeats, socket.events)
            return await self._collect_frames(self.socket, assembler, timer)
        poll, interval, has_polled = self.settings.poll, 0.05, False
        while poll and not assembler.is_truncated and _is_job_pending(poll, assembler, has_polled=has_polled):
            self.store_values(assembler.captured_values)
            if "location" in find_placeholders(poll.url) and not self.values["location"]:
                raise TargetError("setup", "The receipt has no Location header. Change target.poll.url.")
            assembler.discard_content()
            # The interval starts short, so that a fast job does not wait for all of `poll.every`.
            interval, has_polled = min(interval * 2, poll.every), True
            await asyncio.sleep(max(self._retry_after or 0, interval))
            await self._read_response(_PendingRequest(poll, render_body(poll.body, self.values)), assembler, timer)

    async def _read_response(self, request: _PendingRequest, assembler: ReplyAssembler, timer: TurnTimer) -> None:
        assembler.document = None
        async with self._open_response(request, timer) as response:
            decoder = ResponseDecoder(response.headers.get("content-type", ""), lambda: timer.elapsed)
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as close_timeout:
                    async for event, elapsed in decoder.iter_events(iter_body(response, self.settings.max_bytes)):
                        assembler.add_event(event, is_streamed=decoder.is_streamed, elapsed=elapsed)
                        if decoder.is_streamed and assembler.is_finished and close_timeout.when() is None:
                            close_timeout.reschedule(asyncio.get_running_loop().time() + STREAM_CLOSE_TIMEOUT)
            if close_timeout.expired():
                timer.rewind_to(timer.elapsed - STREAM_CLOSE_TIMEOUT)
            assembler.is_deferred, assembler.is_truncated = response.status_code == 202, decoder.is_truncated

    async def _fetch_callbacks(
        self, request: _PendingRequest, queue: CallbackQueue, assembler: ReplyAssembler, timer: TurnTimer
    ) -> None:
        await self._read_response(request, assembler, timer)
        if not (assembler.failure or is_failure(assembler.document, [])):
            assembler.discard_content()
            await collect_pushed_reply(queue.events, assembler, timer, has_replied=self.has_replied)

    async def _start_socket_session(self) -> None:
        async with enforce_deadline(self.settings.timeout) as timer:
            handshake = self._build_request(_PendingRequest(None, None))
            connection = await self.http_client.connect_websocket(handshake, timer)
        self.socket = socket = AgentSocket(connection, self.http_client)
        if greeting := self.settings.greeting:
            if greeting.body is not None:
                await socket.send_body(render_body(greeting.body, self.values))
            await self.receive_greeting(partial(self._collect_frames, socket))
        elif await socket.wait_for_frame(min(self.settings.quiet, UNSOLICITED_FRAME_TIMEOUT)):
            # Otherwise a welcome would be mistaken for the first reply, and a session ID would arrive too late.
            self.greeting = reply if (reply := await self._read_unsolicited_frames(socket)).messages else None

    async def _read_unsolicited_frames(self, socket: AgentSocket) -> Reply:
        if not socket.close_error:
            await asyncio.sleep(min(self.settings.quiet, UNSOLICITED_FRAME_TIMEOUT))
        socket.add_pending_frames(assembler := ReplyAssembler(self.settings, self.format_excerpt))
        self.store_values(assembler.captured_values)
        return assembler.build_reply()

    async def _exchange_frames(self, request: _PendingRequest, assembler: ReplyAssembler, timer: TurnTimer) -> None:
        assert self.socket
        self.socket.add_pending_frames(assembler)
        continuation, button = self.settings.socket, request.inputs.button
        if continuation and self.socket.close_error:
            await self.socket.close_socket()
            self.socket = None
            return await self._fetch_reply(request, assembler, timer)
        if continuation and continuation.click and button and button.url:
            self.values["button.url"] = button.url
            self.http_client.redactor.register("link", button.url)
            async with self._open_response(_PendingRequest(continuation.click, None), timer):
                del self.values["button.url"]
        else:
            await self.http_client.get_rate_limiter(self._resolve_url(None)).wait_for_slot(timer, self.settings.rate)
            await self.socket.send_body(request.body)
        await self._collect_frames(self.socket, assembler, timer)

    async def _collect_frames(self, socket: AgentSocket, assembler: ReplyAssembler, timer: TurnTimer) -> None:
        try:
            await socket.collect_reply(assembler, timer, has_replied=self.has_replied)
        except SocketClosedError as error:
            if self.settings.socket and error.kind == "outage":  # the HTTP request has just been answered
                raise TargetError("error_reply", f"{error} The workflow failed before it had replied.") from None
            raise
        if self.settings.socket and socket.close_error:
            assembler.state = "finished"


def _format_cookie_header(cookies: httpx.Cookies, url: httpx.URL) -> str:
    # Browsers and curl treat loopback as a secure origin, so it also gets the cookies that are marked Secure.
    url = url.copy_with(scheme="https") if is_loopback_host(url.host) else to_http_url(url)
    return str(httpx.Request("GET", url, cookies=cookies).headers.get("cookie", ""))


def _is_job_pending(poll: PollSettings, assembler: ReplyAssembler, *, has_polled: bool) -> bool:
    document = assembler.document
    if assembler.failure or is_failure(document, []):
        assembler.failure = assembler.failure or document
        return False
    if poll.until:
        return not matches_condition(poll.until, document)
    if assembler.has_state_rules:
        return assembler.state == "working"
    if assembler.is_deferred or is_in_progress(document):
        return True
    # Text at another path means that target.reply is wrong. More polling would report that as a timeout.
    has_text_elsewhere = has_polled and guess_reply_path(document) not in (None, "$", "$.message")
    return not (assembler.messages or has_text_elsewhere or (has_polled and is_completed(document)))
