"""Puts this node's kept copies of named objects into its data directory, if it has one."""

import logging
from collections.abc import Iterable

import trio

from .. import limits
from ..errors import StoreFullError
from ..mesh.peer import Timing
from ..store.copy import Copy
from ..wording import counted
from .registry import Registry

log = logging.getLogger("trionode")


class Saver:
    """Callers that must know wait for ``save``. Whatever they leave unsaved, ``run`` keeps trying.

    An object goes to disk before its name moves. In between, its copy is marked as awaiting a name, so that
    neither a restart nor a drain takes it for an object that nobody named.
    """

    def __init__(self, registry: Registry, timing: Timing) -> None:
        self._registry = registry
        self._timing = timing
        self._store = registry.store
        self._disk_writer = registry.store.disk_writer
        self._unsaved: dict[bytes, None] = {}
        self._work = trio.lowlevel.ParkingLot()

    def is_saved(self, id: bytes) -> bool:
        copy = self._store.copies.get(id)
        return self._disk_writer.disk.durable and copy is not None and copy.kept and copy.committed

    async def save(self, ids: Iterable[bytes]) -> None:
        """Return when our kept copies of these are on disk, or raise ``StoreFullError``."""
        if not self._disk_writer.disk.durable:
            return
        copies = [copy for copy in map(self._store.copies.get, ids) if copy is not None and copy.kept]
        unsaved = [copy for copy in copies if not copy.committed]
        try:
            if unsaved:
                await self._store.persist(unsaved)
            if unsaved or any(map(self._disk_writer.is_pending, copies)):
                await self._disk_writer.flush()
        except StoreFullError as error:
            raise StoreFullError(f"on node {self._registry.name!r}, {error}") from None
        finally:
            for copy in unsaved:
                self._save_later(copy)

    def await_name(self, copy: Copy) -> None:
        id = copy.descriptor.id
        if not self._registry.records[id].names and id not in self._disk_writer.marks.awaiting_name:
            self._disk_writer.marks.awaiting_name[id] = None
            self._disk_writer.record_again(copy)

    def on_named(self, copy: Copy) -> None:
        # Its row may go on saying otherwise: when a start finds the name too, the mark ends here again.
        self._disk_writer.marks.awaiting_name.pop(copy.descriptor.id, None)
        self._save_later(copy)

    def on_unnamed(self, id: bytes) -> None:
        """If a ref still keeps the copy, its row must not claim any more that a name is coming."""
        copy = self._store.copies.get(id)
        if copy is not None:
            self._disk_writer.record_again(copy)

    def mark_base(self, id: bytes, name: str | None) -> None:
        """Note the name whose base this copy would be after a restart, if any."""
        marks = self._disk_writer.marks.base_of
        if marks.get(id) == name:
            return
        if name is None:
            del marks[id]
        else:
            marks[id] = name
        copy = self._store.copies.get(id)
        if copy is not None:
            self._disk_writer.record_again(copy)

    def _save_later(self, copy: Copy) -> None:
        if self._disk_writer.disk.durable and not copy.committed:
            self._unsaved[copy.descriptor.id] = None
            self._work.unpark_all()

    async def run(self) -> None:
        failures = 0
        while True:
            while not self._unsaved:
                await self._work.park()
            await trio.sleep(min(self._timing.tick_s * 2**failures, limits.RETRY_MAX_S))
            named = [record.descriptor.id for record in self._registry.find(self._unsaved) if record.names]
            self._unsaved = {}
            problems = []
            for id in named:  # One at a time, so that a large one with no room does not stop the others.
                try:
                    await self.save([id])
                except StoreFullError as error:
                    problems.append(error.args[0])
            if problems and not failures:
                log.warning("cannot save %s yet: %s", counted(len(problems), "named object"), problems[0])
            failures = min(failures + 1, 10) if problems else 0
