import csv
import json
import shutil

import pytest
from anyio.from_thread import start_blocking_portal

from personagate.calibration.review.server import serve_review_page
from personagate.records.label import Comment, Label

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
INJECTION_TEXT = "</script><img src=x onerror=\"document.title='owned'\"><!-- AMISS"


@pytest.fixture
def page(run):
    """Depends on `run`, because the `judge` command cannot start inside Playwright's event loop."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_context().new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        assert errors == []


@pytest.fixture
def run(bench):
    bench.project.write_scenarios({"id": "imported", "goal": "Helped", "criteria": [{"text": "Polite"}]})
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": INJECTION_TEXT}]
    bench.project.write_file("chats.jsonl", (json.dumps({"messages": messages}) + "\n") * 3)
    bench.project.run_cli("import", "chats.jsonl")
    bench.project.run_cli("judge")
    return bench.project.get_latest_run()


def sign_in(page, url, name="Ada"):
    page.goto(url)
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")


def expect_item_number(page, number):
    expect(page.locator("#position")).to_have_text(f"Conversation {number} of 3")


def label_all(page, url):
    sign_in(page, url)
    expect_item_number(page, 1)
    expect(page.locator(".bubble.agent")).to_contain_text(INJECTION_TEXT)
    assert "JUDGE-REASONING" not in page.content()
    page.get_by_text("Comment on turn 1").click()
    page.keyboard.type("Please pass")  # the letters of shortcuts must reach the text box
    page.get_by_text("Comment on this").click()
    page.get_by_label("Comment on this").fill("Curt")
    for key in ("Escape", "Control+p", "1", "1", "c", *"pfs", "Escape", "f"):
        page.keyboard.press(key)
    expect_item_number(page, 2)
    sign_in(page, url)  # a closed page loses nothing
    expect_item_number(page, 2)
    page.get_by_role("button", name="Pass").dblclick(delay=100)
    expect_item_number(page, 3)
    page.keyboard.press("s")
    expect(page.locator("#totals")).to_have_text("1 passed, 1 failed, 1 skipped.")
    assert page.title() == "Review conversations"


def assert_saved(run):
    failed, passed, skipped = sorted(run.iter_labels(), key=lambda label: label.status)
    assert failed.reviewer == "Ada"
    assert failed.criteria == {"Polite": False}
    assert [(c.text, c.turn, c.criterion) for c in failed.comments] == [
        ("Please pass", 1, None),
        ("Curt", None, "Polite"),
        ("pfs", None, None),
    ]
    assert [label.status for label in (failed, passed, skipped)] == ["fail", "pass", "skip"]
    assert passed.comments == []


def test_reviewer_labels_by_keyboard_then_reveals_verdict(create_service, run, start_review_server, page):
    label_all(page, start_review_server(create_service()))
    assert_saved(run)

    page.get_by_text("Look through them again").click()
    expect(page.locator("#comment")).to_have_value("pfs")
    page.get_by_text("Show the judge's opinion").click()

    expect(page.locator("#opinion")).to_contain_text("The judge agrees: fail.JUDGE-REASONING")


def test_offline_page_makes_no_request_and_its_labels_import(bench, run, page):
    bench.project.run_cli("review", "--export", "review.html")
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    label_all(page, (bench.project.path / "review.html").as_uri())
    with page.expect_download() as download:
        page.locator("#finished .download").click()

    assert bench.project.run_cli("review", "--import", download.value.path()).exit_code == 0
    assert_saved(run)
    assert {url.split(":")[0] for url in requested} <= {"file", "data", "blob"}


def test_failed_save_shows_alert_and_stays_on_item(create_service, run, start_review_server, page):
    sign_in(page, start_review_server(create_service()))
    expect_item_number(page, 1)
    (run.path / "labels").write_text("a file where the directory belongs")

    page.keyboard.press("p")

    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator("#count")).to_have_text("0 of 3 done")
    expect_item_number(page, 1)


def test_other_origin_cannot_read_or_label_with_valid_token(
    create_service, run, start_review_server, start_server, page
):
    service = create_service()
    base, token = start_review_server(service).split("/?token=")
    page.goto(start_server(lambda request: "<p>Another page</p>").url)
    url = f"{base}/items/{next(iter(service.keys['items']))}/label?reviewer=Eve&token={token}"

    outcome = page.evaluate(
        """async ([url, token]) => {
          const post = { method: "POST", body: '{"status": "pass"}' };
          await fetch(url, { ...post, mode: "no-cors" }).catch(() => {});
          const headers = { "X-Token": token };
          return fetch(url, { ...post, headers }).then(() => "read", () => "no");
        }""",
        [url, token],
    )

    assert outcome == "no"
    assert list(run.iter_labels()) == []


@pytest.fixture(params=["served", "offline"])
def url(request, bench, run, create_service, start_review_server):
    if request.param == "served":
        return start_review_server(create_service())
    bench.project.run_cli("review", "--export", "review.html")
    return (bench.project.path / "review.html").as_uri()


def answer_all(page, keys):
    for number, key in enumerate(keys, 1):
        expect_item_number(page, number)
        page.keyboard.press(key)


def test_undo_and_clear_withdraw_an_answer(page, url):
    sign_in(page, url)
    answer_all(page, "pf")
    expect_item_number(page, 3)

    page.keyboard.press("u")

    expect_item_number(page, 2)
    expect(page.locator("#count")).to_have_text("1 of 3 done")
    page.keyboard.press("ArrowLeft")
    page.get_by_text("Clear my answer").click()
    page.reload()
    expect(page.locator("#count")).to_have_text("0 of 3 done")


def test_sentence_typed_outside_text_box_labels_nothing(page, url):
    sign_in(page, url)
    expect_item_number(page, 1)

    page.keyboard.type("the staff pass is fine")

    expect(page.get_by_role("alert")).to_contain_text("shortcuts are paused")
    expect(page.locator("#count")).to_have_text("0 of 3 done")


def test_draft_survives_reload_and_second_tab_conflict_is_shown(page, url):
    sign_in(page, url)
    page.locator("#comment").fill("First")
    expect(page.locator("#saved")).to_contain_text("draft")
    page.reload()
    expect(page.locator("#comment")).to_have_value("First")
    other_tab = page.context.new_page()
    sign_in(other_tab, url)
    other_tab.locator("#comment").fill("Second")
    expect(other_tab.locator("#saved")).to_contain_text("draft")

    page.locator("#comment").fill("Third")

    expect(page.get_by_role("alert")).to_contain_text("Second")
    page.get_by_text("Use that version").click()
    expect(page.locator("#comment")).to_have_value("Second")


def test_second_pass_advances_in_order_and_list_filters_skips(page, url):
    sign_in(page, url)
    answer_all(page, "psp")
    page.get_by_text("Look through them again").click()
    answer_all(page, "f")
    expect_item_number(page, 2)

    page.get_by_role("link", name="List").click()
    page.get_by_role("link", name="Skipped 1").click()

    expect(page.locator("#list-rows .row")).to_have_count(1)
    page.locator("#list-rows a").click()
    expect_item_number(page, 2)


def test_open_tab_saves_its_note_after_server_restart(create_service, run, page):
    with start_blocking_portal() as portal:
        with portal.wrap_async_context_manager(serve_review_page(create_service(), 0)) as url:
            sign_in(page, url)
            expect_item_number(page, 1)
        page.locator("#comment").fill("Typed while it was down")
        expect(page.get_by_role("alert")).to_contain_text("Not saved")

        with portal.wrap_async_context_manager(serve_review_page(create_service(), 0)):
            expect(page.locator("#saved")).to_contain_text("draft", timeout=15_000)
            page.reload()
            expect(page.locator("#comment")).to_have_value("Typed while it was down")


def test_dispute_shows_both_answers_and_stores_final_decision(create_service, run, start_review_server, page):
    url = start_review_server(create_service())
    for name, keys in {"Ada": "ppp", "Bob": "ppf"}.items():
        sign_in(page, url, name)
        answer_all(page, keys)
        expect(page.locator("#finished")).to_be_visible()

    page.get_by_text("Disputes (1 open)").click()
    page.locator("#list-rows a:visible").click()
    expect(page.locator(".answer")).to_contain_text(["Ada ✓ pass", "Bob ✕ fail"])
    page.keyboard.press("f")

    expect(page.get_by_text("Disputes (0 open)")).to_be_visible()
    assert [label.status for label in run.iter_labels() if label.final] == ["fail"]


def test_csv_export_holds_own_answers_as_text(page, url):
    sign_in(page, url)
    page.locator("#comment").fill('=SUM("Да")')
    page.keyboard.press("Escape")
    answer_all(page, "fp")
    expect_item_number(page, 3)

    with page.expect_download() as download:
        page.get_by_text("Export as CSV").click()

    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["fail", "pass"]
    assert [row["comments"] for row in rows] == ['\'=SUM("Да")', ""]


def test_offline_dispute_shows_earlier_decision_and_marks_later_label_as_dependent(bench, run, page):
    key = run.list_keys()[0]
    for reviewer, status in {"Ada": "pass", "Bob": "fail"}.items():
        run.save_label(Label(transcript=key, reviewer=reviewer, status=status))
    run.save_label(Label(transcript=key, reviewer="Cy", status="fail", final=True, comments=[Comment(text="Rude")]))
    bench.project.run_cli("review", "--export", "disputes.html", "--disputes")
    bench.project.run_cli("review", "--export", "only.html", "--only", key)

    sign_in(page, (bench.project.path / "disputes.html").as_uri(), "Di")
    expect(page.get_by_text("Disputes (0 open)")).to_be_visible()
    page.locator("#list-rows a").click()
    expect(page.locator(".answer").last).to_contain_text("Final decision by Cy ✕ failRude")
    page.get_by_role("button", name="Pass").click()
    expect(page.locator("#totals")).to_contain_text("1 passed")
    sign_in(page, (bench.project.path / "only.html").as_uri(), "Di")
    page.get_by_role("button", name="Pass").click()
    with page.expect_download() as download:
        page.locator("#finished .download").click()
    bench.project.run_cli("review", "--import", download.value.path())

    labels = {label.final: label for label in run.iter_labels() if label.reviewer == "Di"}
    assert labels[True].status == "pass"
    assert labels[False].independent_status == "skip"


def test_sample_labels_keep_their_queue_in_download_of_later_export(bench, run, page):
    bench.project.run_cli("review", "--export", "sample.html")
    bench.project.run_cli("review", "--export", "only.html", "--only", run.list_keys()[0])
    sign_in(page, (bench.project.path / "sample.html").as_uri())
    answer_all(page, "ppp")
    sign_in(page, (bench.project.path / "only.html").as_uri())

    with page.expect_download() as download:
        page.locator("#controls .download").click()

    bench.project.run_cli("review", "--import", download.value.path())
    assert [label.queue for label in run.iter_labels()] == ["sample"] * 3


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_page_is_accessible_and_keeps_goal_and_buttons_in_view(bench, run, page, scheme, width):
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    bench.project.run_cli("review", "--export", "review.html")
    # axe injects styles, which the policy would block.
    page = page.context.browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 400}, bypass_csp=True)
    sign_in(page, (bench.project.path / "review.html").as_uri())
    expect_item_number(page, 1)
    results = axe.run(page)
    assert results.violations_count == 0, results.generate_report()

    page.evaluate("scrollTo(0, document.body.scrollHeight)")

    expect(page.locator("#goal")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Pass")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
