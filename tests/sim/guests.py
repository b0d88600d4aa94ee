"""The processes that come and go: scripts, the nodes of another cluster, and clients on other machines."""

import contextlib
from itertools import count

import trio

import trionode

from . import insides
from .ledger import require
from .machine import PEER_TIMEOUT_S, Life, Script, Visitor, host
from .runtime import Pause

SPARE_HOSTS = [host(index) for index in range(20, 40)]  # machines with no server


class Guests:
    def __init__(self, sim):
        self.scripts = []  # every life of one, over or not
        self.goodbyes = []  # (a script, the servers that must have heard its goodbye)
        self._sim = sim
        self._rng = sim.rng
        self._spare_hosts = iter(SPARE_HOSTS)
        self.laptop = next(self._spare_hosts)  # where scripts run, if not beside a server
        self._numbers = count(1)

    # Scripts.

    async def script(self):
        """Joins, works beside the others for a while, and goes in one of four ways."""
        sim = self._sim
        ending = self._rng.choice(["leave", "drain", "kill", "vanish"])
        life = await self._join(drain=ending == "drain", on_laptop=ending == "vanish")
        for _ in range(self._rng.randint(1, 5)):
            if not life.over:
                sim.workload.start(life, self._rng.choice([*sim.calls, "put_named"]))
            await trio.sleep(sim.moment(0))
        await trio.sleep(self._rng.choice([0, 0.3, 3]))
        while life.paused:
            await trio.sleep(1)
        if life.over:
            return
        sim.note(f"{life.name} goes: {ending}")
        if ending == "kill":
            sim.kill(life, power_cut=False)
        elif ending == "vanish":
            self.laptop = next(self._spare_hosts)
            sim.cut_power(life.machine.host)
        else:
            await self._leave(life)

    async def cron(self):
        """One short script after another replaces the same name."""
        for _ in range(len(self._sim.machines) + 2):
            life = await self._join(drain=self._rng.random() < 0.5, on_laptop=False)
            if not life.over:
                await self._sim.workload.finish(life, "put_named", "latest", True)
            if not life.over:
                await self._leave(life)

    async def _join(self, *, drain, on_laptop):
        sim = self._sim
        hosts = [self.laptop] if on_laptop else [self.laptop, *(it.machine.host for it in sim.servers())]
        seeds = [machine.host for machine in sim.machines]
        if self._rng.random() < 0.5:
            seeds = [self._rng.choice([life.node.address for life in sim.lives()] or seeds)]
        life = Life(Script(sim.network, self._rng.choice(hosts), self._rng, peers=seeds, drain=drain))
        self.scripts.append(life)
        sim.note(f"a script starts on {life.machine.host}, with the seeds {seeds}")
        await sim.start(life)
        return life

    async def _leave(self, life):
        sim = self._sim
        servers = sim.servers_in_reach(life)
        drain = sim.losses.begin_drain(life) if life.machine.settings.drain else None
        copies = sim.on_leaving(life)
        life.leave()
        if drain is None:
            sim.losses.on_gone(life, copies)
        await sim.in_time(life.ended.wait())
        if not life.crashed:
            if drain is not None:
                sim.losses.on_gone(life, copies, drain)
            # On the slowest links, a goodbye may wait behind other bytes for longer than its node does.
            if not sim.links_hurt and sim.network.rate > 30e3:
                self.goodbyes.append((life, servers))

    # Another cluster, with the same secret.

    async def strangers(self):
        """Two nodes that know only of each other take the ports that our scripts have left."""
        sim = self._sim
        await self.script()
        where = self._rng.choice(self.scripts).machine.host
        first = await self._start_stranger(where, [])
        if first.over:
            return
        second = await self._start_stranger(where, [first.node.address])
        for turn in range(7):
            for life in first, second:
                if not life.over:
                    await self._check_apart(life, {first.name, second.name})
            if turn == 3:  # Now one of ours may get the port of the second's seed.
                first.stop()
                await first.ended.wait()
                await self.script()
            await trio.sleep(2)
        second.stop()
        sim.note("the strangers have gone")

    async def _start_stranger(self, where, seeds):
        # Whoever answers a seed's first dial is taken for that seed, and nothing could tell otherwise.
        while any(life in self.scripts for life in self._sim.joining()):
            await trio.sleep(0.5)
        life = Life(Script(self._sim.network, where, self._rng, peers=seeds))
        await self._sim.start(life, ours=False)
        return life

    async def _check_apart(self, life, their_names):
        with contextlib.suppress(trionode.ClosedError):
            peers = {peer.name for peer in await life.node.peers()}
            require(peers <= their_names, f"two clusters: the stranger {life.name} has met {sorted(peers)}")

    # A client on another machine.

    async def vanishing_client(self):
        """It has a ref and an inbox. A pause must cost it neither, and the death of its machine both."""
        sim = self._sim
        if not sim.servers():
            return
        server = self._rng.choice(sim.servers())
        visitor = Visitor(sim.network, next(self._spare_hosts), self._rng)
        inbox = f"jobs{next(self._numbers)}"
        async with trio.open_nursery() as nursery:
            id = await nursery.start(visitor.hold, server, inbox)
            if id is not None and self._rng.random() < 0.15:
                sim.note(f"the client on {visitor.host} pauses")
                with Pause(visitor):
                    await trio.sleep(4 * PEER_TIMEOUT_S)
                kept = server.over or sim.links_hurt or insides.keeps(server, id)
                require(kept, f"early free: {server.name} dropped a client that was only paused")
            sim.note(f"the client of {server.name} on {visitor.host} vanishes")
            visitor.interface.kill()
            sim.cut_power(visitor.host)
            nursery.cancel_scope.cancel()
        await trio.sleep(4 * PEER_TIMEOUT_S)
        if server.over or server.was_paused:
            return
        complaint = f"dead client: {server.name} still has its"
        require(id is None or not insides.keeps(server, id), f"{complaint} ref {id}")
        try:
            async with server.node.open_inbox(inbox):
                pass
        except trionode.NameTakenError:
            sim.fail(f"{complaint} inbox")
        except trionode.ClosedError:
            pass
