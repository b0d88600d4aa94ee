"""Turns a Dask graph into chains, each of which is one task: its inner results need no scheduling and no storing."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from dask._task_spec import Alias, DataNode, convert_legacy_graph
from dask.core import toposort

Chain = list[Any]  # Nodes of the graph. Each after the first needs only the one before it.


def find_chains(dsk: Any, wanted: list[Any]) -> dict[Any, Chain]:
    """All that ``wanted`` needs, by the key of each chain's last node."""
    graph = _needed(convert_legacy_graph(dsk if isinstance(dsk, Mapping) else dsk.__dask_graph__()), wanted)
    dependencies = {key: set(node.dependencies) for key, node in graph.items()}
    uses = Counter(key for keys in (wanted, *dependencies.values()) for key in keys)
    chains: dict[Any, Chain] = {}
    for key in toposort(graph, dependencies):
        chain = []
        if len(dependencies[key]) == 1:
            (before,) = dependencies[key]
            if uses[before] == 1 and is_computed(chains[before]):
                chain = chains.pop(before)
        chain.append(graph[key])
        chains[key] = chain
    return chains


def is_computed(chain: Chain) -> bool:
    """Any other is a lone value, or another name for one, and needs no worker."""
    return not isinstance(chain[0], Alias | DataNode)


def _needed(graph: dict[Any, Any], wanted: list[Any]) -> dict[Any, Any]:
    needed = {}
    to_visit = list(wanted)
    while to_visit:
        key = to_visit.pop()
        if key not in graph:
            raise KeyError(f"{key!r} is not a key of the graph")
        if key not in needed:
            needed[key] = graph[key]
            to_visit.extend(graph[key].dependencies)
    return needed
