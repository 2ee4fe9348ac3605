"""personagate beside its fastest peers, on one mock, in one run. Linux.

    python benchmarks/speed [SECTION ...]

The first run installs the peers into --peers. Nothing else leaves loopback.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import decision
import scaling
import tools
from measurement import measure_command, run_workload
from tools import Workload

UV = shutil.which("uv") or tools.BIN / "uv"
SIDE_BY_SIDE = [tools.prepare_personagate, tools.prepare_agentswing, tools.prepare_arksim]
BACKENDS = [tools.prepare_anthropic, tools.prepare_gemini]
INTERFACES = [tools.prepare_personagate, tools.prepare_python_api, tools.prepare_pytest_plugin, tools.prepare_litellm]
SECTIONS = {
    "overhead": [(Workload(1000), SIDE_BY_SIDE + BACKENDS)],
    "single": [(Workload(1), SIDE_BY_SIDE + BACKENDS)],
    "waiting": [(Workload(200, 100, 0.2), SIDE_BY_SIDE), (Workload(1000, 1000, 1), [tools.prepare_personagate])],
    "waiting-peers": [(Workload(1000, 1000, 1), SIDE_BY_SIDE)],
    "large": [(Workload(10_000), [tools.prepare_personagate])],
    "long": [(Workload(50, turns=50), SIDE_BY_SIDE)],
    "interfaces": [(Workload(200), INTERFACES)],
}


def install_peers(peers):
    for name, (python, packages) in tools.PEERS.items():
        if not (peers / name / "bin" / name).exists():
            subprocess.run([UV, "venv", "-q", "--python", python, peers / name], check=True)
            subprocess.run(
                [UV, "pip", "install", "-q", "--compile-bytecode", "--python", peers / name, *packages], check=True
            )


def print_table(workload, contenders, args):
    print(f"\n{workload}\n")
    print("| tool | wall s | x waiting | CPU ms per conversation | peak MB | prompt characters per conversation |")
    print("| --- " * 6 + "|")
    runs = {tool: [] for tool in contenders}
    for _ in range(args.repeats):  # Interleaved, so that load affects all tools alike.
        for tool in list(runs):
            try:
                runs[tool].append(run_workload(tool, workload, args.peers))
            except RuntimeError as error:
                print(f"| {tool.__name__.removeprefix('prepare_')} | did not finish | | | | |")
                print(error, file=sys.stderr)
                del runs[tool]
    for tool, measurements in runs.items():
        wall, cpu, mb, chars = (median(run[key] for run in measurements) for key in measurements[0])
        ratio = f"{wall / workload.ideal_seconds:.2f}" if workload.delay else ""
        cpu_ms = cpu * 1000 / workload.conversations
        name = tool.__name__.removeprefix("prepare_")
        row = f"| {name} | {wall:.1f} | {ratio} | {cpu_ms:.1f} | {mb:.0f} | {chars:,.0f} |"
        print(row, flush=True)


def print_startup_table(args):
    print("\n| command | wall s |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as directory:
        executable = tools.prepare_personagate(Path(directory), "http://127.0.0.1:1", Workload(20), args.peers)[0]
        peers = [[args.peers / name / "bin" / name, "--help"] for name in tools.PEERS]
        for command in [[executable, "--help"], [executable, "check"], *peers]:
            wall = median(measure_command(command, directory)["wall"] for _ in range(11))
            print(f"| {command[0].name} {command[1]} | {wall:.2f} |", flush=True)


def main():
    section_names = ["start-up", *SECTIONS, "decision", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of: {', '.join(section_names)}")
    parser.add_argument("--peers", type=Path, default=Path(".personagate/peers"))
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    parser.add_argument("--compare", type=Path, nargs="*", default=[], help="other personagate executables to time")
    args = parser.parse_args()
    args.peers = args.peers.absolute()
    install_peers(args.peers)
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65_536), hard_limit))
    for section in args.sections or section_names:
        if section == "start-up":
            print_startup_table(args)
        elif section == "decision":
            decision.print_table([tools.BIN / "personagate", *args.compare], args.repeats)
        elif section == "scaling":
            scaling.print_table()
        else:
            for workload, contenders in SECTIONS[section]:
                print_table(workload, contenders, args)


main()
