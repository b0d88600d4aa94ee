import errno
import os
import stat

import pytest

from tests.values.support import stored
from trionode import limits
from trionode.errors import ConfigError, CorruptObjectError, LimitError
from trionode.values import PathWriter, decode, open_path
from trionode.values.paths import listing
from trionode.values.paths.listing import DIRECTORY, FILE, FolderEntry

ODD_NAMES = [os.fsdecode(b"\xff\xfe"), "new\nline", "back\\slash", " ", "...", "n" * 255]


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "source"
    (root / "a/hollow").mkdir(parents=True)
    (root / "a/data").write_bytes(bytes(range(256)) * 9)
    (root / "empty").touch()
    (root / "run").write_text("#!/bin/sh")
    (root / "run").chmod(0o755)
    (root / "link").symlink_to("a/data")
    for name in ODD_NAMES:
        (root / name).write_bytes(os.fsencode(name))
    return root


def snapshot(root):
    paths = [root, *root.rglob("*")]
    return {p.relative_to(root): p.is_file() and (p.read_bytes(), p.stat().st_mode & 0o100) for p in paths}


def copy(source, destination, *, block=limits.BLOCK_BYTES, replace=False):
    payload = open_path(source)
    data = stored(payload, block)
    writer = PathWriter(payload.kind, payload.meta, payload.size, destination, replace=replace)
    for offset in range(0, len(data), block):
        writer.write(data[offset : offset + block])
    writer.commit()
    writer.abort()


@pytest.mark.parametrize("block", [1, 7, 256, limits.BLOCK_BYTES])
@pytest.mark.parametrize("part", [".", "a/hollow", "a/data", "empty", "run", "link"])
def test_a_path_comes_back_the_same_whatever_the_block_size(folder, tmp_path, part, block):
    destination = tmp_path / "new/parents" / ("n" * 255)
    copy(folder / part, destination, block=block)
    assert snapshot(destination) == snapshot(folder / part)
    assert list(destination.parent.iterdir()) == [destination]


@pytest.mark.parametrize("writable", [False, True])
def test_files_and_folders_decode_to_views(folder, writable):
    def get(path):
        payload = open_path(path)
        return decode(payload.kind, payload.meta, stored(payload), copy=writable)

    files = get(folder)
    assert files == {str(path): file[0] for path, file in snapshot(folder).items() if file}
    assert get(folder / "run") == b"#!/bin/sh"
    assert get(folder / "run").readonly == files["run"].readonly == (not writable)


def test_the_umask_is_honoured(folder, tmp_path):
    previous = os.umask(0o027)
    try:
        copy(folder, tmp_path / "out")
    finally:
        os.umask(previous)
    modes = [stat.S_IMODE((tmp_path / "out" / name).stat().st_mode) for name in (".", "a", "run", "empty")]
    assert modes == [0o750, 0o750, 0o750, 0o640]


def test_a_pipe_is_refused_by_name_unless_it_is_excluded(folder):
    os.mkfifo(folder / "a/culprit")
    with pytest.raises(ConfigError, match=r"a/culprit.*pipe.*exclude"):
        open_path(folder)
    open_path(folder, ["culprit"])


@pytest.mark.parametrize(("target", "error"), [("self", ConfigError), ("gone", FileNotFoundError)])
def test_the_path_itself_must_lead_somewhere(tmp_path, target, error):
    (tmp_path / "self").symlink_to(target)
    with pytest.raises(error, match="self"):
        open_path(tmp_path / "self", links="keep")


def test_a_missing_or_unreadable_file_is_the_systems_error(folder, monkeypatch):
    for missing in folder / "missing", "":
        with pytest.raises(FileNotFoundError):
            open_path(missing)

    def refuse(path, flags):  # permissions do not stop root
        raise PermissionError(errno.EACCES, "Permission denied", path)

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="run"):
        patch.setattr(os, "open", refuse)
        open_path(folder / "run")


@pytest.mark.parametrize("read_first", [0, 2])
@pytest.mark.parametrize("new", [b"longer than it was", b"abc", b"SAME"])
def test_a_file_that_changes_while_it_is_read_is_an_error(tmp_path, new, read_first):
    path = tmp_path / "log"
    path.write_bytes(b"same")
    os.utime(path, (0, 0))
    payload = open_path(path)
    payload.read_into(0, memoryview(bytearray(read_first)))
    path.write_bytes(new)
    with pytest.raises(ConfigError, match="log' changed"):
        payload.read_into(read_first, memoryview(bytearray(4 - read_first)))


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs /proc")
def test_a_file_whose_size_lies_is_an_error():
    with pytest.raises(ConfigError, match="size"):
        stored(open_path("/proc/self/status"))


