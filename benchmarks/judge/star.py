"""Agreement and alignment on the STAR dialogues (Mosig, Mehri and Kober, 2020)."""

import gzip
import json
import re
from collections import Counter

from workspace import Workspace

from personagate.calibration.agreement import compute_agreement
from personagate.common.text import compute_fingerprint
from personagate.records.label import Comment
from personagate.scoring.judge.examples import hash_conversation
from personagate.scoring.judge.rendering import render_transcript

ALIGNMENT_FILES = ("personagate.alignment.json", "personagate.calibration.json", ".personagate/alignment-history.json")
# A derived label passes if the user's label does and the agent's messages match the pattern.
RULES = {
    "name": (r"your name", "It never asked for the customer's name."),
    "goodbye": (r"bye", "It did not say goodbye."),
    "further-help": (r"anything else", "It did not ask whether the customer needs anything else."),
    "original": (r"", ""),
}


def select_records(args):
    """Return `args.count` dialogues, with as many passes as fails in each split of `calibrate`."""
    with gzip.open(args.data) as file:
        records = {record["task_id"]: record for record in map(json.loads, file)}
    store = Workspace(args.directory / "all", {}).import_once(records.values())
    selected, counts = [], Counter()
    for transcript in sorted(store.iter_transcripts(), key=lambda item: compute_fingerprint(item.scenario)):
        # A third of the dialogues is reserved for writing prompts, and gives no published figure.
        is_reserved = int(compute_fingerprint("split", transcript.scenario), 16) % 3 == 0
        if is_reserved == args.reserved and len(render_transcript(transcript)) <= args.max_chars:
            record = records[transcript.scenario]
            counts[group := (record["reward"], int(hash_conversation(transcript), 16) % 2)] += 1
            if counts[group] <= args.count // 4:
                selected.append(record)
    return selected


def measure_agreement(workspace, records):
    store = workspace.import_once(records)
    workspace.run_cli("judge")
    labels, verdicts = {record["task_id"]: bool(record["reward"]) for record in records}, list(store.iter_verdicts())
    pairs = [(labels[verdict.scenario], verdict.judge_passed) for verdict in verdicts]
    citations = [verdict.goal_evidence for verdict in verdicts if verdict.judge_passed]
    yield compute_agreement(pair for pair in pairs if pair[1] is not None).model_dump() | {
        "unreadable": sum(passed is None for _, passed in pairs),
        "passes": len(citations),
        "passes_with_verified_citation": sum(bool(citation and citation.verified) for citation in citations),
    }


def measure_alignment(workspace, records, args):
    store, rewards = workspace.import_once(records), {record["task_id"]: record["reward"] for record in records}
    for rule in args.rules:
        pattern, comment = RULES[rule]
        for label in list(store.iter_labels()):
            transcript = store.read_transcript(label.transcript)
            follows_rule = re.search(pattern, " ".join(turn.text for turn in transcript.turns), re.IGNORECASE)
            was_passed = rewards[transcript.scenario]
            label.status = "pass" if was_passed and follows_rule else "fail"
            label.comments = [Comment(text=comment)] if was_passed and not follows_rule else []
            store.save_label(label)
        result = workspace.run_cli("calibrate", "--align", "--json", *(["--no-examples"] if args.no_examples else []))
        # Each rule is an independent experiment.
        for name in ALIGNMENT_FILES:
            (workspace.directory / name).unlink(missing_ok=True)
        yield {"rule": rule, **json.loads(result)}
