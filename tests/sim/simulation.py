"""One seed: a cluster, a workload under faults, and then the demand that it heals and leaves nothing behind."""

import logging
import traceback
from dataclasses import dataclass
from functools import partial
from itertools import count
from random import Random

import trio

import trionode

from . import checks, insides, runtime
from .actors import Actors
from .drops import Drops
from .ending import check_ending
from .faults import DISK_FAULTS, Faults
from .follower import Follower
from .forgetting import Forgetting
from .guests import SPARE_HOSTS, Guests
from .histories import Histories
from .ledger import Ledger, Violation, require
from .losses import Losses
from .machine import PEER_TIMEOUT_S, Life, Machine
from .names import Names
from .nesting import Nesting
from .network import Network
from .worker import PROGRAMS
from .workload import Workload

_HANG_S = 20 * PEER_TIMEOUT_S  # several faults in a row may each hold a call up
_SETTLE_S = 120

# Small, so that a few kilobytes have many blocks, fill windows, and need several pages.
LIMITS = {
    "BLOCK_BYTES": 1024,
    "SMALL_BYTES": 256,
    "RELAY_BYTES": 1024,
    "WINDOW_BYTES": 8192,
    "SMALL_WINDOW_BYTES": 1024,
    "DISK_WINDOW_BLOCKS": 3,
    "PAGE_ITEMS": 4,
    "HOLD_S": 40,
    "BUSY_BYTES": 256,
    "CALLS_AHEAD": 2,
    "WORKING_BYTES": 300,
    "WAITING_TASKS": 16,
}


@dataclass
class Report:
    seed: int
    failure: str | None
    trace: list[str]
    saved_bytes: int  # by patches


def simulate(seed, *, calls=None, faults=None, has_follower=False):
    """The seed chooses the kinds of call and of fault too, unless they are given."""
    sim = Simulation(seed, calls, faults, has_follower or (calls is None and seed % 5 == 2))
    try:
        with sim.drops.observing():
            runtime.run(seed, sim.run, sim.on_log, LIMITS)
    except Exception as error:
        sim.failure = sim.failure or "internal error: " + "".join(traceback.format_exception(error))
    saved_bytes = sum(life.services.traffic.saved_bytes for life in sim.processes if life.node)
    return Report(seed, sim.failure, sim.trace, saved_bytes)


def _worker_options(workers, index, has_nested):
    if has_nested and (workers or index == 0):
        return {"workers": workers or 1, "resources": {"gpu": 1}}
    return {"workers": workers}


