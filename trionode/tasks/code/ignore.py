"""Decides which files stay at home: those that git would ignore, and what is never source."""

import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...values.paths.git_patterns import GitPatterns

_NEVER = frozenset({".git", "__pycache__"})


class _IgnoreFile(NamedTuple):
    folder: str  # With a separator at its end.
    patterns: GitPatterns


class IgnoreRules:
    """The ``.gitignore`` files that apply in one folder, innermost first."""

    def __init__(self, files: tuple[_IgnoreFile, ...] = ()) -> None:
        self._files = files

    def inside(self, folder: str) -> "IgnoreRules":
        """The rules for a folder in this one. A repository inside another has only its own."""
        files = () if _is_repository(folder) else self._files
        path = os.path.join(folder, ".gitignore")
        if os.path.isfile(path):
            files = (_IgnoreFile(os.path.join(folder, ""), _read_patterns(path)), *files)
        return IgnoreRules(files)

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        if os.path.basename(path) in _NEVER or (is_folder and is_virtual_environment(path)):
            return True
        for file in self._files:
            verdict = file.patterns.verdict(path.removeprefix(file.folder), is_folder=is_folder)
            if verdict is not None:
                return verdict
        return False


def rules_above(entry: str, given_folders: Container[str]) -> IgnoreRules:
    """The rules that an entry inherits from the folders above it, up to the top of its project.

    An entry goes even if those ignore it, since it was asked for. It then inherits none.
    """
    rules = IgnoreRules()
    folders = _folders_above(Path(entry), given_folders)
    for folder, child in zip(folders, [*folders[1:], entry], strict=False):
        rules = rules.inside(folder)
        if rules.ignores(child, is_folder=True):
            rules = IgnoreRules()
    return rules


def _folders_above(entry: Path, given_folders: Container[str]) -> list[str]:
    """Outermost first. Outside a repository, a project begins at a given folder or a ``pyproject.toml``."""
    parents = [str(parent) for parent in reversed(entry.parents)]
    tops = [parent for parent in parents if _is_repository(parent)]
    if not tops:
        tops = [parent for parent in parents if parent in given_folders or _has(parent, "pyproject.toml")]
    return parents[parents.index(tops[0]) :] if tops else []


def is_virtual_environment(folder: str) -> bool:
    return _has(folder, "pyvenv.cfg") or _has(folder, "conda-meta")


def _is_repository(folder: str) -> bool:
    return _has(folder, ".git")


def _has(folder: str, name: str) -> bool:
    return os.path.lexists(os.path.join(folder, name))


def _read_patterns(path: str) -> GitPatterns:
    patterns = GitPatterns()
    for line in Path(path).read_text("utf-8-sig", "surrogateescape").split("\n"):
        if not line.startswith("#"):
            with suppress(ValueError):  # Git, too, passes over a line that means nothing.
                patterns.add(line)
    return patterns
