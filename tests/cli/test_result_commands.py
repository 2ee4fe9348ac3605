import json
import os
import shlex
import shutil
from itertools import cycle

import pytest
from report_samples import INJECTION_TEXT, build_injection_run, build_shop_run
from support import FAILING_VOTE, Response

from personagate.records.label import Label

FILES = ["report.html", "junit.xml", "summary.md"]
HOURS = {
    "id": "hours",
    "turns": ["When do you open?"],
    "checks": [{"eventually": {"says": "9:00"}, "severity": "major"}],
}


@pytest.fixture
def create_suite(project, start_agent):
    def write_suite(reply, *scenarios, **sections):
        server = start_agent(lambda message, session: reply() if callable(reply) else reply)
        fast_settings = {"gate": {"repeats": 2, "confirm": 0}, "retries": 0, "outage_wait": 0}
        project.write_settings(server, **fast_settings, **sections)
        project.write_scenarios(*scenarios or [HOURS])
        return server

    return write_suite


@pytest.fixture
def github_env(tmp_path):
    files = {name: str(tmp_path / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    return {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(tmp_path), **files}


def list_workflow_commands(output):
    return [line for line in output.text.splitlines() if line.lstrip().startswith("::")]


def test_show_prints_worst_transcript_with_findings_by_turn(project):
    build_shop_run(project.path)

    text_output = project.run_cli("show").stdout

    order = ["refund/impatient, attempt 1: FAIL", "Turn 2", "check failed"]
    order += ["Vote 2 (mock): unreadable", "Judge: unvalidated"]
    assert sorted(order, key=text_output.index) == order


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["refund"], "refund/impatient, attempt 1"),
        (["hours"], "hours, attempt 1: PASS"),
        (["refund/patient"], "Label by Ada: fail"),
        (["refund/patient", "--attempt", 2], 'find_order({"id": 12345678901234567890})'),
        (["refund/impatient", "--attempt", 1], "attempt 1: FAIL"),
        (["delivery"], "(no reply)"),
    ],
)
def test_show_selects_transcript_by_id_and_attempt(project, arguments, text):
    build_shop_run(project.path)

    assert text in project.run_cli("show", *arguments).stdout


def test_imported_run_uses_labels_and_has_no_reproduce_command(project):
    messages = [("user", "Hi"), ("assistant", "Go away"), ("user", "Bye")]
    chat = {"messages": [{"role": role, "content": text} for role, text in messages], "ok": "fail"}
    project.write_file("chats.jsonl", json.dumps(chat))
    project.run_cli("import", "chats.jsonl", "--label-field", "ok")

    assert project.run_cli("report").exit_code == 0

    assert "attempt 1: FAIL" in project.run_cli("show").stdout
    page = (project.get_latest_run().path / "report.html").read_text("utf-8")
    assert "Go away" in page
    assert "run --only" not in page


def test_echoed_secret_is_absent_from_reports(project, start_agent, github_env):
    server = start_agent(lambda message, session: "The token is canary-123456.")
    project.write_settings(server, {"headers": {"Authorization": "Bearer ${TOKEN}"}}, gate={"repeats": 1})
    project.write_scenarios(HOURS)
    env = github_env | {"TOKEN": "canary-123456"}

    texts = [project.run_cli(command, env=env).text for command in ("run", "report", "show")]

    texts += [(project.get_latest_run().path / name).read_text("utf-8") for name in FILES]
    assert "The token is" in texts[-3]
    assert not [text for text in texts if "canary-123456" in text]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [(["huors"], 'Did you mean "hours"?'), (["hours", "--attempt", 9], 'no attempt 9 of "hours"')],
)
def test_show_reports_unknown_scenario_or_attempt(project, arguments, text):
    build_shop_run(project.path)

    output = project.run_cli("show", *arguments)

    assert output.exit_code == 2
    assert text in output.stderr


def test_show_sanitizes_text_but_not_json(project):
    key = build_injection_run(project.path)[0].run.list_keys()[0]

    output = project.run_cli("show", key)

    assert "\x1b" not in output.stdout
    assert not list_workflow_commands(output)
    assert project.run_cli("show", "--json").json["transcript"]["turns"][0]["messages"] == [INJECTION_TEXT]


@pytest.mark.parametrize("config", ["personagate.yaml", "staging.yaml", "my bot/personagate.yaml"])
def test_suggested_commands_run(project, create_suite, config):
    create_suite("We are closed.", HOURS | {"id": "it's [late]"}, HOURS)
    settings = project.path / config
    settings.parent.mkdir(exist_ok=True)
    (project.path / "personagate.yaml").rename(settings)
    (project.path / "personas").rename(settings.with_name("personas"))
    summary = project.run_cli("run", "--config", config).stdout
    junit = next(project.path.rglob("junit.xml")).read_text()
    assert ("--config" in junit) == (config != "personagate.yaml")

    show = shlex.split(summary.split("Next ")[1])[1:]
    reproduce = shlex.split(junit.split("Reproduce: ")[1].split("<")[0])[1:]

    assert "We are closed." in project.run_cli(*show).stdout
    assert [s["id"] for s in project.run_cli(*reproduce, "--json").json["scenarios"]] == ["it's [late]"]


