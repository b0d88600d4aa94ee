"""Tells a program that does not run on trio which module it wants."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar

import trio

T = TypeVar("T")


class TrioOnly(AbstractAsyncContextManager[T]):
    """Wraps what ``connect`` or ``open_node`` returns. It checks on entry, since it may be made before trio runs."""

    def __init__(self, function: str, opening: AbstractAsyncContextManager[T]) -> None:
        self._function = function
        self._opening = opening

    async def __aenter__(self) -> T:
        if not trio.lowlevel.in_trio_task():
            raise RuntimeError(self._advice())
        return await self._opening.__aenter__()

    async def __aexit__(self, *exception: Any) -> bool | None:
        return await self._opening.__aexit__(*exception)

    if not TYPE_CHECKING:  # A type checker must still reject a plain ``with``.

        def __enter__(self):
            raise TypeError(self._advice())

        def __exit__(self, *exception):
            """Python looks for this before it calls ``__enter__``."""

    def _advice(self) -> str:
        function = self._function
        return (
            f"trionode.{function} is for `async with` under trio: under asyncio use trionode.asyncio.{function}, "
            f"and with no event loop use trionode.blocking.{function}"
        )
