"""``watch -o``: keeps a path at the newest version of a name."""

import errno
import math
import os
import shlex
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from ..errors import ConfigError, TrionodeError
from .change_command import ChangeCommand
from .error_report import CommandError, describe_error
from .followed_folder import FollowedFolder
from .object_info import announce, describe
from .output import note
from .save import to_path

if TYPE_CHECKING:
    from ..api.ref import Ref
    from ..api.session import Session

_FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 60.0


class PathFollower:
    """Saves a version, runs the command, and only then looks for the newest.

    So the path never changes under the command, and versions that come faster than that are skipped.
    """

    def __init__(self, session: "Session", name: str, path: str, command: str | None, as_json: bool) -> None:
        _check_replaceable(path)
        self._session = session
        self._name = name
        self._path = path
        self._as_json = as_json
        self._command = None if command is None else ChangeCommand(command, Path(path), as_json)
        self._folder = FollowedFolder(path, name)
        self._has_saved = False
        self._warning = ""  # The last one about the current version.

    async def follow(self, versions: AsyncIterator["Ref[Any]"]) -> None:
        ref = await anext(versions)
        retry_s = _FIRST_RETRY_S
        while True:
            is_done = await self._attempt(ref)
            with trio.move_on_after(math.inf if is_done else retry_s) as waiting:
                newer = await anext(versions)
            if waiting.cancelled_caught:
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
            else:
                ref.release()
                ref = newer
                retry_s = _FIRST_RETRY_S
                self._warning = ""

    async def _attempt(self, ref: "Ref[Any]") -> bool:
        """False if this version should be tried again. Otherwise its ref has been released."""
        try:
            info = await describe(self._session, ref, self._name)
            if info.kind == "folder" and not self._has_saved:
                await self._folder.check_nothing_is_lost(self._session, ref)
            before = _identity(self._path)
            if self._command is not None:
                self._command.expect_change()
            try:
                await to_path(self._session, ref, info, self._path, replace=True)
            finally:
                if self._command is not None and _identity(self._path) == before:
                    self._command.expect_no_change()
        except (OSError, TrionodeError) as error:
            if not self._has_saved and not _may_pass(error):
                raise  # The command line is at fault, and whoever typed it is still there.
            is_hopeless = isinstance(error, CommandError)
            self._warn(error, "waiting for the next version" if is_hopeless else "trying again")
            if is_hopeless:
                ref.release()
            return is_hopeless
        self._has_saved = True
        if info.kind == "folder":
            self._folder.note_saved()
        ref.release()  # Otherwise a deleted object would live until the next version.
        await announce(info, self._path, self._as_json)
        if self._command is not None:
            await self._command.run_if_due()
        return True

    def _warn(self, error: Exception, plan: str) -> None:
        warning = f"warning: {self._name} is not saved, {plan}: {describe_error(error)}"
        if warning != self._warning:
            note(warning)
        self._warning = warning


def _may_pass(error: Exception) -> bool:
    """Whether it could go away with no change to the command line, as a full disk or a silent node could."""
    if isinstance(error, TrionodeError):
        return not isinstance(error, CommandError | ConfigError)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _identity(path: str) -> int | None:
    """A path that was right already keeps its inode, and any other gets a new one."""
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None


def _check_replaceable(path: str) -> None:
    from ..values.paths.mount_point import is_mount_point

    if not os.path.isdir(path) or os.path.islink(path):
        return
    cure = f"name a path inside it, as in -o {shlex.quote(os.path.join(path, 'current'))}"
    if is_mount_point(Path(path).absolute()):
        raise CommandError(f"{path!r} is a mount point, which cannot be replaced in one step: {cure}")
    # There is no --replace to leave out, so the slips that would cost the most are refused.
    for what, folder in ("working", os.curdir), ("home", os.path.expanduser("~")):
        if Path(folder).resolve().is_relative_to(Path(path).resolve()):
            raise CommandError(f"replacing {path!r} would remove your {what} folder: {cure}")
