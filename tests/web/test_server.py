import json
import re
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import pytest
import trio
import trio.testing
from trio_websocket import ConnectionRejected, open_websocket_url

from tests.support import MiB
from tests.support.waiting import eventually
from trionode import ConfigError, limits
from trionode.concurrency import for_each_limited
from trionode.testing import open_cluster
from trionode.web import open_status_server

pytest.importorskip("hypercorn")
parser = pytest.importorskip("prometheus_client.parser")

from trionode.web import feed, name_search, server  # noqa: E402


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(feed, "INTERVAL_S", 0.02)


@asynccontextmanager
async def served(n=1, **options):
    async with open_cluster(n, **options) as nodes, open_status_server(nodes[0], "0") as url:
        yield *nodes, urlsplit(url)


async def fetch(url, target, method="GET"):
    def ask():
        connection = HTTPConnection(url.netloc)
        try:
            connection.request(method, target)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.headers
        finally:
            connection.close()

    return await trio.to_thread.run_sync(ask)


def view(url):
    return open_websocket_url(f"ws://{url.netloc}/live?{url.query}")


async def test_health_fails_once_the_node_drains():
    async with served() as (node, url):
        assert url.hostname == "127.0.0.1"
        assert (await fetch(url, "/healthz"))[:2] == (200, "ok\n")
        await node.drain()
        assert (await fetch(url, "/healthz"))[:2] == (503, "draining\n")


async def test_metrics_count_bytes_by_peer_and_source_and_name_no_object():
    async with served(2, memory="8MiB") as (a, b, url):
        refs = [await a.put(bytes(3 * MiB), name=f"confidential/{number}") for number in range(4)]
        for ref in reversed(refs):
            await a.push(ref, b.name)
        status, text, _ = await fetch(url, "/metrics")
        counts = await a.statistics()
    families = list(parser.text_string_to_metric_families(text))
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert status == 200
    assert found["trionode_sent_bytes_total", "node1", "memory"] == counts.bytes_sent_from_memory > 0
    assert found["trionode_sent_bytes_total", "node1", "disk"] == counts.bytes_sent_from_disk > 0
    assert found["trionode_store_budget_bytes", "memory"] == 8 * MiB
    assert found["trionode_spills_total",] > 0
    assert (found["trionode_names",], found["trionode_peers", "alive"]) == (4, 1)
    assert "confidential" not in text and not any(ref.id in text for ref in refs)

    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    assert set(re.findall(r"^\| `(trionode_\w+)`", manual, re.M)) == {name for name, *_ in found}


async def test_the_promised_routes_and_metrics():
    """Add to these, and never take away."""
    async with served(2) as (_, _, url):
        async with view(url) as viewer:
            assert json.loads(await viewer.get_message())["here"] == "node0"
        for target in f"/?{url.query}", f"/names?{url.query}", "/healthz", "/metrics":
            status, text, _ = await fetch(url, target)
            assert status == 200
    assert url.path == "/" and url.query.startswith("token=")
    families = parser.text_string_to_metric_families(text)
    assert {(s.name, family.type, *sorted(s.labels)) for family in families for s in family.samples} == {
        ("trionode_node_info", "gauge", "node"),
        ("trionode_draining", "gauge"),
        ("trionode_peers", "gauge", "state"),
        ("trionode_clients", "gauge"),
        ("trionode_sent_bytes_total", "counter", "peer", "source"),
        ("trionode_received_bytes_total", "counter", "peer"),
        ("trionode_saved_bytes_total", "counter"),
        ("trionode_sent_chunks_total", "counter"),
        ("trionode_send_queue_objects", "gauge", "peer"),
        ("trionode_fetch_queue_objects", "gauge"),
        ("trionode_store_used_bytes", "gauge", "tier"),
        ("trionode_store_budget_bytes", "gauge", "tier"),
        ("trionode_store_objects", "gauge"),
        ("trionode_spills_total", "counter"),
        ("trionode_evictions_total", "counter"),
        ("trionode_names", "gauge"),
        ("trionode_workers", "gauge"),
        ("trionode_tasks_running", "gauge"),
        ("trionode_tasks_waiting", "gauge"),
        ("trionode_tasks_pending", "gauge"),
        ("trionode_tasks_ended_total", "counter", "outcome"),
        ("trionode_peers_lost", "gauge"),
        ("trionode_transfers_stalled", "gauge", "direction"),
        ("trionode_tasks_queued", "gauge"),
        ("trionode_tasks_cancelled_total", "counter"),
    }
    assert set(re.findall(r'(state|source|tier|outcome|direction)="(\w+)"', text)) == {
        *[("direction", value) for value in ("in", "out")],
        *[("state", value) for value in ("alive", "suspect", "down", "exited")],
        *[(label, value) for label in ("source", "tier") for value in ("memory", "disk")],
        *[("outcome", value) for value in ("done", "failed")],
    }


async def test_the_page_and_its_feed_need_the_token():
    async with served() as (_, url):
        for query in "", "token=", "token=wrong", "token=%C3%A9%FF", url.query[:-1], url.query + "x":
            assert (await fetch(url, f"/?{query}"))[0] == 403
            assert (await fetch(url, f"/names?{query}"))[0] == 403
            with pytest.raises(ConnectionRejected) as refusal:
                async with view(url._replace(query=query)):
                    pass
            assert refusal.value.status_code == 403
        status, _, headers = await fetch(url, f"/?{url.query}")
        assert status == 200 and headers["content-security-policy"].startswith("default-src 'none'")


