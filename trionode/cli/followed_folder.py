"""Keeps ``watch -o`` from emptying a folder that it was never meant to have, as ``-o models`` would."""

import hashlib
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from ..wording import counted
from .error_report import CommandError

if TYPE_CHECKING:
    from ..api.ref import Ref
    from ..api.session import Session


def mark_beside(path: Path, purpose: str) -> Path:
    """Where an empty file notes something about ``path`` for the next watch."""
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()  # The name may be as long as any can be.
    return path.absolute().parent / f".trionode-{purpose}-{digest[:16]}"


class FollowedFolder:
    """A folder is the watch's own once a version has been saved there, and a mark beside it says so."""

    def __init__(self, path: str, name: str) -> None:
        self._path = path
        self._name = name
        self._mark = mark_beside(Path(path), "followed")

    async def check_nothing_is_lost(self, session: "Session", folder: "Ref[Any]") -> None:
        files = await trio.to_thread.run_sync(self._files_of_others)
        if not files:
            return
        lost = sorted(files - {entry.key for entry in await session.contents(folder)})
        if lost:
            inside = shlex.quote(os.path.join(self._path, "current"))
            replacing = shlex.join(["trionode", "get", self._name, "-o", self._path, "--replace"])
            raise CommandError(
                f"{self._path!r} has {counted(len(lost), 'file')} that {self._name} lacks, such as {lost[0]!r}, "
                f"and a watch would remove all such: name a path inside it, as in -o {inside}. "
                f"If they may go, first run: {replacing}"
            )

    def note_saved(self) -> None:
        with suppress(OSError):  # Without the mark, the next watch is only more careful.
            self._mark.touch()

    def _files_of_others(self) -> set[str]:
        """Links are left out, since they hold no data, and ``contents`` does not list them all."""
        folder = Path(self._path)
        if self._mark.exists() or folder.is_symlink():
            return set()
        paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
        return {path.relative_to(folder).as_posix() for path in paths if not path.is_symlink()}
