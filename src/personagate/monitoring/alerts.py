"""Posts alerts to a chat webhook."""

import asyncio

import httpx

from personagate.common.text import sanitize_for_terminal
from personagate.transport.client import NETWORK_ERRORS, HttpClient, ResponseTooLargeError

WEBHOOK_TIMEOUT = 20  # seconds
MAX_ALERT_LENGTH = 1_900  # Discord accepts 2,000 characters.
# Homoglyphs for the characters that Slack, Mattermost, Discord and Teams parse as mentions or masked links.
_MARKUP_ESCAPES = str.maketrans({"@": "＠", "<": "‹", ">": "›", "[": "［", "]": "］", "&": "＆"})


async def post_alert(url: str, text: str) -> str | None:
    """Post `text` to `url`. Return None on success, or an error message that omits `url`, which is a credential."""
    escaped_text = sanitize_for_terminal(text).translate(_MARKUP_ESCAPES)[:MAX_ALERT_LENGTH]
    try:
        async with HttpClient() as client, asyncio.timeout(WEBHOOK_TIMEOUT):
            response, _ = await client.fetch_response(httpx.Request("POST", url, json={"text": escaped_text}))
    except (*NETWORK_ERRORS, TimeoutError, ResponseTooLargeError, httpx.InvalidURL) as error:
        return f"watch.webhook could not be reached ({type(error).__name__})"
    return None if response.is_success else f"watch.webhook returned HTTP {response.status_code}"
