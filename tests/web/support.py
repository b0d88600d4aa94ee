"""A real browser on the status page. Set $SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import pytest
import trio

from tests.support.waiting import PATIENCE_S

pytest.importorskip("hypercorn")
playwright = pytest.importorskip("playwright.sync_api")

WIDE = {"width": 1280, "height": 900}
NARROW = {"width": 390, "height": 800}

# The text of whatever sticks out of its card, is cut short, or could only be reached by scrolling sideways.
_MISFITS = """() => [...document.querySelectorAll("main :is(section, .total) *:not(svg *)")].filter((it) => {
    const card = it.closest(".store, section, .total").getBoundingClientRect();
    const isCut = getComputedStyle(it).overflowX !== "visible" && !it.matches(".bar, input, svg");
    return it.getBoundingClientRect().right > card.right + 1 || (isCut && it.scrollWidth > it.clientWidth + 1);
}).map((it) => it.textContent.slice(0, 80))"""


class Browser:
    """For use in a thread, while the nodes run in trio's."""

    def __init__(self, page, url):
        self.page = page
        self.problems = []
        self.hosts = set()
        page.on("pageerror", lambda error: self.problems.append(error))
        page.on("console", lambda message: self.problems.append(message.text))
        page.on("request", lambda request: self.hosts.add(urlsplit(request.url).netloc))
        page.goto(url)
        self.expect("#link").to_have_text("live")

    def expect(self, selector, text=None):
        return playwright.expect(self.page.locator(selector, has_text=text))

    def screenshot(self, name, *, full_page=True):
        folder = os.environ.get("SCREENSHOTS")
        if folder:
            self.page.screenshot(path=f"{folder}/{name}.png", full_page=full_page)

    def check_layout(self, name, *visible):
        """At both widths, all fits, and each (selector, text) of ``visible`` can be seen."""
        for viewport, scheme in (NARROW, "dark"), (WIDE, "light"):
            self.page.set_viewport_size(viewport)
            self.page.emulate_media(color_scheme=scheme)
            self.page.evaluate("scrollTo(0, 0)")
            self.screenshot(f"{name}-{viewport['width']}")
            assert self.page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
            assert self.page.evaluate(_MISFITS) == []
            for selector, text in visible:
                playwright.expect(self.page.locator(selector, has_text=text).first).to_be_visible()
        assert self.problems == []


@contextmanager
def open_browser(url):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not installed")
    offline = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    playwright.expect.set_options(timeout=1000 * PATIENCE_S)
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=offline) as browser,
    ):
        yield Browser(browser.new_page(viewport=WIDE), url)


def call(function, *args, **options):
    """Run an async function in trio's thread, from the browser's."""
    return trio.from_thread.run(partial(function, *args, **options))
