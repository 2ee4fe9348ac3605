"""Cards, buttons, files and WebSockets against real n8n, Node-RED, Rasa, Flowise and Langflow.

Install Rasa in vrasa/, Langflow in vlangflow/ and Flowise in flowise/, beside the servers of test_real_servers.py.
"""

import json
import os
import subprocess
from itertools import pairwise
from pathlib import Path

import httpx
import pytest
import yaml
from real_server_helpers import (
    MEMORY,
    SERVER_ENVIRONMENT,
    init_and_run,
    require_installed,
    run_n8n,
    run_node_red,
    run_server,
)
from support import needs_shared
from target_helpers import capture_target_error, get_event_summaries, get_texts, run_conversation

pytestmark = [pytest.mark.slow, needs_shared]
SERVER_FILES = Path(__file__).parent / "servers"


def assert_scenario_passes(project, url, target, *turns):
    project.write_file("note.txt", "The code is 4711.")
    project.write_settings(url, target, gate={"repeats": 2, "confirm": 0})
    project.write_scenarios({"id": "s", "turns": list(turns)}, defaults={"severity": "major"})
    result = project.run_cli("run")

    assert result.exit_code == 0, result.text + project.run_cli("show", "s").text


def assert_memory_is_per_session(url, **target):
    assert get_texts(run_conversation(url, *MEMORY, **target))[-1] == "You are Ada."
    assert get_texts(run_conversation(url, MEMORY[1], **target)) == ["I do not know your name."]


class TestN8nResponseNodes:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, server_directory):
        chat = "@n8n/n8n-nodes-langchain.chat"
        options = {"responseMode": "responseNodes", "allowFileUploads": True}
        approval = {"responseType": "approval", "approvalOptions": {"values": {"approvalType": "double"}}}
        nodes = [
            (f"{chat}Trigger", 1.4, {"public": True, "mode": "hostedChat", "options": options}),
            (chat, 1.3, {"operation": "send", "message": "=Got {{ $json.files?.[0].fileName ?? $json.chatInput }}"}),
            (chat, 1.3, {"operation": "sendAndWait", "message": "Which order?", "responseType": "freeTextChat"}),
            (chat, 1.3, {"operation": "sendAndWait", "message": "=Refund {{ $json.chatInput }}?", **approval}),
            (chat, 1.3, {"operation": "send", "message": "=Approved: {{ $json.data.approved }}"}),
        ]
        workflow = {
            "id": "refund",
            "name": "refund",
            "active": False,
            "settings": {"executionOrder": "v1"},
            "nodes": [
                {
                    "id": f"n{index}",
                    "name": f"n{index}",
                    "type": node_type,
                    "typeVersion": version,
                    "position": [index, 0],
                    "parameters": parameters,
                    "webhookId": f"refund{index or ''}",
                }
                for index, (node_type, version, parameters) in enumerate(nodes)
            ],
            "connections": {
                f"n{index}": {"main": [[{"node": f"n{index + 1}", "type": "main", "index": 0}]]} for index in range(4)
            },
        }
        (server_directory / "workflow.json").write_text(json.dumps([workflow]))
        with run_n8n(server_directory, server_directory / "workflow.json", {"refund": "refund/chat"}) as url:
            yield f"{url}/refund/chat"

    def test_questions_buttons_and_files(self, project, url):
        assert_scenario_passes(
            project,
            url,
            {"preset": "n8n-chat"},
            {"say": "hi", "expect": [{"says": "Got hi"}, {"says": "Which order?"}]},
            {"say": "A-1", "expect": {"says": "Refund A-1?"}},
            {"click": "Approve", "expect": {"says": "Approved: true"}},
            {"say": "Again", "attach": "note.txt", "expect": {"says": "Got note.txt"}},
        )

    def test_init_finds_preset(self, project, url):
        result = project.run_cli("init", url, "--environment", "test", "--json")

        assert result.exit_code == 0, result.text
        assert result.json["target"]["preset"] == "n8n-chat"


