import asyncio
import hmac
import shutil
import ssl
import subprocess
from urllib.parse import parse_qs

import pytest
from support import Response
from target_helpers import capture_target_error, get_texts, respond_in_sequence, run_conversation, run_conversations

from personagate.common.redaction import Redactor
from personagate.target.timing import RateLimiter

OK = {"reply": "ok"}


def build_oauth2_settings(server):
    return {"url": server.url, "client_id": "id", "client_secret": "s&t", "scope": "chat"}


def test_oauth2_token_is_shared_and_redacted(start_server):
    redactor = Redactor({})
    issuer = start_server(lambda _: {"access_token": "issued-token", "expires_in": 3600})
    agent = start_server(lambda r: {"reply": r.headers["Authorization"], "headers": dict(r.headers)})
    replies = run_conversations(agent, [["a", "b"], ["c"]], redactor=redactor, oauth2=build_oauth2_settings(issuer))
    (token_request,) = issuer.requests

    assert parse_qs(token_request.body.decode())["client_secret"] == ["s&t"]
    assert {r.headers["Authorization"] for r in agent.requests} == {"Bearer issued-token"}
    assert "issued" not in redactor.redact_record(replies[0][0]).model_dump_json()
    failing_agent = start_server(lambda r: Response("x" * 283 + r.headers["Authorization"], 500))
    assert "iss" not in str(capture_target_error(failing_agent, oauth2=build_oauth2_settings(issuer)))


def test_expired_token_is_refreshed(start_server):
    issuer = start_server(respond_in_sequence(*({"access_token": f"token-{n}", "expires_in": 0} for n in (1, 2))))
    agent = start_server(lambda _: OK)
    run_conversation(agent, "a", "b", oauth2=build_oauth2_settings(issuer) | {"basic": True})

    assert agent.requests[1].headers["Authorization"] == "Bearer token-2"
    assert issuer.requests[0].headers["Authorization"].startswith("Basic ")


@pytest.mark.parametrize(("status", "kind"), [(400, "setup"), (200, "setup"), (500, "outage")])
def test_token_endpoint_failure_is_not_an_agent_fault(start_server, status, kind):
    issuer = start_server(lambda _: Response({"error": "invalid_client"}, status))

    assert capture_target_error(issuer, oauth2=build_oauth2_settings(issuer)).kind == kind


def test_signature_covers_request_bytes(start_server):
    server = start_server(lambda _: OK)
    signature = {"secret": "key", "signs": "{{ timestamp }}.{{ body }}", "value": "v1={{ signature }}"}
    run_conversation(server, "é {{ url }}", signature=signature, headers={"X-Time": "{{ timestamp }}"})
    (request,) = server.requests
    signed = request.headers["X-Time"].encode() + b"." + request.body

    assert request.headers["X-Signature"] == "v1=" + hmac.digest(b"key", signed, "sha256").hex()


def test_request_is_sent_through_proxy(start_server):
    proxy, agent = start_server(lambda _: OK), start_server(lambda _: OK)
    run_conversation(agent.url + "/chat", proxy=proxy.url)

    assert [r.path for r in proxy.requests] == [agent.url + "/chat"]
    assert agent.requests == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_private_ca_is_trusted_only_when_configured(start_server, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    server = start_server(lambda _: OK)
    server.get_request = lambda: (context.wrap_socket(server.socket.accept()[0], True), ("", 0))
    url = server.url.replace("http", "https")

    assert get_texts(run_conversation(url, ca="ca.pem", project_root=tmp_path)) == ["ok"]
    assert capture_target_error(url).kind == "setup"
    assert len(server.requests) == 1


def test_rate_limiter_spaces_requests_and_shares_429_delay(monkeypatch):
    class FakeTimer:
        rate_limited_seconds = 0

        async def sleep_untimed(self, seconds):
            delays.append(seconds)

    async def send_requests():
        limiter = RateLimiter(rate_limit_timeout=60)
        for _ in range(3):
            await limiter.wait_for_slot(FakeTimer(), rate=2)
        limiter.record_rejection(FakeTimer(), 7)
        await limiter.wait_for_slot(FakeTimer())

    delays = []
    monkeypatch.setattr("personagate.target.timing.monotonic", lambda: 100.0)
    asyncio.run(send_requests())

    assert delays == [0.5, 1, 7]
