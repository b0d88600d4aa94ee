"""Writing over what is there: files that are right already, leftovers, links in the way, and holes."""

import os
import random
import subprocess
import sys

import pytest

from tests.values.paths.support import begin, copy, identity, make, read
from trionode.errors import ConfigError, CorruptObjectError
from trionode.limits import KiB, MiB
from trionode.values import PathWriter
from trionode.values.paths import listing, staging
from trionode.values.paths.listing import DIRECTORY, FILE, LINK, FolderEntry


@pytest.mark.parametrize("piece", [1000, MiB])
def test_only_the_files_that_differ_are_written(tmp_path, piece):
    big = os.urandom(300 * KiB)
    same = {"big": big, "empty": b"", **{str(n): b"%d" % n for n in range(70)}}
    out = copy(make(tmp_path / "old", {"same": same, "late": big, "gone": b"x"}), tmp_path / "out")
    before = {name: identity(out / "same" / name) for name in same}
    new = make(tmp_path / "new", {"same": same, "late": big[:-1] + bytes([big[-1] ^ 1]), "added": b"y"})
    with open(out / "late", "rb") as reader:
        assert read(copy(new, out, piece)) == read(new)
        assert reader.read() == big
    assert {name: identity(out / "same" / name) for name in same} == before


@pytest.mark.parametrize("entries", [b"data", {"d": {"f": b"data", "g": "f"}, "l": "d", "e": {}}, {}])
def test_a_path_that_is_right_is_left_alone(tmp_path, monkeypatch, entries):
    source = make(tmp_path / "in", entries)
    before = identity(copy(source, tmp_path / "out"))
    monkeypatch.delattr(os, "write")
    assert identity(copy(source, tmp_path / "out")) == before
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]


def test_files_that_were_one_are_parted(tmp_path):
    out = make(tmp_path / "out", {"a": b"x"})
    os.link(out / "a", out / "b")
    copy(make(tmp_path / "in", {"a": b"x", "b": b"x"}), out)
    assert not (out / "a").samefile(out / "b")


def test_an_old_file_that_is_edited_while_it_is_compared_is_not_trusted(tmp_path):
    out = make(tmp_path / "out", b"same")
    os.utime(out, (0, 0))
    writer = PathWriter("bytes", b"", 4, out, replace=True)
    writer.write(b"sa")
    out.write_bytes(b"NAme")
    with pytest.raises(ConfigError, match="changed while it was being replaced"):
        writer.write(b"me")


def test_an_old_file_that_is_replaced_while_it_is_compared_does_no_harm(tmp_path):
    out = make(tmp_path / "out", b"same")
    writer = PathWriter("bytes", b"", 4, out, replace=True)
    writer.write(b"sa")
    copy(make(tmp_path / "other", b"else"), out)
    writer.write(b"me")
    writer.commit()
    assert read(out) == b"same"


KILLED = """
import os, sys
from trionode.values import PathWriter
PathWriter("bytes", b"", 2, sys.argv[1], replace=True).write(b"1")
os.kill(os.getpid(), 9)
"""


def test_a_killed_attempt_is_cleared_and_a_live_one_is_not(tmp_path):
    mine = {".trionode-notes": b"", ".trionode-0123456789abcdef-replaced": {"only copy": b""}}
    parent = make(tmp_path / "parent", mine)
    live = begin(make(tmp_path / "in", {"f": b"x"}), parent / "live")
    before = set(os.listdir(parent))
    subprocess.run([sys.executable, "-c", KILLED, parent / "killed"])
    assert len(set(os.listdir(parent)) - before) == 2
    make(parent / ".trionode-0123456789abcdef", {"from the first release": b""})
    copy(tmp_path / "in/f", parent / "other")
    live.commit()
    assert read(parent) == {"live": {"f": b"x"}, "other": b"x", **mine}


def test_a_large_directory_is_searched_only_now_and_then(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_ENTRIES_PER_WRITE", 2)
    make(tmp_path, dict.fromkeys("abcd", b""))
    staging.clear_abandoned(tmp_path)
    leftover = make(tmp_path / ".trionode-0123456789abcdef", b"")
    for is_left in True, True, False:
        staging.clear_abandoned(tmp_path)
        assert leftover.exists() == is_left


@pytest.mark.parametrize("piece", [5000, MiB])
def test_zeros_take_no_disk(tmp_path, piece):
    sparse = bytes(MiB) + b"middle" + bytes(2 * MiB)
    source = make(tmp_path / "in", {"a": b"shifts the rest", "sparse": sparse, "tail": bytes(MiB) + b"x"})
    out = copy(source, tmp_path / "out", piece)
    assert read(out) == read(source)
    assert sum(path.stat().st_blocks for path in out.iterdir()) * 512 < MiB // 2


NAMES = [b"a", b"b", b"c"]


def random_tree(rng, targets, depth=0):
    choices = [lambda: rng.choice([b"", b"x", b"y"]), lambda: rng.choice(targets)]
    if depth < 2:
        choices.append(lambda: random_tree(rng, targets, depth + 1))
    return {name.decode(): rng.choice(choices)() for name in rng.sample(NAMES, rng.randint(1, 3))}


def identities(root):
    return {path: (identity(path), path.lstat().st_ctime_ns) for path in [root, *root.rglob("*")]}


@pytest.fixture
def outside(tmp_path):
    """Links lead here. Even a new name for one of its files, or a change of mode, would show."""
    root = make(tmp_path / "outside", {"a": b"x", "b": {"a": b"x", "b": b""}, "c": {}})
    before = identities(root)
    yield [str(root), str(root / "a"), str(root / "b"), "../outside", "../../outside", "a", "..", "."]
    assert identities(root) == before


def test_any_folder_replaces_any_other_exactly(tmp_path, outside):
    rng = random.Random(0)
    for number in range(40):
        entries = random_tree(rng, outside)
        source = make(tmp_path / str(number), entries)
        assert read(copy(source, tmp_path / "out", links="keep")) == entries


def test_no_listing_reaches_outside_whatever_is_at_the_destination(tmp_path, outside):
    rng = random.Random(0)
    paths = [*NAMES * 3, b"a/a", b"a/b", b"b/a", b"b/b", b"../outside/a", b"a/../../outside/d"]
    written = 0
    for number in range(200):
        entries = [
            rng.choice(
                [
                    FolderEntry(path, DIRECTORY, 0o750),
                    FolderEntry(path, FILE, 0o644, 1),
                    FolderEntry(path, FILE, target=rng.choice(paths)),
                    FolderEntry(path, LINK, target=rng.choice(outside).encode()),
                ]
            )
            for path in sorted(rng.sample(paths, rng.randint(1, 3)))
        ]
        meta, data = listing.pack(entries)
        data += b"x" * sum(entry.size for entry in entries)
        out = make(tmp_path / str(number), rng.choice([outside[0], random_tree(rng, outside)]))
        writer = PathWriter("folder", meta, len(data), out, replace=True)
        try:
            writer.write(data)
        except CorruptObjectError:
            continue
        writer.commit()
        written += 1
    assert written > 30
    assert len(os.listdir(tmp_path)) == 201
