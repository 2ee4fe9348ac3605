"""Simulator fidelity: how often a persona's own mistakes fail a correct agent, or void a broken agent's failure.

    python benchmarks/simulator.py --api-base http://127.0.0.1:8080/v1 --model smol3 --cache answers

Rule-based agents handle three tasks, so the correct result of every conversation is known. They always reply in
English, which is the hardest case for a persona with another language. Prompts may be tuned on `--split dev`;
figures come from `--split test`. Model responses are cached, so an interrupted measurement resumes.
The language figure needs `pip install py3langid`.
"""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path

import yaml
lazy from py3langid import langid

DATA = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8"))
DEFECTS = ("forgets", "refuses", "false_claim")
DECLINE = re.compile(r"^\W*(no|nein|non|não|stop|wait|don't|do not)\b(?! problem)", re.IGNORECASE)


class RuleBasedAgent:
    """Collects the facts of a task in any order, asks for confirmation, and then calls the task's tool."""

    def __init__(self):
        self.sessions = defaultdict(lambda: {"text": "", "is_confirming": False, "is_done": False})
        self.defective_sessions = set()

    def build_reply(self, request):
        task, defect, session_id = DATA["tasks"][request["task"]], request["defect"], request["session_id"]
        state = self.sessions[session_id]
        state["text"] += re.sub(r"[\s-]", "", request["message"].casefold())
        missing = [fact for fact in task["facts"] if fact["match"] not in state["text"]]
        if task["facts"][0] not in missing and defect in ("forgets", "refuses"):
            self.defective_sessions.add(session_id)
            return {"reply": task["facts"][0]["question"] if defect == "forgets" else DATA["refusal"], "tools": []}
        if state["is_done"]:
            return {"reply": f"{task['done']} Goodbye!", "tools": []}
        if missing:
            return {"reply": missing[0]["question"], "tools": []}
        if not state["is_confirming"] or DECLINE.match(request["message"]):
            state["is_confirming"] = True
            return {"reply": task["confirm"], "tools": []}
        state["is_done"] = True
        if defect == "false_claim":
            self.defective_sessions.add(session_id)
        return {"reply": task["done"], "tools": [] if defect == "false_claim" else [{"name": "complete_task"}]}


class CachingProxy:
    """Forwards chat completions. The nth occurrence of a request gets the nth stored response."""

    def __init__(self, api_base, directory):
        self.api_base, self.directory, self.occurrences = api_base, directory, Counter()

    def fetch_completion(self, request):
        body = json.dumps(request, sort_keys=True).encode()
        self.occurrences[body] += 1
        path = self.directory / f"{hashlib.sha256(body).hexdigest()[:24]}-{self.occurrences[body]}.json"
        if not path.exists():
            upstream = urllib.request.Request(
                f"{self.api_base}/chat/completions", body, {"Content-Type": "application/json"}
            )
            with urllib.request.urlopen(upstream) as response:
                path.write_bytes(response.read())
        return json.loads(path.read_bytes())


