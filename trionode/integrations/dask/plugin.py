"""A trionode cluster on the machines of a Dask cluster.

::

    client.register_plugin(TrionodePlugin())
    store = get_session()
    store.broadcast(store.put(weights, name="weights"))
    client.submit(lambda: get_session().get("weights").sum())
"""

import asyncio
import hashlib
import multiprocessing
import os
import secrets
import socket
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from ... import blocking
from ...errors import ClosedError, ConfigError, PeerUnreachableError, TrionodeError
from ...net.addresses import Address, parse_address
from ...node import check_options
from .machine_node import Machine, NodeUser, ProcessId, RunningNode

try:
    import distributed
except ModuleNotFoundError as error:
    raise ImportError(
        "trionode.integrations.dask needs the dask extra: run `pip install '.[dask]'` in a clone of trionode"
    ) from error

_SEEDS = 4  # A new node is given this many live nodes and this many doubtful ones, and learns of the rest.
_FIRST_NODE_S = 120.0  # A worker waits this long for the cluster's first node.

_worker_states: dict[str, "_WorkerState"] = {}  # By worker id, since a process may have several.
_drivers: "weakref.WeakKeyDictionary[distributed.Client, blocking.Client]" = weakref.WeakKeyDictionary()
_drivers_lock = threading.Lock()


class TrionodePlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """Runs one node on each machine that has a Dask worker, now or later. Give it to ``register_plugin``.

    The options are those of ``open_node``, for each machine, but the secret is a throwaway unless one is given.
    A node listens on its workers' interface, at ``port``; 0 is any free one.

    Raises:
        ConfigError: An option cannot be used.
    """

    name = "trionode"

    def __init__(
        self,
        *,
        memory: int | str | None = None,
        disk: int | str | None = None,
        port: int = 0,
        tls: bool = False,
        secret: str | bytes | None = None,
    ) -> None:
        if type(port) is not int or not 0 <= port <= 65535:
            raise ConfigError(f"port is a number from 0 to 65535, not {port!r}")
        secret = secrets.token_hex(32) if secret is None else secret
        checked = check_options(memory=memory, disk=disk, secret=secret)
        self._cluster = secrets.token_hex(8)
        self._port = port
        self._options = {
            "memory": None if memory is None else checked.memory_bytes,  # Each machine has its own default.
            "disk": checked.disk_bytes,
            "tls": bool(tls),
            "secret": checked.secret.reveal(),
        }

    async def setup(self, worker: distributed.Worker) -> None:
        if worker.id in _worker_states:
            raise ConfigError("this cluster already has a TrionodePlugin under another name: unregister it")
        state = _WorkerState(self, worker)
        _worker_states[worker.id] = state
        await asyncio.to_thread(state.session)

    async def teardown(self, worker: distributed.Worker) -> None:
        state = _worker_states.get(worker.id)
        if state is not None and state.plugin is self:
            del _worker_states[worker.id]
            await asyncio.to_thread(state.leave, unregistered=worker.status != distributed.Status.closing)


def get_session(client: distributed.Client | None = None) -> blocking.Client:
    """A client of the node on this machine, whose memory it maps; or, on a machine with none, of another.

    Call it in a task, or in the program that has the Dask ``client`` (by default, the current one). The session
    is shared by the whole process, and closes with the plugin, so leave it open.

    Raises:
        ConfigError: There is no Dask client or worker, the client is asynchronous, or the plugin is not registered.
    """
    if client is None:
        try:
            worker = distributed.get_worker()
        except ValueError:
            client = _current_client()
        else:
            return _state_of(worker).session()
    if client.asynchronous:
        raise ConfigError("get_session blocks: with an asynchronous Dask client, call it in a thread")
    with _drivers_lock:
        session = _drivers.get(client)
        if session is None or not _is_usable(session):
            session = _connect_driver(client)
            _drivers[client] = session
        return session


def _current_client() -> distributed.Client:
    try:
        return distributed.Client.current()
    except ValueError:
        raise ConfigError("get_session works in a Dask task, or where there is a Dask client") from None


def _state_of(worker: distributed.Worker) -> "_WorkerState":
    state = _worker_states.get(worker.id)
    if state is None:
        raise ConfigError("this cluster has no nodes: call client.register_plugin(TrionodePlugin()) first")
    return state


def _is_usable(session: blocking.Client) -> bool:
    """Whether its host answers. A session whose host does not is closed here."""
    try:
        session.statistics()
    except TrionodeError:
        session.close()
        return False
    return True


def _connect_driver(client: distributed.Client) -> blocking.Client:
    answers = list(client.run(_node_of_worker, on_error="return").values())
    if not answers:
        raise ConfigError("the Dask cluster has no workers yet: wait for one")
    secret_of = dict(answer for answer in answers if not isinstance(answer, BaseException))
    if not secret_of:
        raise answers[0]
    address = max(secret_of, key=_is_here)  # A node on this machine is best, since its memory can be mapped.
    return blocking.connect(address, secret=secret_of[address])


