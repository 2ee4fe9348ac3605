"""Sends messages through a target adapter, without the turn loop."""

import asyncio
import json
import uuid
from pathlib import Path

import pytest
from support import Response

from personagate.common.redaction import Redactor
from personagate.config.target import TargetSettings
from personagate.target.adapters.factory import open_adapter
from personagate.target.errors import TargetError


def build_settings(server, **target):
    """Return the settings for `server`, which is a MockServer, a URL, or None for a local target."""
    address = {"url": getattr(server, "url", server)} if server else {}
    return TargetSettings.model_validate({**address, "environment": "test", **target})


def run_conversations(server, scripts, project_root=Path(), redactor=None, **target):
    """Run one conversation for each of `scripts` concurrently. Return their replies, starting with any greeting."""

    async def run_script(adapter, messages):
        async with adapter.open_connection(str(uuid.uuid4()), {}) as connection:
            greeting = [connection.greeting] if connection.greeting else []
            return greeting + [await connection.send_message(message, {}) for message in messages]

    async def run_scripts():
        async with open_adapter(build_settings(server, **target), project_root, redactor or Redactor({})) as adapter:
            return await asyncio.gather(*(run_script(adapter, script) for script in scripts))

    return asyncio.run(run_scripts())


def run_conversation(server, *messages, **target):
    return run_conversations(server, [messages or ["hi"]], **target)[0]


def get_event_summaries(reply):
    """Return "TYPE: TEXT" for each event of `reply`, where TEXT is its text, label, name or URL."""
    fields = ("text", "label", "name", "url")
    return [
        f"{event.type}: {next(filter(None, (getattr(event, name, None) for name in fields)), '')}"
        for event in reply.events
    ]


def get_texts(replies):
    return [reply.text for reply in replies]


def capture_target_error(server, *messages, **target):
    """Run a conversation that must fail, and return its TargetError."""
    with pytest.raises(TargetError) as caught:
        run_conversation(server, *messages, **target)
    return caught.value


def build_sse_response(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return Response(iter([f"data: {line}\n\n" for line in lines]), headers={"Content-Type": "text/event-stream"})


def respond_in_sequence(*responses):
    """Return a handler that yields each of `responses` exactly once."""
    remaining = iter(responses)
    return lambda request: next(remaining)
