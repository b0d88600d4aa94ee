"""Errors, refusals, cancelling, and deaths."""

# ruff: noqa: E402

import os
import signal
import uuid

import psutil
import pytest
import trio

beam = pytest.importorskip("apache_beam")

from apache_beam.metrics import Metrics
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.environments import DockerEnvironment

from tests.integrations.beam.support import metric, note, notes, pipeline, wait_for
from tests.support.processes import node_process
from tests.support.waiting import eventually, eventually_blocking, wait_alive
from trionode import ConfigError, ObjectLostError, TaskError, blocking, open_node
from trionode.integrations.beam import TrionodeRunner

pytestmark = pytest.mark.lengthy


def failing_combiner(method):
    def fail(*_):
        raise ZeroDivisionError("the user's own")

    class Failing(beam.combiners.CountCombineFn):
        pass

    setattr(Failing, method, fail)
    return beam.CombinePerKey(Failing())


@pytest.mark.parametrize("where", ["process", "setup", "add_input", "merge_accumulators", "extract_output"])
def test_an_exception_names_its_transform(cluster, where):
    p = pipeline(partitions=1)
    culprit = beam.Map(lambda _: 1 / 0) if where == "process" else failing_combiner(where)
    p | beam.Create([(0, 0)]) | "Innocent" >> beam.Map(lambda row: row) | "Culprit" >> culprit
    result = p.run()
    with pytest.raises(TaskError) as raised:
        result.wait_until_finish()
    summary = str(raised.value).splitlines()[0]
    assert "ZeroDivisionError" in summary
    assert summary.endswith("[while running 'Culprit']")
    assert result.state == result.cancel() == "FAILED"


def test_streaming_is_refused():
    p = pipeline("--streaming")
    p | beam.Create([1])
    with pytest.raises(ConfigError, match=r"batch pipelines only.*drop --streaming"):
        p.run()


def test_a_streaming_source_is_refused():
    p = pipeline()
    p | "Ticks" >> test_stream.TestStream().add_elements([1])
    with pytest.raises(ConfigError, match="'Ticks' is a streaming source"):
        p.run()


def test_a_cross_language_transform_is_refused():
    p, runner = pipeline(), TrionodeRunner()
    p | beam.Impulse() | "Java" >> beam.Map(len)
    proto = p.to_runner_api(default_environment=runner.default_environment(None))
    # What an expansion service's answer leaves in a pipeline.
    proto.components.environments["java"].CopyFrom(DockerEnvironment("beam_java").to_runner_api(None))
    (java,) = (found for found in proto.components.transforms.values() if found.unique_name == "Java")
    java.environment_id = "java"
    with pytest.raises(ConfigError, match="'Java' is a cross-language transform"):
        runner.run_portable_pipeline(proto, PipelineOptions([]))


def test_no_partitions_is_refused():
    with pytest.raises(ConfigError, match="--trionode_partitions"):
        pipeline(partitions=0).run()


def test_a_cluster_without_workers_is_refused():
    with blocking.open_node() as node, pytest.raises(ConfigError, match="no workers"):
        pipeline(f"--trionode_node={node.address}").run()


def test_cancel_stops_the_running_bundle_and_frees_the_blocks(cluster, tmp_path):
    started, after = str(tmp_path / "started"), str(tmp_path / "after")
    p = pipeline(partitions=1)
    stuck = p | beam.Create([0, 1]) | beam.Map(lambda _: note(started) or wait_for(after))
    stuck | beam.Reshuffle() | beam.Map(lambda _: note(after))
    result = p.run()
    ((worker, _),) = eventually_blocking(lambda: notes(started))
    assert result.wait_until_finish(duration=1) is None
    assert result.state == "RUNNING"
    assert result.cancel() == result.wait_until_finish() == "CANCELLED"
    eventually_blocking(lambda: not psutil.pid_exists(worker))
    eventually_blocking(lambda: not any(node.statistics().objects for node in cluster))
    assert not notes(after)


def test_a_worker_killed_in_a_bundle_loses_and_doubles_nothing(cluster, tmp_path):
    killed = str(tmp_path / "killed")

    def die_once(number):
        Metrics.counter("n", "rows").inc()
        if number == 50 and not notes(killed):
            note(killed)
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    with pipeline() as p:
        assert_that(p | beam.Create(range(100)) | beam.Map(die_once), equal_to(range(100)))
    assert notes(killed)
    assert metric(p.result, "counters", "rows") == 100


async def run_and_lose_a_node(tmp_path, choose_key):
    """The node dies with every block of a shuffle, when one partition of it has been read."""
    log = str(tmp_path / "log")

    def keyed(number):
        Metrics.counter("n", "rows").inc()
        return choose_key(number), number

    class Pause(beam.DoFn):
        def start_bundle(self):
            note(log)
            if len(notes(log)) == 2:
                wait_for(log + " never")

        def process(self, group):
            yield from group[1]

    async with open_node() as host, node_process(peers=[host.address], workers=1) as doomed:
        await wait_alive(host, doomed.name)
        p = pipeline(f"--trionode_node={host.address}")
        rows = p | beam.Create(range(300)) | beam.Map(keyed) | beam.GroupByKey() | beam.ParDo(Pause())
        assert_that(rows, equal_to(range(300)))
        result = await trio.to_thread.run_sync(p.run)
        await eventually(lambda: len(notes(log)) == 2)
        async with open_node(peers=[host.address], workers=1) as heir:
            await wait_alive(host, doomed.name, heir.name)
            await doomed.kill()
            await trio.to_thread.run_sync(result.wait_until_finish, abandon_on_cancel=True)
    return result


async def test_a_killed_nodes_blocks_are_made_again(tmp_path):
    result = await run_and_lose_a_node(tmp_path, lambda number: number % 30)
    assert result.state == "DONE"
    assert metric(result, "counters", "rows") == 300


async def test_blocks_that_come_out_differently_fail_the_pipeline(tmp_path):
    with pytest.raises(ObjectLostError, match="rather than lose or double rows"):
        await run_and_lose_a_node(tmp_path, lambda _: uuid.uuid4().hex)
