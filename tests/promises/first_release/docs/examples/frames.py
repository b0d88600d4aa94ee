"""A camera pushes frames to a detector's inbox, and waits whenever the detector is four frames behind."""

import numpy as np
import trio

import trionode
from trionode.testing import open_cluster

FRAMES = 30


async def film(node: trionode.Node, detector: str) -> None:
    for number in range(FRAMES):
        frame = np.full((480, 640, 3), number, "u1")
        await node.push(await node.put(frame), detector, inbox="frames")


async def main() -> None:
    async with open_cluster(2) as (camera, detector), trio.open_nursery() as nursery:
        nursery.start_soon(film, camera, detector.name)
        async with detector.open_inbox("frames", buffer=4) as frames:
            for number in range(FRAMES):
                frame = await detector.get(await anext(frames))
                assert frame[0, 0, 0] == number
        print(f"{FRAMES} frames, each once and in order")


trio.run(main)
