"""Permissions are kept, and never widened."""

import os

import pytest

from tests.values.paths.support import begin, copy, make, mode, read
from trionode.values import PathWriter

MODES = {"key": 0o600, "run": 0o755, "fixed": 0o444, "d/f": 0o640, "d": 0o550, "drop": 0o1755, ".": 0o510}


def with_modes(root, text):
    make(root, {"key": text, "run": text, "fixed": text, "d": {"f": text}, "drop": {}})
    for name, bits in MODES.items():
        (root / name).chmod(bits)
    return root


def test_modes_are_kept_and_a_read_only_folder_can_be_replaced(user_path):
    for version in "first", "second":
        source = with_modes(user_path / version, version.encode())
        out = copy(source, user_path / "out")
        assert {name: mode(out / name) for name in MODES} == MODES
        assert read(out) == read(source)
    assert sorted(os.listdir(user_path)) == ["first", "out", "second"]
    assert mode(copy(source / "key", user_path / "key")) == 0o600


def test_others_get_no_more_while_it_is_written(user_path):
    writer = begin(with_modes(user_path / "in", b"x"), user_path / "out")
    hidden, lock = sorted(user_path.glob(".trionode-*"))
    assert not any(mode(hidden / name) & 0o077 & ~bits for name, bits in MODES.items())
    assert mode(lock) == 0o600
    writer.abort()


def test_setuid_and_setgid_are_dropped(tmp_path):
    source = make(tmp_path / "in", {"tool": b"x"})
    (source / "tool").chmod(0o6755)
    source.chmod(0o2755)
    assert mode(copy(source, tmp_path / "out")) == mode(tmp_path / "out/tool") == 0o755
    assert mode(copy(source / "tool", tmp_path / "tool")) == 0o755


@pytest.mark.parametrize(("kind", "meta"), [("bytes", b""), ("file", b"\0")])
def test_what_has_no_mode_leaves_a_private_file_private(tmp_path, kind, meta):
    make(tmp_path / "key", b"old").chmod(0o600)
    writer = PathWriter(kind, meta, 3, tmp_path / "key", replace=True)
    writer.write(b"new")
    writer.commit()
    assert (read(tmp_path / "key"), mode(tmp_path / "key")) == (b"new", 0o600)


@pytest.mark.parametrize("name", [".", "d", "d/f"])
def test_a_change_of_mode_alone_arrives(tmp_path, name):
    source = make(tmp_path / "in", {"d": {"f": b"x"}})
    copy(source, tmp_path / "out")
    (source / name).chmod(0o700)
    assert mode(copy(source, tmp_path / "out") / name) == 0o700
