"""Names and the files of folder objects, as one tree."""

import errno
import random
import unicodedata

import fsspec
import numpy as np
import pytest

import trionode
from tests.test_public_surface import parameters
from trionode.integrations import fsspec as integration
from trionode.integrations.fsspec import folders

RUN = {"config.json": b"{}", "step-1/a.bin": b"aaa", "step-1/deep/b.bin": b"bbbb", "step-1.log": b""}


def test_the_promised_names(fs):
    assert integration.__all__ == ["TrionodeFileSystem"]
    assert type(fs) is integration.TrionodeFileSystem
    assert parameters(integration.TrionodeFileSystem.__init__) == "node=None, **options"


def test_listings_agree_with_a_local_copy_of_the_tree(fs, node, put_folder, tmp_path):
    local = fsspec.filesystem("file", auto_mkdir=True)
    put_folder("top/runs/7", RUN)
    files = {f"top/runs/7/{key}": data for key, data in RUN.items()}
    for name in "top/runs/70", "top/runs.txt", "top/x/y/z":
        node.put(name.encode(), name=name)
        files[name] = name.encode()
    for path, data in files.items():
        local.pipe_file(str(tmp_path / path), data)

    def summary(details, prefix=""):
        return sorted(
            (one["name"].removeprefix(prefix), one["type"] == "file" and one["size"]) for one in details
        )

    prefix = f"{tmp_path}/"
    for whole in local.find(tmp_path / "top", withdirs=True):
        path = whole.removeprefix(prefix)
        assert summary([fs.info(path)]) == summary([local.info(whole)], prefix)
        assert summary(fs.ls(path)) == summary(local.ls(whole, detail=True), prefix)
        for depth in 1, 2, None:
            expected = local.find(whole, depth, withdirs=True)
            assert fs.find(path, depth, withdirs=True) == [one.removeprefix(prefix) for one in expected]
    assert fs.cat("top", recursive=True, on_error="omit") == files
    assert fs.glob("top/**/*.bin") == ["top/runs/7/step-1/a.bin", "top/runs/7/step-1/deep/b.bin"]
    assert fs.ls("", detail=False) == ["top"]
    for path in "top/run", "top/runs/7/step", "top/runs/70/x", "top/" + "x" * 2000:
        assert not fs.exists(path)
        with pytest.raises(FileNotFoundError):
            fs.ls(path)


def test_a_change_by_someone_else_shows_at_once(fs, node, put_folder):
    put_folder("d/run", {"a": b"1"})
    assert fs.find("d") == ["d/run/a"]
    key = fs.ukey("d/run/a")
    put_folder("d/run", {"a": b"2", "b": b""})
    node.put(b"", name="d/new")
    assert fs.find("d") == ["d/new", "d/run/a", "d/run/b"]
    assert fs.cat_file("d/run/a") == b"2"
    assert fs.ukey("d/run/a") != key


def test_only_the_latest_folders_are_remembered(fs, put_folder, monkeypatch):
    monkeypatch.setattr(folders, "_REMEMBERED_FILES", 2 * len(RUN) + 1)
    ids = []
    for name in "abc":
        ids.append(put_folder(name, RUN))
        assert len(fs.find(name)) == len(RUN)
    assert list(folders._indexes) == ids[1:]


def test_a_name_below_a_name(fs, node, put_folder):
    put_folder("run", RUN)
    for name in "run/config.json", "run/step-1", "model", "model/card":
        node.put(b"named", name=name)
    assert fs.find("run") == ["run/config.json", "run/step-1", "run/step-1.log"]
    assert fs.cat_file("run/config.json") == b"named"
    assert not fs.exists("run/step-1/a.bin")
    assert [(one["name"], one["type"]) for one in fs.ls("")][:2] == [
        ("model", "directory"),
        ("model", "file"),
    ]
    assert fs.find("model") == ["model", "model/card"]
    fs.mv("run", "moved")
    assert [row.name for row in node.ls("mov")] == ["moved", "moved/config.json", "moved/step-1"]
    assert node.ls("run") == []


def test_paths_are_tidied_and_names_that_no_path_reaches_are_left_alone(fs, node):
    odd = ["/d/x", "d/", "d/../x", "d//x"]
    for name in odd:
        node.put(b"", name=name)
    decomposed = unicodedata.normalize("NFD", "d/été")
    fs.pipe_file(f"trionode:///./{decomposed}//a/../file", b"x")
    assert fs.find("") == ["d/été/file"]
    assert fs.ls(decomposed, detail=False) == [f"{decomposed}/file"]
    fs.rm("d", recursive=True)
    assert [row.name for row in node.ls()] == odd


