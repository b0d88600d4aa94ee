import collections
import copy
import dataclasses
import typing

import attrs
import pydantic


@dataclasses.dataclass(frozen=True, slots=True, order=True)
class Point:
    x: int = 0
    y: int = 0

    def is_corner(self):
        return self in CORNERS


CORNERS = {Point(0, 0), Point(1, 1)}


@dataclasses.dataclass
class Job:
    name: str
    _: dataclasses.KW_ONLY
    tags: list[str] = dataclasses.field(default_factory=list)
    scale: dataclasses.InitVar[int] = 1
    made: typing.ClassVar[int] = 3

    def __post_init__(self, scale):
        self.name *= scale


class Pair(typing.NamedTuple):
    left: Point
    right: int = 2

    def total(self):
        return self.left.x + self.right


Row = collections.namedtuple("Row", "a b")
Made = dataclasses.make_dataclass("Made", ["a"])


class Options(typing.TypedDict):
    size: int


class MoreOptions(Options, total=False):
    name: str


@attrs.define
class Account:
    balance: int = attrs.field(converter=int, validator=attrs.validators.ge(0))
    history: list = attrs.Factory(list)


@attrs.frozen
class Key:
    text: str


class Address(pydantic.BaseModel):
    town: str = pydantic.Field(min_length=2)


class User(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    age: int
    address: Address
    friends: list["User"] = []
    _visits: int = pydantic.PrivateAttr(7)

    @pydantic.field_validator("age")
    @classmethod
    def limited(cls, age):
        return min(age, OLDEST)

    @pydantic.computed_field
    @property
    def is_adult(self) -> bool:
        return self.age >= 18


class Admin(User):
    level: int = 1


OLDEST = 120
T = typing.TypeVar("T")


class Page(pydantic.BaseModel, typing.Generic[T]):
    items: list[T]


@pydantic.dataclasses.dataclass
class Checked:
    count: int


VALUES = [
    Point(1, 2),
    Job("a", tags=["b"]),
    Pair(Point()),
    Row(1, 2),
    Made(1),
    Account("5"),
    {Key("k"): 1},
    Admin(age=30, address=Address(town="Ely")),
    Page[int](items=["1"]),
    Checked("2"),
]


def probe_frozen_and_ordered():
    return sorted([Point(2, 0), Point(1, 5)]), Point(1, 1).is_corner(), hasattr(Point(), "__dict__")


def probe_frozen_stays_frozen():
    Point().x = 1


def probe_fields():
    job = dataclasses.replace(Job("a", scale=2), tags=["t"])
    missing = [field.default is dataclasses.MISSING for field in dataclasses.fields(Job)]
    return dataclasses.asdict(job), missing, Job.made, copy.deepcopy(job) == job, Job("b").tags, Made(1)


def probe_a_subclass_made_by_the_task():
    @dataclasses.dataclass
    class Urgent(Job):
        deadline: int

    return dataclasses.astuple(Urgent("a", 5))


def probe_named_tuples():
    return Pair(Point(1))._replace(right=5).total(), Pair._field_defaults, Row._make([1, 2])._asdict()


def probe_typed_dicts():
    return MoreOptions(size=1), sorted(MoreOptions.__required_keys__), typing.get_type_hints(MoreOptions)


def probe_attrs():
    account = attrs.evolve(Account("5"), history=[1])
    return attrs.asdict(account), hasattr(account, "__dict__"), hash(Key("a")) == hash(Key("a"))


def probe_attrs_validates():
    Account(1).balance = -1


def probe_pydantic():
    user = Admin.model_validate({"age": "200", "address": {"town": "Ely"}})
    return user.model_dump_json(), user._visits, type(user.address) is Address, User.model_json_schema()


def probe_pydantic_validates():
    try:
        User(age=1, address={"town": "E"}, other=1)
    except pydantic.ValidationError as error:
        return [(problem["type"], problem["loc"]) for problem in error.errors()]


def probe_generic_models():
    return Page[float](items=["1"]).items, Checked("3")
