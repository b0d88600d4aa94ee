"""Writes a release's archives, with that release's own code. An archive that exists is never written again.

    PYTHONPATH=RELEASE_CHECKOUT:$PWD python -P -m tests.promises.stored.write RELEASE_NUMBER [ARCHIVE...]

Some archives need a node caught in the middle of something, so this reaches into the release's internals.
"""

import collections
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import types
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import msgpack
import numpy as np
import trio

import trionode
import trionode.blocking
from tests.promises.stored import samples
from tests.promises.stored.support import PYTHON, archive_path, probes
from tests.support import SECRET, MiB
from tests.support.proxy import open_proxy

TRIONODE = [sys.executable, "-P", "-m", "trionode"]
GUARDED_MODULE = """
import threading
LOCK = threading.Lock()
LIMIT = 7
def limit():
    return LIMIT
"""


def open_node(name, *peers, **options):
    """Its data directory is in the working folder, which becomes the archive."""
    return trionode.open_node(name=name, data_dir=name, peers=[peer.address for peer in peers], **options)


def open_node_in_2100(name):
    from trionode.node import check_options, run_node
    from trionode.world import World

    return run_node(check_options(name=name, data_dir=name), World(unix_time=lambda: samples.CLOCK))


def open_node_on_any_build(release, name):
    """The first release needs ``os.memfd_create`` to share memory, and conda-forge's Python lacks it."""
    if release >= 2 or hasattr(os, "memfd_create"):
        return open_node(name)
    from trionode.node import run_node
    from trionode.settings import Settings
    from trionode.world import World

    return run_node(Settings.check(name=name, data_dir=name), World(shared_memory=False))


def object_rows(name):
    with closing(sqlite3.connect(f"{name}/index.sqlite")) as index:
        return [msgpack.unpackb(record[8:]) for (record,) in index.execute("SELECT record FROM objects")]


async def values(release):
    async with open_node("a") as node:
        for group, make in samples.GROUPS.items():
            for label, value in make(release).items():
                await node.put(value, name=f"{group}/{label}")


async def recarray(release):
    """NumPy imports ``numpy.rec`` only on demand. Until then, the release took its classes for the user's own."""
    assert "numpy.rec" not in sys.modules
    async with open_node("a") as node:
        await node.put(np.ones(2, "i4,f8").view(np.recarray), name="x")


async def paths(release):
    async with open_node("a") as node:
        source = samples.make_folder(Path("source"), release)
        for part in ".", "a/hollow", "a/large", "empty", "run":
            await node.put_path(source / part, name=part)
        if release >= 2:
            await node.put_path(source / "private/key", name="private/key")
            await node.put_path(source, name="with links kept", links="keep")
    shutil.rmtree(source)


async def code(release):
    sys.modules["their_module"] = module = types.ModuleType("their_module")
    sys.modules["guarded"] = guarded = types.ModuleType("guarded")
    module.__file__, guarded.__file__ = "/project/their_module.py", "/project/guarded.py"
    exec(GUARDED_MODULE, vars(guarded))
    async with open_node_on_any_build(release, "a") as node:
        for home, namespace in ("module", vars(module)), ("main", {"__name__": "__main__"}):
            for name, probe in probes(release, namespace).items():
                await node.put(probe, name=f"{home}/{name}")
        await node.put(guarded, name="guarded")


async def names(release):
    """Node "stale" was away when a name was deleted. Nodes "a" and "b" gave one name while they were apart."""
    async with open_node("b") as b:
        await b.put("from b", name="both")
    async with open_node("a", workers=1) as a:
        await a.put("from a", name="both")
        async with open_node("stale", a) as stale:
            await stale.put("old", name="deleted")
        await a.delete("deleted")
        async with open_node("b", a):
            await a.put(samples.runs(MiB), name="two copies", copies=2)
            await a.publish(await a.put("shared", name="é/one"), "é/other")
            await a.publish(await a.submit(np.full, 100_000, 7, "u1"), "result")


def offering_only(offered):
    """A holder has only these blocks to give, as a relay may."""
    from trionode.transfer.orders import Order

    real = Order.make_available
    return patch.object(
        Order, "make_available", lambda order, blocks: real(order, [one for one in blocks if one in offered])
    )


