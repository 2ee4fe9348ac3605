"""A project directory that keeps its run and votes, so that an interrupted benchmark resumes at no cost."""

import json
import subprocess
import sys
from pathlib import Path

from personagate.storage.run_store import RunStore


class Workspace:
    def __init__(self, directory: Path, settings: dict):
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "personagate.yaml").write_text(json.dumps(settings))

    def run_cli(self, *arguments):
        command = [sys.executable, "-m", "personagate", *arguments]
        result = subprocess.run(command, cwd=self.directory, stdout=subprocess.PIPE, text=True)
        if result.returncode > 1:
            sys.exit(f"personagate {' '.join(arguments)} exited with {result.returncode}")
        return result.stdout

    def import_once(self, records) -> RunStore:
        """Import `records` (task_id, criterion, reward, messages), unless the workspace already has a run."""
        runs_directory = self.directory / ".personagate" / "runs"
        if not runs_directory.exists():
            (self.directory / "export.jsonl").write_text("\n".join(map(json.dumps, records)))
            fields = ["--scenario-field", "task_id", "--goal-field", "criterion", "--label-field", "reward"]
            self.run_cli("import", "export.jsonl", *fields)
        return RunStore.find_run(runs_directory)
