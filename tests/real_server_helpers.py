"""Starts the real agent platforms that are installed under PERSONAGATE_SERVERS."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from support import SHARED

RECIPES = SHARED / "servers"
SERVERS_DIRECTORY = Path(os.environ.get("PERSONAGATE_SERVERS", "/nonexistent"))
SERVER_ENVIRONMENT = {
    "PATH": f"{SERVERS_DIRECTORY}/node24/bin{os.pathsep}{os.environ['PATH']}",
    "DO_NOT_TRACK": "1",
    "N8N_LISTEN_ADDRESS": "127.0.0.1",
    "N8N_DIAGNOSTICS_ENABLED": "false",
    "N8N_VERSION_NOTIFICATIONS_ENABLED": "false",
    "N8N_TEMPLATES_ENABLED": "false",
    "N8N_COMMUNITY_PACKAGES_ENABLED": "false",
    "N8N_LICENSE_AUTO_RENEW_ENABLED": "false",
    "N8N_DISABLED_MODULES": "mcp-registry",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
MEMORY = ("My name is Ada", "What is my name?")


def require_installed(path):
    if not (SERVERS_DIRECTORY / path).exists():
        pytest.skip(f"{path} is not under PERSONAGATE_SERVERS")
    return SERVERS_DIRECTORY / path


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextmanager
def run_server(port, server_directory, *command, ready="", **env):
    assert not is_listening(port), f"port {port} is taken"
    log = server_directory / f"{port}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=server_directory,
            env=os.environ | SERVER_ENVIRONMENT | env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        for _ in range(3000):
            assert process.poll() is None, log.read_text()
            if is_listening(port) and ready in log.read_text():
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def init_and_run(project, url, scenarios=3):
    init_result = project.run_cli("init", url, "--environment", "test", "--json")
    assert init_result.exit_code == 0, init_result.text
    run_result = project.run_cli("run", "--json")
    assert run_result.exit_code == 0, run_result.text
    assert [s["outcome"] for s in run_result.json["scenarios"]] == ["pass"] * scenarios
    return init_result.json["target"]


@contextmanager
def run_n8n(server_directory, workflows_path, paths_by_workflow):
    """Publish the workflows whose IDs are in `paths_by_workflow`, and yield the base URL of their webhooks."""
    n8n = require_installed("n8n/node_modules/.bin/n8n")
    environment = {"N8N_USER_FOLDER": str(server_directory), "WEBHOOK_URL": "http://127.0.0.1:5678/"}
    for arguments in (
        ["import:credentials", f"--input={RECIPES}/n8n-mock-credential.json"],
        ["import:workflow", f"--input={workflows_path}"],
        *(["publish:workflow", f"--id={name}"] for name in paths_by_workflow),
    ):
        subprocess.run([n8n, *arguments], env=os.environ | SERVER_ENVIRONMENT | environment, check=True)
    with run_server(5678, server_directory, n8n, "start", ready="Editor is now accessible", **environment) as url:
        # Webhooks are registered some time after the editor is.
        for path in paths_by_workflow.values():
            for _ in range(300):
                if httpx.post(f"{url}/webhook/{path}", json={}, timeout=120, trust_env=False).status_code != 404:
                    break
                time.sleep(0.5)
        yield f"{url}/webhook"


def run_node_red(server_directory, flows):
    """Return a context manager that runs Node-RED with the JSON text `flows`."""
    (server_directory / "flows.json").write_text(flows)
    command = [require_installed("nodered/node_modules/.bin/node-red"), "-u", server_directory, "--no-telemetry"]
    return run_server(1880, server_directory, *command, "-D", "uiHost=127.0.0.1", "flows.json", ready="Started flows")
