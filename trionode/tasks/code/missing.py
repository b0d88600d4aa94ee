"""What to tell a submitter when a worker lacks a module."""

import os
import sys
from importlib.machinery import all_suffixes

from .entries import find_spec

# All that a worker can say, since it does not know what the submitter has.
INSTALL_IT = "Install it on the worker's machine"


def cure_for_missing(name: str, shipped_files: frozenset[str]) -> str:
    """Runs in the submitter, and imports nothing. ``shipped_files`` are those of its ``code=``."""
    package = name.partition(".")[0]
    place = _place_of(name)
    if place is None or package in sys.stdlib_module_names:
        return INSTALL_IT
    if place in shipped_files:
        return (
            f"code= has sent {place!r}, but not where {name!r} can be imported from: add {package!r} to code=, "
            "or extend sys.path before the session opens"
        )
    if _place_of(package) in shipped_files:
        return (
            f"code= has left out {place!r}, which a .gitignore lists or which is newer than this session: "
            f"open a session with {name!r} in code= too"
        )
    return f"{INSTALL_IT}, or send this program's copy by passing code=[{package!r}] to connect or open_node"


def _place_of(name: str) -> str | None:
    """The real path of the module's file on this machine, or of a namespace package's folder."""
    package, *parts = name.split(".")
    spec = find_spec(package)
    if spec is None:
        return None
    candidates = [] if parts or spec.origin is None else [spec.origin]
    for folder in spec.submodule_search_locations or ():
        path = os.path.join(folder, *parts)
        candidates += [os.path.join(path, "__init__.py"), *(path + suffix for suffix in all_suffixes()), path]
    return next((os.path.realpath(path) for path in candidates if os.path.exists(path)), None)
