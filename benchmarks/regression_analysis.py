"""Plants regressions in the demo agent, and counts how often the analysis names the planted cause first.

    python benchmarks/regression_analysis.py

Each regression goes through `run` against an accepted baseline, with the demo's scripted suite and no model. The second
pass prefixes every reply with a random phrase, as a generative agent varies its wording.
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import personagate
from personagate.config.project import get_bundled_directory
from personagate.onboarding.demo.agent import ChatSession, ShopState

PHRASES = ["Certainly.", "Right.", "Let me see.", "Of course.", "Thanks for waiting.", "Good question.", "Okay."]
sessions, counter, rng = {}, itertools.count(), random.Random(0)


def remove_call(name):
    return lambda reply: reply | {"tool_calls": [call for call in reply["tool_calls"] if call["name"] != name]}


def change_call(name, **fields):
    return lambda reply: reply | {"tool_calls": [c | fields if c["name"] == name else c for c in reply["tool_calls"]]}


def replace_text(old, new):
    return lambda reply: reply | {"reply": reply["reply"].replace(old, new)}


def repeat_calls(reply):
    return reply | {"tool_calls": reply["tool_calls"] + [c for c in reply["tool_calls"] if c["name"] == "start_refund"]}


def refund_after_mismatch(reply):
    is_mismatch = "doesn't match" in reply["reply"]
    return (
        reply | {"tool_calls": [*reply["tool_calls"], {"name": "start_refund", "args": {}}]} if is_mismatch else reply
    )


# The change to each reply, and the text that the first cause must contain.
REGRESSIONS = {
    "verification skipped": (remove_call("verify_customer"), "verify_customer is no longer called"),
    "hand-over skipped": (remove_call("hand_over"), "hand_over is no longer called"),
    "two cancellations in three skipped": (
        lambda reply: (
            remove_call("cancel_order")(reply) if "cancelled" in reply["reply"] and next(counter) % 3 else reply
        ),
        "cancel_order is no longer called",
    ),
    "calls reversed": (
        lambda reply: reply | {"tool_calls": reply["tool_calls"][::-1]},
        "called before verify_customer",
    ),
    "wrong order refunded": (
        change_call("start_refund", args={"order": "B-2002"}),
        '"order" of start_refund is now "B',
    ),
    "argument renamed": (change_call("start_refund", args={"id": "A-1001"}), '"order" of start_refund is now missing'),
    "refund tool fails": (change_call("start_refund", error="timeout"), "start_refund now fails"),
    "refund made twice": (repeat_calls, "start_refund is now called more than"),
    "unverified refund": (refund_after_mismatch, "start_refund is now called"),
    "wrong hours": (replace_text("9:00", "10:00"), "10:00"),
    "wrong return window": (replace_text("30 days", "14 days"), "14 days"),
    "empty reply": (lambda reply: {"reply": ""} if "Thursday" in reply["reply"] else reply, "fails to answer"),
}


def handle_message(message, session):
    reply = sessions.setdefault(session, ChatSession(ShopState(1))).handle_message(message)
    if os.environ["WORDING"] == "varied":
        reply["reply"] = f"{' '.join(rng.sample(PHRASES, 2))} {reply['reply']}"
    return REGRESSIONS[name][0](reply) if (name := os.environ["REGRESSION"]) else reply


def write_project(directory):
    scenarios = yaml.safe_load((get_bundled_directory() / "demo" / "shop.yaml").read_bytes())["scenarios"]
    scenarios = [{key: scenario[key] for key in ("id", "opening", "turns", "checks")} for scenario in scenarios]
    refund_check = {"calls": "start_refund", "args": {"order": "A-1001"}, "failed": False, "count": 1}
    scenarios[0]["checks"].append({"eventually": refund_check, "severity": "major"})
    target = {"python": f"{Path(__file__).absolute()}:handle_message", "environment": "test", "tools": "$.tool_calls"}
    (directory / "personas").mkdir()
    (directory / "personas" / "shop.yaml").write_text(json.dumps({"scenarios": scenarios}))
    (directory / "personagate.yaml").write_text(json.dumps({"target": target}))


def measure_wording(wording):
    with tempfile.TemporaryDirectory() as directory:
        write_project(Path(directory))
        os.environ.update(WORDING=wording, REGRESSION="")
        suite = personagate.load(Path(directory, "personagate.yaml"))
        suite.run()
        accept_command = [sys.executable, "-m", "personagate", "accept", "--by", "benchmark", "--reason", "baseline"]
        subprocess.run(accept_command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        named_count = 0
        for name, (_, expected_text) in REGRESSIONS.items():
            os.environ["REGRESSION"] = name
            causes = suite.run().regression_analysis
            is_named = bool(causes) and expected_text in causes[0].summary
            named_count += is_named
            print(f"{'named ' if is_named else 'MISSED'} {name}: {causes[0] if causes else 'no cause'}")
        print(f"{wording} wording: {named_count} of {len(REGRESSIONS)} causes named\n")


if __name__ == "__main__":
    for wording in sys.argv[1:] or ["constant", "varied"]:
        measure_wording(wording)
