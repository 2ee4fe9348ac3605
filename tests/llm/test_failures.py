"""How the client responds to each kind of provider error."""

import httpx
import pytest
from support import Response, build_completion, respond_in_order

from personagate.common.errors import ModelUnavailableError, SetupError
from personagate.llm.errors import InvalidResponseError, ProviderError, RequestRefusedError
from personagate.llm.failures import FailureKind, classify_failure, parse_retry_delay
from personagate.llm.parsing import build_strict_schema

SCHEMA = build_strict_schema(score={"type": "number"})
ANSWER = {"score": 1}


def build_error(status, message, **fields):
    return Response({"error": {"message": message, **fields}}, status)


def list_schema_use(server):
    return ["response_format" in request.json for request in server.requests]


@pytest.mark.parametrize(
    "response",
    [
        build_error(403, "This model requires moderation. The input was flagged."),
        build_error(400, "Invalid prompt.", code="invalid_prompt"),
        build_error(400, "Output blocked by content filtering policy"),
        build_error(400, "The input token count (2000000) exceeds the maximum number of tokens allowed."),
        build_error(200, "The input was flagged.", code=403),
        build_error(403, "Content violates usage guidelines."),
    ],
)
def test_content_refusal_affects_one_request_and_keeps_the_schema(call_model, start_model, response):
    server = start_model(respond_in_order(response, ANSWER))

    (error, (answers, _)), _ = call_model(server.settings, "a", "b", schema=SCHEMA)

    assert isinstance(error, RequestRefusedError)
    assert answers == [ANSWER]
    assert list_schema_use(server) == [True, True]


@pytest.mark.parametrize(
    ("response", "expected_advice"),
    [
        (build_error(400, "You have reached your specified API usage limits."), "out of quota"),
        (build_error(400, "API key not valid."), "Check the key"),
        (build_error(403, "Forbidden"), "Check the key"),
        (build_error(200, "No auth credentials found", code=401), "Check the key"),
        (build_error(200, "Insufficient credits", code=402), "out of quota"),
        (Response('<html><meta http-equiv="Content-Security-Policy"></html>'), "api_base"),
    ],
)
def test_account_error_is_a_setup_error(call_model, start_model, response, expected_advice):
    server = start_model(lambda _: response)

    [error], _ = call_model(server.settings, schema=SCHEMA)

    assert isinstance(error, SetupError)
    assert expected_advice in str(error)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "detail", "expected_kind"),
    [
        (None, "[SSL: CERTIFICATE_VERIFY_FAILED] self-signed certificate", FailureKind.LOCAL_SETUP),
        (500, "litellm.APIConnectionError: No module named 'boto3'", FailureKind.LOCAL_SETUP),
        (500, "No module named 'triton'", FailureKind.SERVER),
        (500, "The upstream request took too long", FailureKind.SERVER),
        (498, "Capacity exceeded", FailureKind.SERVER),
        (200, '{"error": {"code": 429, "message": "Slow down"}}', FailureKind.RATE_LIMIT),
    ],
)
def test_outage_is_distinguished_from_other_failures(status, detail, expected_kind):
    assert classify_failure(ProviderError(status, detail)) is expected_kind


def test_response_without_choices_affects_one_request_once_the_model_has_answered(call_model, start_model):
    server = start_model(respond_in_order(ANSWER, Response({"choices": []}), ANSWER))

    (_, error, (answers, _)), _ = call_model(server.settings, "a", "b", "c")

    assert isinstance(error, RequestRefusedError)
    assert answers == [ANSWER]


def test_transient_schema_error_does_not_disable_the_schema(call_model, start_model):
    server = start_model(respond_in_order(build_error(503, "Grammar compilation is unavailable."), ANSWER))

    _, registry = call_model(server.settings, "a", "b", schema=SCHEMA)

    assert list_schema_use(server) == [True, False, True]
    assert registry.notes == []


