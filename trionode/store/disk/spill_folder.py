"""The temporary folder of a node that has no data directory."""

import logging
import os
import re
import shutil
import tempfile
import threading
from pathlib import Path

from . import temporary
from .folder_lock import FolderLock

log = logging.getLogger("trionode")

_SYSTEM_DEFAULT = Path("/tmp")
_ON_DISK = Path("/var/tmp")


class SpillFolder:
    """Made at the first spill, and removed on close. Any thread may use it.

    A cleaner of temporary files may remove any part of it at any time, so ``make`` is called before each
    new file, and puts back what is missing.
    """

    node_name = None  # Unlike a data directory, it has none from an earlier run.

    def __init__(self) -> None:
        self._parent = _choose_parent()
        self._lock: FolderLock | None = None
        self._making = threading.Lock()
        for parent in {self._parent, Path(tempfile.gettempdir())}:
            temporary.remove_leftovers(parent, temporary.SPILL)

    @property
    def path(self) -> Path:
        """Where the files that exist are."""
        return self.make() if self._lock is None else self._lock.path

    def make(self) -> Path:
        """Where a new file can go."""
        with self._making:
            if self._lock is None:
                self._lock = temporary.make_locked(self._parent, temporary.SPILL)
                _warn_if_in_memory(self._parent)
            elif self._lock.directory_is_gone():
                log.warning(
                    "%s was removed, with any large objects that had spilled there: "
                    "tell the cleaner of temporary files to spare it, or give this node a data directory",
                    self._lock.path,
                )
                # It gets a new name, because another user may have taken the old one.
                replacement = temporary.make_locked(self._parent, temporary.SPILL)
                self._lock.release()
                self._lock = replacement
            if self._lock.file_is_gone():
                self._lock.lock_file()
            objects = self._lock.path / temporary.SPILL.contents
            if not objects.is_dir():
                objects.mkdir(mode=0o700)
            return self._lock.path

    def remember(self, node_name: str) -> None:
        """Nothing outlasts the node."""

    def free_bytes(self) -> int:
        # A cleaner may have removed even the parent.
        existing = next(path for path in (self._parent, *self._parent.parents) if path.exists())
        return shutil.disk_usage(existing).free

    def close(self) -> None:
        if self._lock is not None:
            temporary.remove_locked(self._lock)


def _choose_parent() -> Path:
    """The temporary folder, unless nobody chose it and spilling there would free no memory."""
    default = Path(tempfile.gettempdir())
    chosen = default != _SYSTEM_DEFAULT or bool(os.environ.get("TMPDIR"))
    if chosen or not _is_in_memory(default):
        return default
    if os.access(_ON_DISK, os.W_OK | os.X_OK) and not _is_in_memory(_ON_DISK):
        return _ON_DISK
    return default


def _is_in_memory(path: Path) -> bool:
    try:
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
        device = path.stat().st_dev
    except OSError:
        return False
    # A line has the device as its third field, and the type of file system after a lone hyphen.
    number = f"{os.major(device)}:{os.minor(device)}"
    return re.search(rf"^\d+ \d+ {number} .* - (tmpfs|ramfs) ", mounts, re.MULTILINE) is not None


def _warn_if_in_memory(parent: Path) -> None:
    if _is_in_memory(parent):
        log.warning(
            "spilling to %s, which is itself in memory (tmpfs), so this node will use more than its memory "
            "budget: point $TMPDIR at a folder on a disk, or give the node a data directory",
            parent,
        )
