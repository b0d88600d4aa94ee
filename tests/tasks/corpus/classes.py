import abc
import collections.abc
import functools
import typing
import weakref

T = typing.TypeVar("T")
P = typing.ParamSpec("P")
Ts = typing.TypeVarTuple("Ts")
Metres = typing.NewType("Metres", int)


class Slotted:
    __slots__ = ("__secret", "size")

    def __init__(self, size):
        self.size = self.__secret = size

    def secret(self):
        return self.__secret

    def __eq__(self, other):
        return self.secret() == other.secret()


class Watched(Slotted):
    __slots__ = ("__weakref__",)


class Box(typing.Generic[T]):
    def __init__(self, item: T):
        self.item = item

    def again(self) -> "Box[T]":
        return Box[T](self.item)


Boxed = typing.TypeVar("Boxed", bound=Box[int])


class IntBox(Box[int]):
    def __init__(self, item):
        super().__init__(int(item))


class Hook(typing.Generic[P, T]):
    def call(self, fn: typing.Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return fn(*args, **kwargs)


class Shaped(typing.Generic[*Ts]):
    pass


@typing.runtime_checkable
class Sized(typing.Protocol):
    def secret(self): ...


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


@Shape.register
class Blob:
    pass


class Countdown(collections.abc.Sequence):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return range(3, 0, -1)[index]


class Plugin:
    registry: typing.ClassVar = []

    def __init_subclass__(cls, *, name):
        cls.registry.append((name, cls))


class Csv(Plugin, name="csv"):
    pass


class Counting(type):
    made = 0

    def __new__(cls, name, bases, body):
        cls.made += 1
        return super().__new__(cls, name, bases, body | {"table": body["TABLE"].lower()})

    def __call__(cls):
        return cls.table


class Orders(metaclass=Counting):
    TABLE = "ORDERS"


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return self if instance is None else getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, abs(value))


class Everything:
    """Its docstring."""

    width = Positive()

    class Inner:
        depth = 2

    @functools.cached_property
    def token(self):
        return object()

    @staticmethod
    def static():
        return "static"

    @classmethod
    def named(cls):
        return cls.__qualname__

    def scaled(self, factor):
        return self.width * factor

    doubled = functools.partialmethod(scaled, 2)


class Left:
    def path(self):
        return ["left", *super().path()]


class Right:
    def path(self):
        return ["right"]


class Both(Left, Right):
    def path(self):
        return ["both", *super().path()]


class Refused(ValueError):
    def __str__(self):
        return f"refused {self.args}"


class Tally(dict):
    def __missing__(self, key):
        return 0


class Only:
    instance = None

    def __new__(cls):
        if cls.instance is None:
            cls.instance = super().__new__(cls)
        return cls.instance


Only().size = 3

VALUES = [Slotted(1), Watched(2), Tally(a=1), Box[int], Everything.Inner, Everything.static, Orders]


def probe_slots():
    watched = Watched(2)
    return watched.secret(), hasattr(watched, "__dict__"), weakref.ref(watched)() is watched, Slotted.__hash__


def probe_slots_refuse_other_attributes():
    Slotted(1).colour = "red"


def probe_generics():
    hints = typing.get_type_hints(Box.__init__)
    return (
        Box[int](1).again().item,
        IntBox("2").item,
        hints["item"] is Box.__parameters__[0] is T,
        IntBox.__orig_bases__,
    )


def probe_other_parameters():
    hints = typing.get_type_hints(Hook.call)
    return (
        Hook[[int], str]().call(str, 1),
        hints["args"].__origin__ is P,
        Shaped[int, str],
        Boxed.__bound__,
        Metres(2),
    )


def probe_protocols_and_abstract_classes():
    return (
        isinstance(Slotted(1), Sized),
        isinstance(1, Sized),
        isinstance(Blob(), Shape),
        list(reversed(Countdown())),
    )


def probe_an_abstract_class_has_no_instances():
    return Shape()


def probe_hooks_do_not_run_twice():
    class Json(Plugin, name="json"):
        pass

    return [name for name, _ in Plugin.registry], Plugin.registry[0][1] is Csv, Counting.made, Orders()


def probe_descriptors():
    thing = Everything()
    thing.width = -3
    return (
        thing.doubled(),
        thing.token is thing.token,
        thing.static(),
        thing.named(),
        thing.Inner.depth,
        thing.__doc__,
    )


def probe_super():
    return Both().path(), Both.__mro__


def probe_built_in_bases():
    return Tally()["a"], str(Refused(1))


def probe_an_exception_of_its_own():
    raise Refused("no")


def probe_a_singleton():
    return Only().size, Only() is Only.instance
