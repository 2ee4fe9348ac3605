"""Test helpers: a project directory, the real CLI, and mock agents and models on real sockets."""

import json
import os
import subprocess
import sys
import threading
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent

import pytest
import yaml
from typer.testing import CliRunner

lazy from personagate.cli.app import app
lazy from personagate.storage.run_store import RunStore

REPO = Path(__file__).parent.parent
SHARED = REPO.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
PASSING_VOTE = {"goal_achieved": True, "score": 9, "issues": []}
FAILING_VOTE = {"goal_achieved": False, "score": 2, "issues": []}


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    """An HTTP response. `body` is bytes, text, JSON data, or an iterator of chunks to stream."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class MockServer(ThreadingHTTPServer):
    """A loopback server that records each request and responds with `handle(request)`: a Response or its body."""

    request_queue_size = 1024

    def __init__(self, handle):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.handle = handle
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Many tests disconnect the client on purpose.
            super().handle()

    def handle_request(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, content)
        self.server.requests.append(request)
        response = self.server.handle(request)
        response = response if isinstance(response, Response) else Response(response)
        body, headers = response.body, dict(response.headers)
        if isinstance(body, dict | list):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        if isinstance(body, str | bytes):
            body = [_encode_chunk(body)]
            headers["Content-Length"] = len(body[0])
        else:
            headers["Connection"] = "close"
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in body:
            self.wfile.write(_encode_chunk(chunk))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

    def log_message(self, *args):
        pass


def _encode_chunk(chunk):
    return chunk.encode() if isinstance(chunk, str) else chunk


def build_completion(content, finish="stop", tokens=(100, 20)):
    """Return a chat completion whose message is `content` (text or JSON data), billed as (input, output) `tokens`."""
    text = content if isinstance(content, str) else json.dumps(content)
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return Response({"choices": [choice], "usage": {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}})


def get_prompt_text(body):
    """Return the text of all messages in a chat completion request."""
    return "\n".join(message["content"] for message in body["messages"])


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def text(self):
        return self.stdout + self.stderr

    def get_scenario(self, scenario_id):
        return next(scenario for scenario in self.json["scenarios"] if scenario["id"] == scenario_id)


class ProjectDirectory:
    """A user's project on disk."""

    def __init__(self, path):
        self.path = path

    def write_file(self, name, content):
        """Write `content` to the relative path `name`: text is dedented, and other data is serialized as YAML."""
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        text = dedent(content) if isinstance(content, str) else yaml.safe_dump(content)
        file.write_text(text, encoding="utf-8")
        return file

    def write_settings(self, agent, target=(), **sections):
        """Write personagate.yaml for `agent`, which is a MockServer or a URL."""
        defaults = {"url": getattr(agent, "url", agent), "environment": "test"}
        self.write_file("personagate.yaml", {"target": defaults | dict(target), **sections})

    def write_scenarios(self, *scenarios, **keys):
        self.write_file("personas/suite.yaml", {"scenarios": list(scenarios), **keys})

    def run_cli(self, *args, env=None, input=None):
        """Run the CLI in this process, which is much faster than `spawn_cli`."""
        with chdir(self.path):
            result = CliRunner().invoke(app, [str(arg) for arg in args], env=env, input=input, catch_exceptions=False)
        return CliResult(result.exit_code, result.stdout, result.stderr)

    def spawn_cli(self, *args, env=None, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "personagate", *map(str, args)],
            cwd=self.path,
            env=os.environ | (env or {}),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        )

    def get_latest_run(self):
        return RunStore.find_run(self.path / ".personagate" / "runs")

    def read_stored_text(self):
        """Return the content of every file that personagate wrote in the project."""
        paths = [*self.path.glob(".personagate/**/*"), *self.path.glob("personagate.*.json*")]
        return "\n".join(path.read_text(errors="replace") for path in paths if path.is_file())


def respond_in_order(*responses):
    """Return a handler that yields `responses` in order and then repeats the last one."""
    remaining = list(responses)
    return lambda *_: remaining.pop(0) if len(remaining) > 1 else remaining[0]


def build_simulator_reply(message, status="continue"):
    return {"message": message, "status": status}


def build_scripted_scenario(name, *turns, expect="ok", **keys):
    """Return a scenario that needs no model and passes when a reply contains `expect`."""
    check = {"eventually": {"says": expect}, "severity": "major"}
    return {"id": name, "turns": list(turns or [name]), "checks": [check], **keys}