def test_a_path_is_read_in_order_even_without_readv(folder, monkeypatch):
    expected = stored(open_path(folder))
    monkeypatch.delattr(os, "readv")
    assert stored(open_path(folder), 100) == expected
    with pytest.raises(ValueError, match="in order"):
        open_path(folder).read_into(1, memoryview(bytearray(1)))


def test_a_folder_may_have_only_so_many_entries(folder, monkeypatch):
    monkeypatch.setattr(limits, "FOLDER_ENTRIES", len(snapshot(folder)) - 1)
    open_path(folder)
    (folder / "a/hollow/one more").touch()
    with pytest.raises(LimitError):
        open_path(folder)


@pytest.mark.parametrize("old", ["a", "run"])
@pytest.mark.parametrize("new", [".", "link"])
def test_a_path_is_replaced_only_when_asked(folder, tmp_path, old, new):
    out = tmp_path / "out"
    copy(folder / old, out)
    with pytest.raises(FileExistsError):
        PathWriter("bytes", b"", 0, out, replace=False)
    copy(folder / new, out, replace=True)
    assert snapshot(out) == snapshot(folder / new)
    assert sorted(tmp_path.iterdir()) == [out, folder]


def test_a_path_that_appears_meanwhile_is_not_overwritten(tmp_path):
    writer = PathWriter("bytes", b"", 0, tmp_path / "out", replace=False)
    (tmp_path / "out").write_text("theirs")
    with pytest.raises(FileExistsError):
        writer.commit()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_replacing_a_link_leaves_its_target_alone(folder, tmp_path):
    before = snapshot(folder)
    (tmp_path / "out").symlink_to(folder)
    copy(folder / "a", tmp_path / "out", replace=True)
    assert snapshot(folder) == before


def test_a_pipe_or_the_working_directory_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    for path in "pipe", ".":
        with pytest.raises(ConfigError):
            PathWriter("bytes", b"", 0, path, replace=True)


@pytest.mark.parametrize("ending", ["abort", "short", "long", "disk full"])
def test_an_unfinished_write_leaves_nothing(folder, tmp_path, monkeypatch, ending):
    def full(descriptor, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    payload = open_path(folder)
    writer = PathWriter(payload.kind, payload.meta, payload.size, tmp_path / "new/out", replace=False)
    writer.write(stored(payload)[:-1])
    if ending == "abort":
        writer.abort()
    elif ending == "disk full":
        with monkeypatch.context() as patch, pytest.raises(OSError, match="new/out"):
            patch.setattr(os, "write", full)
            writer.write(b"1")
    else:
        with pytest.raises(CorruptObjectError):
            writer.commit() if ending == "short" else writer.write(b"12")
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    "path", ["../x", "{tmp}/x", "d/../../x", "..", "d/..", "d/.", "", "d/", "d//x", "x\0", "d", "f/x", "e/x"]
)
def test_a_listing_cannot_reach_outside_or_contradict_itself(tmp_path, path):
    entry = FolderEntry(os.fsencode(path.format(tmp=tmp_path)), FILE)
    meta, data = listing.pack([FolderEntry(b"d", DIRECTORY), FolderEntry(b"f", FILE), entry])
    with pytest.raises(CorruptObjectError):
        PathWriter("folder", meta, len(data), tmp_path / "out", replace=False).write(data)
    assert not list(tmp_path.iterdir())


def test_other_kinds_cannot_be_written(tmp_path):
    with pytest.raises(TypeError, match="array"):
        PathWriter("array", b"", 0, tmp_path / "out", replace=False)


@pytest.mark.parametrize("piece", [7, 5000, 1 << 20])
def test_many_small_files_arrive_whatever_the_pieces(tmp_path, piece):
    files = {f"{n % 3}/{n}": bytes([n % 256]) * (n % 40) for n in range(500)}
    for name, data in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(data)
    (tmp_path / "in/2/z/empty").mkdir(parents=True)
    payload = open_path(tmp_path / "in")
    payload.read_into(0, data := memoryview(bytearray(payload.size)))
    writer = PathWriter(payload.kind, payload.meta, payload.size, tmp_path / "out", replace=False)
    for start in range(0, len(data), piece):
        writer.write(data[start : start + piece])
    writer.commit()
    assert {name: (tmp_path / "out" / name).read_bytes() for name in files} == files
    assert (tmp_path / "out/2/z/empty").is_dir()
