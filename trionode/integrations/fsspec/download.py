"""Saves one file to a local path, all or nothing, and with no rights that it did not have."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress

from ... import Progress
from .source import FileSource
from .tree import Tree

_PIECE_BYTES = 16 * 1024 * 1024


def is_made_to_receive(path: str) -> bool:
    """Whether it is a device, a pipe, or an empty file such as ``NamedTemporaryFile`` makes.

    Whoever made one may have it open, so it is written in place. It has nothing to lose.
    """
    return os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path))


def download(tree: Tree, source: FileSource, path: str, report: Callable[[int], None]) -> None:
    """``report`` is told how many bytes are done."""
    place = source.place
    assert place.ref is not None
    path = os.path.realpath(path)  # A link stays, as with any other file system's ``get``.
    if place.is_in_folder:
        _save_privately(source, path, report)
        return

    def report_progress(progress: Progress) -> None:
        report(progress.done_bytes)

    tree.client.get_path(place.ref, path, replace=True, progress=report_progress)


def _save_privately(source: FileSource, path: str, report: Callable[[int], None]) -> None:
    """A session does not tell the mode of a folder's file. It may be a private key, so only its owner gets it."""
    directory = os.path.dirname(path)
    os.makedirs(directory, exist_ok=True)
    descriptor, hidden = tempfile.mkstemp(prefix=".trionode-get-", dir=directory)
    try:
        with open(descriptor, "wb") as file:
            for start in range(0, source.place.size, _PIECE_BYTES):
                file.write(source.read(start, start + _PIECE_BYTES))
                report(file.tell())
        os.replace(hidden, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(hidden)
        if isinstance(error, OSError) and error.filename is None:
            error.filename = path
        raise
