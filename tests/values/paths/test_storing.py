"""What is taken from a folder: links, further names, exclusions, and files that grow."""

import errno
import os

import pytest

from tests.values.paths.support import copy, make, read
from tests.values.support import stored
from trionode.errors import ConfigError
from trionode.values import decode, open_path
from trionode.values.paths import source_file

ODD_LINKS = {"latest": "step", "gone": "nowhere", "loop": "loop", "null": os.devnull, "below": "step/w/x"}


def test_links_that_lead_to_no_file_stay_links(tmp_path):
    (tmp_path / "elsewhere").write_bytes(b"far")
    source = make(
        tmp_path / "in", {"step": {"w": b"w"}, "near": "step/w", "far": "../elsewhere", **ODD_LINKS}
    )
    assert read(copy(source, tmp_path / "a")) == {
        "step": {"w": b"w"},
        "near": b"w",
        "far": b"far",
        **ODD_LINKS,
    }
    assert read(copy(source, tmp_path / "b", links="keep")) == read(source)


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_one_file_under_several_names_is_stored_once(tmp_path, monkeypatch, has_hard_links):
    def refuse(*args, **options):
        raise OSError(errno.EPERM, "Operation not permitted")

    weights = os.urandom(100_000)
    source = make(tmp_path / "in", {"a": "blobs/x", "blobs": {"x": weights}, "twin": weights})
    os.link(source / "blobs/x", source / "hard")
    payload = open_path(source)
    assert payload.size // len(weights) == 2
    names = ["a", "blobs/x", "hard", "twin"]
    assert decode("folder", payload.meta, stored(payload)) == dict.fromkeys(names, weights)
    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    for _ in range(2):
        out = copy(source, tmp_path / "out")
        assert all(read(out / name) == weights for name in names)
        assert len({(out / name).stat().st_ino for name in names}) == (2 if has_hard_links else 4)


def test_equal_folders_are_equal_bytes_whatever_their_times_and_order(tmp_path):
    entries = {"b": b"1", "a": {"x": b"2", "l": "../b"}, "c": "a"}
    first = open_path(make(tmp_path / "first", entries))
    os.utime(make(tmp_path / "second", dict(reversed(entries.items()))) / "b", (0, 0))
    second = open_path(tmp_path / "second")
    assert (first.meta, stored(first)) == (second.meta, stored(second))


@pytest.mark.parametrize(
    ("globs", "left"),
    [
        (["*.log"], "#x logs/keep sub/logs sub/w"),
        (["logs"], "#x a.log sub/b.log sub/w"),
        (["logs/"], "#x a.log sub/b.log sub/logs sub/w"),
        (["./logs", "/*.log", "#x"], "sub/b.log sub/logs sub/w"),
        (["sub/*", "!sub/w"], "#x a.log logs/keep sub/w"),
        (["sub/**", "!sub/w"], "#x a.log logs/keep sub/w"),
        (["sub/**/", "**/keep"], "#x a.log sub/b.log sub/logs sub/w"),
        (["*", "!*/", "!w"], "sub/w"),
        (["*.log", "!sub/", "logs/", "!**/logs/**"], "#x sub/logs sub/w"),
        (["\\#x ", "[^a].log", "\\*"], "a.log logs/keep sub/logs sub/w"),
    ],
)
def test_exclude_takes_globs(tmp_path, globs, left):
    sub = {"b.log": b"", "logs": b"", "w": b""}
    hidden = {".trionode-0123456789abcdef": b"half"}
    make(tmp_path, {"#x": b"", "a.log": b"", "logs": {"keep": b""}, "sub": sub, **hidden})
    payload = open_path(tmp_path, globs)
    assert sorted(decode("folder", payload.meta, stored(payload))) == left.split()


@pytest.mark.parametrize("glob", ["run/key", "./run/key", "~/run/key", "{}/run/key", "!run/key"])
def test_a_glob_that_starts_with_the_folders_own_path_is_refused(tmp_path, monkeypatch, glob):
    make(tmp_path, {"run": {"key": b"private"}})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ConfigError, match=r"own path.* as '!?/key'"):
        open_path("run", [glob.format(tmp_path)])


def test_a_glob_may_name_an_entry_that_is_called_as_the_folder_is(tmp_path, monkeypatch):
    make(tmp_path, {"run": {"key": b"", "run": {"key": b""}}})
    monkeypatch.chdir(tmp_path)
    payload = open_path("run", ["run/key"])
    assert list(decode("folder", payload.meta, stored(payload))) == ["key"]
    payload = open_path(".", ["./absent", "./run/run/"])
    assert list(decode("folder", payload.meta, stored(payload))) == ["run/key"]


def test_bad_options_are_refused(tmp_path):
    with pytest.raises(TypeError, match=r"exclude=\['\*.log'\]"):
        open_path(tmp_path, "*.log")
    for glob in "", ".", "../x":
        with pytest.raises(ConfigError, match="can match nothing"):
            open_path(tmp_path, [glob])
    with pytest.raises(ConfigError, match="'follow' or 'keep'"):
        open_path(tmp_path, links="copy")


def read_around(path, read_first, change):
    payload = open_path(path)
    data = memoryview(bytearray(payload.size))
    payload.read_into(0, data[:read_first])
    with open(path, "r+b") as file:
        change(file)
    payload.read_into(read_first, data[read_first:])
    return data


def append(file):
    file.seek(0, os.SEEK_END)
    file.write(b"more")


@pytest.mark.parametrize(("size", "read_first"), [(0, 0), (5, 0), (5, 2), (2_000_000, 1_500_000)])
def test_a_file_that_grows_is_stored_as_first_seen(tmp_path, size, read_first):
    data = os.urandom(size)
    assert read_around(make(tmp_path / "log", data), read_first, append) == data


@pytest.mark.parametrize(("read_first", "where"), [(0, 0), (0, 9_999), (6_000, 5_000)])
def test_a_file_that_grows_and_is_rewritten_is_an_error(tmp_path, read_first, where):
    def change(file):
        file.seek(where)
        file.write(b"x")
        append(file)

    with pytest.raises(ConfigError, match="changed"):
        read_around(make(tmp_path / "db", bytes(10_000)), read_first, change)


def test_a_file_that_was_long_idle_may_not_change_at_all(tmp_path, monkeypatch):
    monkeypatch.setattr(source_file, "_IDLE_SECONDS", -1)
    assert read_around(make(tmp_path / "log", b"old"), 0, lambda file: None) == b"old"
    with pytest.raises(ConfigError, match="changed"):
        read_around(tmp_path / "log", 0, append)
