"""The user's own code reaches workers with no set-up."""

import functools
import subprocess
import sys
import textwrap

import numpy as np
import trio

from tests.support import MiB
from tests.support.clusters import proxied_pair, random_bytes
from tests.tasks.support import received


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
