"""The handle that keeps an object alive."""

from typing import Any, Generic, NoReturn, TypeVar

from ..errors import ObjectNotFoundError
from ..host.interface import Host
from ..records import ObjectInfo
from ..values import Reference
from ..wire.objects import ATTEMPT_BYTES, public_id

T_co = TypeVar("T_co", covariant=True)


class Ref(Reference, Generic[T_co]):
    """Keeps an object alive, until it is released or garbage collected, or its session closes.

    It may stand for a task's result that does not exist yet. Refs hash and compare by ``id``. They cannot be
    pickled or stored, but any thread and any session of the process may use one.
    """

    __slots__ = ("__weakref__", "_adopted", "_host", "_key", "_live", "_originals")

    def __init__(self, host: Host, key: bytes, originals: tuple[object, ...] = ()) -> None:
        self._host = host
        self._key = key  # The object's id, as the host knows it.
        self._originals = originals
        # ``release`` deletes this. Of two threads that race to delete an attribute, only one succeeds.
        self._live = True
        # The refs that other sessions took when they were given this one. They end with it.
        self._adopted: dict[Host, Ref[Any]] | None = None

    @property
    def id(self) -> str:
        """The object's id, which is the same on every node."""
        return public_id(self._key)

    def release(self) -> None:
        """End this ref now. Safe from any thread, and to repeat.

        The object is freed once no other ref or name points at it. A call that is given this ref afterwards
        raises ``ObjectNotFoundError``.
        """
        try:
            del self._live
        except AttributeError:
            return
        self._host.end_ref(self._key)
        self._adopted = None

    __del__ = release

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ref):
            return NotImplemented
        return self.id == other.id

    def __hash__(self) -> int:
        return hash(self._key[:-ATTEMPT_BYTES])

    def __repr__(self) -> str:
        state = "" if hasattr(self, "_live") else ", released"
        return f"<trionode.Ref {self.id}{state}>"

    def __copy__(self) -> "Ref[T_co]":
        return self

    def __deepcopy__(self, memo: object) -> "Ref[T_co]":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Ref cannot be pickled or stored: publish it under a name, or pass it to submit")


def check_live(ref: Ref[T_co]) -> Ref[T_co]:
    """Return ``ref``, or raise if it is no ref or was released."""
    if not isinstance(ref, Ref):
        cure = ""
        if isinstance(ref, ObjectInfo):
            cure = ": pass its name, or lookup(info.name, version=info.version)"
        elif isinstance(ref, list | tuple):
            cure = ": pass one at a time, or read several with get_many"
        raise TypeError(f"expected a Ref or a name, not {type(ref).__name__}{cure}")
    if not hasattr(ref, "_live"):
        raise ObjectNotFoundError(f"the ref to {ref.id} was released: look the object up or put it again")
    return ref
