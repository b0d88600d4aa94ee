import re
from contextlib import asynccontextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import trio
import trio.testing

from tests.support import MiB
from trionode.testing import open_cluster
from trionode.web import open_status_server

pytest.importorskip("hypercorn")
parser = pytest.importorskip("prometheus_client.parser")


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


async def test_the_promised_routes_and_metrics():
    """Add to these, and never take away."""
    async with served(2) as (_, _, url):
        for target in f"/?{url.query}", "/healthz", "/metrics":
            status, text, _ = await fetch(url, target)
            assert status == 200
    assert url.path == "/" and url.query.startswith("token=")
    families = parser.text_string_to_metric_families(text)
    assert {(s.name, family.type, *sorted(s.labels)) for family in families for s in family.samples} >= {
        ("trionode_node_info", "gauge", "node"),
        ("trionode_draining", "gauge"),
        ("trionode_peers", "gauge", "state"),
        ("trionode_clients", "gauge"),
        ("trionode_sent_bytes_total", "counter", "peer", "source"),
        ("trionode_received_bytes_total", "counter", "peer"),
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
    }
    assert set(re.findall(r'(state|source|tier|outcome)="(\w+)"', text)) >= {
        *[("state", value) for value in ("alive", "suspect", "down", "exited")],
        *[(label, value) for label in ("source", "tier") for value in ("memory", "disk")],
        *[("outcome", value) for value in ("done", "failed")],
    }


async def test_the_page_needs_the_token():
    async with served() as (_, url):
        for query in "", "token=", "token=wrong", "token=%C3%A9%FF", url.query[:-1], url.query + "x":
            assert (await fetch(url, f"/?{query}"))[0] == 403
        status, _, headers = await fetch(url, f"/?{url.query}")
        assert status == 200 and headers["content-security-policy"].startswith("default-src 'none'")
