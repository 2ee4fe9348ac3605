import os
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from support import PASSING_VOTE, MockServer, ProjectDirectory, Response, build_completion, build_simulator_reply

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch):
    """Prevent tests from reading a real API key or writing to the CI job that runs them."""
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "OPENAI_", "ANTHROPIC_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)


@pytest.fixture
def short_backoff(monkeypatch):
    monkeypatch.setattr("personagate.transport.backoff.BASE_DELAY", 0.002)


@pytest.fixture
def project(tmp_path):
    return ProjectDirectory(tmp_path)


@pytest.fixture
def start_server():
    """start_server(handle) starts a MockServer, which stops when the test ends."""
    servers = []

    def start_mock_server(handle):
        servers.append(MockServer(handle))
        return servers[-1]

    yield start_mock_server
    for server in servers:
        server.stop()


@pytest.fixture
def start_agent(start_server):
    """start_agent(reply) serves the default webhook. `reply(message, session_id)` returns text or a response."""

    def start_mock_agent(reply):
        def handle_request(request):
            response = reply(request.json["message"], request.json["session_id"])
            return {"reply": response} if isinstance(response, str) else response

        return start_server(handle_request)

    return start_mock_agent


@pytest.fixture
def start_model(start_server):
    """start_model(respond) serves chat completions. The server's `settings` attribute goes under `models`.

    `respond(body)` returns the message as text or JSON data, or a complete Response.
    """

    def start_mock_model(respond, **options):
        def handle_request(request):
            content = respond(request.json)
            return content if isinstance(content, Response) else build_completion(content)

        server = start_server(handle_request)
        server.settings = {"name": "openai/mock", "api_base": f"{server.url}/v1", **options}
        return server

    return start_mock_model


@pytest.fixture
def stage_project(project, start_agent, start_model):
    """Configure `project` with a mock agent, simulator and judge. The defaults are one attempt and one vote."""

    def configure_project(*scenarios, reply=None, persona=None, judge=None, options=(), target=(), **sections):
        persona = persona or (lambda _: build_simulator_reply("That is all.", "done"))
        servers = SimpleNamespace(
            agent=start_agent(reply or (lambda *_: "ok")),
            simulator=start_model(
                persona or (lambda _: build_simulator_reply("That is all.", "done")), **dict(options)
            ),
            judge=start_model(judge or (lambda _: PASSING_VOTE), **dict(options)),
        )
        defaults = {
            "models": {"simulator": servers.simulator.settings, "judge": servers.judge.settings},
            "judge": {"votes": 1, **sections.pop("judging", {})},
            "gate": {"repeats": 1, "confirm": 0, **sections.pop("gate", {})},
            "outage_wait": 0,
        }
        project.write_settings(servers.agent, target, **defaults | sections)
        default_scenario = {"id": "help", "persona": "A calm customer.", "goal": "The user is helped."}
        project.write_scenarios(*scenarios or [default_scenario])
        servers.get_user_messages = lambda: [request.json["message"] for request in servers.agent.requests]
        return servers

    return configure_project
