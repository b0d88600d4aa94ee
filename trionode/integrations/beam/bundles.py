"""The task that runs one bundle, in a worker."""

import logging
import time
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.worker.bundle_processor import BundleProcessor, ExecutionContext

from .blocks import EMPTY, Block, ReadOperation
from .code_copy import WrittenFiles, refusing_output_to_code
from .folder import working_in
from .metrics import MetricTotals
from .runs import PipelineRun, adopt
from .stages import READ_URN, WRITE_URN, Stage
from .state import Sides, StateHandler, Timers

_log = logging.getLogger("trionode")

# A worker serves one session, and a session has one pipeline at a time. So one run is current here.
_run: PipelineRun | None = None
_written: WrittenFiles  # What has been written since that run began.
# The run's, by stage. They are kept so that each DoFn is set up once.
_processors: dict[str, "_Processor"] = {}


def run_bundle(
    run: PipelineRun,
    stage: Stage,
    number: int,
    partitions: int,
    blocks: list[Block],
    sides: list[list[Block]],
) -> list[Any]:
    """Returns two reports of metrics, then the blocks of each sink in turn."""
    widths = {name: edge.width(partitions) for name, edge in stage.sinks.items()}
    if stage.source is not None and not any(map(len, blocks)):
        return [[], [], *[EMPTY] * sum(widths.values())]
    if _run is None or _run.id != run.id:
        _begin_run(run)
    with working_in(run.folder, run.id), refusing_output_to_code():
        processor = _processors.pop(stage.name, None)
        try:
            if processor is None:
                processor = _Processor(stage)
            totals = processor.run(blocks, dict(zip(stage.sides, sides, strict=True)))
            written = [
                processor.operations[name].take_blocks(width, number) for name, width in widths.items()
            ]
        except Exception as error:
            if processor is not None:
                processor.tear_down()  # Beam's rule is that a DoFn that has raised is not used again.
            names = _unnamed_suspects(stage, error)
            if names:
                where = " or ".join(map(repr, names))
                raise RuntimeError(f"{type(error).__name__}: {error} [while running {where}]") from error
            raise
    _processors[stage.name] = processor
    return [*totals.reports(), *(block for part in written for block in part)]


def _begin_run(run: PipelineRun) -> None:
    global _run, _written
    if _run is not None:
        end_run(_run.id)  # This worker missed its teardown.
    adopt(run)
    _written = WrittenFiles()
    _run = run


def end_run(run_id: str) -> None:
    global _run
    if _run is None or _run.id != run_id:
        return
    with working_in(_run.folder, run_id):
        while _processors:
            _, processor = _processors.popitem()
            processor.tear_down()
    _written.warn()
    _run = None


def _unnamed_suspects(stage: Stage, error: Exception) -> list[str]:
    """The transforms that may have raised, unless Beam has named the right one.

    Beam names the nearest DoFn in an error. But there may be none, or a CombineFn may be nearer.
    """
    transforms = beam_fn_api_pb2.ProcessBundleDescriptor.FromString(stage.descriptor).transforms
    calls = [frame.f_code.co_qualname for frame, _ in traceback.walk_tb(error.__traceback__)]
    innermost = next((call for call in reversed(calls) if "Operation." in call and ".output" not in call), "")
    if "CombineOperation." in innermost or "PGBKCVOperation." in innermost:
        return sorted(
            {name.rpartition("/")[0] for name in transforms if ":combine_" in transforms[name].spec.urn}
        )
    if getattr(error, "_tagged_with_step", False):
        return []
    users = [name for name in transforms if transforms[name].spec.urn not in (READ_URN, WRITE_URN)]
    return sorted(users or transforms)


class _Processor:
    """A stage's operations. Beam builds and meters them, and this feeds them, with no data plane between."""

    def __init__(self, stage: Stage) -> None:
        self._state = StateHandler()
        descriptor = beam_fn_api_pb2.ProcessBundleDescriptor.FromString(stage.descriptor)
        self._beam = BundleProcessor(frozenset(), descriptor, self._state, None)
        self.operations: dict[str, Any] = self._beam.ops  # Each comes before those that it feeds.
        (self._read,) = (found for found in self.operations.values() if isinstance(found, ReadOperation))
        self._timers = Timers(self._beam, self._read.windowed_coder)

    def run(self, blocks: Sequence[Block], sides: Sides) -> MetricTotals:
        """What a splittable DoFn defers is resumed here too, since the task's results are already counted."""
        totals = MetricTotals()
        self._state.load(sides)
        deferred = self._process(self._read.rows(blocks), totals)
        while deferred:
            soonest = min(due for due, _ in deferred)
            time.sleep(max(0, soonest - time.monotonic()))
            now = time.monotonic()
            rows = [row for due, row in deferred if due <= now]
            deferred = [(due, row) for due, row in deferred if due > now]
            deferred += self._process(rows, totals)
        self._state.load({})  # This lets go of the store's memory.
        return totals

    def _process(self, rows: Iterable[Any], totals: MetricTotals) -> list[tuple[float, Any]]:
        """From ``start_bundle`` to ``finish_bundle``. Returns what was deferred, and until when."""
        beam = self._beam
        context = ExecutionContext()
        beam.state_sampler.start()
        try:
            for operation in reversed(self.operations.values()):
                operation.execution_context = context
                operation.start()
            output = self._read.output
            for row in rows:
                output(row)
            self._timers.fire_all()
            for operation in self.operations.values():
                operation.finish()
        finally:
            beam.state_sampler.stop_if_still_running()
        totals.add(beam.monitoring_infos())
        if beam.requires_finalization():
            try:
                beam.finalize_bundle()
            except Exception as error:  # Beam's rule is that the bundle still counts.
                _log.warning("a bundle's finalization callback raised %r", error)
        beam.reset()
        for operation in self.operations.values():
            # Otherwise the next bundle would report each gauge as 0.
            operation.metrics_container.metrics.clear()
        now = time.monotonic()
        return [
            (now + float(rest.deferred_timestamp or 0), rest.residual_value)
            for _, rest in context.delayed_applications
        ]

    def tear_down(self) -> None:
        for name, operation in self.operations.items():
            try:
                operation.teardown()
            except Exception as error:
                _log.warning("the teardown of %r raised %r", name, error)
