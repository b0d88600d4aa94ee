"""Makes a worker import from its session's folder of code."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ... import values
from ...wire.work import UnpackedCode
from .layout import read_manifest


class ActiveCode:
    """The code of the one session that this process serves. Only the main thread uses it."""

    def __init__(self, set_working_folder: Callable[[str], None]) -> None:
        self._set_working_folder = set_working_folder
        self._unpacked: UnpackedCode | None = None

    def use(self, unpacked: UnpackedCode) -> None:
        """Call this before each job. It is quick, unless the folder is new or was just repaired."""
        if unpacked == self._unpacked:
            return
        manifest = read_manifest(unpacked.path)
        if manifest.working_folder is not None:
            self._set_working_folder(os.path.join(unpacked.path, manifest.working_folder))
        if self._unpacked is None:
            folder = os.path.realpath(unpacked.path)
            _import_first_from([os.path.join(folder, root) for root in manifest.import_path])
            values.import_from(folder)
            # Results and exceptions name these classes too, since the submitter has them.
            values.shipped_files.set(module_files(unpacked))
        importlib.invalidate_caches()
        self._unpacked = unpacked


def module_files(unpacked: UnpackedCode) -> frozenset[str]:
    """The real paths of its files of Python source."""
    folder = os.path.realpath(unpacked.path)
    return frozenset(os.path.join(folder, path) for path in read_manifest(folder).modules)


def _import_first_from(roots: list[str]) -> None:
    sys.path[:0] = roots
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join([*roots, inherited] if inherited else roots)
    for place, finder in enumerate(sys.meta_path):
        if finder not in (BuiltinImporter, FrozenImporter, PathFinder):
            sys.meta_path[place] = _YieldingFinder(finder, roots)


class _YieldingFinder:
    """Another finder, such as an editable install's, kept away from the packages that came as source.

    It may be ahead of ``sys.path``, and even behind it, it would supply submodules that the session lacks.
    """

    def __init__(self, finder: Any, roots: list[str]) -> None:
        self._finder = finder
        self._roots = roots

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if any(_has_module(root, name) for root in self._roots) or not hasattr(self._finder, "find_spec"):
            return None
        spec: ModuleSpec | None = self._finder.find_spec(name, path, target)
        return spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)


def _has_module(root: str, name: str) -> bool:
    """Whether the module, or a package above it, is there. A bare folder, which may be data, does not count."""
    path = root
    for part in name.split("."):
        path = os.path.join(path, part)
        if os.path.isfile(path + ".py") or os.path.isfile(os.path.join(path, "__init__.py")):
            return True
    return False