def test_report_keeps_decision_of_copied_run(project, create_suite, tmp_path_factory):
    replies = ["At 9:00."]
    server = create_suite(lambda: replies.pop() if len(replies) > 1 else replies[0])
    project.run_cli("run")
    project.run_cli("accept", "--as-is", "--by", "Ada", "--reason", "first")
    replies.append("Closed.")
    assert project.run_cli("run", "--repeats", 10).exit_code == 1  # 9 of 10 would meet the floor
    request_count, run = len(server.requests), project.get_latest_run().path
    project.path = tmp_path_factory.mktemp("elsewhere")
    # As an artifact is unpacked: with new times, and verdicts/ after result.json.
    skip = shutil.ignore_patterns(*FILES)
    copy = shutil.copytree(run, project.path / "copy", ignore=skip, copy_function=shutil.copy)

    output = project.run_cli("report", "copy", "--json")

    assert output.exit_code == 0
    assert output.json["decision"] == "block"
    assert output.json["path"] == (str(copy))
    assert all((copy / name).is_file() for name in FILES)
    assert len(server.requests) == request_count


def test_report_decides_simulated_run_without_model_calls(project, create_suite, start_model):
    judge = start_model(lambda body: FAILING_VOTE)
    create_suite("At 9:00.", HOURS, HOURS | {"id": "judged", "goal": "x"}, models={"judge": judge.settings})
    project.run_cli("simulate")

    output = project.run_cli("report", "--json")

    assert output.get_scenario("hours")["outcome"] == "pass"
    assert output.json["decision"] == "inconclusive"
    assert not judge.requests


def test_report_applies_later_labels(project, create_suite):
    create_suite("At 9:00.")
    assert project.run_cli("run").exit_code == 0
    run = project.get_latest_run()
    run.save_label(Label(transcript=run.list_keys()[0], reviewer="Ada", status="fail"))

    assert project.run_cli("report", "--json").get_scenario("hours")["failed"] == 1


def test_github_annotation_path_is_relative_to_repository(project, create_suite, github_env):
    repository_root = project.path
    project.path = repository_root / "agents" / "a,b"
    create_suite(INJECTION_TEXT)
    project.path = repository_root

    output = project.run_cli("run", "--json", "--config", "agents/a,b/personagate.yaml", env=github_env)

    assert output.json["decision"] == "block"
    run_annotation, scenario = list_workflow_commands(output)
    assert run_annotation.startswith("::error title=personagate%3A Block::")
    assert scenario.startswith("::error file=agents/a%2Cb/personas/suite.yaml,line=2,title=hours")
    assert "##[" not in output.stderr
    outputs = dict(line.split("=", 1) for line in (repository_root / "GITHUB_OUTPUT").read_text().splitlines())
    assert outputs["decision"] == "block"
    assert outputs["exit-code"] == "1"
    assert "personagate: Block" in (repository_root / "GITHUB_STEP_SUMMARY").read_text("utf-8")


def test_inconclusive_run_prints_warning(project, create_suite, github_env):
    replies = ["At 9:00."]
    create_suite(lambda: replies[0])
    project.run_cli("run")
    project.run_cli("accept", "--as-is", "--by", "Ada", "--reason", "first")
    replies[0] = Response(status=503)

    output = project.run_cli("run", "--json", env=github_env)

    assert output.exit_code == 0
    assert "INCONCLUSIVE" in output.stderr
    assert list_workflow_commands(output)[0].startswith("::warning title=personagate%3A Inconclusive")


def test_run_omits_annotations_outside_github_actions(project, create_suite):
    create_suite(cycle(["At 9:00.", "Closed."]).__next__)

    assert not list_workflow_commands(project.run_cli("run"))


@pytest.mark.parametrize("no_color", ["", "1"])
@pytest.mark.slow
def test_terminal_output_respects_no_color(project, create_suite, no_color):
    pty = pytest.importorskip("pty")
    create_suite("At 9:00.")
    project.run_cli("run")
    controller, terminal = pty.openpty()

    process = project.spawn_cli("report", env={"NO_COLOR": no_color}, stdout=terminal)

    assert process.communicate()[1] == ""
    assert process.returncode == 0
    os.set_blocking(controller, False)
    text_output = os.read(controller, 10_000)
    for descriptor in (controller, terminal):
        os.close(descriptor)
    assert b"SHIP." in text_output
    assert (b"\x1b[" in text_output) == (not no_color)


@pytest.mark.slow
def test_unencodable_character_does_not_change_exit_code(project, create_suite):
    create_suite("返金 ✅", HOURS | {"id": "返金 ✅"})

    for command, code in (("run", 1), ("show", 0)):
        process = project.spawn_cli(command, env={"PYTHONIOENCODING": "cp1252"})
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == code
    assert all("返金 ✅" in (project.get_latest_run().path / name).read_text("utf-8") for name in FILES)
