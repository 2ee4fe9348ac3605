"""Starts and stops a local HTTP server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

lazy from aiohttp import web

from personagate.common.errors import SetupError

_LOOPBACK_BY_WILDCARD = frozendict({"0.0.0.0": "127.0.0.1", "::": "::1"})


@asynccontextmanager
async def serve_application(
    application: web.Application, host: str, port: int, *, hint: str, shutdown_timeout: float = 1.0
) -> AsyncIterator[str]:
    """Serve `application` on `host` and `port` (0 selects a free port), and yield its base URL.

    Raises:
        SetupError: The address cannot be bound. The message ends with `hint`.
    """
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=shutdown_timeout)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise SetupError(f"Cannot listen on {host} port {port}: {error.strerror}. {hint}") from None
        host = _LOOPBACK_BY_WILDCARD.get(host, host)
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
