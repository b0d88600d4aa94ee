"""Each session's standing at its host: the refs and handles that it has."""

import itertools
from collections.abc import Callable
from typing import TypeVar

import trio
from msgspec import Struct

from ..errors import ClosedError, ProtocolError
from ..mesh.router import Routes
from ..net.link import OnProgress
from ..store.copy import Contents
from ..store.draft import Draft
from ..store.id_table import IdTable
from ..store.store import Store
from ..tasks.owner.owner import Owner
from ..wire import client_messages as ask
from ..wire.objects import pages
from ..wire.work import LogEntry
from .resolver import Resolver

H = TypeVar("H")


class Account:
    """Whatever a session has at its host is listed here, so that all of it can end with the session.

    A *handle* is a number that stands for something open: a lease, an upload, an inbox or a listing.
    """

    def __init__(
        self, number: int, label: str, print_output: Callable[[str | LogEntry], None], resolver: Resolver
    ) -> None:
        self.number = number
        self.label = label  # names the session in errors and in `stats`
        self.print_output = print_output
        self.refs = IdTable[int]()  # how many it has to each object or result
        self.handles: dict[int, object] = {}
        self.env: dict[str, str] | None = None  # its ``env=``, which all its tasks share
        self.lent_ids: set[bytes] = set()  # for the results of the tasks that it submits ahead
        self.was_refused = False  # one of those tasks, since it last borrowed ids
        self._resolver = resolver
        self._closers: dict[int, Callable[[], object]] = {}
        self._handle_numbers = itertools.count(1)

    def take_over_ref(self, id: bytes) -> bytes:
        """Make a ref that was just taken the session's own."""
        self.refs[id] = (self.refs.get(id) or 0) + 1
        return id

    def add_ref(self, id: bytes) -> bytes:
        self._resolver.ref(self._resolver.subject(id))
        return self.take_over_ref(id)

    def drop_ref(self, id: bytes) -> None:
        count = self.refs.pop(id)
        if not count:
            raise ProtocolError("it dropped a ref that it does not have")
        if count > 1:
            self.refs[id] = count - 1
        self._resolver.unref(self._resolver.subject(id))

    def add_handle(self, held: object, close: Callable[[], object] | None = None) -> int:
        """``close`` is called when the handle is dropped, unless it is detached first."""
        handle = next(self._handle_numbers)
        self.handles[handle] = held
        if close is not None:
            self._closers[handle] = close
        return handle

    def handle(self, handle: int, kind: type[H]) -> H:
        held = self.handles.get(handle)
        if not isinstance(held, kind):
            raise ClosedError("what this call reads from has been closed")
        return held

    def detach_handle(self, handle: int) -> None:
        self._closers.pop(handle, None)
        self.handles.pop(handle, None)

    def drop_handle(self, handle: int) -> None:
        self.handles.pop(handle, None)
        close = self._closers.pop(handle, None)
        if close is not None:
            close()


class Caller(Struct):
    """What the handler of a session's message is given beside it."""

    account: Account
    progress: OnProgress | None = None


class Accounts:
    """Opens and closes the accounts of a node's own session and of its clients."""

    def __init__(self, store: Store, resolver: Resolver, owner: Owner) -> None:
        self.open_accounts: dict[int, Account] = {}  # by number
        self.departed: list[Account] = []  # of clients with no link, which may still have views
        self.routes: Routes[Caller] = {ask.Drop: _on_drop}
        self._store = store
        self._resolver = resolver
        self._owner = owner
        self._numbers = itertools.count(1)

    def open(self, label: str, print_output: Callable[[str | LogEntry], None]) -> Account:
        account = Account(next(self._numbers), label, print_output, self._resolver)
        self.open_accounts[account.number] = account
        self._owner.sessions.open(account.number)
        return account

    def print_output(self, number: int, output: str | LogEntry) -> None:
        """Show a session what its task printed or logged, unless it has gone."""
        account = self.open_accounts.get(number)
        if account is not None:
            account.print_output(output)

    async def close(self, account: Account) -> None:
        """End its tasks, refs and handles. Leases and uploads stay while its process can touch their memory."""
        del self.open_accounts[account.number]
        newest_first = self._owner.graph.tasks_of(account.number)[::-1]  # or one would start as another ends
        for tasks in pages(newest_first):
            self._owner.cancel(tasks)
            await trio.lowlevel.cancel_shielded_checkpoint()
        self._owner.sessions.close(account.number)
        for handle, held in list(account.handles.items()):
            if not isinstance(held, Contents | Draft):
                account.drop_handle(handle)
        for page in account.refs.pages():
            for id, count in page.items():
                for _ in range(count):
                    account.drop_ref(id)
            await trio.lowlevel.cancel_shielded_checkpoint()
        self.departed.append(account)
        self.reclaim()

    def reclaim(self) -> None:
        """Take back the memory of departed clients whose processes can no longer reach it."""
        for account in list(self.departed):
            if account.handles and self._store.arena.segment.is_attached(account.number):
                continue
            for handle in list(account.handles):
                account.drop_handle(handle)
            self.departed.remove(account)


def _on_drop(caller: Caller, message: ask.Drop) -> None:
    for id in message.ids:
        caller.account.drop_ref(id)
    for handle in message.handles:
        caller.account.drop_handle(handle)
