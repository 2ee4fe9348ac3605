import socket
import sys

import pytest
from real_server_helpers import RECIPES, run_server


@pytest.fixture
def listener_settings():
    """`target.listen` with a fixed port and token, for an agent that is configured before the run."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return {"port": probe.getsockname()[1], "token": "a-token-for-these-tests"}


@pytest.fixture(scope="class")
def server_directory(tmp_path_factory):
    server_directory = tmp_path_factory.mktemp("server")
    with run_server(8901, server_directory, sys.executable, RECIPES / "mock_openai.py"):
        yield server_directory
