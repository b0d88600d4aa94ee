"""The graph alone, with a test in place of the workers."""

import random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import KiB, MiB
from tests.tasks.model import make_task
from trionode import limits
from trionode.objects.registry import Registry
from trionode.tasks.owner.graph import Graph
from trionode.tasks.owner.task import Result, TaskState
from trionode.wire.messages import ErrorReport
from trionode.wire.objects import Descriptor


class Bench:
    def __init__(self):
        marks = SimpleNamespace(remove=lambda id: None)
        store = SimpleNamespace(remove=lambda id: None, disk_writer=SimpleNamespace(marks=marks))
        self.registry = Registry("here", 1, store)
        self._ready = []
        self.graph = Graph(self.registry, self._ready.append, lambda task: None)

    @property
    def ready(self):
        self._ready[:] = [task for task in self._ready if task.state is TaskState.READY]
        return self._ready

    def put(self, checksum=0, size=MiB):
        return self.registry.create(Descriptor(self.registry.new_id(), size, checksum, "bytes", b"", "here"))

    def submit(self, *inputs, **options):
        return [self.graph.results[id] for id in self.graph.add(make_task(inputs, **options))]

    def run(self, task, *, salt=0, inline=False):
        """Its results' checksums follow from those of its inputs, and from ``salt``."""
        self._ready.remove(task)
        if any(result.record is None for result in task.awaited):
            return self.graph.await_inputs(task)
        for result in task.awaited:
            result.uses += 1
        records = [self.put(checksum, 1 if inline else MiB) for checksum in outputs(task, value_of, salt)]
        self.graph.finish(task, records, inline=inline)
        for record in records:
            self.registry.unref(record)
        return None

    def run_all(self, **options):
        runs = 0
        while self.ready:
            self.run(self._ready[0], **options)
            runs += 1
        return runs

    def assert_empty(self):
        graph = self.graph
        assert not (self.registry.records or graph.results or graph.pending)
        assert not (graph.lineage.tasks or graph.lineage.size_bytes or graph.lineage.input_count)


def value_of(input):
    return (input.record if isinstance(input, Result) else input).descriptor.checksum


def outputs(task, value, salt=0):
    return [hash((*map(value, task.inputs), index, salt)) for index in range(task.spec.returns)]


@pytest.mark.parametrize("ending", ["rebuilt", "failed", "unwanted"])
def test_nothing_recurses_over_a_chain_deeper_than_the_stack(ending):
    bench = Bench()
    (last,) = bench.submit()
    for _ in range(2_999):
        previous, (last,) = last, bench.submit(last, last)
        bench.graph.unref(previous)
    assert bench.run_all() == 3000 and len(bench.registry.records) == 1
    before = value_of(last)
    assert bench.graph.lose(last, last.record)
    if ending == "rebuilt":
        assert bench.run_all() == 3000 and value_of(last) == before
    elif ending == "failed":
        bench.graph.fail(bench.ready[0], ErrorReport("TaskError", "it broke"))
        assert last.failure.error == "ObjectLostError" and "it broke" in last.failure.text
    bench.graph.unref(last)
    bench.graph.drop_unwanted()
    bench.assert_empty()


def test_a_rebuild_replaces_the_results_that_were_not_lost_too():
    bench = Bench()
    left, right = bench.submit(returns=2)
    bench.run_all(salt=1)
    bench.graph.lose(left, left.record)
    bench.run_all(salt=2)
    assert [value_of(left), value_of(right)] == outputs(left.task, value_of, 2)


def test_lineage_keeps_a_small_result_that_cannot_be_made_again():
    bench = Bench()
    (small,) = bench.submit()
    bench.run_all(inline=True)
    (large,) = bench.submit(small)
    bench.graph.unref(small)
    bench.run_all()
    bench.graph.lose(large, large.record)
    assert bench.run_all() == 1 and large.record is not None


