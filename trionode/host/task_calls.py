"""Answers a session's calls that submit tasks, wait for them and cancel them."""

import sys
from collections.abc import Callable
from functools import partial

import trio
from msgspec.structs import replace

from .. import limits
from ..errors import ObjectNotFoundError, ProtocolError, UnschedulableError
from ..mesh.router import Routes
from ..net.link import Answer, M
from ..objects.registry import Record, Registry
from ..tasks.owner.owner import Owner
from ..tasks.owner.task import Result, Task
from ..wire import client_messages as ask
from ..wire.client_messages import Refs
from ..wire.messages import ErrorReport, Message
from ..wire.objects import pages
from .account import Account, Caller
from .resolver import Resolver


class TaskCalls:
    """Hands tasks to the node's ``Owner``, and their refs to the session's account. A full queue makes it wait."""

    def __init__(self, registry: Registry, resolver: Resolver, owner: Owner) -> None:
        self.routes: Routes[Caller] = {
            ask.Submit: partial(self._when_room, self._submit),
            ask.SubmitMany: partial(self._when_room, self._submit_many),
            ask.BorrowIds: self._on_borrow_ids,
            ask.SubmitAhead: self._on_submit_ahead,
            ask.CancelTasks: self._on_cancel_tasks,
            ask.Wait: self._on_wait,
        }
        self._registry = registry
        self._resolver = resolver
        self._owner = owner

    def _when_room(self, submit: Callable[[Account, M], Message], caller: Caller, message: M) -> Answer:
        if self._owner.graph.pending >= limits.QUEUED_TASKS:
            return self._later(submit, caller.account, message)
        return submit(caller.account, message)

    async def _later(self, submit: Callable[[Account, M], Message], account: Account, message: M) -> Message:
        while self._owner.graph.pending >= limits.QUEUED_TASKS:
            await self._owner.room.park()
        return submit(account, message)

    def _submit(self, account: Account, message: ask.Submit) -> Refs:
        if message.spec.start is not None:
            raise ProtocolError("an actor is started like a task")
        task = make_task(self._resolver, account, message)
        return Refs([account.take_over_ref(id) for id in self._owner.submit(task)])

    def _submit_many(self, account: Account, message: ask.SubmitMany) -> ask.Submitted:
        """Only the first task can be unschedulable, since all need the same. So an error leaves none behind."""
        first = message.first
        if first.spec.start is not None:
            raise ProtocolError("an actor is started like a task")
        room = limits.QUEUED_TASKS - self._owner.graph.pending
        tasks = [make_task(self._resolver, account, first)]
        submit = replace(first, spec=tasks[0].spec)
        for further in message.further[: room - 1]:
            submit = _with_call(submit, further)
            tasks.append(make_task(self._resolver, account, submit))
        return ask.Submitted([account.take_over_ref(id) for task in tasks for id in self._owner.submit(task)])

    def _on_borrow_ids(self, caller: Caller, message: ask.BorrowIds) -> ask.LentIds:
        account = caller.account
        was_refused = account.was_refused
        account.was_refused = False
        # The tasks that the ids allow must fit, beside those that are submitted the usual way meanwhile.
        if was_refused or self._owner.graph.pending + 2 * limits.AHEAD_TASKS > limits.QUEUED_TASKS:
            return ask.LentIds([], may_go_on=False)
        ids = [self._registry.new_id() for _ in range(limits.AHEAD_TASKS - len(account.lent_ids))]
        account.lent_ids.update(ids)
        return ask.LentIds(ids, may_go_on=True, capacities=self._owner.capacities())

    def _on_submit_ahead(self, caller: Caller, message: ask.SubmitAhead) -> None:
        account = caller.account
        if len(message.ids) != len(message.submits):
            raise ProtocolError("the tasks that are submitted ahead do not match their ids")
        function = None
        for id, submit in zip(message.ids, message.submits, strict=True):
            if id not in account.lent_ids or submit.spec.returns is not None or submit.spec.start is not None:
                raise ProtocolError("a task cannot be submitted ahead, or its id was not lent")
            account.lent_ids.remove(id)
            function = submit.function or function
            submit.function = function
            try:
                self._owner.submit(make_task(self._resolver, account, submit), [id])
            except (UnschedulableError, ObjectNotFoundError) as error:
                self._owner.graph.add_refused(id, ErrorReport.of(error))
                account.was_refused = True
            account.take_over_ref(id)

    def _on_cancel_tasks(self, caller: Caller, message: ask.CancelTasks) -> None:
        tasks = []
        for id in message.ids:
            result = self._owner.graph.results.get(id)
            if result is not None and result.task is not None and id in caller.account.refs:
                tasks.append(result.task)
        self._owner.cancel(tasks)

    async def _on_wait(self, caller: Caller, message: ask.Wait) -> ask.Ended:
        """Wait until ``count`` of the tasks have ended, well or badly. Answers with the places of those that have."""
        ended: list[int] = []
        waiting: dict[Result, tuple[int, ...]] = {}  # with its places in the list, which may repeat it
        watched: list[Result] = []
        enough = trio.Event()

        def on_end(result: Result) -> None:
            ended.extend(waiting.pop(result, ()))
            if len(ended) >= message.count:
                enough.set()

        try:
            for place, id in enumerate(message.ids):
                subject = self._resolver.subject(id)
                if isinstance(subject, Record) or subject.has_ended:
                    ended.append(place)
                elif subject in waiting:
                    waiting[subject] += (place,)
                else:
                    waiting[subject] = (place,)
                    watched.append(subject)
                    self._resolver.watch(subject, on_end)
                if (place + 1) % limits.PAGE_ITEMS == 0:
                    await trio.lowlevel.checkpoint()
            if len(ended) < message.count:
                await enough.wait()
            return ask.Ended(sorted(ended))
        finally:
            for page in pages(watched):
                for result in page:
                    self._resolver.unwatch(result, on_end)
                if len(page) == limits.PAGE_ITEMS:
                    await trio.lowlevel.cancel_shielded_checkpoint()


