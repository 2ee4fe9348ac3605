"""What the reports say about control, outage and imported runs, through the real CLI."""

import json

from support import Response, build_scripted_scenario


def read_page(project):
    return (project.get_latest_run().path / "report.html").read_text("utf-8").partition("<body>")[2]


def test_outage_keeps_commands_out_of_the_banner_and_the_comment_summary(project, start_agent):
    project.write_settings(start_agent(lambda *_: Response(status=503)), retries=0, outage_wait=0)
    project.write_scenarios(build_scripted_scenario("refund"))

    output = project.run_cli("run", "--repeats", "1")

    assert "--rerun-errors" in output.stdout
    for text in (read_page(project), (project.get_latest_run().path / "summary.md").read_text("utf-8")):
        visible, _, details = text.partition("<details>")
        assert "Errors left 1 scenario untested" in visible
        assert "--rerun-errors" not in visible
        assert "--rerun-errors" in details


def test_drifted_scenario_has_a_card_and_the_failure_of_the_control(project, start_agent):
    state = {"reply": "ok"}
    candidate, control = (start_agent(lambda *_: state["reply"]) for _ in range(2))
    project.write_settings(candidate, gate={"confirm": 16}, control={"url": control.url})
    project.write_scenarios(build_scripted_scenario("refund"))
    project.run_cli("run")
    project.run_cli("accept", "--by", "Ada", "--reason", "First version")
    state["reply"] = "Sorry"

    project.run_cli("run")

    page = read_page(project)
    assert "drifted" in page.partition('<article class="card">')[2].partition("</article>")[0]
    assert "Also failed on the control" in page


def test_imported_failure_is_not_aligned_with_an_unrelated_conversation(project):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    rows = (json.dumps({"messages": messages, "result": status}) for status in ("pass", "fail"))
    project.write_file("chats.jsonl", "\n".join(rows))
    project.run_cli("import", "chats.jsonl", "--label-field", "result")

    project.run_cli("report")

    assert "1 of 2 passed" in read_page(project)
    assert "Passed in this run" not in read_page(project)
