"""Runs asynchronous servers in a background thread, for synchronous tests."""

import asyncio
from contextlib import contextmanager
from threading import Thread

from personagate.onboarding.demo.server import open_agent_server


@contextmanager
def run_in_thread(server):
    """Enter the async context manager `server` on its own event loop, and yield its value."""
    loop = asyncio.new_event_loop()
    value = loop.run_until_complete(server.__aenter__())
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield value
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(server.__aexit__(None, None, None))
        loop.close()


def serve_agent(version, port=0):
    """Return a context manager that yields the URL of demo agent `version`."""
    return run_in_thread(open_agent_server(version, port))
