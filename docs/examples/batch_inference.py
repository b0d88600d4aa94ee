"""Batch inference: each actor loads the model once, and is given its next batch as it finishes one."""

import numpy as np
import trio

import trionode
from trionode.testing import open_cluster

FEATURES = 256
CLASSES = 100
BATCHES = 40


class Classifier:
    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights  # a view of the node's memory, which all its actors share

    def classify(self, batch: np.ndarray) -> np.ndarray:
        return (batch @ self.weights).argmax(axis=1)


async def main() -> None:
    random = np.random.default_rng(0)
    weights = random.standard_normal((FEATURES, CLASSES))
    batches = random.standard_normal((BATCHES, 100, FEATURES))
    unclaimed = iter(range(BATCHES))
    labels = {}

    async def serve(node: trionode.Node, model: trionode.Ref) -> None:
        classifier = await node.start_actor(Classifier, model)  # on a GPU: resources={"gpu": 1}
        for index in unclaimed:
            labels[index] = await node.get(await node.submit(classifier.classify, batches[index]))

    async with open_cluster(2, workers=1) as (node, _), trio.open_nursery() as nursery:
        model = await node.put(weights)
        for _ in range(2):
            nursery.start_soon(serve, node, model)

    assert np.array_equal([labels[index] for index in range(BATCHES)], (batches @ weights).argmax(axis=2))
    print(f"classified {BATCHES} batches")


trio.run(main)
