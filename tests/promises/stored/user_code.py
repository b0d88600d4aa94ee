"""Code that the archives hold by value, as a module that readers lack and as ``__main__``.

Each probe is stored with all that it uses, and must then give what it gives here. Add, but never change.
"""

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import typing
import xml.dom.minidom

T = typing.TypeVar("T", bound=int)
Metres = typing.NewType("Metres", int)
Pair = collections.namedtuple("Pair", "x y")
SCALE = 2


class Colour(enum.Enum):
    RED = 1
    GREEN = 2

    def shout(self):
        return self.name + "!"


class Shape(abc.ABC, typing.Generic[T]):
    @abc.abstractmethod
    def area(self): ...


@dataclasses.dataclass
class Square(Shape[int]):
    side: Metres
    colour: Colour = Colour.RED

    def area(self):
        return self.side**2 * SCALE

    @functools.cached_property
    def label(self):
        return repr(self)

    @classmethod
    def unit(cls):
        return cls(1)


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value

    @property
    def doubled(self):
        return 2 * self.value


class OopsError(Exception):
    pass


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@contextlib.contextmanager
def ten():
    yield 10


def make_adder(step):
    def add(x=1, *, times=2):
        return (x + step) * times

    return add


INSTANCES = Square(3, Colour.GREEN), Slotted(4), Pair(1, 2), OopsError("no")
ADD = make_adder(5)


def probe_instances():
    square, slotted, pair, error = INSTANCES
    return square.area(), square.label, square.colour is Colour.GREEN, slotted.doubled, pair.y, repr(error)


def probe_classes():
    return Square.unit() == Square(1), issubclass(Square, Shape), Colour(2).shout(), len(Colour)


def probe_functions():
    with ten() as n:
        return fibonacci(n), fibonacci.cache_parameters(), ADD(), ADD(2, times=3)


def probe_declarations():
    return T.__name__, T.__bound__, Metres.__supertype__, Metres(3)


def probe_a_submodule():
    return xml.dom.minidom.parseString("<a/>").firstChild.tagName


# From the second release on.


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Plugin:
    registered: typing.ClassVar[list] = []

    def __init_subclass__(cls):
        Plugin.registered.append(cls.__name__)

    def scaled(self, factor, x):
        return factor * x

    tripled = functools.partialmethod(scaled, 3)


class Reader(Plugin):
    pass


class Sized(abc.ABC):  # noqa: B024
    pass


Sized.register(list)
P = typing.ParamSpec("P")
BOTH = Access.READ | Access.WRITE


def probe_hooks():
    return Plugin.registered, Reader().tripled(2), isinstance([], Sized)


def probe_flags_and_fields():
    return int(BOTH), Access.READ in BOTH, dataclasses.asdict(Square(1))["side"], P.__name__


def probe_a_slice():
    return "abc"[len("a") :], list("abc")[1:]


FIRST_PROBES = probe_instances, probe_classes, probe_functions, probe_declarations, probe_a_submodule
SECOND_PROBES = probe_hooks, probe_flags_and_fields, probe_a_slice
