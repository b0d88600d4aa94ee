"""A worker's copy of its session's code. Programs name the functions at the end of this file."""

import gc
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from ... import limits
from .. import pickles, rebuild
from ..by_value.origins import Address
from ..payload import Data
from . import constants, mirrors, modules
from .format import Group, Kind, Manifest, Piece, Variables
from .mirrors import Mirror

_HEADERS = 64  # This many are kept as they were loaded.
_DECLARED = 10_000
# What no module leads to, such as a closure, is kept for the tasks of this many programs. Past that, it goes
# once the process has grown by so many bytes or definitions.
_RECENT_PROGRAMS = 3
_GROWTH_BYTES = 64 * limits.MiB
_GROWTH_MIRRORS = 2000


class Stored(Protocol):
    @property
    def meta(self) -> bytes: ...
    @property
    def data(self) -> Data: ...


class _Header(NamedTuple):
    variables: list[Variables]
    groups: list[Group]
    originals: dict[object, Any]  # Its classes and functions, by key and by address.


class Workspace:
    """Owns the definitions that a session has sent, and brings them to the state that each task was given.

    A worker has one, in its main thread. ``memory`` gives the bytes that the process uses.
    """

    def __init__(self, memory: Callable[[], int]) -> None:
        self._memory = memory
        self.mirrors: dict[str, Mirror] = {}
        self.declared: OrderedDict[str, object] = OrderedDict()  # Type variables and markers, by key.
        self._headers: dict[bytes, _Header] = {}
        self._recent: deque[_Header] = deque(maxlen=_RECENT_PROGRAMS)
        # The manifest that the variables now agree with, and its callable if that is a constant.
        self._loaded: Manifest | None = None
        self._callable: Any = None
        self._kept: list[str] = []  # The keys of the definitions that an actor was started with.
        self._first_bytes = memory()
        # What there was after the last sweep.
        self._swept_bytes = self._first_bytes
        self._swept_mirrors = 0
        _current.set(self)

    def load(self, manifest: Manifest, large: Sequence[Stored]) -> Any:
        """Set the variables that have changed, and return the task's callable."""
        rebuild.of_task.maps[0].clear()
        if manifest is not self._loaded:
            self._loaded = None
            self._update(manifest, large)
            self._callable = _load(manifest.callable, large) if manifest.is_constant else None
            self._loaded = manifest
        return self._callable if manifest.is_constant else _load(manifest.callable, large)

    def keep_classes(self) -> None:
        """The latest program has made an actor. No later one may change its classes, or take its modules' names.

        Calls come from any session, with the classes of their arguments. A task that passes on an instance of the
        actor's own class would otherwise replace that class's methods with copies, which have other globals.
        """
        self._kept = list(self.mirrors)
        for mirror in self.mirrors.values():
            mirror.keep()
        modules.keep_names()
        rebuild.of_task.maps.append(rebuild.of_task.maps[1])

    def _update(self, manifest: Manifest, large: Sequence[Stored]) -> None:
        known = len(self.mirrors)
        header = self._header(manifest.header)
        if not any(header is recent for recent in self._recent):
            self._recent.append(header)
        rebuild.of_task.maps[1] = header.originals
        for variables in header.variables:
            self._set_constants(*variables)
        for group, piece in zip(header.groups, manifest.groups, strict=True):
            if not self._is_current(group):
                self._set_group(group, _load(piece, large))
        if len(self.mirrors) > known and self._has_grown():
            self._sweep()
            gc.collect()
            self._swept_bytes = self._memory()

    def tidy(self) -> None:
        """For when the worker is idle, before it collects its garbage."""
        if self._memory() > self._first_bytes + _GROWTH_BYTES:
            self._sweep()

    def _header(self, piece: tuple[bytes, bytes]) -> _Header:
        header = self._headers.get(piece[1])
        if header is None:
            named, variables, groups = _load(piece, ())
            header = _Header(variables, groups, {name: obj for pairs in named for name, obj in pairs})
            if len(self._headers) >= _HEADERS:
                self._headers.clear()
            self._headers[piece[1]] = header
        return header

    def _set_constants(
        self,
        key: str,
        mentions: dict[str, tuple[str, ...]],
        values: dict[str, Any],
        absent: tuple[str, ...] | None,
        left_out: tuple[str, ...],
    ) -> None:
        mirror = self.mirrors[key]
        gone = mirror.mentions.keys() - mentions.keys() if absent is None else {*absent, *left_out}
        for name in gone & mirror.mentions.keys():
            mirror.forget(name)
        mirror.mentions.update(mentions)
        for name, value in values.items():
            if name not in mirror.constants or not constants.are_same(mirror.constants[name], value):
                mirror.set(name, value)
                mirror.constants[name] = value
                mirror.stamps.pop(name, None)
        if left_out:
            mirror.explain(left_out)

    def _is_current(self, group: Group) -> bool:
        """Values that were loaded apart would not share their objects."""
        loads = set()
        for key, name, stamp in group:
            known_stamp, load = self.mirrors[key].stamps.get(name, (None, None))
            if known_stamp != stamp:
                return False
            loads.add(load)
        return len(loads) == 1

    def _set_group(self, group: Group, values: list[Any]) -> None:
        load = object()
        for (key, name, stamp), value in zip(group, values, strict=True):
            mirror = self.mirrors[key]
            mirror.set(name, value)
            mirror.stamps[name] = stamp, load
            mirror.constants.pop(name, None)

    def _has_grown(self) -> bool:
        if len(self.mirrors) > self._swept_mirrors + _GROWTH_MIRRORS:
            return True
        used = self._memory()
        self._swept_bytes = min(self._swept_bytes, used)
        return used > self._swept_bytes + _GROWTH_BYTES

    def _sweep(self) -> None:
        """Drop the definitions that neither a module nor a recent program leads to."""
        named = set(map(id, modules.by_name.values()))
        roots = [key for key, mirror in self.mirrors.items() if id(mirror.target) in named]
        roots += [variables[0] for header in self._recent for variables in header.variables]
        self.mirrors = self._reachable(roots + self._kept)
        self._headers.clear()
        self._swept_mirrors = len(self.mirrors)

    def _reachable(self, roots: Iterable[str]) -> dict[str, Mirror]:
        kept = {}
        waiting = list(roots)
        while waiting:
            key = waiting.pop()
            if key not in kept:
                mirror = kept[key] = self.mirrors[key]
                waiting += mirror.needs
                for mentioned in mirror.mentions.values():
                    waiting += mentioned
        return kept


