"""Random graphs in real workers, while workers are killed and nodes come and go."""

import random
import zlib

import pytest

import trionode
from tests.support import KiB, MiB
from tests.support.waiting import wait_empty
from tests.tasks.support import nodes


def mix(seed, sizes, inputs):
    seed = zlib.crc32(b"".join(inputs), seed)
    results = [random.Random(seed + at).randbytes(8) * size for at, size in enumerate(sizes)]
    return results if len(results) > 1 else results[0]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
async def test_the_results_are_those_of_running_in_order(seed):
    rng, live = random.Random(seed), []

    async def grow(count):
        for number in range(count):
            inputs = rng.choices(live, k=rng.randrange(4))
            sizes = rng.choices([1, 1, 10 * KiB], k=rng.choice([1, 1, 3]))
            returns = len(sizes) if len(sizes) > 1 else None
            made = await owner.submit(
                mix, number, sizes, [ref for ref, _ in inputs], returns=returns, retries=50
            )
            values = mix(number, sizes, [value for _, value in inputs])
            live.extend(zip(made, values, strict=True) if returns else [(made, values)])
            while len(live) > 40:
                live.pop(rng.randrange(len(live)))
            if rng.random() < 0.1:
                await owner.cancel(await owner.submit(len, rng.choice(live)[0]))
            if rng.random() < 0.05:
                ref, value = rng.choice(live)
                assert await owner.get(ref) == value

    async with nodes(0, 1, memory=4 * MiB) as (owner, steady):
        live.append((await owner.put(bytes(MiB)), bytes(MiB)))
        for _ in range(2):
            async with trionode.open_node(peers=[owner.address], workers=1) as passing:
                await grow(150)
                for worker in rng.choice([steady, passing])._parts.executor.pool.workers:
                    worker._process.kill()
                await grow(50)
        assert await owner.get_many([ref for ref, _ in live]) == [value for _, value in live]
        live.clear()
        await wait_empty(owner, steady)
