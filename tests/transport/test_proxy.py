"""Proxy environment variables, with a mock server as the proxy."""

import os
from types import SimpleNamespace

import pytest
from target_helpers import get_texts, run_conversation

from personagate.common.errors import SetupError


@pytest.fixture
def proxy(start_server, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return start_server(lambda _: {"reply": "proxied"})


@pytest.fixture
def agent(start_agent, monkeypatch):
    """A loopback agent that is treated as a remote host, so that the variables apply to it."""
    monkeypatch.setattr("personagate.transport.client.ip_address", lambda host: SimpleNamespace(is_loopback=False))
    return start_agent(lambda *_: "direct")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "ALL_PROXY"])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_proxy_variable_is_used_with_or_without_scheme(proxy, agent, monkeypatch, variable, scheme):
    monkeypatch.setenv(variable, f"{scheme}user:secret@127.0.0.1:{proxy.server_port}")

    assert get_texts(run_conversation(agent)) == ["proxied"]
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic dXNlcjpzZWNyZXQ="


@pytest.mark.parametrize(("port_offset", "expected"), [(0, "direct"), (1, "proxied")])
def test_no_proxy_entry_matches_only_its_port(proxy, agent, monkeypatch, port_offset, expected):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", f"127.0.0.1:{agent.server_port + port_offset}")

    assert get_texts(run_conversation(agent)) == [expected]


def test_socks_proxy_is_setup_error(proxy, agent, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_port}")

    with pytest.raises(SetupError, match="ALL_PROXY"):
        run_conversation(agent)
