"""Runs an ``async def`` task to its end, in an event loop of its own."""

from collections.abc import Callable
from contextlib import aclosing
from types import FrameType
from typing import Any

from .async_library import library_of


def run_coroutine(coroutine: Any) -> Any:
    results = []

    async def main() -> None:
        results.append(await coroutine)

    _run(main, coroutine.cr_frame)
    return results.pop()


def run_generator(generator: Any, most: int) -> list[Any]:
    """The values that an async generator yields, up to ``most``."""
    results = []

    async def main() -> None:
        async with aclosing(generator):
            async for result in generator:
                results.append(result)
                if len(results) == most:
                    break

    _run(main, generator.ag_frame)
    return results


def _run(main: Callable[[], Any], frame: FrameType) -> None:
    """``main`` returns nothing, since asyncio on Python 3.11 takes the ``repr`` of a result, however large."""
    # Each takes long to import, and most workers need neither.
    if library_of(frame) == "trio":
        import trio

        trio.run(main)
    else:
        import asyncio

        asyncio.run(main())
