"""A node, and the order in which it starts and stops. ``wiring.py`` has its parts."""

import contextlib
import inspect
import logging
import os
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import trio

from .api.session import Session
from .api.submit import PYTHON
from .api.trio_only import TrioOnly
from .concurrency import Work, open_background
from .mesh.cluster import Cluster
from .mesh.peer import Timing
from .net.addresses import Address
from .net.auth.gate import Gate
from .net.stream import Listener
from .settings import Addresses, Settings
from .store.disk.calls import DiskCalls, DiskStuckError
from .store.disk.files import Disk
from .store.disk.writer import DiskWriter
from .tasks.code.entries import Code
from .wire.handshake import Identity
from .wire.peer_messages import Member
from .wiring import Parts
from .world import World

log = logging.getLogger("trionode")


class Node(Session):
    """A member of the cluster, with a store of its own and links to its peers. ``open_node`` makes one.

    Its objects last until it closes, unless it drains, has a data directory, or others keep copies.
    """

    name: str
    """Unique in the cluster."""
    address: str
    """What other nodes and clients dial."""

    def __init__(self, parts: Parts, settings: Settings, world: World, local_address: Address) -> None:
        super().__init__(parts.local_host, world.run_thread, settings.allow_pickle, settings.environment)
        self.name = parts.cluster.name
        self.address = parts.cluster.me.address
        self._parts = parts
        self._inspector = parts.inspector
        self._local_address = local_address  # what a process on this machine dials

    def __repr__(self) -> str:
        return f"<trionode.Node {self.name!r} at {self.address}>"

    async def drain(self) -> None:
        """Stop accepting objects, and hand over the named ones that would be left with too few copies.

        It gives up when it makes no progress, and logs what is lost. From now on, a put here raises.

        Raises:
            ClosedError: The node is closed.
        """
        await self.statistics()  # a checkpoint, and raises if the node is closed
        await self._parts.local_host.until_closed(self._parts.drain.run())


def open_node(
    *,
    name: str | None = None,
    listen: Addresses | None = None,
    advertise: Addresses | None = None,
    peers: Addresses = (),
    secret: str | bytes | None = None,
    tls: bool = False,
    memory: int | str | None = None,
    disk: int | str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    workers: int = 0,
    resources: Mapping[str, float] | None = None,
    peer_timeout: float = 30,
    allow_pickle: bool = True,
    drain: bool = False,
    delta: bool = True,
    code: Code | None = None,
    env: Mapping[str, str] | None = None,
) -> AbstractAsyncContextManager[Node]:
    """Run a node in this process.

    It is ready once each of ``peers`` has been tried and the names are in step. A peer that is down is
    logged, and retried in the background. For example::

        async with trionode.open_node(peers="head:7470") as node:
            print(await node.ls())

    An address is ``host``, ``host:port``, ``[v6]:port``, or a ``tcp://``, ``tls://``, ``ws://`` or ``wss://``
    URL. No port means 7470, and port 0 any free one. A size is a number of bytes, or text such as ``"2GiB"``.

    Args:
        name: Unique in the cluster. The default is the data directory's last, or a generated one.
        listen: One address or several. The default is a free port: on loopback, or on all interfaces if a
            peer or ``advertise`` is elsewhere.
        advertise: The address that others should dial, if not the first listener's. Port 0 means the
            listener's port.
        peers: The addresses of any nodes of the cluster. The rest are learned.
        secret: The cluster's secret, of at least 16 bytes. The default is ``$TRIONODE_SECRET``, then the file
            ``$TRIONODE_SECRET_FILE``, then ``$XDG_CONFIG_HOME/trionode/secret``.
        tls: Whether to encrypt every link, and refuse plain ones.
        memory: The budget for objects' bytes. The default is 30% of what is available, within cgroup limits.
        disk: The budget for spilled and durable objects. The default is 80% of what is free.
        data_dir: Where named objects live across restarts. Without it, objects spill to a private temporary
            folder.
        workers: How many processes run tasks. They need Linux.
        resources: What tasks may ask for, such as ``{"gpu": 1}``. By default there is a ``cpu`` for each worker.
        peer_timeout: Seconds of silence before the calls that need a peer fail.
        allow_pickle: If false, only bytes, arrays, plain data and paths can be put and got.
        drain: Whether to hand the named objects to other nodes before closing, as ``Node.drain`` does.
        delta: Whether to send and receive only what changed when a name is replaced. If false, this node makes
            no patches, asks for none and keeps no bases.
        code: Packages and modules, by import name, and folders. They go to the workers as they are now, with
            their data files, less what ``.gitignore`` lists. Tasks import from them, and run in the first folder.
        env: Environment variables for this session's tasks.

    Returns:
        A context manager that gives the ``Node``, and closes it when the block ends.

    Raises:
        ConfigError: An option cannot be used, the address or the data directory is in use, or another node
            has this name.
        AuthenticationError: A peer has another secret.
        ProtocolError: A peer uses another transport or protocol version, or is not trionode.
        LimitError: The name is too long, ``code`` or ``env`` is too large, or the cluster has too many nodes.
    """
    return TrioOnly("open_node", run_node(Settings(locals()), World()))


