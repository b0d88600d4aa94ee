"""A folder can be written onto a mounted volume."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.values.paths.support import begin, copy, identity, make, mode, read
from trionode.errors import ConfigError


@pytest.fixture
def mount():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("not applicable: only root on Linux can mount")
    mounted = []

    def mount(path, *how):
        if subprocess.run(["mount", *(how or ["-t", "tmpfs", "-o", "size=1m", "none"]), path]).returncode:
            pytest.skip("not applicable: this machine allows no mounts")
        mounted.append(path)
        return path

    yield mount
    for path in reversed(mounted):
        subprocess.run(["umount", path], check=True)


@pytest.mark.parametrize("bind", [False, True])
def test_a_volume_gets_each_version_and_keeps_what_is_right(tmp_path, mount, bind):
    how = ["--bind", make(tmp_path / "real", {})] if bind else []
    volume = make(mount(make(tmp_path / "volume", {}), *how), {"lost+found": {}})
    copy(make(tmp_path / "old", {"same": {"f": b"1"}, "d": {"f": b"1", "g": b"old"}, "gone": b""}), volume)
    before = identity(volume / "same"), identity(volume / "d/f")
    new = make(tmp_path / "new", {"same": {"f": b"1"}, "d": {"f": b"1", "g": b"new"}, "latest": "d"})
    (new / "d").chmod(0o555)
    new.chmod(0o700)
    live = begin(new, volume)
    assert read(copy(new, volume) / "d") == read(new / "d")
    live.commit()
    assert read(volume) == {"lost+found": {}, **read(new)}
    assert (identity(volume / "same"), identity(volume / "d/f")) == before
    assert (mode(volume) & 0o777, mode(volume / "d")) == (0o700, 0o555)


def test_a_full_volume_keeps_its_old_contents(tmp_path, mount):
    volume = make(mount(make(tmp_path / "volume", {})), {"w": b"old"})
    with pytest.raises(OSError, match=r"space.*volume"):
        copy(make(tmp_path / "new", {"w": b"x" * 2_000_000}), volume)
    assert read(volume) == {"w": b"old"}


@pytest.mark.parametrize("failing", range(4))
def test_versions_never_mix_and_a_failed_move_is_undone(tmp_path, mount, monkeypatch, failing):
    old = {"a": b"old", "b": b"old"}
    volume = make(mount(make(tmp_path / "volume", {})), old)
    moves = iter(range(100))
    rename = Path.rename

    def watched(source, target):
        assert len({path.read_bytes() for path in volume.glob("[ab]")}) <= 1
        if next(moves) == failing:
            raise OSError(errno.EIO, "Input/output error")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", watched)
    with pytest.raises(OSError, match="Input/output"):
        copy(make(tmp_path / "new", {"a": b"new", "b": b"new"}), volume)
    assert read(volume) == old


def test_what_would_harm_a_volume_is_refused(tmp_path, mount):
    source = make(tmp_path / "in", {"f": b"new"})
    out = make(tmp_path / "out", {"a volume": {}, "file": b""})
    make(mount(out / "a volume"), {"mine": b"x"})
    with pytest.raises(ConfigError, match=r"would empty the volume at .*a volume"):
        copy(source, out)
    with pytest.raises(ConfigError, match="name a path inside it"):
        copy(source / "f", out / "a volume")
    with pytest.raises(ConfigError, match="mount its folder"):
        copy(source / "f", mount(out / "file", "--bind", make(tmp_path / "real", b"old")))
    assert read(out) == {"a volume": {"mine": b"x"}, "file": b"old"}
