"""The user's own modules reach a worker that cannot import them, and their classes come home."""

import importlib
import os
import subprocess
import sys

import cloudpickle
import pytest

from tests.cli.support import running
from tests.values.support import round_trip
from trionode import blocking

SOURCES = {
    "mine/__init__.py": "",
    "mine/shapes.py": """
import abc, contextlib, dataclasses, enum, functools, typing
import mine.tools

T = typing.TypeVar("T")
Metres = typing.NewType("Metres", int)
SCALE = 2

class Colour(enum.Enum):
    RED = 1

class Shape(abc.ABC, typing.Generic[T]):
    @abc.abstractmethod
    def area(self): ...

@dataclasses.dataclass
class Square(Shape[int]):
    side: Metres
    colour: Colour = Colour.RED

    def area(self):
        return self.side ** 2 * SCALE

    @functools.cached_property
    def label(self):
        return repr(self)

class Oops(Exception):
    pass

@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

@contextlib.contextmanager
def ten():
    yield 10

def grow(square):
    assert isinstance(square, Square) and square.colour is Colour.RED
    with ten() as n:
        return Square(square.area() + fibonacci(n)), square.label, Oops("no")
""",
    "mine/tools.py": """
import threading, xml.dom.minidom
import mine.shapes

LOCK = threading.Lock()
count = 0

def bump():
    global count
    count += 1

def tag():
    return xml.dom.minidom.parseString("<a/>").firstChild.tagName

def locked():
    with LOCK:
        pass

class Guarded:
    def use(self):
        return LOCK

def through_the_module():
    mine.tools.bump()
    try:
        mine.tools.LOCK
    except AttributeError as error:
        return mine.tools.count, mine.tools.tag(), mine.shapes.Square(1).area(), str(error)
""",
}
READER = """
import sys, trionode.blocking
with trionode.blocking.connect(sys.argv[1]) as client:
    fn, *args = client.get_many([row.name for row in client.ls()])
    client.put(fn(*args), name="result")
"""


def elsewhere(fn, *values, role="worker", path=()):
    """``fn``'s result from another process, which can import only what is installed or on ``path``."""
    search = [*map(str, path), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(search)}
    with (
        running("--workers", int(role == "worker"), env=env) as host,
        blocking.connect(host.address) as client,
    ):
        if role == "worker":
            return client.get(client.submit(fn, *client.put_many(values)))
        for number, value in enumerate([fn, *values]):
            client.put(value, name=str(number))
        subprocess.run([sys.executable, "-c", READER, host.address], env=env, check=True)
        return client.get("result")


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("mine.shapes")
    yield sys.modules["mine"]
    for name in "mine", "mine.shapes", "mine.tools":
        del sys.modules[name]


def test_a_stored_instance_meets_its_class_in_a_worker_and_comes_home_as_the_original(mine):
    shapes = mine.shapes
    area = shapes.Square.area
    square, label, error = elsewhere(shapes.grow, shapes.Square(3))
    assert square == shapes.Square(18 + 55)
    assert square.colour is shapes.Colour.RED
    assert label == repr(shapes.Square(3))
    assert type(error) is shapes.Oops
    assert shapes.Square.area is area
    assert not cloudpickle.list_registry_pickle_by_value()


def test_modules_travel_without_the_attributes_that_cannot(mine):
    *results, message = elsewhere(mine.tools.through_the_module)
    assert results == [1, "a", 2]
    assert "mine.tools.LOCK was left behind" in message


@pytest.mark.parametrize(("role", "expected"), [("reader", (True, 2)), ("worker", (True, 5))])
def test_a_reader_imports_the_class_and_a_worker_takes_the_copy(mine, tmp_path, role, expected):
    def inspect(square):
        from mine.shapes import Square

        return type(square) is Square, square.area()

    mine.shapes.SCALE = 5
    assert elsewhere(inspect, mine.shapes.Square(1), role=role, path=[tmp_path]) == expected


def test_a_reader_without_the_module_takes_the_copy(mine):
    assert elsewhere(lambda square: square.area(), mine.shapes.Square(2), role="reader") == 8


def test_a_class_from_main_comes_home_with_its_own_methods():
    notebook = {"__name__": "__main__"}
    exec("class Cell:\n    def value(self): return K\nK = 1", notebook)
    cell = elsewhere(lambda cls: cls(), notebook["Cell"])
    notebook["K"] = 2
    assert (type(cell), cell.value()) == (notebook["Cell"], 2)


def test_a_class_that_cannot_travel_is_stored_by_name_but_a_tasks_function_is_refused(mine):
    assert type(round_trip(mine.tools.Guarded())) is mine.tools.Guarded
    with pytest.raises(TypeError, match="lock"):
        elsewhere(mine.tools.locked)
