"""Both pages under file:// in Firefox (needs geckodriver) and WebKitGTK (needs WebKitWebDriver and a display)."""

import os
import shutil

import pytest
from report_samples import build_event_run

webdriver = pytest.importorskip("selenium.webdriver")
pytestmark = pytest.mark.slow


@pytest.fixture(params=["geckodriver", "WebKitWebDriver"])
def driver(request):
    if not (executable := shutil.which(request.param)):
        pytest.skip(f"{request.param} is not on the PATH")
    if request.param == "geckodriver":
        options = webdriver.FirefoxOptions()
        options.add_argument("-headless")
        browser = webdriver.Firefox(options, webdriver.FirefoxService(executable))
    else:
        if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            pytest.skip("WebKitWebDriver hangs without a display; use xvfb-run")
        browser = webdriver.WebKitGTK(service=webdriver.WebKitGTKService(executable))
    with browser:
        browser.implicitly_wait(20)
        yield browser


def find_text(driver, element_id, text):
    """Wait until the element `element_id` contains `text`."""
    return driver.find_element("xpath", f"//*[@id='{element_id}'][contains(., '{text}')]")


def test_report_searches_and_offline_review_keeps_labels(driver, project):
    builder, _ = build_event_run(project.path)
    driver.get((builder.run.path / "report.html").as_uri())
    driver.find_element("id", "search").send_keys("declined")
    assert find_text(driver, "result-count", "1 of 2 conversations").is_displayed()
    driver.find_element("css selector", "#result-rows a").click()
    assert driver.find_element("css selector", "#turn-1 .failed mark").text == "declined"
    assert driver.find_element("css selector", "#turn-9 strong mark").text == "confirmed"

    project.run_cli("review", "--export", "review.html")
    driver.get((project.path / "review.html").as_uri())
    driver.find_element("id", "name").send_keys("Ada")
    driver.find_element("css selector", "#welcome button").click()
    find_text(driver, "position", "Conversation 1 of 2")
    driver.find_element("css selector", "[data-status=fail]").click()
    find_text(driver, "position", "Conversation 2 of 2")
    driver.find_element("id", "comment").send_keys("A draft")
    find_text(driver, "saved", "saved as a draft")
    driver.refresh()

    assert find_text(driver, "count", "1 of 2 done").is_displayed()
    find_text(driver, "position", "Conversation 2 of 2")
    assert driver.find_element("id", "comment").get_property("value") == "A draft"
