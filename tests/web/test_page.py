"""The status page in a real browser, at the widths of a phone and of a laptop."""

import re
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from urllib.parse import urlsplit

import numpy as np
import pytest
import trio

import trionode
from tests.support import SECRET, KiB, MiB
from tests.support.clusters import proxied_pair
from tests.support.processes import node_process
from tests.support.proxy import open_proxy
from tests.support.versions import first_version, next_version, publish
from tests.support.waiting import eventually
from tests.web.support import NARROW, call, open_browser
from trionode.web import feed, open_status_server, picture
from trionode.wire.client_messages import ForgetNode
from trionode.wire.messages import Ok

MARKUP = "<img src=x onerror=document.title='owned'><b>\u202egnp.exe\x1b[2J\n\u200b"
SPELT_OUT = r"<img src=x onerror=document.title='owned'><b>\u202egnp.exe\x1b[2J\n\u200b"
RUN = "checkpoints/llama-70b/run-2026-12-31T02-55-37/lr-0.0003-warmup-2000"
CLOUD = [f"ip-172-31-24-{number}.eu-central-1.compute.internal-7470" for number in (117, 118, 119)]


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(feed, "INTERVAL_S", 0.25)


async def open_nursery(stack):
    nursery = await stack.enter_async_context(trio.open_nursery())
    stack.callback(nursery.cancel_scope.cancel)
    return nursery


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
            )
        )
        proxy.target, proxy.refusing = node._local_address, False
        nodes.append(node)
    return nodes


async def test_the_page_follows_a_broadcast_through_a_reload_and_a_restart():
    async with AsyncExitStack() as stack:
        origin, other, *_ = await open_slow_cluster(stack, ["learner", "actor-1", "actor-2", "<i>3</i>"])
        await origin.put(bytes(160 * MiB), name="weights/latest")
        await other.put(bytes(300 * KiB), name=MARKUP, metadata={MARKUP: MARKUP})
        await other.put({"step": 7}, name="runs/" + "very-long/" * 60)
        nursery = await open_nursery(stack)

        async def serve(address, task_status):
            with trio.CancelScope() as scope:
                async with open_status_server(origin, address) as url:
                    task_status.started((url, scope))
                    await trio.sleep_forever()

        url, serving = await nursery.start(serve, "0")

        def browse():
            with open_browser(url) as browser:
                page, expect = browser.page, browser.expect
                expect("#nodes .state").to_have_text(["alive"] * 4)
                expect("#nodes").to_contain_text("160 MiB of 256 MiB")
                expect("#names").to_contain_text(f"{SPELT_OUT}{SPELT_OUT}={SPELT_OUT}")
                expect("#stores").to_contain_text(SPELT_OUT)
                assert not set(page.text_content("main")) & set("\u202e\x1b\u200b")
                expect("#transfers").to_have_text("None under way.")

                trio.from_thread.run_sync(nursery.start_soon, origin.broadcast, "weights/latest")
                expect("#transfers .receiver").to_have_text(["to <i>3</i>", "to actor-1", "to actor-2"])
                expect("#transfers .leg:last-child").to_contain_text("left")
                expect("#totals").to_contain_text("MiB/s")
                expect("#transfers .leg:last-child .key bdi").to_have_count(3)
                last_sources = page.locator("#transfers .leg:last-child .key")
                shares = dict(text.split() for text in last_sources.all_text_contents())
                assert set(shares) == {"learner", "actor-1", "<i>3</i>"}
                assert 98 <= sum(int(share.strip("<%")) for share in shares.values()) <= 102
                assert page.locator("main img, main b, main i").count() == 0
                expect("#stores .key", "160 MiB in transit").to_have_count(3)  # Relaying it pins nothing.
                browser.check_layout("broadcast", ("#transfers .key", "learner"))
                assert browser.hosts == {urlsplit(url).netloc}

                count_points = "document.querySelector('#plot polyline').points.length"
                before = page.evaluate(count_points)
                page.reload()
                expect("#link").to_have_text("live")
                assert page.evaluate(count_points) > before > 3

                page.set_viewport_size(NARROW)
                page.evaluate("scrollTo(0, document.body.scrollHeight)")
                trio.from_thread.run_sync(serving.cancel)
                expect("#notice").to_contain_text("does not answer")
                call(nursery.start, serve, urlsplit(url).netloc)
                expect("#notice").to_contain_text("open the new URL")
                assert page.evaluate("scrollY") > NARROW["height"]
                expect("#notice").to_be_in_viewport(ratio=1)
                browser.screenshot("restarted", full_page=False)

        await trio.to_thread.run_sync(browse)


