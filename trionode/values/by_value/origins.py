"""Where code comes from, and what it refers to."""

import dis
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextvars import ContextVar
from types import CodeType, FunctionType, ModuleType

MAIN_MODULES = "__main__", "__mp_main__"  # Another process has its own, so these are never found by name.

_GLOBAL_OPS = "LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"


# The real paths of the files that go to the workers as source, while a task is being pickled for them.
shipped_files: ContextVar[frozenset[str]] = ContextVar("shipped_files", default=frozenset())


def is_installed(name: object) -> bool:
    """Whether another machine with the same environment can be expected to import this module."""
    if not isinstance(name, str) or name in MAIN_MODULES:
        return False
    module = sys.modules.get(name)
    if module is None:
        return False
    if name.partition(".")[0] == "trionode":
        return True
    attributes = getattr(module, "__dict__", {})  # A lazy module would answer getattr() by importing.
    file = attributes.get("__file__")
    if file:
        # Only Python source can travel.
        return not str(file).endswith((".py", ".pyc")) or _is_library(str(file)) or _is_shipped(str(file))
    folders = attributes.get("__path__")
    return not folders or any(map(_is_library, folders)) or any(map(_holds_shipped_files, folders))


_real_path = functools.lru_cache(maxsize=4096)(os.path.realpath)


def _is_shipped(file: str) -> bool:
    return _real_path(file) in shipped_files.get()


def _holds_shipped_files(folder: str) -> bool:
    prefix = os.path.join(_real_path(folder), "")
    return any(file.startswith(prefix) for file in shipped_files.get())


@functools.lru_cache(maxsize=4096)
def _is_library(path: str) -> bool:
    if not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)):
        return True
    roots = [sysconfig.get_path(key) for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    roots.append(site.getusersitepackages())
    prefixes = tuple(os.path.join(os.path.realpath(root), "") for root in roots)  # Each ends in a slash.
    return os.path.realpath(path).startswith(prefixes)


def find(module: object, qualname: str) -> object:
    """What a dotted name means in a module, or None."""
    for name in qualname.split("."):
        module = getattr(module, name, None)
    return module


def unevaluated_annotations(fn: FunctionType) -> object:
    """The dict of annotations or, since Python 3.14, the function that would compute it.

    To read ``__annotations__`` would call that function, and it may use names that do not exist.
    """
    if sys.version_info >= (3, 14) and fn.__annotate__ is not None:
        return fn.__annotate__
    return fn.__annotations__


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that ``code`` and the code nested in it use; and all their names, attributes included."""
    used = [op.argval for op in dis.get_instructions(code) if op.opname in _GLOBAL_OPS]
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            nested_used, nested_names = names_in(constant)
            used += nested_used
            names += nested_names
    return tuple(dict.fromkeys(used)), tuple(dict.fromkeys(names))


def submodules(values: Iterable[object], names: tuple[str, ...]) -> list[ModuleType]:
    """Code that says ``xml.dom.minidom`` refers only to ``xml``, and importing that is not enough."""
    packages = [value.__name__ for value in values if type(value) is ModuleType]
    found = []
    for package in packages:  # The list grows as the loop goes.
        for name in names:
            module = sys.modules.get(f"{package}.{name}")
            if module is not None:
                packages.append(f"{package}.{name}")
                found.append(module)
    return found
