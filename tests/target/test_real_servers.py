"""`init`, `run` and the presets against the real platforms.

PERSONAGATE_SERVERS names the directory that ../shared/servers/README.md installs them in. They use
fixed ports, so run these in a network namespace of their own.
"""

import shutil

import pytest
from real_server_helpers import MEMORY, RECIPES, init_and_run, require_installed, run_n8n, run_node_red, run_server
from support import needs_shared
from target_helpers import capture_target_error, get_texts, run_conversation

pytestmark = [pytest.mark.slow, needs_shared]


def assert_memory_tools_and_errors(url, **target):
    assert get_texts(run_conversation(url, *MEMORY, **target))[-1] == "You are Ada."
    assert get_texts(run_conversation(url, MEMORY[1], **target)) == ["I do not know your name."]
    reply, after = run_conversation(url, "Where is order 1234?", "Thanks", **target)
    assert [(call.name, call.args) for call in reply.tools] == [("lookup_order", {"order_id": "1234"})]
    assert "shipped" in reply.messages[-1]
    assert "shipped" in str(reply.tools[0].result)
    assert after.tools == []
    assert len(after.messages) == 1
    assert capture_target_error(url, "FAIL", **target).kind in ("error_reply", "status")


def assert_image_is_accepted(project, url, **target):
    """The platform validates the request, and passes the image on to the scripted model."""
    project.write_file("a.png", "image")
    project.write_settings(url, target, gate={"repeats": 1, "confirm": 0})
    turn = {"say": "See", "attach": "a.png", "expect": {"says": "Noted"}, "severity": "major"}
    project.write_scenarios({"id": "image", "turns": [turn]})
    result = project.run_cli("run", "--only", "image")

    assert result.exit_code == 0, result.text


def get_doctor_statuses(project):
    return {f["check"]: f["status"] for f in project.run_cli("doctor", "--json").json["findings"]}


class TestN8n:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, server_directory):
        paths = {name: name for name in ("support", "receipt", "hook-stream")}
        paths |= {name: f"{name}/chat" for name in ("agent", "agent-steps", "agent-stream", "agent-shared")}
        with run_n8n(server_directory, RECIPES / "n8n-workflows.json", paths) as url:
            yield url

    @pytest.mark.parametrize("path", ["agent/chat", "agent-stream/chat", "hook-stream"])
    def test_init_then_run(self, project, url, path):
        init_and_run(project, f"{url}/{path}")

    def test_doctor_detects_state_lost_under_concurrency(self, project, url):
        target = init_and_run(project, f"{url}/support")

        assert list(target["body"]) == ["message", "sessionId"]
        assert get_doctor_statuses(project) == dict.fromkeys(["agent", "tools", "memory", "isolation"], "ok") | {
            "overlap": "warning"
        }

    def test_tool_calls_are_parsed(self, url):
        assert_memory_tools_and_errors(f"{url}/agent-steps/chat", preset="n8n-chat")

    def test_doctor_detects_shared_memory(self, project, url):
        init_and_run(project, f"{url}/agent-shared/chat", scenarios=1)

        assert get_doctor_statuses(project)["isolation"] == "problem"

    def test_receipt_is_rejected(self, project, url):
        result = project.run_cli("init", f"{url}/receipt", "--environment", "test")

        assert result.exit_code == 2
        assert "receipt" in result.stderr


class TestNodeRed:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, server_directory):
        with run_node_red(server_directory, (RECIPES / "node-red-flows.json").read_text()) as url:
            yield url

    @pytest.mark.parametrize("path", ["support", "cookie", "sms", "jobs"])
    def test_init_then_run(self, project, url, path):
        init_and_run(project, f"{url}/{path}")

    def test_echo_is_rejected(self, project, url):
        result = project.run_cli("init", f"{url}/echo", "--environment", "test")

        assert result.exit_code == 2
        assert "echoed" in result.stderr


