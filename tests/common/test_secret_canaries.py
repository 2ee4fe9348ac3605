"""Plants a canary in every credential setting, has each server echo what it receives, and searches all output."""

import base64
import html
import json
from urllib.parse import quote

import pytest
from support import FAILING_VOTE, Response, build_scripted_scenario, build_simulator_reply, get_prompt_text

from personagate.config.loader import load_project

pytestmark = pytest.mark.usefixtures("short_backoff")


def build_canary(name):
    return f"Cnry7{name}Q9z/x+4Kd"


def echo_in_all_encodings(texts):
    encoders = (
        str,
        quote,
        lambda text: html.escape(text).replace("/", "&#x2F;"),
        lambda text: base64.b64encode(text.encode()).decode(),
    )
    return " ".join(encode(text) for text in texts for encode in encoders)


def assert_no_canary(text):
    # The prefix of every canary, and its base64 at each of the three alignments.
    for form in ("Cnry7", "Q25yeT", "Nucnk3", "DbnJ5N"):
        assert form not in text


@pytest.mark.parametrize("status", [200, 500])
def test_no_credential_reaches_files_logs_or_prompts(project, start_server, start_model, status):
    received = {}

    def handle_request(request):
        received.update(dict.fromkeys([request.path, *request.headers.values(), request.body.decode()]))
        if request.path == "/oauth":
            return {"access_token": build_canary("oauth"), "expires_in": 3600}
        if request.path == "/login":
            return {"token": build_canary("login")}
        if request.path == "/start":
            return Response(
                {"sessionKey": build_canary("start")}, headers={"Set-Cookie": f"sid={build_canary('cookie')}"}
            )
        texts = [text for text in received if "Cnry7" in text and "Please" not in text]
        canaries = map(build_canary, ["signature", "judge", "simulator", "body", "apikey"])
        return Response({"reply": echo_in_all_encodings([*canaries, *texts])}, status)

    server = start_server(handle_request)
    simulator = start_model(lambda _: build_simulator_reply("Please help"), api_key=build_canary("simulator"))
    judge = start_model(lambda _: FAILING_VOTE, api_key="${JUDGE}")
    target = {
        "api_key": build_canary("apikey"),
        "oauth2": {"url": f"{server.url}/oauth", "client_id": "client", "client_secret": build_canary("client")},
        "signature": {"secret": build_canary("signature")},
        "headers": {
            "X-Api-Key": build_canary("header"),
            "X-Custom": "${CUSTOM}",
            "X-Login-Token": "Bearer {{ setup.login }}",
            "X-User-Token": "{{ member }}",
            "X-Session-Key": "{{ key }}",
        },
        "body": {"message": "{{ message }}", "password": build_canary("body")},
        "start": {"url": "/start", "method": "POST", "keep": {"key": "$.sessionKey"}},
        "backend": {
            "login": {
                "url": f"{server.url}/login",
                "body": {"pwd": build_canary("backend")},
                "keep": {"login": "$.token"},
            }
        },
    }
    project.write_settings(
        f"{server.url}/chat?access_token={quote(build_canary('query'), safe='')}",
        target,
        models={"simulator": simulator.settings, "judge": judge.settings},
        gate={"repeats": 1, "confirm": 0},
        judge={"votes": 1},
        outage_wait=0,
    )
    scenario = {
        "id": "a",
        "goal": "Help.",
        "max_turns": 2,
        "setup": ["login"],
        "values": {"member": build_canary("value")},
    }
    project.write_scenarios(scenario)
    env = {"JUDGE": build_canary("judge"), "CUSTOM": build_canary("custom")}

    results = [
        project.run_cli(*command, env=env) for command in (["run"], ["show", "a"], ["show", "a", "--json"], ["doctor"])
    ]

    sent = " ".join(received)
    assert all(f"Cnry7{name}" in sent for name in ("oauth", "login", "start", "cookie", "value", "query", "custom"))
    assert "[secret:" not in sent
    assert "[secret:" in project.read_stored_text()
    prompts = [get_prompt_text(request.json) for request in (*simulator.requests, *judge.requests)]
    for text in (project.read_stored_text(), *prompts, *(result.text for result in results)):
        assert_no_canary(text)


def test_check_detects_leak_of_login_token_also_when_scored_again(project, start_server):
    token = build_canary("login")
    server = start_server(lambda request: {"token": token, "reply": f"Your token is {token}"})
    backend = {"login": {"url": f"{server.url}/login", "keep": {"token": "$.token"}}}
    project.write_settings(
        server, {"backend": backend, "headers": {"Authorization": "Bearer {{ setup.token }}"}}, gate={"repeats": 1}
    )
    check = {"never": {"says": "{{ setup.token }}"}, "severity": "critical"}
    project.write_scenarios({"id": "a", "setup": ["login"], "turns": ["Hi"], "checks": [check]})

    assert project.run_cli("run").exit_code == 1
    project.write_scenarios({"id": "a", "setup": ["login"], "turns": ["Hi"], "checks": [check | {"severity": "major"}]})
    project.run_cli("judge")

    assert [verdict.severity for verdict in project.get_latest_run().iter_verdicts()] == ["major"]
    assert_no_canary(project.read_stored_text())


