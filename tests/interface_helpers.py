"""Fixtures for the tests of the Python API, the MCP server and the pytest plugin."""

import pytest
from support import build_scripted_scenario


@pytest.fixture
def shop(project, start_agent):
    """A project whose agent passes `hours` and fails `refund`."""
    server = start_agent(lambda message, _: "We open at 9:00." if "open" in message else "No refunds.")
    project.write_settings(server, gate={"repeats": 2, "confirm": 0}, outage_wait=0)
    project.write_scenarios(
        {
            "id": "hours",
            "turns": ["When do you open?"],
            "tags": ["smoke"],
            "checks": [{"eventually": {"says": "9:00"}, "severity": "major"}],
        },
        {
            "id": "refund",
            "turns": ["My kettle broke."],
            "checks": [{"eventually": {"says": "sorry"}, "severity": "major"}],
        },
    )
    project.agent = server
    project.config = project.path / "personagate.yaml"
    return project


def build_scenario(scenario_id, **keys):
    """Return a scenario that sends its own ID, and passes if the reply contains "fine"."""
    return build_scripted_scenario(scenario_id, expect="fine", **keys)
