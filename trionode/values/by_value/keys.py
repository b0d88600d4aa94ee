"""Gives objects keys, by which another process can tell that it has met them before."""

import os
import weakref
from collections import OrderedDict

_HELD = 1024


class _Key:
    def __init__(self, text: str | None = None) -> None:
        self.text = text or os.urandom(10).hex()
        self.parts: set[_Key] = set()  # The keys that last as long as this one's object.
        self.watch: object = None  # The weak reference that forgets this key when its object goes.


# All three are by id(), since the objects may be unhashable, or equal to others.
_keys: dict[int, _Key] = {}
_part_keys: weakref.WeakValueDictionary[int, _Key] = weakref.WeakValueDictionary()
_held: OrderedDict[int, object] = OrderedDict()


def _key(obj: object, text: str | None = None) -> _Key:
    address = id(obj)
    key = _keys.get(address)
    if key is None:
        key = _Key(text)
        forget = _keys.pop  # Looked up now, since this module may be gone when the object goes.
        key.watch = weakref.ref(obj, lambda _: forget(address, None))
        key = _keys.setdefault(address, key)
    return key


def of(obj: object) -> str:
    """The key of something that can be weakly referenced. No other object ever has it, in any process."""
    return _key(obj).text


def adopt(copy: object, text: str) -> None:
    """Give a copy the key of its original."""
    _key(copy, text)


def of_part(part: object, owner: object) -> str:
    """The key of a cell or a namespace, which lasts while any ``owner`` that has it does."""
    key = _part_keys.setdefault(id(part), _Key())
    _key(owner).parts.add(key)
    return key.text


def of_value(value: object, *, small: bool) -> str:
    """A key that tells any object from the one that took its place, within this process.

    Lists and dicts cannot be weakly referenced, and a new one often has the address of the one before it. So
    the latest small ones are kept alive.
    """
    if type(value).__weakrefoffset__:
        return of(value)
    if small:
        _held.pop(id(value), None)
        _held[id(value)] = value
        while len(_held) > _HELD:
            _held.popitem(last=False)
    return str(id(value))