def _load(piece: Piece, large: Sequence[Stored]) -> Any:
    """A copy, since a variable outlives its task and must not pin the store."""
    if isinstance(piece, int):
        return pickles.decode(large[piece].meta, large[piece].data, copy=True)
    return pickles.decode(*piece, copy=True)


_current: ContextVar[Workspace] = ContextVar("workspace")


def define(
    key: str, kind: Kind, address: Address, needs: tuple[str, ...], args: tuple[Any, ...]
) -> list[tuple[object, Any]]:
    """Make a definition, unless it exists. Returns it under each name that a stored pickle may know it by."""
    known = _current.get().mirrors
    mirror = known.get(key)
    if mirror is None or mirror.needs != needs:
        mirror = known[key] = mirrors.make(key, kind, address, [known[need] for need in needs], args)
        mirror.needs = needs
    names = [key] if kind == "class" else []
    return [(name, mirror.target) for name in (*names, address) if name is not None]


def look_up(key: str) -> Any:
    return _current.get().mirrors[key].target


def declare(key: str, make: Callable[..., object], args: tuple[object, ...]) -> object:
    """Make a type variable or a marker, unless it exists."""
    declared = _current.get().declared
    if key not in declared:
        declared[key] = make(*args)
        if len(declared) > _DECLARED:
            declared.popitem(last=False)
    declared.move_to_end(key)
    return declared[key]


def bare_instance(base: Any, cls: type) -> object:
    return base.__new__(cls)
