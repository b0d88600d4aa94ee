"""Ray: each node is a raylet, with a driver attached to it in the actor."""

import json
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import cache
from itertools import count
from typing import Any

import ray
from ray.actor import ActorMethod
from ray.cluster_utils import Cluster

from tools.bench.actor import Actor
from tools.netns import Host

# Ray tells nodes apart by address, and would swap 127.0.0.1 for an outside one.
_loopback = (f"127.0.1.{number}" for number in count(1))
_ports = count(6379)


@contextmanager
def cluster(
    workers: Sequence[int], hosts: Sequence[Host | None], system_config: dict[str, Any] | None = None
) -> Iterator[list[Actor]]:
    addresses = [host.address if host else next(_loopback) for host in hosts]
    port = next(_ports)
    head = f"{addresses[0]}:{port}"
    role = ["--head", f"--port={port}", "--include-dashboard=false"]
    if system_config:
        role.append(f"--system-config={json.dumps(system_config)}")
    with ExitStack() as stack:
        nodes = [stack.enter_context(Actor(host, blocking=True)) for host in hosts]
        for node, address, cpus in zip(nodes, addresses, workers, strict=True):
            node.call(_open_node, head, address, [*role, f"--num-cpus={cpus}"])
            role = [f"--address={head}"]
        yield nodes


@asynccontextmanager
async def open_whole_cluster(size: int) -> AsyncIterator[None]:
    """Ray's quickest way to several nodes: one driver starts them all. For timing the start."""
    nodes = Cluster()
    for _ in range(size):
        nodes.add_node(wait=False, node_ip_address="127.0.2.1", num_cpus=0, include_dashboard=False)
    nodes.wait_for_nodes()
    ray.init(nodes.address, _node_ip_address="127.0.2.1")
    yield
    ray.shutdown()


@asynccontextmanager
async def _open_node(head: str, address: str, options: list[str]) -> AsyncIterator["_Session"]:
    any_port = [f"--{name}-port=0" for name in ("min-worker", "max-worker", "dashboard-agent-listen")]
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--disable-usage-stats"]
    subprocess.run([*start, f"--node-ip-address={address}", *any_port, *options], check=True)
    ray.init(head, _node_ip_address=address, namespace="bench")
    ours = ray.get_runtime_context().get_node_id()
    if [node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == ours] != [address]:
        raise RuntimeError("the driver attached to another node's raylet")
    yield _Session()
    ray.shutdown()


class _Names:
    """Ray has no names, so an actor passes refs between drivers, outside every timing."""

    def __init__(self) -> None:
        self._boxes: dict[str, list[Any]] = {}  # a ref in a list is passed on, not fetched

    def publish(self, name: str, box: list[Any]) -> None:
        self._boxes[name] = box

    def lookup(self, name: str) -> list[Any]:
        return self._boxes[name]

    def delete(self, name: str) -> None:
        del self._boxes[name]


@cache
def _names() -> Any:
    return ray.remote(_Names).options(name="names", get_if_exists=True, num_cpus=0).remote()


@cache
def _remote(function: Callable[..., Any], returns: int | None) -> Any:
    return ray.remote(num_returns=returns or 1)(function)


class _Session:
    async def put(self, value: Any) -> Any:
        return ray.put(value)

    async def put_many(self, values: list[Any]) -> list[Any]:
        return [ray.put(value) for value in values]

    async def get(self, ref: Any) -> Any:
        return ray.get(ref)

    get_many = get

    async def publish(self, ref: Any, name: str) -> None:
        ray.get(_names().publish.remote(name, [ref]))

    async def lookup(self, name: str) -> Any:
        return ray.get(_names().lookup.remote(name))[0]

    async def delete(self, name: str) -> None:
        ray.get(_names().delete.remote(name))

    async def submit(self, function: Callable[..., Any], *args: Any, returns: int | None = None) -> Any:
        if isinstance(function, ActorMethod):
            return function.remote(*args)
        return _remote(function, returns).remote(*args)

    async def start_actor(self, cls: type) -> Any:
        return ray.remote(cls).remote()