def test_unrelated_rejection_does_not_disable_the_schema(call_model, start_model):
    server = start_model(lambda body: build_error(400, "No.") if body["messages"][0]["content"] == "b" else ANSWER)

    call_model(server.settings, "a", "b", "c", schema=SCHEMA)

    assert list_schema_use(server) == [True, True, False, True]


def test_rejected_schema_is_disabled_and_noted(call_model, start_model):
    server = start_model(lambda body: build_error(400, "Unknown field.") if "response_format" in body else ANSWER)

    _, registry = call_model(server.settings, "a", "b", schema=SCHEMA)

    assert list_schema_use(server) == [True, False, False]
    assert "without a response schema" in registry.notes[0]


@pytest.mark.parametrize("rejects_field", [True, False])
def test_server_without_several_choices_is_asked_for_them_once(call_model, start_model, rejects_field):
    server = start_model(lambda body: build_error(400, "No.") if rejects_field and "n" in body else ANSWER)

    results, _ = call_model(server.settings, "a", "b", schema=SCHEMA, count=2)

    assert [answers for answers, _ in results] == [[ANSWER], [ANSWER]]
    assert sum("n" in request.json for request in server.requests) == 1
    assert all(list_schema_use(server))


@pytest.mark.parametrize("response", [build_error(529, "Busy"), build_error(500, "", type="overloaded_error")])
def test_overload_is_waited_out_like_a_rate_limit(call_model, start_model, response):
    server = start_model(respond_in_order(*[response] * 5, ANSWER))

    [(answers, _)], _ = call_model(server.settings)

    assert answers == [ANSWER]


@pytest.mark.parametrize(
    ("headers", "body", "expected_seconds"),
    [
        ({"retry-after": "2", "retry-after-ms": "1500"}, "", 1.5),
        ({"retry-after": "2", "retry-after-ms": "soon"}, "", 2),
        ({}, '{"error": {"details": [{"retryDelay": "55.5s"}]}}', 55.5),
        ({}, "{}", None),
    ],
)
def test_retry_delay_is_read_from_headers_and_body(headers, body, expected_seconds):
    assert parse_retry_delay(httpx.Headers(headers), body) == expected_seconds


def test_error_inside_a_choice_is_retried_and_then_an_outage(call_model, start_model):
    response = build_completion(ANSWER, "error")
    response.body["choices"][0]["error"] = {"code": 502, "message": "Upstream failed"}

    [error], _ = call_model(start_model(lambda _: response).settings)

    assert isinstance(error, ModelUnavailableError)
    assert "502" in str(error)


@pytest.mark.parametrize("only_with_schema", [True, False])
def test_answer_in_the_reasoning_field_is_requested_again_without_the_schema(call_model, start_model, only_with_schema):
    response = build_completion("")
    response.body["choices"][0]["message"] |= {"content": None, "reasoning_content": '{"score": 10}'}
    server = start_model(lambda body: ANSWER if only_with_schema and "response_format" not in body else response)

    [result], _ = call_model(server.settings, schema=SCHEMA)

    if only_with_schema:
        assert result[0] == [ANSWER]
    else:
        assert isinstance(result, InvalidResponseError)
        assert "reasoning_content" in str(result)


@pytest.mark.parametrize(("length", "input_tokens"), [(100_000, 4096), (24_000, 4095), (100_000, 3333)])
def test_silently_truncated_prompt_is_refused(call_model, start_model, length, input_tokens):
    server = start_model(lambda _: build_completion(ANSWER, tokens=(input_tokens, 5)))

    errors, _ = call_model(server.settings, *["word " * (length // 5)] * 2)

    assert [type(error) for error in errors] == [RequestRefusedError] * 2
    assert "OLLAMA_CONTEXT_LENGTH" in str(errors[0])


def test_server_that_omits_cached_tokens_is_not_mistaken_for_truncation(call_model, start_model):
    server = start_model(respond_in_order(*(build_completion(ANSWER, tokens=(n, 5)) for n in (20_100, 1, 1100))))
    prompt = "word " * 20_000

    results, _ = call_model(server.settings, prompt, prompt, prompt + "more " * 1000)

    assert [answers for answers, _ in results] == [[ANSWER]] * 3
