"""Serves the demo agent as a webhook on loopback."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache

from aiohttp import web

from personagate.onboarding.demo.agent import ChatSession, ShopState
from personagate.transport.server import serve_application

MAX_SESSIONS = 10_000
MAX_MESSAGE_LENGTH = 4_000


@asynccontextmanager
async def open_agent_server(version: int, port: int = 0) -> AsyncIterator[str]:
    """Serve agent `version` on `port` (0: any free port) and yield its URL. Raise SetupError if the port is taken."""
    shop = ShopState(version)

    @lru_cache(maxsize=MAX_SESSIONS)
    def get_session(session_id: str) -> ChatSession:
        return ChatSession(shop)

    async def handle_chat(request: web.Request) -> web.Response:
        try:
            body = await request.json()
            message, session_id = body["message"], body["session_id"]
        except ValueError, LookupError, TypeError, RecursionError:
            message = session_id = None
        if not (isinstance(message, str) and isinstance(session_id, str)):
            usage = 'Send JSON with the string fields "message" and "session_id".'
            return web.json_response({"error": usage}, status=400)
        return web.json_response(get_session(session_id).handle_message(message[:MAX_MESSAGE_LENGTH]))

    application = web.Application()
    application.router.add_post("/chat", handle_chat)
    async with serve_application(application, "127.0.0.1", port, hint="Choose another with --port.") as base_url:
        yield f"{base_url}/chat"
