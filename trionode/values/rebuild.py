"""Load code that travelled by value, unless this process has the original.

Stored pickles name these functions, so their names and signatures are part of the format.
"""

import builtins
import functools
import importlib
import importlib.machinery
import marshal
import os
import sys
import typing
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from ..errors import ConfigError
from .by_value import origins, slices

ImportPath = tuple[Any, str] | None  # The module and qualified name by which the sender could import it.

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
FUNCTION_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__annotations__",
    "__dict__",
)

classes: WeakValueDictionary[str, type] = WeakValueDictionary()  # All that were sent or rebuilt here.
copies: WeakKeyDictionary[type, ImportPath] = WeakKeyDictionary()  # Those that were rebuilt.

_by_value = False
_source_folder: str | None = None


def prefer_by_value() -> None:
    """From now on, load the user's code as it was sent, and never by importing it.

    Workers call this: they outlive edits to the user's files, and a module of the same name may be another
    one.
    """
    global _by_value
    _by_value = True


def import_from(folder: str) -> None:
    """On a worker: the modules under ``folder`` are the session's own source, so they are really imported."""
    global _source_folder
    _source_folder = os.path.join(folder, "")


def _is_in_source_folder(name: str) -> bool:
    if _source_folder is None or name in origins.MAIN_MODULES:
        return False
    spec = importlib.machinery.PathFinder.find_spec(name.partition(".")[0])
    if spec is None:
        return False
    places = [spec.origin or "", *(spec.submodule_search_locations or ())]
    return any(place.startswith(_source_folder) for place in places)


def _imported(name: str | None) -> ModuleType | None:
    if name is None or (_by_value and not _is_in_source_folder(name)):
        return None
    try:
        return importlib.import_module(name)
    except Exception:  # It is missing or broken here, which is what the copy is for.
        return None


def _original(address: ImportPath) -> Any:
    if address is None:
        return None
    module_name, qualname = address
    return origins.find(_imported(module_name), qualname)


def code(python: str, marshalled: bytes) -> Any:
    if python != PYTHON:  # Its bytecode could crash this interpreter.
        raise ConfigError(f"this code was pickled by {python} and cannot run on {PYTHON}: use one version")
    return marshal.loads(marshalled)


def code_with_slices(python: str, marshalled: bytes) -> Any:
    return slices.from_lists(code(python, marshalled))


def shell(identity: dict[str, object]) -> ModuleType:
    made = ModuleType("")
    vars(made).update(identity, __builtins__=vars(builtins))
    return made


def module(name: str | None, shell: ModuleType) -> ModuleType:
    return _imported(name) or shell


def fill_module(target: ModuleType, state: tuple[ModuleType, dict[str, object], list[str]]) -> None:
    shell, attributes, left_out = state
    if target is shell:
        vars(target).update(attributes)
        if left_out:
            vars(target).setdefault("__getattr__", functools.partial(missing, target.__name__, left_out))


def missing(module: str, left_out: list[str], name: str) -> None:
    if name in left_out:
        raise AttributeError(
            f"{module}.{name} was left behind because it cannot be pickled, or uses something that cannot: "
            f"create that where it is used, or install {module} on every node"
        )
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def function(address: ImportPath, code: CodeType, home: ModuleType) -> Any:
    original = _original(address)
    if isinstance(original, FunctionType):
        return original
    made = FunctionType(code, vars(home), closure=tuple(CellType() for _ in code.co_freevars))
    vars(made)["<unfilled>"] = True  # This tells it from an original, until its own __dict__ arrives.
    return made


def fill_function(fn: FunctionType, state: tuple[Any, ...]) -> None:
    if "<unfilled>" not in vars(fn):
        return
    variables, cells, attributes, _imports = state
    fn.__globals__.update(variables)
    for index, cell in enumerate(fn.__closure__ or ()):
        if index in cells:
            cell.cell_contents = cells[index]
    for key, value in zip(FUNCTION_ATTRIBUTES, attributes, strict=True):
        if key == "__annotations__" and callable(value):
            key = "__annotate__"
        setattr(fn, key, value)


def klass(address: ImportPath, key: str, make: Callable[..., type], args: tuple[object, ...]) -> type:
    known = classes.get(key)
    if known is not None:
        return known
    original = _original(address)
    if isinstance(original, type):
        return original
    made = make(*args)
    classes[key] = made
    copies[made] = address
    return made


def fill_class(cls: type, state: tuple[Callable[[type, object], object], object, str]) -> None:
    # An original keeps its own methods: the copies would see a snapshot of its module's globals.
    if cls in copies:
        fill, attributes, qualname = state
        cls.__qualname__ = qualname
        fill(cls, attributes)


def cached_function(address: ImportPath, fn: Callable[..., object], parameters: dict[str, Any]) -> Any:
    return _original(address) or functools.lru_cache(**parameters)(fn)


def new_type(address: ImportPath, home: str, name: str, base: object) -> Any:
    return _original(address) or _declare(typing.NewType, home, name, base)


def type_variable(
    address: ImportPath, home: str, name: str, constraints: tuple[object, ...], options: dict[str, object]
) -> Any:
    return _original(address) or _declare(typing.TypeVar, home, name, *constraints, **options)


def forward_reference(text: str, options: dict[str, Any], extra_names: dict[str, object] | None) -> Any:
    made: Any = typing.ForwardRef(text, **options)
    made.__extra_names__ = extra_names
    return made


def type_alias(address: ImportPath, home: str, declaration: str, scope: dict[str, Any]) -> Any:
    """Only a ``type`` statement can make an alias before its value, which may mention the alias itself.

    The value arrives later, in ``scope``.
    """
    original = _original(address)
    if original is not None:
        return original
    declared: dict[str, Any] = {}
    exec(f"type {declaration} = __scope__['value']", {"__name__": home, "__scope__": scope}, declared)
    return declared.popitem()[1]


def fill_type_alias(alias: object, state: tuple[dict[str, Any], object]) -> None:
    scope, value = state
    scope["value"] = value


def _declare(make: Any, home: str, *args: object, **options: object) -> Any:
    made = make(*args, **options)
    made.__module__ = home
    return made
