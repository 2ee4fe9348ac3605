import pytest


@pytest.fixture
def shop(project, agent):
    """A project whose agent gets `hours` right and `refund` wrong."""
    server = agent(lambda message, _: "We open at 9:00." if "open" in message else "No refunds.")
    project.settings(server, gate={"repeats": 2, "confirm": 0}, outage_wait=0)
    project.scenarios(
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


@pytest.fixture
def scripted():
    """scripted(id) says its own id, and passes when the agent answers "fine"."""

    def scenario(name, **keys):
        check = {"eventually": {"says": "fine"}, "severity": "major"}
        return {"id": name, "turns": [name], "checks": [check], **keys}

    return scenario
