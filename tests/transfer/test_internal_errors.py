"""A bug in one transfer or call fails that one, and nothing else. Nothing of it is left behind."""

import inspect
from contextlib import asynccontextmanager

import pytest
import trio

import trionode
from tests.support import KiB, MiB
from tests.support.clusters import proxied_pair, random_bytes
from tests.support.sessions import connect_by_socket
from tests.support.waiting import eventually, wait_empty
from trionode.host.listing import ListingCalls
from trionode.host.new_objects import NewObjects
from trionode.host.opening import Opener
from trionode.store.draft import Draft
from trionode.store.reading import Reading
from trionode.store.store import Store
from trionode.transfer.block_send import BlockSend
from trionode.transfer.chunk_sink import ChunkSink, Span
from trionode.transfer.client_outlet import ReadySend
from trionode.transfer.download import BlockDownload
from trionode.transfer.sender import Sender
from trionode.transfer.sends import SmallSend

LARGE = random_bytes(6 * MiB + 5)
SMALL = random_bytes(1000)
OTHER = random_bytes(5 * MiB, seed=1)  # A get of a shorter one would overtake that of LARGE.


class Bug:
    """Makes a method raise at one of its calls, once ``armed``."""

    def __init__(self, monkeypatch, owner, name, spared_calls=0):
        self.armed = False
        self._spared_calls = spared_calls
        real = getattr(owner, name)

        def method(*args, **kwargs):
            self._strike()
            return real(*args, **kwargs)

        async def async_method(*args, **kwargs):
            return await method(*args, **kwargs)

        monkeypatch.setattr(owner, name, async_method if inspect.iscoroutinefunction(real) else method)

    def _strike(self):
        if self.armed:
            self._spared_calls -= 1
            if self._spared_calls < 0:
                self.armed = False
                raise ZeroDivisionError("planted")


@pytest.fixture
def fails_alone(no_internal_errors):
    """The block must fail by the bug, which is logged once. pytest keeps that traceback, which must pin nothing."""

    @asynccontextmanager
    async def expect(bug):
        bug.armed = True
        with trio.fail_after(30), pytest.raises(trionode.TrionodeError, match=r"internal error.*planted"):
            yield
        (logged,) = no_internal_errors
        assert "Traceback" in logged and "ZeroDivisionError: planted" in logged
        no_internal_errors.clear()

    return expect


async def wait_nothing_is_left(*nodes):
    await wait_empty(*nodes)
    for node in nodes:
        parts = node._parts
        await eventually(lambda parts=parts: not parts.registry.records)
        assert not parts.fetcher.arrivals and not parts.fetcher.pulls
        for lanes in parts.fetcher.receiver._lanes.values():
            for lane in lanes.values():
                assert (lane.small_bytes, lane.large_bytes, lane.reserving, len(lane.turns)) == (
                    0,
                    0,
                    False,
                    0,
                )
        for destination in parts.sender._destinations.values():
            assert not destination.sends and not destination.link.reader.sinks


# Where the bug is, how many calls it spares, the value, and which node has too little memory to hold it.
BETWEEN_NODES = {
    "opening a send": (Sender, "_send_large", 0, LARGE, None),
    "opening a batch": (Sender, "_send_small", 0, SMALL, None),
    "a first poll": (BlockSend, "poll", 0, LARGE, None),
    "a later poll": (BlockSend, "poll", 5, LARGE, None),
    "a take": (BlockSend, "take", 2, LARGE, None),
    "a batch's poll": (SmallSend, "poll", 0, SMALL, None),
    "a batch's take": (SmallSend, "take", 0, SMALL, None),
    "reading ahead": (Reading, "stage_blocks", 1, LARGE, "far"),
    "the reservation": (Store, "reserve", 0, LARGE, None),
    "a sink's place": (BlockDownload, "place", 2, LARGE, None),
    "a sink's accept": (BlockDownload, "accept", 2, LARGE, None),
    "a draft's accept": (Draft, "accept", 6, LARGE, None),
    "a draft's writing": (Draft, "_write_some", 0, LARGE, "near"),
    "the sealing": (Store, "seal", 0, LARGE, None),
    "a batch's place": (Span, "place", 0, SMALL, None),
    "a batch's accept": (Span, "accept", 0, SMALL, None),
    "adding a batch": (Store, "add_small", 0, SMALL, None),
}


