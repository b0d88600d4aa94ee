"""Beam's own tests of a runner, on worker processes."""

# ruff: noqa: E402

import functools
import unittest
from unittest import mock

import pytest

beam = pytest.importorskip("apache_beam")

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import fn_runner_test as theirs
from apache_beam.runners.portability.fn_api_runner import translations

from trionode.integrations.beam import TrionodeRunner

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.lengthy]


class OnTrionode:
    def create_pipeline(self, is_drain=False):
        if is_drain:  # the runner has no such option, but it can run what Beam plans for a drain
            planner = functools.partial(translations.create_and_optimize_stages, is_drain=True)
            self.enterContext(mock.patch.object(translations, "create_and_optimize_stages", planner))
        return beam.Pipeline(TrionodeRunner(), PipelineOptions([], trionode_partitions=3))


class TestRunner(OnTrionode, theirs.FnApiRunnerTest):
    # Beam skips these for faults of its own runner.
    test_batch_pardo_trigger_flush = theirs.FnApiRunnerTest.test_batch_pardo_trigger_flush.__wrapped__
    test_large_elements = theirs.FnApiRunnerTest.test_large_elements.__wrapped__
    test_pardo_large_input = theirs.FnApiRunnerTest.test_pardo_large_input.__wrapped__
    test_pardo_side_input_sparse_dependencies = (
        theirs.FnApiRunnerTest.test_pardo_side_input_sparse_dependencies.__wrapped__
    )

    @unittest.skip("not applicable: TestStream is a streaming source, which the runner refuses")
    def test_teststream_pardo_timers(self):
        pass

    @unittest.skip("not applicable: it expects in the driver's process a warning that a worker gives")
    def test_batch_rebatch_pardos(self):
        pass

    def test_metrics(self):
        super().test_metrics(check_bounded_trie=True)

    def _run_pardo_et_timer_test(self, *args):
        """The same 14 seconds of ticks, but from a minute ago, so that nothing waits for them."""
        periodic = theirs.PeriodicImpulse

        def earlier(start_timestamp, stop_timestamp, fire_interval):
            return periodic(start_timestamp - 60, stop_timestamp - 60, fire_interval)

        with mock.patch.object(theirs, "PeriodicImpulse", earlier):
            super()._run_pardo_et_timer_test(*args)


class TestMetrics(OnTrionode, theirs.FnApiRunnerMetricsTest):
    pass
