"""Keeps one namespace for each of the user's modules on a worker, whether it came by value or by an import."""

import builtins
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..by_value import origins

by_name: dict[str, ModuleType] = {}  # The modules that the submitter has imported, and has sent parts of.
_replaced: list[ModuleType] = []  # The worker's own ``__main__``, which is still running.
_are_names_kept = False


def keep_names() -> None:
    """From now on, a namespace that arrives never becomes, nor replaces, a module that this worker has."""
    global _are_names_kept
    _are_names_kept = True


def are_names_kept() -> bool:
    return _are_names_kept


def namespace(name: Any, package: Any, is_imported: bool) -> ModuleType:
    """The module to hold a namespace that this worker has not met before."""
    if _are_names_kept and (name in by_name or name in sys.modules):
        is_imported = False
    module = None
    if is_imported and name not in by_name and name not in origins.MAIN_MODULES:
        module = sys.modules.get(name)  # A task may have imported it.
    if module is None:
        module = ModuleType("")
        vars(module).update(__name__=name, __package__=package, __builtins__=vars(builtins))
    if not is_imported:
        return module
    if name in origins.MAIN_MODULES:
        if name not in by_name and name in sys.modules:
            _replaced.append(sys.modules[name])
        sys.modules[name] = module  # Where pickle and ``get_type_hints`` look.
    elif name in by_name:
        sys.modules.pop(name, None)  # The submitter has imported it anew.
    by_name[name] = module
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    return module


class _Finder:
    """When a task imports a module that has come by value, runs this machine's source in that namespace."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in by_name:
            return None
        for finder in sys.meta_path:
            spec = None if finder is _Finder else finder.find_spec(name, path, target)
            if spec is not None:
                spec.loader = _Loader(spec.loader, by_name[name])  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, module: ModuleType) -> None:
        self._loader = loader  # None for a package that has no ``__init__.py``.
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        """What was sent is newer than the source, so it stays. The source adds the rest."""
        sent = {name: value for name, value in vars(module).items() if not name.startswith("__")}
        try:
            if self._loader is not None:
                self._loader.exec_module(module)
        finally:
            vars(module).update(sent)
