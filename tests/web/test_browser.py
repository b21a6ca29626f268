"""The page in Chromium, from the real server."""

import csv
import shutil
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import waitress
from playwright.sync_api import expect, sync_playwright

import xmodal as xm
from tests.collection.standin import draw, draw_many
from tests.web.conftest import MARKUP, ODD_ID
from xmodal._web.app import create_app

LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=LOOPBACK_ONLY)


@contextmanager
def served(collection, edit):
    sockets = {}
    app = create_app(collection, token="t", edit=edit)
    server = waitress.create_server(app, sockets, host="127.0.0.1", port=0)
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    yield f"http://127.0.0.1:{server.effective_port}"
    server.task_dispatcher.shutdown()
    server.trigger.pull_trigger(lambda: waitress.wasyncore.close_all(sockets))
    thread.join()


@pytest.fixture
def visit(browser):
    """Opens a collection's page. Any error in it, or request to elsewhere, fails the test."""
    faults = []

    def open_page(collection, address="/?token=t", edit=False, **options):
        base = stack.enter_context(served(collection, edit))
        page = stack.enter_context(browser.new_context(base_url=base, **options)).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("request", lambda asked: asked.url.startswith(base) or faults.append(asked.url))
        page.goto(address)
        return page

    expect.set_options(timeout=30_000)
    with ExitStack() as stack:
        yield open_page
    assert not faults


def shown(page):
    return page.locator(".hits li").evaluate_all("items => items.map(item => item.dataset.id)")


def test_a_search_by_keyboard_alone_gives_a_link_that_repeats_it(visit, odd):
    page = visit(odd)
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("blue")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert shown(page)[0] == "cold/blue.png" and page.url.endswith("/?q=blue&token=t")

    for key in ("/", "Tab", "Tab", "Tab", "Tab"):  # the button, the kinds, a photo, a menu
        page.keyboard.press(key)
    with page.expect_navigation():
        page.keyboard.press("w")  # the first menu's "warm"
    expect(page.get_by_label("folder", exact=True)).to_be_focused()
    found = shown(page)
    assert found[0] == "warm/magenta.png" and len(found) == 3

    other = visit(odd, page.url[page.url.index("/?") :])
    assert (
        shown(other) == found
        and other.get_by_label("folder", exact=True).input_value() == "folder=warm"
    )
    for key in ("Tab", "Enter", *["Tab"] * 5):  # skip; then sort, CSV, the filter, photo, link
        other.keyboard.press(key)
    with other.expect_navigation():
        other.keyboard.press("Enter")
    assert "like=warm%2Fmagenta.png" in other.url and shown(other)[0] == "warm/red.png"


def test_a_dropped_or_chosen_photo_stays_while_filters_change(visit, odd):
    draw("new.png", (10, 240, 230))
    page = visit(odd)
    dropped = page.evaluate_handle(
        """bytes => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], "new.png"));
            return data;
        }""",
        list(Path("new.png").read_bytes()),
    )
    with page.expect_navigation():
        page.dispatch_event("main", "drop", {"dataTransfer": dropped})
    assert shown(page)[0] == "cold/cyan.png"
    with page.expect_navigation():
        page.get_by_label("year to").fill("2020")
        page.keyboard.press("Enter")
    assert shown(page)[0] == "cold/blue.png" and page.get_by_text("Like your photo").is_visible()
    with page.expect_navigation():
        page.get_by_label("Drop or choose a photo").set_input_files("photos/warm/red.png")
    assert shown(page)[0] == "warm/red.png" and len(shown(page)) == 5


