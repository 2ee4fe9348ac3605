"""One workload for each tool. Each `prepare_` function writes a project and returns its command."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent
# The interpreter and the packages of each peer. arksim does not support Python 3.14 or later.
PEERS = {"agentswing": (sys.executable, ["agentswing==0.1.0"]), "arksim": ("3.13", ["arksim==0.3.8", "aiohttp"])}
GOAL = (
    "The agent begins a refund. The agent does not ask for any detail twice. "
    "The agent tells the user when the money is due."
)
ARKSIM_ADAPTER = """
import uuid, aiohttp
from arksim.simulation_engine.agent.base import BaseAgent

class Hook(BaseAgent):
    async def get_chat_id(self):
        return self.__dict__.setdefault("chat", uuid.uuid4().hex)

    async def execute(self, user_query, **_):
        body = {"message": user_query, "session_id": await self.get_chat_id()}
        async with aiohttp.request("POST", "URL", json=body) as response:
            return (await response.json())["reply"]
"""


@dataclass
class Workload:
    """Simulated conversations, each judged by one vote, with reports written."""

    conversations: int
    concurrency: int = 20
    delay: float = 0
    turns: int = 5

    @property
    def ideal_seconds(self):
        """The wall time of a tool without overhead: the sum of the delays of each batch of conversations."""
        batch_count = -(-self.conversations // self.concurrency)
        return batch_count * (2 * self.turns + 1) * self.delay

    def iter_personas(self):
        for n in range(self.conversations):
            yield f"case-{n}", f"Customer {n}, in a hurry, who wants order 10432 refunded."


def write_json(path, data):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(data, indent=1))


def prepare_personagate(directory, url, workload, peers, names=("gpt-4o-mini", "gpt-4o"), path="/v1"):
    simulator, judge = ({"name": n, "api_base": url + path, "api_key": "none"} for n in names)
    settings = {
        "target": {"url": f"{url}/agent", "environment": "test"},
        "models": {"simulator": simulator, "judge": judge},
        "judge": {"votes": 1},
        "gate": {"repeats": 1},
        "concurrency": workload.concurrency,
    }
    scenarios = [
        {"id": name, "persona": persona, "goal": GOAL, "max_turns": workload.turns}
        for name, persona in workload.iter_personas()
    ]
    write_json(directory / "personagate.yaml", settings)
    write_json(directory / "personas" / "suite.yaml", {"scenarios": scenarios})
    return [BIN / "personagate", "run"]


def prepare_anthropic(*args):
    return prepare_personagate(*args, ("anthropic/claude-haiku-4-5", "anthropic/claude-sonnet-4-6"), "")


def prepare_gemini(*args):
    return prepare_personagate(*args, ("gemini/gemini-3.5-flash-lite", "gemini/gemini-3.5-flash"), "")


def prepare_litellm(*args):
    return prepare_personagate(*args, ("mistral/ministral-8b-latest", "mistral/mistral-large-latest"))


def prepare_python_api(*args):
    prepare_personagate(*args)
    return [sys.executable, "-c", "import personagate as p; assert p.load().run().decision == 'ship'"]


def prepare_pytest_plugin(*args):
    prepare_personagate(*args)
    return [sys.executable, "-m", "pytest", "-q", "personagate.yaml"]


def prepare_agentswing(directory, url, workload, peers):
    def build_model(name):
        return {"provider": "openai", "base_url": f"{url}/v1", "model": name}

    target = {"url": f"{url}/agent", "environment": "staging", "reply_path": "$.reply"}
    settings = {
        "target": target | {"body": {"message": "{{message}}"}, "session": {"field": "session_id"}},
        "simulator": build_model("gpt-4o-mini"),
        "judge": build_model("gpt-4o"),
        "run": {"report_formats": ["json", "markdown", "html"]},
        "safety": {"max_scenarios": workload.conversations},
        "personas": [
            {"name": name, "persona": persona, "goal": GOAL, "max_turns": workload.turns}
            for name, persona in workload.iter_personas()
        ],
    }
    write_json(directory / "suite.yaml", settings)
    program = peers / "agentswing" / "bin" / "agentswing"
    return [program, "run", "suite.yaml", "--concurrency", str(workload.concurrency)]


def prepare_arksim(directory, url, workload, peers):
    empty_fields = {"agent_context": "", "knowledge": []}
    scenarios = [
        {"scenario_id": name, "user_id": name, "user_profile": persona, "goal": GOAL, **empty_fields}
        for name, persona in workload.iter_personas()
    ]
    hook = {"module_path": "./hook.py"}
    settings = {
        "agent_config": {"agent_type": "custom", "agent_name": "mock", "custom_config": hook},
        "scenario_file_path": "./scenarios.json",
        "output_dir": "./results",
        "provider": "openai",
        "model": "gpt-4o",
        "max_turns": workload.turns,
        "num_workers": workload.concurrency,
        "num_conversations_per_scenario": 1,
        "metrics_to_run": ["goal_completion"],  # one judge call; its default set makes dozens
        "generate_html_report": True,
    }
    (directory / "hook.py").write_text(ARKSIM_ADAPTER.replace("URL", f"{url}/agent"))
    write_json(directory / "scenarios.json", {"schema_version": "v1", "scenarios": scenarios})
    write_json(directory / "config.yaml", settings)
    return [peers / "arksim" / "bin" / "arksim", "simulate-evaluate", "config.yaml"]
