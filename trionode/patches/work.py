"""Runs the making and applying of patches, which nothing depends on: whole blocks can always be sent instead."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

from ..errors import TrionodeError

log = logging.getLogger("trionode")

T = TypeVar("T")


class PatchWork:
    def __init__(self) -> None:
        self._running: dict[trio.CancelScope, trio.Event] = {}  # Each with the event of its end.

    async def attempt(self, work: Callable[..., Awaitable[T]], *args: Any) -> T | None:
        """None if it failed, or had to give way."""
        with trio.CancelScope() as scope:
            self._running[scope] = trio.Event()
            try:
                return await work(*args)
            except (TrionodeError, OSError) as error:
                log.debug("giving up a patch: %s", str(error))
            except Exception:
                log.exception("giving up a patch after an internal error")
            finally:
                self._running.pop(scope).set()
        return None

    async def give_way(self) -> bool:
        """The store is full. End all of it, so that its bases and pieces can be evicted. False if there was none."""
        running = dict(self._running)
        for scope in running:
            scope.cancel()
        for ended in running.values():
            await ended.wait()
        return bool(running)
