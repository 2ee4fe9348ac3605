import re
import threading

import pytest
from support import Response


def create_memory_agent(key=lambda session: session):
    names = {}

    def build_reply(message, session):
        if match := re.search(r"name is (\w+)", message):
            names[key(session)] = match[1]
        return f"You are {names.get(key(session))}."

    return build_reply


def get_statuses(output):
    assert all(finding["fix"] for finding in output.json["findings"] if finding["status"] != "ok")
    return {finding["check"]: finding["status"] for finding in output.json["findings"]}


def test_healthy_project_passes_all_checks(project, start_agent, start_model):
    project.write_settings(start_agent(create_memory_agent()), models={"judge": start_model(lambda _: "OK").settings})
    output = project.run_cli("doctor", "--json")

    assert output.exit_code == 0
    assert get_statuses(output) == dict.fromkeys(["agent", "memory", "isolation", "overlap", "judge"], "ok")


@pytest.mark.parametrize(
    ("build_reply", "check"),
    [
        (lambda *_: Response("", 401), "agent"),
        (lambda *_: "Hello", "memory"),
        (create_memory_agent(key=lambda _: "everyone"), "isolation"),
    ],
)
def test_agent_fault_is_reported_under_its_check(project, start_agent, build_reply, check):
    project.write_settings(start_agent(build_reply))
    output = project.run_cli("doctor", "--json")

    assert output.exit_code == 2
    assert get_statuses(output)[check] == "problem"


def test_state_lost_only_under_concurrency_is_detected(project, start_agent):
    latest, barrier = {}, threading.Barrier(8)

    def build_reply(message, session):
        if match := re.search(r"name is (\w+)", message):
            is_concurrent = bool(latest)
            latest["state"] = {session: match[1]}
            if is_concurrent:
                barrier.wait(10)
        return f"You are {latest.get('state', {}).get(session)}."

    project.write_settings(start_agent(build_reply))
    output = project.run_cli("doctor")

    assert output.exit_code == 2
    assert "7 of 8 overlapping conversations forgot" in output.stdout
    assert "concurrency: 1" in output.stdout


def test_missing_and_unauthorized_models_are_reported(project, start_agent, start_model):
    project.write_settings(
        start_agent(create_memory_agent()), models={"judge": start_model(lambda _: Response("", 401)).settings}
    )
    project.write_scenarios({"id": "a", "persona": "A calm person.", "goal": "Help"})
    statuses = get_statuses(project.run_cli("doctor", "--json"))

    assert statuses["agent"] == "ok"
    assert statuses["simulator"] == "problem"
    assert statuses["judge"] == "problem"


def test_production_requires_allow_production(project, start_agent):
    server = start_agent(create_memory_agent())
    project.write_settings(server, {"environment": "production"})

    assert project.run_cli("doctor").exit_code == 2
    assert server.requests == []


def test_unreachable_control_is_a_warning(project, start_agent):
    control = start_agent(lambda *_: Response("", 401))
    project.write_settings(start_agent(create_memory_agent()), control={"url": control.url})

    output = project.run_cli("doctor", "--json")

    assert output.exit_code == 0
    assert get_statuses(output)["control"] == "warning"


def test_control_in_production_requires_allow_production(project, start_agent):
    server = start_agent(create_memory_agent())
    project.write_settings(server, control={"url": server.url, "environment": "production"})

    assert project.run_cli("doctor").exit_code == 2
    assert not server.requests


def test_doctor_and_check_report_a_retired_model(project, start_agent, start_model):
    judge = start_model(lambda _: "OK", name="openai/gpt-5-mini")
    project.write_settings(start_agent(create_memory_agent()), models={"judge": judge.settings})
    project.write_scenarios({"id": "a", "turns": ["Hi"], "goal": "Help"})

    assert get_statuses(project.run_cli("doctor", "--json"))["judge"] == "warning"
    assert "gpt-5-mini" in project.run_cli("check", "--json").json["warnings"][0]
