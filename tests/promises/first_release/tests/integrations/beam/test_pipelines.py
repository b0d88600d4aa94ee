"""What Beam's own suite leaves out: files, several workers, and the runner's promises."""

# ruff: noqa: E402

import os
import random
import subprocess
import sys
import time

import pytest

beam = pytest.importorskip("apache_beam")

from apache_beam.examples import wordcount
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.metrics import Metrics
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import userstate
from apache_beam.utils.timestamp import Duration

from tests.integrations.beam.support import RUNNER, metric, note, notes, pipeline, wait_for
from tests.support import KiB, MiB
from tests.support.waiting import eventually_blocking

pytestmark = pytest.mark.usefixtures("cluster")


def test_wordcount_gives_what_it_does_on_beams_own_runner(tmp_path):
    words = random.Random(0).choices([f"wörd{number}" for number in range(500)], k=20_000)
    for part in range(4):
        lines = (" ".join(words[at : at + 10]) for at in range(10 * part, len(words), 40))
        (tmp_path / f"in{part}").write_text("\n".join(lines))

    def count(name, runner):
        wordcount.run([runner, f"--input={tmp_path}/in*", f"--output={tmp_path}/{name}"])
        return sorted(line for path in tmp_path.glob(f"{name}-*") for line in path.read_text().splitlines())

    ours = count("ours", RUNNER)
    assert ours == count("theirs", "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner")
    assert len(ours) == 500
    assert len(list(tmp_path.glob("ours-*-of-00008"))) == 8  # by default, four partitions for each worker


