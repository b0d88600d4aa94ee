import numpy as np
import trio

import trionode


async def main():
    async with trionode.connect() as session:  # or be a node yourself: open_node(peers=["b:7470"])
        ref = await session.put(np.ones(10_000_000), name="weights/latest", replace=True)
        await session.broadcast(ref)
        left, right = await session.submit(np.split, ref, 2, returns=2)  # runs where the data is
        print(await session.get(await session.submit(np.dot, left, right)))


trio.run(main)
