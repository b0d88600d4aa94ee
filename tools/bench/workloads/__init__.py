"""The workloads, a file each. To add one, add a file with:

- a docstring, whose first line ``--list`` prints;
- ``measure(run)``, which yields rows: see ``bulk.py``;
- ``LIMIT_S``, if it may take more than five minutes.

Actors import the file too, so import Ray, Dask and the like only in the functions that need them.
"""

import pkgutil
from importlib import import_module
from types import ModuleType


def names() -> list[str]:
    return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name.replace('-', '_')}")


def summary(name: str) -> str:
    return load(name).__doc__.splitlines()[0]


def limit_s(name: str) -> int:
    return getattr(load(name), "LIMIT_S", 300)
