"""The HTTP and WebSocket client for agents, models and alerts.

It sends httpx requests through aiohttp's connection pool, because httpx's pool uses twenty times the CPU at 100
concurrent requests. It does not follow redirects, store cookies or retry. Callers set a deadline with
`asyncio.timeout`, which, unlike a read timeout, also ends a response that streams indefinitely.
"""

import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache, lru_cache
from ipaddress import ip_address
from typing import Any, Self
lazy from email.utils import parsedate_to_datetime
lazy from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
import yarl

from personagate.common.errors import SetupError

MAX_BODY_BYTES = 10_000_000
MAX_HEADER_BYTES = 262_144  # for one header; aiohttp's default of 8 kB is too small for a long security policy
NETWORK_ERRORS = (aiohttp.ClientError, ConnectionError)
_HTTP_SCHEMES = frozendict(http="http", https="https", ws="http", wss="https")

parse_url = lru_cache(maxsize=256)(httpx.URL)


class ResponseTooLargeError(Exception):
    """A response body exceeded its size limit."""


class _BodyStream(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._content = response.content

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self._content.readany():
            yield chunk


class HttpClient:
    """A connection pool. `verify` replaces the default TLS settings, and `proxy` the proxy environment variables."""

    def __init__(self, verify: ssl.SSLContext | bool = True, proxy: str | None = None) -> None:
        self._verify = verify
        self._proxy = proxy
        self._session: aiohttp.ClientSession | None = None
        self._options_by_origin: dict[tuple[str, str], dict[str, Any]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close all pooled connections."""
        if self._session:
            await self._session.close()

    @asynccontextmanager
    async def open_stream(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        """Send `request` and yield the response once its headers have arrived. Read its body with `iter_body`."""
        options = self._get_request_options(request)
        session, content = self._get_session(), request.content or None
        async with session.request(request.method, data=content, allow_redirects=False, **options) as response:
            yield httpx.Response(
                response.status, headers=response.raw_headers, stream=_BodyStream(response), request=request
            )

    async def fetch_response(
        self, request: httpx.Request, max_bytes: int = MAX_BODY_BYTES
    ) -> tuple[httpx.Response, bytes]:
        """Send `request` and return the response and its body. Raise ResponseTooLargeError above `max_bytes`."""
        async with self.open_stream(request) as response:
            return response, await read_body(response, max_bytes)

    async def connect_websocket(self, request: httpx.Request, max_bytes: int) -> aiohttp.ClientWebSocketResponse:
        """Open a WebSocket with the URL and headers of `request`. A message above `max_bytes` closes it."""
        options, timeout = self._get_request_options(request), aiohttp.ClientWSTimeout(ws_close=1)
        socket: aiohttp.ClientWebSocketResponse = await self._get_session().ws_connect(
            max_msg_size=max_bytes, timeout=timeout, **options
        )
        return socket

    def _get_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                # Expire idle connections before the common server timeout of 5 s, so none is reused while closing.
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                headers={"User-Agent": "personagate"},
                skip_auto_headers=("Accept-Encoding", "Content-Type"),  # compression makes proxies buffer streams
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
            )
            # aiohttp resends a GET or PUT after a dropped connection, which would deliver a message twice.
            self._session._retry_connection = False
        return self._session

    def _get_request_options(self, request: httpx.Request) -> dict[str, Any]:
        url = _convert_url(str(request.url))
        origin = (url.scheme, url.raw_authority)
        if origin not in self._options_by_origin:
            options: dict[str, Any] = {"proxy": self._proxy or _get_environment_proxy(to_http_url(request.url))}
            # Loading the CA bundle takes longer than a complete plain-HTTP conversation.
            if url.scheme in ("https", "wss") or options["proxy"]:
                options["ssl"] = _get_default_ssl_context() if self._verify is True else self._verify
            self._options_by_origin[origin] = options
        headers = [(name.decode(), value.decode(errors="replace")) for name, value in request.headers.raw]
        return {"url": url, "headers": headers, **self._options_by_origin[origin]}


@cache
def _get_default_ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


@lru_cache(maxsize=256)
def _convert_url(text: str) -> yarl.URL:
    with suppress(ValueError):
        # Without `encoded`, yarl decodes escapes such as %2F in the query, which invalidates a signed URL.
        if (url := yarl.URL(text, encoded=True)).scheme in _HTTP_SCHEMES and url.host and url.port:
            return url
    raise aiohttp.InvalidURL("not an HTTP or WebSocket URL")


def to_http_url(url: httpx.URL) -> httpx.URL:
    """Return `url` with a WebSocket scheme replaced by the HTTP scheme of its handshake."""
    return url.copy_with(scheme=_HTTP_SCHEMES[url.scheme]) if url.scheme in ("ws", "wss") else url


def is_loopback_host(host: str) -> bool:
    """Return whether the name or IP address `host` refers to this machine."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def _get_environment_proxy(url: httpx.URL) -> str | None:
    if is_loopback_host(host := url.host) or proxy_bypass(
        f"{host}:{url.port or (443 if url.scheme == 'https' else 80)}"
    ):
        return None
    proxies = getproxies()
    scheme = next((scheme for scheme in (url.scheme, "all") if proxies.get(scheme)), None)
    if scheme is None:
        return None
    proxy = proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}"
    with suppress(ValueError):
        if _convert_url(proxy).scheme in ("http", "https"):
            return proxy
    hint = f"Write it like http://proxy.example.com:3128, or add {host} to NO_PROXY. SOCKS is not supported."
    raise SetupError(f"{scheme.upper()}_PROXY is not the URL of an HTTP proxy. {hint}")


async def iter_body(response: httpx.Response, max_bytes: int = MAX_BODY_BYTES) -> AsyncIterator[bytes]:
    """Yield the decompressed chunks of `response`. Raise ResponseTooLargeError after `max_bytes`."""
    byte_count = 0
    assert isinstance(response.stream, httpx.AsyncByteStream)
    async for chunk in response.stream:  # aiohttp has already decompressed it
        byte_count += len(chunk)
        if byte_count > max_bytes:
            raise ResponseTooLargeError(f"the response is larger than {max_bytes:,} bytes")
        yield chunk


async def read_body(response: httpx.Response, max_bytes: int = MAX_BODY_BYTES) -> bytes:
    """Return the decompressed body of `response`. Raise ResponseTooLargeError after `max_bytes`."""
    return b"".join([chunk async for chunk in iter_body(response, max_bytes)])


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the Retry-After header (a number or a date, RFC 9110) in seconds, or None if there is none."""
    with suppress(ValueError):
        return max(0.0, float(headers.get("retry-after", "")))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
