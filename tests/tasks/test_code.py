"""The user's own code reaches workers with no set-up."""

import functools
import gc
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest
import trio

from tests.support import MiB
from tests.support.clusters import proxied_pair, random_bytes
from tests.tasks.support import received
from tests.values.support import program_bytes
from trionode.api.task_options import label_of
from trionode.values.programs.encoder import TaskEncoder


async def test_a_script_s_functions_classes_and_modules_travel(farm, tmp_path):
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers" / "__init__.py").write_text("")
    (tmp_path / "helpers" / "maths.py").write_text("FACTOR = 3\ndef scale(x): return FACTOR * x")
    script = """
        import dataclasses, sys, trionode.blocking
        from helpers import maths

        @dataclasses.dataclass
        class Point:
            x: int

        def work(point):
            print("working")
            return Point(maths.scale(point.x))

        with trionode.blocking.connect(sys.argv[1]) as client:
            point = client.get(client.submit(work, client.submit(work, Point(1))))
            print(point == Point(9), client.get(client.submit(maths.scale, 2)))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    done = await trio.run_process(
        [sys.executable, tmp_path / "script.py", farm.address],
        stdin=subprocess.DEVNULL,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
    )
    assert (done.stdout, done.stderr) == (b"True 6\n", b"working\nworking\n")


async def test_a_notebook_s_function_is_sent_again_when_a_cell_changes_it(driver):
    notebook = {"__name__": "__main__"}
    for cell, expected in [
        ("k = 2\ndef helper(x): return k * x\ndef f(x): return helper(x)", 10),
        ("k = 3", 15),
        ("def helper(x): return -x", -5),
    ]:
        exec(cell, notebook)
        assert await driver.get(await driver.submit(notebook["f"], 5)) == expected


async def test_partials_methods_and_callable_objects_are_functions(driver):
    class Adder:
        func = "not a partial"

        def __call__(self, x):
            return x + 1

    for fn in functools.partial(int.__add__, 1), Adder(), Adder().__call__, (1).__add__:
        assert await driver.get(await driver.submit(fn, 2)) == 3


async def test_each_function_goes_to_a_node_once():
    mark, table = random_bytes(32), np.frombuffer(random_bytes(MiB, 1), np.uint8)

    def small(index):
        return mark[index]

    def large(index):
        return table[index]

    async with proxied_pair(record=True, far_options={"workers": 2}) as (near, far, proxy):
        for index in range(10):
            refs = [await near.submit(fn, index) for fn in (small, large)]
            assert await near.get_many(refs) == [mark[index], table[index]]
        assert proxy.up.recorded.count(mark) == 1
        assert MiB < (await received(far))[0] < 2 * MiB


async def test_more_functions_than_a_link_or_a_worker_remembers(driver, monkeypatch):
    for module in "owner.outbox", "executor.worker_link":
        monkeypatch.setattr(f"trionode.tasks.{module}.DEFINED_FUNCTIONS", 4)
    numbers = [number * number % 23 for number in range(300)]
    assert await driver.get_many([await driver.submit(lambda n=n: n) for n in numbers]) == numbers


@pytest.mark.parametrize(
    "change",
    [
        "k = True",
        "def helper(): return 'new'",
        "helper.__defaults__ = (9,)",
        "helper.__kwdefaults__['b'] = 9",
        "helper.tag = 9",
        "helper.__code__ = (lambda a, *, b: 'new').__code__",
        "f.__closure__[0].cell_contents = 9",
        "import json as library",
        "abs = str",
        "f.__annotations__ = {'x': str}",
        "k = [1]; program(f); k[0] = 2",
        "k = ([1],); program(f); k[0][0] = 2",
        "k = [[1], []]; program(f); k[1].append(k[0].pop())",
        "k = {'a': 1}; program(f); k['b'] = k.pop('a')",
        "class C: ...\nk = C(); program(f); k.x = 2",
        "class C: __slots__ = 'x'\nk = C(); program(f); k.x = 2",
        "import collections; k = collections.deque(); program(f); k.append(1)",
        "import numpy; k = numpy.zeros(1); program(f); k[0] = 1",
        "import abc\nclass k(abc.ABC): ...\nprogram(f); k.register(int)",
        "class k: x = 1\nprogram(f); k.x = 2",
    ],
)
def test_a_function_is_pickled_once_until_anything_in_it_changes(change):
    source = """
        import math as library
        k = 1
        def helper(a=1, *, b=2): return a, b, helper.tag
        helper.tag = 0
        def make(cell):
            def f(x: list[int] | None = None): return k, helper(), cell, library.__name__, abs(-1)
            return f
        f = make(0)
    """
    encoders = [TaskEncoder()]
    notebook = {"__name__": "__main__", "program": lambda fn: encoders[0].encode(fn, (), None).program}
    exec(textwrap.dedent(source), notebook)
    assert eval("program(f) is program(f)", notebook)
    before = eval("program(f)", notebook).manifest.to_bytes()
    exec(change, notebook)
    assert eval("program(f)", notebook).manifest.to_bytes() == program_bytes(notebook["f"]) != before
    alive = weakref.ref(notebook["f"])
    del notebook
    encoders.clear()
    gc.collect()
    assert alive() is None


def test_lambdas_are_told_apart_so_that_each_has_its_own_estimate():
    labels = [
        label_of(lambda: 1),
        label_of(lambda: 2),
    ]
    assert labels[0] != labels[1] and "test_code.py" in labels[0]


def test_a_worker_starts_without_trio():
    program = "import sys, trionode.tasks.worker.main; print({'trio', 'sqlite3', 'cryptography'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
