"""The direct backends, checked against the request and response types of each provider's own SDK."""

import json

import pytest
from pydantic import TypeAdapter
from support import PASSING_VOTE, Response, build_completion, build_simulator_reply
lazy import anthropic
lazy from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
lazy from google.genai import types as gemini_types
lazy from openai.types import CompletionUsage
lazy from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

from personagate.llm.errors import InvalidResponseError, RequestRefusedError
from personagate.llm.parsing import build_strict_schema
from personagate.llm.prices import get_model_info

CLAUDE, GEMINI = "anthropic/claude-haiku-5-5", "gemini/gemini-3.5-flash-lite"
SCHEMA = build_strict_schema(score={"type": "number", "minimum": 0})
CONVERSATION = [
    {"role": "system", "content": "Rules. " * 400},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi"},
    {"role": "user", "content": "Score this."},
]


def validate_typed_dict(typed_dict, body):
    """Validate `body`, including the lazily validated iterables, and fail on a key that the SDK does not know."""
    adapter = TypeAdapter(typed_dict)
    assert json.loads(adapter.dump_json(adapter.validate_python(body), warnings=False)) == body


def build_anthropic_response(text, stop_reason="end_turn", **usage):
    content = [{"type": "thinking", "thinking": '{"score": 10}', "signature": ""}, {"type": "text", "text": text}]
    fields = {"id": "m", "type": "message", "role": "assistant", "model": "m", "stop_reason": stop_reason}
    usage = {"input_tokens": 100, "output_tokens": 10} | usage
    return anthropic.types.Message(content=content, usage=usage, **fields).to_dict(mode="json")


def build_gemini_response(*texts, finish_reason="STOP", **fields):
    candidates = [
        {"finish_reason": finish_reason, "content": {"parts": [{"text": "{}", "thought": True}, {"text": text}]}}
        for text in texts
    ]
    response = gemini_types.GenerateContentResponse(candidates=candidates or None, **fields)
    return response.model_dump(mode="json", by_alias=True, exclude_none=True)


def validate_gemini_request(body):
    assert body.keys() == {"contents", "generationConfig", "systemInstruction"}
    gemini_types.GenerationConfig.model_validate(body["generationConfig"])
    for content in [*body["contents"], body["systemInstruction"]]:
        gemini_types.Content.model_validate(content)


