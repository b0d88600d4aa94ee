"""Versions of an array that are a training step apart, and what it costs to bring one to a node."""

import numpy as np

from trionode.limits import MiB

SIZE = 4 * MiB


def first_version(size=SIZE, seed=0):
    return np.random.default_rng(seed).integers(0, 1 << 16, size // 2, np.uint16)


def next_version(weights, seed=1, share=0.02):
    rng = np.random.default_rng(seed)
    changed = weights.copy()
    changed[rng.integers(0, len(weights), int(share * len(weights)))] += 1
    return changed


async def publish(node, weights, name="weights", **options):
    """The name alone keeps it."""
    (await node.put(weights, name=name, replace=True, **options)).release()


async def received(node):
    return (await node.statistics()).bytes_received


async def cost_of_get(node, weights, name="weights"):
    """Checks what the node gets, and returns the share of it that crossed a link."""
    before = await received(node)
    assert np.array_equal(await node.get(name), weights)
    return (await received(node) - before) / weights.nbytes


def spares(node):
    """The kinds of the node's bases and pieces."""
    store = node._parts.store
    return sorted(store.copies[id].descriptor.kind for id in store.spares)
