"""``reconnect=True``: a client outlives a host that is killed or restarted, and a link that is cut."""

import functools
import gc
import time
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio
import trio.testing

import trionode
from tests.store.support import is_pattern, pattern
from tests.support import MiB
from tests.support.asyncio_sessions import under_asyncio
from tests.support.clusters import free_port, random_bytes
from tests.support.processes import node_process
from tests.support.proxy import open_proxy
from tests.support.sessions import connect_blocking, connect_by_socket
from tests.support.waiting import eventually, wait_empty
from trionode import ClosedError, ObjectLostError, ObjectNotFoundError, PeerUnreachableError, limits
from trionode.client import reconnecting_host
from trionode.names.sync import NameSync
from trionode.wire import client_messages

DATA = random_bytes(3 * MiB)


class Restartable:
    """A host at a fixed address."""

    def __init__(self, nursery, **options):
        self.address = f"127.0.0.1:{free_port()}"
        self._nursery = nursery
        self._options = {"name": "host", "listen": self.address} | options

    async def start(self, **options):
        async def run(task_status):
            async with trionode.open_node(**self._options | options) as node:
                task_status.started(node)
                await self._stopping.wait()
            self._stopped.set()

        self._stopping = trio.Event()
        self._stopped = trio.Event()
        self.node = await self._nursery.start(run)

    async def stop(self):
        self._stopping.set()
        await self._stopped.wait()

    async def restart(self, **options):
        await self.stop()
        await self.start(**options)


@asynccontextmanager
async def hosted(nursery, connect=trionode.connect, **options):
    host = Restartable(nursery, **options)
    await host.start()
    try:
        async with connect(host.address, reconnect=True) as client:
            yield host, client
    finally:
        with trio.CancelScope(shield=True):
            await host.stop()


def start(nursery, call, *args, **kwargs):
    """Start the call. What this returns waits for its result, or its error."""
    outcomes = []

    async def run():
        try:
            outcomes.append(await call(*args, **kwargs))
        except trionode.TrionodeError as error:
            outcomes.append(error)

    async def outcome():
        return (await eventually(lambda: outcomes))[0]

    nursery.start_soon(run)
    return outcome


async def link_ended(client):
    await eventually(lambda: client._host._link.has_ended)


@pytest.mark.parametrize("keeper", ["data directory", pytest.param("peer", marks=pytest.mark.slow)])
async def test_each_kind_of_call_under_way_when_the_host_is_killed(keeper, tmp_path, nursery):
    async with AsyncExitStack() as stack:
        options = {"name": "host", "listen": f"127.0.0.1:{free_port()}"}
        if keeper == "peer":
            options["peers"] = [(await stack.enter_async_context(trionode.open_node())).address]
        else:
            options["data_dir"] = tmp_path / "data"
        host = await stack.enter_async_context(node_process(**options))
        client = await stack.enter_async_context(trionode.connect(host.address, reconnect=True))
        named = await client.put(DATA, name="data", copies="all")
        table = await client.put({"a": pattern(1)}, name="table", copies="all")
        unnamed = await client.put(pattern(2))
        view = await client.get(unnamed)
        versions = await stack.enter_async_context(client.watch("table"))
        assert await anext(versions) == table
        inbox = await stack.enter_async_context(client.open_inbox("box"))

        host.freeze()
        reads = {
            "get": start(nursery, client.get, named),
            "get_many": start(nursery, client.get_many, ["data", named]),
            "read": start(nursery, client.read, named, 5, 9),
            "keys": start(nursery, client.get, table, keys=["a"]),
            "get_path": start(nursery, client.get_path, "data", tmp_path / "out"),
            "lookup": start(nursery, client.lookup, "data"),
            "version": start(nursery, client.lookup, "data", version=1),
            "history": start(nursery, client.history, "data"),
            "contents": start(nursery, client.contents, "table"),
            "rows": start(nursery, client.get, "table", keys=["a"], rows=slice(3)),
            "peers": start(nursery, client.peers),
            "statistics": start(nursery, client.statistics),
            "stat": start(nursery, client.stat, named),
            "ls": start(nursery, client.ls),
            "wait": start(nursery, client.wait, [named]),
        }
        changes = [
            start(nursery, client.put, 1, name="new"),
            start(nursery, client.put, DATA),
            start(nursery, client.put_many, [1, 2]),
            start(nursery, client.publish, named, "other"),
            start(nursery, client.push, named, "host"),
            start(nursery, client.broadcast, named),
            start(nursery, client.submit, len, named),
            start(nursery, client.delete, "nothing"),
            start(nursery, client.cancel, named),
        ]
        later = start(nursery, client.get, "later", wait=True)
        next_version = start(nursery, anext, versions)
        next_item = start(nursery, anext, inbox)
        await trio.testing.wait_all_tasks_blocked(0.05)
        await host.kill()
        for outcome in changes:
            error = await outcome()
            assert type(error) is PeerUnreachableError and "may have taken effect" in str(error)

        await stack.enter_async_context(node_process(**options))
        found = {name: await outcome() for name, outcome in reads.items()}
        assert found["get"] == DATA and found["get_many"] == [DATA, DATA]
        assert found["read"] == DATA[5:14]
        assert is_pattern(found["keys"]["a"], 1)
        assert (tmp_path / "out").read_bytes() == DATA
        assert found["lookup"] == named and found["stat"].id == named.id
        assert found["version"] == named and [row.id for row in found["history"]] == [named.id]
        assert [entry.key for entry in found["contents"]] == ["a"]
        assert found["rows"]["a"].tolist() == pattern(1)[:3].tolist()
        assert type(found["peers"]) is list and type(found["statistics"]) is trionode.Statistics
        assert [row.name for row in found["ls"]] == ["data", "table"]
        assert found["wait"] == ([named], [])
        assert "open it again" in str(await next_item())
        with pytest.raises(ObjectLostError, match="did not outlast"):
            await client.get(unnamed)
        assert is_pattern(view, 2)

        await client.put(5, name="later")
        assert await later() == 5
        newer = await client.put(6, name="table", replace=True)
        assert await next_version() == newer


