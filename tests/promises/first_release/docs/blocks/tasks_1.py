import numpy as np
import trio

import trionode


def split(array):
    return array[::2], array[1::2]


async def main():
    async with trionode.open_node(workers=2) as node:
        numbers = await node.put(np.arange(1_000_000))
        even, odd = await node.submit(split, numbers, returns=2)
        difference = await node.submit(lambda a, b: int((b - a).sum()), even, odd)
        print(await node.get(difference))  # 500000


trio.run(main)
