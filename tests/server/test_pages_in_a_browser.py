"""The review page in headless Chromium. Set KVMEMORY_SCREENSHOTS to a folder to keep a picture of each page."""

import os
import time
from pathlib import Path

import pytest
from desk import accept, call
from playwright.sync_api import expect, sync_playwright
from reviewed import HOURS, REFUND, desk_at, fill, serving, stock
from served import secret

from kvmemory.util import clock

MARKUP = (
    "</textarea></div><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>\" autofocus x=\"{{ 7 * 7 }}"
)


@pytest.fixture(scope="module")
def tab(program):
    """One for all tests, since starting it is most of their work."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=["--disable-gpu"])
        expect.set_options(timeout=30_000)
        yield browser.new_page(viewport={"width": 1100, "height": 800})
        browser.close()


@pytest.fixture
def site(store):
    with serving(store) as site:
        yield site


@pytest.fixture
def page(tab, site):
    """Signed in. It fails the test if the page logs an error or asks anything of another server."""
    url, trouble = site[1], []
    listeners = {
        "request": lambda request: request.url.startswith(url) or trouble.append(request.url),
        "console": lambda message: trouble.append(message.text),
        "pageerror": lambda error: trouble.append(error),
    }
    tab.goto(f"{url}/review")
    for event, listener in listeners.items():
        tab.on(event, listener)
    picture(tab, "sign-in")
    tab.get_by_label("A key with the right").fill(secret("ann"))
    press(tab, "Enter")
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


def press(page, keys):
    """For keys that send a form."""
    with page.expect_navigation():
        page.keyboard.press(keys)


def picture(page, name):
    if folder := os.environ.get("KVMEMORY_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_a_reviewer_works_through_the_list_by_keyboard(store, site, page):
    memory, current, notice = site[0].memory, page.locator(".current"), page.get_by_role("status")
    fill(store)
    page.reload()
    assert page.locator("h2 .badge").all_inner_texts() == ["Disagreement", "Family", "1 answer", "1 answer"]
    expect(current).to_contain_text("At ten on Sundays. Memory's answer At nine.")

    page.keyboard.press("j")
    expect(current).to_contain_text('stock {"item": "{1}"}')
    press(page, "a")
    assert [approval.by for approval in memory.families()[0].approvals] == ["ann"]
    with desk_at(store, stock) as desk:
        assert desk.ask("How many of SKU40 are left?").planned == [call("stock", item="SKU40")]

    expect(current).to_contain_text("How many of SKU14 are left?")
    page.keyboard.type("jjk")
    expect(current).to_contain_text('stock {"item": "SKU7"}')
    press(page, "r")
    expect(notice).to_contain_text("Rejected")

    expect(current).to_contain_text(REFUND)
    page.keyboard.press("c")
    page.keyboard.press("Control+a")
    page.keyboard.insert_text("A week,\nor rather ten days.")
    picture(page, "correcting")
    press(page, "Control+Enter")
    assert memory.solve(REFUND).text == "A week,\nor rather ten days."

    page.keyboard.press("k")
    expect(current).to_contain_text(HOURS)
    press(page, "m")
    assert memory.recall(HOURS).answer is None
    page.get_by_role("button", name="Approve it anyway").click()
    expect(notice).to_contain_text("Approved")
    assert memory.recall(HOURS).answer == "At nine."


def test_a_reviewer_finds_what_is_served_revokes_it_and_overrules_that(store, site, page):
    memory = site[0].memory
    for task in HOURS, REFUND:
        memory.deposit(task, "It depends.", verifier=accept)
    page.goto(f"{site[1]}/review/served")
    page.keyboard.press("/")
    page.keyboard.type("SHOP depends")
    press(page, "Enter")
    expect(page.locator(".card")).to_have_count(1)
    page.keyboard.press("r")
    assert memory.recall(HOURS).answer
    press(page, "Enter")
    assert memory.recall(HOURS).answer is None and memory.recall(REFUND).answer
    expect(page.locator(".card")).to_contain_text("a reviewer rejected it")
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("Refused")
    picture(page, "overruling")
    page.get_by_role("button", name="Approve it anyway").click()
    expect(page.locator(".card .badge")).to_have_text("Served")


def test_stored_text_stays_text_and_what_is_invisible_shows(store, site, page):
    text = f"{MARKUP}\u202eevil"
    with desk_at(store, stock, namespace=f"shop/{MARKUP}", system=MARKUP) as desk:
        desk.ask(text, call("stock", item=MARKUP), text, depends_on={MARKUP: MARKUP})
        desk.memory.approve(desk.ask(f"Other {text}", text).result.answer_id, by=MARKUP)
    page.goto(f"{site[1]}/review/namespaces")
    page.get_by_role("link", name=MARKUP).click()
    for name in "Pending", "Served":
        page.get_by_role("link", name=name, exact=True).click()
        assert page.locator(".answer").inner_text() == f"{MARKUP}\\u202eevil"
        assert page.locator("textarea").input_value() == text
        assert page.locator("main script, img, [autofocus]").count() == 0 and not page.evaluate("window.ran")
    page.get_by_role("searchbox").fill(MARKUP)
    press(page, "Enter")
    assert page.get_by_role("searchbox").input_value() == MARKUP and page.locator(".card").count() == 1


def test_every_page_fits_a_phone_and_the_charts_are_to_scale(store, site, page, monkeypatch):
    real = time.time
    with monkeypatch.context() as patch, desk_at(store) as desk:
        patch.setattr(clock, "now", lambda: time.time())
        for days_ago, replays in (4, 0), (3, 1), (1, 3):
            patch.setattr(time, "time", lambda days_ago=days_ago: real() - days_ago * 86_400)
            desk.ask(f"Name bird {'abcde'[days_ago]}.", "A wren" + "n" * 300, verifier=accept, examples=0)
            for _ in range(replays):
                desk.ask("Name bird e.")
    fill(store)
    for path in "", "/served", "/families", "/namespaces", "/savings?days=7":
        page.goto(f"{site[1]}/review{path}")
        for width in 360, 1100:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            picture(page, f"{path.strip('/').partition('?')[0] or 'pending'}-{width}")
    one, three = (bar.bounding_box() for bar in page.locator(".chart rect.replay").all())
    assert three["height"] == pytest.approx(3 * one["height"], abs=1) and three["x"] > one["x"] + 2 * one["width"]
    saved = site[0].memory.stats().saved_tokens
    assert saved > 0 and f"{saved:,}\ntokens saved" in page.locator(".totals").inner_text()
    expect(page.get_by_role("row", name="The route replay")).to_contain_text("1 of 2")
