"""Folder objects, as they are written to a disk."""

import contextlib
import struct
import tempfile
from pathlib import Path
from unittest import mock

from trionode import values
from trionode.store.copy import Contents
from trionode.tasks.code.folders import CodeFolder
from trionode.values.paths import staging

from .inputs import joined, split


def folder(data):
    """Whatever the listing says, nothing changes outside the destination, to which its old links lead."""
    if not data:
        return
    meta, body = split(data)
    values.decode("folder", meta, body)
    with tempfile.TemporaryDirectory() as outer:
        outside = Path(outer, "outside")
        outside.mkdir()
        (outside / "file").write_text("contents")
        out = Path(outer, "out")
        out.mkdir()
        (out / "sub").symlink_to("../outside")
        (out / "again").symlink_to("../outside/file")
        (out / "old").write_text("contents")
        before = changes(outside)
        with contextlib.suppress(OSError):  # a name that this file system refuses
            writer = values.PathWriter("folder", meta, len(body), out, replace=True)
            writer.write(body)
            writer.commit()
        assert sorted(Path(outer).iterdir()) == [out, outside]
        assert changes(outside) == before
        staging.remove(out)  # TemporaryDirectory would change modes through its links.


def changes(root):
    statuses = {path: path.lstat() for path in [root, *root.iterdir()]}
    return {path: (status.st_ctime_ns, status.st_nlink, status.st_size) for path, status in statuses.items()}


def code(data):
    """A node unpacks ``code=``, and again as after a cleaner. It makes no link, and nothing outside its folder."""
    if not data:
        return
    contents = Contents("folder", *split(data))
    with tempfile.TemporaryDirectory() as outer, mock.patch.object(tempfile, "tempdir", outer):
        code_folder = CodeFolder(bytes(16))
        try:
            with contextlib.suppress(OSError):  # The node then passes the task on.
                code_folder.unpack(contents)
                files = Path(code_folder.unpack(contents).path)
                assert {path.name for path in files.parent.iterdir()} == {"canary", "files", "trionode.lock"}
                assert not any(path.is_symlink() for path in files.rglob("*"))
        finally:
            code_folder.remove()
        assert not list(Path(outer).iterdir())


def folder_samples():
    with tempfile.TemporaryDirectory() as root:
        Path(root, "sub", "empty").mkdir(parents=True)
        Path(root, "sub", "file").write_text("contents")
        Path(root, "old").write_text("contents")
        Path(root, "again").symlink_to("sub/file")
        Path(root, "suc").symlink_to("../outside")  # One bit away from the name of a directory.
        for links in "follow", "keep":
            yield joined(values.open_path(root, links=links))
    first_release = struct.pack("<BQH3s", 2, 0, 3, b"sub") + struct.pack("<BQH8s", 1, 2, 8, b"sub/file")
    yield struct.pack("<BQ", 8, len(first_release)) + first_release + b"hi"
