"""The user's own modules reach a worker that cannot import them, and their classes come home."""

import importlib
import sys

import cloudpickle
import pytest

from tests.values.support import as_task, program_bytes, run_elsewhere
from trionode.values import decode, encode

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


def elsewhere(fn, *values, **options):
    return run_elsewhere(as_task(fn, *values), **options)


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


@pytest.mark.parametrize(("role", "expected"), [("reader", 2), ("worker", 5)])
def test_a_reader_imports_the_class_and_a_worker_takes_the_copy(mine, tmp_path, role, expected):
    mine.shapes.SCALE = 5
    assert (
        elsewhere(lambda square: square.area(), mine.shapes.Square(1), role=role, path=[tmp_path]) == expected
    )


def test_an_import_inside_a_function_finds_what_was_sent_and_adds_the_rest(mine, tmp_path):
    def inspect(square):
        from mine.shapes import SCALE, Square
        from mine.tools import LOCK

        return type(square) is Square, square.area(), SCALE, LOCK.locked()

    mine.shapes.SCALE = 5
    assert elsewhere(inspect, mine.shapes.Square(1), path=[tmp_path]) == (True, 5, 5, False)


def test_a_reader_without_the_module_takes_the_copy(mine):
    assert elsewhere(lambda square: square.area(), mine.shapes.Square(2), role="reader") == 8


def test_a_class_from_main_comes_home_with_its_own_methods():
    notebook = {"__name__": "__main__"}
    exec("class Cell:\n    def value(self): return K\nK = 1", notebook)
    cell = elsewhere(lambda cls: cls(), notebook["Cell"])
    notebook["K"] = 2
    assert (type(cell), cell.value()) == (notebook["Cell"], 2)


def test_a_class_that_cannot_travel_is_stored_by_name_but_a_tasks_function_is_refused(mine):
    encoded = encode(mine.tools.Guarded())
    assert type(decode(encoded.kind, encoded.meta, encoded.to_bytes())) is mine.tools.Guarded
    with pytest.raises(TypeError, match=r"global LOCK of mine\.tools.*code="):
        program_bytes(mine.tools.locked)


def test_a_function_that_uses_classes_and_modules_gives_the_same_bytes_each_time(mine):
    for fn in mine.shapes.grow, mine.tools.through_the_module:
        assert program_bytes(fn) == program_bytes(fn)


@pytest.mark.parametrize(("listed", "by_name"), [("mine/tools.py", False), ("mine/fast.abi3.so", True)])
def test_a_package_that_pip_put_in_any_folder_goes_by_name_if_it_has_compiled_parts(
    mine, tmp_path, listed, by_name
):
    (tmp_path / "mine-1.0.dist-info").mkdir()
    (tmp_path / "mine-1.0.dist-info/RECORD").write_text(f"{listed},,\n")
    assert (encode(mine.shapes.grow).size < 100) == by_name
