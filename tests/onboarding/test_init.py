import re
import subprocess
import uuid
from contextlib import suppress
from datetime import date
from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Response
from target_helpers import build_sse_response

from personagate.common.errors import SetupError
from personagate.config.preset import has_message_placeholder
from personagate.llm.prices import get_model_info
from personagate.onboarding.probe import CATCH_ALL_BODY
from personagate.onboarding.project_files import DEFAULT_MODELS
from personagate.onboarding.request import parse_request


class NameMemoryAgent:
    def __init__(self):
        self.names = {}

    def __call__(self, message, session):
        if match := re.search(r"name is (\w+)", message):
            self.names[session] = match[1]
        return f"You are {self.names.get(session, 'unknown')}." if "my name?" in message else "Noted."


def reply_with_custom_fields(bot, request):
    return {
        "data": {"id": "7", "answer": bot(request.json["question"], request.json.get("chatId"))},
        "tools": ["on_offer"],
        "toolCalls": [],
    }


def reply_with_server_id(bot, request):
    session = request.json.get("conversation_id")
    session = session if str(session).startswith("c-") else f"c-{uuid.uuid4()}"
    return {"conversation_id": session, "text": bot(request.json["text"], session)}


def reply_with_cookie(bot, request):
    session = request.headers.get("Cookie", f"s={uuid.uuid4()}")
    return Response(bot(request.json["message"], session), headers={"Set-Cookie": session})


def reply_with_issued_header(bot, request):
    session = request.headers.get("X-Conversation-Id", str(uuid.uuid4()))
    return Response({"reply": bot(request.json["message"], session)}, headers={"X-Conversation-Id": session})


def reply_by_client_header(bot, request):
    return {"reply": bot(request.json["message"], request.headers.get("X-Session-Id", uuid.uuid4()))}


def reply_from_history(bot, request):
    session, previous_messages = uuid.uuid4(), [m["content"] for m in request.json.get("history", [])]
    return {"reply": [bot(text, session) for text in [*previous_messages, request.json["message"]]][-1]}


def reply_with_strict_schema(bot, request):
    fields = {"utterance", "visitor_id"}
    errors = {name: "missing" if name in fields else "extra_forbidden" for name in fields ^ request.json.keys()}
    if errors:
        return Response({"detail": [{"type": t, "loc": ["body", n]} for n, t in errors.items()]}, 422)
    return [{"output": bot(request.json["utterance"], request.json["visitor_id"])}]


def reply_with_custom_stream(bot, request):
    text = bot(request.json["message"], request.json.get("sessionId"))
    return build_sse_response(
        {"type": "token", "delta": text[:3]}, {"type": "token", "delta": text[3:]}, {"type": "done"}
    )


def reply_with_ai_sdk_stream(bot, request):
    text = bot(request.json["prompt"], request.json.get("session"))
    return build_sse_response({"type": "text-delta", "delta": text}, {"type": "finish"}, "[DONE]")


def run_init(project, *args, **options):
    return project.run_cli("init", *args, "--environment", "test", **options)


