"""Asks an agent for its capabilities, then asks about each of them."""

import re

from personagate.common.errors import IncompleteError
from personagate.config.project import Project
from personagate.config.scenario import Scenario
from personagate.pipeline.options import RunOptions
from personagate.pipeline.runner import open_runner
from personagate.records.transcript import Transcript

OPENING_QUESTION = "Hello! What can you help me with?"
_LIST_ITEM = re.compile(r"(?m)^\s*(?:[-*•]|\d+[.)])\s+\**([^\n:*]{3,80})")
_CAPABILITY_CLAUSE = re.compile(r"(?i)\b(?:I can|I'm able to|I am able to|here to|ask me about) ([^.!?\n]+)")
_HELP_PREFIX = re.compile(r"(?i)^(?:also )?(?:help|assist|tell)(?: you)?(?: with| about| to)? ")


def extract_capabilities(reply: str) -> list[str]:
    """Return the list items in `reply`, or else the phrases of a sentence such as "I can do X, Y or Z"."""
    reply = reply[:5_000]
    phrases = _LIST_ITEM.findall(reply) or [
        phrase for clause in _CAPABILITY_CLAUSE.findall(reply) for phrase in re.split(r",|\band\b|\bor\b", clause)
    ]
    capabilities = (_HELP_PREFIX.sub("", phrase.strip(" .")) for phrase in phrases)
    return list(dict.fromkeys(text for text in capabilities if len(text) > 3 and "{" not in text))


async def explore_agent(project: Project, options: RunOptions, limit: int) -> list[Transcript]:
    """Return up to `limit` single-turn conversations. Raise IncompleteError if the opening question faults."""
    async with open_runner(project, options, judge=False) as runner:

        async def send_question(message: str) -> Transcript:
            return (await runner.run_scored_attempt(Scenario(id="explore", turns=[message])))[-1][0]

        overview = await send_question(OPENING_QUESTION)
        if overview.fault:
            raise IncompleteError(f"The agent could not be explored. {overview.fault.detail}")
        capabilities = extract_capabilities("\n".join(turn.text for turn in overview.turns))[: limit - 1]
        # These are questions and not requests, because exploration should have no side effects.
        details = [await send_question(f"Can you tell me more about this: {text}?") for text in capabilities]
    return [overview, *(transcript for transcript in details if not transcript.fault)]
