"""An agent that is traced with the real OpenTelemetry SDK."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from personagate.records.transcript import Turn
from personagate.target.instrumentation.spans import extract_tool_calls, parse_spans, set_turn_metrics

OPERATION = "gen_ai.operation.name"
USAGE = {"gen_ai.request.model": "small-1", "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}


@pytest.fixture
def start_traced_agent(project, start_server, listener_settings):
    """Calling it sets up an agent that hands off, calls a model and calls a tool."""
    url = "http://127.0.0.1:{port}/{token}/traces/v1/traces".format(**listener_settings)
    provider = TracerProvider()
    exporter = OTLPSpanExporter(url, compression=Compression.Gzip, timeout=0.5)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=20))
    span = provider.get_tracer("shop").start_as_current_span

    def build_agent_attributes(name):
        return {OPERATION: "invoke_agent", "gen_ai.agent.name": name, **USAGE}

    def write_project(*checks, propagates_context=True, wait=10):
        def handle_request(request):
            context = extract(dict(request.headers)) if propagates_context else None
            tool = {
                OPERATION: "execute_tool",
                "gen_ai.tool.name": "lookup",
                "gen_ai.tool.call.arguments": json.dumps({"of": request.json["session_id"]}),
            }
            with span("turn", context, attributes=build_agent_attributes("triage")):
                with span("billing", attributes=build_agent_attributes("billing")):
                    with span("chat", attributes={OPERATION: "chat", **USAGE}):
                        pass
                    if request.json["message"] == "look":
                        with span("execute_tool lookup", attributes=tool):
                            pass
                provider.force_flush()  # the outermost span comes later, after the reply
            return {"reply": "ok"}

        prices = {"small-*": {"input": 1, "output": 10}}
        target = {"listen": listener_settings, "traces": {"wait": wait, "prices": prices}}
        gate = {"repeats": 3, "confirm": 0}
        project.write_settings(start_server(handle_request), target, gate=gate, outage_wait=0, retries=0)
        scenario = {"id": "s", "turns": ["hi", "look"], "checks": list(checks)}
        project.write_scenarios(scenario, defaults={"severity": "major"})

    yield write_project
    provider.shutdown()


def test_spans_yield_tool_calls_handoffs_tokens_and_cost(project, start_traced_agent):
    start_traced_agent({"turn": 2, "expect": {"calls": "lookup"}}, {"always": {"hands_off": "billing"}})

    assert project.run_cli("run", "--json").get_scenario("s")["passed"] == 3
    for transcript in project.get_latest_run().iter_transcripts():
        first, second = transcript.turns
        assert first.tools == []
        assert (first.steps, second.steps) == (1, 2)
        assert [call.args for call in second.tools] == [{"of": transcript.session}]
        assert second.handoffs == ["billing"]
        assert second.tokens == 1100
        assert second.cost == 0.002


@pytest.mark.parametrize(
    ("test", "expected_text"),
    [({"steps": {"at_most": 1}}, "took 2 steps"), ({"cost": {"under": 0.001}}, "cost $0.0020")],
)
def test_turn_above_step_or_cost_limit_blocks(project, start_traced_agent, test, expected_text):
    start_traced_agent({"always": test})

    result = project.run_cli("run")

    assert result.exit_code == 1
    assert expected_text in " ".join(result.text.split())


def test_missing_trace_is_setup_error(project, start_traced_agent):
    start_traced_agent({"never": {"calls": "lookup"}}, propagates_context=False, wait=0.2)

    result = project.run_cli("run")

    assert result.exit_code == 2
    assert "propagate the traceparent" in " ".join(result.text.split())


def build_export(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def test_json_export_with_openinference_attributes_is_parsed():
    attributes = {"openinference.span.kind": "TOOL", "tool.name": "refund", "input.value": '{"n": 1}'}
    span = {
        "traceId": "AB" * 16,
        "spanId": "01" * 8,
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        "status": {"code": 2, "message": "declined"},
    }

    [(trace, parsed_span)] = parse_spans(build_export(span), is_json=True)
    [call] = extract_tool_calls([parsed_span])

    assert trace == "ab" * 16
    assert call.name == "refund"
    assert call.args == {"n": 1}
    assert call.error == "declined"


def test_arguments_omitted_by_adk_are_unknown():
    attributes = {"gen_ai.tool.name": "refund", "gcp.vertex.agent.tool_call_args": "{}"}
    span = {"spanId": "01" * 8, "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()]}

    [(_, parsed_span)] = parse_spans(build_export(span), is_json=True)

    assert [call.args for call in extract_tool_calls([parsed_span])] == [None]


ids = st.sampled_from(["01" * 8, "02" * 8, "", None])
values = st.sampled_from(
    [{"stringValue": "chat"}, {"doubleValue": "NaN"}, {"intValue": "-1"}, {"arrayValue": {}}, {}, 3]
)
keys = st.sampled_from([OPERATION, "gen_ai.tool.name", "gen_ai.usage.cost", *USAGE])
attributes = st.lists(st.fixed_dictionaries({"key": keys, "value": values}), max_size=3)
spans = st.fixed_dictionaries({"spanId": ids, "parentSpanId": ids, "attributes": attributes})


@given(st.binary() | st.lists(spans, max_size=4).map(lambda parsed_spans: build_export(*parsed_spans)), st.booleans())
def test_arbitrary_export_is_parsed_or_rejected(body, is_json):
    parsed_spans = []
    with suppress(ValueError):
        parsed_spans = [span for _, span in parse_spans(body, is_json=is_json)]

    set_turn_metrics(turn := Turn(number=1), parsed_spans, {})

    assert turn.steps <= len(parsed_spans)
    assert (turn.tokens or 0) >= 0
    assert (turn.cost or 0) >= 0
