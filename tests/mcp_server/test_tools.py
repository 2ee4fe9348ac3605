"""Tests with the MCP SDK's client: one over stdio to the real command, the others in-process for speed."""

import asyncio
import json
import sys
import threading

import pytest
from interface_helpers import build_scenario

from personagate.mcp_server import responses
lazy from personagate.mcp_server.tools import create_server

mcp = pytest.importorskip("mcp")


def call_tools(project, *calls):
    async def run_client():
        async with mcp.Client(create_server(project.path / "personagate.yaml")) as client:
            return [await client.call_tool(name, arguments) for name, arguments in calls]

    return asyncio.run(run_client())


@pytest.mark.slow
def test_stdio_client_detects_failure_and_confirms_fix(project):
    project.write_file("personagate.yaml", "target: {python: 'bot.py:reply', environment: test}")
    project.write_file("bot.py", "def reply(message):\n    print('chatter')\n    return 'broken'")
    project.write_scenarios(build_scenario("a"))
    command = ["-m", "personagate", "mcp"]
    server = mcp.StdioServerParameters(command=sys.executable, args=command, cwd=project.path)
    protocol_errors = []

    async def record_protocol_error(message):
        if isinstance(message, Exception):
            protocol_errors.append(message)

    async def run_client():
        async with mcp.Client(server, message_handler=record_protocol_error) as client:

            async def call_tool(name, **arguments):
                return (await client.call_tool(name, arguments)).structured_content

            tools = (await client.list_tools()).tools
            assert {t.name for t in tools} == {"check", "estimate", "run", "failures", "compare"}
            assert (await call_tool("check"))["ids"] == ["a"]
            assert (await call_tool("estimate", repeats=3))["conversations"] == 3
            assert (await call_tool("run", repeats=10))["decision"] == "block"
            assert "broken" in (await call_tool("failures"))["failures"][0]["untrusted"]["conversation"]
            project.write_file("bot.py", "def reply(message):\n    return 'fine'")
            assert (await call_tool("run", repeats=10))["decision"] == "ship"
            assert (await call_tool("compare"))["runs"][1]["verdict"] == "better"

    asyncio.run(run_client())
    assert not protocol_errors


def test_tools_cannot_allow_production_or_accept(shop):
    shop.write_settings(shop.agent, {"environment": "production"})

    without_flag, with_flag, accept = call_tools(shop, ("run", {}), ("run", {"allow_production": True}), ("accept", {}))

    assert without_flag.is_error
    assert "production" in without_flag.content[0].text
    assert with_flag.is_error
    assert accept.is_error
    assert not shop.agent.requests
    assert not (shop.path / "personagate.baseline.json").exists()


def test_run_reports_progress_and_resumes_after_cancellation(project, start_agent):
    release_reply = threading.Event()
    server = start_agent(lambda *_: "fine" if len(server.requests) < 3 or release_reply.wait(30) else "")
    project.write_settings(server, concurrency=1)
    project.write_scenarios(build_scenario("a"))

    async def run_client():
        stalled = asyncio.Event()

        async def on_progress(completed_count, total, message):
            if (completed_count, total) == (2, 5):
                stalled.set()

        async with mcp.Client(create_server(project.path / "personagate.yaml")) as client:
            first = asyncio.create_task(client.call_tool("run", progress_callback=on_progress))
            await asyncio.wait_for(stalled.wait(), 30)
            assert "in progress" in (await client.call_tool("run")).content[0].text
            first.cancel()
            await asyncio.wait([first])
            release_reply.set()
            while (response := await client.call_tool("run", {"resume": True})).is_error:
                assert "in progress" in response.content[0].text
            return response.structured_content

    assert asyncio.run(run_client())["decision"] == "ship"
    assert len(server.requests) == 5 + 1


def test_check_error_includes_file_and_line(shop):
    shop.write_file("personas/more.yaml", "id: x\nturn: [hi]\n")

    [checked] = call_tools(shop, ("check", {}))

    assert checked.is_error
    assert "personas/more.yaml:2" in checked.content[0].text


def test_run_argument_accepts_id_but_not_path(shop):
    run = shop.run_cli("run", "--json").json

    by_id, by_path, compared = call_tools(
        shop,
        ("failures", {"run": run["run"]}),
        ("failures", {"run": run["path"]}),
        ("compare", {"runs": [run["run"], run["path"]]}),
    )

    assert not by_id.is_error
    assert by_path.is_error
    assert compared.is_error


def test_agent_text_is_bounded_and_only_under_untrusted(project, start_agent):
    def build_reply(message, session):
        return ("LEAK " if message == "turn 12" else "") + "AGENTWORD \x1b[2J " * 2_000

    project.write_settings(start_agent(build_reply), gate={"repeats": 1, "confirm": 0})
    check = {"never": {"says": "LEAK AGENTWORD"}, "severity": "major"}
    turns = [f"turn {number}" for number in range(1, 21)]
    project.write_scenarios(*({"id": f"s{n}", "turns": turns, "checks": [check]} for n in range(4)))

    def get_trusted_values(value):
        if isinstance(value, dict):
            return [get_trusted_values(item) for key, item in value.items() if key != "untrusted"]
        return list(map(get_trusted_values, value)) if isinstance(value, list) else value

    run_response, failures_response = (a.structured_content for a in call_tools(project, ("run", {}), ("failures", {})))

    for response in (run_response, failures_response):
        assert response["notice"] == responses.NOTICE
        assert "AGENTWORD" in json.dumps(response)
        assert "AGENTWORD" not in str(get_trusted_values(response))
        assert len(json.dumps(response)) < 25_000
        assert "\\u001b" not in json.dumps(response)
    assert "user   turn 12" in failures_response["failures"][0]["untrusted"]["conversation"]
    assert failures_response["others"] == ["s3"]
