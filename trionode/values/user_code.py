"""Pickle recipes for code that the other side may not have: ``__main__`` and the user's uninstalled modules.

Each function, class and module travels by value, with its name if it has one; ``rebuild`` chooses between the
two. cloudpickle's own switch for this is global to the process, so it is left alone.
"""

import functools
import importlib
import marshal
import sys
import typing
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cloudpickle.cloudpickle import _dynamic_class_reduce

from . import origins, rebuild

Recipe = tuple[Any, ...]

_CachedFunction = type(functools.cache(len))
CODE_TYPES: tuple[Any, ...] = (
    *(FunctionType, type, ModuleType, CodeType),
    *(_CachedFunction, functools.cached_property, typing.TypeVar, typing.NewType),
)
_IDENTITY = "__name__", "__package__", "__file__"
_IMPORT_MACHINERY = "__builtins__", "__loader__", "__spec__", "__cached__", "__path__"


class _Made:
    """Pickled as the result of a call, which is made once however often this is referred to."""

    def __init__(self, make: Callable[..., object], *args: object) -> None:
        self._recipe = make, args

    def __reduce__(self) -> Recipe:
        return self._recipe


class CodeReducer:
    """``keep`` filters the attributes of modules. With ``by_name``, what has a name travels as only that."""

    def __init__(self, *, keep: Callable[[object], bool] | None = None, by_name: bool = False) -> None:
        self.met_user_module = False
        self._keep = keep
        self._by_name = by_name
        self._shells: dict[int, _Made] = {}

    def reduce(self, obj: Any) -> Recipe | None:
        """The recipe for one of ``CODE_TYPES``, or None to leave it to cloudpickle."""
        cls = type(obj)
        if cls is CodeType:
            # This version of marshal does not depend on reference counts, so equal code gives equal bytes.
            return rebuild.code, (rebuild.PYTHON, marshal.dumps(obj, 2))
        if issubclass(cls, ModuleType):
            return self._module(obj)
        if cls is functools.cached_property:  # holds a lock before Python 3.12
            return cls, (obj.func,), {"attrname": obj.attrname}
        home = getattr(obj, "__module__", None)
        name = getattr(obj, "__qualname__", None) or getattr(obj, "__name__", "")
        named = home not in origins.MAIN_MODULES and origins.find(sys.modules.get(home or ""), name) is obj
        installed = origins.is_installed(home)
        if named and (installed or self._by_name):
            return None
        self.met_user_module |= named
        address = (home, name) if named else None
        if cls is FunctionType:
            return self._function(obj, address)
        if issubclass(cls, type):
            # An installed class without a name may be built in, and cloudpickle knows those.
            return None if installed and "<locals>" not in name else self._class(obj, address)
        if cls is _CachedFunction:
            return rebuild.cached_function, (address, obj.__wrapped__, obj.cache_parameters())
        if cls is typing.NewType:
            return rebuild.new_type, (address, home, name, obj.__supertype__)
        if cls is typing.TypeVar and named:
            options = {key: getattr(obj, f"__{key}__") for key in ("bound", "covariant", "contravariant")}
            return rebuild.type_variable, (address, home, name, obj.__constraints__, options)
        return None

    def _shell(self, namespace: dict[str, Any]) -> _Made:
        """The module in which the copies of one module's functions and attributes meet."""
        if id(namespace) not in self._shells:
            identity = {key: namespace[key] for key in _IDENTITY if key in namespace}
            self._shells[id(namespace)] = _Made(rebuild.shell, identity)
        return self._shells[id(namespace)]

    def _module(self, module: ModuleType) -> Recipe:
        name = module.__name__
        named = sys.modules.get(name) is module and name not in origins.MAIN_MODULES
        if named and (self._by_name or origins.is_installed(name)):
            return importlib.import_module, (name,)
        self.met_user_module = True
        attributes, left_out = {}, []
        for key, value in list(vars(module).items()):
            if key in _IMPORT_MACHINERY:
                continue
            if self._keep is None or self._keep(value):
                attributes[key] = value
            else:
                left_out.append(key)
        shell = self._shell(vars(module))
        state = shell, attributes, left_out
        return rebuild.module, (name if named else None, shell), state, None, None, rebuild.fill_module

    def _function(self, fn: FunctionType, address: rebuild.Address) -> Recipe:
        used, names = origins.names_in(fn.__code__)
        namespace = fn.__globals__
        owner = namespace.get("__name__", "")
        home: object
        if origins.is_installed(owner) and getattr(sys.modules[owner], "__dict__", None) is namespace:
            home, variables = sys.modules[owner], {}  # such as the wrapper made by a library's decorator
        else:
            home, variables = self._shell(namespace), {k: namespace[k] for k in used if k in namespace}
        cells = {}
        for index, cell in enumerate(fn.__closure__ or ()):
            try:
                cells[index] = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        attributes = [getattr(fn, key) for key in rebuild.FUNCTION_ATTRIBUTES]
        imports = origins.submodules([*variables.values(), *cells.values()], names)
        # All that can lead back to the function is in the state, which is pickled after the function exists.
        state = variables, cells, attributes, imports
        return rebuild.function, (address, fn.__code__, home), state, None, None, rebuild.fill_function

    def _class(self, cls: type, address: rebuild.Address) -> Recipe:
        make, args, state, _, _, fill = _dynamic_class_reduce(cls)
        key = args[-2]  # random, and the same wherever this class has travelled
        rebuild.classes[key] = cls
        address = rebuild.copies.get(cls, address)
        state = fill, state, cls.__qualname__
        return rebuild.klass, (address, key, make, args), state, None, None, rebuild.fill_class
