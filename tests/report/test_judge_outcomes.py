"""What the reports say about a judge that errs or is down, through the real CLI."""

import pytest
from support import FAILING_VOTE, Response


def run_with_judge(project, start_agent, start_model, respond):
    """Return the terminal output, summary.md and the static part of report.html."""
    project.write_settings(start_agent(lambda *_: "Hello"), models={"judge": start_model(respond).settings}, retries=0)
    project.write_scenarios({"id": "greeting", "turns": ["Hi"], "goal": "The user is greeted."})
    output = project.run_cli("run", "--repeats", "1").stdout
    directory = project.get_latest_run().path
    page = (directory / "report.html").read_text("utf-8")
    return output, (directory / "summary.md").read_text("utf-8"), page[page.index("<body>") : page.index('id="data"')]


def test_invented_quote_is_marked_unverified_and_blames_no_turn(project, start_agent, start_model):
    issue = {"severity": "major", "text": "It is rude.", "turn": 1, "quote": "Go away"}

    outputs = run_with_judge(project, start_agent, start_model, lambda _: FAILING_VOTE | {"issues": [issue]})

    for text in outputs:
        assert text.count("It is rude") == text.count("unverified") > 0
        assert "where it went wrong" not in text


@pytest.mark.slow
def test_judge_outage_is_reported_as_unavailable(project, start_agent, start_model, short_backoff):
    outputs = run_with_judge(project, start_agent, start_model, lambda _: Response(status=503))

    for text in outputs:
        assert "unavailable" in text
        assert "not used" not in text