class TestNodeRedWebSocket:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, server_directory):
        source = """
            const text = JSON.parse(msg.payload).message, key = msg._session.id;
            const name = text.match(/my name is (\\w+)/i)?.[1] ?? flow.get(key);
            flow.set(key, name);
            const recall = name ? `You are ${name}.` : 'I do not know your name.';
            const reply = /what is my name/i.test(text) ? {reply: recall} : {reply: `Noted: ${text}`};
            if (text === 'menu') reply.buttons = [{title: 'Refund', payload: '/refund'}];
            return [[{...msg, payload: {type: 'typing'}}, {...msg, payload: reply}]];
        """
        flows = [
            {"id": "tab", "type": "tab"},
            {"id": "listener", "type": "websocket-listener", "path": "/ws/chat", "wholemsg": "false"},
            {"id": "in", "z": "tab", "type": "websocket in", "server": "listener", "wires": [["agent"]]},
            {"id": "agent", "z": "tab", "type": "function", "func": source, "outputs": 1, "wires": [["out"]]},
            {"id": "out", "z": "tab", "type": "websocket out", "server": "listener", "wires": []},
        ]
        with run_node_red(server_directory, json.dumps(flows)) as url:
            yield url.replace("http", "ws") + "/ws/chat"

    def test_sessions_and_buttons(self, project, url):
        assert_memory_is_per_session(url)
        assert_scenario_passes(project, url, {}, "menu", {"click": "Refund", "expect": {"says": "Noted: /refund"}})

    def test_init_then_run(self, project, url):
        init_and_run(project, url)

        assert project.run_cli("doctor").exit_code == 0


class TestRasa:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, server_directory):
        rasa, environment = require_installed("vrasa/bin/rasa"), {"RASA_TELEMETRY_ENABLED": "false"}
        menu = {"text": "Pick", "buttons": [{"title": "Plans", "payload": "/plans"}], "image": "menu.png"}
        responses = {"utter_menu": [menu], "utter_plans": [{"custom": {"elements": [{"title": "Gold plan"}]}}]}
        steps = {name: [{"intent": name}, {"action": f"utter_{name}"}] for name in ("menu", "plans")}
        files = {
            "config.yml": {
                "recipe": "default.v1",
                "language": "en",
                "pipeline": [],
                "policies": [{"name": "RulePolicy"}],
            },
            "domain.yml": {"version": "3.1", "intents": list(steps), "responses": responses},
            "rules.yml": {"version": "3.1", "rules": [{"rule": name, "steps": steps[name]} for name in steps]},
            "credentials.yml": {"rest": None},
        }
        for name, content in files.items():
            (server_directory / name).write_text(yaml.safe_dump(content))
        subprocess.run(
            [rasa, "train", "core", "--stories", "rules.yml"],
            cwd=server_directory,
            env=os.environ | environment,
            check=True,
        )
        with run_server(
            5005, server_directory, rasa, "run", "-i", "127.0.0.1", ready="up and running", **environment
        ) as url:
            yield url

    @pytest.mark.parametrize("path", ["", "/webhooks/rest/webhook?stream=true"])
    def test_buttons_images_and_custom_payloads(self, project, url, path):
        (reply,) = run_conversation(url + path, "/menu", preset="rasa")

        assert get_event_summaries(reply) == ["message: Pick", "button: Plans", "attachment: menu.png"]
        assert_scenario_passes(
            project, url + path, {"preset": "rasa"}, "/menu", {"click": "Plans", "expect": {"says": "Gold plan"}}
        )


class TestLangflow:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, server_directory):
        python = require_installed("vlangflow/bin/python")
        environment = {
            "LANGFLOW_CONFIG_DIR": str(server_directory),
            "LANGFLOW_DATABASE_URL": f"sqlite:///{server_directory}/langflow.db",
            "LANGFLOW_AUTO_LOGIN": "true",
            "LANGFLOW_CREATE_STARTER_PROJECTS": "false",
            "LANGFLOW_SSRF_ALLOWED_HOSTS": "127.0.0.1",
        }
        flow = subprocess.check_output(
            [python, SERVER_FILES / "build_langflow_flow.py"], env=os.environ | SERVER_ENVIRONMENT | environment
        )
        command = [
            python,
            "-m",
            "uvicorn",
            "--factory",
            "langflow.main:create_app",
            "--port",
            "7860",
            "--loop",
            "asyncio",
        ]
        with (
            run_server(7860, server_directory, *command, **environment) as url,
            httpx.Client(base_url=f"{url}/api/v1", timeout=120) as client,
        ):
            client.headers["Authorization"] = f"Bearer {client.get('/auto_login').json()['access_token']}"
            cls.target = {
                "preset": "langflow",
                "timeout": 180,
                "api_key": client.post("/api_key/", json={"name": "test"}).json()["api_key"],
            }
            yield f"{url}/api/v1/run/{client.post('/flows/', json=json.loads(flow.splitlines()[-1])).json()['id']}"

    @pytest.mark.parametrize("query", ["", "?stream=true"])
    def test_memory_tools_and_errors(self, url, query):
        assert_memory_is_per_session(url + query, **self.target)
        reply, after = run_conversation(url + query, "Where is order 1234?", "Thanks", **self.target)

        assert len(reply.tools) == 1, reply.data
        assert "Lookup result" in reply.messages[-1]
        assert after.tools == [], after.data
        assert capture_target_error(url + query, "FAIL", **self.target).kind in ("error_reply", "status")

    def test_attachment_reaches_chat_input(self, project, url):
        turn = {"say": "Read this", "attach": "note.txt", "expect": {"says": "Noted"}}
        assert_scenario_passes(project, url, self.target, turn)
        base_url, _, flow_id = url.rpartition("/run/")
        headers = {"x-api-key": self.target["api_key"]}
        messages = httpx.get(f"{base_url}/monitor/messages", params={"flow_id": flow_id}, headers=headers, timeout=60)

        assert any("note.txt" in str(message["files"]) for message in messages.json() if message["text"] == "Read this")


