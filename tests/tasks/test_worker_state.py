"""What a task leaves in its worker, who sees it later, and what is refused."""

import functools
import logging
import os
import random
import subprocess
import sys
import threading
import weakref
from types import ModuleType

import msgspec
import numpy as np
import pandas as pd
import pytest
from numpy.random import rand

import trionode
import trionode.blocking
from tests.support import SECRET, MiB
from trionode.values.programs.encoder import TaskEncoder

SERVED = """
import functools, os, threading

RATE = 1
CACHE = {}
_model = None

@functools.cache
def cached():
    return os.urandom(8)

def lazy():
    global _model
    if _model is None:
        _model = os.urandom(8), threading.Lock()
    return _model[0]

def with_default(loaded={}):
    return loaded.setdefault("model", os.urandom(8))

class Batch:
    model = None

    def predict(self, _=None):
        Batch.model = Batch.model or os.urandom(8)
        return RATE, cached(), lazy(), with_default(), CACHE.setdefault("model", os.urandom(8)), Batch.model

def predict(_=None):
    return Batch().predict()
"""


@pytest.fixture(scope="module")
def node():
    with trionode.blocking.open_node(workers=1, secret=SECRET) as node:
        yield node


@pytest.fixture
def served(monkeypatch):
    module = ModuleType("served")
    module.__file__ = "/nowhere/served.py"
    monkeypatch.setitem(sys.modules, "served", module)
    exec(SERVED, vars(module))
    return module


def run(session, *task):
    return session.get(session.submit(*task))


def test_each_task_has_its_own_callable(node):
    class Estimator:
        def __init__(self):
            self.seen = []

        def fit(self, sample):
            self.seen.append(sample)
            return self.seen

    def make():
        seen = []
        return lambda sample: seen.append(sample) or seen

    one = Estimator()
    for fn in lambda: Estimator().fit, lambda: one.fit, make, lambda: functools.partial(list.__iadd__, []):
        assert [run(node, fn(), [sample])[-2:] for sample in range(3)] in (
            [[[0]], [[1]], [[2]]],
            [[0], [1], [2]],
        )


def test_what_a_task_caches_stays_however_the_function_is_wrapped(node, served):
    batch = served.Batch()
    ways = [
        (served.predict,),
        (functools.partial(served.predict, 1),),
        (batch.predict,),
        (lambda: served.predict(),),
        (lambda given: given.predict(), batch),
        (lambda given: given.predict(), node.put(batch)),
        (lambda given: given.predict(), node.put_many([1, batch])[1]),
        (lambda given: given.predict(), node.submit(served.Batch)),
        (lambda given: given(), node.put(served.predict)),
    ]
    _, *cached = run(node, served.predict)
    for rate, task in enumerate(ways):
        served.RATE = rate
        assert run(node, *task) == (rate, *cached)


def test_a_variable_that_the_submitter_sets_anew_is_set_anew(node, served):
    seen = set()
    for _ in range(5):
        for _ in range(2):  # The second may well have the address of the one that the worker knows.
            served.CACHE = {}
        seen.add(run(node, served.predict)[4])
    assert len(seen) == 5


def test_a_cell_that_is_run_again_starts_its_cache_afresh(node, served):
    cell = "MODEL = None\ndef model():\n  global MODEL\n  MODEL = MODEL or os.urandom(8)\n  return MODEL"
    seen = []
    for _ in range(3):
        exec(cell, vars(served))
        seen += [run(node, served.model) for _ in range(2)]
    assert seen[::2] == seen[1::2] and len(set(seen)) == 3


def test_a_clients_put_is_used_with_the_globals_of_the_submit(node, served):
    with trionode.blocking.connect(node.address, secret=SECRET) as client:
        run(client, served.predict)
        ref = client.put(served.Batch())
        served.RATE = 2
        assert run(client, lambda batch: batch.predict()[0], ref) == 2


def test_globals_that_are_named_in_strings_are_current(node, served):
    source = "def count(frame): return len(frame.query('x > @RATE')), eval('CACHE')"
    exec(source, vars(served))
    for served.RATE in 0, 2:
        assert run(node, served.count, pd.DataFrame({"x": [1, 2, 3]})) == (3 - served.RATE, {})


def test_another_session_sees_none_of_it(node, served):
    first = run(node, served.predict)
    with trionode.blocking.connect(node.address, secret=SECRET) as other:
        assert set(run(other, served.predict)[1:]).isdisjoint(first[1:])
    assert run(node, served.predict) == first


def test_an_instance_is_returned_though_its_methods_use_a_cache_that_cannot_be_pickled(node, served):
    def work():
        served.predict()
        return served.Batch()

    assert type(run(node, work)) is served.Batch


