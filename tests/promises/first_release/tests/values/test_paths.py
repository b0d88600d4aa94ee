import os
import stat

import numpy as np
import pytest

from tests.values.support import sessions
from trionode import ConfigError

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


def copy(source, destination, *, replace=False):
    node = sessions[True]
    node.get_path(node.put_path(source), destination, replace=replace)


@pytest.mark.parametrize("part", [".", "a/hollow", "a/data", "empty", "run", "link"])
def test_a_path_comes_back_the_same(folder, tmp_path, part):
    destination = tmp_path / "new/parents" / ("n" * 255)
    copy(folder / part, destination)
    assert snapshot(destination) == snapshot(folder / part)
    assert list(destination.parent.iterdir()) == [destination]


def test_the_umask_is_honoured(folder, tmp_path):
    previous = os.umask(0o027)
    try:
        copy(folder, tmp_path / "out")
    finally:
        os.umask(previous)
    modes = [stat.S_IMODE((tmp_path / "out" / name).stat().st_mode) for name in (".", "a", "run", "empty")]
    assert modes == [0o750, 0o750, 0o750, 0o640]


@pytest.mark.parametrize("old", ["a", "run"])
@pytest.mark.parametrize("new", [".", "link"])
def test_a_path_is_replaced_only_when_asked(folder, tmp_path, old, new):
    out = tmp_path / "out"
    copy(folder / old, out)
    with pytest.raises(FileExistsError):
        copy(folder / new, out)
    copy(folder / new, out, replace=True)
    assert snapshot(out) == snapshot(folder / new)
    assert sorted(tmp_path.iterdir()) == [out, folder]


def test_replacing_a_link_leaves_its_target_alone(folder, tmp_path):
    before = snapshot(folder)
    (tmp_path / "out").symlink_to(folder)
    copy(folder / "a", tmp_path / "out", replace=True)
    assert snapshot(folder) == before


@pytest.mark.parametrize("writable", [False, True])
def test_files_and_folders_decode_to_views(node, folder, writable):
    def get(path):
        return node.get(node.put_path(path), copy=writable)

    files = get(folder)
    assert files == {str(path): file[0] for path, file in snapshot(folder).items() if file}
    assert get(folder / "run") == b"#!/bin/sh"
    assert get(folder / "run").readonly == files["run"].readonly == (not writable)


def test_a_pipe_is_refused_by_name(node, folder):
    os.mkfifo(folder / "a/culprit")
    with pytest.raises(ConfigError, match="pipe") as caught:
        node.put_path(folder)
    assert "a/culprit" in str(caught.value)


def test_a_missing_file_is_the_systems_error(node, folder):
    for missing in folder / "missing", "":
        with pytest.raises(FileNotFoundError):
            node.put_path(missing)


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs /proc")
def test_a_file_whose_size_lies_is_an_error(node):
    with pytest.raises(ConfigError, match="size"):
        node.put_path("/proc/self/status")


def test_a_pipe_or_the_working_directory_is_never_replaced(node, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    for path in "pipe", ".":
        with pytest.raises(ConfigError):
            node.get_path(node.put(b""), path, replace=True)


def test_other_kinds_cannot_be_written(node, tmp_path):
    with pytest.raises(TypeError, match="array"):
        node.get_path(node.put(np.zeros(1)), tmp_path / "out")


def test_many_small_files_arrive(tmp_path):
    files = {f"{n % 3}/{n}": bytes([n % 256]) * (n % 40) for n in range(500)}
    for name, data in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(data)
    (tmp_path / "in/2/z/empty").mkdir(parents=True)
    copy(tmp_path / "in", tmp_path / "out")
    assert {name: (tmp_path / "out" / name).read_bytes() for name in files} == files
    assert (tmp_path / "out/2/z/empty").is_dir()
