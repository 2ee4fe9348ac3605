import json
from itertools import count

import pytest
from support import FAILING_VOTE, PASSING_VOTE, get_prompt_text


def build_vote(body):
    """Fail a conversation that contains AMISS. The reasoning is a canary for the blind review page."""
    prompt = get_prompt_text(body)
    passed = "AMISS" not in prompt
    criteria = {"criteria": {"c1": {"met": passed}}} if "Criterion c1" in prompt else {}
    return (PASSING_VOTE if passed else FAILING_VOTE) | criteria | {"reasoning": "JUDGE-REASONING"}


class CalibrationBench:
    """A project with a mock judge, and runs with a given confusion matrix."""

    def __init__(self, project, judge):
        self.project, self.judge = project, judge
        self._order_numbers = count()
        self.write_settings()

    def write_settings(self, **sections):
        self.project.write_file("personagate.yaml", {"models": {"judge": self.judge.settings}} | sections)

    def write_export(self, **cells):
        """`pass_fail=3` writes three conversations that are labeled pass and judged fail. `none_*` has no label."""
        records = [
            {
                "ok": cell.split("_")[0],
                "messages": [
                    {"role": "user", "content": f"Where is order {next(self._order_numbers)}?"},
                    {"role": "assistant", "content": "AMISS" if cell.endswith("fail") else "Sent"},
                ],
            }
            for cell, cell_count in cells.items()
            for _ in range(cell_count)
        ]
        self.project.write_file("chats.jsonl", "\n".join(map(json.dumps, records)))

    def create_run(self, **cells):
        """Import and judge a new export, or the previous one if `cells` is empty."""
        if cells:
            self.write_export(**cells)
        is_labeled = not cells or any("none" not in cell for cell in cells)
        options = ["--label-field", "ok"] if is_labeled else []
        assert self.project.run_cli("import", "chats.jsonl", *options).exit_code == 0
        self.project.run_cli("judge")
        return self.project.get_latest_run()

    def run_calibrate(self, **cells):
        if cells:
            self.create_run(**cells)
        return self.project.run_cli("calibrate", "--json").json

    def get_judge_status(self):
        return self.project.run_cli("gate", "--json").json["judge"]


@pytest.fixture
def bench(project, start_model):
    return CalibrationBench(project, start_model(build_vote))
