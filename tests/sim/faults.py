"""What goes wrong. Each fault ends by itself, except the loss of a machine."""

import math
from collections import Counter

import trio

from trionode.wire.objects import public_id

from .disk import FULL, NEARLY_FULL, READ_ONLY
from .ledger import Violation, require
from .machine import PEER_TIMEOUT_S
from .runtime import Pause

# Once one of these has struck, a node may take a running one for dead, and promises among them are weaker.
LINK_FAULTS = {"reset", "flaky", "flip", "stall", "partition", "pause", "reject"}
DISK_FAULTS = {"fill_disk", "protect_disk", "stick_disk"}


class Faults:
    KINDS = (
        *("reset", "flaky", "flaky", "flip", "stall", "partition", "partition", "pause"),
        *("crash", "crash", "blackout", "drain", "loss", "rot", "kill_worker", "fill_disk", "slow_disk"),
        *("reject", "drain", "rolling_restart", "fill_disk", "protect_disk", "stick_disk"),
        *("script", "script", "script", "cron", "strangers", "vanishing_client"),
    )
    FORGET_KINDS = ("forget",)
    ALL_KINDS = (*KINDS, *FORGET_KINDS)
    # Each of the first three starts many nodes, which takes long. For the last, see ``forgetting.py``.
    _ONCE = ("cron", "strangers", "rolling_restart", "forget")
    _OF_GUESTS = ("script", "cron", "strangers", "vanishing_client")

    def __init__(self, sim):
        self._sim, self._rng, self._network = sim, sim.rng, sim.network

    async def run(self, kinds, count, seconds):
        async def later(delay_s, kind):
            await trio.sleep(delay_s)
            with trio.move_on_after(1):  # strike in the middle of something
                for _ in range(self._rng.randint(1, 12)):
                    await self._network.written.park()
            self._sim.links_hurt |= kind in LINK_FAULTS
            try:
                await getattr(self._sim.guests if kind in self._OF_GUESTS else self, kind)()
            except Violation as violation:
                self._sim.fail(str(violation))

        async with trio.open_nursery() as nursery:
            chosen = []
            for kind in self._rng.choices(kinds, k=count):
                if kind not in self._ONCE or kind not in chosen:
                    chosen.append(kind)
                    nursery.start_soon(later, self._sim.moment(seconds), kind)
        for pipe in self._network.pipes:
            pipe.reset_after = pipe.flip_after = math.inf

    def _duration(self):
        """Unnoticed, long enough for suspicion, for calls to fail or, seldom, for holds to end."""
        return self._rng.choice([*[0.05, 0.5, 3, 7, 14] * 5, 45]) * self._rng.uniform(0.6, 1.2)

    def _life(self):
        lives = [life for life in self._sim.servers() if not life.paused]
        return self._rng.choice(lives) if lives else None

    def _pipes(self):
        """Some directions of links between nodes."""
        pipes = [pipe for pipe in self._network.pipes if pipe.route[0] != pipe.route[1]]
        return self._rng.sample(pipes, min(len(pipes), self._rng.randint(1, 4)))

    def _offset(self):
        return self._rng.randrange(self._rng.choice([100, 1000, 10_000]))

    async def reset(self):
        for pipe in self._pipes() if self._rng.random() < 0.9 else list(self._network.pipes):
            pipe.reset_after = self._offset()
            self._sim.note(f"fault: reset {pipe.route} after {pipe.reset_after} bytes")
        await trio.sleep(2)

    async def flaky(self):
        """For a while, no link between nodes lasts long."""
        network, longest = self._network, self._rng.choice([1000, 3000])
        self._sim.note(f"fault: reset every link within {longest} bytes")
        network.lifetime = lambda route: self._rng.randrange(longest) if route[0] != route[1] else math.inf
        for pipe in network.pipes:
            pipe.reset_after = network.lifetime(pipe.route)
        await trio.sleep(self._rng.choice([0.05, 0.2, 0.6]))
        network.lifetime = lambda route: math.inf

    async def flip(self):
        self._sim.flipped = True
        for pipe in self._pipes():
            pipe.flip_after = self._offset()
            self._sim.note(f"fault: flip {pipe.route} after {pipe.flip_after} bytes")
        await trio.sleep(2)

    async def stall(self):
        until = trio.current_time() + self._duration()
        for pipe in self._pipes():
            pipe.stalled_until = until
            self._sim.note(f"fault: stall {pipe.route} until {until:.3f}")
        await trio.sleep_until(until)

    async def partition(self):
        await self._block(self._cut(), self._duration())

    async def reject(self):
        """A firewall resets the links on some routes, and refuses new ones."""
        routes = self._cut()
        seconds = self._duration()
        self._sim.note(f"fault: reject {routes} for {seconds:.3f} s")
        self._network.rejected += Counter(routes)
        for pipe in self._network.pipes:
            if pipe.route in routes:
                pipe.end()
                pipe.back.end()
        await trio.sleep(seconds)
        self._network.rejected -= Counter(routes)

    def _cut(self):
        """One route or all that cross a line through the cluster, in one direction or both."""
        hosts = [machine.host for machine in self._sim.machines]
        if self._sim.guests.scripts:
            hosts.append(self._sim.guests.laptop)
        self._rng.shuffle(hosts)
        cut = self._rng.randrange(1, len(hosts))
        routes = [(a, b) for a in hosts[:cut] for b in hosts[cut:]]
        routes = routes[: self._rng.choice([1, len(routes)])]
        return routes + [(b, a) for a, b in routes] * self._rng.randrange(2)

    async def _block(self, routes, seconds):
        self._sim.note(f"fault: block {routes} for {seconds:.3f} s")
        self._network.block(routes)
        await trio.sleep(seconds)
        self._network.unblock(routes)

    async def pause(self):
        if life := self._life():
            seconds = self._duration()
            self._sim.note(f"fault: pause {life.name} for {seconds:.3f} s")
            life.paused = life.was_paused = True
            with Pause(life):
                await trio.sleep(seconds)
            life.paused = False

    async def crash(self, life=None, *, rot=False):
        if not (life := life or self._life()) or life.over:
            return
        power_cut, machine = self._rng.random() < 0.5, life.machine
        self._sim.note(f"fault: crash {life.name}{', by a power cut' * power_cut}")
        routes = []
        if power_cut:  # nothing tells the others until it is back
            routes = self._sim.cut_power(machine.host)
        else:
            self._sim.kill(life, power_cut=False)
        if rot:
            self._sim.losses.rotted |= set(map(public_id, machine.disk.rot(self._rng)))
        await trio.sleep(self._duration())
        self._network.unblock(routes)
        await self._sim.boot(machine)

    async def rot(self):
        await self.crash(rot=True)

    async def forget(self):
        """A user has a server forgotten, just as it crashes, is lost or is cut off, or while it is well."""
        sim = self._sim
        life = self._life()
        if life is None:
            return
        trouble = self._rng.choice([self.crash, self.loss, self.loss, self._cut_off])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trouble, life)
            await trio.sleep(sim.moment(0))
            callers = [other for other in sim.servers() if other.machine is not life.machine]
            if callers:
                await sim.workload.finish(self._rng.choice(callers), "forget", life)

    async def _cut_off(self, life):
        """For about as long as ``forget`` waits to hear from it."""
        self._sim.links_hurt = True
        others = [machine.host for machine in self._sim.machines if machine is not life.machine]
        routes = [(life.machine.host, other) for other in others]
        routes += [(other, life.machine.host) for other in others]
        await self._block(routes, self._rng.uniform(0.5, 2.5) * PEER_TIMEOUT_S)

    async def loss(self, life=None):
        """A machine goes for good, with or without a word."""
        sim = self._sim
        if not sim.can_lose_one:
            return
        life = life or self._life()
        if life is not None and not life.over:
            sim.note(f"fault: lose {life.name} for good")
            sim.can_lose_one = False
            life.machine.lost = True
            if self._rng.random() < 0.6:
                sim.cut_power(life.machine.host)
            else:
                sim.kill(life, power_cut=False)

    async def blackout(self):
        async with trio.open_nursery() as nursery:
            for life in self._sim.servers():
                nursery.start_soon(self.crash, life)

    async def drain(self):
        await self._drain_and_restart(self._life(), self._duration())

    async def rolling_restart(self):
        for machine in self._sim.machines:
            await self._drain_and_restart(machine.life, self._rng.choice([0.05, 0.5]))

    async def _drain_and_restart(self, life, down_s):
        if life not in self._sim.servers() or life.paused or life.draining:
            return
        sim = self._sim
        sim.note(f"fault: drain {life.name}")
        drain = sim.losses.begin_drain(life)

        async def drain_and_exit():
            await sim.in_time(life.node.drain())
            if not life.over:
                sim.note(f"{life.name} has drained")
                sim.losses.on_gone(life, sim.on_leaving(life), drain)
                life.stop()

        sim.spawn(life, drain_and_exit)
        await life.ended.wait()
        if not life.crashed:  # or else that fault restarts it
            life.machine.disk = life.disk.after_crash(self._rng, power_cut=self._rng.random() < 0.3)
            await trio.sleep(down_s)
            await sim.boot(life.machine)

    async def kill_worker(self):
        if (life := self._life()) and life.workers:
            self._sim.note(f"fault: kill a worker of {life.name}")
            self._rng.choice(life.workers[-2:]).kill()

    async def fill_disk(self):
        await self._refuse_writes(self._rng.choice([NEARLY_FULL, FULL]))

    async def protect_disk(self):
        await self._refuse_writes(READ_ONLY)

    async def _refuse_writes(self, trouble):
        if life := self._life():
            self._sim.note(f"fault: the disk of {life.name} is {trouble}")
            self._sim.disks_hurt = life.disk.has_failed = True
            life.disk.troubles.append(trouble)
            await trio.sleep(self._duration())
            life.disk.troubles.remove(trouble)
            self._sim.note(f"the disk of {life.name} is no longer {trouble}")

    async def stick_disk(self):
        life = self._life()
        now = trio.current_time()
        if life is None or life.disk.stuck_until > now:
            return
        disk = life.disk
        until = now + self._rng.choice([0.3, 1.6, 1.6, 4]) * PEER_TIMEOUT_S
        self._sim.note(f"fault: the disk of {life.name} is stuck until {until:.3f}")
        self._sim.disks_hurt = disk.has_failed = True
        disk.stuck_until = until
        disk.stuck_at = None
        await trio.sleep_until(until)
        if (
            disk.stuck_at
            and until - disk.stuck_at > 1.5 * PEER_TIMEOUT_S
            and not (life.over or life.was_paused)
        ):
            warned = any("disk" in warning for warning in life.warnings)
            require(warned, f"silent stall: {life.name} never said that its disk was stuck")

    async def slow_disk(self):
        machine = self._rng.choice(self._sim.machines)
        self._sim.note(f"fault: slow the disk of {machine.name}")
        machine.thread_s += 0.5
        await trio.sleep(self._duration())
        machine.thread_s = max(0.0, machine.thread_s - 0.5)
