import dataclasses
import datetime
import enum


class Colour(enum.Enum):
    RED = 1
    CRIMSON = RED
    BLUE = enum.auto()

    def opposite(self):
        return OPPOSITES[self]

    @classmethod
    def _missing_(cls, value):
        return cls.__members__.get(str(value).upper())


OPPOSITES = {Colour.RED: Colour.BLUE, Colour.BLUE: Colour.RED}


class Access(enum.Flag):
    READ = 1
    WRITE = 2
    RUN = 4
    EDIT = READ | WRITE

    def is_usual(self):
        return self is USUAL


USUAL = Access.READ | Access.RUN


class Bits(enum.IntFlag):
    LOW = 1
    HIGH = 2


class Mode(enum.StrEnum):
    FAST = enum.auto()


class Level(str, enum.Enum):  # noqa: UP042
    LOW = "low"


class Body(enum.Enum):
    MOON = 0.07, 1737

    def __init__(self, mass, radius):
        self.mass = mass
        self.radius = radius

    @property
    def diameter(self):
        return 2 * self.radius


class Status(int, enum.Enum):
    def __new__(cls, code, label):
        member = int.__new__(cls, code)
        member._value_ = code
        member.label = label
        return member

    DONE = 200, "done"


class Holiday(datetime.date, enum.Enum):
    NEW_YEAR = 2000, 1, 1


@dataclasses.dataclass(frozen=True)
class Size:
    legs: int


class Animal(Size, enum.Enum):
    DOG = 4


class Shelf(enum.Enum):
    EMPTY = []  # noqa: RUF012
    SIZED = Size(2)


class Field(enum.Enum):
    name = 1
    value = 2


Made = enum.Enum("Made", "A B")

VALUES = [Colour.BLUE, Access.EDIT, USUAL, Bits(7), Mode.FAST, Level.LOW, Body.MOON, Status.DONE, Animal.DOG]


def probe_lookups():
    found = (
        Colour(1),
        Colour["CRIMSON"],
        Colour("blue"),
        Colour.RED.opposite(),
        Made(2),
        Shelf([]),
        Shelf(Size(2)),
    )
    return found, list(Colour), list(Colour.__members__), Colour.CRIMSON is Colour.RED, len(Made)


def probe_flags():
    return (
        ~Access.READ,
        list(Access.EDIT),
        Access(5).is_usual(),
        Access(0),
        Bits(7),
        Bits.LOW | 2,
        list(Access),
    )


def probe_mixed_in_types():
    return (
        f"{Mode.FAST}",
        str(Level.LOW),
        Level.LOW == "low",
        Status.DONE + 1,
        Holiday.NEW_YEAR.year,
        Animal.DOG,
    )


def probe_attributes_of_members():
    return Body.MOON.diameter, Body.MOON.value, Status(200).label, Field.name.value, Field.value.name


def probe_members_stay_fixed():
    Colour.RED = 5


def probe_an_unknown_value():
    return Mode("slow")


def probe_matching():
    match Colour(2):
        case Colour.RED:
            return "red"
        case Colour.BLUE:
            return "blue"