class Simulation:
    def __init__(self, seed, calls, faults, has_follower):
        self.rng = rng = Random(seed)
        self.failure, self.trace = None, []
        self.network = Network(
            delay_s=rng.choice([0.0005, 0.005, 0.04]),
            rate=rng.choice([30e3, 300e3, 100e6]),
            buffer_bytes=rng.choice([300, 4096, 65536]),
        )
        # Each seed leaves out some kinds of call and of fault, so that the others meet more often.
        self.calls = rng.sample(Workload.KINDS, rng.randint(6, len(Workload.KINDS)))
        if seed % 2:
            self.calls += Workload.PATCH_KINDS
        if seed % 3 == 2:
            self.calls += Workload.HISTORY_KINDS
        if seed % 4 == 0:
            self.calls += Workload.NESTED_KINDS
        self.faults = rng.sample(Faults.KINDS, rng.choice([0, 1, 1, 2, 3, 5, 8]))
        if seed % 7 == 3:
            self.calls += Workload.DROP_KINDS
        if seed % 7 == 5 and self.faults:
            self.faults += Faults.FORGET_KINDS
        if calls:
            self.calls = calls
        if faults is not None:
            self.faults = faults
        self.calm = not self.faults
        # Then nothing but a stuck disk can keep a call waiting for long.
        self.brisk = set(self.faults) <= DISK_FAULTS and self.network.rate > 30e3
        self.cramped = rng.random() < 0.15  # a store may be full
        self.flipped = self.links_hurt = self.disks_hurt = False  # so far
        size, durable, everyone = rng.choice([2, 3, 3, 3, 4, 5]), rng.choice([0, 0.5, 1]), rng.random() < 0.5
        self.can_lose_one = everyone  # or the others might have no way to find each other
        has_nested = not set(self.calls).isdisjoint(Workload.NESTED_KINDS)
        self.machines = [
            Machine(
                self.network,
                index,
                rng,
                peers=range(size) if everyone else [(index - 1) % size],
                durable=rng.random() < durable,
                memory=rng.choice([4_000, 30_000, 1_000_000]),
                disk=rng.choice([10_000, 40_000]) if self.cramped else None,
                **_worker_options(rng.choice([0, 1, 2]), index, has_nested),
                peer_timeout=PEER_TIMEOUT_S,
            )
            for index in range(size)
        ]
        for machine in self.machines:
            machine.thread_s = rng.choice([0, 0.001, 0.02])
        self.processes = []  # every life of a node, of either cluster
        self._members = []  # those of ours that have joined
        self._moments = count()
        self.ledger = Ledger()
        self.names = Names(self)
        self.losses = Losses(self)
        self.histories = Histories(self)
        self.guests = Guests(self)
        self.actors = Actors(self)
        self.nesting = Nesting(self)
        self.drops = Drops(self)
        self.forgetting = Forgetting(self)
        self.workload = Workload(self)
        self.has_follower = has_follower
        self._follower = Follower(self, seed) if has_follower else None
        self._bursts = [rng.random() for _ in range(3)]
        self._haste = rng.choice([0.3, 1]) / (20 * self.network.delay_s + 1000 / self.network.rate)
        self._users = {}  # the scopes of inbox readers and clients
        self._scope = None

    # For the workload and the faults.

    def note(self, text):
        self.trace.append(f"{trio.current_time():9.4f} {text}")

    def fail(self, complaint):
        if self.failure is None:
            self.failure = complaint
            self.note(f"FAILED: {complaint}")
            self._scope.cancel()

    def moment(self, seconds):
        """Calls and faults come in the same few bursts, so that they collide."""
        return self.rng.choice(self._bursts) * seconds + self.rng.expovariate(self._haste)

    def now(self):
        """A position in the order of events."""
        return next(self._moments)

    def lives(self):
        """Our nodes that take calls."""
        return [life for life in self._members if not life.over]

    def running(self):
        """The same, and the scripts that are still draining."""
        return [life for life in self._members if life.running]

    def servers(self):
        return [life for life in self.lives() if life.machine.settings.server]

    def joining(self):
        """The nodes that may already take copies from others, though we cannot look into them yet."""
        return [life for life in self.processes if not life.started.is_set()]

    def servers_in_reach(self, life):
        """Those that ``life`` has no excuse for passing over. A server is in its own reach."""
        return [
            server
            for server in self.servers()
            if server is life
            or (not self.links_hurt and insides.is_linked(life, server) and insides.is_linked(server, life))
        ]

    def spawn(self, life, job, *args):
        """Run a task in a node's process, to be paused and killed with it."""
        token = runtime.PROCESS.set(life)
        life.nursery.start_soon(job, *args)
        runtime.PROCESS.reset(token)

    async def in_time(self, call):
        async def watch(task):
            await trio.sleep(_HANG_S)
            self._describe_tasks()
            self.fail(f"hang: {runtime.where(task)}")

        async def guard():
            with scope:
                await watch(task)

        scope, task = trio.CancelScope(), trio.lowlevel.current_task()
        self._nursery.start_soon(guard)
        try:
            return await call
        finally:
            scope.cancel()

    def explains(self, error):
        """Whether this seed's faults can account for an error. Lost refs are judged by the workload."""
        if isinstance(error, trionode.PushError):
            return all(map(self.explains, error.failures.values()))
        match error:
            case trionode.NameTakenError() | trionode.ObjectNotFoundError():
                return True
            case trionode.TaskError() | trionode.TaskCancelledError():
                return True
            case trionode.StoreFullError():
                return self.cramped or self.disks_hurt or self.losses.is_due_to_a_drop(error)
            case trionode.PeerUnreachableError() | trionode.ObjectLostError() | trionode.ClosedError():
                return not self.calm
            case trionode.WorkerCrashedError() | trionode.UnschedulableError():
                return not self.calm
            case trionode.CorruptObjectError():
                return bool(self.losses.rotted)
        return False

    def on_log(self, record):
        life, text = runtime.PROCESS.get(), record.getMessage()
        self.note(f"{life.name if life else ''} logs: {text}")
        if life and record.levelno >= logging.WARNING:
            life.warnings.append(text)
        if record.exc_info:
            self.fail(f"internal error: {text}\n{logging.Formatter().formatException(record.exc_info)}")
        elif text.startswith(("closing the link", "refused a connection")) and not self.flipped:
            self.fail(f"protocol error: {text}")
        elif ("is damaged" in text and not self.losses.rotted) or "in the data directory" in text:
            self.fail(f"damage: {text}")

    # Starts and exits.

    async def start(self, life, *, ours=True):
        self.processes.append(life)
        self._nursery.start_soon(life.run)
        await self.in_time(life.started.wait())
        if life.error is not None and not self.flipped:  # a damaged handshake looks like a wrong secret
            self.fail(f"cannot start: {life.name}: {life.error}")
        if not life.over:
            role = "up" if ours else "a stranger"
            self.note(f"{life.name} is {role} at {life.node.address}, as {life.incarnation:016x}")
            if ours:
                self._members.append(life)
                life.services.on_gone = partial(self._on_gone, life, life.services.on_gone)
                self.histories.observe(life)

    async def boot(self, machine):
        while True:
            self.note(f"{machine.name} starts")
            life = Life(machine)
            await self.start(life)
            if life.error is None:
                break
            await trio.sleep(1)
        if not life.over:
            self.spawn(life, self._use, self.workload.read_inbox, life)
            if self.rng.random() < 0.4:
                self.spawn(life, self._use, self._attach_client, life)

    def on_leaving(self, life):
        """Returns the copies that it has."""
        self.ledger.held = [held for held in self.ledger.held if held.life is not life]
        self.names.on_leaving(life)
        return self.losses.on_leaving(life)

    def kill(self, life, *, power_cut):
        if life in self.running():
            self.losses.on_gone(life, self.on_leaving(life))
        life.crash(power_cut=power_cut)

    def cut_power(self, host):
        """Every node there dies without a word. Returns the routes to unblock when the machine is back."""
        for life in self.processes:
            if life.machine.host == host and (life.running or not life.over):
                self.kill(life, power_cut=True)
        others = [machine.host for machine in self.machines] + SPARE_HOSTS
        routes = [route for other in others if other != host for route in [(host, other), (other, host)]]
        self.network.block(routes)
        return routes

    def _on_gone(self, life, real, peer):
        real(peer)
        if not life.over and any(other.incarnation == peer.member.incarnation for other in self.lives()):
            self.losses.expired = True
            if peer.silence_s < LIMITS["HOLD_S"] and not self.forgetting.may_end_holds_of(peer):
                self.fail(f"early free: {life.name} ended the holds of {peer.name}, which is running")

    def end_users(self):
        for scope in self._users:
            scope.cancel()

    async def _use(self, job, life):
        with trio.CancelScope() as scope:
            self._users[scope] = None
            await job(life)

    async def _attach_client(self, life):
        try:
            async with life.connect() as client:
                life.sessions.append(client)
                try:
                    while not client._host.link.closed:
                        await trio.sleep(1)
                finally:
                    life.sessions.remove(client)
                    self.ledger.held = [held for held in self.ledger.held if held.session is not client]
        except trionode.PeerUnreachableError:
            if self.calm:
                raise

    # The run.

    async def run(self):
        PROGRAMS.set(self.nesting.run)
        async with trio.open_nursery() as self._nursery:
            self._scope = self._nursery.cancel_scope
            trio.lowlevel.add_instrument(runtime.SpinGuard(lambda tasks: self.fail(f"spin: {tasks}")))
            try:
                await self._story()
            except Violation as violation:
                self._describe_tasks()
                self.fail(str(violation))
            finally:
                for life in self.processes:
                    life.stop()
            self._scope.cancel()

    async def _story(self):
        rng = self.rng
        for machine in self.machines:
            settings = machine.settings
            self.note(
                f"{machine.name} is {machine.host}: durable={machine.disk.durable}, "
                f"memory={settings.memory_bytes}, disk={settings.disk_bytes}, workers={settings.workers}"
            )
        async with trio.open_nursery() as nursery:
            for machine in self.machines:
                nursery.start_soon(self.boot, machine)
                await trio.sleep(rng.choice([0, 0, 0.1]))
        await self.until("no mesh", checks.unlinked)
        if self._follower is not None:
            await self._nursery.start(self._follower.run)

        seconds = rng.choice([0.5, 3, 9])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.workload.run, self.calls, rng.randint(15, 80), seconds)
            if self.faults:
                nursery.start_soon(Faults(self).run, self.faults, rng.randint(1, 8), seconds)
        self.note("the faults have ended")
        await trio.sleep(0.1)
        while self.workload.calls:
            await trio.sleep(0.5)

        if self._follower is not None:
            await self._follower.finish()
        await check_ending(self)
        self.note(f"clean, after {self.network.writes} writes of {self.network.sent_bytes.total()} bytes")

    async def until(self, complaint, check, seconds=_SETTLE_S):
        deadline, pause_s = trio.current_time() + seconds, 0.1
        while wrong := list(check(self)):
            require(trio.current_time() < deadline, f"{complaint}: {'; '.join(wrong)}")
            await trio.sleep(pause_s := min(2 * pause_s, 4))

    def _describe_tasks(self):
        for life in self.lives():
            for stack in runtime.stacks(life):
                self.note(f"{life.name} waits in {stack}")