@pytest.mark.parametrize(
    ("build_response", "expected"),
    [
        (
            reply_with_custom_fields,
            {"reply": "$.data.answer", "tools": "$.toolCalls", "fields": ["question", "chatId"]},
        ),
        (reply_with_server_id, {"keep": {"server_id": "$.conversation_id"}, "fields": ["text", "conversation_id"]}),
        (reply_with_cookie, {"reply": "$", "fields": ["message"]}),
        (reply_from_history, {}),
        (reply_with_issued_header, {"keep_headers": {"server_id": "x-conversation-id"}, "fields": ["message"]}),
        (reply_by_client_header, {"headers": {"X-Session-Id": "{{ session }}"}, "fields": ["message"]}),
        (reply_with_strict_schema, {"reply": "$[*].output"}),
        (reply_with_custom_stream, {"events": [{"when": "@.type == 'done'", "state": "finished"}]}),
        (reply_with_ai_sdk_stream, {"preset": "ai-sdk", "fields": ["prompt", "session"]}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_init_detects_protocol_and_first_run_passes(project, start_server, build_response, expected):
    bot = NameMemoryAgent()

    def handle_request(request):
        with suppress(KeyError):
            return build_response(bot, request)
        return Response("", 500)

    target = run_init(project, start_server(handle_request).url, "--json").json["target"]
    run_output = project.run_cli("run", "--repeats", 1, "--json")

    assert (target | {"fields": list(target["body"])}).items() >= expected.items()
    assert run_output.exit_code == 0
    assert [s["outcome"] for s in run_output.json["scenarios"]] == (["pass"] * 3)


def test_generated_scenarios_fail_a_broken_agent(project, start_agent):
    bot = [NameMemoryAgent()]
    run_init(project, start_agent(lambda message, session: bot[0](message, session)).url)
    bot[0] = lambda *_: "Hello undefined"
    run_output = project.run_cli("run", "--repeats", 1, "--json")

    assert run_output.exit_code == 1
    assert run_output.get_scenario("answers")["outcome"] == run_output.get_scenario("remembers")["outcome"] == "fail"


def test_stateless_agent_gets_warning_and_runnable_project(project, start_agent):
    output = run_init(project, start_agent(lambda *_: "We open at 9:00.").url, env={"OPENAI_API_KEY": "k"})

    assert "did not recall" in output.stdout
    assert "OPENAI_API_KEY is set" in output.stdout
    assert project.run_cli("run", "--repeats", 1).exit_code == 0


@pytest.mark.parametrize(
    ("answer", "fields"),
    [
        (lambda b: {"reply": f"{len(b.get('text', ''))} letters", "chatId": b.get("chatId")}, ["text", "chatId"]),
        (
            lambda b: {"reply": str(uuid.uuid4())} if {"query", "sessionId"} <= b.keys() else Response("", 500),
            ["query", "sessionId"],
        ),
        (lambda b: {"reply": str(uuid.uuid4())}, list(CATCH_ALL_BODY)),
    ],
)
def test_body_fields_are_removed_only_on_evidence(project, start_server, answer, fields):
    result = run_init(project, start_server(lambda request: answer(request.json)).url, "--json").json
    is_explained = "did not show" in (project.path / "personagate.yaml").read_text()

    assert list(result["target"]["body"]) == fields
    assert is_explained == (len(fields) > 2)


def test_curl_secrets_are_written_only_to_ignored_env_file(project, start_server):
    bot = NameMemoryAgent()
    server = start_server(lambda r: {"reply": bot(r.json["in"]["say"], r.json["sessionId"])})
    project.write_file(".env", "AGENT_TOKEN=another")
    curl = f"""curl -sS -X POST '{server.url}/hook/canary0123456789abcdefgh?key=canary-2' \\\r
      -H 'Authorization: Bearer canary-1' -H "X-Access: canary'\\\\3" -H 'Content-Length: 9' \\
      --data-raw $'{{"in": {{"say": "It\\'s me", "lang": "en"}},
      "sessionId": "1", "apiKey": "canary-4"}}'"""
    output = run_init(project, curl)
    server.requests.clear()
    run_output = project.run_cli("run", "--repeats", 1)
    sent = server.requests[0]
    files = [f for f in project.path.rglob("*") if f.is_file() and b"canary" in f.read_bytes()]

    assert output.exit_code == 0
    assert run_output.exit_code == 0
    assert [file.name for file in files] == [".env"]
    assert "canary" not in output.text + run_output.text
    assert sent.headers["Authorization"] == "Bearer canary-1"
    assert sent.headers["X-Access"] == ("canary'\\3")
    assert sent.path == "/hook/canary0123456789abcdefgh?key=canary-2"
    assert sent.json["apiKey"] == "canary-4"
    assert sent.json["in"]["lang"] == "en"
    assert (project.path / ".env").read_text().startswith("AGENT_TOKEN=another\n")
    assert ".env" in (project.path / ".gitignore").read_text().split()


@pytest.mark.parametrize("given", ["{}/chat", "curl '{}/chat?message=Good+day&session_id=1'"])
def test_init_detects_get_only_agent(project, start_server, given):
    def handle_request(request):
        fields = dict(parse_qsl(request.path.partition("?")[2]))
        if request.method != "GET":
            return Response("", 405)
        return {"reply": bot(fields["message"], fields["session_id"])}

    bot = NameMemoryAgent()
    result = run_init(project, given.format(start_server(handle_request).url), "--json").json

    assert result["remembers"]
    assert list(result["target"]["body"]) == ["message", "session_id"]


def test_curl_command_for_preset_keeps_its_parameters(project, start_model):
    server = start_model(lambda body: "Hi")
    body = '{"model": "m", "messages": [{"role": "system", "content": "S"},'
    body += '{"role": "user", "content": "U"}]}'
    run_init(project, f"curl {server.url}/v1/chat/completions -d '{body}'")
    sent = server.requests[0].json

    assert sent["model"] == "m"
    assert [m["role"] for m in sent["messages"]] == ["system", "user"]
    assert "preset: openai" in (project.path / "personagate.yaml").read_text()


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ([], "--environment"),
        (["--environment", "prod"], "test, staging or production"),
        (["--environment", "production"], "--allow-production"),
        (["--environment", "test", "--preset", "rassa"], 'Did you mean "rasa"?'),
        (["--environment", "test", "--header", "X-Key: ${UNSET_KEY}"], "UNSET_KEY is not set"),
    ],
)
def test_invalid_arguments_send_and_write_nothing(project, start_agent, flags, expected_text):
    server = start_agent(NameMemoryAgent())
    output = project.run_cli("init", server.url, *flags)

    assert output.exit_code == 2
    assert server.requests == []
    assert list(project.path.iterdir()) == []
    assert expected_text in output.stderr


def test_init_prompts_for_url_and_environment(project, start_agent):
    assert "personagate init URL" in project.run_cli("init").stderr
    assert project.run_cli("init", input=f"curl \\\n {start_agent(NameMemoryAgent()).url}\nStaging\n").exit_code == 0
    assert "environment: staging" in (project.path / "personagate.yaml").read_text()


@pytest.mark.parametrize("name", ["personagate.yaml", "personas/first.yaml"])
def test_init_never_overwrites(project, start_agent, name):
    server, file = start_agent(NameMemoryAgent()), project.write_file(name, "mine")

    assert run_init(project, server.url).exit_code == 2
    assert file.read_text() == "mine"
    assert server.requests == []


def test_init_refuses_secrets_if_env_file_is_tracked(project, start_agent):
    file = project.write_file(".env", "A=1\n")
    for command in (["init", "-q"], ["add", "-f", ".env"]):
        subprocess.run(["git", *command], cwd=project.path, check=True)

    assert "git tracks .env" in run_init(project, start_agent(NameMemoryAgent()).url, "--api-key", "canary").stderr
    assert file.read_text() == "A=1\n"


@pytest.mark.parametrize(
    ("response", "expected_text", "max_requests"),
    [
        (Response("", 401), "--api-key", 1),
        ("Accepted", "receipt", 1),
        ("OK", "receipt", 2),
        (Response("", 500), "curl", 20),
    ],
)
def test_endpoint_without_reply_writes_no_project(project, start_server, response, expected_text, max_requests):
    server = start_server(lambda _: response)
    output = run_init(project, server.url + "/chat")

    assert output.exit_code == 2
    assert list(project.path.iterdir()) == []
    assert expected_text in output.stderr
    assert len(server.requests) <= max_requests


CURL_ARGUMENTS = ["-H", "-d", "-u", "-G", "--data-urlencode", "'A: b'", "a=b", '\'{"m": "x y"}\'', "'[[], 1]'"]
CURL_ARGUMENTS += ["'{\"messages\": []}'", "$'\\x'", "'", "\\\n", "http://u:p@h/?a", "http://[", "\ud800", "'\"\"'"]


@given(st.lists(st.sampled_from(CURL_ARGUMENTS) | st.text(max_size=4), max_size=6))
def test_arbitrary_curl_command_parses_or_raises_setup_error(arguments):
    with suppress(SetupError):
        target = parse_request(" ".join(["curl http://h", *arguments]), [], {}).target
        assert "body" not in target or has_message_placeholder(target["body"]) or "{{" in str(arguments)


@pytest.mark.parametrize("name", DEFAULT_MODELS.values())
def test_default_model_has_a_price_and_is_not_retired(name):
    info = get_model_info(name)

    assert info["input_cost_per_token"] > 0
    assert info.get("deprecation_date", "9999") > date.today().isoformat()
