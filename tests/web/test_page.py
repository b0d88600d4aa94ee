"""The status page in a real browser. Set $SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
from contextlib import AsyncExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
import trio

import trionode
from tests.support import KiB, MiB
from tests.support.proxy import open_proxy
from trionode.web import open_status_server

pytest.importorskip("hypercorn")
playwright = pytest.importorskip("playwright.sync_api")

MARKUP = "<img src=x onerror=document.title='owned'><b>\u202egnp.exe"


@contextmanager
def open_page():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    offline = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=offline) as browser,
    ):
        yield browser.new_page(viewport={"width": 1360, "height": 900})


def screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


async def open_slow_cluster(stack, names):
    """Each node is dialled through a proxy, so that a broadcast stays under way."""
    nodes = []
    for name in names:
        proxy = await stack.enter_async_context(open_proxy("127.0.0.1:0", record=False))
        proxy.refusing = True  # until it has a target
        proxy.up.bytes_per_s = proxy.down.bytes_per_s = 3 * MiB
        node = await stack.enter_async_context(
            trionode.open_node(
                name=name,
                advertise=str(proxy.address),
                peers=[node.address for node in nodes],
                memory="256MiB",
                disk="1GiB",
                workers=0 if nodes else 1,
            )
        )
        proxy.target, proxy.refusing = node._local_address, False
        nodes.append(node)
    return nodes


async def test_the_page_follows_a_cluster():
    async with AsyncExitStack() as stack:
        origin, other, *_ = await open_slow_cluster(stack, ["learner", "actor-1", "actor-2", "<i>3</i>"])
        await origin.put(bytes(160 * MiB), name="weights/latest")
        await other.put(bytes(300 * KiB), name=MARKUP)
        await other.put({"step": 7}, name="runs/" + "very-long/" * 60)
        assert await origin.get(await origin.submit(abs, -1)) == 1
        nursery = await stack.enter_async_context(trio.open_nursery())
        stack.callback(nursery.cancel_scope.cancel)

        async def serve(address, task_status):
            with trio.CancelScope() as scope:
                async with open_status_server(origin, address) as url:
                    task_status.started((url, scope))
                    await trio.sleep_forever()

        url, serving = await nursery.start(serve, "0")

        def browse():
            def expect(selector):
                return playwright.expect(page.locator(selector))

            playwright.expect.set_options(timeout=60_000)
            with open_page() as page:
                problems, requests = [], []
                page.on("pageerror", lambda error: problems.append(error))
                page.on("console", lambda message: problems.append(message.text))
                page.on("request", lambda request: requests.append(request.url))
                page.goto(url)
                expect("#link").to_have_text("live")
                expect("#nodes .state").to_have_text(["alive"] * 4)
                expect("#nodes").to_contain_text("160 MiB of 256 MiB")
                expect("#tasks tbody td").to_have_text(
                    ["learner", "0 of 1", "\u2013", "\u2013", "1", "\u2013"]
                )
                expect("#names").to_contain_text(MARKUP)
                expect("#largest").to_contain_text("weights/latest")
                expect("#transfers").to_have_text("None under way.")

                trio.from_thread.run_sync(nursery.start_soon, origin.broadcast, "weights/latest")
                expect("#transfers .receiver").to_have_text(["to <i>3</i>", "to actor-1", "to actor-2"])
                expect("#transfers .leg:last-child").to_contain_text("left")
                expect("#totals").to_contain_text("MiB/s")
                last_sources = page.locator("#transfers .leg:last-child .key")
                expect("#transfers .leg:last-child .key bdi").to_have_count(3)
                shares = dict(text.split() for text in last_sources.all_text_contents())
                assert set(shares) == {"learner", "actor-1", "<i>3</i>"}
                assert 98 <= sum(int(share.strip("<%")) for share in shares.values()) <= 102
                assert page.locator("main img, main b, main i").count() == 0
                screenshot(page, "wide")
                page.emulate_media(color_scheme="dark")
                page.set_viewport_size({"width": 400, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= 400
                screenshot(page, "narrow")
                assert problems == []
                assert {urlsplit(request).netloc for request in requests} == {urlsplit(url).netloc}

                trio.from_thread.run_sync(serving.cancel)
                expect("#link").to_contain_text("retrying")
                trio.from_thread.run(nursery.start, serve, urlsplit(url).netloc)
                expect("#link").to_contain_text("open the new URL")

        await trio.to_thread.run_sync(browse)
