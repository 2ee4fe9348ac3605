import pytest
from gate_harness import GateHarness


@pytest.fixture
def harness(project, start_agent):
    return GateHarness(project, start_agent)
