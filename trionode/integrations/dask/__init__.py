"""Dask on trionode, and trionode on Dask.

``get`` runs a collection's graph on trionode's workers. ``TrionodePlugin`` and ``get_session`` put a trionode
cluster on the machines of a ``distributed`` one.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .plugin import TrionodePlugin, get_session
    from .scheduler import get

__all__ = ["TrionodePlugin", "get", "get_session"]

# Each is imported on first use. ``get`` does not need distributed, and a machine's node needs no Dask at all.
_LAZY_MODULES = {"TrionodePlugin": "plugin", "get": "scheduler", "get_session": "plugin"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