async def unfinished(release):
    async def push():
        with suppress(trionode.PushError):
            await source.push("x", "sink")

    with offering_only({0, 1, 4, 6}) if release >= 2 else nullcontext():
        async with open_node("source") as source, open_proxy(source.address, record=False) as proxy:
            await source.put(samples.runs(samples.UNFINISHED_BYTES), name="x")
            proxy.down.bytes_per_s = 2 * MiB
            options = {"name": "sink", "data_dir": "sink", "peers": [str(proxy.address)], "memory": MiB}
            async with trio.open_nursery() as nursery:
                async with trionode.open_node(**options) as sink:
                    nursery.start_soon(push)
                    while (await sink.statistics()).bytes_received < 4 * MiB:
                        await trio.sleep(0.01)
                    proxy.freeze()
                    await trio.sleep(1)  # Progress is recorded four times a second.
                nursery.cancel_scope.cancel()
                proxy.thaw()
    (row,) = object_rows("sink")
    done, later = row[3], row[7] if release >= 2 else []
    assert 0 < done < samples.UNFINISHED_BYTES and (later or release == 1)
    Path("safe_bytes").write_text(str(done + len(later) * MiB))


async def history(release):
    async with open_node_in_2100("a") as node:
        for step in range(1, 6):
            metadata = {"step": step, "loss": 1 / step, "notes": ["é", None, {"best": step == 4}]}
            await node.put(samples.weights(step), name="model", replace=True, keep=3, metadata=metadata)
        await node.publish(await node.lookup("model", version=4), "model", replace=True)


async def bases(release):
    """The follower kept one version and heard of the next. It also has a cached copy of another name."""
    async with open_node("trainer") as trainer, open_node("follower", trainer) as follower:
        await trainer.put(samples.weights(1), name="model")
        await trainer.push("model", "follower")
        await trainer.put(samples.weights(2), name="model", replace=True)
        await trainer.put(samples.weights(3), name="cached")
        await follower.get("cached")


async def stand_in(release):
    async with open_node("spare") as spare, open_node("home", spare) as home:
        await home.put("handed over", name="x")
        await home.drain()


async def awaiting_name(release):
    """The keeper's name row is taken out, as if it had been killed between that commit and the object's."""
    async with open_node("witness") as witness, open_node("keeper", witness) as keeper:
        await keeper.put(samples.weights(1), name="x")
    with closing(sqlite3.connect("keeper/index.sqlite")) as index, index:
        index.execute("DELETE FROM names")


async def forgotten(release):
    async with open_node_in_2100("a") as node:
        async with open_node("dead", node):
            pass
        await trio.run_process([*TRIONODE, "forget", "dead", "--node", node.address])
    shutil.rmtree("dead")


async def command_due(release):
    """``watch`` has saved the file, and its command has failed."""

    def watch(address):
        command = [*TRIONODE, "watch", "model", "-o", "srv/model", "--exec", "false", "--node", address]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            next(line for line in process.stderr if b"--exec failed" in line)
            process.terminate()

    async with open_node("a") as node:
        await node.put(b"weights", name="model")
        await trio.to_thread.run_sync(watch, node.address)


async def handles(release):
    Path("project").mkdir()
    Path("project/tools.py").write_text("LIMIT = 7\n")
    async with open_node("a", workers=1) as node:
        await node.put(await node.start_actor(collections.Counter, name="counter"), name="actor")
        options = {"reconnect": True, "env": {"MODE": "fast"}, "code": [Path("project")]}
        client = await trio.to_thread.run_sync(lambda: trionode.blocking.connect(node.address, **options))
        await node.put(client, name="client")
        await trio.to_thread.run_sync(client.close)
    shutil.rmtree("project")


def writers(release):
    found = [values, paths, names, unfinished]
    if release == 1:
        found.insert(0, recarray)
    if release >= 2:
        found += history, bases, stand_in, awaiting_name, forgotten, command_due, handles
    return {writer.__name__: writer for writer in found} | {f"code_{PYTHON}": code}


def main(release, wanted):
    os.umask(0o022)
    for name, writer in writers(release).items():
        archive = archive_path(release, name)
        if archive.exists() or (wanted and name not in wanted):
            continue
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            trio.run(writer, release)
            for reserve in Path().glob("*/reserve"):  # It holds no data, and a node makes it again.
                reserve.unlink()
            shutil.make_archive(str(archive).removesuffix(".zip"), "zip")
            os.chdir(archive.parent)
        print(f"wrote {archive} with {trionode.__file__}")


if __name__ == "__main__":
    os.environ["TRIONODE_SECRET"] = SECRET
    main(int(sys.argv[1]), sys.argv[2:])
