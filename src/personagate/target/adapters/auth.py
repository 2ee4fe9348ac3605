"""OAuth2 client-credentials tokens and HMAC request signatures."""

import asyncio
import base64
import hmac
import re
from contextlib import suppress
from time import monotonic
from typing import Any
from urllib.parse import parse_qsl, quote_plus

import httpx

from personagate.common.templates import fill_template
from personagate.common.text import to_text
from personagate.config.exchange import OAuth2Settings, RequestSettings, SignatureSettings
from personagate.target.errors import TargetError
from personagate.target.http_client import TargetHttpClient

DEFAULT_TOKEN_LIFETIME = 300  # seconds


class OAuth2TokenProvider:
    """Shares one access token among all conversations, and refreshes it after 80% of its lifetime."""

    def __init__(self, settings: OAuth2Settings, http_client: TargetHttpClient) -> None:
        self._settings = settings
        self._http_client = http_client
        self._lock = asyncio.Lock()
        self._token = ""
        self._refresh_at = 0.0

    async def get_token(self) -> str:
        """Return a valid access token. Raise TargetError if the token endpoint does not issue one."""
        async with self._lock:
            if monotonic() >= self._refresh_at:
                await self._refresh_token()
        return self._token

    async def _refresh_token(self) -> None:
        settings, requested_at = self._settings, monotonic()
        fields = {"grant_type": "client_credentials", "scope": settings.scope, "audience": settings.audience}
        headers = {"accept": "application/json"}
        if settings.basic:
            credentials = f"{quote_plus(settings.client_id)}:{quote_plus(settings.client_secret)}"
            self._http_client.redactor.register(
                "oauth2_client", encoded := base64.b64encode(credentials.encode()).decode()
            )
            headers["authorization"] = f"Basic {encoded}"
        else:
            fields |= {"client_id": settings.client_id, "client_secret": settings.client_secret}
        form = {name: value for name, value in fields.items() if value}
        request = RequestSettings(url=settings.url, headers=headers, body="{{ form }}", encoding="form")
        try:
            data = (await self._http_client.send_request(request, {"form": form})).data
        except TargetError as error:
            # A failure of the token endpoint is never attributed to the agent.
            is_setup_error = error.kind == "setup" or error.status in (400, 422)
            detail = f"Cannot get a token from target.oauth2.url. {error}"
            raise TargetError("setup" if is_setup_error else error.transient_kind, detail) from None
        token = data.get("access_token") if isinstance(data, dict) else None
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            raise TargetError("setup", "The response from target.oauth2.url has no valid access_token.")
        self._http_client.redactor.register("oauth2_token", token)
        self._token, self._refresh_at = token, requested_at + 0.8 * _get_token_lifetime(data)


def _get_token_lifetime(data: dict[str, Any]) -> float:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        return float(data["expires_in"])
    return DEFAULT_TOKEN_LIFETIME


def sign_request(request: httpx.Request, settings: SignatureSettings, secret: str, timestamp: int) -> None:
    """Add the signature header that `settings` describes to `request`, with `secret` as the HMAC key."""
    body = request.content.decode(errors="surrogateescape")  # a multipart body is binary
    fields = sorted(parse_qsl(body, keep_blank_values=True)) if "fields" in settings.signs else []
    joined_fields = "".join(name + value for name, value in fields)
    values = {"body": body, "url": str(request.url), "fields": joined_fields, "timestamp": timestamp}
    signed = to_text(fill_template(settings.signs, values)).encode(errors="surrogateescape")
    digest = hmac.digest(secret.encode(), signed, settings.algorithm)
    signature = digest.hex() if settings.digest == "hex" else base64.b64encode(digest).decode()
    header_value = fill_template(settings.value, {"signature": signature, "timestamp": timestamp})
    request.headers[settings.header] = to_text(header_value)
