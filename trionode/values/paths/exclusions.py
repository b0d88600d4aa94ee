"""``exclude=``: globs, which mean what they would in a ``.gitignore`` at the top of the folder."""

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...errors import ConfigError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Exclusions:
    def __init__(self, globs: Iterable[str]) -> None:
        if isinstance(globs, str):
            raise TypeError(f"exclude takes a list of globs: write exclude=[{globs!r}]")
        self._patterns: GitIgnoreSpec | None = None
        for glob in globs:
            self._add(glob)

    def _add(self, glob: str) -> None:
        from pathspec import GitIgnoreSpec  # Only here, since importing it takes longer than most puts.

        if not isinstance(glob, str):
            raise TypeError(f"a glob in exclude must be a str, not {type(glob).__name__}")
        unusable = ConfigError(
            f"{glob!r} in exclude (--exclude) can match nothing in the folder: write a glob, such as '*.log', "
            "or a path from the folder's top, such as 'runs/old'"
        )
        # To git, "#" would start a comment, and "./" would never match.
        line = re.sub(r"^(!?)\./", r"\1/", re.sub("^#", r"\\#", glob))
        if not line.strip("!/. ") or ".." in line.split("/"):
            raise unusable
        try:
            pattern = GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            raise unusable from None
        self._patterns = pattern if self._patterns is None else self._patterns + pattern

    def match(self, path: bytes, is_directory: bool) -> bool:
        """``path`` is relative to the folder, with slashes."""
        if self._patterns is None:
            return False
        return self._patterns.match_file(os.fsdecode(path) + ("/" if is_directory else ""))