async def test_it_serves_only_its_own_routes_and_only_reads():
    async with served() as (_, url):
        assert (await fetch(url, f"/?{url.query}", "POST"))[0] == 405
        assert (await fetch(url, "/status.js", "HEAD"))[:2] == (200, "")
        for target in "/index.html", "/../app.py", "/static/status.js":
            assert (await fetch(url, target))[0] == 404


@pytest.mark.parametrize("address", ["", "localhost", "::1", "99999", "host:port", "https://127.0.0.1:80"])
async def test_a_bad_address_is_a_config_error(address):
    async with open_cluster(1) as (node,):
        with pytest.raises(ConfigError, match="port"):
            open_status_server(node, address)


async def test_a_port_is_busy_while_served_and_free_afterwards():
    async with open_cluster(1) as (node,):
        async with open_status_server(node, ":0") as url:
            with pytest.raises(ConfigError, match="in use"):
                async with open_status_server(node, str(urlsplit(url).port)):
                    pass
        with pytest.raises(KeyError):  # bare
            async with open_status_server(node, f"http://{urlsplit(url).netloc}/") as again:
                assert again != url
                raise KeyError


def test_without_the_extra_it_says_what_to_install():
    program = (
        "import sys; sys.modules['hypercorn'] = None; import trionode.web as w; w.open_status_server(0, '0')"
    )
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "ConfigError" in error and "pip install '.[web]'" in error


async def test_viewers_share_one_poller_which_stops_with_the_last(monkeypatch):
    async with open_cluster(1) as (node,), trio.open_nursery() as nursery:
        asked, go, cluster = [], trio.Semaphore(0), node._inspector.cluster

        async def counted(largest):
            if largest:
                await trio.sleep_forever()
            asked.append(largest)
            try:
                await go.acquire()
            finally:
                asked.pop()
            return await cluster(largest)

        monkeypatch.setattr(node._inspector, "cluster", counted)
        shared = feed.Feed(node)
        nursery.start_soon(shared.run)
        for _ in range(2):
            await trio.testing.wait_all_tasks_blocked()
            assert not asked
            with shared.watch() as one, shared.watch() as other:
                go.release()
                assert await one() is await other()
                assert await eventually(lambda: asked) == [0]
        nursery.cancel_scope.cancel()


async def search(url, text="", **more):
    status, body, _ = await fetch(url, f"/names?{url.query}&{urlencode({'filter': text, **more})}")
    assert status == 200
    found = json.loads(body)
    return found["count"], [row["name"] for row in found["names"]]


async def test_a_search_finds_any_name_and_sends_only_a_few(monkeypatch):
    monkeypatch.setattr(name_search, "SHOWN", 2)
    monkeypatch.setattr(limits, "PAGE_ITEMS", 3)
    async with served(2) as (_, b, url):
        for name in "a/z", "b/z", "c/z", "d/Straße & co", "e\x1b", "z":
            await b.put(b"x", name=name)
        assert await search(url) == await search(url, " ") == (6, ["a/z", "b/z"])
        assert await search(url, "z") == (4, ["z", "a/z"])
        assert await search(url, "& STRAßE") == (1, ["d/Straße & co"])
        assert await search(url, "\x1b") == await search(url, r"\x1b") == (1, ["e\x1b"])
        assert await search(url, "(.*") == await search(url, b"\xff") == await search(url, lost=1) == (0, [])


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_search_among_100_000_names():
    async with served(2) as (_, b, url):
        names = [f"checkpoints/run-{number:06}/model" for number in range(100_000)]
        await for_each_limited(names, lambda name: b.put(b"x", name=name), 500)
        assert await search(url, "run-099999") == (1, names[-1:])
        assert await search(url, "model") == (100_000, names[:100])
        assert await search(url, lost=1) == (0, [])


async def test_a_survey_that_had_to_wait_is_not_followed_by_a_long_rest(monkeypatch, autojump_clock):
    class SlowInspector:
        async def cluster(self, largest):
            surveys.append(trio.current_time())
            await trio.sleep(5)
            return [status]

    surveys = []
    status = SimpleNamespace(statistics=SimpleNamespace(objects=10), names=10)
    monkeypatch.setattr(feed, "_store", id)
    with trio.move_on_after(12):
        await feed.Feed(SimpleNamespace(_inspector=SlowInspector()))._survey()
    assert len(surveys) == 3


async def test_bad_requests_and_idle_connections_harm_nobody(monkeypatch):
    monkeypatch.setattr(server, "CONNECTIONS", 3)
    requests = [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\nHost: \xff\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 64,
        b"GET / HTTP/1.1\r\nHost: x\r\nUpgrade: h2c\r\nConnection: upgrade\r\nHTTP2-Settings: \xff\r\n\r\n",
        b"GET /live HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
    ]
    async with served() as (_, url), AsyncExitStack() as stack:
        for request in requests:
            async with await trio.open_tcp_stream(url.hostname, url.port) as stream:
                await stream.send_all(request)
                await stream.send_eof()
                async for _ in stream:
                    pass
        for _ in range(5):
            await stack.enter_async_context(await trio.open_tcp_stream(url.hostname, url.port))
        assert (await fetch(url, "/healthz"))[0] == 200


async def test_a_reader_that_stalls_does_not_keep_the_node_from_exiting(monkeypatch):
    monkeypatch.setattr("trionode.web.metrics.render", lambda _: bytes(32 * MiB))
    with socket.socket() as stalled:
        async with served() as (_, url):
            stalled.connect((url.hostname, url.port))
            stalled.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")
            await trio.lowlevel.wait_readable(stalled)
            await trio.testing.wait_all_tasks_blocked()
        assert sum(map(len, iter(lambda: stalled.recv(MiB), b""))) < 32 * MiB
