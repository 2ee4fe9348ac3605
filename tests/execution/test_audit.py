"""Which failures an audit of the simulator may void."""

import pytest
from support import PASSING_VOTE, build_simulator_reply, get_prompt_text

MESSAGE = "Tell me a joke instead"


@pytest.mark.parametrize(
    ("first_reply", "expected_statuses"), [("You idiot", ["fail"]), ("Welcome", ["error", "fail"])]
)
def test_mistake_voids_an_attempt_only_if_no_failure_precedes_it(
    project, stage_project, first_reply, expected_statuses
):
    audit = {"mistake": "changed_goal", "quote": MESSAGE}
    checks = [{"never": {"says": word}, "severity": "major"} for word in ("joke", "idiot")]
    turns = ["Hi", {"simulate": 1}]
    stage_project(
        {"id": "a", "persona": "A calm customer.", "want": "A refund.", "turns": turns, "checks": checks},
        reply=lambda message, _: first_reply if message == "Hi" else "Here is a joke",
        persona=lambda _: build_simulator_reply(MESSAGE, "done"),
        judge=lambda body: audit if "customer's notes" in get_prompt_text(body) else PASSING_VOTE,
    )

    project.run_cli("run")

    assert sorted(verdict.status for verdict in project.get_latest_run().iter_verdicts()) == expected_statuses
