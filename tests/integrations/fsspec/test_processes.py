"""Other threads and processes, and nodes that go away."""

import errno
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import trionode
import trionode.blocking
from tests.support import SECRET
from trionode.limits import MiB


def run(program, *args, **options):
    return subprocess.run(
        [sys.executable, "-W", "error", "-c", program, *args], capture_output=True, **options
    )


def test_a_pickle_has_the_address_and_no_secret_and_a_script_exits_cleanly(node, monkeypatch):
    fs = fsspec.filesystem("trionode", node=node.address)
    fs.pipe_file("file", b"from the parent")
    pickled = pickle.dumps(fs)
    assert SECRET.encode() not in pickled
    monkeypatch.delenv("TRIONODE_NODE")
    program = """
import pickle, sys
fs = pickle.load(sys.stdin.buffer)
left_open = fs.open("file")
fs.pipe_file("copy", left_open.read())
never_closed = fs.open("file", "w")
never_closed.write("half")
"""
    done = run(program, input=pickled)
    assert done.returncode == 0
    assert done.stderr == b"trionode://file was never closed, so it was not written: use `with`\n"
    assert fs.cat(["copy", "file"]) == {"copy": b"from the parent", "file": b"from the parent"}


def test_a_file_that_a_finalizer_closes_at_exit_is_not_written_and_the_script_ends(fs):
    fs.pipe_file("file", b"old")
    program = """
import fsspec
class Writer:  # As pyarrow's ParquetWriter does.
    def __del__(self):
        self.file.close()
writer = Writer()
writer.file = fsspec.filesystem("trionode").open("file", "wb")
writer.file.write(b"half")
"""
    done = run(program, timeout=60)
    assert b"never closed" in done.stderr
    assert fs.cat_file("file") == b"old"


def test_a_forked_child_reads_and_writes_and_a_killed_writer_leaves_nothing(fs, tmp_path, monkeypatch):
    fs.pipe({"big": bytes(2 * MiB) + b"end", "old": b"old"})
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    program = """
import fsspec, os, signal, sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork beside threads.
fs = fsspec.filesystem("trionode")
with fs.open("big") as inherited, fs.open("parent", "wb") as parents:
    parents.write(b"before ")
    if os.fork() == 0:
        inherited.seek(-3, 2)
        fs.pipe_file("child", inherited.read())
        parents.close()
        sys.exit()
    assert os.wait()[1] == 0
    assert not fs.exists("parent")
    parents.write(b"after")
with fs.open("old", "wb") as file:
    file.write(bytes(1_000_000))
    os.kill(os.getpid(), signal.SIGKILL)
"""
    done = run(program)
    assert (done.returncode, done.stderr) == (-signal.SIGKILL, b"")
    assert fs.cat(["child", "parent", "old"]) == {"child": b"end", "parent": b"before after", "old": b"old"}
    assert list(tmp_path.iterdir()) == []


def test_threads_share_one_client(fs, monkeypatch):
    fs.ls("")
    monkeypatch.delattr(trionode.blocking, "connect")

    def round_trip(number):
        with fsspec.open(f"trionode://d/{number}", "w") as file:
            file.write(str(number))
        return int(fs.read_text(f"d/{number}"))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(round_trip, range(24))) == list(range(24))


@pytest.mark.parametrize("option", ["secret", "tls", "nod", "Node", "nodes", "host", "address"])
def test_an_option_that_would_be_ignored_unsafely_is_refused(option):
    with pytest.raises(trionode.ConfigError, match=option):
        fsspec.filesystem("trionode", **{option: SECRET})


def test_a_node_that_is_down_does_not_look_empty_and_is_found_again_when_it_is_back():
    with trionode.blocking.open_node() as first:
        fs = fsspec.filesystem("trionode", node=first.address)
        writing = fs.open("file", "wb")
        writing.write(b"kept")
    with trionode.blocking.open_node(listen=first.address):
        writing.close()
        assert fs.cat_file("file") == b"kept"
    for method in fs.exists, fs.isfile, fs.isdir, fs.find, fs.glob, fs.open, lambda path: list(fs.walk(path)):
        with pytest.raises(ConnectionError, match="trionode run"):
            method("file")


def append_to_a(fs):
    with fs.open("a", "ab") as file:
        file.write(b"+")


@pytest.mark.parametrize(
    ("change", "method", "expected"),
    [
        (append_to_a, "put_path", {"a": b"a+", "b": b"b"}),
        (lambda fs: fs.mv(["a", "b"], ["b", "a"]), "delete", {"a": b"b", "b": b"a"}),
        (lambda fs: fs.cp(["a", "b"], ["b", "c"]), "publish", {"a": b"a", "b": b"a"}),
    ],
    ids=["append", "swap", "shift"],
)
def test_a_change_whose_link_ends_raises_and_is_not_repeated(fs, monkeypatch, change, method, expected):
    original = getattr(trionode.blocking.Client, method)

    def lose_the_answer(client, *args, **kwargs):
        monkeypatch.setattr(trionode.blocking.Client, method, original)
        original(client, *args, **kwargs)
        client.close()
        raise trionode.PeerUnreachableError("the link has ended")

    fs.pipe({"a": b"a", "b": b"b"})
    monkeypatch.setattr(trionode.blocking.Client, method, lose_the_answer)
    with pytest.raises(ConnectionError):
        change(fs)
    assert fs.cat(fs.find("")) == expected


def test_a_lost_file_does_not_look_absent_and_can_be_removed(fs, node, tmp_path):
    (tmp_path / "inner").write_bytes(bytes(MiB))
    with trionode.blocking.open_node(peers=[node.address]) as other:
        other.put(bytes(MiB), name="d/file")
        other.put_path(tmp_path, name="d/folder")
    for path in "d/file", "d/folder/inner":
        with pytest.raises(OSError) as caught:
            fs.cat_file(path)
        assert caught.value.errno == errno.EIO
    fs.rm("d/folder", recursive=True)
    fs.rm("d/file")
    assert node.ls() == []


def test_a_full_store_keeps_the_old_file():
    with trionode.blocking.open_node(memory="4MiB", disk=0) as small:
        fs = fsspec.filesystem("trionode", node=small.address)
        fs.pipe_file("file", b"old")
        with pytest.raises(OSError) as caught, fs.open("file", "wb") as file:
            file.write(bytes(8 * MiB))
        assert caught.value.errno == errno.ENOSPC
        assert fs.cat_file("file") == b"old"
