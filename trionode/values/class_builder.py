"""Build a class that travelled by value: first an empty one, and then its attributes, one by one.

The sender's class has been through its decorators, its metaclass and its bases' ``__init_subclass__``, and its
attributes are their outcome. So the user's own hooks do not run again. Those of installed libraries do, since
they may keep tables of their own.

Stored pickles name the public functions here, so their names and signatures are part of the format.
"""

import abc
import contextlib
import enum
from collections.abc import Iterator
from types import WrapperDescriptorType
from typing import Any
from weakref import WeakSet

from ..errors import ConfigError

VIRTUAL_SUBCLASSES = "_abc_impl"  # Under this name travel the classes that are registered with an ABC.

built: WeakSet[type] = WeakSet()  # The classes here whose attributes come from another process.


def empty_class(metaclass: type, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> type:
    maker: Any = next(kind for kind in metaclass.__mro__ if kind not in built)
    if issubclass(maker, enum.EnumType) or maker.__name__ == "_TypedDictMeta":
        maker = type  # These two only turn a body into attributes, and refuse an empty one or its bases.
    try:
        with _without_own_hooks(bases):
            namespace = maker.__prepare__(name, bases)
            namespace.update(body)
            made: type = maker.__new__(metaclass, name, bases, namespace)
            maker.__init__(made, name, bases, namespace)
    except Exception as error:
        raise ConfigError(
            f"class {name} cannot travel by value, since its library cannot make it without its body "
            f"({type(error).__name__}: {error}): put it in a module, and name that in code=[...]"
        ) from error
    if isinstance(made, enum.EnumType):
        set_attribute(made, "_member_map_", {})
    built.add(made)
    return made


@contextlib.contextmanager
def _without_own_hooks(bases: tuple[type, ...]) -> Iterator[None]:
    hooks = {}
    for base in bases:
        for ancestor in base.__mro__:
            if ancestor in built and "__init_subclass__" in vars(ancestor):
                hooks[ancestor] = vars(ancestor)["__init_subclass__"]
                delete_attribute(ancestor, "__init_subclass__")
    try:
        yield
    finally:
        for ancestor, hook in hooks.items():
            set_attribute(ancestor, "__init_subclass__", hook)


def _native(cls: type, method: str) -> Any:
    """A method of the metaclass as C defines it. Those written in Python guard the class against edits."""
    found = (vars(kind).get(method) for kind in type(cls).__mro__)
    return next(candidate for candidate in found if type(candidate) is WrapperDescriptorType)


def set_attribute(cls: type, name: str, value: Any) -> None:
    if name == VIRTUAL_SUBCLASSES and isinstance(cls, abc.ABCMeta):
        for subclass in value:
            abc.ABCMeta.register(cls, subclass)
    else:
        _native(cls, "__setattr__")(cls, name, value)


def delete_attribute(cls: type, name: str) -> None:
    if name != VIRTUAL_SUBCLASSES:
        _native(cls, "__delattr__")(cls, name)


def member(cls: Any, name: str, base: Any, args: tuple[object, ...]) -> Any:
    """The member of an enum. One that is new is made as its built-in ``base`` would be, and has only its name."""
    members = cls._member_map_
    if name not in members:
        if cls not in built:
            raise AttributeError(f"the enum {cls.__qualname__} no longer has the member {name}")
        members[name] = base.__new__(cls, *args)
        vars(members[name])["_name_"] = name  # It is hashed by this.
    return members[name]
