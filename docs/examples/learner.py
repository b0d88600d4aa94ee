"""A learner publishes weights. Each follower always loads the newest, and skips those that it missed.

A step changes few of the weights, so after its first version a follower is sent only what changed.
"""

import numpy as np
import trio

import trionode
from trionode.testing import open_cluster

STEPS = 20
WEIGHTS = 1_000_000
CHANGED = 20_000  # in each step


async def learn(node: trionode.Node) -> None:
    random = np.random.default_rng(0)
    weights = random.standard_normal(WEIGHTS, "f4")
    for step in range(1, STEPS + 1):
        weights[random.integers(0, WEIGHTS, CHANGED)] += 0.001
        model = {"step": step, "weights": weights, "sum": weights.sum()}
        await node.put(model, name="weights/latest", replace=True)
        await trio.sleep(0.02)  # the rest of a training step


async def follow(node: trionode.Node) -> None:
    async with node.watch("weights/latest") as versions:
        async for ref in versions:
            model = await node.get(ref)  # a view of the store, whatever the learner does next
            assert model["weights"].sum() == model["sum"]
            if model["step"] == STEPS:
                break
    counts = await node.statistics()
    print(
        f"{node.name} has step {STEPS}: "
        f"{counts.bytes_received / 1e6:.1f} MB received, {counts.bytes_saved / 1e6:.1f} MB saved"
    )


async def main() -> None:
    async with open_cluster(3) as (learner, *followers), trio.open_nursery() as nursery:
        for follower in followers:
            nursery.start_soon(follow, follower)
        await learn(learner)


trio.run(main)
