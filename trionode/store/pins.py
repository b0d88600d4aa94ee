"""Pins are references, so the frames in a traceback hold room for as long as someone keeps the exception."""

import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

import trio

from ..errors import TrionodeError

P = ParamSpec("P")
T = TypeVar("T")


def unpin_on_error(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Expected errors leave ``function`` without its frames. A bug keeps its whole traceback."""

    @functools.wraps(function)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await function(*args, **kwargs)
        except (TrionodeError, OSError, trio.Cancelled) as error:
            del args, kwargs
            error.__traceback__ = error.__context__ = None
            if error.__cause__ is not None:
                error.__cause__.__traceback__ = None
            raise

    return wrapper
