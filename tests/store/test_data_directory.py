"""What survives a restart or a kill, and which folders a node refuses."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import trio

import trionode
from tests.store.support import Child, FaultyDisk, files_in, is_pattern, pattern, store_of
from tests.support import MiB
from tests.support.processes import node_process
from tests.support.proxy import open_proxy
from tests.support.waiting import eventually
from trionode import ConfigError, limits
from trionode.names.service import NameService
from trionode.store.disk.files import Changes, FolderDisk

ROOT = Path(__file__).parents[2]


def snapshot(folder):
    return {
        str(path.relative_to(folder)): (path.is_file() and path.read_bytes(), path.stat().st_mode & 0o100)
        for path in folder.rglob("*")
    }


def test_whatever_was_acknowledged_survives_kills_at_random_moments():
    subprocess.run([sys.executable, "-m", "tools.crash", "--kills", "4"], cwd=ROOT, check=True)


async def test_a_restart_keeps_names_drops_leftovers_reads_no_object_and_catches_up(tmp_path):
    async with trionode.open_node() as peer:
        async with trionode.open_node(data_dir=tmp_path, peers=[peer.address], memory=MiB) as node:
            for name in "stays", "goes":
                await node.put(pattern(1), name=name)
            unnamed = await node.put(pattern(2, 2 * MiB))
        await peer.delete("goes")
        await peer.put(b"new", name="comes")
        (tmp_path / "objects" / "999").write_bytes(b"half a spill")
        disk = FaultyDisk()
        async with disk.open_node(data_dir=tmp_path, peers=[peer.address]) as again:
            assert again.name == node.name
            assert [info.name for info in await again.ls()] == ["comes", "stays"]
            await eventually(lambda: len(files_in(tmp_path)) == 1)
            assert unnamed and "read_into" not in disk.calls
            assert is_pattern(await peer.get("stays"), 1)


async def test_a_node_that_restarts_alone_points_to_the_data_directory_of_one_that_is_down(tmp_path):
    async with (
        trionode.open_node(data_dir=tmp_path / "a") as a,
        trionode.open_node(data_dir=tmp_path / "b", peers=[a.address]) as b,
    ):
        await b.put(pattern(1), name="model")
    async with trionode.open_node(data_dir=tmp_path / "a") as a:
        with pytest.raises(trionode.ObjectLostError, match="in its data directory, start that node"):
            await a.get("model")
        async with trionode.open_node(data_dir=tmp_path / "b", peers=[a.address]):
            assert is_pattern(await a.get("model"), 1)


async def test_a_start_that_is_cancelled_among_the_names_removes_nothing(tmp_path):
    shutil.copytree(Path(__file__).with_name("version_1"), tmp_path, dirs_exist_ok=True)
    apply = NameService.apply
    with pytest.MonkeyPatch.context() as patch, trio.CancelScope() as starting:
        patch.setattr(limits, "PAGE_ITEMS", 2)
        patch.setattr(
            NameService, "apply", lambda *args, **kwargs: (apply(*args, **kwargs), starting.cancel())
        )
        async with trionode.open_node(data_dir=tmp_path):
            pytest.fail("it started")
    async with trionode.open_node(data_dir=tmp_path) as node:
        assert [info.holders for info in await node.ls()] == [("first",)] * 6


async def test_a_data_directory_is_private_and_locked(tmp_path):
    tmp_path.chmod(0o755)
    async with trionode.open_node(data_dir=tmp_path) as node:
        await node.put(pattern(1), name="x")
        assert not any(path.stat().st_mode & 0o077 for path in [tmp_path, *tmp_path.rglob("*")])
        with pytest.raises(ConfigError, match="another node is using"):
            async with trionode.open_node(data_dir=tmp_path):
                pass


@pytest.mark.skipif(os.getuid() != 0, reason="not applicable: only root can play two users")
def test_a_volume_that_is_writable_but_not_owned_will_do(tmp_path):
    nobody = 65534
    volume = tmp_path / "volume"
    (volume / "lost+found").mkdir(parents=True)
    os.chown(volume, 0, nobody)
    volume.chmod(0o2775)
    tmp_path.chmod(0o711)

    def as_nobody():
        os.chroot(tmp_path)  # The folders above are private to root.
        os.setgid(nobody)
        os.setuid(nobody)
        for remembered in None, "a":
            disk = FolderDisk(Path("/volume"))
            assert disk.node_name == remembered
            disk.remember("a")
            disk.commit(Changes(names={"x": b"record"}))
            disk.write(1, 0, [b"x"])
            assert (disk.load().names, disk.load().files) == ([b"record"], {1: 1})
            disk.close()
        yield

    with Child(as_nobody) as child:
        child.step()
    made = [path for path in volume.rglob("*") if path.name != "lost+found"]
    assert made and not any(path.stat().st_mode & 0o077 for path in made)


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("trionode.json", '{"format": 2}', "upgrade trionode"),
        ("trionode.json", "{", "damaged"),
        ("trionode.json", '{"format": 1, "node": "\\ud83d"}', "damaged"),
        ("thesis.tex", "mine", "has other files"),
    ],
)
async def test_a_folder_that_is_not_ours_is_refused_untouched(tmp_path, file, text, words):
    (tmp_path / file).write_text(text)
    tmp_path.chmod(0o755)
    before = snapshot(tmp_path)
    with pytest.raises(ConfigError, match=words):
        async with trionode.open_node(data_dir=tmp_path):
            pass
    assert snapshot(tmp_path) == before and tmp_path.stat().st_mode & 0o777 == 0o755


async def test_an_index_whose_schema_is_damaged_is_refused(tmp_path):
    async with trionode.open_node(data_dir=tmp_path) as node:
        await node.put(1, name="x")
    index = tmp_path / "index.sqlite"
    index.write_bytes(index.read_bytes().replace(b"CREATE TABLE small", b"CREATE \xff\xff\xff\xff\xff small"))
    with pytest.raises(ConfigError, match="cannot read the data directory"):
        async with trionode.open_node(data_dir=tmp_path):
            pass


async def test_a_spill_folder_is_removed_by_the_next_node_only_once_its_own_is_dead(spills):
    async with node_process(memory=1000) as victim:
        async with trionode.connect(victim.address) as client:
            await client.put(pattern(1), name="x")
        async with trionode.open_node():
            assert len(files_in(spills)) == 1
        await victim.kill()
    async with trionode.open_node():
        assert not os.listdir(spills)


@pytest.mark.parametrize("case", ["pusher waits", "pusher gave up", "file lost"])
async def test_a_transfer_that_a_restart_cut_short_resumes(tmp_path, case):
    size, options = 24 * MiB, {"name": "sink", "data_dir": tmp_path, "memory": 2 * MiB}

    def recorded_progress():  # a commit lengthens the log
        return (tmp_path / "index.sqlite-wal").stat().st_size

    async with trionode.open_node() as source, trio.open_nursery() as pushing:
        await source.put(pattern(1, size), name="x")
        async with open_proxy(source.address, record=False) as proxy:
            proxy.down.bytes_per_s = 8 * MiB
            async with node_process(peers=[str(proxy.address)], **options) as sink:
                pushing.start_soon(source.push, "x", "sink")
                await proxy.down.wait_for(4 * MiB)
                proxy.down.bytes_per_s = MiB
                for _ in range(2):
                    before = recorded_progress()
                    await eventually(lambda before=before: recorded_progress() > before)
                await sink.kill()
        if case == "file lost":
            os.unlink(*files_in(tmp_path))
        if case != "pusher waits":
            pushing.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            async with trionode.open_node(peers=[source.address], **options) as again:
                if case != "file lost":
                    await eventually(lambda: any(copy.committed for copy in store_of(again).copies.values()))
                    assert 0 < (await again.statistics()).bytes_received < size
                assert is_pattern(await again.get("x"), 1, size)
                await eventually(lambda: not pushing.child_tasks)


async def test_a_clean_exit_keeps_an_unfinished_transfer(tmp_path):
    async def push_until_it_leaves(name):
        with suppress(trionode.PushError):
            await source.push("x", name)

    size = 16 * MiB
    async with trionode.open_node() as source, open_proxy(source.address, record=False) as proxy:
        await source.put(pattern(1, size), name="x")
        proxy.down.bytes_per_s = 4 * MiB
        async with trio.open_nursery() as nursery:
            async with trionode.open_node(peers=[str(proxy.address)], data_dir=tmp_path, memory=MiB) as node:
                nursery.start_soon(push_until_it_leaves, node.name)
                fetcher = node._parts.fetcher
                await eventually(
                    lambda: any(it.target and it.target.copy.has_row for it in fetcher.arrivals.values())
                )
            nursery.cancel_scope.cancel()
        async with trionode.open_node(peers=[source.address], data_dir=tmp_path, memory=MiB) as node:
            assert is_pattern(await node.get("x"), 1, size)
            assert (await node.statistics()).bytes_received < size


@pytest.mark.parametrize("memory", [MiB, 64 * MiB])
@pytest.mark.parametrize("part", ["", "sub/large"])
async def test_paths_travel_between_nodes_and_through_clients(tmp_path, memory, part):
    (tmp_path / "in/sub/empty").mkdir(parents=True)
    (tmp_path / "in/sub/large").write_bytes(pattern(1, 5 * MiB).tobytes() + b"!")
    (tmp_path / "in/run\nme").touch(0o755)
    async with (
        trionode.open_node(memory=memory) as a,
        trionode.open_node(peers=[a.address], memory=memory) as b,
        trionode.connect(a.address) as near,
        trionode.connect(b.address) as far,
    ):
        for index, (writer, reader) in enumerate([(a, far), (near, b)]):
            await writer.put_path(tmp_path / "in" / part, name=str(index))
            await reader.get_path(str(index), out := tmp_path / str(index))
            value = await reader.get(str(index))
            large = (tmp_path / "in/sub/large").read_bytes()
            assert bytes(value if part else value["sub/large"]) == large
            assert out.read_bytes() == large if part else snapshot(out) == snapshot(tmp_path / "in")


async def test_a_version_1_directory_opens(tmp_path):
    """The fixture was written by the first release. Never write it again."""
    shutil.copytree(Path(__file__).with_name("version_1"), tmp_path / "data")
    async with trionode.open_node(data_dir=tmp_path / "data") as node:
        assert node.name == "first"
        assert [info.kind for info in await node.ls()] == [
            "array",
            "bytes",
            "file",
            "folder",
            "pickle",
            "plain",
        ]
        assert is_pattern(await node.get("array"), 1, 1 << 16)
        assert await node.get("bytes") == b"second version"
        assert await node.get("file") == b"#!/bin/sh\n"
        assert await node.get("folder") == {"sub/run": b"#!/bin/sh\n"}
        assert await node.get("pickle") == {1, 2j}
        plain = await node.get("plain")
        assert np.array_equal(plain.pop("array"), [[0, 1], [2, 3]])
        assert plain == {1: (None, 2**70, 0.5), "long": "é" * 2000, "scalar": np.float32(3)}
        assert node._parts.name_service.table.state("deleted").seen
        await node.get_path("folder", tmp_path / "out")
        assert (tmp_path / "out/empty").is_dir() and os.access(tmp_path / "out/sub/run", os.X_OK)


@pytest.fixture
async def released_pickles(tmp_path):
    """The fixture was written by the first release, on Python 3.11. Never write it again."""
    shutil.copytree(Path(__file__).with_name("version_1_pickles"), tmp_path / "data")
    async with trionode.open_node(data_dir=tmp_path / "data") as node:
        yield node


async def test_the_release_s_pickled_arrays_load(released_pickles):
    assert (await released_pickles.get("masked")).tolist() == [1, None]
    assert (await released_pickles.get("objects")).tolist() == ["a", None]


async def test_the_release_s_pickled_tensors_load_and_are_still_tied(released_pickles):
    pytest.importorskip("torch")
    tensors = await released_pickles.get("tensors")
    tensors["tied"][0] = 9
    assert tensors["weights"].tolist() == [0, 1, 9, 3, 4, 5]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="not applicable: bytecode is for one version")
async def test_the_release_s_pickled_code_runs(released_pickles):
    assert (await released_pickles.get("function"))("abc") == "bcbcbc"
    point = await released_pickles.get("instance")
    assert (point.scaled(), point.colour.name, repr(point)) == (
        6,
        "RED",
        "Point(x=2, colour=<Colour.RED: 1>)",
    )