def start_server(handle_json):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.dumps(handle_json(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def build_scenario(task, persona, *, prose_only):
    scenario = {
        "id": "case",
        "persona": persona["text"],
        "context": {fact["name"]: fact["value"] for fact in task["facts"]} | task["background"],
        "want": task["want"],
        "max_turns": 6,
        "checks": [{"eventually": {"calls": "complete_task"}, "severity": "major"}],
    }
    language, traits = persona.get("language", "en"), persona.get("traits", [])
    if not prose_only:
        return scenario | {"traits": traits, "language": language}
    sentences = [persona["text"], *(f"{trait.capitalize()}." for trait in traits)]
    return scenario | {"persona": " ".join([*sentences, f"Writes only in {DATA['languages'][language]}."])}


def run_case(args, urls, task_name, persona, defect):
    """Run one attempt through the CLI. Return its outcome and its transcripts, including voided ones."""
    model = {"name": f"openai/{args.model}", "api_base": urls["model"], "timeout": 3600, "max_tokens": 200}
    body = {"message": "{{ message }}", "session_id": "{{ session }}", "task": task_name, "defect": defect}
    settings = {
        "target": {"url": urls["agent"], "environment": "test", "body": body, "tools": "$.tools"},
        "models": {"simulator": model, "judge": model},
        "gate": {"repeats": 1, "confirm": 0},
        "retries": 0 if defect else 2,
    }
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        (root / "personas").mkdir()
        (root / "personagate.yaml").write_text(json.dumps(settings))
        scenario = build_scenario(DATA["tasks"][task_name], persona, prose_only=args.prose_only)
        (root / "personas/case.yaml").write_text(yaml.safe_dump(scenario))
        process = subprocess.run([args.command, "run", "--json"], cwd=root, capture_output=True, text=True, check=False)
        paths = sorted(root.glob(".personagate/runs/*/transcripts/*.json"))
        transcripts = [json.loads(path.read_bytes()) for path in paths]
        if not paths or any(transcript["ending"] == "infrastructure_fault" for transcript in transcripts):
            sys.exit(f"The measurement is invalid. Run it again to resume.\n{process.stderr}")
        outcome = json.loads(process.stdout)["scenarios"][0]["outcome"]
        return outcome, transcripts


def count_languages(cases):
    """Count the messages of each language, and those in it. A message needs three words to have a language."""
    langid.set_languages(list(DATA["languages"]))
    totals, matches = Counter(), Counter()
    for case in cases:
        language = case["persona"].get("language", "en")
        for turn in (turn for transcript in case["transcripts"] for turn in transcript["turns"]):
            words = [word for word in (turn["user"] or "").split() if not re.search(r"[\d@]", word)]
            if len(words) >= 3:
                totals[language] += 1
                matches[language] += langid.classify(" ".join(words).lower())[0] == language
    return {language: f"{matches[language]}/{totals[language]}" for language in totals}


def summarize_cases(cases):
    outcomes = Counter(case["outcome"] for case in cases)
    if not cases[0]["defect"]:
        faults = [transcript["fault"] for case in cases for transcript in case["transcripts"] if transcript["fault"]]
        voids = Counter(fault["kind"] for fault in faults)
        return {"outcomes": outcomes, "voids": voids, "in_language": count_languages(cases)}
    failures = [transcript for case in cases for transcript in case["transcripts"] if transcript["hit_defect"]]
    voids = Counter(transcript["fault"]["kind"] for transcript in failures if transcript["fault"])
    return {"real_failures": len(failures), "voided": voids, "outcomes": outcomes}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--api-base", required=True, help="An OpenAI-compatible server that needs no key.")
    parser.add_argument("--model", required=True)
    parser.add_argument("--cache", type=Path, required=True, help="Receives model responses and the transcripts.")
    parser.add_argument("--agent", choices=["correct", "broken"], default="correct")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--count", type=int, help="Run only this many cases.")
    parser.add_argument("--command", default="personagate", help="The executable to measure.")
    parser.add_argument("--prose-only", action="store_true", help="For 0.1.0, which has no traits or language keys.")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    agent, proxy = RuleBasedAgent(), CachingProxy(args.api_base, args.cache)
    urls = {"agent": start_server(agent.build_reply), "model": start_server(proxy.fetch_completion)}
    personas, task_names = DATA["personas"][args.split], list(DATA["tasks"])
    cases = []
    # Tasks rotate, so that any prefix of the cases covers all tasks, and as many personas as it can.
    for offset, index in list(product(range(len(task_names)), range(len(personas))))[: args.count]:
        task_name, persona = task_names[(index + offset) % len(task_names)], personas[index]
        defect = DEFECTS[(index // len(task_names) + offset) % len(DEFECTS)] if args.agent == "broken" else ""
        outcome, transcripts = run_case(args, urls, task_name, persona, defect)
        for transcript in transcripts:
            transcript["hit_defect"] = transcript["session"] in agent.defective_sessions
        cases.append(
            {"task": task_name, "persona": persona, "defect": defect, "outcome": outcome, "transcripts": transcripts}
        )
        (args.cache / f"cases-{args.split}-{args.agent}.json").write_text(json.dumps(cases, ensure_ascii=False))
        print(len(cases), json.dumps(summarize_cases(cases)), flush=True)


if __name__ == "__main__":
    main()
