"""From a name or a ref to an object, starting again if the name moves or the result has to be rebuilt."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import trio

from .. import limits
from ..errors import CorruptObjectError, ObjectLostError, ObjectNotFoundError, PeerUnreachableError
from ..names.service import NameService
from ..objects.fetch import Fetcher
from ..objects.holds import Holds
from ..objects.registry import Record, RecordRefs, Registry
from ..store.copy import Copy
from ..tasks.owner.owner import Owner
from ..tasks.owner.task import Result, Watcher
from ..wire.objects import Version, public_id

T = TypeVar("T")

_Origin = Result | Version | None
"""What led to an object, and may lead to another if this one is lost. None for a plain ref."""

_DAMAGED_READS = 3  # then the disk itself is at fault


class Resolver:
    """A *key* is a name, or the id in a ref. That id stands for an object, or for a task's result."""

    def __init__(
        self, registry: Registry, holds: Holds, fetcher: Fetcher, name_service: NameService, owner: Owner
    ) -> None:
        self._registry = registry
        self._holds = holds
        self._fetcher = fetcher
        self._name_service = name_service
        self._owner = owner
        self._results = owner.graph.results
        self._copies = registry.store.copies

    # What refs stand for.

    def subject(self, id: bytes) -> Result | Record:
        subject = self._results.get(id) or self._registry.records.get(id)
        if subject is None:
            raise ObjectNotFoundError(
                f"object {public_id(id)} was freed: keep a ref or a name for as long as you need it"
            )
        return subject

    def ref(self, subject: Result | Record) -> None:
        if isinstance(subject, Result):
            self._owner.graph.ref(subject)
        else:
            self._registry.ref(subject)

    def unref(self, subject: Result | Record) -> None:
        if isinstance(subject, Result):
            self._owner.graph.unref(subject)
        else:
            self._registry.unref(subject)

    def local_copy(self, key: bytes | str, *, reads: bool = False) -> Copy | None:
        """This node's copy, if it has one just now. ``reads`` says that its bytes are about to be handed out."""
        if isinstance(key, str):
            version = self._name_service.table.resolve(key)
            return None if version is None else self._copies.get(version.descriptor.id)
        result = self._results.get(key)
        if result is None or result.record is None:
            return self._copies.get(key)
        copy = self._copies.get(result.record.descriptor.id)
        if reads and copy is not None and copy.in_memory:
            result.uses += 1
        return copy

    # Results that are still being made.

    def watch(self, result: Result, watcher: Watcher) -> None:
        """Until ``unwatch``, the result has a ref, and ``watcher`` is called whenever its task ends."""
        self.ref(result)
        result.watchers += (watcher,)

    def unwatch(self, result: Result, watcher: Watcher) -> None:
        result.watchers = tuple([other for other in result.watchers if other is not watcher])
        self.unref(result)

    async def wait_for_task(self, result: Result) -> None:
        ended = trio.Event()

        def on_end(result: Result) -> None:
            ended.set()

        self.watch(result, on_end)
        try:
            await ended.wait()
        finally:
            self.unwatch(result, on_end)

    async def _record_of(self, result: Result) -> Record:
        while True:
            if result.failure is not None:
                raise result.failure.exception()
            if not result.refs:
                raise ObjectNotFoundError(
                    f"the ref to {public_id(result.id)} was released while a call needed it"
                )
            record = result.record
            if record is None:
                await self.wait_for_task(result)
            elif self._fetcher.is_reachable(record) or not self._rebuild(result, record):
                return record

    def _rebuild(self, result: Result, record: Record) -> bool:
        """False if the result cannot be made again."""
        hopeful = self._owner.graph.lose(result, record)
        self._owner.dispatch()
        return hopeful

    # Using objects.

    async def using(
        self,
        keys: Sequence[bytes | str],
        action: Callable[[list[Record]], Awaitable[T]],
        *,
        wait: bool = False,
        reads: bool = True,
    ) -> T:
        """Run ``action`` on the objects, with a ref to each, and again if one of them is lost and replaced.

        ``wait`` waits for names to appear. ``reads`` says whether the action uses the objects' bytes.
        """
        damaged_reads = 0
        while True:
            refs = self._registry.refer()
            origins: list[_Origin] = []
            may_have_read = False
            try:
                await self._resolve_all(keys, refs, origins, wait=wait, reads=reads)
                try:
                    may_have_read = True
                    return await action(refs.records)
                except (ObjectLostError, PeerUnreachableError, CorruptObjectError) as error:
                    may_have_read = False
                    ids = [record.descriptor.id for record in refs.records]
                    if error._about not in ids:
                        raise
                    if isinstance(error, CorruptObjectError):
                        damaged_reads += 1
                        if damaged_reads < _DAMAGED_READS:
                            continue  # our own copy may have just been dropped, and a holder may have a good one
                    index = ids.index(error._about)
                    if not await self._is_replaced(keys[index], origins[index], refs.records[index]):
                        if isinstance(origins[index], Result) and isinstance(error, ObjectLostError):
                            raise _lost_result(keys[index], refs.records[index]) from None
                        raise
            finally:
                if reads and not may_have_read:
                    for origin in origins:
                        if isinstance(origin, Result):
                            origin.uses -= 1
                await refs.release_in_pages()

    async def _resolve_all(
        self,
        keys: Sequence[bytes | str],
        refs: RecordRefs,
        origins: list[_Origin],
        *,
        wait: bool,
        reads: bool,
    ) -> None:
        """Fills ``refs`` and ``origins`` as it goes, so that the caller can undo a part."""
        for key in keys:
            origin: _Origin = None
            if isinstance(key, str):
                origin = await self._name_service.resolve(key, wait=wait)
                record = self._name_service.record_of(origin)
            elif isinstance(subject := self.subject(key), Result):
                origin = subject
                record = await self._record_of(subject)
                if reads:
                    subject.uses += 1
            else:
                record = subject
            refs.extend((record,))
            origins.append(origin)
            if len(origins) % limits.PAGE_ITEMS == 0:
                await trio.lowlevel.checkpoint()
            # The name may move during a long transfer. A small object takes less time to fetch than to hold.
            if reads and isinstance(key, str) and record.descriptor.size >= limits.SMALL_BYTES:
                if record.descriptor.id not in self._copies:
                    await self._holds.confirm(record)

    async def _is_replaced(self, key: bytes | str, origin: _Origin, record: Record) -> bool:
        """``record`` could not be fetched. Returns whether its key leads, or will lead, to another object."""
        if isinstance(origin, Result):
            return self._rebuild(origin, record)
        if isinstance(origin, Version) and isinstance(key, str):
            return await self._name_service.is_stale(key, origin)
        return False


def _lost_result(key: bytes | str, record: Record) -> ObjectLostError:
    """The fetcher's advice, to put the object again, does not suit what a task made."""
    assert isinstance(key, bytes)
    where = f" (it was on {', '.join(map(repr, record.holders))})" if record.holders else ""
    return ObjectLostError(
        f"no live node has result {public_id(key)}{where}. It cannot be rebuilt, since an actor made it, its task "
        "has no retries left, or its lineage was dropped. Submit it again, and push it to outlive a node"
    )
