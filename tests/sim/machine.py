"""The processes: a server's machine or a script, each life of its node, and a client from elsewhere."""

from random import Random
from types import SimpleNamespace

import trio

from trionode.client.connect import run_client
from trionode.errors import TrionodeError
from trionode.node import check_options, run_node
from trionode.world import World

from .disk import Disk
from .network import Interface
from .runtime import PROCESS
from .threads import Threads
from .worker import Process

SECRET = "the secret of a simulated cluster"
PEER_TIMEOUT_S = 10


def host(index):
    return f"10.0.{index // 200}.{index % 200 + 1}"


class Machine:
    """Where a server runs, and runs again."""

    def __init__(self, network, index, rng, *, peers, durable=False, **options):
        self.network, self.name, self.host = network, f"n{index}", host(index)
        self.rng = Random(rng.getrandbits(64))
        self.disk = Disk(durable=durable)
        self.thread_s = 0.0  # the longest that a trip to a thread, and so to the disk, takes
        self.life = None
        self.lost = False
        self.settings = check_options(
            name=self.name,
            listen=self.host,
            peers=list(map(host, peers)),
            secret=SECRET,
            data_dir="simulated" if durable else None,
            server=True,
            **options,
        )

    @property
    def node(self):
        """The node, if it has started and is still running."""
        return self.life.node if self.life and not self.life.over else None


class Script:
    """Stands where a machine does, for a transient node: it has one life, a generated name and any port."""

    def __init__(self, network, host, rng, *, peers, drain=False):
        self.network = network
        self.name = None
        self.host = host
        self.rng = Random(rng.getrandbits(64))
        self.disk = Disk(durable=False)
        self.thread_s = 0.0
        self.lost = False
        self.settings = check_options(
            listen=f"{host}:0",
            peers=peers,
            secret=SECRET,
            memory=1_000_000,
            peer_timeout=PEER_TIMEOUT_S,
            drain=drain,
        )


class Life:
    """One process, from its start to its exit or crash."""

    def __init__(self, machine):
        machine.life = self
        self.machine = machine
        self.name = machine.name or "a script"
        self.disk = machine.disk
        self.node = self.nursery = self.error = None
        self.sessions = []
        self.workers = []
        self.warnings = []
        self.over = False  # it takes no more calls, and what they return no longer counts
        self.running = False  # it answers its peers, which it may do for a while after it is over
        self.draining = self.crashed = self.paused = self.was_paused = False
        self.started = trio.Event()
        self.ended = trio.Event()
        self._interface = Interface(machine.network, machine.host)
        self._scope = trio.CancelScope()
        self._threads = Threads(machine, self.disk)
        self._world = make_world(self._interface, machine.rng, self._threads)
        self._world.open_disk = lambda folder: self.disk
        self._world.make_launcher = self._make_launcher

    @property
    def services(self):
        return self.node._parts

    @property
    def incarnation(self):
        return self.services.cluster.me.member.incarnation

    async def run(self):
        PROCESS.set(self)
        async with trio.open_nursery() as self._processes:
            self._threads.nursery = self._processes
            try:
                with self._scope:
                    await self._run_node()
            except* TrionodeError as errors:
                self.error = repr(errors.exceptions[0])
            finally:
                self.over = True
                self.running = False
                self._interface.kill()
                self.started.set()
                self.ended.set()

    async def _run_node(self):
        async with run_node(self.machine.settings, self._world) as node, trio.open_nursery() as self.nursery:
            self.node = node
            self.name = node.name
            self.running = not self.over
            self.sessions.append(node)
            self.started.set()
            await trio.sleep_forever()

    def connect(self):
        """A client on this machine, which shares the node's fate."""
        settings = self.machine.settings
        return run_client(settings.listen[0], settings.secret, None, True, self._world)

    def leave(self):
        """The program comes to the end of its block."""
        self.over = True
        self.running = self.machine.settings.drain
        self.nursery.cancel_scope.cancel()

    def stop(self):
        self.over = True
        self.running = False
        self._scope.cancel()

    def crash(self, *, power_cut):
        """Nothing that the node does from here on is seen, on the network or on the disk."""
        self.crashed = True
        self._interface.kill()
        self.machine.disk = self.disk.after_crash(self.machine.rng, power_cut=power_cut)
        self.stop()

    def _make_launcher(self, segment, environment, background):
        def start(env, threads, devices, is_nested):
            self.workers.append(Process(segment, self.disk, self._processes))
            return self.workers[-1]

        return SimpleNamespace(start=start)


class Visitor:
    """A client on a machine of its own."""

    def __init__(self, network, host, rng):
        self.name = f"the client on {host}"
        self.host = host
        self.rng = Random(rng.getrandbits(64))
        self.thread_s = 0.0
        self.warnings = []
        self.interface = Interface(network, host)

    async def hold(self, server, inbox, task_status):
        """Keeps a ref and an inbox until it is cancelled. Starts with the object's id, or None if it failed."""
        PROCESS.set(self)
        settings = server.machine.settings
        world = make_world(self.interface, self.rng, Threads(self, Disk(durable=False)))
        ref = None
        try:
            async with (
                run_client(settings.listen[0], settings.secret, None, True, world) as client,
                client.open_inbox(inbox),
            ):
                ref = await client.put(b"held by a client")
                task_status.started(ref.id)
                await trio.sleep_forever()
        except TrionodeError:
            if ref is None:
                task_status.started(None)


def make_world(interface, rng, threads):
    return World(
        network=interface,
        random=rng,
        run_thread=threads.run_thread,
        run_pages=threads.run_thread,
        run_disk=threads.run_disk,
        shared_memory=False,
        unix_time=trio.current_time,
    )
