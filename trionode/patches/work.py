"""Runs the making and applying of patches, which nothing depends on: whole blocks can always be sent instead."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import trio

from .. import limits
from ..concurrency import Spawner
from ..errors import TrionodeError
from ..store.store import Store
from .readers import CopyReader

log = logging.getLogger("trionode")

T = TypeVar("T")


class PatchWork:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._running: dict[trio.CancelScope, trio.Event] = {}  # Each with the event of its end.
        # A disk that is stuck must not hold up the work on what is in memory.
        self._memory_threads = trio.CapacityLimiter(limits.PATCH_THREADS)
        self._disk_threads = trio.CapacityLimiter(limits.PATCH_THREADS)

    async def attempt(self, work: Callable[..., Awaitable[T]], *args: Any) -> T | None:
        """None if it failed, or had to give way."""
        return await self._run(self._enrol(), work, args)

    def start_soon(self, spawner: Spawner, work: Callable[..., Awaitable[object]], *args: Any) -> None:
        """An attempt in a task of its own. It may have pins already, so it can give way from now on."""
        spawner.start_soon(self._run, self._enrol(), work, args)

    def _enrol(self) -> trio.CancelScope:
        scope = trio.CancelScope()
        self._running[scope] = trio.Event()
        return scope

    async def _run(
        self, scope: trio.CancelScope, work: Callable[..., Awaitable[T]], args: tuple[Any, ...]
    ) -> T | None:
        with scope:
            try:
                return await work(*args)
            except (TrionodeError, OSError) as error:
                log.debug("giving up a patch: %s", str(error))
            except Exception:
                log.exception("giving up a patch after an internal error")
            finally:
                self._running.pop(scope).set()
        return None

    async def run_codec(self, readers: Iterable[CopyReader], work: Callable[..., T], *args: Any) -> T:
        """Run in a thread. If that reads a disk which is stuck, it is left behind, and may still write later."""
        if all(reader.is_in_memory for reader in readers):
            async with self._memory_threads:
                return await self._store.run_thread(work, *args)
        calls = self._store.disk_writer.calls
        async with self._disk_threads:
            calls.check_not_stuck()
            return await calls.read(work, *args)

    async def give_way(self) -> bool:
        """The store is full. End all of it, so that its bases and pieces can be evicted. False if there was none."""
        running = dict(self._running)
        for scope in running:
            scope.cancel()
        for ended in running.values():
            await ended.wait()
        return bool(running)
