"""A learner publishes weights. Each follower always loads the newest, and skips those that it missed."""

import numpy as np
import trio

import trionode
from trionode.testing import open_cluster

STEPS = 20


async def learn(node: trionode.Node) -> None:
    weights = np.zeros(1_000_000, "f4")
    for step in range(1, STEPS + 1):
        weights += 1
        await node.put({"step": step, "weights": weights}, name="weights/latest", replace=True)


async def follow(node: trionode.Node) -> None:
    async with node.watch("weights/latest") as versions:
        async for ref in versions:
            model = await node.get(ref)  # a view of the store, whatever the learner does next
            assert (model["weights"] == model["step"]).all()
            if model["step"] == STEPS:
                print(f"{node.name} has step {STEPS}")
                return


async def main() -> None:
    async with open_cluster(3) as (learner, *followers), trio.open_nursery() as nursery:
        for follower in followers:
            nursery.start_soon(follow, follower)
        await learn(learner)


trio.run(main)
