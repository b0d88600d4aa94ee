"""The patterns of a ``.gitignore``, as git applies them: to each entry alone, and not to what is in it."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


# To pathspec, a pattern that matches a folder also matches all that is in it, so "!build/" would bring back
# a "build/x.o" that "*.o" ignores. To git, it matches the folder alone. So each path and each pattern gets
# one of these endings, which no real name has.
_FOLDER = "/\0folder"
_FILE = "/\0file"
_EITHER = "/\0*"


class GitPatterns:
    def __init__(self) -> None:
        self._spec: GitIgnoreSpec | None = None

    def add(self, line: str) -> None:
        """Raises ``ValueError`` for a line that means nothing."""
        from pathspec import GitIgnoreSpec  # Only here, since importing it takes longer than most puts.

        line = re.sub(r"(?<!\\) +$", "", line)  # A space at the end counts only after a backslash.
        if not line.strip("!/"):
            raise ValueError("the pattern is empty")
        try:
            added = GitIgnoreSpec.from_lines([_with_ending(line)])
        except re.error as error:
            raise ValueError(str(error)) from None
        self._spec = added if self._spec is None else self._spec + added

    def verdict(self, path: str, *, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches this relative path leaves it out. None if none matches."""
        if self._spec is None:
            return None
        return self._spec.check_file(path + (_FOLDER if is_folder else _FILE)).include


def _with_ending(line: str) -> str:
    negation = "!" if line.startswith("!") else ""
    pattern = line.removeprefix("!").removesuffix("/")
    if "/" not in pattern:  # It matches at any depth, which the ending's slash would undo.
        pattern = "**/" + pattern
    if pattern.endswith("/**"):  # It matches what is in the folder, and not the folder.
        pattern += "/*"
    return negation + pattern + (_FOLDER if line.endswith("/") else _EITHER)
