"""Answers a session's calls that submit tasks, wait for them and cancel them."""

import sys
from collections.abc import Awaitable

import trio
from msgspec.structs import replace

from .. import limits
from ..errors import ProtocolError
from ..mesh.router import Routes
from ..objects.registry import Record
from ..tasks.owner.owner import Owner
from ..tasks.owner.task import Result, Task
from ..wire import client_messages as ask
from ..wire.client_messages import Refs
from ..wire.objects import pages
from .account import Account, Caller
from .resolver import Resolver


class TaskCalls:
    def __init__(self, resolver: Resolver, owner: Owner) -> None:
        self.routes: Routes[Caller] = {ask.Submit: self._on_submit, ask.Wait: self._on_wait}
        self._resolver = resolver
        self._owner = owner

    def _on_submit(self, caller: Caller, message: ask.Submit) -> Refs | Awaitable[Refs]:
        if self._owner.graph.pending >= limits.QUEUED_TASKS:
            return self._submit_later(caller.account, message)
        return self._submit(caller.account, message)

    async def _submit_later(self, account: Account, message: ask.Submit) -> Refs:
        while self._owner.graph.pending >= limits.QUEUED_TASKS:
            await self._owner.room.park()
        return self._submit(account, message)

    def _submit(self, account: Account, message: ask.Submit) -> Refs:
        if message.spec.start is not None:
            raise ProtocolError("an actor is started like a task")
        task = make_task(self._resolver, account, message)
        return Refs([account.take_over_ref(id) for id in self._owner.submit(task)])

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
