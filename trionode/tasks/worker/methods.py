"""Finds the method that a call names on an actor's instance. The caller may never have seen its class."""

from collections.abc import Callable
from typing import Any

_LISTED_METHODS = 20


def find_method(instance: object, name: str) -> Callable[..., Any]:
    class_name = type(instance).__name__
    try:
        method: Callable[..., Any] = getattr(instance, name)
    except AttributeError as error:
        if error.name != name or error.obj is not instance or hasattr(type(instance), name):
            raise  # It comes from the user's own code, such as a property.
        raise AttributeError(
            f"{class_name!r} object has no attribute {name!r}. {_advice(instance, name)}"
        ) from None
    if not callable(method):
        raise TypeError(
            f"{class_name}.{name} is a value of type {type(method).__name__}, and only methods can be called "
            "through an actor: give the class a method that returns it"
        )
    return method


def _advice(instance: object, name: str) -> str:
    import difflib  # Few workers ever need it.

    cls = type(instance)
    # They are read from the class, so that no property runs.
    methods = [it for it in dir(cls) if not it.startswith("_") and callable(getattr(cls, it, None))]
    closest = difflib.get_close_matches(name, methods, n=_LISTED_METHODS, cutoff=0)
    listed = ", ".join(closest) or "none"
    if len(methods) > len(closest):
        listed += f" and {len(methods) - len(closest)} more"
    return f"Its methods are: {listed}. An actor keeps the class that it was started with"
