"""What was written to a path is whole or absent, whenever the power goes."""

import errno
import fcntl
import os
import shutil
import struct
import subprocess
import sys

import pytest

from tests.values.support import stored
from trionode.values import PathWriter, open_path
from trionode.values.paths import durable

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="not applicable: uses Linux's calls")

_EXT4_IOC_SHUTDOWN = 0x8004587D
_WITHOUT_FLUSHING = 2


def make(path, files, text):
    """A folder of so many files or, for None, one file."""
    if files is None:
        path.write_text(text)
        return path
    (path / "inner").mkdir(parents=True)
    for number in range(files):
        (path / "inner" / str(number)).write_text(text)
    return path


def contents(root):
    return {path.relative_to(root): path.is_file() and path.read_text() for path in [root, *root.rglob("*")]}


def save(source, destination):
    payload = open_path(source)
    writer = PathWriter(payload.kind, payload.meta, payload.size, destination, replace=True)
    writer.write(stored(payload))
    writer.commit()


@pytest.fixture
def disk(tmp_path):
    """A real ext4, and a function that drops all that it has not synced and mounts it again."""
    image, root = tmp_path / "image", tmp_path / "disk"
    root.mkdir()
    mount = ["mount", "-o", "loop,noauto_da_alloc", image, root]
    if os.geteuid() or not shutil.which("mkfs.ext4"):
        pytest.skip("not applicable: only root can mount a disk, and it takes mkfs.ext4")
    subprocess.run(["mkfs.ext4", "-q", image, "16M"], check=True, capture_output=True)
    if subprocess.run(mount).returncode:
        pytest.skip("not applicable: this machine has no loop devices")

    def cut_power():
        descriptor = os.open(root, os.O_RDONLY)
        fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, struct.pack("I", _WITHOUT_FLUSHING))
        os.close(descriptor)
        subprocess.run(["umount", root], check=True)
        subprocess.run(mount, check=True)

    yield root, cut_power
    subprocess.run(["umount", root], check=True)


@linux_only
@pytest.mark.parametrize("files", [None, 3, 300])
def test_what_was_saved_is_there_after_a_power_cut(disk, tmp_path, files):
    root, cut_power = disk
    for version in "first", "second":
        source = make(tmp_path / version, files, version)
        save(source, root / "new/parents/out")
        cut_power()
        assert contents(root / "new/parents/out") == contents(source)


@linux_only
@pytest.mark.parametrize("old_files", [None, 3])
def test_a_replaced_path_is_never_empty(tmp_path, monkeypatch, old_files):
    out = make(tmp_path / "out", old_files, "old")
    rename = os.rename

    def watched(source, target):
        rename(source, target)
        assert out.exists()

    monkeypatch.setattr(os, "rename", watched)
    save(make(tmp_path / "new", 2, "new"), out)
    assert contents(out) == contents(tmp_path / "new")
    assert sorted(os.listdir(tmp_path)) == ["new", "out"]


def test_a_folder_is_replaced_where_paths_cannot_be_exchanged(tmp_path, monkeypatch):
    monkeypatch.setattr(durable, "exchange", lambda first, second: False)
    save(make(tmp_path / "new", 2, "new"), make(tmp_path / "out", 3, "old"))
    assert contents(tmp_path / "out") == contents(tmp_path / "new")
    assert sorted(os.listdir(tmp_path)) == ["new", "out"]


@pytest.mark.parametrize("files", [None, 3])
def test_a_failed_sync_leaves_the_old_contents(tmp_path, monkeypatch, files):
    def failing(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    out = make(tmp_path / "out", files, "old")
    before = contents(out)
    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(OSError, match=r"Input/output error.*out"):
        save(make(tmp_path / "new", files, "new"), out)
    assert contents(out) == before
    assert sorted(os.listdir(tmp_path)) == ["new", "out"]


@linux_only
def test_many_files_are_not_synced_one_by_one(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    save(make(tmp_path / "new", 300, "new"), tmp_path / "out")
    assert len(synced) == 1