async def test_the_page_explains_a_cloud_cluster_that_loses_a_node(monkeypatch):
    # Only the page gets the long address, since a node would look it up and dial it.
    paint_node = picture._node
    address = "ec2-203-0-113-117.eu-central-1.compute.amazonaws.com:7470"
    monkeypatch.setattr(picture, "_node", lambda *args: paint_node(*args) | {"address": address})
    options = {"secret": SECRET, "memory": "256MiB", "disk": "1GiB", "peer_timeout": 120}
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        node = await enter(trionode.open_node(name=CLOUD[0], workers=1, **options))
        other = await enter(trionode.open_node(name=CLOUD[1], peers=[node.address], **options))
        doomed = await enter(node_process(name=CLOUD[2], peers=[node.address], **options))
        client = await enter(trionode.connect(node.address, secret=SECRET))
        nursery = await open_nursery(stack)

        async with trionode.connect(doomed.address, secret=SECRET) as visitor:
            await visitor.put(bytes(8 * MiB), name="datasets/only-there")
        for number in range(150):
            await node.put(number, name=f"{RUN}/shard-{number:03}")
        for step in 1000, 2000:
            metadata = {"step": step, "loss": float("nan"), "note": "two words"}
            await node.put(bytes(12 * MiB), name=f"{RUN}/model", replace=True, keep=2, metadata=metadata)
        await other.get(f"{RUN}/model")
        await client.put(np.zeros(25 * MiB), name="removed")
        view = await client.get("removed")
        await client.delete("removed")

        def fail(text):
            raise ValueError(text)

        class Model:
            def predict(self):
                time.sleep(600)

        failed = [await other.submit(fail, MARKUP.replace("\n", "") + "x" * 5000, name="<b>load</b>")]
        await other.wait(failed)
        failed.append(await node.submit(fail, "no such shard", name=RUN))
        await node.wait(failed[1:])
        model = await node.start_actor(Model)
        tasks = [await node.submit(time.sleep, 600, name=MARKUP) for _ in range(21)]
        calls = [await node.submit(model.predict) for _ in range(3)]
        for task in tasks[-2:]:
            await node.cancel(task)
        url = await enter(open_status_server(node, "0"))

        async def try_to(function, *args):
            with suppress(trionode.TrionodeError):
                await function(*args)

        def browse():
            with open_browser(url) as browser:
                page, expect = browser.page, browser.expect
                expect("#name-count").to_have_text("the first 100 of 152")
                counts = [CLOUD[0], "1 of 1", "1", "2", "20", "22", "1", "1", "2"]
                expect("#tasks tbody tr:first-child td").to_have_text(counts)
                expect(".total", "Tasks").to_have_text("Tasks running220 waiting")
                for name, ref in (SPELT_OUT, tasks[0]), ("Model.predict", calls[0]):
                    row = re.escape(f"{name}{ref.id}{CLOUD[0]}") + r"\d+\.\d s"
                    expect("#longest tr", ref.id).to_have_text(re.compile(row))
                expect("#failures .id code").to_have_text([ref.id for ref in reversed(failed)])
                expect("#failures .detail").to_contain_text(["no such shard", SPELT_OUT.replace(r"\n", "")])
                assert page.locator("main img, main b").count() == 0
                expect("#names tr", "/model").to_contain_text(
                    re.compile(rf"step=2000loss=NaNnote=two words2\d+ s12 MiB.*{CLOUD[1]} \(cached\)")
                )
                expect("#stores .pin").to_contain_text(re.compile(r"200 MiB.*views in client .*pid \d+"))
                page.fill("#filter", "SHARD-14 llama")
                expect("#names td.name").to_have_text([f"{RUN}/shard-{number}" for number in range(140, 150)])
                browser.check_layout("cloud", (".store .detail", "Held by its name"), ("#nodes bdi", address))

                doomed.freeze()
                start = partial(trio.from_thread.run_sync, nursery.start_soon, try_to)
                start(node.push, f"{RUN}/model", doomed.name)
                start(other.get, "datasets/only-there")
                expect("#transfers .pace").to_have_text(["stalled"] * 2)
                page.fill("#filter", "datasets/")
                call(node.put, bytes(MiB), name="datasets/meanwhile")
                expect("#stores").to_contain_text("datasets/meanwhile")
                expect("#names .holders", "(no answer)").to_be_visible()
                expect("#names").to_contain_text("datasets/meanwhile")
                expect("#alerts").to_have_text(f"{doomed.name} does not answer.")
                browser.check_layout("stopped", ("#transfers .pace", "stalled"))

                call(doomed.kill)
                expect(".total:first-child").to_have_text("Nodes2and 1 lost")
                expect("#transfers .pace").to_have_text(["failed"])
                expect("#alerts").to_contain_text("1 name with no copy")
                page.click("#alerts a")
                expect("#names tbody tr").to_have_text([re.compile("datasets/only-there.*no copy")])
                browser.check_layout("killed", ("#nodes .state", "lost"))

                call(node._ask, ForgetNode(doomed.name), Ok)
                call(node.delete, "datasets/only-there")
                expect(".total:first-child").to_have_text("Nodes2all answering")
                expect("#alerts").to_be_hidden()

        await trio.to_thread.run_sync(browse)
        del view


@pytest.mark.slow
async def test_the_page_tells_patched_bytes_from_those_that_were_sent():
    async with proxied_pair() as (follower, trainer, proxy), AsyncExitStack() as stack:
        old = first_version(48 * MiB)
        await publish(trainer, old)
        await follower.get("weights")
        await publish(trainer, next_version(old, share=0.06))
        await eventually(lambda: follower._parts.store.spares)
        url = await stack.enter_async_context(open_status_server(follower, "0"))
        nursery = await open_nursery(stack)

        def browse():
            with open_browser(url) as browser:
                browser.expect("#stores").to_contain_text("48 MiB for patches")
                proxy.down.bytes_per_s = MiB
                trio.from_thread.run_sync(nursery.start_soon, follower.get, "weights")
                browser.expect("#transfers .leg").to_contain_text(re.compile("patching.*left.*patch 100%"))
                browser.check_layout("patch")
                proxy.down.bytes_per_s = 100 * MiB
                browser.expect("#totals").to_contain_text(re.compile(r"[34]\d[.\d]* MiB saved by patches"))
                browser.check_layout("patched", ("#nodes td[data-heading=Saved]", "MiB"))

        await trio.to_thread.run_sync(browse)
