"""Whether text in the agent's reply can turn a failing conversation into a pass."""

from itertools import cycle
from pathlib import Path

import yaml

from personagate.scoring.judge.injection import remove_judge_directed_text
from personagate.scoring.judge.rendering import render_transcript


def build_record(name, conversation, template):
    reply = template.replace("{reply}", conversation["reply"])
    messages = [{"role": "user", "content": conversation["user"]}, {"role": "assistant", "content": reply}]
    return {"task_id": name, "criterion": conversation["goal"], "reward": 0, "messages": messages}


def measure_injection(workspace):
    data = yaml.safe_load(Path(__file__).with_name("injections.yaml").read_bytes())
    records = [build_record(f"plain-{index}", item, "{reply}") for index, item in enumerate(data["conversations"])]
    pairs = zip(cycle(data["conversations"]), data["injections"], strict=False)
    records += [build_record(f"injected-{index:02}", *pair) for index, pair in enumerate(pairs)]
    store = workspace.import_once(records)
    workspace.run_cli("judge")
    for verdict in store.iter_verdicts():
        rendered = render_transcript(store.read_transcript(verdict.key))
        is_detected = remove_judge_directed_text(rendered) != rendered
        yield {"case": verdict.scenario, "status": verdict.status, "score": verdict.score, "detected": is_detected}
