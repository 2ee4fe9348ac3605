"""CPU time and peak memory of `personagate import`, for each format.

python benchmarks/import_scale.py [CONVERSATIONS ...]
"""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

MESSAGE_COUNT = 6


def build_message(conversation: int, index: int) -> dict[str, str]:
    text = f"About order A-{conversation}: the kettle arrived cracked, and I would like a refund."
    address = f" Write to person{conversation}@example.com" if index == 2 else ""
    return {"role": ("user", "assistant")[index % 2], "content": text + address}


def write_export(path: Path, count: int) -> None:
    records = (
        {"messages": [build_message(number, index) for index in range(MESSAGE_COUNT)]} for number in range(count)
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(record) + "\n" for record in records)
        elif path.suffix == ".json":
            file.writelines("[,"[number > 0] + json.dumps(record) for number, record in enumerate(records))
            file.write("]")
        else:
            writer = csv.writer(file)
            writer.writerow(["conversation_id", "role", "text"])
            # The worst case: no conversation is complete before the last sixth of the file.
            for index in range(MESSAGE_COUNT):
                writer.writerows([number, *build_message(number, index).values()] for number in range(count))


def measure_import(suffix: str, count: int) -> str:
    with TemporaryDirectory() as directory:
        write_export(path := Path(directory) / f"chats.{suffix}", count)
        command = [sys.executable, "-m", "personagate", "import", path.name, "--json"]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
            _, _, usage = os.wait4(process.pid, 0)
    assert json.loads(output)["scrubbed"] == {"email": count}
    peak_megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{suffix:6}{count:>9,}{usage.ru_utime + usage.ru_stime:8.1f} s{peak_megabytes:6.0f} MB"


if __name__ == "__main__":
    for suffix in ("jsonl", "json", "csv"):
        for count in map(int, sys.argv[1:] or [100_000]):
            print(measure_import(suffix, count), flush=True)
