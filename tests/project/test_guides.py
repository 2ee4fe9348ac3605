"""Runs every command and file block of the tutorial and the guides, in order, as a reader would.

Ports are replaced by free ones, and model settings by a mock. A command must exit 0 unless its comment says
"exits N". The lines of a text block must appear in the output of the preceding command.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from demo_helpers import serve_agent
from docs_helpers import DOCS, get_file_name, iter_shell_lines, parse_code_blocks
from support import FAILING_VOTE, PASSING_VOTE, ProjectDirectory, build_simulator_reply, get_prompt_text

from personagate.config.preset import merge_recursively

TUTORIAL_START, TUTORIAL_END = re.split(r"(?m)^(?=## 5\. )", (DOCS / "tutorial.md").read_text("utf-8"))
REASONING = "The refund started, and no detail was asked for twice."
SLOW_GUIDES = ("cut-cost", "production-logs", "provider-drift", "validate-the-judge", "weak-agent")
GUIDES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.slow] if path.stem in SLOW_GUIDES else [])
    for path in sorted(DOCS.glob("guides/*.md"))
]
GIT_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull} | {
    f"GIT_{role}_{field}": "ada" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
}


class DocumentRunner(ExitStack):
    """Executes the code blocks of a page in `project`."""

    def __init__(self, project, ports, model=None):
        super().__init__()
        self.project, self.ports, self.model = project, ports, model
        self.servers = {port: self.enter_context(ExitStack()) for port in ports.values()}
        self.output = ""

    def run_page(self, text):
        for language, block in parse_code_blocks(re.sub(r"\b876[56]\b", lambda match: self.ports[match[0]], text)):
            match language:
                case "sh":
                    for line in iter_shell_lines(block):
                        self.run_line(line)
                case "yaml" if get_file_name(block) == "personagate.yaml":
                    self.update_settings(yaml.safe_load(block))
                case "yaml":
                    self.project.write_file(get_file_name(block), block)
                case "csv":
                    self.project.write_file("chats.csv", block)
                case "text":
                    assert [line for line in block.splitlines() if line.strip() not in self.output] == [], self.output
                case _:
                    pytest.fail(f"No test runs a {language} block.")

    def update_settings(self, changes):
        path = self.project.path / "personagate.yaml"
        settings = merge_recursively(yaml.safe_load(path.read_text("utf-8")), changes)
        if "models" in changes:
            self.project.write_file(path.name, settings | {"models": changes["models"]})
            self.run_line("personagate check")
            settings["models"] = dict.fromkeys(changes["models"], self.model.settings)
        self.project.write_file(path.name, settings)

    def start_agent(self, port, version):
        self.servers[port].close()
        self.servers[port].enter_context(serve_agent(version, int(port)))

    def run_line(self, line):
        program, *arguments = shlex.split(line, comments=True)
        if "pip install" in line:  # tests/project/test_packaging.py covers installation
            return
        if program != "personagate":
            subprocess.run(line, shell=True, check=True, cwd=self.project.path, env=os.environ | GIT_ENVIRONMENT)
        elif "--serve" in arguments:
            self.start_agent(arguments[arguments.index("--port") + 1], 2 if "--agent-version 2" in line else 1)
        elif arguments == ["review"]:
            with self.project.spawn_cli("review") as server:
                url = server.stdout.readline()
                server.terminate()
                assert url.startswith("http://127.0.0.1:"), server.communicate()[1]
        else:
            result = self.project.run_cli(*arguments)
            expected_exit_code = int(match[1]) if (match := re.search(r"# exits (\d)", line)) else 0
            assert result.exit_code == expected_exit_code, f"{line}\n{result.text}"
            self.output = result.text


def respond_as_persona_or_judge(body):
    prompt = get_prompt_text(body)
    if "goal_achieved" in json.dumps(body):
        return FAILING_VOTE if "Go away." in prompt else PASSING_VOTE | {"reasoning": REASONING}
    if "R-1001" in prompt:
        return build_simulator_reply("Fine. Bye.", "done")
    if "What is your order number?" in prompt:
        return build_simulator_reply("A-1001. ZIP 94107, before you ask.", "done")
    return build_simulator_reply("My kettle came cracked. Refund it.")


@pytest.fixture(scope="module")
def ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return {"8765": str(first.getsockname()[1]), "8766": str(second.getsockname()[1])}


@pytest.fixture(scope="module")
def accepted_project(tmp_path_factory, ports):
    """The directory of a reader who has finished step 4 of the tutorial."""
    project = ProjectDirectory(tmp_path_factory.mktemp("tutorial"))
    with pytest.MonkeyPatch.context() as patch, DocumentRunner(project, ports) as runner:
        for name in [name for name in os.environ if name.startswith("GITHUB_") or name.endswith("_API_KEY")]:
            patch.delenv(name)
        runner.run_page(TUTORIAL_START)
    return project.path


@pytest.fixture
def runner(project, ports, start_model):
    model = start_model(respond_as_persona_or_judge, name="openai/local", price={"input": 1, "output": 1})
    with DocumentRunner(project, ports, model) as runner:
        yield runner


def test_tutorial_ends_with_persona_conversation_and_judge_verdict(runner, accepted_project):
    shutil.copytree(accepted_project, runner.project.path, dirs_exist_ok=True)

    runner.run_page(TUTORIAL_END)

    assert "Refund R-1001" in runner.output
    assert "Vote 1" in runner.output


@pytest.mark.parametrize("page", GUIDES)
def test_guide_runs_as_written(runner, accepted_project, page):
    text = page.read_text("utf-8")
    if "(../tutorial.md)" in text:
        shutil.copytree(accepted_project, runner.project.path, dirs_exist_ok=True)
        runner.start_agent(runner.ports["8765"], 1)
    if re.search(r"(step 6|the end) of the\s\[tutorial", text):
        runner.run_page(TUTORIAL_END.partition("## 6. ")[2])
    if "rated.jsonl" in text:
        runner.project.write_file("rated.jsonl", "\n".join(map(build_rated_conversation, range(48))))

    runner.run_page(text)

    assert runner.output


def build_rated_conversation(index):
    is_resolved = index % 2 == 0
    turns = {"user": f"I have question {index}.", "assistant": "Here is the answer." if is_resolved else "Go away."}
    return json.dumps(
        {"resolved": is_resolved, "messages": [{"role": role, "content": text} for role, text in turns.items()]}
    )