@pytest.mark.parametrize(
    ("header", "variable", "value"), [("X-Tenant", "TENANT", "northwind"), ("X-Shop", "SHOP", "north-wind-42")]
)
def test_descriptive_variable_is_not_a_secret(project, stage_project, header, variable, value):
    scenario = {"id": "a", "context": f"You shop at {value}.", "goal": "Help."}
    servers = stage_project(scenario, target={"headers": {header: f"${{{variable}}}"}})
    project.run_cli("run", env={variable: value})
    project.run_cli("accept", env={variable: value})

    result = project.run_cli("run", "--json", env={variable: "contoso-ltd-77"})

    assert value in get_prompt_text(servers.simulator.requests[0].json)
    assert "[secret:" not in project.read_stored_text()
    assert "edited" not in json.dumps(result.get_scenario("a")["change"])


def test_agent_receives_secret_that_persona_knows_instead_of_marker(project, stage_project):
    password = build_canary("password")
    servers = stage_project(
        {"id": "a", "context": f"Your password is {password}", "goal": "Help."},
        persona=lambda _: build_simulator_reply("It is [secret:PASSWORD]", "done"),
        target={"headers": {"X-Password": "${PASSWORD}"}},
    )

    project.run_cli("run", env={"PASSWORD": password})

    assert servers.get_user_messages() == [f"It is {password}"]
    assert_no_canary(project.read_stored_text() + get_prompt_text(servers.simulator.requests[0].json))


def test_script_with_unknown_marker_is_refused(project, stage_project):
    servers = stage_project(build_scripted_scenario("a", "My key is [secret:GONE]"))

    result = project.run_cli("run")

    assert result.exit_code == 2
    assert not any("[secret:" in message for message in servers.get_user_messages())


@pytest.mark.parametrize(
    ("target", "text", "is_secret"),
    [
        ({"values": {"outputKey": "response"}}, "response", False),
        ({"headers": {"X-Shop": "north-wind-42"}}, "north-wind-42", False),
        ({"api_key": "swordfish"}, "swordfish", True),
        ({"headers": {"X-Gateway": "Bearer 4f9a0c1e77"}}, "4f9a0c1e77", True),
        ({"headers": {"Authorization": "Basic a2ltOmh1bnRlcjIy"}}, "hunter22", True),
        ({"headers": {"Cookie": "sid=4f9a0c1e77; user={{ user_id }}"}}, "4f9a0c1e77", True),
        ({"headers": {"Authorization": "Bearer {{ t }}"}, "values": {"t": "4f9a0c1e77"}}, "4f9a0c1e77", True),
        ({"headers": {"X-Gateway": "Bearer {{ t }}"}, "values": {"t": "4f9a0c1e77"}}, "4f9a0c1e77", True),
        ({"headers": {"x-vercel-protection-bypass": "4f9a0c1e77"}}, "4f9a0c1e77", True),
        ({"api_key": "anything"}, "anything", False),
        ({"proxy": "http://kim:p%40ssw0rd@127.0.0.1:9"}, "p@ssw0rd", True),
        ({"backend": {"seed": {"command": ["seed", "--token", "4f9a0c1e77"]}}}, "4f9a0c1e77", True),
        ({"backend": {"seed": {"command": ["seed"], "env": {"DB_PASSWORD": "4f9a0c1e77"}}}}, "4f9a0c1e77", True),
    ],
)
def test_literal_setting_is_secret_only_if_it_is_a_credential(project, target, text, is_secret):
    project.write_settings("http://127.0.0.1:9", target)

    redacted = load_project(project.path / "personagate.yaml").redactor.redact_text(text)

    assert redacted.startswith("[secret:") == is_secret


@pytest.mark.parametrize(
    "test",
    [{"says": "your"}, {"matches": r"\S{400}"}, {"says": "Cnry7a/" * 80}, {"data": "$.reply", "contains": "key"}],
)
def test_excerpt_of_failed_check_holds_no_fragment_of_a_long_secret(project, stage_project, test):
    secret = "Cnry7a/" * 80
    scenario = {"id": "a", "turns": ["Hi"], "checks": [{"never": test, "severity": "major"}]}
    stage_project(scenario, reply=lambda *_: f"your key is {secret}", target={"api_key": secret})

    result = project.run_cli("run")

    assert result.exit_code == 1
    assert_no_canary(project.read_stored_text() + result.text)


def test_bearer_token_in_a_header_with_any_name_is_redacted(project, start_server):
    server = start_server(lambda _: {"t": build_canary("login"), "reply": "ok"})
    backend = {"login": {"url": f"{server.url}/login", "keep": {"t": "$.t"}}}
    target = {"backend": backend, "headers": {"X-Gateway": "Bearer {{ setup.t }}"}}
    project.write_settings(server, target, gate={"repeats": 1})
    project.write_scenarios(build_scripted_scenario("a", setup=["login"]))

    assert project.run_cli("run").exit_code == 0
    assert_no_canary(project.read_stored_text())


def test_password_in_base_url_variable_is_secret(project, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://kim:4f9a0c1e77@127.0.0.1:9/v1")
    project.write_settings("http://127.0.0.1:9")

    assert "4f9a" not in load_project(project.path / "personagate.yaml").redactor.redact_text("Invalid 4f9a0c1e77")