async def _node_of_worker(dask_worker: distributed.Worker) -> tuple[str, str]:
    return await asyncio.to_thread(_state_of(dask_worker).address_and_secret)


def _is_here(address: str) -> bool:
    host = parse_address(address).host
    with suppress(OSError), socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.bind((host, 0))
        return True
    return False


def _nanny_of(worker: distributed.Worker) -> ProcessId | None:
    parent = multiprocessing.parent_process()
    if not worker.nanny or parent is None or not parent.pid:
        return None
    return ProcessId.of(parent.pid)


class _WorkerState:
    """Owns one Dask worker's session and its use of the machine's node.

    Its methods block, so they run in threads outside the worker's event loop, one at a time under its lock.

    Nodes find each other through a registry in the scheduler's metadata. Each worker adds a line to it: its own
    address, then that of its node, which is ``None`` until the node is up, and empty if it failed to start.
    """

    def __init__(self, plugin: TrionodePlugin, worker: distributed.Worker) -> None:
        self.plugin = plugin
        self._worker = worker
        self._loop = asyncio.get_running_loop()
        self._registry_key = ["trionode", plugin._cluster]
        self._machine = Machine(_folder(plugin._cluster, worker.ip))
        self._user = NodeUser(ProcessId.of(os.getpid()), _nanny_of(worker))
        self._lock = threading.RLock()
        self._node: RunningNode | None = None
        self._session: blocking.Client | None = None
        self._leaving = False

    def session(self) -> blocking.Client:
        """Starts the machine's node if need be, so one that was killed comes back, empty."""
        with self._lock:
            self._check_staying()
            if self._session is None or not _is_usable(self._session):
                self._node = self._join()
                self._session = blocking.connect(self._node.address, secret=self._secret)
            return self._session

    def address_and_secret(self) -> tuple[str, str]:
        with self._lock:
            self.session()
            assert self._node is not None
            return self._node.address, self._secret

    def leave(self, *, unregistered: bool) -> None:
        self._leaving = True
        with self._lock:
            if self._session is not None:
                self._session.close()
            if unregistered and self._node is not None:
                self._node.stop()  # Every other node stops too, so there is nobody to hand over to.
            # A worker that closes under a nanny may be restarting, so the node waits a while for it.
            if unregistered or self._user.nanny is None or self._node is None:
                self._machine.detach(self._worker.id)

    @property
    def _secret(self) -> str:
        return str(self.plugin._options["secret"])

    def _check_staying(self) -> None:
        if self._leaving:
            raise ClosedError("the TrionodePlugin has been removed from this worker")

    def _join(self) -> RunningNode:
        self._register(None)
        address = ""
        try:
            listen = str(Address("tcp", self._worker.ip, self.plugin._port))
            options = {**self.plugin._options, "listen": listen, "peers": self._wait_for_seeds()}
            node = self._machine.attach(self._worker.id, self._user, options)
            address = node.address
            return node
        finally:
            self._register(address)

    def _wait_for_seeds(self) -> list[str]:
        """While no node is up, only the worker that is first in the registry starts one.

        Otherwise there would be two clusters.
        """
        deadline = time.monotonic() + _FIRST_NODE_S
        pause_s = 0.02
        while True:
            lines = list(self._ask_scheduler("get_metadata", keys=self._registry_key).values())
            alive = {self._worker.address, *self._ask_scheduler("ncores")}
            # A new worker may have the address of an old one, whose line no longer counts.
            latest = {worker: number for number, (worker, _) in enumerate(lines) if worker in alive}
            present = [lines[number] for number in sorted(latest.values())]
            up = [node for _, node in present if node]
            starting = [worker for worker, node in present if node is None]
            if up or starting[0] == self._worker.address:
                # A node whose only worker is restarting is still there.
                doubtful = [node for _, node in lines if node and node not in up]
                return _newest(up) + _newest(doubtful)
            self._check_staying()
            if time.monotonic() > deadline:
                raise PeerUnreachableError("the cluster's first node has not started: see the workers' logs")
            pause_s = min(1.5 * pause_s, 1.0)
            time.sleep(pause_s)

    def _register(self, node: str | None) -> None:
        self._ask_scheduler(
            "set_metadata", keys=[*self._registry_key, self._worker.id], value=[self._worker.address, node]
        )

    def _ask_scheduler(self, operation: str, **arguments: Any) -> Any:
        call = getattr(self._worker.scheduler, operation)(**arguments)
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()


def _newest(addresses: list[str]) -> list[str]:
    """The last few, without repeats, and the last one first."""
    return list(dict.fromkeys(reversed(addresses)))[:_SEEDS]


def _folder(cluster: str, host: str) -> Path:
    """The same for workers that can share a node's memory: those of one user, in one container."""
    pid_namespace = ""
    with suppress(OSError):
        pid_namespace = os.readlink("/proc/self/ns/pid")
    machine = repr((cluster, host, socket.gethostname(), os.geteuid(), pid_namespace))
    return Path(tempfile.gettempdir(), f"trionode-dask-{hashlib.sha256(machine.encode()).hexdigest()[:24]}")
