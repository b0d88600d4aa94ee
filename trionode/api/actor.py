"""The handle to an actor, and to its methods."""

from typing import Any, NoReturn

from ..wire.objects import public_id
from ..wire.work import ActorAddress
from .checks import exact_str


class Actor:
    """Stands for an instance that lives in a worker. Call it with ``submit(actor.method, *args)``.

    Any session of the cluster may use it. It can be pickled, and so passed to a task. Dropping it does not stop
    the actor. It has no attributes of its own, so every name that does not begin with an underscore is a method.
    """

    __slots__ = ("_address", "_label", "_originals")

    def __init__(self, address: ActorAddress, label: str, originals: tuple[object, ...] = ()) -> None:
        self._address = address
        self._label = label  # Its name, or else that of its class.
        self._originals = originals  # The user's classes that it was started with. Its results may hold them.

    def __getattr__(self, name: str) -> "ActorMethod":
        if name.startswith("_") and name != "__call__":
            raise AttributeError(
                f"{name!r} begins with an underscore, so it cannot be called through an actor"
            )
        return ActorMethod(self, exact_str(name))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Actor):
            return NotImplemented
        return self._address == other._address

    def __hash__(self) -> int:
        return hash(self._address)

    def __repr__(self) -> str:
        return f"<trionode.Actor {self._label} {public_id(self._address.id)} on {self._address.node!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return load_actor, (self._address.node, self._address.id, self._label)


class ActorMethod:
    """What ``actor.method`` gives. It is only for ``submit`` and ``map``."""

    __slots__ = ("actor", "name")

    def __init__(self, actor: Actor, name: str) -> None:
        self.actor = actor
        self.name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"an actor's method runs in its worker: call submit(actor.{self.name}, ...)")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or name in self.__slots__:
            raise AttributeError(f"'ActorMethod' object has no attribute {name!r}")
        raise AttributeError(
            f"an actor's method has no {name!r}: call submit(actor.{self.name}, ...), which takes the options too"
        )

    def __repr__(self) -> str:
        return f"<method {self.name} of {self.actor!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.actor, self.name)


def load_actor(node: str, id: bytes, label: str) -> Actor:
    """Stored pickles name this function, so its name and signature are part of the format."""
    return Actor(ActorAddress(node, id), label)


def check_actor(actor: Actor) -> Actor:
    if not isinstance(actor, Actor):
        cure = ": give lookup_actor the name first" if isinstance(actor, str) else ""
        raise TypeError(f"expected an Actor, not {type(actor).__name__}{cure}")
    return actor
