"""The server that receives requests from the agent: reply callbacks, tool stub calls and traces."""

import asyncio
import hmac
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

lazy from aiohttp import web

from personagate.common.redaction import Redactor
from personagate.config.exchange import ListenerSettings
from personagate.transport.client import MAX_BODY_BYTES
from personagate.transport.server import serve_application

type RouteHandler = Callable[[web.Request, str], Awaitable[web.StreamResponse]]


class Listener:
    """Serves /TOKEN/NAME/SUBPATH, or /NAME/SUBPATH with a bearer token. It binds when the first route is added."""

    def __init__(self, settings: ListenerSettings, redactor: Redactor) -> None:
        self._settings = settings
        self._redactor = redactor
        self._token = settings.token or secrets.token_urlsafe(24)
        self._handlers: dict[str, RouteHandler] = {}
        self._start_lock = asyncio.Lock()
        self._exit_stack = AsyncExitStack()
        self._base_url = ""

    async def add_route(self, name: str, handler: RouteHandler) -> str:
        """Register `handler`, which receives the request and its subpath, under `name`. Return the route's URL."""
        async with self._start_lock:
            self._base_url = self._base_url or await self._start_server()
        self._handlers[name] = handler
        return f"{self._base_url}/{self._token}/{name}"

    def remove_route(self, name: str) -> None:
        """Unregister `name`; later requests to it get HTTP 404."""
        del self._handlers[name]

    async def aclose(self) -> None:
        await self._exit_stack.aclose()

    async def _start_server(self) -> str:
        self._redactor.register("listener_token", self._token)
        application = web.Application(client_max_size=MAX_BODY_BYTES)
        application.router.add_route("*", "/{path:.*}", self._dispatch_request)
        host, port = self._settings.host, self._settings.port
        server = serve_application(application, host, port, hint="Change target.listen.", shutdown_timeout=0.1)
        local_url = await self._exit_stack.enter_async_context(server)
        return (self._settings.public_url or local_url).rstrip("/")

    async def _dispatch_request(self, request: web.Request) -> web.StreamResponse:
        path = request.match_info["path"]
        first_segment, _, remainder = path.partition("/")
        if self._is_token(first_segment):
            path = remainder
        elif not self._is_token(request.headers.get("Authorization", "").removeprefix("Bearer ")):
            raise web.HTTPNotFound
        name, _, subpath = path.partition("/")
        if name not in self._handlers:
            raise web.HTTPNotFound
        return await self._handlers[name](request, subpath)

    def _is_token(self, candidate: str) -> bool:
        return hmac.compare_digest(candidate.encode(errors="replace"), self._token.encode())