def test_with_no_node_named_it_starts_its_own_and_leaves_nothing(tmp_path, private_home, monkeypatch):
    monkeypatch.delenv("TRIONODE_NODE")
    monkeypatch.delenv("TRIONODE_SECRET")
    program = f"""
import os, apache_beam as beam, psutil
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
def parent(_):
    return [parent.pid for parent in psutil.Process().parents()]
with beam.Pipeline(argv=[{RUNNER!r}]) as p:
    p | beam.Create([0]) | beam.Map(parent) | beam.io.WriteToText("out", shard_name_template="")
assert os.getpid() in eval(open("out").read())
assert not psutil.Process().children()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert not list(private_home.iterdir())


def test_the_flag_names_the_node_before_the_environment_does(cluster, monkeypatch):
    monkeypatch.setenv("TRIONODE_NODE", "not an address")
    with pipeline(f"--trionode_node={cluster[0].address}") as p:
        assert_that(p | beam.Create([1]), equal_to([1]))


def test_bundles_run_at_once_and_each_worker_sets_up_and_tears_down_once(tmp_path):
    log = str(tmp_path / "log")

    class Noting(beam.DoFn):
        def setup(self):
            note(log, "setup")

        def start_bundle(self):
            note(log, "bundle")

        def process(self, row):
            while len({pid for pid, _ in notes(log)}) < 2:
                time.sleep(0.005)
            yield row

        def teardown(self):
            note(log, "teardown")

    with pipeline(partitions=8) as p:
        p | beam.Create(range(80)) | beam.ParDo(Noting())
    assert [text for _, text in notes(log)].count("bundle") == 8
    workers = {pid for pid, _ in notes(log)}
    assert len(workers) == 2
    for worker in workers:
        first, *between, last = (text for pid, text in notes(log) if pid == worker)
        assert (first, set(between), last) == ("setup", {"bundle"}, "teardown")


def test_a_shuffle_larger_than_memory_spills_passes_the_driver_by_and_is_freed(cluster, tmp_path):
    host, *others = cluster
    arrived, go = str(tmp_path / "arrived"), str(tmp_path / "go")
    before = host.statistics()

    def pause(total):
        note(arrived)
        wait_for(go)
        return total

    def measure(key, values):
        note(arrived + " early")
        wait_for(go + " early")
        return sum(map(len, values))

    def stored(kind):
        return sum(getattr(node.statistics(), kind) for node in others)

    p = pipeline(partitions=8)
    totals = (
        p
        | beam.Create(range(8))
        | beam.FlatMap(lambda _: ((key, os.urandom(10 * KiB)) for key in range(1024)))
        | beam.GroupByKey()
        | beam.MapTuple(measure)
        | beam.CombineGlobally(sum)
        | beam.Map(pause)
    )
    assert_that(totals, equal_to([80 * MiB]))
    result = p.run()
    try:
        eventually_blocking(lambda: notes(arrived + " early"))
        assert stored("disk_used") > 0
        note(go + " early")
        eventually_blocking(lambda: notes(arrived))
        eventually_blocking(lambda: stored("memory_used") + stored("disk_used") < MiB)  # while it still runs
    finally:
        note(go + " early")
        note(go)
    assert result.wait_until_finish() == "DONE"
    after = host.statistics()
    moved = after.bytes_sent + after.bytes_received - before.bytes_sent - before.bytes_received
    assert moved < 80 * MiB / 100
    eventually_blocking(lambda: not any(node.statistics().objects for node in cluster))


def test_small_blocks_stay_off_the_drivers_node_too(cluster):
    host, before = cluster[0], cluster[0].statistics()
    with pipeline(partitions=8) as p:
        rows = p | beam.Create(range(8)) | beam.FlatMap(lambda _: ((k, os.urandom(500)) for k in range(512)))
        rows | beam.GroupByKey() | beam.Map(len)
    assert host.statistics().bytes_received - before.bytes_received < 2 * MiB / 10


def test_metrics_of_every_kind_add_up_over_bundles():
    def meter(number):
        Metrics.counter("n", "counter").inc(number)
        Metrics.distribution("n", "distribution").update(number)
        Metrics.gauge("n", "gauge").set(7)
        Metrics.string_set("n", "set").add(str(number))
        Metrics.bounded_trie("n", "trie").add(("all", str(number)))

    with pipeline() as p:
        p | beam.Create(range(9)) | beam.Map(meter)
    assert metric(p.result, "counters", "counter") == 36
    spread = metric(p.result, "distributions", "distribution")
    assert (spread.count, spread.sum, spread.min, spread.max) == (9, 36, 0, 8)
    assert metric(p.result, "gauges", "gauge").value == 7
    assert metric(p.result, "string_sets", "set") == set("012345678")
    assert set(metric(p.result, "bounded_tries", "trie").flattened()) == {
        ("all", n, False) for n in "012345678"
    }


def test_a_gauge_outlasts_later_bundles_that_leave_it_alone():
    def meter(number):
        if number == 0:
            Metrics.gauge("n", "gauge").set(7)

    with pipeline(partitions=12) as p:
        p | beam.Create(range(12)) | beam.Map(meter)
    assert metric(p.result, "gauges", "gauge").value == 7


def test_one_pcollection_reaches_readers_by_every_route():
    class Count(beam.DoFn):
        SEEN = userstate.CombiningValueStateSpec("seen", sum)

        def process(self, row, seen=beam.DoFn.StateParam(SEEN)):  # noqa: B008
            seen.add(1)
            yield row[0], seen.read()

    with pipeline() as p:
        rows = p | beam.Create(range(12)) | beam.Map(lambda n: (n % 4, n)).with_output_types(tuple[int, int])
        counts = [(key, count) for key in range(4) for count in (1, 2, 3)]
        assert_that(rows | beam.ParDo(Count()), equal_to(counts), label="state")
        sums = [(key, 3 * key + 12) for key in range(4)]
        assert_that(rows | beam.CombinePerKey(sum), equal_to(sums), label="group")
        sides = beam.pvalue.AsMultiMap(rows), beam.pvalue.AsList(rows)
        joined = rows | beam.Map(lambda row, by_key, every: (row[0], sum(by_key[row[0]]), len(every)), *sides)
        assert_that(joined, equal_to([(*pair, 12) for pair in sums] * 3), label="sides")


def test_a_flatten_of_nothing_is_empty():
    with pipeline() as p:
        nothing = () | beam.Flatten(pipeline=p)
        assert_that(nothing | beam.combiners.Count.Globally(), equal_to([0]))


def test_timers_fire_in_order_and_one_can_clear_a_later_one():
    class Alarms(beam.DoFn):
        EVENT = userstate.TimerSpec("event", userstate.TimeDomain.WATERMARK)
        CLOCK = userstate.TimerSpec("clock", userstate.TimeDomain.REAL_TIME)
        FIRED = userstate.BagStateSpec("fired", beam.coders.StrUtf8Coder())
        event, clock = beam.DoFn.TimerParam(EVENT), beam.DoFn.TimerParam(CLOCK)
        fired = beam.DoFn.StateParam(FIRED)

        def process(self, row, event=event, clock=clock):
            clock.set(time.time() + 3600)
            for at in (30, 10, 40, 20):
                event.set(at, dynamic_timer_tag=str(at))

        @userstate.on_timer(EVENT)
        def ring(self, tag=beam.DoFn.DynamicTimerTagParam, event=event, fired=fired):
            fired.add(tag)
            event.clear(dynamic_timer_tag="30")

        @userstate.on_timer(CLOCK)
        def report(self, fired=fired):
            yield " ".join(fired.read())

    with pipeline() as p:
        assert_that(p | beam.Create([("a", 0), ("b", 0)]) | beam.ParDo(Alarms()), equal_to(["10 20 40"] * 2))


def test_deferred_work_waits_as_long_as_it_asked():
    class Twice(beam.RestrictionProvider):
        def initial_restriction(self, row):
            return OffsetRange(0, 2)

        def create_tracker(self, restriction):
            return OffsetRestrictionTracker(restriction)

        def restriction_size(self, row, restriction):
            return restriction.size()

    class Ticks(beam.DoFn):
        def process(self, row, tracker=beam.DoFn.RestrictionParam(Twice())):  # noqa: B008
            if tracker.try_claim(at := tracker.current_restriction().start):
                yield time.monotonic()
                if at == 0:
                    tracker.defer_remainder(Duration(0.2))

    with pipeline() as p:
        ticks = p | beam.Create([0]) | beam.ParDo(Ticks()) | beam.combiners.ToList()
        assert_that(ticks | beam.Map(lambda both: max(both) - min(both) >= 0.19), equal_to([True]))
