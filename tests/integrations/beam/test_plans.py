"""Pipelines of seeded shapes give what a model of them in plain Python does, however Beam fuses them."""

# ruff: noqa: E402

import random
from collections import defaultdict

import pytest

beam = pytest.importorskip("apache_beam")

from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import window

from tests.integrations.beam.dofns import CountUpTo, SumSoFar
from tests.integrations.beam.support import note, notes, pipeline

pytestmark = pytest.mark.usefixtures("cluster")


# Each step takes two (PCollection, its rows) and gives another. All rows are small integers.
def mapped(label, main, _):
    return main[0] | label >> beam.Map(lambda n: (n + 1) % 7), [(n + 1) % 7 for n in main[1]]


def mapped_with_side(label, main, side):
    step = beam.Map(lambda n, others: (n + sum(others)) % 7, beam.pvalue.AsIter(side[0]))
    return main[0] | label >> step, [(n + sum(side[1])) % 7 for n in main[1]]


def split(label, main, _):
    return main[0] | label >> beam.ParDo(CountUpTo(2)), [(n + at) % 7 for n in main[1] for at in range(2)]


def split_with_side(label, main, side):
    step = beam.ParDo(CountUpTo(2, defer=True), beam.pvalue.AsList(side[0]))
    return main[0] | label >> step, [(n + at + sum(side[1])) % 7 for n in main[1] for at in range(2)]


def stateful_with_side(label, main, side):
    keyed = main[0] | f"{label} key" >> beam.Map(lambda n: (n, n)).with_output_types(tuple[int, int])
    totals = defaultdict(int)
    rows = []
    for n in main[1]:
        totals[n] += n
        rows.append((totals[n] + sum(side[1])) % 7)
    return keyed | label >> beam.ParDo(SumSoFar(), beam.pvalue.AsIter(side[0])), rows


def flattened(label, first, second):
    return (first[0], second[0]) | label >> beam.Flatten(), first[1] + second[1]


def reshuffled(label, main, _):
    return main[0] | label >> beam.Reshuffle(), main[1]


def distinct(label, main, _):
    return main[0] | label >> beam.Distinct(), list(set(main[1]))


def summed(label, main, _):
    return main[0] | label >> beam.CombineGlobally(sum), [sum(main[1])]


STEPS = [mapped, mapped_with_side, split, split_with_side, stateful_with_side]
STEPS += [flattened, reshuffled, distinct, summed]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 60))])
def test_a_pipeline_of_any_shape(seed):
    choose = random.Random(seed)
    with pipeline(partitions=2) as p:
        made = [(p | beam.Create([1, 2, 3]), [1, 2, 3])]
        for number, step in enumerate(choose.sample(STEPS, len(STEPS)) + choose.sample(STEPS, 3)):
            made.append(step(f"{step.__name__} {number}", choose.choice(made), choose.choice(made)))
        # One check of them all, since each check adds stages that have nothing to do with the shape.
        tagged = [
            rows | f"tag {number}" >> beam.Map(lambda n, number=number: (number, n))
            for number, (rows, _) in enumerate(made)
        ]
        expected = [(number, n) for number, (_, rows) in enumerate(made) for n in rows]
        assert_that(tagged | beam.Flatten(), equal_to(expected))


def test_a_splittable_dofn_sees_the_side_inputs_of_each_window():
    with pipeline() as p:
        rows = (
            p
            | beam.Create([1, 12])
            | beam.Map(lambda n: window.TimestampedValue(n, n))
            | beam.WindowInto(window.SlidingWindows(20, 10))
        )
        counted = rows | beam.ParDo(CountUpTo(2), beam.pvalue.AsList(rows), more=beam.pvalue.AsIter(rows))
        by_window = counted | beam.Map(lambda n, at=beam.DoFn.WindowParam: (int(at.start), n))
        windows = {-10: [1], 0: [1, 12], 10: [12]}
        expected = [
            (start, (n + at + 2 * sum(held)) % 7)
            for start, held in windows.items()
            for n in held
            for at in range(2)
        ]
        assert_that(by_window, equal_to(expected))


def test_the_restrictions_of_one_row_go_to_separate_bundles(tmp_path):
    log = str(tmp_path / "log")

    class NoteBundles(beam.DoFn):
        def start_bundle(self):
            note(log)

        def process(self, row):
            yield row

    with pipeline(partitions=4) as p:
        rows = p | beam.Create([0])
        rows | beam.ParDo(CountUpTo(4), beam.pvalue.AsList(rows)) | beam.ParDo(NoteBundles())
    assert len(notes(log)) == 4