def test_lineage_weighs_each_distinct_function_once(monkeypatch):
    monkeypatch.setattr(limits, "LINEAGE_BYTES", 200 * KiB)
    bench = Bench()
    alike = [bench.submit(code=bytes(50 * KiB))[0] for _ in range(20)]
    bench.run_all()
    assert all(result.task for result in alike)
    distinct = [bench.submit(code=bytes([n + 1]) * 50 * KiB)[0] for n in range(20)]
    bench.run_all()
    assert [result for result in alike + distinct if result.task] == distinct[-3:]


def test_only_inputs_that_nothing_else_keeps_count_and_the_oldest_go_first(monkeypatch):
    monkeypatch.setattr(limits, "LINEAGE_BYTES", 3 * MiB + 100 * KiB)
    bench = Bench()
    held, named, *dropped = inputs = [bench.put() for _ in range(12)]
    results = [bench.submit(input, input)[0] for input in inputs]
    bench.run_all()
    assert all(result.task for result in results)
    named.names += 1
    for input in [named, *reversed(dropped)]:
        bench.registry.unref(input)
    bench.graph.lineage.review(100)
    bench.graph.trim_lineage()
    assert [input for input in inputs if input.refs] == [held, named, *dropped[-3:]]
    assert [result for result in results if result.task] == results[:2] + results[-3:]


def test_an_input_that_a_rebuild_needs_is_not_given_up():
    bench = Bench()
    input = bench.put()
    (first,), (second,) = bench.submit(input), bench.submit(input)
    bench.registry.unref(input)
    bench.run_all()
    bench.graph.lose(first, first.record)
    assert not bench.graph.give_up_lineage(MiB, lambda record: True)
    assert bench.run_all() == 1 and second.task
    assert bench.graph.give_up_lineage(MiB, lambda record: True) and not input.refs


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32), lineage=st.sampled_from([3000, 3 * MiB, 1000 * MiB]), faults=st.booleans())
def test_any_history_gives_the_values_of_running_in_order_and_leaks_nothing(seed, lineage, faults):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "LINEAGE_BYTES", lineage)
        bench, rng, expected, refs = Bench(), random.Random(seed), {}, []
        graph, ample = bench.graph, lineage == 1000 * MiB and not faults

        def release(ref):
            graph.unref(ref) if isinstance(ref, Result) else bench.registry.unref(ref)

        for _ in range(120):
            results = [ref for ref in refs if isinstance(ref, Result)]
            match rng.choice(["put", "submit", "submit", "run", "run", "run", "release", "lose", "fail"]):
                case "put":
                    refs.append(bench.put(rng.getrandbits(32)))
                    expected[refs[-1]] = value_of(refs[-1])
                case "submit":
                    inputs = rng.choices(refs, k=rng.randrange(4)) if refs else []
                    options = {"returns": rng.randint(1, 3), "retries": 999 if ample else rng.randrange(3)}
                    new = bench.submit(*inputs, **options)
                    expected |= zip(new, outputs(make_task(inputs, **options), expected.get), strict=True)
                    refs += new
                case "run" if bench.ready:
                    task = rng.choice(bench.ready)
                    bench.run(task, inline=faults and task.spec.returns == 1 and rng.random() < 0.3)
                case "release" if refs:
                    release(refs.pop(rng.randrange(len(refs))))
                    graph.drop_unwanted()
                case "lose" if results and (result := rng.choice(results)).record:
                    graph.lose(result, result.record)
                case "fail" if faults and (pending := [r.task for r in results if not r.settled]):
                    graph.fail(rng.choice(pending), ErrorReport("TaskError", ""))
        bench.run_all()
        for ref in refs:
            if isinstance(ref, Result) and ref.record is None:
                assert ref.failure is not None and not ample
            else:
                assert value_of(ref) == expected[ref]
        for ref in refs:
            release(ref)
        bench.assert_empty()


def test_a_results_repr_does_not_grow_with_the_graph():
    bench = Bench()
    (result,) = bench.submit()
    for _ in range(8):
        (result,) = bench.submit(result, result, label="last")
    assert "last" in repr(result) and len(repr(result)) < 200
