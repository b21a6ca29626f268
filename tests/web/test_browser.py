"""The page in Chromium, from the real server."""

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
def served(collection):
    sockets = {}
    server = waitress.create_server(create_app(collection), sockets, host="127.0.0.1", port=0)
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    yield f"http://127.0.0.1:{server.effective_port}"
    server.task_dispatcher.shutdown()
    server.trigger.pull_trigger(lambda: waitress.wasyncore.close_all(sockets))
    thread.join()


@pytest.fixture
def visit(browser):
    """Opens a collection's page. Any error in it, or request to elsewhere, fails the test."""
    faults = []

    def open_page(collection, address="/", **options):
        base = stack.enter_context(served(collection))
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
    return page.locator("li").evaluate_all("items => items.map(item => item.dataset.id)")


def test_a_search_by_keyboard_alone_gives_a_link_that_repeats_it(visit, odd):
    page = visit(odd)
    expect(page.get_by_label("Describe the photo")).to_be_focused()
    page.keyboard.type("blue")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert shown(page)[0] == "cold/blue.png" and page.url.endswith("/?q=blue")

    for key in ("/", "Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    with page.expect_navigation():
        page.keyboard.press("w")  # the first menu's "warm"
    expect(page.get_by_label("folder")).to_be_focused()
    found = shown(page)
    assert found[0] == "warm/magenta.png" and len(found) == 3

    other = visit(odd, page.url[page.url.index("/?") :])
    assert shown(other) == found and other.get_by_label("folder").input_value() == "folder=warm"
    for key in ("Tab", "Enter", "Tab", "Tab", "Tab"):  # skip to the results: photo, name, link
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
        page.get_by_label("year").select_option("year=2020")
    assert shown(page)[0] == "cold/blue.png" and page.get_by_text("Like your photo").is_visible()
    with page.expect_navigation():
        page.get_by_label("Drop or choose a photo").set_input_files("photos/warm/red.png")
    assert shown(page)[0] == "warm/red.png" and len(shown(page)) == 5


def test_markup_stays_text_and_the_page_fits_a_phone(visit, odd):
    page = visit(odd, viewport={"width": 340, "height": 700}, is_mobile=True, has_touch=True)
    card = page.locator("li").filter(has_text=ODD_ID)
    assert card.locator(".caption").inner_text() == MARKUP
    assert card.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)")
    with page.expect_navigation():
        card.get_by_text("More like this").tap()
    assert shown(page)[0] == "warm/yellow.png"
    page.get_by_label("Describe the photo").fill(MARKUP)
    with page.expect_navigation():
        page.get_by_label("tone").select_option(f"tone={MARKUP}")
    assert page.title() == f"{MARKUP} · c" and page.get_by_text("Nothing matches").is_visible()
    with page.expect_navigation():
        page.get_by_label(f"Remove {ODD_ID}").tap()
    assert shown(page) == [ODD_ID] and not page.locator("b, i, [onerror]").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_the_switch_appears_once_it_has_learned(visit, encoded):
    collection = xm.Collection("c", n_threads=1)
    collection.add("p", draw_many("p", 60))
    page = visit(xm.Collection("c"), "/?q=rot0")
    assert not page.get_by_label("Untrained").count()
    assert collection.learn(xm.baselines.CCA()).kept
    page.reload()
    learned = shown(page)
    with page.expect_navigation():
        page.get_by_label("Untrained").click()
    expected = [
        [hit.id for hit in collection.search("rot0", k=24, learned=b)] for b in (True, False)
    ]
    assert [learned, shown(page)] == expected and learned != shown(page)
    with page.expect_navigation():
        page.get_by_text("Show more").click()
    assert len(shown(page)) == 48 and page.get_by_label("Untrained").is_checked()


def test_it_works_without_scripts(visit, odd):
    page = visit(odd, java_script_enabled=False)
    page.get_by_label("Drop or choose a photo").set_input_files("photos/cold/lime.png")
    with page.expect_navigation():
        page.get_by_role("button", name="Search by photo").click()
    assert page.locator("li").first.get_attribute("data-id") == "cold/lime.png"
