"""The driver's own clients: for each server, one that writes its names and one that reads those of all."""

from contextlib import suppress

import numpy as np
import trio

import trionode
from trionode.wire.client_messages import RollBack, RolledBack

from .arrays import VERSIONS, check, halves, make
from .promises import KEEP
from .scenario import EXPECTED, HANG_S

PATCHED = "follow, on a server that has had a patch"  # A key of the counts.
_PLAIN_NAMES = 12


def names_of(server):
    """All that its writer uses. The versions of ``model`` differ a little, and ``kept`` has a history."""
    return [f"{server.name}/{last}" for last in [*range(_PLAIN_NAMES), "model", "kept"]]


class Work:
    """The two clients of one server, for one quarter."""

    def __init__(self, server, servers, promises, rng, counts):
        self._server = server
        self._servers = servers
        self._promises = promises
        self._rng = rng
        self._counts = counts
        self._model_seed = None  # That of its latest version.

    async def run(self, deadline):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._repeat, [self.write, self.hold, self.revise, self.keep], deadline)
            nursery.start_soon(self._repeat, [self.get, self.push, self.task, self.follow], deadline)

    async def _repeat(self, actions, deadline):
        while trio.current_time() < deadline:
            with suppress(trionode.PeerUnreachableError, trionode.ClosedError):
                async with trionode.connect(self._server.address) as client:
                    while trio.current_time() < deadline:
                        await self._act(self._rng.choice(actions), client)
            await trio.sleep(0.5)

    async def _act(self, action, client):
        with trio.move_on_after(HANG_S) as patience:
            try:
                await action(client)
                self._counts[action.__name__] += 1
            except EXPECTED as error:
                self._counts[f"failed with {type(error).__name__}"] += 1
                await client.peers()  # This raises if it was the host that failed.
        assert not patience.cancelled_caught, f"{action.__name__} hangs on {self._server.name}"
        await trio.sleep(self._rng.uniform(0, 0.2))

    def _plain_name(self, server):
        return f"{server.name}/{self._rng.randrange(_PLAIN_NAMES)}"

    def _some_servers(self, count):
        return [server.name for server in self._rng.sample(self._servers, count)]

    # The writer.

    async def write(self, client):
        seed = None if self._rng.random() < 0.15 else self._rng.getrandbits(40)
        await self._change(client, self._plain_name(self._server), seed)

    async def _change(self, client, name, seed):
        self._promises.possible[name].append(seed)
        if seed is None:
            await client.delete(name)
        else:
            await client.put(make(seed), name=name, replace=True, copies=self._rng.choice([1, 2]))
        self._promises.possible[name] = [seed]

    async def hold(self, client):
        ref = await client.lookup(self._plain_name(self._rng.choice(self._servers)))
        view = await client.get(ref)
        await self.write(client)
        assert check(view) == check(await client.get(ref))

    async def revise(self, client):
        name = f"{self._server.name}/model"
        if self._model_seed is None or self._rng.random() < 0.05:
            self._model_seed = VERSIONS + (self._rng.getrandbits(20) << 20)
        self._model_seed += 1
        await self._change(client, name, self._model_seed)
        if self._rng.random() < 0.3:
            await client.push(name, self._some_servers(2))
        elif self._rng.random() < 0.05:
            await self._change(client, name, None)

    async def keep(self, client):
        """Put a version, or roll back to the one before."""
        name = f"{self._server.name}/kept"
        recent = self._promises.recent[name]
        can_roll_back = len(recent) > 1
        recent[:] = [None, *recent][:KEEP]
        if can_roll_back and self._rng.random() < 0.25:
            seed = (await client._ask(RollBack(name, None), RolledBack)).info.metadata["seed"]
        else:
            seed = self._rng.getrandbits(40)
            copies = self._rng.choice([1, 2])
            metadata = {"seed": seed}
            await client.put(make(seed), name=name, replace=True, copies=copies, keep=KEEP, metadata=metadata)
        recent[0] = seed

    # The reader.

    async def get(self, client):
        check(await client.get(self._plain_name(self._rng.choice(self._servers))))

    async def push(self, client):
        data = make(self._rng.getrandbits(40)).tobytes()
        refs = await client.put_many([data, *range(50)])
        await client.push(refs, self._some_servers(3))
        offset = self._rng.randrange(len(data))
        assert await client.read(refs[0], offset, 5000) == data[offset : offset + 5000]

    async def task(self, client):
        seed = self._rng.getrandbits(40)
        parts = await client.submit(halves, await client.submit(make, seed), returns=2)
        whole = await client.submit(np.concatenate, parts, on=self._rng.choice([None, self._server.name]))
        assert check(await client.get(whole)) == seed

    async def follow(self, client):
        """Each server follows two models, and misses many of their versions."""
        writer = self._servers[self._servers.index(self._server) - self._rng.choice([1, 2])]
        name = f"{writer.name}/model"
        way = self._rng.choice(["get", "get", "watch", "task"])
        if way == "get":
            check(await client.get(name))
        elif way == "watch":
            with trio.move_on_after(1):
                async with client.watch(name) as versions:
                    async for ref in versions:
                        check(await client.get(ref))
        else:
            result = await client.submit(check, await client.lookup(name), on=self._server.name)
            assert await client.get(result) >= VERSIONS
        if (await client.statistics()).bytes_saved:
            self._counts[PATCHED] += 1