def test_markup_stays_text_and_the_page_fits_a_phone(visit, odd):
    page = visit(odd, viewport={"width": 340, "height": 700}, is_mobile=True, has_touch=True)
    card = page.locator(".hits li").filter(has_text=ODD_ID)
    assert card.locator(".caption").inner_text() == MARKUP
    assert card.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)")
    with page.expect_navigation():
        card.get_by_label("More like this").tap()
    assert shown(page)[0] == "warm/yellow.png"
    page.get_by_role("searchbox").fill(MARKUP)
    expect(page.get_by_label("folder", exact=True)).to_be_hidden()
    page.locator("summary").tap()
    with page.expect_navigation():
        page.get_by_label("tone", exact=True).select_option(f"tone=={MARKUP}")
    assert page.title() == f"{MARKUP} · c" and page.get_by_text("Nothing matches").is_visible()
    with page.expect_navigation():
        page.get_by_label(f"Remove: Like {ODD_ID}").tap()
    assert shown(page) == [ODD_ID]
    page.locator(".open").tap()
    expect(page.locator(".facts > p")).to_have_text(MARKUP)
    assert not page.locator("i, [onerror]").count()
    assert page.evaluate("viewer.scrollWidth") <= 340
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_the_switch_appears_once_it_has_learned(visit, encoded):
    collection = xm.Collection("c", n_threads=1)
    collection.add("p", draw_many("p", 60))
    page = visit(xm.Collection("c"), "/?q=rot0&mode=visual&token=t")
    assert not page.get_by_label("Untrained").count()
    assert collection.learn(xm.baselines.CCA()).kept
    page.reload()
    learned = shown(page)
    with page.expect_navigation():
        page.get_by_text("Untrained").click()
    expected = [
        [hit.id for hit in collection.search("rot0", k=24, learned=b, mode="visual")]
        for b in (True, False)
    ]
    assert [learned, shown(page)] == expected and learned != shown(page)
    with page.expect_navigation():
        page.get_by_text("Show more").click()
    assert len(shown(page)) == 48 and page.get_by_label("Untrained").is_checked()


def test_a_click_opens_the_record_and_back_closes_it(visit, odd):
    page = visit(odd, "/?q=blue&token=t")
    first, second = shown(page)[:2]
    page.locator(".open").first.click()
    record = page.get_by_role("dialog")
    expect(record.locator("h2")).to_have_text(first)
    expect(record.locator("dd")).to_have_text(["cold", "2020"])
    assert record.locator(".picture img").evaluate("i => i.decode().then(() => i.naturalWidth)")
    page.keyboard.press("ArrowRight")
    expect(record.locator("h2")).to_have_text(second)
    record.locator(".similar .open").first.click()
    expect(record.locator("h2")).to_have_text(similar := odd.search(item=second)[0].id)
    expect(record.locator(".suggested li")).to_have_count(5)
    page.go_back()
    expect(record).to_be_hidden()
    expect(page.locator(".hits .open").nth(shown(page).index(similar))).to_be_focused()
    page.keyboard.press("Enter")
    expect(record.locator("h2")).to_have_text(similar)
    page.keyboard.press("Escape")
    expect(record).to_be_hidden()
    with page.expect_navigation():
        page.get_by_label("Sort by").select_option("-year")
    with page.expect_download() as download:
        page.get_by_label("Download CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == shown(page) and rows[0]["year"] == "2021"


def test_verdicts_are_stored_withdrawn_and_used(visit, odd):
    page = visit(odd, "/?q=blue&token=t", edit=True)
    order = shown(page)
    for row, kind, pressed in (
        (0, "Right", "true"),
        (0, "Wrong", "true"),
        (1, "Right", "true"),
        (1, "Right", "false"),
        (8, "Right", "true"),
    ):
        button = page.locator(".hits li").nth(row).get_by_role("button", name=kind)
        button.click()
        expect(button).to_have_attribute("aria-pressed", pressed)
    assert odd.verdicts("blue") == {order[0]: False, order[8]: True} and shown(page) == order
    with page.expect_navigation():
        page.get_by_text("Search again").click()
    assert (shown(page)[0], shown(page)[-1]) == (order[8], order[0])
    expect(page.locator("[aria-pressed=true]")).to_have_text(["✓ Right", "✗ Wrong"])


def test_it_works_without_scripts(visit, odd):
    page = visit(odd, "/?q=red&token=t", edit=True, java_script_enabled=False)
    with page.expect_navigation():
        page.get_by_role("button", name="Right").first.click()
    assert odd.verdicts("red") == {"warm/red.png": True}
    page.get_by_label("year from").fill("2021")
    with page.expect_navigation():
        page.get_by_role("button", name="Apply").click()
    assert len(shown(page)) == 4
    page.get_by_label("Drop or choose a photo").set_input_files("photos/cold/lime.png")
    with page.expect_navigation():
        page.get_by_role("button", name="Search by photo").click()
    assert page.locator(".hits li").first.get_attribute("data-id") == "cold/lime.png"
    with page.expect_navigation():
        page.locator(".open").first.click()
    assert page.locator("h2").inner_text() == "cold/lime.png"
