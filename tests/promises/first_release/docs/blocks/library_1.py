import numpy as np
import trio

import trionode


async def main():
    async with trionode.open_node(name="a") as a, trionode.open_node(name="b", peers=[a.address]) as b:
        ref = await a.put({"weights": np.ones((1000, 1000)), "step": 7}, name="model")
        model = await b.get("model")  # fetched, and cached at b
        assert model["step"] == 7 and not model["weights"].flags.writeable

        await a.push(ref, "b", progress=print)  # now kept at b: it may spill, and is never evicted
        assert (await a.stat("model")).holders == ("a", "b")


trio.run(main)