# The answer to a small get has no send.
CASES = [
    (where, how)
    for where, (owner, *_) in BETWEEN_NODES.items()
    for how in ("push", "get")
    if not (owner is SmallSend and how == "get")
]


@pytest.mark.parametrize(("where", "how"), CASES)
async def test_a_bug_fails_one_transfer_between_nodes(where, how, monkeypatch, fails_alone):
    owner, name, spared_calls, value, short_of_memory = BETWEEN_NODES[where]
    bug = Bug(monkeypatch, owner, name, spared_calls)
    memory = {"near": "64MiB", "far": "64MiB", short_of_memory: "1MiB"}
    options = {"memory": memory["near"], "far_options": {"memory": memory["far"]}, "peer_timeout": 300}
    async with proxied_pair(**options) as (near, far, proxy):
        ref = await far.put(value)
        async with fails_alone(bug):
            await (far.push(ref, "near") if how == "push" else near.get(ref))
        assert await near.get(ref) == value
        assert proxy.connections == 1
        ref.release()
        await wait_nothing_is_left(near, far)


@pytest.mark.parametrize(("owner", "name"), [(BlockSend, "take"), (BlockDownload, "accept")])
async def test_the_transfers_behind_it_go_on(owner, name, monkeypatch, fails_alone):
    bug = Bug(monkeypatch, owner, name, spared_calls=2)
    async with proxied_pair() as (near, far, _proxy):
        await far.put(LARGE, name="first")
        await far.put(OTHER, name="second")
        reports = []

        async def get_first():
            async with fails_alone(bug):
                await near.get("first", progress=reports.append)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(get_first)
            await eventually(lambda: near._parts.fetcher.pulls or reports)
            assert await near.get("second") == OTHER
        assert (await far.statistics()).bytes_sent < len(LARGE) + 2 * len(OTHER)


async def test_a_bug_in_loading_small_objects(monkeypatch, fails_alone):
    bug = Bug(monkeypatch, Reading, "read_small")
    async with proxied_pair(far_options={"memory": "1MiB"}) as (near, far, proxy):
        refs = [await far.put(random_bytes(60 * KiB, seed)) for seed in range(40)]
        async with fails_alone(bug):
            await near.get(refs[0])
        assert await near.get(refs[0]) == random_bytes(60 * KiB, 0)
        assert proxy.connections == 1
        for ref in refs:
            ref.release()
        await wait_nothing_is_left(near, far)


CLIENT_CALLS = {
    "download": lambda client: client.get("n"),
    "range": lambda client: client.read("n", 5, 5 * MiB),
    "upload": lambda client: client.put(LARGE),
    "small put": lambda client: client.put(SMALL),
    "stat": lambda client: client.stat("n"),
}
WITH_A_CLIENT = [
    *[
        (call, owner, name, 2)
        for call in ("download", "range", "upload")
        for owner, name in [
            (ReadySend, "poll"),
            (ReadySend, "take"),
            (ChunkSink, "place"),
            (ChunkSink, "accept"),
        ]
    ],
    ("download", Opener, "open_nowait", 0),
    ("range", Opener, "read_range", 1),
    ("upload", Store, "reserve", 0),
    ("upload", Draft, "start", 0),
    ("upload", Store, "seal", 0),
    ("small put", NewObjects, "describe", 0),
    ("stat", ListingCalls, "describe", 0),
]


@pytest.mark.parametrize(("call", "owner", "name", "spared_calls"), WITH_A_CLIENT)
async def test_a_bug_fails_one_call_of_a_client(call, owner, name, spared_calls, monkeypatch, fails_alone):
    bug = Bug(monkeypatch, owner, name, spared_calls)
    async with trionode.open_node() as host, connect_by_socket(host.address) as client:
        await host.put(LARGE, name="n")
        async with fails_alone(bug):
            await CLIENT_CALLS[call](client)
        await CLIENT_CALLS[call](client)
        assert await client.get("n") == LARGE
        await client.delete("n")
        await wait_nothing_is_left(host)
        (connection,) = host._parts.clients.connections.values()
        assert not connection.account.handles and not connection.link.reader.sinks
        assert not client._host.link.reader.sinks
