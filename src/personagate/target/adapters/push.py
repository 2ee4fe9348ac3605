"""Collects a reply that the agent pushes in parts: as callbacks or as WebSocket frames."""

import asyncio
from collections.abc import Sequence
from typing import Any

from personagate.config.exchange import EventRule
from personagate.target.errors import TargetError
from personagate.target.responses.assembler import ReplyAssembler
from personagate.target.responses.classification import guess_reply_path, is_failure, is_progress_notice
from personagate.target.timing import TurnTimer


async def collect_pushed_reply(
    events: asyncio.Queue[Any],
    assembler: ReplyAssembler,
    timer: TurnTimer,
    *,
    has_replied: bool,
    is_streamed: bool = False,
    rules: Sequence[EventRule] | None = None,
) -> None:
    """Feed `events` to `assembler` until the agent has replied and then been idle for `target.quiet` seconds.

    Args:
        events: Parsed events. A TargetError among them is raised.
        assembler: May already hold content that arrived after the previous turn.
        timer: The idle period is excluded from it.
        has_replied: Whether `target.reply` has matched in this session, so that other text cannot be the reply.
        is_streamed: Whether the events are fragments for the rules to join, and not complete documents.
        rules: Replaces `target.events`.
    """
    is_awaiting_reply = True
    while not (assembler.is_finished or assembler.failure or is_failure(assembler.document, [])):
        last_event_elapsed = timer.elapsed
        is_working = assembler.state == "working" or (is_streamed and assembler.has_state_rules and not assembler.state)
        must_wait = (is_awaiting_reply or is_working) and not assembler.ends_conversation
        try:
            async with asyncio.timeout(None if must_wait else assembler.settings.quiet):
                event = await events.get()
        except TimeoutError:
            return timer.rewind_to(last_event_elapsed)
        if isinstance(event, TargetError):
            raise event
        if not assembler.is_receipt(event):
            revision, assembler.has_reply_path = assembler.content.text_revision, False
            assembler.add_event(event, is_streamed=is_streamed, elapsed=timer.elapsed, rules=rules)
            if assembler.content.text_revision != revision:
                is_awaiting_reply = False
            elif not (is_progress_notice(event) or assembler.has_text_rules or rules):
                # Text at another path means that target.reply is wrong. Waiting would report that as a timeout.
                is_misplaced = not has_replied and guess_reply_path(event)
                is_awaiting_reply = is_awaiting_reply and not (assembler.has_reply_path or is_misplaced)
