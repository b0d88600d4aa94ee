"""``exclude=``: globs, which mean what they would in a ``.gitignore`` at the top of the folder."""

import os
from collections.abc import Iterable
from glob import has_magic

from ...errors import ConfigError
from .git_patterns import GitPatterns


class Exclusions:
    def __init__(self, globs: Iterable[str], root: str) -> None:
        if isinstance(globs, str):
            raise TypeError(f"exclude takes a list of globs: write exclude=[{globs!r}]")
        self._patterns = GitPatterns()
        for glob in globs:
            if not isinstance(glob, str):
                raise TypeError(f"a glob in exclude must be a str, not {type(glob).__name__}")
            _check_starts_inside(glob, root)
            self._add(glob)

    def _add(self, glob: str) -> None:
        try:
            self._patterns.add(_as_pattern(glob))
        except ValueError:
            raise ConfigError(
                f"{glob!r} in exclude (--exclude) can match nothing in the folder: write a glob, such as '*.log', "
                "or a path from the folder's top, such as 'runs/old'"
            ) from None

    def match(self, path: bytes, is_directory: bool) -> bool:
        """``path`` is relative to the folder, with slashes."""
        return bool(self._patterns.verdict(os.fsdecode(path), is_folder=is_directory))


def _as_pattern(glob: str) -> str:
    """Git would match nothing with ``./logs``, which is how a shell spells ``/logs``."""
    negation = "!" if glob.startswith("!") else ""
    path = glob.removeprefix("!")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise ValueError("it leads out of the folder")
    top = "/" if "/" in path.rstrip("/") else ""
    ending = "/" if path.endswith("/") else ""
    return negation + top + "/".join(parts) + ending


def _check_starts_inside(glob: str, root: str) -> None:
    """Refuse the path that a shell completes, such as ``run/id_rsa`` for ``run``. It would leave nothing out."""
    path = glob.removeprefix("!")
    parts = path.split("/")
    first = next((part for part in parts if part not in ("", ".")), "")
    if first != ".." and os.path.lexists(os.path.join(root, first)):
        return
    for count in range(1, len(parts)):
        start = "/".join(parts[:count])
        rest = "/".join(parts[count:])
        if has_magic(start) or "\0" in start or not rest:
            return
        if first in parts[:count] and os.path.realpath(os.path.expanduser(start)) == os.path.realpath(root):
            cure = f"{glob.removesuffix(path)}/{rest}"
            raise ConfigError(
                f"{glob!r} in exclude (--exclude) starts with the folder's own path, so it would match nothing: "
                f"write it from the folder's top, as {cure!r}"
            )
