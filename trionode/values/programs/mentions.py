"""Pickles a part of a program. Each definition in it is only a key, which the worker looks up."""

import copyreg
import enum
import importlib
from types import FunctionType, ModuleType
from typing import Any

from ..by_value import classes, keys, origins, recipes
from ..pickler import Pickler
from ..references import Numbering
from . import workspace


def key_of(obj: Any) -> str | None:
    """The key of one of ``origins.CODE_TYPES``, or None if it is no definition of the user's."""
    cls = type(obj)
    if issubclass(cls, enum.Enum):
        is_own = classes.is_member(obj) and not origins.goes_by_name(cls)
        return f"{keys.of(cls)}.{obj._name_}" if is_own else None
    if cls in recipes.DECLARED or origins.goes_by_name(obj):
        return None
    if issubclass(cls, ModuleType):
        return keys.of_part(vars(obj), obj)
    return keys.of(obj)


class _Reducer:
    def __init__(self) -> None:
        self.mentioned: dict[str, object] = {}

    def reduce(self, obj: Any) -> recipes.Recipe | None:
        cls = type(obj)
        if cls is object:  # A marker, such as the default that means "not given".
            return workspace.declare, (keys.of_value(obj, small=True), object, ())
        key = key_of(obj)
        if key is not None:
            self.mentioned[key] = obj
            return workspace.look_up, (key,)
        if cls in recipes.DECLARED and not origins.goes_by_name(obj):
            make, args, *rest = recipes.declaration(obj, None)
            return workspace.declare, (keys.of_value(obj, small=True) + obj.__name__, make, args), *rest
        if issubclass(cls, ModuleType):
            return importlib.import_module, (obj.__name__,)
        return None


class _StatePickler(Pickler):
    """A variable is restored, not made. So the user's ``__new__`` does not run: a singleton's would look for
    its instance in the very variable that is being loaded."""

    def reducer_override(self, obj: Any) -> Any:
        recipe = super().reducer_override(obj)
        cls = type(obj)
        if recipe is not NotImplemented or type(cls.__new__) is not FunctionType or origins.goes_by_name(cls):
            return recipe
        if issubclass(cls, origins.CODE_TYPES) or cls in copyreg.dispatch_table:
            return recipe
        recipe = obj.__reduce_ex__(5)
        if recipe[:2] != (copyreg.__newobj__, (cls,)):  # type: ignore[attr-defined]
            return recipe
        base = next(kind for kind in cls.__mro__ if "__new__" in vars(kind) and origins.goes_by_name(kind))
        return workspace.bare_instance, (base, cls), *recipe[2:]


class Pickled:
    """One value's pickle, and what was met in making it."""

    def __init__(self, value: object, numbering: Numbering = None, *, is_state: bool = False) -> None:
        reducer = _Reducer()
        self._pickler = (_StatePickler if is_state else Pickler)(reducer, numbering)
        self.encoded = self._pickler.run(value)
        self.mentioned = reducer.mentioned  # The user's definitions, by key.

    def has_instances(self) -> bool:
        """Whether it holds objects of the user's classes, which must be whole before it is loaded."""
        return not self._pickler.types.isdisjoint(map(id, self.mentioned.values()))

    def objects(self) -> list[object]:
        """All that is in the value, but for numbers and the like. They live as long as this does."""
        return [obj for _, obj in self._pickler.memo.copy().values()]
