"""Keeps a pipeline's output from being lost with a node's copy of ``--trionode_code``."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from apache_beam.io.localfilesystem import LocalFileSystem

from ...errors import ConfigError

_log = logging.getLogger("trionode")

_CURE = "Give a URL, or an absolute path on storage that every node shares"
_COPY_PREFIX = "trionode-code-"  # Of the folder into which a node unpacks a session's code.
_NAMED = 5  # How many files a warning names.
_WRITERS = ("create", "mkdirs", "copy", "rename")  # The methods through which Beam's sinks write.


@contextmanager
def refusing_output_to_code() -> Iterator[None]:
    """For the body of a task."""
    originals = {name: getattr(LocalFileSystem, name) for name in _WRITERS}
    LocalFileSystem.create = _checking_path(originals["create"])
    LocalFileSystem.mkdirs = _checking_path(originals["mkdirs"])
    LocalFileSystem.copy = _checking_destinations(originals["copy"])
    LocalFileSystem.rename = _checking_destinations(originals["rename"])
    try:
        yield
    finally:
        for name, method in originals.items():
            setattr(LocalFileSystem, name, method)


def _checking_path(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: Any, path: str, *args: Any, **kwargs: Any) -> Any:
        _check(path)
        return method(self, path, *args, **kwargs)

    return checked


def _checking_destinations(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: Any, source_file_names: list[str], destination_file_names: list[str]) -> Any:
        for path in destination_file_names:
            _check(path)
        return method(self, source_file_names, destination_file_names)

    return checked


def _is_in_copy(path: str) -> bool:
    return os.sep + _COPY_PREFIX in os.path.realpath(path)


def _check(path: str) -> None:
    if _is_in_copy(path):
        raise ConfigError(
            f"the output {path!r} would be lost: on {socket.gethostname()} it is in the copy made for "
            f"--trionode_code, which is removed when the pipeline ends. {_CURE}"
        )


class WrittenFiles:
    """Notices what a DoFn's own ``open()`` leaves in the worker's folder, if that is such a copy.

    That may be only a scratch file or a cache, so it is not refused.
    """

    def __init__(self) -> None:
        self._folder = ""
        with suppress(OSError):
            if _is_in_copy("."):
                self._folder = os.getcwd()
        self._before = self._list()

    def _list(self) -> set[tuple[str, int, int]]:
        files = set()
        for parent, _, names in os.walk(self._folder):
            if os.path.basename(parent) == "__pycache__":
                continue
            for name in names:
                path = os.path.join(parent, name)
                with suppress(OSError):
                    status = os.lstat(path)
                    files.add((os.path.relpath(path, self._folder), status.st_size, status.st_mtime_ns))
        return files

    def warn(self) -> None:
        paths = sorted(path for path, _, _ in self._list() - self._before)
        if paths:
            _log.warning(
                "the pipeline wrote %s on %s, in the copy made for --trionode_code, which is now removed. %s",
                ", ".join(map(repr, paths[:_NAMED])) + (" and more" if len(paths) > _NAMED else ""),
                socket.gethostname(),
                _CURE,
            )
