"""Folders from dicts and back, and their way through a payload."""

import os
import stat
from pathlib import Path

from tests.values.support import stored
from trionode.limits import MiB
from trionode.values import PathWriter, open_path


def make(root, entries):
    """Bytes are a file, a str is a link's target, and a dict is a folder."""
    if isinstance(entries, bytes):
        root.write_bytes(entries)
    elif isinstance(entries, str):
        root.symlink_to(entries)
    else:
        root.mkdir(exist_ok=True)
        for name, entry in entries.items():
            make(root / name, entry)
    return root


def read(root):
    if root.is_symlink():
        return os.readlink(root)
    if root.is_dir():
        return {path.name: read(path) for path in root.iterdir()}
    return root.read_bytes()


def mode(path):
    return stat.S_IMODE(Path(path).lstat().st_mode)


def identity(path):
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns


def begin(source, destination, piece=MiB, **options):
    """A writer that has all the bytes, and has not committed."""
    payload = open_path(source, **options)
    data = stored(payload)
    writer = PathWriter(payload.kind, payload.meta, payload.size, destination, replace=True)
    for start in range(0, len(data), piece):
        writer.write(data[start : start + piece])
    return writer


def copy(source, destination, piece=MiB, **options):
    begin(source, destination, piece, **options).commit()
    return destination
