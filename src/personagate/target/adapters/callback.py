"""Receives replies that the agent posts to a callback URL after acknowledging the message."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from personagate.config.target import TargetSettings
from personagate.target.errors import TargetError
from personagate.target.listener import Listener
from personagate.target.responses.json_data import JsonDepthError, parse_json_or_text


class CallbackQueue:
    """The callbacks of one turn, received at `url`."""

    def __init__(self, settings: TargetSettings) -> None:
        self.url = ""
        self._settings = settings
        self.events: asyncio.Queue[Any] = asyncio.Queue()
        self._received_bodies: set[bytes] = set()
        self._byte_count = 0

    async def handle_request(self, request: web.Request, _subpath: str) -> web.Response:
        """Enqueue one callback. A repeated body is ignored, because senders retry."""
        body = await request.read()
        if body and body not in self._received_bodies:
            self._byte_count += len(body)
            if self._byte_count > self._settings.max_bytes:
                self.events.put_nowait(TargetError("error_reply", "The callbacks are larger than target.max_bytes."))
                raise web.HTTPRequestEntityTooLarge(self._settings.max_bytes, self._byte_count)
            self._received_bodies.add(body)
            try:
                data = parse_json_or_text(body.decode("utf-8-sig", "replace"))
                is_form = isinstance(data, str) and request.content_type.endswith("urlencoded")
                self.events.put_nowait(dict(parse_qsl(data)) if is_form else data)
            except JsonDepthError as error:
                self.events.put_nowait(TargetError("error_reply", str(error)))
        return web.json_response({})


@asynccontextmanager
async def open_callback_queue(listener: Listener, settings: TargetSettings) -> AsyncIterator[CallbackQueue]:
    """Yield a queue with a new URL. Open it before sending the message: a callback can precede the receipt."""
    queue, route_name = CallbackQueue(settings), f"reply-{secrets.token_hex(12)}"
    queue.url = await listener.add_route(route_name, queue.handle_request)
    try:
        yield queue
    finally:
        listener.remove_route(route_name)
