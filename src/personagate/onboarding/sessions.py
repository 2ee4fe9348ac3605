"""Detects how an endpoint identifies sessions, and which of the probe's body fields it reads."""

from contextlib import suppress

from personagate.common.text import to_text
from personagate.onboarding import memory
from personagate.onboarding.memory import MemoryResult, probe_memory
from personagate.onboarding.probe import CATCH_ALL_BODY, SESSION_FIELDS, EndpointProber
from personagate.onboarding.request import MESSAGE_FIELDS, SESSION_FIELD, SESSION_HEADER, TargetData
from personagate.records.transcript import Reply
from personagate.target.errors import TargetError
from personagate.target.responses.paths import list_response_leaves

_SAMPLE_MESSAGES = (memory.GREETING, "I want a refund for order 1234.")


async def detect_session_settings(
    prober: EndpointProber, target: TargetData, first_reply: Reply
) -> tuple[TargetData, MemoryResult]:
    """Return `target` with working session settings, and its memory result.

    A body field is removed only if the agent behaves the same without it.
    """
    with_header_id = _add_header_id(target, prober)
    recall = await probe_memory(prober.bind_target(target))
    body = target.get("body")
    # A preset that supplies only its stream format has empty routes, and does not define sessions.
    has_preset_sessions = target.get("preset") not in (None, "n8n-webhook") and "routes" not in target
    if has_preset_sessions or not isinstance(body, dict):
        return target, recall
    # A request that lacks a field that the agent needs may never be answered.
    short_timeout = {"timeout": min(target.get("timeout", 60), 10 + 5 * (first_reply.latency or 0))}
    is_catch_all = body.items() >= CATCH_ALL_BODY.items()

    async def has_correct_memory(candidate: TargetData) -> bool:
        with suppress(TargetError):
            return (await probe_memory(prober.bind_target(candidate | short_timeout))).is_correct
        return False

    if not recall.is_correct:
        with_server_id = with_header_id or _add_server_id(target, first_reply, prober.session_ids)
        with_history = [
            target | {"body": body | {name: "{{ history }}"}}
            for name in ("messages", "history")
            if name not in body and not recall.remembers
        ]
        with_client_header = target | {"headers": {"X-Session-Id": "{{ session }}"} | target.get("headers", {})}
        for candidate in filter(None, [with_server_id, *with_history, with_client_header]):
            if await has_correct_memory(candidate):
                target, recall = candidate, MemoryResult(remembers=True, leaks=False)
                break
        else:
            # The agent does not repeat names, but an ID that it issues must still be sent back.
            with suppress(TargetError):
                if with_server_id and not recall.remembers:
                    target, recall = (
                        with_server_id,
                        await probe_memory(prober.bind_target(with_server_id | short_timeout)),
                    )
            if is_catch_all:
                target = target | {"body": await _reduce_body_by_elimination(prober, target | short_timeout)}
            return target, recall
    if is_catch_all:
        with suppress(TargetError):
            reduced = target | {"body": await _reduce_body_by_recall(prober, target | short_timeout)}
            if await has_correct_memory(reduced):
                target = reduced
    return target, recall


def _add_header_id(target: TargetData, prober: EndpointProber) -> TargetData | None:
    """Return `target` set up to send back the session ID in the latest response's headers, or None if there is none."""
    for name, value in prober.response_headers.items():
        if SESSION_HEADER.fullmatch(name) and value not in prober.session_ids:
            headers = {key: item for key, item in target.get("headers", {}).items() if key.lower() != name.lower()}
            return target | {"headers": headers | {name: "{{ server_id }}"}, "keep_headers": {"server_id": name}}
    return None


def _add_server_id(target: TargetData, reply: Reply, client_ids: set[str]) -> TargetData | None:
    """Return `target` set up to send back the session ID that `reply` issues, or None if it issues none."""
    for path, value in list_response_leaves(reply.data or [], is_streamed=reply.first_token is not None):
        name = path.rpartition(".")[2]
        if SESSION_FIELD.fullmatch(name) and "id" in name.lower() and value and str(value) not in client_ids:
            return target | {"body": target["body"] | {name: "{{ server_id }}"}, "keep": {"server_id": path}}
    return None


async def _reduce_body_by_elimination(prober: EndpointProber, target: TargetData) -> dict[str, str]:
    """Keep the one message field and session field whose removal changes the replies. It needs no name recall."""

    async def observe_behavior(body: dict[str, str]) -> tuple[bool, list[str]] | None:
        """Return whether the agent echoes the session ID, and its replies; None if a request fails."""
        with suppress(TargetError):
            replies = await prober.bind_target(target | {"body": body})(_SAMPLE_MESSAGES)
            raw_text = to_text([reply.data for reply in replies])
            return any(session_id in raw_text for session_id in prober.session_ids), [reply.text for reply in replies]
        return None

    body: dict[str, str] = target["body"]
    expected, repeated = await observe_behavior(body), await observe_behavior(body)
    if not (expected and repeated):
        return body

    async def is_unchanged(candidate: dict[str, str]) -> bool:
        actual = await observe_behavior(candidate)
        # Replies that already vary between identical requests are no evidence.
        return bool(actual and actual[0] == expected[0] and (actual == expected or expected != repeated))

    for field_group in (MESSAGE_FIELDS, SESSION_FIELDS):
        guessed_fields = [field for field in field_group if body[field] == CATCH_ALL_BODY[field]]
        remainder = {field: value for field, value in body.items() if field not in guessed_fields}
        # Valid settings must send the message somewhere, so it goes in a field that no agent reads.
        if await is_unchanged(remainder | {"unread": "{{ message }}"}):
            # A server-issued ID makes the session fields redundant. Otherwise the test is inconclusive.
            body = remainder if field_group is SESSION_FIELDS and target.keys() & {"keep", "keep_headers"} else body
            continue
        for field in guessed_fields:
            if await is_unchanged(
                candidate := {key: value for key, value in body.items() if key in (field, *remainder)}
            ):
                body = candidate
                break
    return body


async def _reduce_body_by_recall(prober: EndpointProber, target: TargetData) -> dict[str, str]:
    """Keep the message field and the session field that name recall depends on."""
    body: dict[str, str] = target["body"]
    # Each field states a different name, so the answer shows which one was read.
    names = {field: memory.generate_canary_name() for field in MESSAGE_FIELDS}
    greeting = {"body": body | {field: memory.format_name_statement(name) for field, name in names.items()}}
    (reply,) = await prober.bind_target(target | {"greeting": greeting})([memory.NAME_QUESTION])
    required_fields = [field for field, name in names.items() if memory.contains_name(reply, name)][:1]
    session_fields = [field for field in SESSION_FIELDS if body[field] == "{{ session }}"]

    async def is_sufficient(stable_fields: list[str]) -> bool:
        """Return whether the agent recalls a name while all other session fields change with each request."""
        changing = {field: "{{ request_id }}" for field in session_fields if field not in stable_fields}
        converse = prober.bind_target(target | {"body": body | changing})
        return await memory.probe_recall(converse, memory.generate_canary_name())

    candidates = [] if await is_sufficient([]) else session_fields
    while len(candidates) > 1:
        middle = len(candidates) // 2
        candidates = candidates[:middle] if await is_sufficient(candidates[:middle]) else candidates[middle:]
    required_fields += [*candidates, *(key for key, value in body.items() if CATCH_ALL_BODY.get(key) != value)]
    reduced = {field: body[field] for field in required_fields}
    return reduced if {"{{ message }}", "{{ history }}"} & set(reduced.values()) else body
