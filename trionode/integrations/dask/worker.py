"""What ``get`` runs on the workers. A result is in a list, because with ``returns`` even a small one stays there."""

from typing import Any

# Once collected, a shuffle's first object removes the folder, which other workers may be writing to by then.
_shuffle_stores: list[object] = []


def run_chain(chain: list[Any], values: list[Any], keys: list[Any]) -> list[Any]:
    result = chain[0](dict(zip(keys, values, strict=True)))
    for node in chain[1:]:
        result = node(dict.fromkeys(node.dependencies, result))
    return [result]


def make_shuffle_store(node: Any) -> list[Any]:
    store = node({})
    _shuffle_stores.append(store)
    return [store]


def remove_shuffle_store(store: Any) -> None:
    with store:
        pass
