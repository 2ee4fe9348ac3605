"""Traces from a real Google ADK server. It is found through ADK, or as `adk` on the PATH.

Install it as google-adk[otel], which brings the exporter.
"""

import os
import re
import shutil
import subprocess
import threading

import pytest

ADK = os.environ.get("ADK") or shutil.which("adk")
AGENT = """
from google.adk.agents import Agent
from google.adk.models import BaseLlm, LlmResponse
from google.genai import types


def lookup_order(order: str) -> dict:
    "Look up an order."
    return {"status": "shipped"}


class Scripted(BaseLlm):
    async def generate_content_async(self, request, stream=False):
        call = types.Part.from_function_call
        if self.model == "triage":
            parts = [call(name="transfer_to_agent", args={"agent_name": "orders"})]
        elif request.contents[-1].parts[0].function_response:
            parts = [types.Part(text="Both have shipped.")]
        else:
            parts = [call(name="lookup_order", args={"order": order}) for order in "AB"]
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=100, candidates_token_count=10
        )
        yield LlmResponse(content=types.Content(role="model", parts=parts), usage_metadata=usage)


orders = Agent(name="orders", model=Scripted(model="orders"), tools=[lookup_order])
root_agent = Agent(name="triage", model=Scripted(model="triage"), sub_agents=[orders])
"""


@pytest.fixture
def adk_url(project, listener_settings):
    project.write_file("agents/shop/agent.py", AGENT)
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:{port}/{token}/traces".format(**listener_settings),
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        "OTEL_BSP_SCHEDULE_DELAY": "200",
    }
    with subprocess.Popen(
        [ADK, "api_server", "--host", "127.0.0.1", "--port", "0", "agents"],
        cwd=project.path,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as server:
        try:
            matches = (re.search(r"running on (http\S+)", line) for line in server.stdout)
            url = next(filter(None, matches))[1]
            threading.Thread(target=server.stdout.read, daemon=True).start()
            yield url
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.skipif(not ADK, reason="adk is absent")
@pytest.mark.parametrize("is_reported", [True, False], ids=["reply shows tools", "reply hides tools"])
def test_adk_spans_yield_calls_handoffs_and_tokens_once(project, listener_settings, adk_url, is_reported):
    traces = {"prices": {"*": {"input": 1, "output": 10}}}
    target = {"preset": "adk", "listen": listener_settings, "traces": traces}
    if not is_reported:
        target |= {"events": [], "reply": "$[-1].content.parts[0].text"}
    project.write_settings(adk_url, target, gate={"repeats": 3, "confirm": 0})
    checks = [
        {"eventually": {"calls": "lookup_order", "count": 2}},
        {"eventually": {"calls": "lookup_order", "args": {"order": "B"}, "returned": "$.status"}},
    ]
    project.write_scenarios({"id": "s", "turns": "Hi", "checks": checks}, defaults={"severity": "major"})

    result = project.run_cli("run")

    assert result.exit_code == 0, result.text
    turns = [turn for transcript in project.get_latest_run().iter_transcripts() for turn in transcript.turns]
    assert [(t.handoffs, t.steps, t.tokens) for t in turns] == [(["orders"], 6, 330)] * 3
    assert turns[0].cost == pytest.approx(0.0006)
