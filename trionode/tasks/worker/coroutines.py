"""Runs an ``async def`` task to its end."""

from collections.abc import Callable
from contextlib import aclosing
from types import FrameType
from typing import TYPE_CHECKING, Any

from .async_library import library_of

if TYPE_CHECKING:
    import asyncio


class EventLoops:
    """Each task has an event loop of its own. A worker has one of these, in its main thread."""

    def __init__(self) -> None:
        self._keeps_loop = False
        self._kept_loop: asyncio.Runner | None = None

    def keep_asyncio_loop(self) -> None:
        """For an actor, whose connections and queues belong to the loop that made them."""
        self._keeps_loop = True

    def run_coroutine(self, coroutine: Any) -> Any:
        results = []

        async def main() -> None:
            results.append(await coroutine)

        self._run(main, coroutine.cr_frame)
        return results.pop()

    def run_generator(self, generator: Any, most: int) -> list[Any]:
        """The values that an async generator yields, up to ``most``."""
        results = []

        async def main() -> None:
            async with aclosing(generator):
                async for result in generator:
                    results.append(result)
                    if len(results) == most:
                        break

        self._run(main, generator.ag_frame)
        return results

    def _run(self, main: Callable[[], Any], frame: FrameType) -> None:
        """``main`` returns nothing, since asyncio on Python 3.11 takes the ``repr`` of a result, however large."""
        # Each takes long to import, and most workers need neither.
        if library_of(frame) == "trio":
            import trio

            trio.run(main)
            return
        import asyncio

        if self._keeps_loop:
            self._kept_loop = self._kept_loop or asyncio.Runner()
            self._kept_loop.run(main())
        else:
            asyncio.run(main())
