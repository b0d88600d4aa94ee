"""The path that an object is written to: whether it may be, and the step that puts the object there."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from ...errors import ConfigError
from . import durable, mount_point
from .staging import is_directory


class OutputPath:
    """Making one checks the path, and changes nothing."""

    def __init__(self, path: str | os.PathLike[str], *, is_folder: bool, replace: bool) -> None:
        self.path = Path(path).absolute()
        self._replace = replace
        self._check()
        if Path(path).name in ("", ".."):
            raise ConfigError(f"{os.fspath(path)!r} cannot be replaced: name a path inside it")
        self.exists = os.path.lexists(self.path)
        self._is_mount_point = self.exists and mount_point.is_mount_point(self.path)
        if self.exists:
            self._check_mounts(is_folder)
        # The hidden name must be on the file system that it will be renamed in.
        self.staging_directory = self.path if self._is_mount_point else self.path.parent
        self._new_parents = [parent for parent in self.path.parents if not os.path.lexists(parent)]

    def _check(self) -> None:
        if not self._replace and os.path.lexists(self.path):
            raise self._taken()
        with suppress(OSError):
            mode = self.path.stat().st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise ConfigError(f"{str(self.path)!r} is a device, a pipe or a socket: choose another path")

    def _check_mounts(self, is_folder: bool) -> None:
        shown = repr(str(self.path))
        if not is_directory(self.path):
            if self._is_mount_point:
                raise ConfigError(f"{shown} is a mounted file, which cannot be replaced: mount its folder")
            return
        if self._is_mount_point and not is_folder:
            raise ConfigError(f"{shown} is a mount point, which a file cannot replace: name a path inside it")
        inner = mount_point.find_inside(self.path)
        if inner is not None:
            raise ConfigError(
                f"replacing {shown} would empty the volume at {inner!r}: unmount that, or choose another path"
            )

    def _taken(self) -> FileExistsError:
        reason = "The path exists, and replace was not asked for"
        if is_directory(self.path):
            reason = (
                "The path is a folder: name a path inside it, since replacing it removes all that it holds"
            )
        return FileExistsError(errno.EEXIST, reason, str(self.path))

    def withheld_bits(self) -> int:
        """The rights that a file there withholds from its group and from others."""
        with suppress(OSError):
            mode = self.path.stat().st_mode
            if stat.S_ISREG(mode):
                return ~mode & (stat.S_IRWXG | stat.S_IRWXO)
        return 0

    def make_parents(self) -> None:
        if self._new_parents:
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def remove_new_parents(self) -> None:
        for parent in self._new_parents:
            with suppress(OSError):
                parent.rmdir()

    def take(self, new: Path) -> None:
        """Move ``new`` to the path, durably. What remains of the old contents is then at ``new``."""
        self._check()
        # After a crash, this name shows where the old contents are. It is never cleared as a leftover.
        aside = new.with_name(new.name + "-replaced")
        if self._is_mount_point:
            mount_point.replace_contents(self.path, new, aside)
            return
        if self._replace:
            self._move_over(new, aside)
        else:
            self._move_if_free(new)
        for changed in self.path, *self._new_parents:
            durable.sync_directory(changed.parent)

    def _move_if_free(self, new: Path) -> None:
        try:
            os.link(new, self.path)  # Unlike a rename, this fails if someone else got there first.
        except FileExistsError:
            raise self._taken() from None
        except OSError:  # It is a folder, or the file system has no hard links.
            os.rename(new, self.path)
        else:
            os.unlink(new)

    def _move_over(self, new: Path, aside: Path) -> None:
        involves_folder = is_directory(new) or is_directory(self.path)
        if not involves_folder or not os.path.lexists(self.path):
            os.replace(new, self.path)
            return
        # A rename cannot replace a folder, nor put one in a file's place.
        if durable.exchange(new, self.path):
            return
        os.rename(self.path, aside)  # The path is now empty for a moment.
        try:
            os.rename(new, self.path)
        except BaseException:
            os.rename(aside, self.path)
            raise
        os.rename(aside, new)
