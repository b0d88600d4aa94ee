"""Tells a caller of ``submit(fn, x=1)`` that the function's own keyword arguments go in ``kwargs``."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def suggests_kwargs(method: F) -> F:
    """A decorator, since a ``**`` parameter in the method's signature would say that such a call is welcome."""
    parameters = inspect.signature(method).parameters.values()
    known = {parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL}
    options = ", ".join(
        parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
    )

    def check(keywords: dict[str, Any]) -> None:
        for name in keywords:
            if name not in known:
                raise TypeError(
                    f"{method.__name__} has no option {name!r}: to pass that on to your own code, "
                    f"write kwargs={{{name!r}: ...}}. The options are {options}"
                )

    def call(*args: Any, **keywords: Any) -> Any:
        if keywords:
            check(keywords)
        return method(*args, **keywords)

    async def call_async(*args: Any, **keywords: Any) -> Any:
        if keywords:
            check(keywords)
        return await method(*args, **keywords)

    wrapper = call_async if inspect.iscoroutinefunction(method) else call
    return cast(F, functools.wraps(method)(wrapper))
