"""Selects the adapter for the target settings."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from personagate.common.redaction import Redactor
from personagate.config.target import TargetSettings
from personagate.target.adapters.protocols import TargetAdapter
from personagate.target.http_client import TargetHttpClient
from personagate.target.listener import Listener
lazy from personagate.target.adapters.command import CommandAdapter
lazy from personagate.target.adapters.function import FunctionAdapter
lazy from personagate.target.adapters.http import HttpAdapter


@asynccontextmanager
async def open_adapter(
    settings: TargetSettings, project_root: Path, redactor: Redactor
) -> AsyncIterator[TargetAdapter]:
    """Yield the adapter for `settings`. `redactor` cleans error messages, and is given the credentials obtained."""
    async with (
        aclosing(TargetHttpClient(settings, project_root, redactor)) as http_client,
        aclosing(Listener(settings.listen, redactor)) as listener,
    ):
        if settings.command:
            yield CommandAdapter(http_client, listener, project_root)
        elif settings.python:
            yield FunctionAdapter(http_client, listener, project_root)
        else:
            yield HttpAdapter(http_client, listener)