def test_whatever_only_reports_is_asked_again():
    """A question that is left out of the list counts as a change, and raises when its link ends."""
    for name, question in vars(client_messages).items():
        if isinstance(question, type) and name != "AskCredit":  # That one is part of a put.
            if name.startswith("Ask") or "→ Infos" in (question.__doc__ or ""):
                assert question in reconnecting_host._READS


@pytest.mark.parametrize(
    "connect",
    [
        trionode.connect,
        connect_by_socket,
        connect_blocking,
        functools.partial(under_asyncio, trionode.asyncio.connect),
    ],
    ids=["mapped", "socket", "blocking", "asyncio"],
)
async def test_a_watch_follows_a_host_that_comes_back_empty(connect, nursery):
    async with hosted(nursery, connect) as (host, client), client.watch("w") as versions:
        for step in range(3):
            await host.node.put(step, name="w")
            ref = await anext(versions)
            assert await client.get(ref) == step
            await host.restart(name=f"host{step}")
            with pytest.raises(ObjectLostError):
                await client.get(ref)
        with pytest.raises(ObjectNotFoundError):
            await client.get("w")
        assert await client.get(await client.put(DATA)) == DATA


async def test_a_watch_waits_until_a_restarted_host_has_the_newest_version(nursery, tmp_path, monkeypatch):
    async with (
        trionode.open_node() as peer,
        hosted(nursery, data_dir=tmp_path, peers=[peer.address]) as (host, client),
        client.watch("w") as versions,
    ):
        await peer.put(1, name="w")
        await anext(versions)
        await peer.put(2, name="w", replace=True)
        await host.stop()
        await peer.put(3, name="w", replace=True)

        in_step = NameSync.wait_in_step
        next_version = start(nursery, anext, versions)

        async def once_the_client_waits(self):
            await eventually(lambda: "starting" in client._host._failure)
            assert client._host._link.has_ended
            await in_step(self)

        monkeypatch.setattr(NameSync, "wait_in_step", once_the_client_waits)
        await host.start(name="renamed")
        assert await client.get(await next_version()) == 3
        assert client.host == "renamed"


async def test_a_ref_keeps_its_object_alive_again_without_being_used(nursery, tmp_path):
    async with hosted(nursery, data_dir=tmp_path) as (host, client):
        first = await client.put(DATA, name="n")
        second = await client.lookup("n")
        await host.restart()
        await eventually(lambda: client._host.has_ref(first._key))
        await host.node.delete("n")
        first.release()
        assert await client.get(second) == DATA
        second.release()
        await wait_empty(host.node)


async def test_what_ends_late_from_an_old_link_frees_nothing_in_the_new(nursery, tmp_path):
    async with hosted(nursery, data_dir=tmp_path, memory="8MiB") as (host, client), AsyncExitStack() as old:
        await old.enter_async_context(client.open_inbox("box"))
        lost = await client.put(1)
        await host.node.put(pattern(1), name="old")
        old_view = await client.get("old")
        await host.restart()

        # The new link's handles have the same numbers as the old one's.
        async with client.open_inbox("box") as inbox:
            await host.node.put(pattern(2), name="new")
            new_view = await client.get("new")
            await client.delete("new")
            link = client._host._link
            assert is_pattern(old_view, 1)
            await old.aclose()
            del old_view, lost
            gc.collect()
            await client.ls()
            await trio.testing.wait_all_tasks_blocked(0.02)
            (connection,) = host.node._parts.clients.connections.values()
            assert len(connection.account.handles) == 2
            await host.node.push(await host.node.put(3), "host", inbox="box")
            assert await client.get(await anext(inbox)) == 3
        assert is_pattern(new_view, 2) and not link.has_ended


