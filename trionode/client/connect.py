"""A client: a process attached to one node, which acts for it."""

import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from ..api.environment import Environment
from ..api.session import Session
from ..api.trio_only import TrioOnly
from ..concurrency import Background, open_background
from ..errors import AuthenticationError, PeerUnreachableError
from ..net.addresses import DEFAULT_PORT, Address, parse_address
from ..net.auth.gate import Gate
from ..net.auth.secret import Secret, load_secret
from ..tasks.code.entries import Code
from ..tasks.worker.enclosing import enclosing_task
from ..wire.handshake import Identity
from ..world import World
from .reconnecting_host import ReconnectingHost
from .remote_host import RemoteHost


class Client(Session):
    """A session through a running node, its host. ``connect`` makes one.

    It has no store of its own. What it names outlives it, for as long as the host runs.
    """

    @property
    def host(self) -> str:
        """The name of the host. One that restarts may have another."""
        return self._host.name

    def __repr__(self) -> str:
        return f"<trionode.Client of {self.host!r}>"


def connect(
    address: str | None = None,
    *,
    secret: str | bytes | None = None,
    tls: bool | None = None,
    allow_pickle: bool = True,
    code: Code | None = None,
    env: Mapping[str, str] | None = None,
    reconnect: bool = False,
) -> AbstractAsyncContextManager[Client]:
    """Attach to a running node, which becomes this client's host.

    For example::

        async with trionode.connect() as client:
            print(await client.ls())

    Args:
        address: ``host``, ``host:port``, or a ``tcp://``, ``tls://``, ``ws://`` or ``wss://`` URL. The default
            is ``$TRIONODE_NODE``, then ``127.0.0.1:7470``.
        secret: The cluster's secret. The default is ``$TRIONODE_SECRET``, then the file
            ``$TRIONODE_SECRET_FILE``, then ``$XDG_CONFIG_HOME/trionode/secret``.
        tls: By default, a client uses TLS when its host does. True insists on it.
        allow_pickle: If false, only bytes, arrays, plain data and paths can be put and got.
        code: Packages and modules, by import name, and folders. They go to the workers as they are now, with
            their data files, less what ``.gitignore`` lists. Tasks import from them, and run in the first folder.
        env: Environment variables for this session's tasks.
        reconnect: Whether to outlive the host's restart. Calls then wait up to 30 s for it, and ``watch`` and
            ``wait=True`` without end. A change that is under way raises, and may have happened. A ref works
            again if its object still exists. The first connection is not waited for.

    Returns:
        A context manager that gives the ``Client``, and closes it when the block ends.

    Raises:
        PeerUnreachableError: No node answers at the address.
        AuthenticationError: The secrets differ.
        ProtocolError: The other side uses another transport or protocol version, or is not trionode.
        ConfigError: The address, the secret, ``code`` or ``env`` cannot be used.
        LimitError: ``code`` or ``env`` is too large.
    """
    options = check_client_options(address, secret, tls, allow_pickle, code, env, reconnect)
    return TrioOnly("connect", options.open())


@dataclass(frozen=True)
class ClientOptions:
    """The arguments of ``connect``, checked. A twin keeps them, to connect again in another process."""

    address: Address
    secret: Secret | None  # None if they came in a pickle. The process then uses its own default.
    tls: bool | None
    allow_pickle: bool
    environment: Environment
    reconnect: bool = False

    @asynccontextmanager
    async def open(self, known_host: str | None = None) -> AsyncIterator[Client]:
        world = World()
        # Inside a task the client gets a copy of the environment, and a pickle needs the files in this one.
        await self.environment.take_snapshot(world.run_thread)
        opening = run_client(
            self.address,
            load_secret(self.secret),
            self.tls,
            self.allow_pickle,
            world,
            self._environment_here(),
            reconnect=self.reconnect,
            known_host=known_host,
        )
        async with AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(opening)
            except AuthenticationError as error:
                if self.secret is not None:
                    raise
                raise AuthenticationError(
                    "this client came in a pickle, which has no secret: give this process the cluster's, "
                    f"in $TRIONODE_SECRET or $TRIONODE_SECRET_FILE ({str(error).partition(';')[0]})"
                ) from None
            yield client

    def _environment_here(self) -> Environment:
        """Any other host than the task's own node may be of another cluster, which must not get its ``env``."""
        task = enclosing_task()
        if task is None or self.address != host_address(None):
            return self.environment
        return self.environment.inside(task)


def check_client_options(
    address: str | None,
    secret: str | bytes | None,
    tls: bool | None,
    allow_pickle: bool,
    code: Code | None,
    env: Mapping[str, str] | None,
    reconnect: bool,
) -> ClientOptions:
    """Takes the arguments of ``connect``."""
    return ClientOptions(
        host_address(address), load_secret(secret), tls, allow_pickle, Environment(code, env), reconnect
    )


def host_address(address: str | None) -> Address:
    if address is None:
        address = os.environ.get("TRIONODE_NODE") or f"127.0.0.1:{DEFAULT_PORT}"
    return parse_address(address)


def _process_label() -> str:
    """What the host calls this client in its messages."""
    path = sys.argv[0] if sys.argv else ""
    program = ascii(os.path.basename(path))[1:-1]  # The slice drops the quotes.
    return f"{program or 'python'} (pid {os.getpid()})"


async def _attach(
    address: Address, secret: Secret, tls: bool | None, world: World, background: Background
) -> RemoteHost:
    """Dial the host, and run the link to it in the background until it ends."""
    # The host takes a second connection from one identity for a shortcut, so each link has its own.
    identity = Identity("client", "client", world.random.getrandbits(64))
    gate = Gate(world.network, secret, identity, tls=tls, random_bytes=world.random.randbytes)
    try:
        stream, node = await gate.dial(address)
    except PeerUnreachableError as error:
        if address.is_loopback and isinstance(error.__cause__, ConnectionRefusedError):
            raise PeerUnreachableError(
                f"no node is listening at {address}: start one with `trionode run`, "
                "or give the address of another (--node, on the command line)"
            ) from error.__cause__
        raise
    host = RemoteHost(stream, node, world.run_thread)
    background.start_soon(host.run)
    try:
        await host.greet(_process_label(), partial(gate.dial, address), map_memory=world.shared_memory)
    except BaseException:
        host.close()
        raise
    return host


@asynccontextmanager
async def run_client(
    address: Address,
    secret: Secret,
    tls: bool | None,
    allow_pickle: bool,
    world: World,
    environment: Environment | None = None,
    *,
    reconnect: bool = False,
    known_host: str | None = None,
) -> AsyncIterator[Client]:
    """A client for the length of the block.

    One that reconnects, and had ``known_host`` in another process, leaves it to its calls to wait for a link.
    """
    environment = environment or Environment()
    await environment.take_snapshot(world.run_thread)
    async with open_background() as background:
        attach = partial(_attach, address, secret, tls, world, background)
        host: RemoteHost | ReconnectingHost
        if reconnect:
            host = ReconnectingHost(known_host or str(address), attach)
            if known_host is None:
                host.use(await attach())
            else:
                await host.try_first_link()
            background.keep_running(host.run)
        else:
            host = await attach()
        try:
            background.start_soon(host.run_sweeper)
            yield Client(host, world.run_thread, allow_pickle, environment)
        finally:
            host.close()