class TestA2a:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, server_directory):
        with run_server(8902, server_directory, require_installed("va2a/bin/python"), RECIPES / "a2a_agent.py") as url:
            yield url

    @pytest.mark.parametrize(
        ("path", "target"),
        [
            ("", {}),
            ("", {"body": {"method": "SendStreamingMessage"}}),
            ("", {"body": {"params": {"configuration": {"returnImmediately": True}}}}),
            ("/compat", {"preset": "a2a-0.3"}),
            ("/compat", {"preset": "a2a-0.3", "body": {"method": "message/stream"}}),
        ],
    )
    def test_messages_tasks_and_questions(self, url, path, target):
        target = {"preset": "a2a", **target}
        replies = run_conversation(url + path, "hi", "SLOW", "hi", **target)
        assert get_texts(replies) == ["Noted (turn 1).", "Your order has shipped.", "Noted (turn 3)."]
        if "params" not in target.get("body", {}):
            replies = run_conversation(url + path, "refund", "1234", "hi", **target)
            assert get_texts(replies) == ["Which order?", "Your order has shipped.", "Noted (turn 3)."]
        assert capture_target_error(url + path, "FAIL", **target).kind == "error_reply"

    @pytest.mark.parametrize("path", ["", "/.well-known/agent-card.json"])
    def test_init_then_run(self, project, url, path):
        assert init_and_run(project, url + path, scenarios=1)["preset"] == "a2a"
        assert_image_is_accepted(project, url, preset="a2a")
        assert_image_is_accepted(project, url + "/compat", preset="a2a-0.3")


class TestLangGraph:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, server_directory):
        for name in ("langgraph.json", "langgraph_agent.py"):
            shutil.copyfile(RECIPES / name, server_directory / name)
        command = [require_installed("vlg/bin/langgraph"), "dev", "--no-browser", "--no-reload"]
        with run_server(2024, server_directory, *command) as url:
            yield url

    @pytest.mark.parametrize(
        ("path", "body"), [("", {}), ("/runs/stream", {}), ("/runs/stream", {"stream_mode": "updates"})]
    )
    def test_preset(self, url, path, body):
        assert_memory_tools_and_errors(url + path, preset="langgraph", body=body)

    def test_interrupt_is_resumed_by_next_message(self, url):
        replies = run_conversation(url, "APPROVE", "Yes", "hi", preset="langgraph")

        assert get_texts(replies) == ["Approve the refund?", "Noted (turn 1).", "Noted (turn 2)."]

    def test_init_then_run(self, project, url):
        assert init_and_run(project, url)["preset"] == "langgraph"
        assert_image_is_accepted(project, url, preset="langgraph")


class TestAdk:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, server_directory):
        (server_directory / "adk/support").mkdir(parents=True)
        shutil.copyfile(RECIPES / "adk/support/agent.py", server_directory / "adk/support/agent.py")
        with run_server(8000, server_directory, require_installed("vadk/bin/adk"), "api_server", "adk") as url:
            yield url

    @pytest.mark.parametrize(("path", "body"), [("/apps/support", {}), ("/run_sse", {"streaming": True})])
    def test_preset(self, url, path, body):
        assert_memory_tools_and_errors(url + path, preset="adk", body=body, timeout=180)

    def test_init_then_run(self, project, url):
        assert init_and_run(project, url)["preset"] == "adk"
        assert_image_is_accepted(project, url, preset="adk")


class TestStreams:
    def test_ag_ui(self, project, server_directory):
        with run_server(8904, server_directory, require_installed("va2a/bin/python"), RECIPES / "agui_agent.py") as url:
            assert_memory_tools_and_errors(url, preset="ag-ui")
            assert init_and_run(project, url)["preset"] == "ag-ui"
            assert_image_is_accepted(project, url, preset="ag-ui")

    def test_ai_sdk(self, project, server_directory):
        (server_directory / "node_modules").symlink_to(require_installed("aisdk/node_modules"))
        shutil.copyfile(RECIPES / "ai_sdk_agent.mjs", server_directory / "agent.mjs")
        with run_server(8903, server_directory, require_installed("node24/bin/node"), "agent.mjs") as url:
            assert_memory_tools_and_errors(url, preset="ai-sdk")
            assert capture_target_error(url, "CUT", preset="ai-sdk").kind == "error_reply"
            assert init_and_run(project, f"{url}/api/chat")["preset"] == "ai-sdk"
            assert_image_is_accepted(project, url, preset="ai-sdk")