def _with_call(previous: ask.Submit, further: ask.FurtherTask) -> ask.Submit:
    blob = previous.function if further.function == previous.spec.function else further.function_blob
    code = None if previous.spec.code is None else len(further.arguments) - 1
    spec = replace(previous.spec, function=further.function, call=further.call, code=code)
    return replace(previous, spec=spec, function=blob, arguments=further.arguments)


def make_task(resolver: Resolver, account: Account, message: ask.Submit) -> Task:
    spec = message.spec
    for part in spec.function, spec.call:
        if isinstance(part, int) and part >= len(message.arguments):
            raise ProtocolError("a task's function or call is not among its arguments")
    if spec.code not in (None, len(message.arguments) - 1):
        raise ProtocolError("a task's code is not its last argument")
    if isinstance(spec.function, bytes) and message.function is None:
        raise ProtocolError("a task comes without its function")
    if spec.is_for_actor:
        _check_for_actor(message)
    elif spec.env != account.env:
        account.env = spec.env
    elif spec.env is not account.env:  # Otherwise each of a client's queued tasks would keep a copy.
        spec = replace(spec, env=account.env)
    inputs = tuple(map(resolver.subject, message.arguments))
    python = sys.intern(message.python)
    return Task(spec, message.function, inputs, message.retries, message.on, python, account.number)


def _check_for_actor(message: ask.Submit) -> None:
    spec = message.spec
    if message.retries:
        raise ProtocolError("an actor's task has retries")
    if spec.start is not None and (spec.method is not None or spec.returns is not None):
        raise ProtocolError("an actor's constructor has a method or several results")
    if spec.method is not None and (message.on is None or spec.resources):
        raise ProtocolError("a call of an actor lacks its node, or has resources")
