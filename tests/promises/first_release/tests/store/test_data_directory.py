"""What survives a restart or a kill, and which folders a node refuses."""

import os
from pathlib import Path

import pytest

import trionode
from tests.store.support import files_in, pattern
from tests.support import MiB
from tests.support.processes import node_process
from trionode import ConfigError

ROOT = Path(__file__).parents[2]


def snapshot(folder):
    return {
        str(path.relative_to(folder)): (path.is_file() and path.read_bytes(), path.stat().st_mode & 0o100)
        for path in folder.rglob("*")
    }


async def test_a_data_directory_is_private_and_locked(tmp_path):
    tmp_path.chmod(0o755)
    async with trionode.open_node(data_dir=tmp_path) as node:
        await node.put(pattern(1), name="x")
        assert not any(path.stat().st_mode & 0o077 for path in [tmp_path, *tmp_path.rglob("*")])
        with pytest.raises(ConfigError, match="another node is using"):
            async with trionode.open_node(data_dir=tmp_path):
                pass


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("trionode.json", '{"format": 2}', "upgrade trionode"),
        ("trionode.json", "{", "damaged"),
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


async def test_a_spill_folder_is_removed_by_the_next_node_only_once_its_own_is_dead(spills):
    async with node_process(memory=1000) as victim:
        async with trionode.connect(victim.address) as client:
            await client.put(pattern(1), name="x")
        async with trionode.open_node():
            assert len(files_in(spills)) == 1
        await victim.kill()
    async with trionode.open_node():
        assert not os.listdir(spills)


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