def test_a_function_and_its_arguments_share_their_globals(node, served):
    exec("def evaluate(batch):\n  global RATE\n  RATE = 7\n  return batch.predict()[0]", vars(served))
    assert run(node, served.evaluate, served.Batch()) == 7


def test_an_instance_that_another_process_stored_is_of_the_tasks_class(node, tmp_path, monkeypatch):
    source = "import dataclasses, enum\nKind = enum.Enum('Kind', 'A')\n@dataclasses.dataclass\nclass Shape: kind: Kind"
    (tmp_path / "shapes.py").write_text(source)
    for name in "one", "two":
        put = (
            f"b.connect({node.address!r}, secret={SECRET!r}).put(shapes.Shape(shapes.Kind.A), name={name!r})"
        )
        subprocess.run([sys.executable, "-c", f"import shapes, trionode.blocking as b; {put}"], cwd=tmp_path)
    one = node.lookup("one")
    assert run(node, lambda a, b: a == b, one, node.lookup("two"))
    monkeypatch.syspath_prepend(tmp_path)
    from shapes import Kind, Shape

    try:
        assert run(node, lambda shape: (type(shape) is Shape, shape.kind is Kind.A), one) == (True, True)
    finally:
        del sys.modules["shapes"]


def test_a_large_global_is_not_stored_again_when_another_changes(served):
    exec("def look():\n  return TABLE[0], RATE", vars(served))
    served.TABLE = np.zeros(MiB)
    digests = set()
    for rate in range(3):
        served.RATE = [rate]
        program = TaskEncoder().encode(served.look, (), None).program
        assert program.manifest.size < 4096
        digests.update(digest for digest, _ in program.large)
    assert len(digests) == 1


def test_closures_that_are_gone_do_not_pile_up(node, served):
    served.tables = weakref.WeakSet()

    def closure():
        class Table:
            data = None

        def work():
            Table.data = np.ones(40 * MiB, np.uint8)
            served.tables.add(Table)
            return len(served.tables), served.cached()

        return work

    results = [run(node, closure()) for _ in range(12)]
    assert max(count for count, _ in results) <= 6
    assert len({model for _, model in results}) == 1


def test_the_lambdas_of_a_loop_are_one_program():
    encoder = TaskEncoder()
    factor = 2
    programs = {id(encoder.encode(lambda x: x * factor, (1,), None).program) for _ in range(3)}
    assert len(programs) == 1


def test_a_modules_own_generator_is_the_workers(node):
    gauss = random.gauss
    assert len({run(node, lambda fresh=fresh: rand()) for fresh in range(4)}) == 4
    assert run(node, lambda: gauss.__self__ is random.gauss.__self__)


def test_a_generator_in_a_variable_is_warned_of_once(node, caplog):
    generator = np.random.default_rng()
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            run(node, lambda: generator.random())
    (record,) = caplog.records
    assert "the variable generator" in record.getMessage()


def test_subclasses_are_listed(node, served):
    exec("class Base: ...\nclass Csv(Base): ...\nclass Json(Base): ...", vars(served))
    base = served.Base
    assert run(node, lambda: [cls.__name__ for cls in base.__subclasses__()]) == ["Csv", "Json"]


def test_a_scripts_own_classes_can_be_pickled_inside_a_task(node, tmp_path):
    script = f"""
import pickle, trionode.blocking
class Point:
    x = 1
with trionode.blocking.connect({node.address!r}, secret={SECRET!r}) as client:
    print(client.get(client.submit(lambda: type(pickle.loads(pickle.dumps(Point()))) is Point)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"True\n"


@pytest.mark.parametrize(
    ("source", "culprit"),
    [
        ("LOCK = lock\ndef helper(): return LOCK\ndef task(): helper()", "the global LOCK of __main__"),
        ("class Pool: guard = lock\ndef task(): Pool()", "the attribute guard of the class Pool"),
        ("def task(guard=lock): ...", "a default argument of task"),
        ("task = (lambda guard: lambda: guard)(lock)", "the variable guard that"),
        ("class Row(Struct): x: int\ndef task(): Row(1)", "the class Row"),
        ("@singledispatch\ndef show(x): ...\ndef task(): show(1)", "the global show of"),
    ],
)
def test_what_cannot_travel_is_named_with_the_cure(node, source, culprit):
    notebook = {"__name__": "__main__", "lock": threading.Lock(), "Struct": msgspec.Struct}
    notebook["singledispatch"] = functools.singledispatch
    exec(source, notebook)
    for task in (notebook["task"],), (os.fspath, notebook["task"]):
        with pytest.raises(TypeError, match=rf"{culprit}.*code=\[") as refusal:
            node.submit(*task)
        assert refusal.value.__cause__ is not None
