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
from collections import ChainMap
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from ..errors import ConfigError
from . import class_builder
from .by_value import keys, origins, slices
from .by_value.origins import Address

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
copies: WeakKeyDictionary[type, Address] = WeakKeyDictionary()  # Those that were rebuilt.

# On a worker. The session's own functions and classes, which no stored pickle may change.
sent_here: WeakKeyDictionary[Any, Address] = WeakKeyDictionary()
# On a worker. Those that the running task knows, by key and by address. To it, these are the originals.
# The first map has what its values brought, the second its program's, and in an actor a third its constructor's.
of_task: ChainMap[object, Any] = ChainMap({}, {})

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


def _original(address: Address) -> Any:
    if address is None:
        return None
    if address in of_task:
        return of_task[address]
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
            f"create that where it is used, or send the source with code=[{module.partition('.')[0]!r}]"
        )
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def function(address: Address, code: CodeType, home: ModuleType) -> Any:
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


def klass(address: Address, key: str, make: Callable[..., type], args: tuple[object, ...]) -> type:
    made = of_task.get(key, of_task.get(address, classes.get(key)))
    if made is None:
        made = _original(address)
    if not isinstance(made, type):
        made = make(*args)
        if made.__module__ == "numpy.rec":  # The first release took NumPy's recarray for the user's own.
            return typing.cast(type, getattr(importlib.import_module("numpy.rec"), made.__name__))
        classes[key] = made
        copies[made] = address
        class_builder.built.add(made)
        keys.adopt(made, key)
    if _by_value and address is not None:
        of_task[address] = made  # What other processes stored of this class then meets in it.
    return made


def fill_class(cls: type, state: tuple[Callable[[type, object], object], object, str]) -> None:
    """Only pickles of the first release name this."""
    if cls in copies:
        fill, attributes, qualname = state
        cls.__qualname__ = qualname
        fill(cls, attributes)


def class_attribute(cls: type, name: str, value: object) -> None:
    # An original keeps its own methods: the copies would see a snapshot of its module's globals.
    if cls in copies:
        class_builder.set_attribute(cls, name, value)


def finish_class(cls: type, state: list[None]) -> None:
    """Nothing is left to do: the state is the calls to ``class_attribute``, which have been made by now."""


def fill_member(member: object, attributes: dict[str, object]) -> None:
    if type(member) in copies:
        vars(member).update(attributes)


def cached_function(address: Address, fn: Callable[..., object], parameters: dict[str, Any]) -> Any:
    return _original(address) or functools.lru_cache(**parameters)(fn)


def new_type(address: Address, home: str, name: str, base: object) -> Any:
    return _original(address) or _declare(typing.NewType, home, name, base)


def type_variable(
    address: Address, home: str, name: str, constraints: tuple[object, ...], options: dict[str, object]
) -> Any:
    """Only pickles of the first release name this."""
    return _original(address) or _declare(typing.TypeVar, home, name, *constraints, **options)


def type_parameter(
    address: Address, kind: Any, home: str, args: tuple[object, ...], options: dict[str, object]
) -> Any:
    return _original(address) or _declare(kind, home, *args, **options)


def forward_reference(text: str, options: dict[str, Any], extra_names: dict[str, object] | None) -> Any:
    made: Any = typing.ForwardRef(text, **options)
    made.__extra_names__ = extra_names
    return made


def plain_type_alias(address: Address, home: str, name: str, value: object, parameters: object) -> Any:
    """An alias takes its module from the code that makes it, for good."""
    scope = {"__name__": home, "typing": typing, "name": name, "value": value, "parameters": parameters}
    return _original(address) or eval("typing.TypeAliasType(name, value, type_params=parameters)", scope)


def type_alias(address: Address, home: str, declaration: str, scope: dict[str, Any]) -> Any:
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
