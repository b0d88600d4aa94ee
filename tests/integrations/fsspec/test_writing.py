"""A name is at its old file until a write has ended well."""

import errno
import gc
import gzip
import os
import tracemalloc

import fsspec
import numpy as np
import pytest

from trionode.limits import NAME_BYTES, MiB

OPENERS = {
    "binary": lambda fs: fs.open("file", "wb"),
    "append": lambda fs: fs.open("file", "ab"),
    "text": lambda fs: fs.open("file", "w"),
    "compressed": lambda fs: fs.open("file", "w", compression="gzip"),
    "url": lambda fs: fsspec.open("trionode://file", "wb"),
    "url, text": lambda fs: fsspec.open("trionode://file", "w"),
    "url, compressed": lambda fs: fsspec.open("trionode://file", "w", compression="gzip"),
}


def write(file):
    file.write("new" if hasattr(file, "encoding") else b"new")


@pytest.fixture(params=OPENERS)
def opener(request, fs):
    fs.pipe_file("file", b"old")
    return lambda: OPENERS[request.param](fs)


def test_a_file_appears_on_close_even_inside_an_except_block(fs, opener):
    try:
        raise KeyError
    except KeyError:
        with opener() as file:
            write(file)
            file.flush()
            assert fs.cat_file("file") == b"old"
    stored = fs.cat_file("file")
    assert stored in (b"new", b"oldnew") or gzip.decompress(stored) == b"new"


def test_an_exception_in_the_block_leaves_the_old_file(fs, opener):
    error = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt) as caught, opener() as file:
        write(file)
        raise error
    assert caught.value is error
    assert fs.cat_file("file") == b"old"


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_file_that_is_collected_leaves_the_old_one_and_says_so(fs, opener, caplog, in_a_cycle):
    gc.freeze()  # The collection then looks only at what is new.
    try:
        file = opener().__enter__()
        write(file)
        if in_a_cycle:
            file.itself = file
        del file
        gc.collect()
    finally:
        gc.unfreeze()
    assert "trionode://file was never closed" in caplog.text
    assert fs.cat_file("file") == b"old"


def test_a_close_that_does_not_save_does_not_return(fs):
    file = fs.open("file", "wb")
    with pytest.raises(KeyError, match="trionode://file was not written"):
        try:
            raise KeyError
        except KeyError:
            file.close()
    assert not fs.exists("file")


def test_a_write_that_failed_cannot_be_closed_as_if_it_had_not(fs, monkeypatch):
    def disk_full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    fs.pipe_file("file", b"old")
    file = fs.open("file", "wb")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="TMPDIR"):
        patch.setattr(os, "pwrite", disk_full)
        file.write(bytes(MiB))
    with pytest.raises(OSError, match="earlier write"):
        file.close()
    assert fs.cat_file("file") == b"old"


def test_any_buffer_is_written_in_order_in_little_memory(fs, node):
    array = np.arange(MiB, dtype=np.float64).reshape(1024, -1)
    pieces = [b"head", array, b"", array[:2, ::2], *[bytes(range(250))] * 20_000, array[:100, ::2]]
    tracemalloc.start()
    try:
        with fs.open("file", "wb") as file:
            written = sum(map(file.write, pieces))
            _, peak = tracemalloc.get_traced_memory()
            assert file.tell() == written
    finally:
        tracemalloc.stop()
    assert peak < 2 * MiB
    assert node.stat("file").kind == "file"
    assert bytes(node.get("file")) == b"".join(memoryview(piece).tobytes() for piece in pieces)


def test_of_two_exclusive_writers_the_first_to_close_wins(fs):
    slow = fs.open("file", "xb")
    slow.write(b"slow")
    with fs.open("file", "xb") as quick:
        quick.write(b"quick")
    with pytest.raises(FileExistsError):
        slow.close()
    assert fs.cat_file("file") == b"quick"


def test_an_append_follows_what_is_there_when_it_closes(fs):
    with fs.open("log", "a") as file:
        file.write("one ")
    with fs.open("log", "ab") as outer:
        assert outer.tell() == 4
        outer.write(b"three")
        with fs.open("log", "ab") as inner:
            inner.write(b"two ")
    assert fs.cat_file("log") == b"one two three"


@pytest.mark.parametrize("ends_well", [True, False])
def test_a_transaction_names_its_files_only_when_it_ends_well(fs, tmp_path, ends_well):
    (tmp_path / "local").write_bytes(b"put")
    before = {"log": b"1", "opened": b"old"}
    fs.pipe(before)
    with pytest.raises(KeyError):
        with fs.transaction:
            fs.write_text("opened", "new")
            fs.pipe_file("piped", b"piped")
            fs.put_file(tmp_path / "local", "put")
            for text in b"2", b"3":
                with fs.open("log", "ab") as file:
                    file.write(text)
            assert fs.cat(fs.find("")) == before
            if not ends_well:
                raise KeyError
        raise KeyError
    after = {"log": b"123", "opened": b"new", "piped": b"piped", "put": b"put"}
    assert fs.cat(fs.find("")) == (after if ends_well else before)


def test_a_transaction_guards_a_write_through_simplecache(fs, tmp_path):
    fs.pipe_file("file", b"old")
    cached = fsspec.filesystem("simplecache", fs=fs, cache_storage=str(tmp_path))
    with pytest.raises(KeyError), cached.transaction, cached.open("file", "wb") as file:
        file.write(b"half")
        raise KeyError
    assert fs.cat_file("file") == b"old"


def test_the_longest_name_is_written_and_a_longer_one_says_why_not(fs):
    longest = "d/" + "x" * (NAME_BYTES - 2)
    fs.write_text(longest, "kept")
    with pytest.raises(OSError, match=f"the limit is {NAME_BYTES}: shorten it"):
        fs.write_text(longest + "x", "refused")
    with pytest.raises(OSError, match=f"the limit is {NAME_BYTES}: shorten it"):
        fs.mv(longest, longest + "x")
    assert fs.cat(fs.find("")) == {longest: b"kept"}
