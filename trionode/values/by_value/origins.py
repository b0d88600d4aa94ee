"""Where code comes from, and what it refers to."""

import contextlib
import dis
import enum
import functools
import importlib.util
import os
import re
import site
import sys
import sysconfig
import typing
from collections.abc import Iterable
from contextvars import ContextVar
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

Address = tuple[Any, str] | None  # The module and qualified name by which the sender could import it.

CachedFunction = type(functools.cache(len))
# What travels by name if it is installed, and by value if it is the user's own.
CODE_TYPES: tuple[Any, ...] = (
    FunctionType,
    type,
    ModuleType,
    CachedFunction,
    enum.Enum,
    typing.TypeVar,
    typing.ParamSpec,
    typing.TypeVarTuple,
    typing.NewType,
)
if sys.version_info >= (3, 12):
    CODE_TYPES += (typing.TypeAliasType,)

CLASS_SCOPE = "__classdict__"  # The cell through which an annotation sees the attributes of its class.

MAIN_MODULES = "__main__", "__mp_main__"  # Another process has its own, so these are never found by name.

_GLOBAL_OPS = "LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"
_IMPORT_MACHINERY = "__builtins__", "__loader__", "__spec__", "__cached__", "__path__"
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8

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
        file = str(file)
        is_source = file.endswith((".py", ".pyc"))
        return not is_source or _is_library(file) or _is_compiled_package(name, file) or _is_shipped(file)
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


@functools.lru_cache(maxsize=4096)
def _is_compiled_package(name: str, file: str) -> bool:
    """Whether it is part of what ``pip install --target`` put somewhere, with extensions that cannot travel."""
    package = name.partition(".")[0]
    folder, found, _ = file.rpartition(os.sep + name.replace(".", os.sep))
    return bool(found) and package in _compiled_packages(folder)


@functools.lru_cache(maxsize=256)
def _compiled_packages(folder: str) -> frozenset[str]:
    packages = set()
    for record in Path(folder).glob("*.dist-info/RECORD"):
        for line in record.read_text(errors="replace").splitlines():
            path = line.partition(",")[0]
            if path.endswith(tuple(EXTENSION_SUFFIXES)):
                packages.add(path.partition("/")[0])
    return frozenset(packages)


def find(module: object, qualname: str) -> object:
    """What a dotted name means in a module, or None."""
    for name in qualname.split("."):
        module = getattr(module, name, None)
    return module


def address_of(obj: object) -> Address:
    home = getattr(obj, "__module__", None)
    name = getattr(obj, "__qualname__", None) or getattr(obj, "__name__", "")
    if home in MAIN_MODULES or find(sys.modules.get(home or ""), name) is not obj:
        return None
    return home, name


def goes_by_name(obj: Any) -> bool:
    """Whether a module, class or function is one that the other side has too."""
    if issubclass(type(obj), ModuleType):
        return is_installed(obj.__name__) and sys.modules[obj.__name__] is obj
    if issubclass(type(obj), type) and is_written_in_c(obj):
        return True  # Some have no address, and cloudpickle knows those.
    home = getattr(obj, "__module__", None)
    _import_if_lazy(home)
    return is_installed(home) and address_of(obj) is not None


def _import_if_lazy(name: object) -> None:
    """A library may give a class a home that it imports only on demand, as NumPy does with ``numpy.rec``."""
    if isinstance(name, str) and name not in sys.modules and is_installed(name.partition(".")[0]):
        with contextlib.suppress(Exception):  # The home is made up, so the class travels by value.
            importlib.import_module(name)


def is_written_in_c(cls: type) -> bool:
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE


def module_of(namespace: dict[str, Any]) -> ModuleType | None:
    """The imported module that has these globals."""
    module = sys.modules.get(namespace.get("__name__") or "")
    return module if getattr(module, "__dict__", None) is namespace else None


def library_of(fn: FunctionType) -> ModuleType | None:
    """The installed module whose globals ``fn`` has, as the wrapper from a library's decorator does."""
    module = module_of(fn.__globals__)
    return module if module is not None and is_installed(module.__name__) else None


def module_attributes(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in list(namespace.items()) if name not in _IMPORT_MACHINERY}


def computes_annotations(fn: FunctionType) -> bool:
    return fn.__code__.co_name == "__annotate__"


def named_in_class(code: CodeType, class_dict: dict[str, Any]) -> dict[str, Any]:
    """The attributes of its class that an annotation names, but for slots, which are made after it."""
    used, _ = names_in(code)
    slot_types = MemberDescriptorType, GetSetDescriptorType
    return {
        name: class_dict[name]
        for name in (*used, *code.co_freevars)
        if name in class_dict and type(class_dict[name]) not in slot_types
    }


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


def _nested(code: CodeType) -> list[CodeType]:
    found = [code]
    for one in found:  # The list grows as the loop goes.
        found += [constant for constant in one.co_consts if isinstance(constant, CodeType)]
    return found


def assigned_in(code: CodeType) -> set[str]:
    """The globals that ``code`` and the code nested in it assign to."""
    ops = (op for one in _nested(code) for op in dis.get_instructions(one))
    return {op.argval for op in ops if op.opname == "STORE_GLOBAL"}


@functools.lru_cache(maxsize=4096)
def evaluated_in(code: CodeType) -> tuple[str, ...]:
    """The words in its strings, if it may have them evaluated, as by ``eval`` or ``frame.query("x > @LIMIT")``."""
    if {"eval", "exec", "query"}.isdisjoint(names_in(code)[1]):
        return ()
    texts = [constant for one in _nested(code) for constant in one.co_consts if isinstance(constant, str)]
    marked = r"@([^\W\d]\w*)" if {"eval", "exec"}.isdisjoint(names_in(code)[0]) else r"[^\W\d]\w*"
    return tuple(dict.fromkeys(re.findall(marked, " ".join(texts))))


@functools.lru_cache(maxsize=4096)
def imports_in(code: CodeType) -> tuple[str, ...]:
    """The modules that ``code`` and the code nested in it import. A relative name keeps its dots."""
    found = []
    for one in _nested(code):
        ops = [op for op in dis.get_instructions(one) if op.opname != "EXTENDED_ARG"]
        for index, op in enumerate(ops):
            if op.opname == "IMPORT_NAME":
                level = ops[index - 2].argval
                found.append("." * level + op.argval)
    return tuple(found)


def own_imports(fn: FunctionType) -> list[ModuleType]:
    """The user's modules that ``fn`` imports as it runs, among those that this process has imported."""
    found = []
    for written in imports_in(fn.__code__):
        try:
            name = importlib.util.resolve_name(written, fn.__globals__.get("__package__"))
        except ImportError:  # The function will say so itself.
            continue
        if name in sys.modules and not is_installed(name):
            found.append(sys.modules[name])
    return found + submodules(found, names_in(fn.__code__)[1])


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
