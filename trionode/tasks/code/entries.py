"""Finds what each entry of ``code=`` means on this machine."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from pathlib import PurePath
from typing import NamedTuple

from ...errors import ConfigError
from ...values.by_value.origins import MAIN_MODULES
from .layout import RENAMED, in_tree

Code = Iterable[str | os.PathLike[str]]


class CodeEntry(NamedTuple):
    """A folder, a package or a module's file."""

    source: str  # Its absolute path here.
    target: str  # Its path in the folder of code.
    import_root: str  # What must be on a worker's ``sys.path`` for it, as a path in the folder of code.

    @property
    def is_folder(self) -> bool:
        """Whether it was given as a folder, and not by an import name."""
        return self.target == self.import_root


def find_entries(code: Code | None) -> list[CodeEntry]:
    """Call this in the user's own thread: it may import a package that this very thread is still importing."""
    if code is None:
        return []
    if isinstance(code, str | bytes | os.PathLike):
        raise TypeError(f"code is a list of import names and folders: write code=[{code!r}]")
    if not isinstance(code, Iterable):
        raise TypeError(f"code is a list of import names and folders, not {type(code).__name__}")
    entries = []
    for given in code:
        entries += _find(given)
    return list(dict.fromkeys(entries))


def _find(given: object) -> list[CodeEntry]:
    if isinstance(given, os.PathLike):
        return [_folder(os.fsdecode(given))]
    if not isinstance(given, str):
        raise TypeError(f"code takes import names and folders, each a str or a Path, not {given!r}")
    is_name = all(part.isidentifier() for part in given.split("."))
    if not is_name or (given.endswith(".py") and os.path.isfile(given)):
        return [_folder(given)]
    if os.path.isdir(given) and not _is_users_module(given):
        return [_folder(given)]
    return _by_name(given)


def _is_users_module(name: str) -> bool:
    """Python takes any folder for a namespace package, and has modules called ``code`` and ``test``."""
    if "." in name or name in sys.stdlib_module_names:
        return False
    spec = find_spec(name)
    return spec is not None and spec.has_location


def _folder(given: str) -> CodeEntry:
    if not given or "\0" in given:
        raise ConfigError(f"code= has {given!r}, which is not a path: for the current folder, write '.'")
    path = os.path.realpath(os.path.expanduser(given))
    if os.path.isfile(path):
        raise ConfigError(f"code= has {given!r}, which is a file: give its folder, or its import name")
    if not os.path.isdir(path):
        raise ConfigError(f"code= has {given!r}, and there is no folder {path!r}")
    return CodeEntry(path, in_tree(path), in_tree(path))


def _by_name(name: str) -> list[CodeEntry]:
    """The module, and the outermost package that importing it would run."""
    parts = name.split(".")
    if parts[0] in MAIN_MODULES:
        raise ConfigError(f"code= has {name!r}, which always travels by value: give the script's folder")
    if parts[0] == "trionode":
        raise ConfigError(f"code= has {name!r}, and a worker always uses its own node's: leave it out")
    try:
        spec = importlib.util.find_spec(name)
    except Exception as error:  # It has imported the packages above the name, and those may raise anything.
        raise ConfigError(f"code= has {name!r}, which cannot be imported here: {error}") from error
    if spec is None:
        raise ConfigError(
            f"code= has {name!r}, which is neither a module that this program can import "
            f"nor a folder in {os.getcwd()!r}"
        )
    entries = _entries_of(name, spec)
    for length in range(1, len(parts)):
        parent_name = ".".join(parts[:length])
        parent = find_spec(parent_name)
        if parent is not None and parent.has_location:
            return _entries_of(parent_name, parent) + entries
    return entries


def _entries_of(name: str, spec: ModuleSpec) -> list[CodeEntry]:
    if spec.submodule_search_locations is not None:
        # A namespace package may have several folders, and an editable install adds some that do not exist.
        sources = list(filter(os.path.isdir, spec.submodule_search_locations))
    elif spec.has_location and spec.origin is not None and os.path.isfile(spec.origin):
        sources = [spec.origin]
    else:
        sources = []
    if not sources:
        raise ConfigError(
            f"code= has {name!r}, which has no files of its own, being built in or inside an archive: "
            "leave it out, and have it installed on the workers' machines"
        )
    return [module_entry(name, source) for source in sources]


def module_entry(name: str, source: str) -> CodeEntry:
    """The entry for a package's folder or a module's file."""
    parent, base = os.path.split(os.path.abspath(source))
    path = PurePath(os.path.realpath(parent), base)  # If it is itself a link, the link has the right name.
    parts = name.split(".")
    if not os.path.isdir(path):
        _, dot, suffix = base.partition(".")
        parts[-1] += dot + suffix
    if list(path.parts[-len(parts) :]) == parts:
        return CodeEntry(str(path), in_tree(str(path)), in_tree(str(path.parents[len(parts) - 1])))
    return CodeEntry(str(path), "/".join([RENAMED, *parts]), RENAMED)


def find_spec(name: str) -> ModuleSpec | None:
    """How this program would import the name, if it can. For a name with no dot, this imports nothing."""
    if name in sys.modules:
        # A lazy module would answer getattr() by importing.
        spec = inspect.getattr_static(sys.modules[name], "__spec__", None)
        return spec if isinstance(spec, ModuleSpec) else None
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):  # The second is for an empty name.
        return None
