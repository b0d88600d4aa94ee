"""Maps, shuffles and reduces on two nodes with workers. Only the answers come to the driver."""

import numpy as np

import trionode.blocking

SECRET = "only for this example"
PARTS = 4


def generate(seed):
    numbers = np.random.default_rng(seed).integers(0, 1000, 500_000)
    return [numbers[numbers % PARTS == part] for part in range(PARTS)]


def count_distinct(blocks):
    return len(np.unique(np.concatenate(blocks)))


with (
    trionode.blocking.open_node(secret=SECRET) as driver,
    trionode.blocking.open_node(secret=SECRET, peers=[driver.address], workers=1),
    trionode.blocking.open_node(secret=SECRET, peers=[driver.address], workers=1),
):
    mapped = [driver.submit(generate, seed, returns=PARTS) for seed in range(8)]
    counts = [driver.submit(count_distinct, [blocks[part] for blocks in mapped]) for part in range(PARTS)]
    distinct = sum(driver.get_many(counts))
    assert distinct == 1000
    print(f"{distinct} distinct numbers; the driver fetched {driver.statistics().bytes_received} bytes")
