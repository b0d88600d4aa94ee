"""Takes a class apart, for ``class_builder`` to put together."""

import abc
import enum
from types import BuiltinFunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from ..class_builder import VIRTUAL_SUBCLASSES

_LEFT_OUT = (
    "_abc_impl",
    "__slotnames__",  # Pickle's own cache.
    "__pydantic_parent_namespace__",  # Every local variable of the function that defined the model.
)


class CannotCopy(TypeError):
    """Part of the class lies where Python cannot read it."""


def outline(cls: type) -> tuple[type, str, tuple[type, ...], dict[str, Any]]:
    """The arguments of ``empty_class``: what cannot be changed once a class exists."""
    if hasattr(cls, "__struct_config__"):
        raise CannotCopy("msgspec keeps the fields of a Struct where they cannot be copied")
    body: dict[str, Any] = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    if "__slots__" in vars(cls):
        body["__slots__"] = slots(cls)
    if "__orig_bases__" in vars(cls):
        body["__orig_bases__"] = ()  # Generic refuses to be a base without this.
    return type(cls), cls.__name__, cls.__bases__, body


def slots(cls: type) -> tuple[str, ...]:
    return tuple(name for name, value in vars(cls).items() if is_slot(cls, value))


def is_slot(cls: type, value: Any) -> bool:
    """Whether Python made this attribute along with the class. ``__dict__`` and ``__weakref__`` count."""
    return type(value) in (MemberDescriptorType, GetSetDescriptorType) and value.__objclass__ is cls


def attributes(cls: type) -> dict[str, Any]:
    found = {}
    for name, value in list(vars(cls).items()):
        if name not in _LEFT_OUT and not is_slot(cls, value):
            found[name] = value
    if isinstance(cls, abc.ABCMeta):
        registered = _virtual_subclasses(cls)
        if registered:
            found[VIRTUAL_SUBCLASSES] = registered
    if isinstance(cls, enum.EnumType) and "_value2member_map_" in found:
        # A Flag adds each combination that is used, and makes it again when it is asked for.
        by_value = found["_value2member_map_"]
        found["_value2member_map_"] = {value: one for value, one in by_value.items() if is_member(one)}
    return found


def _virtual_subclasses(cls: abc.ABCMeta) -> tuple[type, ...]:
    references = abc._get_dump(cls)[0]  # type: ignore[attr-defined]
    return tuple(filter(None, (reference() for reference in references)))


def is_member(value: Any) -> bool:
    """Whether it is one of the named members of an enum, and not a combination of flags."""
    cls = type(value)
    return isinstance(cls, enum.EnumType) and cls._member_map_.get(value._name_) is value


def member_outline(member: Any) -> tuple[type, str, type, tuple[object, ...]]:
    """The arguments of ``class_builder.member``."""
    cls = type(member)
    base: Any = next(kind for kind in cls.__mro__ if type(vars(kind).get("__new__")) is BuiltinFunctionType)
    if base is object:
        args = ()
    elif hasattr(base, "__getnewargs__"):
        args = base.__getnewargs__(member)
    else:
        args = base.__reduce__(member)[1]
    return cls, member._name_, base, args


def member_attributes(member: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(member).items() if name != "_inverted_"}  # That is a cache.