def check_options(*, server: bool = False, **options: Any) -> Settings:
    """The settings that ``open_node(**options)`` would run with, its defaults included."""
    call = inspect.signature(open_node).bind(**options)
    call.apply_defaults()
    return Settings(call.arguments, server=server)


@asynccontextmanager
async def run_node(settings: Settings, world: World, *, stoppable: bool = False) -> AsyncIterator[Node]:
    """With ``stoppable``, the caller promises to run ``serve_until_stopped``, and then to end its process."""
    await settings.environment.take_snapshot(world.run_thread)
    async with contextlib.AsyncExitStack() as stack:
        disk = await world.run_thread(world.open_disk, settings.data_dir)
        disk_calls = DiskCalls(world.run_disk, settings.peer_timeout_s)
        stack.push_async_callback(_shielded, _close_disk, disk, disk_calls)
        disk_writer = DiskWriter(disk, disk_calls)

        identity = _choose_identity(settings, disk, world)
        gate = Gate(
            world.network, settings.secret, identity, tls=settings.tls, random_bytes=world.random.randbytes
        )
        listeners = []
        for address in settings.listen:
            listeners.append(await gate.listen(address))
            stack.callback(listeners[-1].close)
        bound = [listener.address for listener in listeners]
        _warn_if_exposed(settings, bound)
        cluster = Cluster(_describe_member(settings, identity, bound), Timing(settings.peer_timeout_s))

        # With these, a task can connect to the node that it runs on.
        local_address = bound[0].from_here()
        environment = {"TRIONODE_NODE": str(local_address), "TRIONODE_SECRET": settings.secret.reveal()}
        parts = None
        started = False
        try:
            async with open_background() as background:
                parts = Parts(
                    cluster,
                    gate,
                    disk_writer,
                    settings.memory_bytes,
                    environment,
                    world,
                    background,
                    delta=settings.delta,
                    stoppable=stoppable,
                )
                try:
                    await _start(parts, settings, gate, listeners)
                    started = True
                    yield Node(parts, settings, world, local_address)
                finally:
                    await _shielded(_stop, parts, settings, started)
        finally:
            if parts is not None:
                await _shielded(_clean_up, parts, started)


async def serve_until_stopped(node: Node) -> None:
    """Returns when ``trionode stop`` has drained the node."""
    await node._parts.stopper.serve()


def _choose_identity(settings: Settings, disk: Disk, world: World) -> Identity:
    incarnation = world.random.getrandbits(64)
    machine = socket.gethostname().partition(".")[0][:40]
    name = settings.name or disk.node_name or f"{machine}-{incarnation >> 40:06x}"
    return Identity("node", name, incarnation)


def _warn_if_exposed(settings: Settings, bound: list[Address]) -> None:
    exposed = [address for address in bound if not address.is_loopback and address.scheme in ("tcp", "ws")]
    if exposed and not settings.tls:
        log.warning(
            "links to %s are not encrypted: on a network that you do not trust, use --tls (tls=True)",
            exposed[0],
        )


def _describe_member(settings: Settings, identity: Identity, bound: list[Address]) -> Member:
    return Member(
        name=identity.name,
        incarnation=identity.incarnation,
        addresses=tuple(map(str, settings.addresses(bound))),
        advertised=bool(settings.advertise),
        durable=settings.data_dir is not None,
        workers=settings.workers,
        resources=settings.resources,
        python=PYTHON,
        server=settings.server,
        port_by_chance=settings.listen[0].port == 0,
    )


async def _start(parts: Parts, settings: Settings, gate: Gate, listeners: list[Listener]) -> None:
    disk_writer = parts.store.disk_writer
    await parts.name_service.load(await parts.store.load(settings.disk_bytes))
    if disk_writer.disk.durable:
        await disk_writer.calls.write_or_refuse(disk_writer.disk.remember, parts.cluster.name)
    await parts.recovery.remove_unnamed()
    await parts.recovery.restore_bases()
    parts.forgetting.load()
    parts.start_loops()
    await parts.executor.pool.start()
    for listener in listeners:
        parts.background.start_soon(gate.serve, listener, parts.accept)
    await parts.membership.join(settings.peers)
    await parts.name_sync.wait_in_step()
    parts.started.set()


async def _stop(parts: Parts, settings: Settings, started: bool) -> None:
    """The node's tasks and links still run."""
    await parts.local_host.close()
    if started and settings.drain:
        await parts.drain.run()
    elif started:
        await parts.drain.warn_of_last_copies()
    parts.store.disk_writer.closing = True
    parts.publisher.before_goodbye()
    await parts.liveness.leave()


async def _clean_up(parts: Parts, started: bool) -> None:
    """Every task has ended. Memory that a view still reads is left alone."""
    # A start that was cut short may not have read every name, and would take their objects for unnamed.
    if started and parts.store.disk_writer.disk.durable:
        await parts.recovery.remove_unnamed()
        await parts.store.commit()
        await parts.base_saver.close()
    await parts.code_folders.close()
    parts.owner.graph.close()
    await parts.registry.close()
    await parts.store.close()


async def _close_disk(disk: Disk, disk_calls: DiskCalls) -> None:
    with contextlib.suppress(DiskStuckError):  # then it closes when it answers, or with the process
        await disk_calls.read(disk.close)


async def _shielded(work: Work, *args: object) -> None:
    with trio.CancelScope(shield=True):
        await work(*args)
