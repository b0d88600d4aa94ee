"""``exclude=``: globs, which mean what they would in a ``.gitignore`` at the top of the folder.

As in git, each entry is judged by its own path alone, and the last glob that matches it decides. What lies in a
folder that is left out is never asked about. pathspec also matches an entry by its parents, so that ``!runs/``
would bring back a file in ``runs`` that another glob had left out.
"""

import fnmatch
import os
import re
from collections.abc import Iterable
from glob import escape, has_magic

from ...errors import ConfigError

_ESCAPE_OR_SET = re.compile(r"\\(.)|\[[!^]?\]?[^]]*\]", re.DOTALL)
_UNESCAPED_END_SPACES = re.compile(r"(?<!\\) +$")


class Exclusions:
    def __init__(self, globs: Iterable[str], root: str) -> None:
        if isinstance(globs, str):
            raise TypeError(f"exclude takes a list of globs: write exclude=[{globs!r}]")
        self._globs: list[_Glob] = []
        for glob in globs:
            if not isinstance(glob, str):
                raise TypeError(f"a glob in exclude must be a str, not {type(glob).__name__}")
            _check_starts_inside(glob, root)
            self._globs.append(_Glob(glob))

    def match(self, path: bytes, is_directory: bool) -> bool:
        """``path`` is relative to the folder, with slashes."""
        if not self._globs:
            return False
        names = os.fsdecode(path).split("/")
        for glob in reversed(self._globs):
            if glob.matches(names, is_directory):
                return not glob.brings_back
        return False


class _Glob:
    def __init__(self, text: str) -> None:
        self.brings_back = text.startswith("!")
        path = _UNESCAPED_END_SPACES.sub("", text.removeprefix("!"))
        self._only_directories = path.endswith("/")
        self._from_top = "/" in path.rstrip("/")
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if not parts or ".." in parts:
            raise ConfigError(
                f"{text!r} in exclude (--exclude) can match nothing in the folder: write a glob, such as '*.log', "
                "or a path from the folder's top, such as 'runs/old'"
            )
        if parts[-1] == "**":  # At the end it stands for at least one name.
            parts.append("*")
        # Each step matches one name, or is None for any number of names.
        self._steps = [None if part == "**" else _compile(part) for part in parts]

    def matches(self, names: list[str], is_directory: bool) -> bool:
        last = self._steps[-1]
        assert last is not None
        if (self._only_directories and not is_directory) or not last.match(names[-1]):
            return False
        if not self._from_top:
            return True
        counts = {0}  # How many of the names the steps so far may have matched.
        for step in self._steps:
            if step is None:
                counts = set(range(min(counts), len(names)))
            else:
                counts = {count + 1 for count in counts if count < len(names) and step.match(names[count])}
            if not counts:
                return False
        return len(names) in counts


def _compile(part: str) -> re.Pattern[str]:
    """fnmatch lacks git's backslash, and its ``[^...]``."""

    def respell(found: re.Match[str]) -> str:
        return escape(found[1]) if found[1] else re.sub(r"^\[\^", "[!", found[0])

    return re.compile(fnmatch.translate(_ESCAPE_OR_SET.sub(respell, part)))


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