@pytest.mark.parametrize(
    ("value", "what"),
    [(np.ones(3), "an array"), ({"a": 1}, "plain data"), (random.Random, "a pickled value")],
)
def test_a_value_is_listed_and_moved_but_cannot_be_opened(fs, node, value, what):
    node.put(value, name="old")
    fs.mv("old", "new")
    stored = node.stat("new")
    assert fs.ls("") == [
        {"name": "new", "type": "file", "size": stored.size, "id": stored.id, "kind": stored.kind}
    ]
    for mode in "rb", "ab":
        with pytest.raises(OSError, match=rf"is {what}, not a file.*get\('new'\)") as caught:
            fs.open("new", mode)
        assert caught.value.errno == errno.EINVAL


def test_errors_are_of_the_usual_kinds_and_change_nothing(fs, node, put_folder):
    put_folder("run", RUN)
    fs.pipe({"d/file": b"x", "other": b"y"})
    before = node.ls()
    for kind, call in [
        (FileNotFoundError, lambda: fs.open("missing")),
        (FileNotFoundError, lambda: fs.rm(["other", "missing"])),
        (FileNotFoundError, lambda: fs.mv("missing", "other")),
        (IsADirectoryError, lambda: fs.open("d")),
        (IsADirectoryError, lambda: fs.open("run/step-1")),
        (IsADirectoryError, lambda: fs.open("d", "wb")),
        (IsADirectoryError, lambda: fs.pipe_file("run", b"")),
        (IsADirectoryError, lambda: fs.pipe_file("", b"")),
        (IsADirectoryError, lambda: fs.rm("run")),
        (NotADirectoryError, lambda: fs.open("d/file/below", "wb")),
        (NotADirectoryError, lambda: fs.mkdir("d/file/below")),
        (FileExistsError, lambda: fs.makedirs("d")),
        (FileExistsError, lambda: fs.makedirs("d/file", exist_ok=True)),
        (PermissionError, lambda: fs.open("run/config.json", "wb")),
        (PermissionError, lambda: fs.cp("other", "run/new")),
        (PermissionError, lambda: fs.rm(["other", "run/config.json"])),
        (PermissionError, lambda: fs.rm("run", recursive=True, maxdepth=1)),
        (PermissionError, lambda: fs.mv(["other", "run/config.json"], "d/")),
        (OSError, lambda: fs.rmdir("d")),
        (OSError, lambda: fs.pipe_file("x" * 2000, b"")),
        (NotImplementedError, lambda: fs.open("other", "r+b")),
    ]:
        with pytest.raises(kind) as caught:
            call()
        assert not isinstance(caught.value, trionode.TrionodeError)
    fs.makedirs("run/step-1", exist_ok=True)
    fs.mkdir("empty/deeper")
    assert node.ls() == before


def test_copies_and_moves_give_the_same_objects_new_names(fs, node, put_folder):
    ids = [node.put(b"x", name="d/file").id, put_folder("d/run", RUN)]
    fs.cp("d", "copy", recursive=True)
    fs.mv("d", "moved")
    assert {row.name: row.id for row in node.ls()} == {
        f"{top}/{name}": id
        for top in ("copy", "moved")
        for name, id in zip(("file", "run"), ids, strict=True)
    }


def test_files_are_copied_out_of_a_folder_object(fs, put_folder):
    put_folder("run", RUN)
    fs.pipe_file("merged/mine", b"mine")
    fs.cp("run/", "merged", recursive=True)
    expected = {f"merged/{key}": data for key, data in RUN.items()} | {"merged/mine": b"mine"}
    assert fs.cat(fs.find("merged")) == expected


def test_a_move_onto_its_own_sources_loses_nothing(fs):
    fs.pipe({"d/a": b"a", "d/b": b"b"})
    fs.mv("d/a", "trionode://d/a")
    fs.mv("d/a", "d/")
    fs.mv(["d/a", "d/b"], ["d/b", "d/a"])
    fs.mv("d", "d/inner")
    assert fs.cat(fs.find("")) == {"d/inner/a": b"b", "d/inner/b": b"a"}


def test_removal_by_glob_and_by_depth(fs, put_folder):
    put_folder("d/run", RUN)
    fs.pipe({"d/a": b"", "d/sub/b": b"", "d2/a": b"", "d2/sub/b": b""})
    fs.rm("d/**", recursive=True)
    fs.rm("d2", recursive=True, maxdepth=1)
    assert fs.find("") == ["d2/sub/b"]


def test_a_missing_path_says_what_may_be_wrong(fs, put_folder):
    put_folder("run", {"step/w": b"w"})
    assert list(fs.walk("absent")) == []
    for method in fs.ls, fs.open:
        with pytest.raises(FileNotFoundError, match=r"'run' has no such file.*links to directories"):
            method("run/latest/w")
        with pytest.raises(FileNotFoundError, match="option node="):
            method("trionode://b:7470/run")
