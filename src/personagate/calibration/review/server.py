"""Serve the review page on loopback, behind a token, and closed to other origins."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import Field, ValidationError

from personagate.calibration.review.page import build_review_policy, render_review_page
from personagate.calibration.review.service import LabelForm, LabelingService, LabelRejectedError, QueueName
from personagate.common.errors import PersonagateError, SetupError
from personagate.records.base import Record
from personagate.report.transcript_data import JsonObject
from personagate.storage.files import read_record, write_record
from personagate.transport.server import serve_application

MAX_TOKENS = 5  # of earlier starts that stay valid
_SECURITY_HEADERS = frozendict(
    {
        "Cache-Control": "no-store",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
)


class ServerState(Record):
    """What lets an open tab continue after a restart. The tokens themselves are never stored."""

    port: int = Field(default=0, ge=0, le=65535)
    token_hashes: list[str] = Field(default_factory=list)


class LabelSubmission(LabelForm):
    base_revision: str | None = Field(default=None, alias="revision")  # None overwrites whatever is stored


async def serve_until_cancelled(service: LabelingService, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve the page, and call `on_ready` with its URL."""
    async with serve_review_page(service, port) as url:
        on_ready(url)
        await asyncio.Event().wait()


@asynccontextmanager
async def serve_review_page(service: LabelingService, port: int) -> AsyncIterator[str]:
    """Yield the page's URL, including its token. With `port` 0, prefer the port that this run last used.

    Raises:
        SetupError: `port` is unavailable.
    """
    path, state, token = service.store.path / "review" / "server.json", ServerState(), secrets.token_urlsafe(24)
    with suppress(SetupError, OSError):
        state = read_record(ServerState, path)
    state.token_hashes = [*state.token_hashes[-MAX_TOKENS:], _hash_token(token)]
    async with AsyncExitStack() as stack:

        async def listen_on_port(number: int) -> str:
            application = _build_application(service, state.token_hashes)
            return await stack.enter_async_context(
                serve_application(application, "127.0.0.1", number, hint="Use --port 0.")
            )

        try:
            url = await listen_on_port(port or state.port)
        except SetupError:
            if port:
                raise
            url = await listen_on_port(0)
        state.port = urlsplit(url).port or 0
        path.parent.mkdir(exist_ok=True)
        write_record(path, state)
        yield f"{url}/?token={token}"


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _is_authorized(request: web.Request, token_hashes: list[str]) -> bool:
    host = request.headers.get("Host", "")
    # The token is not a cookie, because a browser would send a cookie for other pages and ports too.
    token = request.query.get("token") if request.path == "/" else request.headers.get("X-Token")
    return (
        # Another host name indicates DNS rebinding. Another port is allowed, for SSH tunnels.
        host.rpartition(":")[0] in ("127.0.0.1", "localhost")
        and request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        and _hash_token(token or "") in token_hashes
    )


def _build_application(service: LabelingService, token_hashes: list[str]) -> web.Application:
    policy = f"{build_review_policy(served=True)}; frame-ancestors 'none'"

    @web.middleware
    async def guard_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        response: web.StreamResponse
        try:
            if _is_authorized(request, token_hashes):
                response = await handler(request)
            else:
                response = web.Response(text="Open the full URL that personagate review printed.", status=403)
        except ValidationError:
            response = web.Response(text="The request body is not a valid label.", status=400)
        except (PersonagateError, OSError) as error:
            response = web.Response(text=str(error), status=400 if isinstance(error, LabelRejectedError) else 500)
        response.headers.update({**_SECURITY_HEADERS, "Content-Security-Policy": policy})
        return response

    application = web.Application(middlewares=[guard_request])
    application.add_routes(_build_routes(service))
    return application


def _build_routes(service: LabelingService) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    def get_reviewer(request: web.Request) -> str:
        return service.resolve_reviewer(request.query.get("reviewer", ""))

    def get_queue(request: web.Request) -> QueueName:
        return "disputes" if request.match_info.get("queue") == "disputes" else "items"

    def get_key(request: web.Request) -> str:
        if key := service.keys[get_queue(request)].get(request.match_info["item"]):
            return key
        raise web.HTTPNotFound(text="This conversation is no longer in the review. Reload the page.")

    def serialize_form(form: LabelForm) -> JsonObject:
        return form.model_dump(exclude={"format"}) | {"revision": form.revision}

    @routes.get("/")
    async def get_page(request: web.Request) -> web.Response:
        return web.Response(text=render_review_page({"run": service.store.id}, served=True), content_type="text/html")

    @routes.get("/{queue:items|disputes}")
    async def list_items(request: web.Request) -> web.Response:
        service.reload_labels()
        reviewer, queue = get_reviewer(request), get_queue(request)
        forms = {item_id: service.load_form(queue, reviewer, key) for item_id, key in service.keys[queue].items()}
        labels = {item_id: serialize_form(form) for item_id, form in forms.items() if form.revision}
        previews = {item_id: service.get_preview(key) for item_id, key in service.keys[queue].items()}
        return web.json_response({"reviewer": reviewer, "items": list(forms), "labels": labels, "previews": previews})

    @routes.get("/{queue:items|disputes}/{item}")
    async def get_item(request: web.Request) -> web.Response:
        queue, key = get_queue(request), get_key(request)
        if queue == "disputes":
            service.record_dispute_view(get_reviewer(request), key)
        return web.json_response(service.load_item(queue, key))

    @routes.post("/{queue:items|disputes}/{item}/label")
    async def save_label(request: web.Request) -> web.Response:
        queue, reviewer, key = get_queue(request), get_reviewer(request), get_key(request)
        submission = LabelSubmission.model_validate_json(await request.read())
        service.validate_form(key, submission)
        stored = service.load_form(queue, reviewer, key)
        if submission.base_revision not in (None, stored.revision) and submission.revision != stored.revision:
            return web.json_response(serialize_form(stored), status=409)
        notice = service.save_form(queue, reviewer, key, submission)
        return web.json_response(serialize_form(service.load_form(queue, reviewer, key)) | {"notice": notice})

    @routes.post("/items/{item}/verdict")
    async def reveal_verdict(request: web.Request) -> web.Response:
        return web.json_response(service.reveal_verdict(get_reviewer(request), get_key(request)))

    return routes
