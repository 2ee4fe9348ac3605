from contextlib import ExitStack

import httpx
import pytest
from anyio.from_thread import start_blocking_portal

from personagate.calibration.review.server import serve_review_page
from personagate.calibration.review.service import create_labeling_service
from personagate.config.loader import load_project
from personagate.pipeline.scoring_config import build_scoring_config


@pytest.fixture
def create_service(project):
    """create_service() returns a LabelingService for the project's latest run."""

    def create_for_latest_run(sample_size=50):
        config = build_scoring_config(load_project(project.path / "personagate.yaml"))
        return create_labeling_service(config, project.get_latest_run(), sample_size=sample_size, triage_size=10)

    return create_for_latest_run


@pytest.fixture
def start_review_server():
    """start_review_server(service) serves the review page on loopback and returns its URL."""
    with start_blocking_portal() as portal, ExitStack() as servers:
        yield lambda service: servers.enter_context(portal.wrap_async_context_manager(serve_review_page(service, 0)))


@pytest.fixture
def open_client(start_review_server):
    """open_client(service) returns an HTTP client that authenticates as the page does."""
    clients = []

    def create_client(service, reviewer="Ada"):
        url = httpx.URL(start_review_server(service))
        base, headers = url.copy_with(query=None), {"X-Token": url.params["token"]}
        params = {"reviewer": reviewer}
        clients.append(httpx.Client(base_url=base, headers=headers, params=params, verify=False))
        clients[-1].page_path = f"/?token={url.params['token']}"
        return clients[-1]

    yield create_client
    for client in clients:
        client.close()
