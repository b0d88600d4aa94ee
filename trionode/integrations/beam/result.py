"""A running pipeline, as its driver sees it: every bundle is submitted at once, and then awaited."""

import logging
import re
import sys
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiMetrics
from apache_beam.runners.runner import PipelineResult, PipelineState

from ... import ObjectLostError, Ref, TaskError, TrionodeError
from .._sessions import workers_by_node
from .bundles import run_bundle
from .metrics import MetricTotals
from .runs import PipelineRun
from .sessions import SessionLease
from .stages import Edge, Stage
from .workers import import_beam, tear_down

_log = logging.getLogger("trionode")

Refs = list[Ref[Any]]


class TrionodePipelineResult(PipelineResult):  # type: ignore[misc]
    """One run of a pipeline. It owns the lease of a session, and ends it with the pipeline.

    The caller's thread submits the bundles. A thread of its own then awaits them, and alone sets the final state.
    """

    _state: str

    def __init__(
        self, lease: SessionLease, run: PipelineRun, stages: list[Stage], partitions: int, workers: int
    ) -> None:
        super().__init__(PipelineState.RUNNING)
        self._lease = lease
        self._session = lease.session
        self._run_id = run.id
        self._totals_by_stage = {stage.name: MetricTotals() for stage in stages}
        # Each bundle has two reports, here mapped to its stage's totals. Once a result has been read, a rebuild
        # must repeat it exactly, which timings cannot do. So they are read last.
        self._counts: dict[Ref[Any], MetricTotals] = {}
        self._timings: dict[Ref[Any], MetricTotals] = {}
        self._error: Exception | None = None
        self._cancelled = False
        self._ended = threading.Event()
        for _ in range(min(workers, partitions)):
            self._session.submit(import_beam, retries=0)
        self._submit(run, stages, partitions)
        # It is not a daemon, so that a program that never waits for its pipeline still has it run to the end.
        threading.Thread(target=self._supervise, name="trionode beam pipeline").start()

    def _submit(self, run: PipelineRun, stages: list[Stage], partitions: int) -> None:
        """A block's ref is dropped once its readers are submitted, so the block is freed when they end."""
        readers = Counter(edge for stage in stages for edge in stage.inputs)
        written: dict[Edge, list[Refs]] = defaultdict(list)  # For each edge, the blocks of each bundle.
        shared_run = self._session.put(run)
        for stage in stages:
            shared_stage = self._session.put(stage)
            sides = [[block for (block,) in written[edge]] for edge in stage.sides.values()]
            returns = 2 + sum(edge.width(partitions) for edge in stage.sinks.values())
            for number, blocks in enumerate(_inputs(stage.source, written, partitions)):
                arguments = shared_run, shared_stage, number, partitions, blocks, sides
                results = iter(self._session.submit(run_bundle, *arguments, returns=returns))
                totals = self._totals_by_stage[stage.name]
                self._counts[next(results)] = totals
                self._timings[next(results)] = totals
                for edge in stage.sinks.values():
                    written[edge].append([next(results) for _ in range(edge.width(partitions))])
            for edge in stage.inputs:
                readers[edge] -= 1
                if not readers[edge]:
                    written.pop(edge)

    def _supervise(self) -> None:
        state = PipelineState.FAILED
        try:
            try:
                self._await_bundles()
                self._read_timings()
                state = PipelineState.DONE
            except Exception as error:
                if self._cancelled:
                    state = PipelineState.CANCELLED
                else:
                    self._error = _explained(error)
                    _log.error("the pipeline failed: %s", str(self._error).partition("\n")[0])
                self._cancel_bundles()
            tear_down(self._session, self._run_id)
        finally:
            # New dicts, since `cancel` may be reading the old ones. With their refs goes all that the run stored.
            self._counts = {}
            self._timings = {}
            self._lease.end(reusable=state == PipelineState.DONE)
            self._state = state
            self._ended.set()

    def _await_bundles(self) -> None:
        pending = list(self._counts)
        while pending:
            # Each wait lists all that are pending, so a long list is awaited in larger steps.
            ended, pending = self._session.wait(pending, 1 + len(pending) // 64)
            for ref, report in zip(ended, self._session.get_many(ended), strict=True):
                self._counts[ref].add_report(report)

    def _read_timings(self) -> None:
        """Those that went down with a node are not worth running their bundles again."""
        session = self._session
        held = []
        alive = workers_by_node(session).keys()
        for ref in self._timings:
            with suppress(TrionodeError):
                if not alive.isdisjoint(session.stat(ref).holders):
                    held.append(ref)
        with suppress(TrionodeError):
            for ref, report in zip(held, session.get_many(held), strict=True):
                self._timings[ref].add_report(report)

    def _cancel_bundles(self) -> None:
        with suppress(TrionodeError):  # If the session has ended, its tasks have too.
            # The last is cancelled first, or each would start as an earlier one stops.
            for ref in reversed(self._counts):
                self._session.cancel(ref)

    def wait_until_finish(self, duration: float | None = None) -> str | None:
        """The final state, or None after ``duration`` milliseconds. Raises what made the pipeline fail."""
        timeout_s = duration / 1000 if duration else None
        try:
            if not self._ended.wait(timeout_s):
                return None
        except KeyboardInterrupt:
            self.cancel()
            raise
        if self._error is not None:
            raise self._error
        return self._state

    def cancel(self) -> str:
        """Stop the bundles, and return the final state. A pipeline that has ended stays as it is."""
        self._cancelled = True
        self._cancel_bundles()
        self._ended.wait()
        return self._state

    @property
    def _monitoring_infos_by_stage(self) -> dict[str, list[Any]]:
        """As FnApiRunner has them, where "" is for those of the pipeline as a whole."""
        return {"": []} | {name: totals.infos() for name, totals in self._totals_by_stage.items()}

    def metrics(self) -> FnApiMetrics:
        """The user's metrics, from the bundles that have ended. Gauges come when the pipeline is done."""
        return FnApiMetrics(self._monitoring_infos_by_stage, user_metrics_only=True)

    def monitoring_metrics(self) -> FnApiMetrics:
        """The same, with Beam's own: rows, sizes and times."""
        return FnApiMetrics(self._monitoring_infos_by_stage, user_metrics_only=False)


def _inputs(source: Edge | None, written: dict[Edge, list[Refs]], partitions: int) -> list[Refs]:
    """The blocks that each bundle of a stage reads."""
    if source is None:
        return [[]]
    if source.route.shuffles:
        return [list(blocks) for blocks in zip(*written[source], strict=True)]
    blocks = [block for (block,) in written[source]]
    return [blocks[number::partitions] for number in range(min(partitions, len(blocks)))]


def _explained(error: Exception) -> Exception:
    if isinstance(error, TaskError):
        _offer_code_flag(error)
    if not isinstance(error, ObjectLostError):
        return error
    explained = ObjectLostError(
        "part of a PCollection was lost with a node, and could not be made again exactly as it was. The pipeline "
        f"has stopped rather than lose or double rows: run it again. The cause: {error}"
    )
    explained.__cause__ = error
    return explained


def _offer_code_flag(error: TaskError) -> None:
    """If a worker lacks a module that the driver has. Beam wraps that error, and only its text is left."""
    summary, newline, trace = str(error).partition("\n")
    missing = re.search(r"No module named '(\w+)'", summary)
    if missing and (missing[1] in sys.modules or find_spec(missing[1])):
        install = "Install it on the worker's machine"
        problem = summary.partition(f". {install}")[0]  # An error that Beam did not wrap has a cure already.
        cure = f"{install}, or send the driver's copy with --trionode_code={missing[1]}"
        error.args = (f"{problem}. {cure}{newline}{trace}",)