@pytest.mark.parametrize("base_path", ["", "/v1", "/v1/messages/"])
def test_anthropic_request_matches_the_sdk_and_caching_is_priced(call_model, start_server, base_path):
    usage = {"cache_read_input_tokens": 700, "cache_creation_input_tokens": 50}
    server = start_server(lambda _: build_anthropic_response('{"score": 1}', **usage))
    model = {"name": CLAUDE, "api_base": server.url + base_path}

    [(answers, usage)], _ = call_model(
        model, CONVERSATION, schema=SCHEMA, count=2, variables={"ANTHROPIC_API_KEY": "k"}
    )

    [request], info = server.requests, get_model_info(CLAUDE)
    validate_typed_dict(MessageCreateParamsNonStreaming, request.json)
    assert request.path == "/v1/messages"
    assert request.headers["x-api-key"] == "k"
    assert request.json["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert request.json["messages"][-1]["content"][0]["cache_control"] == {"type": "ephemeral"}
    sent_schema = request.json["output_config"]["format"]["schema"]
    assert anthropic.transform_schema(sent_schema) == sent_schema
    assert answers == [{"score": 1}]
    assert usage.input_tokens == 850
    assert usage.usd == pytest.approx(
        100 * info["input_cost_per_token"]
        + 700 * info["cache_read_input_token_cost"]
        + 50 * info["cache_creation_input_token_cost"]
        + 10 * info["output_cost_per_token"]
    )


def test_anthropic_prompt_that_cannot_be_reused_has_no_cache_breakpoint(call_model, start_server):
    server = start_server(lambda _: build_anthropic_response("{}"))

    call_model({"name": CLAUDE, "api_base": server.url}, "Long. " * 1000, CONVERSATION[1:])

    assert [b"cache_control" in request.body for request in server.requests] == [False, False]


def test_gemini_request_matches_the_sdk_and_thoughts_are_billed(call_model, start_server):
    usage = {"prompt_token_count": 800, "candidates_token_count": 10, "thoughts_token_count": 30}
    response = build_gemini_response('{"score": 1}', '{"score": 2}', usage_metadata=usage)
    server = start_server(lambda _: response)
    model = {"name": GEMINI, "api_base": server.url, "api_key": "k", "max_tokens": 99, "options": {"top_p": 0.5}}

    [(answers, usage)], _ = call_model(model, CONVERSATION, schema=SCHEMA, count=2)

    [request] = server.requests
    validate_gemini_request(request.json)
    assert request.path == "/v1beta/models/gemini-3.5-flash-lite:generateContent"
    assert request.headers["x-goog-api-key"] == "k"
    assert [content["role"] for content in request.json["contents"]] == ["user", "model", "user"]
    assert request.json["generationConfig"]["candidateCount"] == 2
    assert answers == [{"score": 1}, {"score": 2}]
    assert usage.output_tokens == 40


def test_openai_request_matches_the_sdk_and_cache_writes_are_priced(call_model, start_server):
    response, info = build_completion({}), get_model_info("gpt-6-luna")
    counts = {"prompt_tokens": 900, "completion_tokens": 0, "total_tokens": 900}
    response.body["usage"] = CompletionUsage(**counts, prompt_tokens_details={"cache_write_tokens": 900}).to_dict()
    server = start_server(lambda _: response)
    model = {"name": "gpt-6-luna", "api_base": server.url, "max_tokens": 9}

    [(_, usage)], _ = call_model(model, CONVERSATION, schema=SCHEMA, count=2)

    validate_typed_dict(CompletionCreateParamsNonStreaming, server.requests[0].json)
    assert server.requests[0].json["max_completion_tokens"] == 9
    assert usage.usd == pytest.approx(900 * info["cache_creation_input_token_cost"])


@pytest.mark.parametrize(
    ("name", "build_response", "expected_error"),
    [
        (CLAUDE, lambda: build_anthropic_response("{}", "refusal"), RequestRefusedError),
        (CLAUDE, lambda: build_anthropic_response("{", "max_tokens"), InvalidResponseError),
        (CLAUDE, lambda: build_anthropic_response("{}", "schema_enforcement_failed"), InvalidResponseError),
        (GEMINI, lambda: build_gemini_response("{}", finish_reason="SAFETY"), RequestRefusedError),
        (GEMINI, lambda: build_gemini_response("{", finish_reason="MAX_TOKENS"), InvalidResponseError),
        (GEMINI, lambda: build_gemini_response(prompt_feedback={"block_reason": "OTHER"}), RequestRefusedError),
    ],
)
def test_abnormal_stop_reason_is_never_an_answer(call_model, start_server, name, build_response, expected_error):
    server = start_server(lambda _: build_response())

    [error], _ = call_model({"name": name, "api_base": server.url})

    assert isinstance(error, expected_error)


@pytest.mark.parametrize(
    ("name", "base_path", "expected_path", "expected_id"),
    [
        ("openrouter/vendor/model", "/api/v1", "/api/v1/chat/completions", "vendor/model"),
        ("hosted_vllm/vendor/model", "/v1/", "/v1/chat/completions", "vendor/model"),
        ("ollama/small:3b", "", "/v1/chat/completions", "small:3b"),
        ("ollama_chat/small", "/v1", "/v1/chat/completions", "small"),
        ("openai/x", "/d/chat/completions?api-version=1", "/d/chat/completions?api-version=1", "x"),
        ("unlisted", "/d?api-version=1", "/d/chat/completions?api-version=1", "unlisted"),
    ],
)
def test_compatible_servers_are_called_directly(call_model, start_server, name, base_path, expected_path, expected_id):
    server = start_server(lambda _: build_completion({}))

    call_model({"name": name, "api_base": server.url + base_path})

    [request] = server.requests
    assert request.path == expected_path
    assert request.json["model"] == expected_id
    assert request.headers["User-Agent"] == "personagate"


@pytest.mark.parametrize("name", [CLAUDE, GEMINI])
def test_simulator_and_judge_requests_of_a_run_match_the_sdk(project, stage_project, start_server, name):
    def respond_to_request(request):
        text = json.dumps(PASSING_VOTE if b"goal_achieved" in request.body else build_simulator_reply("Hi.", "done"))
        return Response(build_anthropic_response(text) if name == CLAUDE else build_gemini_response(text))

    server = start_server(respond_to_request)
    model = {"name": name, "api_base": server.url}
    stage_project(models={"simulator": model, "judge": model}, judging={"votes": 3})

    assert project.run_cli("run", "--json").json["decision"] == "ship"
    assert len(server.requests) >= 2
    for request in server.requests:
        if name == GEMINI:
            validate_gemini_request(request.json)
            continue
        validate_typed_dict(MessageCreateParamsNonStreaming, request.json)
        assert request.json["messages"][0]["role"] == request.json["messages"][-1]["role"] == "user"
        sent_schema = request.json["output_config"]["format"]["schema"]
        assert anthropic.transform_schema(sent_schema) == sent_schema


def test_extra_headers_are_sent_as_headers_and_extra_body_is_merged(call_model, start_model):
    options = {"extra_headers": {"Gateway-Auth": "Bearer 4f9a0c1e77"}, "extra_body": {"top_k": 5}}
    server = start_model(lambda _: {"score": 1}, options=options)

    call_model(server.settings)

    [request] = server.requests
    assert request.headers["Gateway-Auth"] == "Bearer 4f9a0c1e77"
    assert set(request.json) == {"model", "messages", "top_k"}
