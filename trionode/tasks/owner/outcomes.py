"""What an owner does when a job has ended: finish its task, fail it, or place it again."""

import logging
from collections.abc import Callable

import trio

from ... import limits
from ...concurrency import Background
from ...errors import ProtocolError, StoreFullError, TaskTimeoutError, WorkerCrashedError
from ...mesh.peer import Peer
from ...objects.holds import Holds
from ...objects.registry import Record, Registry, adding
from ...store.store import AddLater
from ...wire.frames import checksum
from ...wire.messages import ErrorReport
from ...wire.objects import Descriptor, attempt_id
from ...wire.peer_messages import JobEnding, Outcome
from ..failures import failure_from, lost_actor
from .graph import Graph
from .lineage_keeper import LineageKeeper
from .placement import REVIEW_S, Placement
from .task import Task, TaskState

log = logging.getLogger("trionode")

_FAILED_FETCHES = 16  # How often a task may come back for lack of an argument, beyond once for each.


class Outcomes:
    """After ``apply``, a task has ended, or is back in the graph, or has a task in the background that sees to it.

    ``close_job`` takes a running task off its node's table, and ``dispatch`` sends the tasks that are ready.
    """

    def __init__(
        self,
        background: Background,
        registry: Registry,
        holds: Holds,
        graph: Graph,
        placement: Placement,
        lineage_keeper: LineageKeeper,
        close_job: Callable[[Task], None],
        dispatch: Callable[[], None],
    ) -> None:
        self._background = background
        self._registry = registry
        self._holds = holds
        self._graph = graph
        self._placement = placement
        self._lineage_keeper = lineage_keeper
        self._close_job = close_job
        self._dispatch = dispatch

    def apply(self, peer: Peer, task: Task, outcome: Outcome) -> None:
        if outcome.ending is JobEnding.DONE:
            self._on_done(peer, task, outcome)
            return
        failure = outcome.failure or ErrorReport.of(WorkerCrashedError("its worker gave no reason"))
        match outcome.ending:
            case JobEnding.RETRYABLE:
                self._on_retryable(task, failure, outcome.seconds)
            case JobEnding.FAILED if (
                task.spec.retry_on_timeout and failure.error == TaskTimeoutError.__name__
            ):
                self._on_retryable(task, failure, outcome.seconds)
            case JobEnding.FAILED:
                self._on_failed(peer, task, failure, outcome.seconds)
            case JobEnding.CRASHED:
                self.on_crashed(task, failure.text)
            case JobEnding.NOT_SET_UP:
                self._on_not_set_up(peer, task, failure)
            case JobEnding.NOT_STARTED:
                self._on_not_started(task)
            case JobEnding.ARGUMENT_MISSING:
                self._on_argument_missing(task, failure, outcome.missing)

    # Jobs that ended well.

    def _on_done(self, peer: Peer, task: Task, outcome: Outcome) -> None:
        _check_results(task, outcome)
        task.refused_by = ()  # A rebuild may find those nodes mended.
        self._placement.observe(task, outcome.seconds)
        is_remote = peer.name != self._registry.name
        if is_remote:
            # It has copies of the arguments now. Most records can share one tuple.
            only_peer = (peer.name,)
            for record in task.input_records():
                record.holders = adding(record.holders, peer.name) if record.holders else only_peer
        if outcome.inline is not None:
            self._store_inline(task, outcome.results[0], outcome.inline)
            return
        records = [self._registry.learn(descriptor, (peer.name,)) for descriptor in outcome.results]
        self._finish(task, records, inline=False)
        if is_remote:
            self._holds.hold_at(peer, records)

    def _store_inline(self, task: Task, descriptor: Descriptor, data: bytes) -> None:
        try:
            add_later = self._registry.store.add_small([(descriptor, data)], kept=True)
        except Exception as error:
            self._fail_for(task, error)
            return
        if add_later is None:
            self._finish(task, [self._registry.learn(descriptor)], inline=True)
        else:
            # The job is over and we have its result, so what becomes of its node no longer matters.
            self._close_job(task)
            task.state = TaskState.WAITING
            self._background.start_soon(self._store_inline_later, task, descriptor, add_later)

    async def _store_inline_later(self, task: Task, descriptor: Descriptor, add_later: AddLater) -> None:
        try:
            await add_later()
        except Exception as error:
            self._fail_for(task, error)
        else:
            self._finish(task, [self._registry.learn(descriptor)], inline=True)
        self._dispatch()

    def _finish(self, task: Task, records: list[Record], *, inline: bool) -> None:
        # The end of the pins frees the results that nobody has a ref to.
        with self._registry.pin(records):
            if task.state is not TaskState.ENDED:
                self._graph.finish(task, records, inline=inline)

    # Jobs that did not.

    def _on_retryable(self, task: Task, failure: ErrorReport, seconds: float) -> None:
        """It ended with one of its ``retry_on``. The last attempt's error is the one that its submitter sees."""
        self._placement.observe(task, seconds)
        if task.retries > 0:
            summary = failure.text.partition("\n")[0]
            log.info("%s; running it again, with retries=%d left", summary, task.retries - 1)
            self._take_back(task)
            self._retry(task, summary)
        else:
            self._graph.fail(task, failure)

    def _on_failed(self, peer: Peer, task: Task, failure: ErrorReport, seconds: float) -> None:
        began = seconds > 0
        may_run_again = not began or task.retries > 0
        had_no_room = failure.error == StoreFullError.__name__
        if peer.name != self._registry.name and had_no_room and may_run_again:
            self._take_back(task)
            # Not in the link's nursery: if the link ends meanwhile, the task must still go on.
            self._background.start_soon(self._retry_with_room, peer, task, failure, began)
        elif had_no_room and not began and self._has_other_node(task, peer):
            self._take_back(task)
            self._graph.await_inputs(task)
        else:
            self._placement.observe(task, seconds)
            self._graph.fail(task, failure)

    async def _retry_with_room(self, peer: Peer, task: Task, failure: ErrorReport, began: bool) -> None:
        """Another node's store had no room for the task. It may be our lineage that fills it."""
        # The size of its results is unknown, and each try may cost a run, so it gets all the room there is.
        needed_bytes = limits.LINEAGE_BYTES if began else task.total_bytes
        try:
            freed = await self._lineage_keeper.free_at(peer, needed_bytes)
        except Exception as error:
            failure = failure_from(error, task.spec, self._registry.name)
            freed = False
        if task.state is TaskState.ENDED:  # It was cancelled meanwhile.
            return
        if freed and began:
            self._retry(task, failure.text)
        elif not began and (freed or self._has_other_node(task, peer)):
            self._graph.await_inputs(task)
        else:
            self._graph.fail(task, failure)
        self._dispatch()

    def _on_not_set_up(self, peer: Peer, task: Task, failure: ErrorReport) -> None:
        """The fault is the node's, so moving to another costs no retry."""
        is_news = self._placement.avoided.add(task.submitter, peer.name, trio.current_time())
        if self._has_other_node(task, peer):
            if is_news:
                log.warning("%s. Its session's tasks go to other nodes for now", failure.text)
            self._take_back(task)
            self._graph.await_inputs(task)
        elif failure.error == WorkerCrashedError.__name__:
            self.on_crashed(task, failure.text)  # What a worker lacked may soon be free.
        else:
            self._graph.fail(task, failure)

    def _has_other_node(self, task: Task, refusing: Peer) -> bool:
        """Notes that this node cannot take the task. True if one that has not refused it could run it."""
        task.refused_by = adding(task.refused_by, refusing.name)
        return any(node.name not in task.refused_by for node in self._placement.eligible(task))

    def on_crashed(self, task: Task, cause: str) -> None:
        """Its worker or its node died."""
        if task.spec.is_for_actor:
            self._graph.fail(task, ErrorReport.of(lost_actor(task.spec, cause)))
            return
        self._take_back(task)
        self._retry(task, cause)

    def _on_not_started(self, task: Task) -> None:
        # It waited behind a job that was slower than expected, so its like should not go in batches for now.
        node = self._placement.nodes[task.node_name]
        if node.has_spare_for(task):  # Otherwise it made way for an actor, which says nothing of its speed.
            waited_s = trio.current_time() - node.progressed_at
            self._placement.observe(task, max(waited_s, REVIEW_S))
        self._take_back(task)
        self._graph.await_inputs(task)

    def _on_argument_missing(self, task: Task, failure: ErrorReport, missing: bytes | None) -> None:
        self._take_back(task)
        task.failed_fetches += 1
        may_try_again = task.failed_fetches <= _FAILED_FETCHES + len(task.awaited)
        if may_try_again and missing is not None and self._replace_argument(task, missing):
            self._graph.await_inputs(task)
        else:
            self._graph.fail(task, failure)

    def _replace_argument(self, task: Task, missing: bytes) -> bool:
        """Have the argument made again, unless that has begun already. False if nothing can make it."""
        result_id = attempt_id(missing, 0)
        for result in task.awaited:
            if result.id != result_id:
                continue
            if result.record is None or result.record.descriptor.id != missing:
                return True
            return self._graph.lose(result, result.record)
        return False

    def _take_back(self, task: Task) -> None:
        """Its job came to nothing, so its arguments were not used after all."""
        self._close_job(task)
        task.state = TaskState.WAITING
        for result in task.awaited:
            result.uses -= 1

    def _retry(self, task: Task, cause: str) -> None:
        if task.retries > 0:
            task.retries -= 1
            self._graph.await_inputs(task)
        else:
            error = WorkerCrashedError(f"task {task.spec.label} has no retries left: {cause}")
            self._graph.fail(task, ErrorReport.of(error))

    def _fail_for(self, task: Task, error: Exception) -> None:
        self._graph.fail(task, failure_from(error, task.spec, self._registry.name))


def _check_results(task: Task, outcome: Outcome) -> None:
    if [descriptor.id for descriptor in outcome.results] != task.attempt_ids():
        raise ProtocolError("a job has other results than those asked for")
    data = outcome.inline
    if data is None:
        return
    descriptor = outcome.results[0]
    is_lone_and_small = len(outcome.results) == 1 and len(data) < limits.SMALL_BYTES
    if not is_lone_and_small or descriptor.size != len(data) or descriptor.checksum != checksum(data):
        raise ProtocolError("a job's result does not match its descriptor")
