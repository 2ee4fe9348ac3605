"""The report in real Chromium, which must be on the PATH."""

import re
import shutil

import pytest
from report_samples import RunBuilder, build_event_run, build_injection_run, build_shop_run

from personagate.common.text import make_slug
from personagate.records.events import ToolCall

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.slow
FAILED_KEY = f"{make_slug('refund/impatient')}.1.1"
BOOKING_KEY = f"{make_slug('booking')}.1.0"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def shop_report(tmp_path_factory):
    return build_shop_run(tmp_path_factory.mktemp("shop"))[0].run.path / "report.html"


@pytest.fixture(scope="module")
def event_report(tmp_path_factory):
    return build_event_run(tmp_path_factory.mktemp("events"))[0].run.path / "report.html"


@pytest.fixture
def open_report(browser, shop_report):
    """Any script error, policy violation or request for another file fails the test."""
    pages, errors = [], []

    def open_page(fragment="", file=shop_report, **options):
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or errors.append(request.url))
        page.goto(f"{file.as_uri()}#{fragment}")
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


def test_card_links_to_failing_turn_beside_baseline(open_report):
    page = open_report()

    page.get_by_text("Read the conversation").first.click()

    turn = page.locator("#turn-2")
    expect(turn).to_be_in_viewport()
    expect(turn.locator("mark")).to_have_text("give me your order number")
    expect(turn).to_contain_text("never repeats a question")
    expect(turn.locator(".reference")).to_contain_text("12345678901234567890")
    expect(page.locator(".headings")).to_contain_text("Passed in the baseline")
    expect(page.locator(".command code")).to_have_text("personagate run --only refund/impatient")
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Block")


@pytest.mark.parametrize(
    ("fragment", "texts"),
    [
        (FAILED_KEY, ["unverified", "2 fail, 1 unreadable", "Vote 3", "Earlier verdict 1"]),
        (f"{make_slug('refund/impatient')}.1.0", ["Attempt 1: voided", "It spoke as the agent."]),
        (make_slug("refund/patient"), ["overruled", "disagrees with the judge", "Comment by Ada"]),
        (make_slug("delivery"), ["could not be scored", "No reply follows."]),
        (f"{make_slug('hours')}.9.0", ["no saved conversation", "The opening hours."]),
    ],
)
def test_uncertain_results_are_labelled(open_report, fragment, texts):
    viewer = open_report(fragment).locator("#viewer")

    for text in texts:
        expect(viewer).to_contain_text(text)


def test_unverified_finding_is_not_attached_to_a_turn(open_report):
    page = open_report(FAILED_KEY)

    expect(page.locator(".conversation .finding", has_text="It is curt.")).to_contain_text("unverified")
    expect(page.locator("#turn-1")).not_to_contain_text("It is curt.")


def test_events_are_rendered_in_order_and_failed_call_is_marked(open_report, event_report):
    page = open_report(BOOKING_KEY, event_report)

    events = page.locator("#turn-1 > .turn > :is(.agent, .tool-call, .chip)")
    expect(events).to_contain_text(
        ["find_flight", "Found one", "book_flight", "Pick a card", "Visa", "Pay now", "ticket"]
    )
    expect(page.locator("#viewer .tool-call.failed .preview")).to_have_text("→ Error: payment declined")
    expect(page.locator("#turn-1 strong")).to_have_text("one")
    expect(page.locator("#turn-1 .markdown")).to_contain_text("<b>raw</b>")
    expect(page.locator("#turn-1 mark")).to_have_text("Pick a card")
    for text in ("Welcome back.", "New session", "Backend check", "votes were split: 2 fail, 1 pass"):
        expect(page.locator(".conversation")).to_contain_text(text)


def test_turn_link_shows_evidence_context_and_aligned_reference(open_report, event_report):
    page = open_report(f"{BOOKING_KEY}/9", event_report)

    expect(page.locator("#turn-9 strong mark")).to_be_in_viewport()
    for element in (page.locator("#home"), page.get_by_text("← Back"), page.get_by_text("Copy link")):
        expect(element).to_be_in_viewport()
    expect(page.locator("#breadcrumb")).to_contain_text("booking")
    own, reference = (turn.bounding_box() for turn in page.locator("#turn-9 .turn").all())
    assert own["y"] == reference["y"]


def test_reference_turn_is_one_tap_away_on_a_phone(open_report):
    page = open_report(f"{FAILED_KEY}/2", viewport=PHONE)
    expect(page.locator("#turn-2 .reference")).to_be_hidden()

    page.get_by_text("Compare with turn 2 of the baseline").click()

    expect(page.locator("#turn-2 .reference")).to_contain_text("Your refund has started.", use_inner_text=True)


