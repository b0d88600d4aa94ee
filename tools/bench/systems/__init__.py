"""The systems under test. Ray and Dask wear a ``Session``'s methods, so a workload is written once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from tools import netns
from tools.bench.actor import Actor
from tools.netns import Host


@contextmanager
def cluster(
    system: str, workers: Sequence[int], hosts: Sequence[Host] | None = None, **options: Any
) -> Iterator[list[Actor]]:
    """Linked nodes of "trionode", "ray" or "dask": one for each count of workers, on loopback or hosts."""
    netns.require_private()
    module = import_module(f"{__name__}.{system}_nodes")
    with module.cluster(workers, hosts or [None] * len(workers), **options) as nodes:
        yield nodes