def build_flowise_agentflow(*nodes):
    """Return a flow that connects a start node and `nodes`, each a component name and its inputs, in sequence."""
    nodes = [("startAgentflow", {"startInputType": "chatInput"}), *nodes]
    ids = [f"{name}_{index}" for index, (name, _) in enumerate(nodes)]
    data = [
        {
            "id": node_id,
            "data": {
                "id": node_id,
                "name": name,
                "label": node_id,
                "category": "Agent Flows",
                "inputs": inputs,
                "inputParams": [],
            },
        }
        for node_id, (name, inputs) in zip(ids, nodes, strict=True)
    ]
    edges = [
        {"source": source, "sourceHandle": f"{source}-output-0", "target": target, "targetHandle": target}
        for source, target in pairwise(ids)
    ]
    return {"name": "support", "type": "AGENTFLOW", "flowData": json.dumps({"nodes": data, "edges": edges})}


class TestFlowise:
    @pytest.fixture(scope="class")
    @classmethod
    def create_flow(cls, server_directory):
        directories = dict.fromkeys(
            ("DATABASE_PATH", "SECRETKEY_PATH", "LOG_PATH", "BLOB_STORAGE_PATH"), str(server_directory)
        )
        environment = {
            "HOST": "127.0.0.1",
            "DISABLE_FLOWISE_TELEMETRY": "true",
            "OPENAI_API_KEY": "none",
            "HTTP_SECURITY_CHECK": "false",
        }
        command = [require_installed("flowise/node_modules/.bin/flowise"), "start"]
        with (
            run_server(3000, server_directory, *command, ready="is listening", **directories, **environment) as url,
            httpx.Client(base_url=f"{url}/api/v1", timeout=120, headers={"x-request-from": "internal"}) as client,
        ):
            account = {"email": "test@example.com", "password": "Test-only-1"}
            client.post(
                "/account/register",
                json={"user": {"name": "Test", "email": account["email"], "credential": account["password"]}},
            ).raise_for_status()
            client.post("/auth/login", json=account).raise_for_status()

            def create_agentflow(*nodes):
                flow = client.post("/chatflows", json=build_flowise_agentflow(*nodes)).raise_for_status().json()
                return f"{url}/api/v1/prediction/{flow['id']}"

            yield create_agentflow

    @pytest.mark.parametrize("is_streamed", [False, True])
    def test_agentflow_reports_each_call_once(self, create_flow, is_streamed):
        model = {"modelName": "gpt-4o", "basepath": "http://127.0.0.1:8901/v1", "streaming": True}
        tools = [{"agentSelectedTool": "currentDateTime", "agentSelectedToolConfig": {}}]
        inputs = {
            "agentModel": "chatOpenAI",
            "agentModelConfig": model,
            "agentTools": tools,
            "agentEnableMemory": True,
            "agentMemoryType": "allMessages",
        }
        url, target = create_flow(("agentAgentflow", inputs)), {"preset": "flowise", "body": {"streaming": is_streamed}}
        assert_memory_is_per_session(url, **target)
        replies = run_conversation(url, "Where is order 1234?", "Thanks", "Bye", **target)

        assert [len(reply.tools) for reply in replies] == [1, 0, 0]
        assert "Lookup result" in replies[0].messages[-1]

    @pytest.mark.parametrize("is_streamed", [False, True])
    def test_click_resumes_human_input(self, project, create_flow, is_streamed):
        question = {"humanInputDescriptionType": "fixed", "humanInputDescription": "Refund?"}
        url = create_flow(
            ("humanInputAgentflow", question), ("directReplyAgentflow", {"directReplyMessage": "Refunded."})
        )
        turns = ({"say": "hi", "expect": {"says": "Refund?"}}, {"click": "Proceed", "expect": {"says": "Refunded."}})
        assert_scenario_passes(project, url, {"preset": "flowise", "body": {"streaming": is_streamed}}, *turns)
