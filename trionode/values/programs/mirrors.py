"""A worker's copy of one definition, for each kind: how it is made, and how its variables are set."""

import contextlib
import functools
import sys
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from .. import class_builder, rebuild
from ..by_value import classes, keys, origins
from . import modules
from .format import LABEL_NAMES, LABELS


class Mirror:
    """One definition in a workspace, with what the submitter last sent of its variables.

    This base is for those whose variables are plain attributes.
    """

    def __init__(self, target: Any) -> None:
        self.target = target
        self.needs: tuple[str, ...] = ()
        # For each variable that was sent, the keys of the definitions in its value.
        self.mentions: dict[str, tuple[str, ...]] = {}
        self.constants: dict[str, Any] = {}  # The values of the constant ones, as they were sent.
        # For each of the rest: its stamp, and a token that it shares with those that were loaded with it.
        self.stamps: dict[str, tuple[bytes, object]] = {}

    def set(self, name: str, value: Any) -> None:
        setattr(self.target, name, value)

    def delete(self, name: str) -> None:
        delattr(self.target, name)

    def forget(self, name: str) -> None:
        del self.mentions[name]
        self.constants.pop(name, None)
        self.stamps.pop(name, None)
        with contextlib.suppress(AttributeError, KeyError, ValueError):  # A task may have deleted it already.
            self.delete(name)

    def explain(self, left_out: tuple[str, ...]) -> None:
        """See to it that code that misses one of these variables is told why."""

    def keep(self) -> None:
        """An actor depends on this. If other processes know it by the same key, they may no longer change it."""


class _InDict(Mirror):
    def set(self, name: str, value: Any) -> None:
        vars(self.target)[name] = value

    def delete(self, name: str) -> None:
        del vars(self.target)[name]


class _Namespace(_InDict):
    def __init__(self, module: ModuleType) -> None:
        super().__init__(module)
        self._defined: set[str] = set()  # The qualified names of the functions that have assigned to globals.

    def note_function(self, code: CodeType) -> None:
        """A function that is defined again, as when a notebook's cell is run again, starts afresh.

        The cell has set ``MODEL = None`` too, but the submitter cannot tell, since its own was None all along.
        """
        assigned = set() if "<" in code.co_qualname else origins.assigned_in(code)
        if code.co_qualname in self._defined:
            for name in assigned:
                self.constants.pop(name, None)
        elif assigned:
            self._defined.add(code.co_qualname)

    def explain(self, left_out: tuple[str, ...]) -> None:
        if "__getattr__" not in self.mentions:
            self.set("__getattr__", functools.partial(rebuild.missing, self.target.__name__, list(left_out)))


class _Class(Mirror):
    _is_kept = False

    def keep(self) -> None:
        self._is_kept = True

    def set(self, name: str, value: Any) -> None:
        if not self._is_kept:
            class_builder.set_attribute(self.target, name, value)

    def delete(self, name: str) -> None:
        if not self._is_kept:
            class_builder.delete_attribute(self.target, name)


class _Function(Mirror):
    def set(self, name: str, value: Any) -> None:
        if name == LABELS:
            for label, part in zip(LABEL_NAMES, value, strict=False):
                setattr(self.target, label, part)
        else:
            super().set(name, value)

    def delete(self, name: str) -> None:
        if name == "__annotate__":
            self.target.__annotate__ = None
        else:
            super().delete(name)


class _Cached(_InDict):
    """A function under ``functools.cache``. What it wraps is a variable, which arrives after it is made."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            return cached.__wrapped__(*args, **kwargs)

        cached = functools.lru_cache(**parameters)(call)
        super().__init__(cached)


def make(key: str, kind: str, address: origins.Address, needs: list[Mirror], args: tuple[Any, ...]) -> Mirror:
    if kind == "namespace":
        return _Namespace(modules.namespace(*args))
    if kind == "cell":
        return Mirror(CellType())
    if kind == "member":
        return _InDict(class_builder.member(*args))
    mirror: Mirror
    if kind == "cached":
        mirror = _Cached(*args)
    elif kind == "function":
        mirror = _Function(_function(needs, *args))
        if needs and isinstance(needs[0], _Namespace):
            needs[0].note_function(args[0])
    else:
        imported = _imported_class(address, *args)
        mirror = _Class(imported or class_builder.empty_class(*args))
        if imported and modules.are_names_kept():
            mirror.keep()
        class_builder.built.add(mirror.target)
        keys.adopt(mirror.target, key)  # Its instances go home as instances of the original.
    rebuild.sent_here[mirror.target] = address
    return mirror


def _function(needs: list[Mirror], code: Any, library: ModuleType | None) -> FunctionType:
    targets = [mirror.target for mirror in needs]
    home = library or targets.pop(0)
    return FunctionType(code, vars(home), closure=tuple(targets))


def _imported_class(
    address: origins.Address, metaclass: type, name: str, bases: tuple[type, ...], body: dict[str, Any]
) -> Any:
    """The same class, if a task has imported its module here. Objects of it may be about already."""
    if address is None:
        return None
    found = origins.find(sys.modules.get(address[0]), address[1])
    if type(found) is not metaclass or not isinstance(found, type) or found in rebuild.sent_here:
        return None
    is_same = found.__bases__ == bases and body.get("__slots__") in (None, classes.slots(found))
    return found if is_same and not origins.is_installed(address[0]) else None
