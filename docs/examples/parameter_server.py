"""A parameter server: an actor has the weights, and tasks compute gradients where their shards are.

The driver passes only refs, so weights and gradients go straight from worker to worker.
"""

import numpy as np
import trio

from trionode.testing import open_cluster

FEATURES = 20
STEPS = 30
RATE = 0.5


class ParameterServer:
    def __init__(self) -> None:
        self.weights = np.zeros(FEATURES)

    def current(self) -> np.ndarray:
        return self.weights

    def apply(self, gradients: list[np.ndarray]) -> np.ndarray:
        self.weights -= RATE * np.mean(gradients, axis=0)
        return self.weights


def gradient(weights: np.ndarray, shard: dict[str, np.ndarray]) -> np.ndarray:
    errors = shard["x"] @ weights - shard["y"]
    return shard["x"].T @ errors / len(errors)


async def main() -> None:
    random = np.random.default_rng(0)
    truth = random.standard_normal(FEATURES)
    async with open_cluster(2, workers=1) as nodes:
        shards = []
        for node in nodes:
            x = random.standard_normal((1000, FEATURES))
            shards.append(await node.put({"x": x, "y": x @ truth}))

        driver = nodes[0]
        server = await driver.start_actor(ParameterServer)
        weights = await driver.submit(server.current)
        for _ in range(STEPS):
            gradients = [await driver.submit(gradient, weights, shard) for shard in shards]
            weights = await driver.submit(server.apply, gradients)

        error = np.abs(await driver.get(weights) - truth).max()
        assert error < 1e-4
        print(f"after {STEPS} steps, every weight is within {error:.0e} of the truth")


trio.run(main)