async def test_calls_give_up_but_waits_do_not_and_the_client_stays_usable(nursery, monkeypatch):
    monkeypatch.setattr(limits, "RECONNECT_S", 0.02)
    async with hosted(nursery) as (host, client), client.watch("n") as versions:
        await host.stop()
        await link_ended(client)
        waits = [
            start(nursery, anext, versions),
            start(nursery, client.lookup, "n", wait=True),
        ]
        value = start(nursery, client.get, "n", wait=True)
        for call in client.ls, lambda: client.put(1), lambda: client.get("n"):
            with pytest.raises(PeerUnreachableError, match="was not back within"):
                await call()
        await host.start()
        ref = await host.node.put(7, name="n")
        assert [await wait() for wait in waits] == [ref, ref]
        assert await value() == 7


async def test_a_wait_for_a_part_has_no_end_either(nursery, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECONNECT_S", 0.02)
    async with hosted(nursery, data_dir=tmp_path) as (host, client):
        ref = await client.put({"a": pattern(1)}, name="n")
        await host.stop()
        await link_ended(client)
        part = start(nursery, client.get, ref, keys=["a"], wait=True)
        for _ in range(2):
            with pytest.raises(PeerUnreachableError, match="was not back within"):
                await client.get(ref, keys=["a"])
        await host.start()
        assert is_pattern((await part())["a"], 1)


async def test_only_the_results_that_were_published_outlast_their_tasks(nursery, tmp_path):
    async with hosted(nursery, data_dir=tmp_path / "data", workers=1) as (host, client):
        published = await client.submit(bytes, MiB)
        unnamed = await client.submit(bytes, 1)
        await client.publish(published, "result")
        await client.get(unnamed)
        running = start(nursery, client.get, await client.submit(time.sleep, 600))
        await host.restart(workers=0)
        assert type(await running()) is ObjectLostError
        with pytest.raises(ObjectLostError):
            await client.get(unnamed)

        assert await client.get(published) == bytes(MiB)
        await client.delete("result")
        assert await client.read(published, 1, 2) == bytes(2)
        await client.get_path(published, tmp_path / "out")
        assert (await client.stat(published)).id == published.id
        assert await client.wait([published]) == ([published], [])
        published.release()
        await wait_empty(host.node)


async def test_a_change_that_is_made_while_the_host_is_away_waits_for_it(nursery):
    async with hosted(nursery) as (host, client):
        await host.stop()
        await link_ended(client)
        putting = start(nursery, client.put, DATA, name="n")
        await host.start()
        assert await putting() == await host.node.lookup("n")


async def test_a_put_waits_for_a_host_that_drains_to_restart(nursery, monkeypatch):
    async with hosted(nursery) as (host, client):
        await host.node.drain()
        with monkeypatch.context() as patch, pytest.raises(ClosedError, match="draining"):
            patch.setattr(limits, "RECONNECT_S", 0.02)
            await client.put(1)
        puts = [start(nursery, client.put, value) for value in (1, DATA)]
        await trio.testing.wait_all_tasks_blocked(0.02)
        await client.ls()  # By now, both have been refused.
        await host.restart()
        assert await client.get_many([await put() for put in puts]) == [1, DATA]


async def test_closing_ends_a_call_that_waits_for_the_host(nursery):
    async with hosted(nursery) as (host, client):
        await host.stop()
        await link_ended(client)
        waiting = start(nursery, client.get, "n", wait=True)
        await trio.testing.wait_all_tasks_blocked()
    assert type(await waiting()) is ClosedError


async def test_a_host_with_another_secret_is_reported(nursery, caplog):
    async with hosted(nursery) as (host, client):
        await host.restart(secret="another secret, as long")
        await eventually(lambda: "still trying" in caplog.text)
        await host.restart()
        assert await client.ls() == []


async def test_the_first_connection_is_not_waited_for(nursery):
    async with hosted(nursery) as (host, _):
        await host.stop()
        with pytest.raises(PeerUnreachableError, match="no node is listening"):
            async with trionode.connect(host.address, reconnect=True):
                pass


async def test_a_download_that_is_cut_is_made_again_and_leaks_nothing():
    async with (
        trionode.open_node() as node,
        open_proxy(node.address, record=False) as proxy,
        connect_by_socket(str(proxy.address), reconnect=True) as client,
    ):
        await node.put(DATA, name="n")
        ref = await client.lookup("n")
        proxy.down.cut_at = MiB
        assert await client.get(ref) == DATA
        assert proxy.connections == 2
        await client.delete("n")
        ref.release()
        await wait_empty(node)


@pytest.mark.slow
async def test_tasks_get_their_code_and_large_variables_again(nursery, tmp_path):
    (tmp_path / "word.txt").write_text("word")

    def task():
        with open("word.txt") as file:
            return file.read(), len(DATA)

    async with hosted(nursery, functools.partial(trionode.connect, code=[tmp_path]), workers=1) as (
        host,
        client,
    ):
        before = await client.submit(task)
        assert await client.get(before) == ("word", len(DATA))
        await host.restart()
        with pytest.raises(ObjectLostError):
            await client.get(before)
        assert await client.get(await client.submit(task)) == ("word", len(DATA))
