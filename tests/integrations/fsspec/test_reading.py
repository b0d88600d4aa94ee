import io
import pickle
import random

import fsspec
import pytest

import trionode.blocking
from tests.support.waiting import eventually_blocking
from trionode.limits import MiB

DATA = random.Random(0).randbytes(3 * MiB + 5)


@pytest.mark.parametrize("kind", ["bytes", "file", "folder"])
def test_any_seeks_and_reads_give_what_a_local_file_would(fs, node, put_folder, kind):
    path = "data/b"
    if kind == "bytes":
        node.put(DATA, name=path)
    elif kind == "file":
        with fs.open(path, "wb") as file:
            file.write(DATA)
    else:
        put_folder("data", {"a": b"before", "b": DATA, "c": b"after"})
    chance = random.Random(1)
    expected = io.BytesIO(DATA)
    with fs.open(path) as file:
        for _ in range(150):
            size = chance.choice([0, 1, 1000, 70_000, MiB + 1, -1])
            if chance.random() < 0.4:
                position = chance.choice([0, MiB, len(DATA), chance.randrange(len(DATA))]) + chance.randrange(
                    3
                )
                assert file.seek(position) == expected.seek(position)
            method = chance.choice(["read", "readline", "readinto"])
            if method == "readinto":
                ours = bytearray(abs(size))
                theirs = bytearray(abs(size))
                assert file.readinto(ours) == expected.readinto(theirs)
            else:
                ours = getattr(file, method)(size)
                theirs = getattr(expected, method)(size)
            assert type(ours) is type(theirs)
            assert ours == theirs
            assert file.tell() == expected.tell()
    with pytest.raises(ValueError, match="closed"):
        file.readline()
    for start, end in (None, None), (-10, None), (5, -5), (9, 3), (len(DATA) + 1, None), (-2 * len(DATA), 3):
        assert fs.cat_file(path, start, end) == DATA[start:end]


def test_an_open_file_keeps_its_version_until_it_is_closed(fs, node):
    node.put(DATA, name="data")
    with fs.open("data") as file:
        assert file.read(10) == DATA[:10]
        node.put(b"new", name="data", replace=True)
        node.delete("data")
        assert file.read() == DATA[10:]
    eventually_blocking(lambda: node.statistics().objects == 0)


def test_a_pickled_file_goes_on_where_it_was_but_never_in_another_version(fs):
    fs.pipe_file("data", b"one two")
    with fs.open("data") as file:
        file.read(4)
        pickled = pickle.dumps(file)
    assert pickle.loads(pickled).read() == b"two"
    fs.pipe_file("data", b"ONE TWO")
    with pytest.raises(OSError, match="replaced"):
        pickle.loads(pickled)


def test_a_seek_moves_only_its_blocks_and_a_run_of_reads_takes_few_requests(node, monkeypatch):
    data = DATA * 8
    node.put(data, name="data")
    with (
        trionode.blocking.open_node(peers=[node.address]) as other,
        fsspec.open("trionode://data", node=other.address) as file,
    ):
        for offset in 20 * MiB + 100, 6 * MiB - 10, 10 * MiB:
            file.seek(offset)
            assert file.read(10) == data[offset : offset + 10]
        assert other.statistics().bytes_received == 3 * MiB

        requests = []
        read = type(file._source).read
        monkeypatch.setattr(type(file._source), "read", lambda *args: requests.append(args) or read(*args))
        file.seek(0)
        assert b"".join(iter(lambda: file.read(8192), b"")) == data
        assert len(requests) < 24


@pytest.mark.parametrize("memory", ["64MiB", "8MiB"])
def test_a_long_read_leaves_the_object_at_the_node_if_it_fits_and_works_if_not(node, memory):
    data = DATA * 6
    node.put(data, name="data")
    with trionode.blocking.open_node(peers=[node.address], memory=memory, disk=0) as other:
        with fsspec.open("trionode://data", node=other.address) as file:
            file.seek(5)
            assert file.read() == data[5:]
        assert (other.name in other.stat("data").holders) == (memory == "64MiB")


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_fsspecs_caches_can_stand_in_front(fs, tmp_path, cache):
    fs.pipe_file("d/data", DATA)
    with fsspec.open(f"{cache}::trionode://d/data", **{cache: {"cache_storage": str(tmp_path)}}) as file:
        assert file.read() == DATA


def test_a_url_with_an_address_in_it_points_to_the_option(fs):
    with pytest.raises(FileNotFoundError, match="storage_options"):
        fs.open("trionode://b:7470/table")
