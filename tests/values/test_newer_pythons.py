"""Code that only newer Pythons compile, or compile differently, travels from a script to another process."""

import pickle
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.values.support import run_elsewhere
from trionode.values import encode

SEND = """
import pickle, sys
from trionode.values import encode
from trionode.values.programs.encoder import TaskEncoder
def send(stored):
    if stored:
        pickled = encode(task)
        parts = lambda fn: str(fn()), [(pickled.kind, pickled.meta, pickled.to_bytes())]
    else:
        parts = lambda: str(task()), []
    manifest = TaskEncoder().encode(parts[0], (), None).program.manifest
    return pickle.dumps((manifest.to_bytes(), parts[1]))
pickle.dump([send(False), send(True)], sys.stdout.buffer)
"""


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"not applicable: before 3.{minor}")


def elsewhere(script):
    """What the script's ``task()`` returns in a process that has never seen it, as text.

    It goes there as a task's function, and again as a stored value.
    """
    done = subprocess.run([sys.executable, "-c", dedent(script) + SEND], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    as_function, as_value = map(run_elsewhere, pickle.loads(done.stdout))
    assert as_function == as_value
    return as_function


SLICES = """
import numpy as np
def task():
    inner = lambda text: text[::-1]
    return "abc"[1:], inner("abc"), np.arange(6).reshape(2, 3)[1:, :2].tolist(), (1, (2, 3))
"""


def test_constant_slices_travel():
    assert elsewhere(SLICES) == "('bc', 'cba', [[3, 4]], (1, (2, 3)))"


def test_equal_code_with_slices_gives_equal_bytes_whatever_refers_to_it():
    def compiled():
        namespace = {"__name__": "__main__"}
        exec("def task(x): return x[1000:], x[:2000, 1.5:], 'some text'", namespace)
        return namespace["task"]

    first = encode(compiled()).to_bytes()
    again = compiled()
    held = list(again.__code__.co_consts), again.__code__.co_linetable
    assert held and encode(again).to_bytes() == first


def test_annotations_arrive():
    script = """
        import dataclasses, fractions, functools, typing
        class Box:
            class Inner: ...
            size: fractions.Fraction
            def method(self, inner: Inner) -> int: ...
        @dataclasses.dataclass(slots=True)
        class Point:
            x: float
        class Pair(typing.NamedTuple):
            left: Point
        class Options(typing.TypedDict):
            pair: Pair
        @functools.cache
        def cached(box: Box): ...
        def task():
            hints = map(typing.get_type_hints, (Box, Box.method, Point, Pair, Options, cached))
            return [kind.__name__ for found in hints for kind in found.values()]
    """
    assert elsewhere(script) == "['Fraction', 'Inner', 'int', 'float', 'Point', 'Pair', 'Box']"


@since(14)
def test_annotations_are_not_evaluated():
    script = """
        import abc, dataclasses, functools, os, threading, typing
        if typing.TYPE_CHECKING:
            from missing import Thing
        LOCK = threading.Lock()

        def logged(fn):
            @functools.wraps(fn)
            def wrapper(*args: Thing) -> Thing:
                return fn(*args)
            return wrapper

        @logged
        def double(x: Thing, y: os._exit(1) = 0) -> LOCK.__class__:
            return 2 * x

        class Shape(abc.ABC):
            parent: Thing
            @abc.abstractmethod
            def area(self) -> Thing: ...

        @dataclasses.dataclass
        class Node(Shape):
            value: Thing
            next: Node | None = None
            others: list[Thing] = dataclasses.field(default_factory=list)
            def area(self) -> Later:
                return double(self.value)

        class Pair(typing.NamedTuple):
            left: Thing

        class Options(typing.TypedDict):
            thing: Thing

        class Slotted:
            __slots__ = ("date",)
            date: date

        def task(unused: Thing = None) -> Thing:
            import annotationlib
            node = dataclasses.replace(Node(1, Node(2)), value=4)
            names = annotationlib.get_annotations(Node, format=annotationlib.Format.STRING)
            return node.area(), node.next, Pair(1), Options(thing=1), Slotted.__name__, names["next"]
    """
    expected = (
        "(8, Node(value=2, next=None, others=[]), Pair(left=1), {'thing': 1}, 'Slotted', 'Node | None')"
    )
    assert elsewhere(script) == expected


@since(12)
def test_type_statements_and_parameters_travel():
    script = """
        import typing
        type Json = int | list[Json]
        type Pair[T] = tuple[T, T]
        type Unchecked = list[Missing]

        class Stack[T]:
            def top(self, items: list[T], other: Unchecked = None) -> T:
                return items[-1]

        def first[T](pair: Pair[T]) -> T:
            return pair[0]

        def task(value: Json = 1):
            return first((value, 2)), Stack[int]().top([3]), Json.__value__, Pair[int]
    """
    assert elsewhere(script) == "(1, 3, int | list[Json], Pair[int])"
