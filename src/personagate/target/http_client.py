"""Sends each request at most once. Only a redirect, or a 429 to a request other than a message, is resent."""

import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from aiohttp import ClientResponseError, ClientWebSocketResponse, WSServerHandshakeError

from personagate.common.errors import SetupError
from personagate.common.redaction import Redactor, is_credential_name
from personagate.common.text import to_text, truncate_text
from personagate.config.exchange import RequestSettings
from personagate.config.target import TargetSettings
from personagate.target.errors import TargetError, build_network_error, build_status_error
from personagate.target.responses.decoder import get_charset
from personagate.target.responses.json_data import JsonDepthError, parse_json_or_text, replace_surrogates
from personagate.target.templates import PlaceholderValues, encode_body, render_body, render_headers, render_url
from personagate.target.timing import RateLimiter, TurnTimer, enforce_deadline
from personagate.transport.client import (
    NETWORK_ERRORS,
    HttpClient,
    ResponseTooLargeError,
    parse_retry_after,
    parse_url,
    read_body,
    to_http_url,
)

MAX_REDIRECTS = 5


class TargetResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    data: Any  # parsed JSON, or text


class TargetHttpClient:
    """An HTTP client with the target's certificate authorities, proxy and limits, but without its credentials."""

    def __init__(self, settings: TargetSettings, project_root: Path, redactor: Redactor) -> None:
        self.settings = settings
        self.redactor = redactor
        verify = _create_ssl_context(project_root / settings.ca) if settings.ca else True
        self._client = HttpClient(verify, settings.proxy)
        self._rate_limiters: dict[bytes, RateLimiter] = defaultdict(lambda: RateLimiter(settings.rate_limit_timeout))

    async def aclose(self) -> None:
        await self._client.aclose()

    def register_credentials(self, values: Mapping[str, Any]) -> None:
        """Redact from now on each of the placeholder `values` that is named like a credential or sent as one."""
        for name, value in values.items():
            if isinstance(value, str) and (name in self.settings.credential_placeholders or is_credential_name(name)):
                self.redactor.register(name, value)

    def format_excerpt(self, value: Any, max_length: int = 300) -> str:
        """Return `value` as one line for an error message. It is redacted first, so truncation splits no secret."""
        return truncate_text(self.redactor.redact_text(to_text(replace_surrogates(value))), max_length)

    @property
    def base_url(self) -> httpx.URL:
        """`target.url` up to its first placeholder, which may still be unset."""
        return parse_url((self.settings.url or "").partition("{{")[0])

    def resolve_url(self, template: str, values: PlaceholderValues) -> httpx.URL:
        """Fill `template` and resolve it against `base_url`. Raise TargetError if the result is no valid URL."""
        with suppress(httpx.InvalidURL, ValueError):
            url = parse_url(render_url(template, values))
            if url.is_relative_url:
                url = to_http_url(self.base_url).join(url)
            if url.host and url.scheme in ("http", "https", "ws", "wss") and (url.port or 0) < 65536:
                return url
        raise TargetError("setup", f'"{self.format_excerpt(template)}" does not resolve to a valid URL.')

    async def send_request(
        self, template: RequestSettings, values: Mapping[str, Any], allowed_statuses: Collection[int] = ()
    ) -> TargetResponse:
        """Fill `template` from `values`, send it, and read the response.

        Raises:
            TargetError: The request failed, or its status is neither 2xx nor in `allowed_statuses`.
        """
        values = PlaceholderValues(values)
        url, headers = self.resolve_url(template.url or "", values), render_headers(template.headers, values)
        request = build_request(template.method, url, headers, render_body(template.body, values), template.encoding)
        async with (
            enforce_deadline(self.settings.timeout) as timer,
            self.open_response(lambda: request, timer, allowed_statuses=allowed_statuses) as response,
        ):
            return TargetResponse(response.status_code, response.headers, await self.read_data(response))

    async def read_data(self, response: httpx.Response) -> Any:
        """Return the complete body of `response` as JSON data, or as text if it is not JSON."""
        body = await read_body(response, self.settings.max_bytes)
        text = body.decode(get_charset(response.headers.get("content-type", "")), "replace")
        return replace_surrogates(parse_json_or_text(text))

    @asynccontextmanager
    async def open_response(
        self,
        create_request: Callable[[], httpx.Request],
        timer: TurnTimer,
        *,
        is_message: bool = False,
        allowed_statuses: Collection[int] = (),
        on_response: Callable[[httpx.Response], None] | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """Send a request and yield the successful response, with its body unread.

        Args:
            create_request: Called again after any delay, because signatures and timestamps expire.
            timer: Paused during rate-limit delays.
            is_message: Apply `target.rate`, and do not resend after HTTP 429 unless `target.resend_on_429` is set.
            allowed_statuses: Statuses besides 2xx that count as success.
            on_response: Called with every response, including redirects and errors.

        Raises:
            TargetError: The request failed, or reading the body inside the block failed.
        """
        request, redirect_count, redirect_url = create_request(), 0, None
        rate_limiter, is_resent = self.get_rate_limiter(request.url), False
        while True:
            is_reading_body = False
            if await rate_limiter.wait_for_slot(timer, self.settings.rate if is_message else None) or is_resent:
                request = create_request()
            if redirect_url:
                request.url, request.headers["host"] = redirect_url, redirect_url.netloc.decode()
            elapsed_at_send, is_resent = timer.elapsed, True
            try:
                async with self._client.open_stream(request) as response:
                    if on_response:
                        on_response(response)
                    if response.status_code != 429:
                        rate_limiter.record_acceptance()
                    # An agent can act on a message and then relay the 429 of a service that it depends on.
                    elif rate_limiter.record_rejection(timer, parse_retry_after(response.headers)) and (
                        self.settings.resend_on_429 or not is_message
                    ):
                        timer.rewind_to(elapsed_at_send)
                        continue
                    if response.has_redirect_location:
                        redirect_count += 1
                        redirect_url = self._resolve_redirect(request, response, redirect_count)
                        continue
                    if not (response.is_success or response.status_code in allowed_statuses):
                        raise await self._read_status_error(response)
                    is_reading_body = True
                    yield response
                    return
            except ResponseTooLargeError as error:
                hint = "Raise target.max_bytes if that size is expected."
                raise TargetError("error_reply", f"{str(error).capitalize()}. {hint}") from None
            except JsonDepthError as error:
                raise TargetError("error_reply", str(error)) from None
            except NETWORK_ERRORS as error:
                raise self._convert_network_error(error, request.url, is_reading_body=is_reading_body) from None

    async def connect_websocket(self, request: httpx.Request, timer: TurnTimer) -> ClientWebSocketResponse:
        """Open a WebSocket with the URL and headers of `request`. Raise TargetError if the handshake fails."""
        rate_limiter = self.get_rate_limiter(request.url)
        while True:
            await rate_limiter.wait_for_slot(timer)
            try:
                socket = await self._client.connect_websocket(request, self.settings.max_bytes)
            except WSServerHandshakeError as error:
                if error.status == 429 and rate_limiter.record_rejection(timer, parse_retry_after(error.headers or {})):
                    continue
                if error.status >= 401 and error.status != 426:
                    raise build_status_error(error.status, None, "", self.settings) from None
                detail = f"The server rejected the WebSocket upgrade with HTTP {error.status}. Check target.url."
                raise TargetError("setup", detail, status=error.status) from None
            except NETWORK_ERRORS as error:
                raise self._convert_network_error(error, request.url, is_reading_body=False) from None
            rate_limiter.record_acceptance()
            return socket

    def get_rate_limiter(self, url: httpx.URL) -> RateLimiter:
        """Return the rate limiter that all requests to the host of `url` share."""
        return self._rate_limiters[url.netloc]

    def _convert_network_error(self, error: Exception, url: httpx.URL, *, is_reading_body: bool) -> TargetError:
        # The text of a ClientResponseError includes the URL, which may hold a credential.
        reason = error.message if isinstance(error, ClientResponseError) else str(error)
        excerpt = self.format_excerpt(reason or type(error).__name__, 200)
        return build_network_error(error, url, excerpt, is_reading_body=is_reading_body)

    def _resolve_redirect(self, request: httpx.Request, response: httpx.Response, redirect_count: int) -> httpx.URL:
        location, url = response.headers["location"], None
        with suppress(httpx.InvalidURL, ValueError):
            url = request.url.join(location)
        if url is None or not is_same_origin(request.url, url):
            problem = "is on another host, which must not receive messages or credentials"
        elif response.status_code not in (307, 308) and request.method != "GET":
            problem = "would drop the request body"
        elif redirect_count > MAX_REDIRECTS:
            problem = f"exceeds the limit of {MAX_REDIRECTS} redirects"
        else:
            return url
        detail = (
            f"HTTP {response.status_code}: the redirect to {self.format_excerpt(location.partition('?')[0])} {problem}."
        )
        hint = "If that is the agent, use its URL; if it is a login page, check the credentials."
        raise TargetError("setup", f"{detail} {hint}", status=response.status_code)

    async def _read_status_error(self, response: httpx.Response) -> TargetError:
        data = ""
        with suppress(ResponseTooLargeError, JsonDepthError, *NETWORK_ERRORS):  # the status alone classifies the error
            data = await self.read_data(response)
        error = build_status_error(response.status_code, data, self.format_excerpt(data), self.settings)
        error.retry_after = parse_retry_after(response.headers)
        return error


def is_same_origin(url: httpx.URL, other_url: httpx.URL) -> bool:
    """Return whether credentials for `url` may be sent to `other_url`. An upgrade to https is allowed."""
    url, other_url = to_http_url(url), to_http_url(other_url)
    is_upgrade = (url.scheme, other_url.scheme, url.port) == ("http", "https", None)
    return (url.host, url.port) == (other_url.host, other_url.port) and (url.scheme == other_url.scheme or is_upgrade)


def build_request(
    method: str | None, url: httpx.URL, headers: Mapping[str, str], body: Any, encoding: str
) -> httpx.Request:
    """Build a request. `method` defaults to POST with a `body`, else GET. GET sends a mapping in the query."""
    method, content = method or ("GET" if body is None else "POST"), None
    if method == "GET" and isinstance(body, dict):
        url = url.copy_merge_params(encode_body(body, "form")[0].decode())
    elif body is not None:
        content, content_type = encode_body(body, encoding)
        # Only the generated content type of a multipart body has its boundary.
        headers = (
            {**headers, "content-type": content_type}
            if encoding == "multipart"
            else {"content-type": content_type, **headers}
        )
    return httpx.Request(
        method, url, headers=[(name.encode(), text.encode()) for name, text in headers.items()], content=content
    )


def _create_ssl_context(ca_path: Path) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    try:
        context.load_verify_locations(ca_path)
    except OSError as error:
        raise SetupError(f"target.ca: cannot load {ca_path} ({error.strerror}). Use a PEM certificate file.") from None
    return context
