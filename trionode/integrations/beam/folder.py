"""Gives a relative path the meaning that it has in the driver, or warns that it cannot."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apache_beam.io.filesystems import FileSystems

_log = logging.getLogger("trionode")

_warned_run: str | None = None  # Each run gets one warning, and a worker has one run at a time.


@dataclass(frozen=True)
class Folder:
    """The driver's working folder. The same path may be another folder on another machine, or in a container."""

    path: str
    identity: tuple[str, int, int]


def working_folder() -> Folder | None:
    """None if it has been deleted or cannot be read, which only a pipeline with a relative path would mind."""
    try:
        path = os.getcwd()
        return Folder(path, _identity(path))
    except OSError:
        return None


@contextmanager
def working_in(folder: Folder | None, run_id: str) -> Iterator[None]:
    """For the body of a task. The worker itself goes back to its own folder when the task ends."""
    if _enter(folder) or run_id == _warned_run:
        yield
        return
    # Each of Beam's sources and sinks asks this function which file system has a path.
    find = FileSystems.get_filesystem

    def find_and_warn(path: str) -> Any:
        global _warned_run
        if run_id != _warned_run and not os.path.isabs(path) and not FileSystems.get_scheme(path):
            _warned_run = run_id
            _log.warning(
                "the relative path %r means %s on %s, whose workers cannot reach the driver's working folder. "
                "Give a URL, or an absolute path on storage that every node shares",
                path,
                os.path.abspath(path),
                socket.gethostname(),
            )
        return find(path)

    FileSystems.get_filesystem = staticmethod(find_and_warn)
    try:
        yield
    finally:
        FileSystems.get_filesystem = staticmethod(find)


def _enter(folder: Folder | None) -> bool:
    with suppress(OSError):
        if folder is not None and _identity(folder.path) == folder.identity:
            os.chdir(folder.path)
            return True
    return False


def _identity(path: str) -> tuple[str, int, int]:
    status = os.stat(path)
    return _machine(), status.st_dev, status.st_ino


def _machine() -> str:
    """Machines made from one image can share a host name and inode numbers, but not Linux's boot id."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return socket.gethostname()
