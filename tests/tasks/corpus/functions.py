import contextlib
import functools
import inspect
import logging
import re
import xml.dom.minidom

import numpy as np

NOT_GIVEN = object()
PATTERN = re.compile(r"\d+")
SETTINGS = {"sizes": [1, 2]}
SIZES = SETTINGS["sizes"]
TABLE = np.arange(100_000)
log = logging.getLogger("corpus")
total = 0


def with_marker(value=NOT_GIVEN, *, seen=[]):  # noqa: B006
    seen.append(1)
    return value is NOT_GIVEN, len(seen)


def counted(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        wrapper.calls += 1
        return fn(*args)

    wrapper.calls = 0
    return wrapper


@counted
def square(x: int, unused: str = "") -> int:
    """Multiplies."""
    return x * x


@functools.lru_cache(maxsize=32)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@contextlib.contextmanager
def ten():
    yield 10


def make_counter():
    count = 0

    def add():
        nonlocal count
        count += 1

    return add, lambda: count


add, read = make_counter()
HANDLERS = {"square": square, "cube": functools.partial(pow, exp=3)}


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def bump():
    global total
    total += 1


VALUES = [square, fibonacci, is_even]


def probe_defaults():
    return with_marker(), with_marker(None), with_marker(NOT_GIVEN)


def probe_decorators():
    with ten() as number:
        return square(number), square.calls, square.__doc__, inspect.signature(square), square.__wrapped__(2)


def probe_a_cache():
    return fibonacci(30), fibonacci.cache_info(), fibonacci.__name__, fibonacci.cache_parameters()


def probe_functions_keep_their_identity():
    return HANDLERS["square"] is square, HANDLERS["cube"](2), is_even(10)


def probe_globals_that_share_an_object():
    SIZES.append(3)
    return SETTINGS


def probe_assigning_to_a_global():
    bump()
    bump()
    return total


def probe_a_large_global_is_writable():
    TABLE[0] = 5
    return int(TABLE.sum())


def probe_libraries():
    name = xml.dom.minidom.parseString("<a/>").firstChild.tagName
    return PATTERN.findall("1 22"), log is logging.getLogger("corpus"), name


def probe_generators_and_comprehensions():
    return list(square(size) for size in SIZES), {size: total for size in SIZES}  # noqa: C400, C420


def probe_a_name_that_is_not_defined():
    return undefined  # noqa: F821


def probe_sibling_closures_share_their_variable():
    add()
    add()
    return read()


def probe_globals_by_name():
    return globals()["is_" + "odd"](3)
