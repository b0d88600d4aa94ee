"""``get``, to local paths."""

import errno
import io
import tempfile

import pytest
from fsspec.callbacks import Callback

from tests.values.paths.support import make, mode, read
from trionode.integrations.fsspec import download
from trionode.integrations.fsspec.source import FileSource


def test_a_private_file_stays_private(fs, node, tmp_path):
    run = make(tmp_path / "run", {"sub": {"key": b"private"}})
    (run / "sub/key").chmod(0o600)
    node.put_path(run, name="d/folder")
    node.put_path(run / "sub/key", name="d/key")
    fs.get("d", str(tmp_path / "got"), recursive=True)
    assert read(tmp_path / "got") == {"folder": {"sub": {"key": b"private"}}, "key": b"private"}
    assert mode(tmp_path / "got/key") == mode(tmp_path / "got/folder/sub/key") == 0o600


def test_a_download_that_fails_midway_leaves_the_old_file(fs, put_folder, tmp_path, monkeypatch):
    put_folder("folder", {"file": b"new and long"})
    make(tmp_path, {"file": b"old"})

    def read_first_piece(source, start, end):
        if start:
            raise OSError(errno.EIO, "lost")
        return b"new "

    monkeypatch.setattr(download, "_PIECE_BYTES", 4)
    monkeypatch.setattr(FileSource, "read", read_first_piece)
    with pytest.raises(OSError, match="lost"):
        fs.get_file("folder/file", tmp_path / "file")
    assert read(tmp_path) == {"file": b"old"}


@pytest.mark.parametrize("path", ["file", "folder/file"])
def test_a_download_reaches_links_and_files_that_are_open(fs, put_folder, tmp_path, path):
    put_folder("folder", {"file": b"new"})
    fs.pipe_file("file", b"new")
    make(tmp_path, {"target": b"old", "link": "target"})
    callback = Callback()
    fs.get_file(path, tmp_path / "link", callback=callback)
    assert read(tmp_path) == {"target": b"new", "link": "target"}
    assert callback.value == callback.size == 3
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        fs.get(path, file.name)
        assert file.read() == b"new"
    stream = io.BytesIO()
    fs.get_file(path, stream)
    assert stream.getvalue() == b"new"


@pytest.mark.parametrize("source", ["file", "fi*", "dir", "folder"])
def test_a_top_level_path_goes_inside_a_directory_as_any_other_does(fs, put_folder, tmp_path, source):
    fs.pipe({"file": b"new", "dir/inner": b"new", "target/inner": b"old"})
    put_folder("folder", {"inner": b"new"})
    make(tmp_path, {"inner": b"old"})
    arrived = "file" if source.startswith("fi") else f"{source}/inner"
    fs.get(source, tmp_path, recursive=True)
    assert ((tmp_path / "inner").read_bytes(), (tmp_path / arrived).read_bytes()) == (b"old", b"new")
    fs.mv(source, "target", recursive=True)
    assert fs.cat("target", recursive=True, on_error="omit") == {
        "target/inner": b"old",
        f"target/{arrived}": b"new",
    }
