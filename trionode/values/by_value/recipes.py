"""Pickle recipes for the parts of code that are the same in a task and in a stored value."""

import functools
import marshal
import sys
import typing
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, MethodType, ModuleType
from typing import Any

from .. import rebuild
from . import origins, slices

Recipe = tuple[Any, ...]

_PARAMETERS: tuple[Any, ...] = typing.TypeVar, typing.ParamSpec, typing.TypeVarTuple
# What a program declares once, and then tells apart by identity.
DECLARED: tuple[Any, ...] = (*_PARAMETERS, typing.NewType)
if sys.version_info >= (3, 12):
    DECLARED += (typing.TypeAliasType,)


class Call:
    """Pickled as the result of a call, which is made once however often this is referred to."""

    def __init__(self, make: Callable[..., object], *args: object) -> None:
        self._recipe = make, args

    def __reduce__(self) -> Recipe:
        return self._recipe


def _code(code: CodeType) -> Recipe:
    # This version of marshal does not depend on reference counts, so equal code gives equal bytes.
    try:
        return rebuild.code, (rebuild.PYTHON, marshal.dumps(code, 2))
    except ValueError:
        return rebuild.code_with_slices, (rebuild.PYTHON, marshal.dumps(slices.to_lists(code), 2))


def _cached_property(cached: Any) -> Recipe:
    """It holds a lock before Python 3.12."""
    return functools.cached_property, (cached.func,), {"attrname": cached.attrname}


def _partial_method(method: Any) -> Recipe:
    """Since Python 3.14, it cannot be made without its function."""
    return functools.partialmethod, (method.func,), {"args": method.args, "keywords": method.keywords}


def _method(method: Any) -> Recipe | None:
    """``random.gauss`` is a method of its module's own generator. A copy would draw the same numbers again."""
    owner = method.__self__
    if owner is None or type(owner) is ModuleType:
        return None
    home = type(owner).__module__
    name = getattr(method, "__name__", "")
    if not origins.is_installed(home):
        return None
    exported = vars(sys.modules[home]).get(name)
    if type(exported) is type(method) and exported == method:
        return getattr, (sys.modules[home], name)
    return None


def _forward_reference(reference: Any) -> Recipe:
    """A dataclass keeps one for each name that it could not resolve, and each holds all of its module."""
    options = {
        "module": reference.__forward_module__,
        "is_argument": reference.__forward_is_argument__,
        "is_class": reference.__forward_is_class__,
    }
    if sys.version_info >= (3, 14):
        return rebuild.forward_reference, (reference.__forward_arg__, options, reference.__extra_names__)
    return functools.partial(typing.ForwardRef, **options), (reference.__forward_arg__,)


# By exact type. A reducer that gives None leaves the object to cloudpickle.
BY_TYPE: dict[Any, Callable[[Any], Recipe | None]] = {
    CodeType: _code,
    functools.cached_property: _cached_property,
    functools.partialmethod: _partial_method,
    MethodType: _method,
    BuiltinFunctionType: _method,
    typing.ForwardRef: _forward_reference,
    typing.ParamSpecArgs: lambda args: (getattr, (args.__origin__, "args")),
    typing.ParamSpecKwargs: lambda kwargs: (getattr, (kwargs.__origin__, "kwargs")),
}


def marker(obj: object) -> Any:
    """The name of one of the markers of ``dataclasses``, such as ``MISSING``, which it compares by identity."""
    names = (name for name, value in vars(sys.modules["dataclasses"]).items() if value is obj)
    return next(names, NotImplemented)


def declaration(obj: Any, address: origins.Address) -> Recipe:
    """The recipe for one of ``DECLARED``."""
    if type(obj) is typing.NewType:
        return rebuild.new_type, (address, obj.__module__, obj.__name__, obj.__supertype__)
    if type(obj) in _PARAMETERS:
        return _type_parameter(obj, address)
    return _type_alias(obj, address)


def _evaluated(obj: object, attribute: str, otherwise: object) -> Any:
    try:
        return getattr(obj, attribute, otherwise)
    except NameError:  # It is evaluated only now, and names something that only a type checker imports.
        return otherwise


def _type_parameter(parameter: Any, address: origins.Address) -> Recipe:
    options = {}
    for option in "bound", "covariant", "contravariant":
        value = _evaluated(parameter, f"__{option}__", None)
        if value:
            options[option] = value
    if sys.version_info >= (3, 12) and getattr(parameter, "__infer_variance__", False):
        options["infer_variance"] = True
    if sys.version_info >= (3, 13) and parameter.has_default():
        options["default"] = _evaluated(parameter, "__default__", Any)
    args = parameter.__name__, *_evaluated(parameter, "__constraints__", ())
    return rebuild.type_parameter, (address, type(parameter), parameter.__module__, args, options)


def _type_alias(alias: Any, address: origins.Address) -> Recipe:
    value = _evaluated(alias, "__value__", Any)
    if not _is_recursive(alias, value):
        return rebuild.plain_type_alias, (
            address,
            alias.__module__,
            alias.__name__,
            value,
            alias.__type_params__,
        )
    stars: dict[object, str] = {typing.TypeVarTuple: "*", typing.ParamSpec: "**"}
    parameters = [stars.get(type(parameter), "") + parameter.__name__ for parameter in alias.__type_params__]
    statement = f"{alias.__name__}[{', '.join(parameters)}]" if parameters else alias.__name__
    scope: dict[str, Any] = {}
    arguments = address, alias.__module__, statement, scope
    return rebuild.type_alias, arguments, (scope, value), None, None, rebuild.fill_type_alias


def _is_recursive(alias: object, value: object) -> bool:
    parts = [value]
    seen = set()
    for part in parts:  # The list grows as the loop goes.
        if part is alias:
            return True
        if id(part) in seen:
            continue
        seen.add(id(part))
        if type(part) is type(alias):
            parts.append(_evaluated(part, "__value__", Any))
        elif isinstance(part, list | tuple):
            parts += part
        else:
            parts += typing.get_origin(part), *typing.get_args(part)
    return False
