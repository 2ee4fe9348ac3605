"""Measures the judge on a real model, and prints one JSON line for each result.

python benchmarks/judge agreement --data star.jsonl.gz --model anthropic/claude-haiku-4-5 --directory votes
"""

import argparse
import json
from pathlib import Path

from injection import measure_injection
from star import RULES, measure_agreement, measure_alignment, select_records
from workspace import Workspace

from personagate.common.text import compute_fingerprint


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["agreement", "alignment", "injection"])
    parser.add_argument("--directory", type=Path, required=True, help="keeps the votes between invocations")
    parser.add_argument("--model", required=True)
    parser.add_argument("--api-base")
    parser.add_argument("--concurrency", type=int, default=1)
    parser.add_argument("--prompts", type=Path, help="a directory of prompt files to measure instead")
    parser.add_argument("--data", type=Path, help="STAR, as gzipped JSON Lines")
    parser.add_argument("--count", type=int, default=80)
    parser.add_argument("--max-chars", type=int, default=1400, help="omit longer dialogues")
    parser.add_argument("--reserved", action="store_true", help="use the dialogues reserved for writing prompts")
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--no-examples", action="store_true")
    return parser.parse_args()


def run_benchmark(args):
    model = {"name": args.model, "temperature": 0, "max_tokens": 500, "timeout": 1800}
    model |= {"api_base": args.api_base} if args.api_base else {}
    settings = {"models": {"judge": model}, "judge": {"votes": 1}, "concurrency": args.concurrency}
    settings |= {"prompts": str(args.prompts.absolute())} if args.prompts else {}
    if args.benchmark == "injection":
        return measure_injection(Workspace(args.directory / f"injection-{compute_fingerprint(settings)}", settings))
    records = select_records(args)
    workspace = Workspace(args.directory / f"star-{compute_fingerprint(settings, records)}", settings)
    if args.benchmark == "agreement":
        return measure_agreement(workspace, records)
    return measure_alignment(workspace, records, args)


if __name__ == "__main__":
    for result in run_benchmark(parse_arguments()):
        print(json.dumps(result, ensure_ascii=False), flush=True)
