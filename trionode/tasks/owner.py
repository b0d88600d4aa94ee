"""Sends this node's ready tasks to other nodes' workers, and acts on how they end."""

from collections import defaultdict
from collections.abc import Sequence

import trio

from .. import limits
from ..errors import (
    ProtocolError,
    TaskCancelledError,
    TrionodeError,
    UnschedulableError,
    WorkerCrashedError,
)
from ..mesh.mesh import Mesh
from ..mesh.peer import Peer
from ..objects.directory import Directory, Record, adding
from ..objects.fetch import Fetcher
from ..objects.holds import Holds
from ..wire.frames import checksum
from ..wire.messages import Failure
from ..wire.objects import Descriptor, attempt_id, pages
from ..wire.peer_messages import Expect, Finished, Forget, Job, Outcome, Output, Recall, Run
from .graph import Graph, Result, State, Submitter, Task
from .placement import Placement, Site, objection

FUNCTIONS = 1024  # defined at once on a link, or in a worker
_REVIEW_S = 0.05  # how often to ask again whether waiting still beats moving
_SETBACKS = 16  # times that a task may be sent back for lack of an argument
_RUN_BYTES = limits.MiB


class Owner:
    def __init__(self, mesh: Mesh, directory: Directory, holds: Holds, fetcher: Fetcher) -> None:
        self.graph = Graph(directory, self._on_ready, self._on_end)
        self.submitters: dict[int, Submitter] = {}
        self.room = trio.lowlevel.ParkingLot()
        self._mesh, self._directory, self._holds, self._fetcher = mesh, directory, holds, fetcher
        self._placement = Placement(mesh.name)
        self._defined: defaultdict[str, set[bytes]] = defaultdict(set)
        self._forgettable: defaultdict[str, list[bytes]] = defaultdict(list)
        self._work = trio.lowlevel.ParkingLot()
        mesh.route(Finished, self._on_finished)
        mesh.route(Output, self._on_output)
        mesh.on_linked.append(self._on_linked)
        mesh.on_changed.append(self._on_peer_changed)
        mesh.on_down.append(self._on_down)
        mesh.on_tick.append(self._send_forgets)
        self._on_peer_changed(mesh.me)

    def submit(self, task: Task) -> list[bytes]:
        if not any(
            site.name == self._mesh.name or not self._peer(site).down
            for site in self._placement.eligible(task)
        ):
            raise self._unschedulable(task)
        ids = self.graph.add(task)
        self.dispatch(ahead=False)
        return ids

    def cancel(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self.graph.fail(task, Failure.of(TaskCancelledError(f"task {task.spec.label} was cancelled")))
        self._send_forgets()
        self.dispatch()

    def _peer(self, site: Site) -> Peer:
        return self._mesh.find(site.name)

    def _unschedulable(self, task: Task) -> UnschedulableError:
        nodes = [peer for peer in [self._mesh.me, *self._mesh.peers.values()] if task.on in (None, peer.name)]
        reasons = [
            f"{peer.name!r} {objection(peer.member, task.spec.resources, task.python) or 'is down'}"
            for peer in nodes[:10]
        ]
        return UnschedulableError(
            f"no node can run task {task.spec.label}: {'; '.join(reasons) or f'none is named {task.on!r}'}. "
            "Start a node with workers (workers=N or --workers N) and the resources that the task needs"
        )

    # Nodes come and go.

    def _on_linked(self, peer: Peer) -> None:
        self._defined.pop(peer.name, None)
        self._forgettable.pop(peer.name, None)
        site = self._placement.sites.get(peer.name)
        if site is not None and site.member != peer.member:
            self._placement.set_site(peer.name, site := None)
        if peer.member.workers:
            peer.send(Expect(list(site.jobs) if site else []))

    def _on_peer_changed(self, peer: Peer) -> None:
        site = self._placement.sites.get(peer.name)
        if site is None and peer.usable and peer.member.workers:
            self._placement.set_site(peer.name, site := Site(peer.member))
        if site is None:
            return
        site.usable = peer.usable
        # A node that has exited is given a few seconds to be replaced before its tasks fail.
        if peer.silence_s >= self._mesh.timing.timeout_s or (
            peer.exited and peer.silence_s >= self._mesh.timing.suspect_s
        ):
            self._on_down(peer)
            self._placement.set_site(peer.name, None)
        self.dispatch()

    def _on_down(self, peer: Peer) -> None:
        if (site := self._placement.sites.get(peer.name)) is not None:
            site.usable = False
            for task in reversed(list(site.jobs.values())):
                if task.state is State.RUNNING:
                    self._take_back(task)
                    self._retry(task, str(peer.unreachable()))

    async def run(self) -> None:
        placement = self._placement
        while True:
            while not placement.busy:
                await self._work.park()
            await trio.sleep(_REVIEW_S)
            for task in placement.take_unplaceable():
                error = self._unschedulable(task)
                self.graph.fail(
                    task,
                    Failure.of(
                        WorkerCrashedError(f"its node was lost, and {error}") if task.attempt else error
                    ),
                )
            for site in placement.sites.values():
                site.foreign = self._peer(site).foreign_tasks
            self.dispatch()
            for site in placement.sites.values():
                if trio.current_time() - site.since > _REVIEW_S and (stuck := placement.stuck(site)):
                    for task in stuck:
                        task.recalled = True
                    self._peer(site).send(Recall([task.key for task in stuck]))

    # Sending.

    def _on_ready(self, task: Task) -> None:
        groups: dict[tuple[bool, tuple[str, ...]], int] = {}
        copies = self._directory.store.copies
        for record in map(_record, task.inputs):
            where = record.descriptor.id in copies, record.holders
            groups[where] = groups.get(where, 0) + record.descriptor.size
        task.total_bytes, task.bytes_at = sum(groups.values()), {} if groups else None
        for (here, holders), size in groups.items():
            for name in (self._mesh.name, *holders) if here else holders:
                assert task.bytes_at is not None
                task.bytes_at[name] = task.bytes_at.get(name, 0) + size
        self._placement.enqueue(task)
        self._work.unpark_all()

    def dispatch(self, *, ahead: bool = True) -> None:
        now = trio.current_time()
        runs: dict[Site, tuple[Run, int]] = {}
        for task, site in self._placement.assignments(now, ahead=ahead):
            if not self._has_inputs(task):
                self.graph.await_inputs(task)
                continue
            run, size = runs.pop(site) if site in runs else (Run([], {}, False), 0)
            size += self._add_job(run, task, site, now)
            if size < _RUN_BYTES:
                runs[site] = run, size
            else:
                self._send(site, run)
        for site, (run, _) in runs.items():
            self._send(site, run)

    def _has_inputs(self, task: Task) -> bool:
        complete = True
        for input in task.inputs:
            if isinstance(input, Result):
                if input.record is not None and not self._fetcher.is_reachable(input.record):
                    self.graph.lose(input, input.record)
                complete &= input.record is not None
        return complete

    def _add_job(self, run: Run, task: Task, site: Site, now: float) -> int:
        """Returns about how many bytes that added."""
        task.attempt += 1
        task.state = State.RUNNING
        ids = [attempt_id(result.id, task.attempt) for result in task.results]
        task.key = ids[0]
        self._placement.start(task, site, now)
        arguments, there = [], (site.name,)
        for input in task.inputs:
            if isinstance(input, Result):
                input.uses += 1
            record = _record(input)
            arguments.append(self._directory.locate(record))
            if site.name != self._mesh.name:  # it caches the arguments, for as long as we have refs
                record.held_at = adding(record.held_at, site.name) if record.held_at else there
        run.jobs.append(Job(ids, task.spec, arguments, task.submitter.number, self._placement.is_quick(task)))
        size = task.weight_bytes + 64 * len(arguments)
        digest, defined = task.spec.function, self._defined[site.name]
        if isinstance(digest, bytes) and digest not in defined:
            assert task.function is not None
            defined.add(digest)
            run.functions[digest] = task.function
            size += len(task.function.data)
        return size

    def _send(self, site: Site, run: Run) -> None:
        if len(self._defined[site.name]) >= FUNCTIONS:
            run.forget = True
            del self._defined[site.name]
        try:
            self._peer(site).send(run)
        except TrionodeError as error:  # too large to say
            self._defined.pop(site.name, None)
            for job in run.jobs:
                if task := site.jobs.get(job.results[0]):
                    self.graph.fail(task, Failure.of(error))

    # Endings.

    def _on_end(self, task: Task) -> None:
        if task.state is State.RUNNING:
            self._forgettable[task.site].append(task.key)
            self._placement.stop(task, trio.current_time())
        self.room.unpark()

    def _take_back(self, task: Task) -> None:
        """Its job came to nothing, so its arguments were not used after all."""
        self._on_end(task)
        task.state = State.WAITING
        for input in task.inputs:
            if isinstance(input, Result):
                input.uses -= 1

    def _retry(self, task: Task, cause: str) -> None:
        if task.retries > 0:
            task.retries -= 1
            return self.graph.await_inputs(task)
        text = f"task {task.spec.label} has no retries left: {cause}"
        return self.graph.fail(task, Failure.of(WorkerCrashedError(text)))

    def _send_forgets(self) -> None:
        while self._forgettable:
            name, keys = self._forgettable.popitem()
            if name == self._mesh.name or name in self._mesh.peers:
                for page in pages(keys):
                    self._mesh.find(name).send(Forget(list(page)))

    def _on_finished(self, peer: Peer, message: Finished) -> None:
        site = self._placement.sites.get(peer.name)
        urgent = False  # the executor pins stored results until we answer
        for outcome in message.outcomes:
            urgent |= outcome.inline is None
            if site is None or (task := site.jobs.get(outcome.key)) is None:
                self._forgettable[peer.name].append(outcome.key)
            elif outcome.state == "done":
                self._on_done(peer, task, outcome)
            else:
                self._on_setback(task, outcome, trio.current_time() - site.since)
        self.dispatch()
        if urgent or len(self._forgettable.get(peer.name, ())) >= 256:
            self._send_forgets()

    def _on_done(self, peer: Peer, task: Task, outcome: Outcome) -> None:
        if [found.id for found in outcome.results] != [
            attempt_id(result.id, task.attempt) for result in task.results
        ]:
            raise ProtocolError("a job has other results than those asked for")
        self._placement.observe(task, outcome.seconds)
        if peer is not self._mesh.me:
            there = (peer.name,)
            for input in task.inputs:
                if (record := input.record if isinstance(input, Result) else input) is not None:
                    record.holders = adding(record.holders, peer.name) if record.holders else there
        if (data := outcome.inline) is None:
            records = [self._directory.learn(found, (peer.name,)) for found in outcome.results]
            self._finish(task, records, inline=False)
            if peer is not self._mesh.me:
                self._holds.hold_at(peer, records)
            return
        found = outcome.results[0]
        if (
            len(outcome.results) > 1
            or (found.size, found.checksum) != (len(data), checksum(data))
            or len(data) >= limits.SMALL_BYTES
        ):
            raise ProtocolError("a job's result does not match its descriptor")
        if self._directory.store.has_room(len(data)):
            self._directory.store.add_small_nowait(found, data, True)
            self._finish(task, [self._directory.learn(found)], inline=True)
        else:
            self._on_end(task)
            task.state = State.WAITING
            self._mesh.nursery.start_soon(self._store_inline, task, found, data)

    def _finish(self, task: Task, records: list[Record], *, inline: bool) -> None:
        self._directory.pin(records)
        if task.state is not State.ENDED:
            self.graph.finish(task, records, inline=inline)
        self._directory.unpin(records)

    async def _store_inline(self, task: Task, found: Descriptor, data: bytes) -> None:
        try:
            await self._directory.store.add_small([(found, data)], True)
        except TrionodeError as error:
            self.graph.fail(task, Failure.of(error))
        else:
            self._finish(task, [self._directory.learn(found)], inline=True)
        self.dispatch()

    def _on_setback(self, task: Task, outcome: Outcome, waited_s: float) -> None:
        failure = outcome.failure or Failure.of(WorkerCrashedError("its worker gave no reason"))
        if outcome.state == "failed":
            self._placement.observe(task, outcome.seconds)
            return self.graph.fail(task, failure)
        self._take_back(task)
        if outcome.state == "crashed":
            return self._retry(task, failure.text)
        if outcome.state == "returned":
            self._placement.observe(task, max(waited_s, _REVIEW_S))
            return self.graph.await_inputs(task)
        task.setbacks += 1
        wanted = attempt_id(outcome.missing, 0) if outcome.missing else None
        for input in task.inputs:
            if (
                isinstance(input, Result)
                and input.id == wanted
                and task.setbacks <= _SETBACKS + len(task.inputs)
            ):
                record = input.record
                if (
                    record is None
                    or record.descriptor.id != outcome.missing
                    or self.graph.lose(input, record)
                ):
                    return self.graph.await_inputs(task)
        return self.graph.fail(task, failure)

    def _on_output(self, peer: Peer, message: Output) -> None:
        if (submitter := self.submitters.get(message.submitter)) is not None:
            submitter.print(message.text)


def _record(input: Result | Record) -> Record:
    record = input.record if isinstance(input, Result) else input
    assert record is not None
    return record