def test_search_counts_and_lists_every_matching_conversation(open_report, tmp_path):
    builder = RunBuilder(tmp_path, "imported")
    for index in range(70):
        builder.add_attempt(
            "imported", "fail" if index < 5 else "pass", "I will transfer you" if index < 60 else "Hi", "to a human"
        )
    builder.write_result()
    page = open_report(file=builder.run.path / "report.html", viewport=PHONE)
    expect(page.get_by_role("searchbox")).to_be_in_viewport()

    page.get_by_role("searchbox").fill("HUMAN  transfer")

    expect(page.locator("#result-count")).to_contain_text("60 of 70 conversations")
    page.get_by_text("Show more (10 not shown)").click()
    expect(page.locator("#result-rows .row")).to_have_count(60)
    page.get_by_role("button", name="Failed 5").click()
    expect(page.locator("#result-rows .row")).to_have_count(5)
    for query in ('"human transfer"', "events"):  # a phrase that nobody said, and a key of the embedded JSON
        page.get_by_role("searchbox").fill(query)
        expect(page.locator("#result-count")).to_contain_text("None")


def test_search_filter_and_theme_survive_reload_and_navigation(open_report):
    page = open_report()
    page.get_by_role("searchbox").fill("kettle")
    page.get_by_label("Add filter").select_option("has:a label")
    page.get_by_label("Light / dark").click()

    page.reload()

    expect(page.get_by_role("searchbox")).to_have_value("kettle")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.locator("#result-rows a").click()
    expect(page.locator("#turn-1 mark.match")).to_have_text("kettle")
    page.keyboard.press("Escape")
    expect(page.locator("#result-count")).to_contain_text("1 of 23")


def test_unknown_link_shows_a_message(open_report):
    expect(open_report("gone-0123456789.1.0").get_by_role("alert")).to_contain_text("not in this report")
    expect(open_report("scenarios").get_by_role("alert")).to_have_count(0)


def test_keyboard_reaches_every_conversation(open_report):
    page = open_report()
    steps = [
        (["j", "Enter"], ".headings h2", "Attempt 1: failed"),
        (["n"], ".headings h2", "Attempt 2: failed"),
        (["j"], "#viewer h1", "delivery"),
        (["Escape"], ":focus", "refund/impatient"),
        (["/", *"kettle"], "#result-count", "11 of 23 conversations match"),
    ]
    for keys, selector, text in steps:
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator(selector).first).to_contain_text(text)


def test_injected_markup_is_displayed_and_never_executed(open_report, tmp_path):
    page = open_report(file=build_injection_run(tmp_path)[0].run.path / "report.html")

    page.get_by_role("searchbox").fill("<img src=x")
    page.locator("#result-rows a").click()

    expect(page.locator("#turn-1")).to_contain_text("</script><script>window.hacked=1</script>")
    expect(page.locator("#turn-1")).to_contain_text("Dear {{ name }}, {% x %} ${HOME} Возврат")
    assert page.evaluate("window.hacked ?? document.images.length") == 0


def test_quoted_emphasis_is_rendered_and_masked_digits_are_kept(open_report, tmp_path):
    builder = RunBuilder(tmp_path, "a")
    builder.add_attempt("a", "fail")
    builder.write_result({"a": {"why": 'The agent said "I **cannot** use **** 1234 or 12**34**56".'}})

    sentence = open_report(file=builder.run.path / "report.html").locator("#rows .quoting")

    expect(sentence).to_have_text('The agent said "I cannot use **** 1234 or 12**34**56".')


def test_right_to_left_text_is_isolated(open_report, event_report):
    expect(open_report(make_slug("arabic")).get_by_text("في الطريق").last).to_have_css("direction", "rtl")
    page = open_report(file=event_report)
    for selector in (".card", "#rows"):
        expect(page.locator(f"{selector} bdi[dir=rtl]")).to_have_text("طلب الوكيل رقم A-1001 مرة أخرى")


def test_overview_is_readable_without_javascript(open_report):
    page = open_report(java_script_enabled=False)

    expect(page.locator(".card").first).to_contain_text("Could you give me your order number?")
    expect(page.locator("#rows .row:visible")).to_have_count(5)


def test_print_is_light_and_compact(open_report, tmp_path):
    builder = RunBuilder(tmp_path, "a")
    call = ToolCall(name="search", args={}, result=[{"flight": index} for index in range(100)])
    for status in ("fail", "pass"):
        builder.add_attempt("a", status, *[{"messages": ["Here are the flights. " * 15], "tools": [call]}] * 8)
    builder.write_result()
    page = open_report(make_slug("a"), builder.run.path / "report.html", color_scheme="dark")
    panel, white = page.locator(".conversation"), "rgb(255, 255, 255)"
    expect(panel).not_to_have_css("background-color", white)

    page.emulate_media(media="print")

    expect(panel).to_have_css("background-color", white)
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) <= 3


@pytest.mark.parametrize("fragment", ["", "?q=kettle", f"{FAILED_KEY}/2", make_slug("refund/patient")])
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_report_is_accessible_and_fits_the_screen(open_report, fragment, scheme, width):
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    # axe injects styles, which the policy would block.
    page = open_report(fragment, color_scheme=scheme, viewport={"width": width, "height": 5000}, bypass_csp=True)
    expect(page.locator("#statuses")).to_contain_text("All ")

    results = axe.run(page, options={"resultTypes": ["violations"], "rules": {"target-size": {"enabled": True}}})

    assert results.violations_count == 0, results.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
