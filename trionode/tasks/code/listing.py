"""Lists the files of ``code=`` without reading them, so that too much is refused quickly."""

import heapq
import os
import stat
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ... import limits
from ...errors import ConfigError, LimitError
from .entries import CodeEntry
from .ignore import IgnoreRules, is_virtual_environment, rules_above

_NAMED = 5  # How many files or folders an error names.
_CURE = "List what is not needed in a .gitignore, or name less in code=. Send data with put_path"


class File(NamedTuple):
    source: str
    size: int
    executable: bool


class CodeListing:
    """What goes, by its path in the folder of code. Making one blocks.

    Links are followed. One that leads nowhere or back to a folder above it is left out, as are sockets and pipes.
    """

    def __init__(self, entries: Sequence[CodeEntry]) -> None:
        self.files: dict[str, File] = {}
        self.folders: set[str] = set()
        self._size = 0
        given_folders = {entry.source for entry in entries if entry.is_folder}
        for entry in entries:
            if is_virtual_environment(entry.source):
                raise ConfigError(
                    f"code= has {entry.source!r}, which is a virtual environment: name the packages instead"
                )
            rules = rules_above(entry.source, given_folders)
            self._add(entry.source, entry.target, rules, ())
        self._check_size()

    def _add(self, source: str, target: str, rules: IgnoreRules, above: tuple[os.stat_result, ...]) -> None:
        status = os.stat(source)
        if stat.S_ISREG(status.st_mode) and target not in self.files:
            self.files[target] = File(source, status.st_size, bool(status.st_mode & stat.S_IXUSR))
            self._size += status.st_size
        elif stat.S_ISDIR(status.st_mode) and not any(os.path.samestat(status, other) for other in above):
            self.folders.add(target)
            self._add_children(source, target, rules.inside(source), (*above, status))
        if len(self.files) + len(self.folders) > limits.CODE_ENTRIES:
            self._check_size()
            raise self._too_many()

    def _add_children(
        self, source: str, target: str, rules: IgnoreRules, above: tuple[os.stat_result, ...]
    ) -> None:
        for name in os.listdir(source):
            path = os.path.join(source, name)
            if os.path.islink(path) and not os.path.exists(path):
                continue
            if rules.ignores(path, is_folder=os.path.isdir(path)):
                continue
            try:
                self._add(path, f"{target}/{name}", rules, above)
            except FileNotFoundError:  # Such as an editor's temporary file, which has just been removed.
                continue

    def _check_size(self) -> None:
        if self._size > limits.CODE_BYTES:
            raise LimitError(
                f"code= has at least {_size_text(self._size)}, and the limit is "
                f"{_size_text(limits.CODE_BYTES)}. {_CURE}. {self._largest_files()}"
            )

    def _too_many(self) -> LimitError:
        counts = Counter(os.path.dirname(file.source) for file in self.files.values())
        lines = [f"  {count:>10,}  {folder}" for folder, count in counts.most_common(_NAMED)]
        return LimitError(
            f"code= has over {limits.CODE_ENTRIES:,} files and folders, which is the limit. {_CURE}. "
            + "\n".join(["The folders with the most files so far:", *lines, self._largest_files()])
        )

    def _largest_files(self) -> str:
        largest = heapq.nlargest(_NAMED, self.files.values(), key=lambda file: file.size)
        lines = [f"  {_size_text(file.size):>10}  {file.source}" for file in largest]
        return "\n".join(["The largest files:", *lines])


def _size_text(size: int) -> str:
    if size < limits.MiB:
        return f"{size:,} B"
    return f"{size / limits.MiB:,.1f} MiB"
